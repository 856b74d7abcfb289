"""Leave-one-out: each row's predictive distribution given all the others.

Given θ, a row with residual r and leverage h misses its left-out prediction by r / (1 − h), with
variance σ² / (1 − h). Dividing θ's posterior by that density takes the row out of it too.

On a lattice that is exact, but an outlier can move θ off it, so such a row is refitted instead. On
sampled nodes it is importance sampling, with Pareto-smoothed weights.

The features, and the default prior's column scales and sd(y), stay at their values on all the rows.
Any unexpressed variance widens the prediction, as for a new row.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from truepost.analytic.constant_noise import ConstantNoise
from truepost.analytic.solution import Solution
from truepost.analytic.spectrum import Units, decompose, unsettled
from truepost.analytic.summary import Summary
from truepost.arrays import EPSILON, Array
from truepost.integrate.importance import pareto_smoothed
from truepost.posterior.cubature import Rule, integrate_rows
from truepost.spec import Rows

# A row is refitted if more of its reweighted posterior than this lies on the faintest nodes.
_MOST_EDGE_MASS = 1e-7
_NOTABLE_EDGE_MASS = 0.01
_FAINT = 1e-16
# Closer to 1 than this, a leverage has lost too many digits to divide by 1 − h.
_LEAST_FREEDOM = 1e-7
# Taking out a row that keeps this share of the nodes' effective number leaves no tail to smooth.
_MILD = 0.8


@dataclass(frozen=True, eq=False)
class LeaveOneOut:
    """log p(yᵢ | the rest), and the PIT value P(y < yᵢ | the rest), one for each row.

    Both are NaN for a row without which a flat prior leaves the posterior improper. If the rows
    are only a sample of the fit's, the totals are NaN, and so is the density of a gross outlier.
    Where the nodes are sampled, `pareto_k` says how far to trust each row's values. `leverages`
    are kept where they would be costly to work out again.
    """

    log_densities: Array
    pit: Array
    of_every_row: bool = True
    pareto_k: Array | None = None
    leverages: Array | None = None

    @property
    def total(self) -> float:
        return float(self.log_densities.sum()) if self.of_every_row else np.nan

    @property
    def standard_error(self) -> float:
        """Of the total, as an estimate of the log density of as many new rows."""
        variance = np.var(self.log_densities) if self.of_every_row else np.nan
        return float(np.sqrt(len(self.pit) * variance))


def leave_one_out(solution: Solution, rows: Rows, summary: Summary, output: int) -> LeaveOneOut:
    if isinstance(solution, ConstantNoise):
        return _on_lattice(solution, rows, summary, output)
    weights, prediction = solution.posterior.scales.weights, solution.predict(rows)

    def results(rule: Rule, chosen: np.ndarray) -> Array:
        moments = prediction.at_nodes(rule.nodes, chosen)
        left_out = _from_moments(solution, rule, rows[chosen], output, *moments)
        noise = prediction.noise.at(rule.nodes, chosen)
        leverages = np.minimum(rule.weights @ (moments[1] / noise), 1)
        return np.vstack([left_out.smoothed(exact=solution.posterior.is_exact), leverages])

    every_node = Rule(np.arange(len(weights)), weights)
    log_densities, pit, k, leverages = every_node.apply(results, np.arange(len(rows)))
    return LeaveOneOut(log_densities, pit, len(rows) == summary.rows, k, leverages)


def _on_lattice(solution: ConstantNoise, rows: Rows, summary: Summary, output: int) -> LeaveOneOut:
    left_out = _from_gaussians if solution.spectrum.prior_rows else _from_spectrum

    def results(rule: Rule, chosen: np.ndarray) -> Array:
        return left_out(solution, rule, rows[chosen], output).results()

    def integrands(rule: Rule, chosen: np.ndarray) -> Array:
        return left_out(solution, rule, rows[chosen], output).integrands()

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
            if not unsettled(rest, solution.spec):
                spectrum, row = decompose(rest, solution.spec, units)[output], rows[[i]]
                prediction = ConstantNoise(solution.spec, spectrum).predict(row)
                log_densities[i] = prediction.log_density(row.response[:, output])[0]
                pit[i] = prediction.cdf(row.response[:, output])[0]
    return LeaveOneOut(log_densities, pit)


@dataclass(frozen=True, eq=False)
class _LeftOut:
    """At each node and for each row, (K, N), what the other rows say about it.

    `log_likelihood` is the row's part in the model, and `log_density` is that of its prediction.
    They differ only by the unexpressed variance.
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
    def smoothed(self, *, exact: bool) -> Array:
        """(3, N): log densities, PIT values, and Pareto k, which is 0 where none was needed.

        `exact` nodes need no smoothing. There k is inf for a row that moves θ to their edge.
        """
        log_tilted = special.log_softmax(np.log(self.weights)[:, None] - self.log_likelihood, 0)
        kept = (self.weights @ self.weights) / np.exp(2 * log_tilted).sum(axis=0)
        k = np.zeros(len(kept))
        if exact:
            k[np.exp(log_tilted[self.weights < _FAINT]).sum(axis=0) > _NOTABLE_EDGE_MASS] = np.inf
        for i in np.flatnonzero(self.accurate & (kept < _MILD) & (not exact)):
            log_tilted[:, i], k[i] = pareto_smoothed(log_tilted[:, i])
        log_densities = special.logsumexp(log_tilted + self.log_density, axis=0)
        pit = (np.exp(log_tilted) * self.cdf).sum(axis=0)
        return np.where(self.accurate, [log_densities, pit, k], np.nan)

    @np.errstate(all="ignore")
    def integrands(self) -> Array:
        tilt = np.exp(self.log_likelihood[self.weights.argmax()] - self.log_likelihood)
        return np.hstack([tilt, tilt * self.cdf, np.exp(self.log_density - self.log_likelihood)])


def _from_spectrum(solution: ConstantNoise, rule: Rule, rows: Rows, output: int) -> _LeftOut:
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
    accurate = interpolated | (rule.weights @ total_freedom > _LEAST_FREEDOM)
    # Without such a row a flat prior leaves a weight undetermined, which no refit mends.
    improper = interpolated & ~total_freedom.any(axis=0)
    return _left_out(solution, rule, rows, miss, variance, accurate, improper)


def _from_gaussians(solution: ConstantNoise, rule: Rule, rows: Rows, output: int) -> _LeftOut:
    """For any prior. A row whose leverage is too near 1 is left to a refit."""
    moments = solution.given(solution.posterior.scales.nodes[rule.nodes]).project(rows.design)
    found = _from_moments(solution, rule, rows, output, *moments)
    return replace(found, improper=np.zeros(len(rows), dtype=bool))


def _from_moments(
    solution: Solution, rule: Rule, rows: Rows, output: int, means: Array, variances: Array
) -> _LeftOut:
    """A row's leverage is its mean's variance over its noise variance."""
    noise = solution.noise_variances(rows).at(rule.nodes, np.arange(len(rows)))
    freedom = np.maximum(1 - variances / noise, EPSILON)
    accurate = rule.weights @ freedom > _LEAST_FREEDOM
    miss = (rows.response[:, output] - means) / freedom
    return _left_out(solution, rule, rows, miss, noise / freedom, accurate, ~accurate)


@np.errstate(all="ignore")
def _left_out(
    solution: Solution,
    rule: Rule,
    rows: Rows,
    miss: Array,
    variance: Array,
    accurate: np.ndarray,
    improper: np.ndarray,
) -> _LeftOut:
    log_density = log_likelihood = _log_normal(miss, variance)
    if solution.spec.latent:
        added = solution.unexpressed_variances(rows).at(rule.nodes, np.arange(len(rows)))
        log_density = _log_normal(miss, variance := variance + added)
    cdf = special.ndtr(miss / np.sqrt(variance))
    return _LeftOut(rule.weights, log_likelihood, log_density, cdf, accurate, improper)


def _log_normal(miss: Array, variance: Array) -> Array:
    return -(miss**2 / variance + np.log(2 * np.pi * variance)) / 2
