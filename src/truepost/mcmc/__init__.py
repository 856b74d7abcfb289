"""PyMC models, NUTS and predictive draws: the route that starts from the model's density.

`plain` is the model as one would write it. `fast` and `whitened` have the same posterior, for
constant and for varying noise. This package may import `spec` only, never the exact posterior.
"""
