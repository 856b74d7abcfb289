"""The maximum-likelihood fit, for comparison with the posterior."""

from dataclasses import dataclass, replace

import numpy as np

from truepost.analytic.gaussian import solve
from truepost.arrays import Array
from truepost.model import Model
from truepost.model.given import Flat
from truepost.model.noise import ConstantNoise
from truepost.model.units import BareColumns, Columns
from truepost.spec import SumOverRows
from truepost.summaries.summary import Summary


@dataclass(frozen=True, eq=False)
class MaximumLikelihood:
    """The least-squares weights, and the noise variance RSS / N. Several outputs come last."""

    weights: Array
    noise_variance: Array | float


def maximum_likelihood(
    summary: Summary, features: Columns, again: SumOverRows | None = None
) -> MaximumLikelihood:
    """Fit these columns alone by least squares. `again` reads the rows, to win back digits."""
    columns = BareColumns(features.names, features.responses, features.has_intercept)
    flat = Model(columns, (Flat(tuple(range(len(columns.names)))),), ConstantNoise(sd=1.0))
    solutions = solve(flat, replace(summary, levels=None), again)
    weights = np.column_stack([solution.posterior.mean for solution in solutions])
    variances = np.array([solution.spectrum.residual / summary.rows for solution in solutions])
    if len(solutions) == 1:
        return MaximumLikelihood(weights[:, 0], float(variances[0]))
    return MaximumLikelihood(weights, variances)
