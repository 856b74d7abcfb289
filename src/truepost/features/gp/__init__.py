"""The term gp(x1, x2, ...): a Gaussian process as features, with its length scales and centres.

`term.KIND` is all that the rest of `features` sees. It may import `interface` and what that does.
"""
