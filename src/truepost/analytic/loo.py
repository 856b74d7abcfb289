"""Leave-one-out: each row's predictive distribution given all the others.

Given θ, a row with residual r and leverage h misses its left-out prediction by r / (1 − h), with
variance σ² / (1 − h). Dividing θ's posterior by that density takes the row out of it too.

On a lattice that is exact, but an outlier can move θ off it, so such a row is refitted instead. On
sampled nodes it is importance sampling, with Pareto-smoothed weights.

The features, and the default priors' units, stay at their values on all the rows. Any unexpressed
variance widens the prediction, as for a new row.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
from scipy import special

from truepost.analytic.refusals import UndeterminedError
from truepost.arrays import EPSILON, Array
from truepost.integrate.importance import pareto_smoothed
from truepost.posterior import LinearPrediction
from truepost.posterior.cubature import Rule, integrate_rows
from truepost.spec import Rows
from truepost.summaries.summary import Summary

if TYPE_CHECKING:
    from truepost.analytic.gaussian import GaussianSolution

# A row is refitted if more of its reweighted posterior than this lies on the faintest nodes.
_MOST_EDGE_MASS, _FAINT = 1e-7, 1e-16
# Where it cannot be refitted, a row with this much there is marked as unreliable.
_NOTABLE_EDGE_MASS = 0.01
# Refits may take about this many nanoseconds in all.
_REFIT_WORK = 2e11
# Below these, 1 − h has too few digits left: on average, and at one node.
_LEAST_FREEDOM, _LEAST_AT_A_NODE = 1e-8, 1e-11
# Nodes at which 1 − h has too few digits may be passed over, if they weigh no more than this.
_MOST_PASSED = 1e-4
# Taking out a row that keeps this share of the nodes' effective number leaves no tail to smooth.
_MILD = 0.8


@dataclass(frozen=True, eq=False)
class LeaveOneOut:
    """For each row: log p(yᵢ | the rest), the PIT value P(y < yᵢ | the rest), and its leverage.

    The first two are NaN for a row without which a flat prior leaves the posterior improper. If the
    rows are only a sample of the fit's, the totals are NaN, and so is the density of a gross
    outlier. `pareto_k` says how far to trust each row's values, unless they are all exact.
    """

    log_densities: Array
    pit: Array
    leverages: Array
    of_every_row: bool = True
    pareto_k: Array | None = None

    @property
    def total(self) -> float:
        return float(self.log_densities.sum()) if self.of_every_row else np.nan

    @property
    def standard_error(self) -> float:
        """The error of the total, as an estimate of the log density of as many new rows."""
        variance = np.var(self.log_densities) if self.of_every_row else np.nan
        return float(np.sqrt(len(self.pit) * variance))


def leave_one_out(
    solution: GaussianSolution, rows: Rows, prediction: LinearPrediction
) -> LeaveOneOut:
    """Leave each of the solution's `rows`, or of a sample of them, out of its `prediction`."""
    y = rows.response[:, solution.output]
    weights, has_all = solution.posterior.scales.weights, len(rows) == solution.summary.rows
    every_node = Rule(np.arange(len(weights)), weights)

    def left_out(rule: Rule, chosen: np.ndarray) -> LeftOut:
        return LeftOut.of(prediction, y, rule, chosen)

    if not solution.posterior.is_exact:
        log_densities, pit, leverages, pareto_k = every_node.apply(
            lambda *each: left_out(*each).smoothed(), np.arange(len(rows))
        )
        return LeaveOneOut(log_densities, pit, leverages, has_all, pareto_k)
    log_densities, pit, leverages, edge_mass = integrate_rows(
        every_node,
        len(rows),
        lambda *each: left_out(*each).exact(),
        lambda *each: left_out(*each).integrands(),
    )
    doubtful = np.flatnonzero(~(edge_mass < _MOST_EDGE_MASS))
    refit = 5000 * solution.conditional.work + len(solution.spectrum.owners) ** 3 + 1e7
    if has_all and len(doubtful) and (solution.needs_rows or len(doubtful) * refit > _REFIT_WORK):
        k = np.where(edge_mass < _NOTABLE_EDGE_MASS, 0, np.inf)
        return LeaveOneOut(log_densities, pit, leverages, pareto_k=k)
    log_densities[doubtful] = np.nan
    if has_all and len(doubtful):
        pit[doubtful], safe = np.nan, Summary.of(rows[np.delete(np.arange(len(rows)), doubtful)])
        for i in doubtful[~_sets_a_flat_weight(solution, rows[doubtful])]:
            try:
                rest = solution.on(safe + Summary.of(rows[doubtful[doubtful != i]]))
                alone = rest.predict(rows[[i]])
            except UndeterminedError:
                continue
            own = rows.y[i, solution.output]
            log_densities[i], pit[i] = alone.log_density(own)[0], alone.cdf(own)[0]
    return LeaveOneOut(log_densities, pit, leverages, has_all)


def _sets_a_flat_weight(solution: GaussianSolution, rows: Rows) -> np.ndarray:
    """Whether each row has a leverage of 1 on the weights with a flat prior alone."""
    spectrum, flat = solution.spectrum, slice(solution.spectrum.flat)
    loadings = rows.design @ spectrum.coordinates.matrix[:, flat] / spectrum.singular_values[flat]
    return rows.weights * np.square(loadings).sum(axis=1) > 1 - _LEAST_AT_A_NODE


@dataclass(frozen=True, eq=False)
class LeftOut:
    """At each node and for each row, (K, N), what the other rows say about it.

    `log_likelihood` is the row's part in the model, and `log_density` is that of its prediction.
    They differ only by the unexpressed variance. `usable` is false where rounding has spoilt them.
    """

    weights: Array
    log_likelihood: Array
    log_density: Array
    cdf: Array
    freedom: Array
    usable: np.ndarray

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, prediction: LinearPrediction, y: Array, rule: Rule, rows: np.ndarray) -> Self:
        """Leave out each row at each node. Its leverage is its mean's variance over its noise's."""
        means, variances = prediction.at_nodes(rule.nodes, rows)
        noise = prediction.noise.at(rule.nodes, rows)
        freedom = np.maximum(1 - variances / noise, EPSILON)
        miss, variance = (y[rows] - means) / freedom, noise / freedom
        log_density = log_likelihood = _log_normal(miss, variance)
        if prediction.unseen:
            variance += sum(each.at(rule.nodes, rows) for each in prediction.unseen)
            log_density = _log_normal(miss, variance)
        if not (usable := freedom > 1e-3).all():  # Dividing by 1 − h magnifies the rounding of y.
            is_clear = EPSILON * np.abs(y[rows]) < 1e-4 * np.sqrt(noise * freedom)
            usable |= (freedom > _LEAST_AT_A_NODE) & is_clear
        cdf = special.ndtr(miss / np.sqrt(variance))
        return cls(rule.weights, log_likelihood, log_density, cdf, freedom, usable)

    @np.errstate(all="ignore")
    def exact(self) -> Array:
        """Give each row's log density, PIT value, leverage, and mass on the faintest nodes."""
        log_tilted = self._log_tilted()
        at_edge = np.exp(log_tilted[self.weights < _FAINT]).sum(axis=0)
        return self._results(log_tilted, at_edge)

    @np.errstate(all="ignore")
    def smoothed(self) -> Array:
        """Do as `exact` does by smoothed weights, with Pareto k last, or 0 if none was needed."""
        log_tilted = self._log_tilted()
        kept = (self.weights @ self.weights) / np.exp(2 * log_tilted).sum(axis=0)
        k = np.zeros(len(kept))
        for i in np.flatnonzero(kept < _MILD):
            log_tilted[:, i], k[i] = pareto_smoothed(log_tilted[:, i])
        return self._results(log_tilted, k)

    @np.errstate(all="ignore")
    def integrands(self) -> Array:
        tilt = np.exp(self.log_likelihood[self.weights.argmax()] - self.log_likelihood)
        ratio = np.exp(self.log_density - self.log_likelihood)
        return np.hstack([tilt, tilt * self.cdf, ratio, self.freedom])

    def _log_tilted(self) -> Array:
        """The log weights of the nodes without each row."""
        log_tilted = np.log(self.weights)[:, None] - self.log_likelihood
        log_tilted[~self.usable] = -np.inf
        log_tilted -= log_tilted.max(axis=0)
        return log_tilted - np.log(np.exp(log_tilted).sum(axis=0))

    def _results(self, log_tilted: Array, doubt: Array) -> Array:
        terms, freedom = log_tilted + self.log_density, self.weights @ self.freedom
        peak = terms.max(axis=0)
        log_densities = peak + np.log(np.exp(terms - peak).sum(axis=0))
        pit = (np.exp(log_tilted) * self.cdf).sum(axis=0)
        found = np.array([log_densities, pit, 1 - freedom, doubt])
        is_lost = (freedom < _LEAST_FREEDOM) | (self.weights @ ~self.usable > _MOST_PASSED)
        found[np.ix_([0, 1, 3], is_lost)] = np.nan
        return found


def _log_normal(miss: Array, variance: Array) -> Array:
    return -(miss**2 / variance + np.log(2 * np.pi * variance)) / 2
