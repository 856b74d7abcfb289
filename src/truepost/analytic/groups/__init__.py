"""y = Φw + Zb + ε: a regression with effects b for groups, which is Gaussian given its scales.

Read `summary` (what is kept of the rows), `scales` (θ and its prior), `equations` (w and b
integrated out) and `solution`, in that order. `effects` and `prediction` bring b back, and
`pooling` describes it. `tails` serves tables with few groups, and `interpolation` those so large
that one value of θ is costly.
"""
