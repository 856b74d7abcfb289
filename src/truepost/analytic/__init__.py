"""The algebra: from a model and a summary of its rows to the posterior, with NumPy and SciPy only.

It is `truepost.conjugate`, made to hold for any parts, learned scales and ill-conditioned columns.
Given θ, x solves a least-squares problem. These files take it apart, in this order:

- `spectrum` finds coordinates for the weights in which the problem is as diagonal as it can be.
- `scales` joins the parts' shares into θ, and `unknowns` numbers the groups' effects.
- `products` forms the cross-products at each θ, by whichever way the model's structure allows.
- `elimination` factorises them, which gives the density of θ and the Gaussian of x.
- `conditional` puts those together, and `gaussian` hands that to `integrate`.
- `solution` predicts from the result, for this solver and for `nonconjugate`.

Under ar, no summary stands for the rows. `row_by_row` then forms the cross-products, of each row
less what the one before it explains, and `series` conditions a prediction on a row's neighbours.

It may import `model`, `summaries`, `integrate` and `posterior`, and never PyMC.
"""
