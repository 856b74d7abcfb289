"""The kinds of `Nodes` that have Monte Carlo error: a sampler's draws, and an importance sample."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from truepost.arrays import Array
from truepost.posterior.parts import Nodes, drawn_by
from truepost.posterior.scale import Chart, Intervals, Scale

# The normal scores at which a marginal is tabulated. Those beyond reach are extrapolated.
_REACH = 3.5
SCORES, FINE_SCORES = (np.hstack([-9, np.linspace(-_REACH, _REACH, n), 9]) for n in (29, 225))
_BATCHES = 20
_PROJECTIONS, _MOST_PAIRS = 20, 200


class GivenDraws(Nodes):
    """A sampler's draws, in order. They are all that is known of θ."""

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, scalars: tuple[Scale, ...], draws: Array) -> Self:
        """Take the error from batches of successive draws, to allow for autocorrelation."""
        free, count = Intervals(scalars).free(draws), min(_BATCHES, len(draws))
        means = [batch.mean(axis=0) for batch in np.array_split(free, count)]
        ratios = np.nan_to_num(np.var(means, axis=0) / free.var(axis=0), nan=count)
        error = float(np.sqrt(np.max(ratios / count, initial=1 / len(draws))))
        return cls("given draws", scalars, draws, np.full(len(draws), 1 / len(draws)), error, 0.0)

    @property
    def mode(self) -> Array:
        """The draw whose ranks are nearest the middle."""
        ranks = self.nodes.argsort(axis=0).argsort(axis=0)
        return self.nodes[np.square(ranks - len(ranks) / 2).sum(axis=1).argmin()]

    def cdf(self, name: str, values: ArrayLike) -> Array:
        ordered = np.sort(self.nodes[:, self.names.index(name)])
        return np.searchsorted(ordered, np.asarray(values), side="right") / len(ordered)

    def quantile(self, name: str, probabilities: ArrayLike) -> Array:
        draws = self.nodes[:, self.names.index(name)]
        return np.asarray(np.quantile(draws, np.asarray(probabilities, dtype=float)))


@dataclass(frozen=True, eq=False)
class Modes:
    """The modes that a sample covers, with each one's share of the mass.

    `nearest` gives the mode that each of some free values belongs to, and `starts` counts the
    starts that the search climbed from.
    """

    shares: Array
    nearest: Callable[[Array], np.ndarray]
    starts: int | None = None


@dataclass(frozen=True, eq=False)
class ImportanceSample(Nodes):
    """Many weighted points, and the few nodes that stand for them where each needs its Gaussian.

    `knots` holds the quantiles of each value, on the real line, at the `scores`. A saved fit keeps
    only those and the nodes, which then serve as the `points` too. The first node is the mode, and
    the last `far_count` lie far out in the tails.
    """

    chart: Chart
    knots: Array
    points: Array
    point_weights: Array
    far_count: int
    modes: Modes | None = None
    scores: Array = field(default_factory=lambda: SCORES)

    @cached_property
    def far_weights(self) -> Array:
        return np.where(np.arange(len(self.nodes))[::-1] < self.far_count, self.weights, 0)

    @cached_property
    def unthinned(self) -> Self:
        """The same sample with every point as a node, for whatever needs no Gaussians."""
        far = slice(len(self.nodes) - self.far_count, None)
        nodes = np.vstack([self.nodes[:1], self.points, self.nodes[far]])
        weights = np.concatenate([[0], self.point_weights, self.weights[far]])
        return replace(self, nodes=nodes, weights=weights)

    @property
    def mode(self) -> Array:
        return self.nodes[0]

    def cdf(self, name: str, values: ArrayLike) -> Array:
        scalar, knots = self._marginal(name)
        free = scalar.free(np.asarray(values, dtype=float))
        return special.ndtr(np.interp(free, knots, self.scores))

    def quantile(self, name: str, probabilities: ArrayLike) -> Array:
        scalar, knots = self._marginal(name)
        scores = special.ndtri(np.asarray(probabilities, dtype=float))
        return scalar.constrain(np.asarray(np.interp(scores, self.scores, knots)))

    def density(self, name: str, values: ArrayLike) -> Array:
        """Differentiate a smooth CDF, so that the density integrates to 1."""
        from scipy.interpolate import PchipInterpolator  # slow to import

        scalar, knots = self._marginal(name)
        # Slopes between closer knots would be noisy.
        knots, at = np.unique(np.interp(SCORES, self.scores, knots), return_index=True)
        score = PchipInterpolator(knots, SCORES[at])
        free = scalar.free(np.asarray(values, dtype=float))
        inside = np.clip(free, knots[0], knots[-1])
        normal = np.exp(-(score(inside) ** 2) / 2) / np.sqrt(2 * np.pi)
        return normal * score(inside, 1) * np.exp(-scalar.log_jacobian(free))

    def to_uniform(self, theta: Array) -> Array:
        """Score draws of θ jointly, by the sample's CDFs of several functions of them.

        Those are the decorrelated free values, some random combinations and products of them, and
        their length. Each column is uniform for right draws, but they are not independent.
        """
        known, free = self.chart.free(self.points), self.chart.free(theta)
        if not np.isfinite(free).all():
            raise ValueError(
                "Some draws lie outside the model's support, or on its edge. Are they on a "
                "transformed scale?"
            )
        possible = np.isfinite(known).all(axis=1)  # A value can round onto its bound.
        known, weights = known[possible], self.point_weights[possible]
        (centre, root), size, rng = moments(known, weights), free.shape[1], np.random.default_rng(0)
        mixing = rng.standard_normal((size, _PROJECTIONS * (size > 1)))
        i, j = rng.permutation(np.triu_indices(size, 1), axis=1)[:, :_MOST_PAIRS]

        def functions(free: Array) -> Array:
            white = np.linalg.solve(root, (free - centre).T).T
            length = np.linalg.norm(white, axis=1, keepdims=True)
            return np.hstack([white, white @ mixing, white[:, i] * white[:, j], length])

        tables = quantile_table(functions(known), weights, FINE_SCORES)
        columns = zip(functions(free).T, tables, strict=True)
        return special.ndtr(np.column_stack([np.interp(*each, FINE_SCORES) for each in columns]))

    def unvisited(self, theta: Array) -> float:
        """Give the largest share of the mass in a mode that none of these values is nearest."""
        if self.modes is None:
            return 0.0
        visited = self.modes.nearest(self.chart.free(theta))
        return float(np.delete(self.modes.shares, visited).max(initial=0))

    def from_uniform(self, uniform: Array) -> Array:
        return self.points[drawn_by(self.point_weights, uniform)]

    def _marginal(self, name: str) -> tuple[Scale, Array]:
        i = self.names.index(name)
        return self.scalars[i], self.knots[i]


def moments(points: Array, weights: Array) -> tuple[Array, Array]:
    """Give the mean of weighted points, and a lower triangular square root of their covariance."""
    mean = weights @ points
    return mean, np.linalg.qr(np.sqrt(weights)[:, None] * (points - mean), mode="r").T


def quantile_table(values: Array, weights: Array, scores: Array = SCORES) -> Array:
    """Tabulate each column's weighted quantiles at these normal scores, as (columns, scores)."""
    rows, known = [], np.clip(scores, -_REACH, _REACH)
    for column in values.T:
        order = np.argsort(column)
        below = np.cumsum(weights[order]) - weights[order] / 2
        row, inner = np.interp(special.ndtr([known, known - np.sign(known)]), below, column[order])
        # Each tail goes on as it did over its last unit of score.
        rows.append(row + np.abs(scores - known) * (row - inner))
    return np.array(rows).reshape(-1, len(scores))
