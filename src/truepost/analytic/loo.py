"""Exact leave-one-out: each row's predictive distribution given all the others.

Given the scales, a row with residual r and leverage h misses its left-out prediction by
r / (1 − h), with variance σ² / (1 − h). Dividing the scales' posterior by that density takes the
row out of it too. An outlier can move them off the lattice, so such a row is refitted instead.
The default prior's column scales and sd(y) stay at their values on all the rows.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from truepost.analytic.solution import Solution
from truepost.analytic.spectrum import Units, decompose
from truepost.analytic.summary import Summary
from truepost.arrays import Array, blocks
from truepost.spec import FlatPrior, Rows

# A row is refitted if more of its reweighted posterior than this lies on the faintest nodes.
_MOST_EDGE_MASS = 1e-7
_FAINT = 1e-16
# Closer to 1 than this, a leverage has lost too many digits to divide by 1 − h.
_LEAST_FREEDOM = 1e-7


@dataclass(frozen=True, eq=False)
class LeaveOneOut:
    """log p(yᵢ | the rest), and the PIT value P(y < yᵢ | the rest), one for each row.

    Both are NaN for a row without which a flat prior leaves the posterior improper.
    """

    log_densities: Array
    pit: Array

    @property
    def total(self) -> float:
        return float(self.log_densities.sum())

    @property
    def standard_error(self) -> float:
        """Of the total, as an estimate of the log density of as many new rows."""
        return float(np.sqrt(len(self.pit) * np.var(self.log_densities)))


def leave_one_out(solution: Solution, rows: Rows, summary: Summary, output: int) -> LeaveOneOut:
    nodes = len(solution.posterior.scales.weights)
    parts = [_reweighted(solution, rows[part], output) for part in blocks(len(rows), nodes)]
    log_densities, pit, doubt = np.concatenate(parts, axis=1)

    doubtful = doubt > 0
    if doubtful.any():
        units, safe = Units.of(summary, solution.spec), Summary.of(rows[~doubtful])
        indices = np.flatnonzero(doubtful)
        for i in indices:
            rest = safe + Summary.of(rows[indices[indices != i]])
            spectrum = decompose(rest, solution.spec, units)[output]
            flat = isinstance(solution.spec.prior, FlatPrior)
            if not flat or spectrum.rank == len(solution.spec.features):
                row = rows[[i]]
                prediction = Solution(solution.spec, spectrum).predict(row.design, row.weights)
                log_densities[i] = prediction.log_density(row.response[:, output])[0]
                pit[i] = prediction.cdf(row.response[:, output])[0]
    return LeaveOneOut(log_densities, pit)


def _reweighted(solution: Solution, rows: Rows, output: int) -> Array:
    """(3, N): log densities, PIT values, and 1 for a row that needs a refit. Its values are NaN."""
    spectrum, scales = solution.spectrum, solution.posterior.scales
    noise_sd, prior_sd = solution.noise_and_prior_sd(scales.nodes)
    seen = spectrum.singular_values > 0
    d, z = spectrum.singular_values[seen], spectrum.projections[seen]
    root_weights = np.sqrt(rows.weights)

    # Least squares first, then what the prior adds. Sums of positive terms keep 1 − h accurate.
    left = root_weights[:, None] * (rows.design @ spectrum.basis.matrix[:, seen]) / d
    centred = root_weights * (rows.response[:, output] - rows.design @ spectrum.basis.origin)
    residual, freedom = centred - left @ z, 1 - np.square(left).sum(axis=1)
    interpolated = (np.abs(freedom) < 1e-11) | (spectrum.rows == spectrum.rank)
    residual[interpolated] = freedom[interpolated] = 0
    penalty = spectrum.penalised[seen] * np.square(noise_sd / prior_sd)[:, None]
    shrinkage = penalty / (penalty + d**2)
    residual = residual + (shrinkage * z) @ left.T
    total_freedom = freedom + shrinkage @ np.square(left).T

    with np.errstate(all="ignore"):
        root_precision = np.sqrt(total_freedom) / noise_sd[:, None]
        score = residual / total_freedom * root_precision
        log_given = np.log(root_precision * root_weights / np.sqrt(2 * np.pi)) - score**2 / 2
        tilted = np.log(scales.weights)[:, None] - log_given
        peak = tilted.max(axis=0)
        tilted = np.exp(tilted - peak)
        total = tilted.sum(axis=0)
        results = [-peak - np.log(total), (tilted * special.ndtr(score)).sum(axis=0) / total]
        edge_mass = tilted[scales.weights < _FAINT].sum(axis=0) / total
    accurate = interpolated | (scales.weights @ total_freedom > _LEAST_FREEDOM)
    settled = accurate & (edge_mass < _MOST_EDGE_MASS)
    # Without such a row a flat prior leaves a weight undetermined, which no refit would mend.
    improper = interpolated & ~total_freedom.any(axis=0)
    return np.vstack([np.where(settled, results, np.nan), ~settled & ~improper])
