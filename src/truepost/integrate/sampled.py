"""The kinds of `Nodes` that have Monte Carlo error: a sampler's draws, and an importance sample."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from truepost.arrays import Array
from truepost.posterior.parts import Method
from truepost.posterior.scale import Chart, Scale, unconstrained

# The normal scores at which a marginal is tabulated. The outermost two are extrapolated.
SCORES = np.concatenate([[-9], np.linspace(-3.5, 3.5, 29), [9]])
_BATCHES = 20
_PROJECTIONS = 20


@dataclass(frozen=True, eq=False)
class _Points:
    scalars: tuple[Scale, ...]
    nodes: Array
    weights: Array

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(scalar.name for scalar in self.scalars)

    @property
    def far_weights(self) -> Array:
        return np.zeros(len(self.nodes))

    def expect(self, values: Array) -> Array:
        return np.tensordot(self.weights, values, 1)

    def graininess(self, means: Array, variances: Array) -> Array:
        return np.zeros((len(self.scalars), means.shape[1]))


@dataclass(frozen=True, eq=False)
class GivenDraws(_Points):
    """A sampler's draws, in order. They are all that is known of θ."""

    @classmethod
    def of(cls, scalars: tuple[Scale, ...], draws: Array) -> Self:
        return cls(scalars, draws, np.full(len(draws), 1 / len(draws)))

    @property
    def method(self) -> Method:
        return "given draws"

    @property
    def mode(self) -> Array:
        """The draw whose ranks are nearest the middle."""
        ranks = self.nodes.argsort(axis=0).argsort(axis=0)
        return self.nodes[np.square(ranks - len(ranks) / 2).sum(axis=1).argmin()]

    @property
    def effective_size(self) -> float:
        return 0.0

    @property
    def error(self) -> float:
        """From the means of batches of successive draws, which allow for autocorrelation."""
        free, count = unconstrained(self.scalars, self.nodes), min(_BATCHES, len(self.nodes))
        means = [batch.mean(axis=0) for batch in np.array_split(free, count)]
        with np.errstate(all="ignore"):
            ratios = np.nan_to_num(np.var(means, axis=0) / free.var(axis=0), nan=count)
        return float(np.sqrt(max(ratios.max() / count, 1 / len(free))))

    def cdf(self, name: str, values: ArrayLike) -> Array:
        ordered = np.sort(self.nodes[:, self.names.index(name)])
        return np.searchsorted(ordered, np.asarray(values), side="right") / len(ordered)

    def quantile(self, name: str, probabilities: ArrayLike) -> Array:
        draws = self.nodes[:, self.names.index(name)]
        return np.asarray(np.quantile(draws, np.asarray(probabilities, dtype=float)))

    def density(self, name: str, values: ArrayLike) -> Array:
        raise ValueError(f"{name} is known only by its draws, so it has no density here.")

    def to_uniform(self, theta: Array) -> Array:
        return theta[:, :0]

    def from_uniform(self, uniform: Array) -> Array:
        return self.nodes[(uniform[:, 0] * len(self.nodes)).astype(int)]


@dataclass(frozen=True, eq=False)
class ImportanceSample(_Points):
    """Many weighted points, and the few nodes that stand for them where each needs its Gaussian.

    `knots` holds the quantiles of each free value at `SCORES`, (S, scores). A saved fit keeps only
    those and the nodes, which then serve as the `points` too. The first node is the mode.
    """

    chart: Chart
    knots: Array
    points: Array
    point_weights: Array
    effective_size: float
    error: float

    @property
    def method(self) -> Method:
        return "importance sampling"

    @property
    def mode(self) -> Array:
        return self.nodes[0]

    def cdf(self, name: str, values: ArrayLike) -> Array:
        scalar, knots = self._marginal(name)
        return special.ndtr(np.interp(scalar.free(np.asarray(values, dtype=float)), knots, SCORES))

    def quantile(self, name: str, probabilities: ArrayLike) -> Array:
        scalar, knots = self._marginal(name)
        scores = special.ndtri(np.asarray(probabilities, dtype=float))
        return scalar.constrain(np.asarray(np.interp(scores, SCORES, knots)))

    def density(self, name: str, values: ArrayLike) -> Array:
        scalar, knots = self._marginal(name)
        free = scalar.free(np.asarray(values, dtype=float))
        score, slope = (np.interp(free, knots, y) for y in (SCORES, np.gradient(SCORES, knots)))
        return np.exp(-(score**2) / 2 - scalar.log_jacobian(free)) * slope / np.sqrt(2 * np.pi)

    def to_uniform(self, theta: Array) -> Array:
        """The CDFs of combinations of the free values: uncorrelated ones, and mixtures of those."""
        known, free = self.chart.free(self.points), self.chart.free(theta)
        centre, size = self.point_weights @ known, known.shape[1]
        root = np.linalg.qr(np.sqrt(self.point_weights)[:, None] * (known - centre), mode="r")
        mixed = np.random.default_rng(0).standard_normal((size, _PROJECTIONS * (size > 1)))
        matrix = np.linalg.solve(root, np.hstack([np.eye(size), mixed]))
        tables = quantile_table((known - centre) @ matrix, self.point_weights)
        columns = zip(((free - centre) @ matrix).T, tables, strict=True)
        return special.ndtr(np.column_stack([np.interp(*each, SCORES) for each in columns]))

    def from_uniform(self, uniform: Array) -> Array:
        return self.points[np.searchsorted(np.cumsum(self.point_weights)[:-1], uniform[:, 0])]

    def _marginal(self, name: str) -> tuple[Scale, Array]:
        i = self.names.index(name)
        return self.scalars[i], self.knots[i]


def quantile_table(values: Array, weights: Array) -> Array:
    """Each column's weighted quantiles at `SCORES`, (columns, scores)."""
    rows = []
    for column in values.T:
        order = np.argsort(column)
        below = np.cumsum(weights[order]) - weights[order] / 2
        inner = np.interp(special.ndtr(SCORES[1:-1]), below, column[order])
        # Each tail goes on as it did over its last unit of score.
        reach = SCORES[-1] - SCORES[-2]
        low, high = (inner[end] + reach * (inner[end] - inner[k]) for end, k in ((0, 4), (-1, -5)))
        rows.append([low, *inner, high])
    return np.array(rows)
