"""The maximum-likelihood fit, for comparison with the posterior."""

from dataclasses import dataclass, replace

import numpy as np

from truepost.analytic.constant_noise import solve
from truepost.analytic.precision.refinement import anchored, refine
from truepost.analytic.summary import Summary
from truepost.arrays import Array
from truepost.spec import FlatPrior, Spec, SumOverRows


@dataclass(frozen=True, eq=False)
class MaximumLikelihood:
    """The least-squares weights, and the noise variance RSS / N. Several outputs come last."""

    weights: Array
    noise_variance: Array | float


def maximum_likelihood(
    summary: Summary, spec: Spec, again: SumOverRows | None = None
) -> MaximumLikelihood:
    flat = replace(spec.with_constant_noise(), prior=FlatPrior(), noise_sd=1.0, latent=(), named=())
    solutions = solve(summary, flat)
    if again:
        solutions = anchored(solutions, refine(solutions, summary, again))
    weights = np.column_stack([solution.posterior.mean for solution in solutions])
    variances = np.array([solution.spectrum.residual / summary.rows for solution in solutions])
    if len(solutions) == 1:
        return MaximumLikelihood(weights[:, 0], float(variances[0]))
    return MaximumLikelihood(weights, variances)
