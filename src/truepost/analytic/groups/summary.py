"""What groups add to a summary of the rows: the cross-products of their columns, which are sparse.

Z has a column for each level of each grouping, and one more for each of its slopes. They stand in
the order grouping, effect, level.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, Self

import numpy as np
from scipy import sparse

from truepost.arrays import Array
from truepost.features.ids import in_order, positions_among
from truepost.spec import DISTANT_STUDY, VAGUE_STUDY, Id, Rows

type Sparse = Any  # a SciPy sparse array


@dataclass(frozen=True, eq=False)
class GroupSummary:
    """`own` is ZᵀWZ, and `ordinary` is ZᵀW[1 | Φ − origin | y − origin]. Summaries add.

    Each grouping's slopes are measured from `origins`, and it has a constant column whether or not
    the formula gives it an intercept. The origins are means, so that a saved fit holds no row.

    `unweighted` is the count, the mean and the variance of y. A fit from format 3 keeps it as the
    unit of its groups' sds under known standard errors, and any other saved fit drops it.
    """

    levels: tuple[tuple[Id, ...], ...]
    origins: tuple[Array, ...]
    origin: Array
    own: Sparse
    ordinary: Array
    unweighted: tuple[float, float, float] | None

    @classmethod
    def of(cls, rows: Rows) -> Self:
        parts, origins = [], []
        for group in rows.groups:
            values, origin = _from_origin(group.slopes, rows.weights)
            at = group.codes[:, None] + len(group.levels) * np.arange(values.shape[1])
            starts = values.shape[1] * np.arange(len(rows) + 1)
            shape = (len(rows), values.shape[1] * len(group.levels))
            parts.append(sparse.csr_array((values.ravel(), at.ravel(), starts), shape=shape))
            origins.append(origin)
        z: Sparse = sparse.hstack(parts, format="csr")
        values, origin = _from_origin(np.hstack([rows.design, rows.response]), rows.weights)
        levels = tuple(group.levels for group in rows.groups)
        y = rows.response if len(rows) else np.zeros(1)
        unweighted = len(rows), float(y.mean()), float((y - y[0]).var())
        return cls(levels, tuple(origins), origin, symmetric(z.T @ z), z.T @ values, unweighted)

    def __add__(self, later: Self) -> "GroupSummary":
        if not len(self.ordinary):
            return later
        pairs = zip(self.levels, later.levels, strict=True)
        levels = tuple(in_order(positions_among(*pair)[1]) for pair in pairs)
        (own, ordinary), more = (each._as_in(self, levels) for each in (self, later))
        own, ordinary = symmetric(own + more[0]), ordinary + more[1]
        unweighted = None
        if self.unweighted and later.unweighted:
            counts, means, variances = np.transpose([self.unweighted, later.unweighted])
            shares = counts / counts.sum()
            variance = shares @ variances + shares.prod() * (means[1] - means[0]) ** 2
            unweighted = float(counts.sum()), float(shares @ means), float(variance)
        return GroupSummary(levels, self.origins, self.origin, own, ordinary, unweighted).centred()

    def centred(self) -> Self:
        """The same summary, measured from the weighted means."""
        sums = self.ordinary[: len(self.levels[0])].sum(axis=0)
        origins = tuple(self.spreads(f)[0] for f in range(len(self.levels)))
        moved = replace(self, origins=origins, origin=self.origin + sums[1:] / sums[0])
        own, ordinary = self._as_in(moved, self.levels)
        return replace(moved, own=symmetric(own), ordinary=ordinary)

    def study_unit(self, grouping: int, variance: float) -> float:
        """The unit of a grouping's sds under known standard errors. `variance` is y's, weighted.

        Its square is a typical level's squared error, plus the variances between and within levels.
        A very precise level counts as a typical one, and a very vague one as nothing.
        """
        if self.unweighted:
            return self.unweighted[2] ** 0.5
        start = self.starts[grouping]
        weights, sums = self.ordinary[start : start + len(self.levels[grouping]), [0, -1]].T
        errors, offsets = 1 / weights, sums / weights - sums.sum() / weights.sum()
        typical = _upper_median(errors[errors <= VAGUE_STUDY**2 * _upper_median(errors)])
        floor = max(typical, (offsets**2 - DISTANT_STUDY**2 * errors).max())
        shares = np.square(floor / np.maximum(errors, floor))
        shares /= shares.sum()
        between = shares @ np.square(offsets - shares @ offsets) / (1 - shares @ shares or 1.0)
        within = max(variance - weights @ offsets**2 / weights.sum(), 0)
        return float(np.sqrt(typical + between + within))

    @property
    def starts(self) -> list[int]:
        """Of each grouping's columns, and then their end."""
        pairs = zip(self.levels, self.origins, strict=True)
        return [0, *accumulate(len(levels) * (1 + len(origin)) for levels, origin in pairs)]

    def is_nested(self, inner: int, outer: int) -> bool:
        """Whether each level of one grouping lies within a single level of the other."""
        a, b = (slice(self.starts[f], self.starts[f] + len(self.levels[f])) for f in (inner, outer))
        return self.own[a, b].nnz == len(self.levels[inner])

    def coincide(self, one: int, other: int) -> bool:
        """Whether two groupings divide the rows alike."""
        return self.is_nested(one, other) and self.is_nested(other, one)

    def spreads(self, grouping: int) -> tuple[Array, Array]:
        """The weighted means and sds of a grouping's slopes."""
        own = slice(*self.starts[grouping : grouping + 2])
        sums, squares = (
            each[own].reshape(1 + len(self.origins[grouping]), -1).sum(axis=1)
            for each in (self.ordinary[:, 0], self.own.diagonal())
        )
        offsets, squares = sums[1:] / sums[0], squares[1:] / sums[0]
        return self.origins[grouping] + offsets, np.sqrt(np.maximum(squares - offsets**2, 0))

    def recoded(
        self, effects: Sequence[Array], levels: Sequence[Sparse] | None = None
    ) -> tuple[Sparse, Array]:
        """Both cross-products, once each grouping's columns and levels are multiplied by these."""
        levels = levels or [sparse.eye_array(len(own)) for own in self.levels]
        each = [sparse.kron(*pair, format="csr") for pair in zip(effects, levels, strict=True)]
        change: Sparse = sparse.block_diag(each, format="csr")
        return sparse.csr_array(change.T @ self.own @ change), change.T @ self.ordinary

    def _as_in(self, other: Self, levels: Sequence[Sequence[Id]]) -> tuple[Sparse, Array]:
        """From the other's origins, and among more levels."""
        moves = []
        for few, many in zip(self.levels, levels, strict=True):
            at = np.arange(len(few)), positions_among(many, few)[0]
            moves.append(sparse.csr_array((np.ones(len(few)), at), shape=(len(few), len(many))))
        pairs = zip(self.origins, other.origins, strict=True)
        own, ordinary = self.recoded([shift(*pair) for pair in pairs], moves)
        return own, ordinary @ shift(self.origin, other.origin)


def by_level(products: Sparse, places: np.ndarray) -> Array:
    """Each level's own, (q, q, levels), from the (q, levels) places of the effects."""
    return np.array([[products[i][:, j].diagonal() for j in places] for i in places])


def shift(old: Array, new: Array) -> Array:
    """The matrix that takes the columns [1 | x − old] to [1 | x − new]."""
    matrix = np.eye(1 + len(old))
    matrix[0, 1:] = old - new
    return matrix


def symmetric(matrix: Sparse) -> Sparse:
    """From the upper triangle, which is what is saved, so that a loaded fit has the same digits."""
    whole: Sparse = sparse.csr_array(sparse.triu(matrix) + sparse.triu(matrix, 1).T)
    whole.eliminate_zeros()
    whole.sort_indices()
    return whole


def _upper_median(values: Array) -> float:
    return float(np.sort(values)[len(values) // 2])


def _from_origin(columns: Array, weights: Array) -> tuple[Array, Array]:
    """√weights · [1 | columns − origin], and the origin, which leaves a constant column at 0."""
    origin = np.zeros(columns.shape[1])
    if len(columns):
        origin = columns[0] + np.average(columns - columns[0], axis=0, weights=weights)
    values = np.column_stack([np.ones(len(columns)), columns - origin])
    return values * np.sqrt(weights)[:, None], origin
