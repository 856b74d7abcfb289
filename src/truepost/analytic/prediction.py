"""From the sum η of a row's terms to its y: the family's moments, quantiles and densities.

    Var[y] = Var[E(y | η)] + E[Var(y | η)]
             epistemic       aleatoric

Gaussian noise only widens each node's Gaussian of η, which a `LinearPrediction` does itself. Under
another family η is one number at a node, but for what a new group or a gp term's remainder adds.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from truepost.analytic.scales import Point
from truepost.arrays import Array
from truepost.features.links import LOG
from truepost.model.family import Family, Given
from truepost.model.parts import Noise
from truepost.posterior import LinearPrediction
from truepost.posterior.cubature import Rule
from truepost.posterior.linear import RowVariances
from truepost.posterior.mixture import quantiles_of_points
from truepost.spec import Rows

# Nodes at which a moment is infinite are left out of it, if together they weigh less than this.
_SLIGHT_TAIL = 1e-4
# Under a log link, a moment that owes more than this share to one node is still growing there.
_DOMINANT = 0.25
# A Gaussian part is integrated by the trapezoid rule, which takes a steep logistic better than
# Gauss's does. It reaches this many sds, in steps of about 1 in η.
_REACH, _FEWEST_SCORES, _MOST_SCORES = 8, 21, 161
_MOST_STEPS = 6


def under_family(
    family: Family, eta: LinearPrediction, shapes: Array, trials: Array
) -> LinearPrediction:
    """Predict y from η, given the family's shape at each node and each row's number of trials."""
    if family.is_conjugate:
        return eta
    if not family.has_scale and (trials % 1 > 0).any():
        raise ValueError("A number of trials must be a whole number.")
    linear = eta.posterior, eta.matrix, eta.noise, eta.unseen
    return FamilyPrediction(*linear, offset=eta.offset, family=family, shapes=shapes, trials=trials)


@dataclass(frozen=True, eq=False)
class NoiseWithinLimits(RowVariances):
    """The noise of new rows, none of which is noisier or quieter than every fitted row.

    exp(ψᵀγ) would otherwise grow without limit, and the data give no ground for that. `limits`
    holds the least and the greatest log σ at each node.
    """

    noise: Noise
    points: Point
    limits: Array
    rows: Rows

    def at(self, nodes: np.ndarray, rows: np.ndarray) -> Array:
        some, limits = self.rows[rows], self.limits[nodes]
        log_sds = self.noise.log_sds(self.points.noise[nodes], some)
        return self.noise.variances(np.clip(log_sds, limits[:, :1], limits[:, 1:]), some.weights)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FamilyPrediction(LinearPrediction):
    """The prediction of y under a family other than the Gaussian.

    The inherited fields describe η, and their `noise` is the square of the family's scale.
    `shapes` holds the family's shape at each node, and `trials` each row's number of trials.
    """

    family: Family
    shapes: Array
    trials: Array

    @property
    def location(self) -> Array:
        return self._moments[0].copy()

    @property
    def mean(self) -> Array:
        lacking = self.posterior.scales.weights @ ~self.family.has_mean(self.shapes)
        return self.location * (np.nan if lacking > _SLIGHT_TAIL else 1)

    @property
    def epistemic_variance(self) -> Array:
        return self._moments[1].copy()

    @property
    def aleatoric_variance(self) -> Array:
        return self._moments[2].copy()

    def to_frame(self, interval: float = 0.9) -> pd.DataFrame:
        """Tabulate the prediction. Student's t may have no mean, so it has its median too."""
        frame = super().to_frame(interval)
        if self.family.has_scale:
            frame.insert(1, "median", self.median)
        return frame

    def quantiles(self, *probabilities: float, noise: bool = False) -> Array:
        if not noise:  # The link only rises, so it takes quantiles to quantiles.
            with np.errstate(over="ignore"):
                return self.family.link.mean(super().quantiles(*probabilities), self.trials)
        known = np.flatnonzero(self._is_known & ~np.isnan(self.trials))
        found = np.full((len(probabilities), len(self)), np.nan)
        found[:, known] = self._rule.apply(
            lambda rule, rows: self._quantiles(rule, rows, np.array(probabilities)), known
        )
        return found

    def log_density(self, y: ArrayLike) -> Array:
        """Give the log density of one value at each row or, of a count, its log probability."""
        values = self._one_per_row(y)

        @np.errstate(all="ignore")
        def found(rule: Rule, rows: np.ndarray) -> Array:
            terms = self.family.log_density(values[rows], *self._points(rule, rows))
            return np.asarray(special.logsumexp(terms + np.log(rule.weights)[:, None], axis=0))

        is_impossible = ~(self.family.link.is_possible(values, self.trials) | np.isnan(values))
        return np.where(is_impossible, -np.inf, self._rule.apply(found, np.arange(len(self))))

    def cdf(self, y: ArrayLike) -> Array:
        """Give the probability that a new observation at each row is this value or less."""
        values = self._one_per_row(y)
        values = values if self.family.has_scale else np.floor(values)

        @np.errstate(all="ignore")
        def found(rule: Rule, rows: np.ndarray) -> Array:
            return rule.weights @ self.family.cdf(values[rows], *self._points(rule, rows))

        is_below = (values < 0) & (not self.family.has_scale)
        return np.where(is_below, 0, self._rule.apply(found, np.arange(len(self))))

    def given(self, nodes: np.ndarray, rows: np.ndarray) -> Given:
        """What the family takes besides η, at these nodes and rows."""
        square = np.broadcast_to(self.noise.at(nodes, rows), (len(nodes), len(rows)))
        return Given(square, self.shapes[nodes, None], self.trials[rows])

    @np.errstate(all="ignore")
    def _observed(
        self, means: Array, nodes: np.ndarray, rng: np.random.Generator, noise: bool
    ) -> Array:
        if not noise:
            return self.family.link.mean(means, self.trials)
        known = np.flatnonzero(~np.isnan(means[0] + self.trials))
        draws = np.full(means.shape, np.nan)
        draws[:, known] = self.family.draws(means[:, known], self.given(nodes, known), rng)
        return draws

    @cached_property
    def _moments(self) -> Array:
        return self._rule.apply(self._moments_at, np.arange(len(self)))

    @np.errstate(all="ignore")
    def _moments_at(self, rule: Rule, rows: np.ndarray) -> Array:
        family, given = self.family, self.given(rule.nodes, rows)
        mixture = self._mixture(rule, rows, noise=False)
        sds = np.sqrt(mixture.variances)
        usual = np.nan_to_num(rule.weights @ sds).max(initial=0)
        count = int(np.clip(2 * _REACH * usual, _FEWEST_SCORES, _MOST_SCORES))
        scores = np.linspace(-_REACH, _REACH, count) if usual else np.zeros(1)
        centre = family.link.mean(rule.weights @ mixture.means, given.trials)
        terms = np.zeros((3, *sds.shape))
        for score, share in zip(scores, special.softmax(-(scores**2) / 2), strict=True):
            mean = family.link.mean(eta := mixture.means + score * sds, given.trials)
            terms[0] += share * mean
            terms[1] += share * np.square(mean - centre)
            terms[2] += share * family.variance(eta, given)
        is_infinite = rule.weights @ np.isinf(terms) > _SLIGHT_TAIL
        terms = np.where(np.isinf(terms), 0, terms * rule.weights[:, None])
        moments = terms.sum(axis=1)
        if family.link is LOG:
            is_infinite |= terms.max(axis=1) > _DOMINANT * moments
        moments[1] = np.maximum(moments[1] - np.square(moments[0] - centre), 0)
        is_infinite[1:] |= is_infinite[0]
        return np.where(is_infinite, np.inf, moments)

    def _points(self, rule: Rule, rows: np.ndarray) -> tuple[Array, Given]:
        """Give one η at each node. The nodes share out the quantiles of any Gaussian part."""
        mixture = self._mixture(rule, rows, noise=False)
        order = np.random.default_rng(0).permutation(len(rule.weights))
        scores, shares = np.empty(len(order)), rule.weights[order]
        scores[order] = special.ndtri(np.clip(np.cumsum(shares) - shares / 2, 1e-9, 1 - 1e-9))
        eta = mixture.means + np.sqrt(mixture.variances) * scores[:, None]
        return eta, self.given(rule.nodes, rows)

    @np.errstate(all="ignore")
    def _quantiles(self, rule: Rule, rows: np.ndarray, probabilities: Array) -> Array:
        """Guess from a draw at each node, and correct that by Newton's steps on the CDF.

        For a count, a step is rounded up, and so is 0 just where F(y − 1) < p ≤ F(y).
        """
        family, (eta, given), weights = self.family, self._points(rule, rows), rule.weights
        doubt = 5 * np.sqrt(probabilities * (1 - probabilities) * (weights @ weights))
        levels = np.clip(probabilities + np.outer([-1, 0, 1], doubt), 0, 1)
        draws = family.draws(eta, given, np.random.default_rng(0))
        low, found, high = np.split(quantiles_of_points(weights, draws, levels.ravel()), 3)
        for p, y, least, most in zip(probabilities, found, low, high, strict=True):
            todo = np.flatnonzero(least < most)
            for _ in range(_MOST_STEPS):
                at = eta[:, todo], Given(given.square[:, todo], given.shape, given.trials[todo])
                density = weights @ np.exp(family.log_density(y[todo], *at))
                step = np.nan_to_num((p - weights @ family.cdf(y[todo], *at)) / density)
                step = step if family.has_scale else np.ceil(step)
                y[todo] = np.clip(y[todo] + step, least[todo], most[todo])
                tolerance = (most - least)[todo] / 10 if family.has_scale else 0
                todo = todo[np.abs(step) > tolerance]
        return found
