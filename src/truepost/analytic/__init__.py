"""The algebra: from a summary of the rows to the posterior, with NumPy and SciPy only.

It is `truepost.conjugate`, made to hold for any prior, learned scales and ill-conditioned columns.
Read `summary`, `spectrum` and `constant_noise`, in that order. It may import `features`,
`integrate` and `posterior`, and never PyMC.
"""
