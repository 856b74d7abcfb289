"""What the residuals of a row's neighbours in time say about its own noise.

Measure each residual e in its row's noise sd, and let φⱼ = ρ^gap be the correlation with neighbour
j. Given the residuals of one neighbour, or of one on each side, the row's is Gaussian, with

    precision q = 1 + Σⱼ φⱼ² / (1 − φⱼ²)        mean = Σⱼ φⱼ eⱼ / ((1 − φⱼ²) q)

A forecast is given its series' last row, a whitened residual the row before, and leave-one-out the
rows on both sides. Without correlation there are no neighbours.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Literal, Self

import numpy as np

from truepost.arrays import Array
from truepost.model.correlation import Autoregression
from truepost.posterior import LinearPrediction
from truepost.posterior.linear import RowVariances
from truepost.spec import Rows

type Sides = Literal["before", "both"]


@dataclass(frozen=True, eq=False)
class Neighbours:
    """For each side, a neighbour of each of N rows, as its position among the `known` rows.

    `positions` and `gaps` are (sides, N). A row that has none on a side has a gap of inf.
    """

    known: Rows
    positions: np.ndarray
    gaps: Array

    @classmethod
    def none(cls, rows: Rows) -> Self:
        return cls(rows, np.empty((0, len(rows)), dtype=np.intp), np.empty((0, len(rows))))

    @classmethod
    def among(cls, rows: Rows, correlation: Autoregression | None, sides: Sides) -> Self:
        """Find each row's neighbours among the fitted rows."""
        if correlation is None or (series := rows.series) is None:
            return cls.none(rows)
        each = [series.before, series.after] if sides == "both" else [series.before]
        gaps = np.array([correlation.gaps_to(series, others) for others in each])
        return cls(rows, np.where(np.isinf(gaps), np.arange(len(rows)), each), gaps)

    @classmethod
    def at_the_ends(cls, rows: Rows, correlation: Autoregression) -> Self:
        """Give each new row that is later than its series' end that end as its neighbour."""
        if not ((series := rows.series) and (ends := series.ends) and ends.series):
            return cls.none(rows)
        own, gaps = np.minimum(series.codes, len(ends) - 1), np.full((1, len(rows)), np.inf)
        last = ends.series.times[own]
        is_later = (series.codes < len(ends)) & (series.times > last)
        gaps[0, is_later] = correlation.gaps(last[is_later], series.times[is_later])
        gaps[gaps == 0] = np.inf  # It was later only by rounding.
        return cls(ends, own[None], gaps) if np.isfinite(gaps).any() else cls.none(rows)

    @cached_property
    def rows(self) -> tuple[Rows, ...]:
        return tuple(self.known[each] for each in self.positions)

    def __getitem__(self, index: np.ndarray) -> "Neighbours":
        return Neighbours(self.known, self.positions[:, index], self.gaps[:, index])

    def coefficients(
        self, rho: Array, rows: np.ndarray | slice = slice(None)
    ) -> tuple[Array, Array]:
        """Regress a row's residual on its neighbours', at each of K ρ.

        It gives the (sides, K, rows) coefficients, and the share 1/q of the variance that is left.
        With one neighbour, those are φ and 1 − φ².
        """
        phi = rho[:, None] ** self.gaps[:, None, rows]
        fresh = (1 - phi) * (1 + phi)
        left = 1 / (1 + (np.square(phi) / fresh).sum(axis=0))
        return phi / fresh * left, left


def correlated(rows: Rows, correlation: Autoregression, rho: Array, white: Array) -> Array:
    """Turn (K, rows) standard normals into noise of sd 1 that is correlated by each of K ρ.

    A forecast's series starts from 0 at its end, since that residual is a part of its mean.
    """
    if (series := rows.series) is None:
        return white
    from_end = Neighbours.at_the_ends(rows, correlation).gaps.min(axis=0, initial=np.inf)
    known = ~np.isnan(series.times)
    # Noise is correlated within a run. A series makes two: its forecasts, which start from its end,
    # and its other rows. A row with no time is a run by itself.
    runs = np.where(known, 2 * series.codes + np.isfinite(from_end), -1 - np.arange(len(known)))
    series = replace(series, codes=runs)
    gaps = np.where(series.before < 0, from_end, correlation.gaps_to(series, series.before))
    phi = rho[:, None] ** gaps
    noise, at = np.sqrt(1 - np.square(phi)) * white, np.flatnonzero(series.before < 0)
    while len(at := series.after[at][series.after[at] >= 0]):
        noise[:, at] += phi[:, at] * noise[:, series.before[at]]
    return noise


@dataclass(frozen=True, eq=False)
class CorrelatedNoise(RowVariances):
    """The noise that is left of the `rows`' `own`, given their `neighbours`. `rho` is by node."""

    own: RowVariances
    rows: Rows
    neighbours: Neighbours
    correlation: Autoregression
    rho: Array

    def at(self, nodes: np.ndarray, rows: np.ndarray) -> Array:
        return self.own.at(nodes, rows) * self.neighbours.coefficients(self.rho[nodes], rows)[1]

    def draws(self, nodes: np.ndarray, white: Array) -> Array:
        standard = correlated(self.rows, self.correlation, self.rho[nodes], white)
        return self.own.draws(nodes, standard)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GivenNeighbours(LinearPrediction):
    """A prediction whose mean is a·x + Σⱼ cⱼ(θ) (yⱼ − aⱼ·x), for the neighbours j of each row.

    `others` predicts the neighbours from the terms alone, and `observed` holds their yⱼ.
    """

    noise: CorrelatedNoise  # pyright: ignore[reportIncompatibleVariableOverride]
    others: Sequence[LinearPrediction]
    observed: Array

    @classmethod
    def of(
        cls, alone: LinearPrediction, noise: CorrelatedNoise, others: list, output: int
    ) -> LinearPrediction:
        """Add what any neighbours say to the prediction of some rows from the terms `alone`."""
        if not others:
            return replace(alone, noise=noise)
        y = np.array([each.response[:, output] for each in noise.neighbours.rows])
        terms = alone.posterior, alone.matrix
        rest = {"unseen": alone.unseen, "offset": alone.offset}
        return cls(*terms, noise=noise, others=others, observed=y, **rest)

    @property
    def _is_by_node(self) -> bool:
        return True

    def at_nodes(self, nodes: np.ndarray, rows: np.ndarray) -> tuple[Array, Array]:
        """Give the means and the variances, which need no covariance between the rows.

        The mean is Σ tᵢuᵢ + Σⱼ cⱼyⱼ. Here u₀ = a·x is the row from the terms alone, with t₀ = 1,
        and uⱼ = aⱼ·x is neighbour j, with tⱼ = −cⱼ. Over the pairs i < j,

            Var(Σ tᵢuᵢ) = (Σ tᵢ) Σ tᵢ Var(uᵢ) − Σ tᵢtⱼ Var(uᵢ − uⱼ)
        """
        carried = self._carried(nodes, rows)
        t = [np.ones(carried.shape[1:]), *-carried]
        mean, variance = (carried * self.observed[:, None, rows]).sum(axis=0), 0.0
        for own, each in zip(t, self._terms_alone, strict=True):
            means, variances = each.at_nodes(nodes, rows)
            mean, variance = mean + own * means, variance + sum(t) * own * variances
        for (i, j), each in self._differences.items():
            variance = variance - t[i] * t[j] * each.at_nodes(nodes, rows)[1]
        return mean, np.maximum(variance, 0)

    def _means_at(self, node: int, x: Array) -> Array:
        carried = self._carried(np.array([node]), np.arange(len(self)))
        sides = zip(carried, self.observed, self.others, strict=True)
        return x @ self.matrix.T + sum(c * (y - x @ each.matrix.T) for c, y, each in sides)

    def _carried(self, nodes: np.ndarray, rows: np.ndarray) -> Array:
        """The (sides, nodes, rows) factors cⱼ."""
        noise = self.noise
        own = noise.own.at(nodes, rows)
        ratios = np.sqrt([own / each.noise.at(nodes, rows) for each in self.others])
        return noise.neighbours.coefficients(noise.rho[nodes], rows)[0] * ratios

    @cached_property
    def _terms_alone(self) -> list[LinearPrediction]:
        return [LinearPrediction(self.posterior, self.matrix, self.noise.own), *self.others]

    @cached_property
    def _differences(self) -> dict[tuple[int, int], LinearPrediction]:
        pairs = combinations(enumerate(self._terms_alone), 2)
        return {(i, j): replace(a, matrix=a.matrix - b.matrix) for (i, a), (j, b) in pairs}
