"""The route from the table for a family other than the Gaussian, with NumPy and SciPy only.

Nothing is Gaussian given θ there, so the weights join θ, and `integrate` samples them all.

- `likelihood` adds up the rows, and integrates the largest grouping out level by level.
- `conditional` adds the priors, in coordinates where the posterior is nearly a standard normal.
- `integration` samples that, and shows the sample's error.
- `solution` makes a `Solution` of the sample, and `separation` finds rows that bound no weight.

It takes the priors, the coordinates of the weights and all of θ from `analytic`.
"""

from truepost.nonconjugate.solution import SampledSolution

__all__ = ["SampledSolution"]
