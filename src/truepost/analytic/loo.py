"""Exact leave-one-out: each row's predictive distribution given all the others.

Given the scales, a row with residual r and leverage h misses its left-out prediction by
r / (1 − h), with variance σ² / (1 − h). Dividing the scales' posterior by that density takes the
row out of it too. An outlier can move them off the lattice, so such a row is refitted instead.
The default prior's column scales and sd(y) stay at their values on all the rows, and so do a gp
term's centres and length scales. Its unexpressed variance widens the prediction, as for a new row.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from truepost.analytic.solution import Solution
from truepost.analytic.spectrum import Units, decompose
from truepost.analytic.summary import Summary
from truepost.arrays import Array
from truepost.posterior.cubature import Rule, integrate_rows
from truepost.spec import FlatPrior, Rows

# A row is refitted if more of its reweighted posterior than this lies on the faintest nodes.
_MOST_EDGE_MASS = 1e-7
_FAINT = 1e-16
# Closer to 1 than this, a leverage has lost too many digits to divide by 1 − h.
_LEAST_FREEDOM = 1e-7


@dataclass(frozen=True, eq=False)
class LeaveOneOut:
    """log p(yᵢ | the rest), and the PIT value P(y < yᵢ | the rest), one for each row.

    Both are NaN for a row without which a flat prior leaves the posterior improper. If the rows
    are only a sample of the fit's, the totals are NaN, and so is the density of a gross outlier.
    """

    log_densities: Array
    pit: Array
    of_every_row: bool = True

    @property
    def total(self) -> float:
        return float(self.log_densities.sum()) if self.of_every_row else np.nan

    @property
    def standard_error(self) -> float:
        """Of the total, as an estimate of the log density of as many new rows."""
        variance = np.var(self.log_densities) if self.of_every_row else np.nan
        return float(np.sqrt(len(self.pit) * variance))


def leave_one_out(solution: Solution, rows: Rows, summary: Summary, output: int) -> LeaveOneOut:
    def results(rule: Rule, chosen: np.ndarray) -> Array:
        return _reweighted(solution, rule, rows[chosen], output).results()

    def integrands(rule: Rule, chosen: np.ndarray) -> Array:
        return _reweighted(solution, rule, rows[chosen], output).integrands()

    weights = solution.posterior.scales.weights
    every_node = Rule(np.arange(len(weights)), weights)
    log_densities, pit, doubt = integrate_rows(every_node, len(rows), results, integrands)
    if len(rows) < summary.rows:
        return LeaveOneOut(log_densities, pit, of_every_row=False)

    doubtful = doubt > 0
    pit[doubtful] = np.nan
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


@dataclass(frozen=True, eq=False)
class _LeftOut:
    """At each node and for each row, (K, N), what the other rows say about it.

    `log_likelihood` is the row's part in the model, and `log_density` is that of its prediction.
    They differ only under a gp term.
    """

    weights: Array
    log_likelihood: Array
    log_density: Array
    cdf: Array
    accurate: np.ndarray
    improper: np.ndarray

    @np.errstate(all="ignore")
    def results(self) -> Array:
        """(3, N): log densities, PIT values, and 1 for a row that needs a refit."""
        log_tilted = np.log(self.weights)[:, None] - self.log_likelihood
        peak = log_tilted.max(axis=0)
        tilted = np.exp(log_tilted - peak)
        total = tilted.sum(axis=0)
        density = self.weights @ np.exp(self.log_density - self.log_likelihood)
        settled = self.accurate & (tilted[self.weights < _FAINT].sum(0) < _MOST_EDGE_MASS * total)
        return np.vstack(
            [
                np.where(settled, np.log(density / total) - peak, np.nan),
                np.where(self.accurate, (tilted * self.cdf).sum(axis=0) / total, np.nan),
                np.where(settled | self.improper, 0.0, 1.0),
            ]
        )

    @np.errstate(all="ignore")
    def integrands(self) -> Array:
        tilt = np.exp(self.log_likelihood[self.weights.argmax()] - self.log_likelihood)
        return np.hstack([tilt, tilt * self.cdf, np.exp(self.log_density - self.log_likelihood)])


def _reweighted(solution: Solution, rule: Rule, rows: Rows, output: int) -> _LeftOut:
    spectrum, scales = solution.spectrum, solution.posterior.scales.nodes[rule.nodes]
    noise_sd, prior_sd = solution.noise_and_prior_sd(scales)
    seen = spectrum.singular_values > 0
    d, z = spectrum.singular_values[seen], spectrum.projections[seen]
    root_weights = np.sqrt(rows.weights)

    # Least squares first, then what the prior adds. Sums of positive terms keep 1 − h accurate.
    left = root_weights[:, None] * (rows.design @ spectrum.basis.matrix[:, seen]) / d
    origin = spectrum.basis.values(np.zeros(len(seen)))
    centred = root_weights * (rows.response[:, output] - rows.design @ origin)
    residual, freedom = centred - left @ z, 1 - np.square(left).sum(axis=1)
    interpolated = (np.abs(freedom) < 1e-11) | (spectrum.rows == spectrum.rank)
    residual[interpolated] = freedom[interpolated] = 0
    penalty = spectrum.penalised[seen] * np.square(noise_sd / prior_sd)[:, None]
    shrinkage = penalty / (penalty + d**2)
    residual = residual + (shrinkage * z) @ left.T
    total_freedom = freedom + shrinkage @ np.square(left).T

    with np.errstate(all="ignore"):
        miss = residual / total_freedom / root_weights
        variance = np.square(noise_sd)[:, None] / total_freedom / rows.weights
        log_density = log_likelihood = _log_normal(miss, variance)
        if solution.spec.kernels:
            unexpressed = solution.spec.unexpressed(rows.design)
            variance += solution.kernel_variance(scales)[:, None] * unexpressed
            log_density = _log_normal(miss, variance)
        return _LeftOut(
            weights=rule.weights,
            log_likelihood=log_likelihood,
            log_density=log_density,
            cdf=special.ndtr(miss / np.sqrt(variance)),
            accurate=interpolated | (rule.weights @ total_freedom > _LEAST_FREEDOM),
            # Without such a row a flat prior leaves a weight undetermined, which no refit mends.
            improper=interpolated & ~total_freedom.any(axis=0),
        )


def _log_normal(miss: Array, variance: Array) -> Array:
    return -(miss**2 / variance + np.log(2 * np.pi * variance)) / 2
