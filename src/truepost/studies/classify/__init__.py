"""What the classifier scripts share: a network in PyMC, ways to fit it, and ways to score the fits.

It may import any package below `studies`.
"""
