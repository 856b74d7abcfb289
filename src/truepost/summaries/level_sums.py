"""What groups add to a summary of the rows: the cross-products of their columns, which are sparse.

Z has a column for each level of each grouping, and one more for each of its slopes. They stand in
the order grouping, effect, level.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Self

import numpy as np
from scipy import sparse

from truepost.arrays import Array, Matrix, summing
from truepost.features.ids import in_order, positions_among
from truepost.spec import GroupRows, Id, Rows
from truepost.summaries.cross_products import origin_of


@dataclass(frozen=True, eq=False)
class LevelSums:
    """The cross-products of the groups' columns Z, under the row weights W. They add.

    `upper` is the upper triangle of ZᵀWZ, and `ordinary` is ZᵀW[1 | Φ − origin | y − origin]. Each
    grouping has a constant column, whether or not the formula gives it an intercept, and its slopes
    are measured from `origins`. The origins are means, so that a saved fit holds no row.
    """

    ids: tuple[tuple[Id, ...], ...]
    origins: tuple[Array, ...]
    origin: Array
    upper: sparse.csr_array
    ordinary: Array

    @classmethod
    def of(cls, rows: Rows) -> Self:
        slopes = [_from_mean(group.slopes, rows.weights) for group in rows.groups]
        each = (by_level(own, values) for own, (values, _) in zip(rows.groups, slopes, strict=True))
        z: Matrix = sparse.hstack([*each], format="csr")
        values, origin = _from_mean(np.hstack([rows.design, rows.response]), rows.weights)
        ids, origins = tuple(own.levels for own in rows.groups), tuple(at for _, at in slopes)
        return cls(ids, origins, origin, _upper(z.T @ z), z.T @ values)

    def __add__(self, later: Self) -> Self:
        if not len(self.ordinary):
            return later
        pairs = zip(self.ids, later.ids, strict=True)
        ids = tuple(in_order(positions_among(*pair)[1]) for pair in pairs)
        (own, ordinary), more = (each._as_in(self, ids) for each in (self, later))
        total = replace(self, ids=ids, upper=_upper(own + more[0]), ordinary=ordinary + more[1])
        return total.centred()

    def centred(self) -> Self:
        """The same sums, measured from the weighted means."""
        sums = self.ordinary[: len(self.ids[0])].sum(axis=0)
        origins = tuple(self.spreads(f)[0] for f in range(len(self.ids)))
        moved = replace(self, origins=origins, origin=self.origin + sums[1:] / sums[0])
        own, ordinary = self._as_in(moved, self.ids)
        return replace(moved, upper=_upper(own), ordinary=ordinary)

    @property
    def starts(self) -> list[int]:
        """Where each grouping's columns start, and then where the last one's end."""
        pairs = zip(self.ids, self.origins, strict=True)
        return [0, *accumulate(len(ids) * (1 + len(origin)) for ids, origin in pairs)]

    def parents(self, inner: int, outer: int) -> np.ndarray | None:
        """The level of one grouping that holds each level of another, or None if they cross."""
        a, b = (slice(self.starts[f], self.starts[f] + len(self.ids[f])) for f in (inner, outer))
        shared: Matrix = (self.upper[a, b] if inner <= outer else self.upper[b, a].T).tocsr()
        return shared.indices if (np.diff(shared.indptr) == 1).all() else None

    def level_means(self, grouping: int, outputs: int) -> tuple[Array, Array]:
        """Each level's total weight, and its (levels, outputs) means of y less the origin."""
        own = self.ordinary[self.starts[grouping] :][: len(self.ids[grouping])]
        return own[:, 0], own[:, -outputs:] / own[:, :1]

    def spreads(self, grouping: int) -> tuple[Array, Array]:
        """The weighted means and sds of a grouping's slopes."""
        own, origin = slice(*self.starts[grouping : grouping + 2]), self.origins[grouping]
        sums = self.ordinary[own, 0].reshape(1 + len(origin), -1).sum(axis=1)
        squares = self.upper.diagonal()[own].reshape(1 + len(origin), -1).sum(axis=1)
        offsets, squares = sums[1:] / sums[0], squares[1:] / sums[0]
        return origin + offsets, np.sqrt(np.maximum(squares - offsets**2, 0))

    def recoding(self, columns: Sequence[Array]) -> Matrix:
        """The matrix that takes Z to the columns [1 | slopes] @ `columns[f]` of each grouping f."""
        each = zip(self.ids, self.origins, columns, strict=True)
        changes = [(_shift(at, 0 * at) @ own, sparse.eye_array(len(ids))) for ids, at, own in each]
        return _each_level(changes)

    def products(self, change: Matrix) -> Matrix:
        """The cross-products of the columns Z @ `change`."""
        return sparse.csr_array(change.T @ (self.upper + sparse.triu(self.upper, 1).T) @ change)

    def _as_in(self, other: Self, ids: Sequence[Sequence[Id]]) -> tuple[Matrix, Array]:
        """Give ZᵀWZ and `ordinary` as measured from the other's origins, among the levels `ids`."""
        moves = []
        for few, many in zip(self.ids, ids, strict=True):
            at = positions_among(many, few)[0] if few != many else np.arange(len(few))
            moves.append(summing(at, len(many)).T)
        change = _each_level(zip(map(_shift, self.origins, other.origins), moves, strict=True))
        return self.products(change), change.T @ self.ordinary @ _shift(self.origin, other.origin)


def by_level(group: GroupRows, values: Array, count: int | None = None) -> Matrix:
    """Spread the rows' (N, q) values over a column for each effect and each of `count` levels.

    A row of a later level, which is a new group, is left empty.
    """
    count, q = len(group.levels) if count is None else count, values.shape[1]
    known = np.flatnonzero(group.codes < count)
    at = np.repeat(known, q), (group.codes[known, None] + count * np.arange(q)).ravel()
    return sparse.csr_array((values[known].ravel(), at), shape=(len(values), q * count))


def _each_level(changes: Matrix) -> Matrix:
    """For each grouping, a change of its effects and one of its levels, as a change of Z."""
    return sparse.block_diag([sparse.kron(*pair, format="csr") for pair in changes], format="csr")


def _shift(old: Array, new: Array) -> Array:
    """The matrix that takes the columns [1 | x − old] to [1 | x − new]."""
    matrix = np.eye(1 + len(old))
    matrix[0, 1:] = old - new
    return matrix


def _upper(matrix: Matrix) -> Matrix:
    upper: Matrix = sparse.csr_array(sparse.triu(matrix))
    upper.eliminate_zeros()
    upper.sort_indices()
    return upper


def _from_mean(columns: Array, weights: Array) -> tuple[Array, Array]:
    """Give √weights · [1 | columns − their means], and the means. A constant column becomes 0."""
    origin = origin_of(columns, weights)
    values = np.column_stack([np.ones(len(columns)), columns - origin])
    return values * np.sqrt(weights)[:, None], origin
