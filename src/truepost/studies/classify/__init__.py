"""What the classifier scripts in models/ share: simulated classes, predictions and their mixing.

It may import any package below `studies`.
"""
