"""The term gp(x1, x2, ...): a Gaussian process as features, with its length scales and centres.

Start with `placement`. It takes a `sample` of the rows, on which the `search` finds the
`stationary` kernels with the highest `evidence`. It then picks the centres of each term's `basis`.
"""
