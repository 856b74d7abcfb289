"""Cross-products that are linear in a few weights, so that each θ need only add them up."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from truepost.analytic.layout import Layout
from truepost.arrays import Array, Matrix, blocks, dense

# At most this many products are kept. Beyond that, each θ multiplies the rows out again.
_MOST_KEPT = 15_000_000


@dataclass(frozen=True, eq=False)
class SumByKind:
    """The sum Σₗ BₗᵀSₗBₗ over L levels or rows, whose matrix Sₗ depends only on θ and on l's kind.

    Each Bₗ is q of the `rows`, which lie L apart and have a column for each unknown in the layout's
    order. In most tables many l are of one kind, as when groups have the same size, and their
    products are added up once.
    """

    rows: Matrix
    kinds: np.ndarray
    layout: Layout

    def __call__(self, weights: Array) -> Array:
        """Give the packed sum at each of K points, from the (q, q, K, kinds) matrices S."""
        weights = weights.transpose(2, 0, 1, 3)
        if (table := self._table) is not None:
            return weights.reshape(len(weights), -1) @ table
        return np.array([self._multiplied(each) for each in weights])

    @cached_property
    def counts(self) -> Array:
        """How many levels or rows there are of each kind."""
        return np.bincount(self.kinds).astype(float)

    @property
    def work(self) -> float:
        """Roughly the nanoseconds for one θ."""
        if (table := self._table) is not None:
            return table.size * (0.1 + sparse.issparse(table))
        return self._products * (5 if sparse.issparse(self._rows) else 0.1) + 5 * self._rows.size

    @property
    def width(self) -> int:
        """How many numbers the matrices S of one θ hold."""
        return self._q**2 * len(self.counts)

    @property
    def _q(self) -> int:
        return self.rows.shape[0] // len(self.kinds)

    @cached_property
    def _rows(self) -> Matrix:
        """The rows, as a dense matrix where that takes less time."""
        is_sparse = sparse.issparse(self.rows) and self.rows.nnz < np.prod(self.rows.shape) / 5
        return sparse.csr_array(self.rows) if is_sparse or self.layout.chain else dense(self.rows)

    @cached_property
    def _products(self) -> float:
        if not sparse.issparse(self._rows):
            return self._q * self._rows.size * self._rows.shape[1]
        filled = np.diff(self._rows.indptr).reshape(self._q, -1).sum(axis=0)
        return float(np.square(filled, dtype=float).sum())

    @cached_property
    def _table(self) -> Matrix | None:
        """The (q·q·kinds, entries) products of each kind, or None if they are too many to keep."""
        q, kinds, size = self._q, len(self.counts), self.rows.shape[1]
        shape = q * q * kinds, self.layout.length
        if min(self._products, shape[0] * shape[1]) > _MOST_KEPT:
            return None
        if sparse.issparse(self._rows):
            table = self._sparse_table(shape)
            return dense(table) if shape[0] * shape[1] < 5 * table.nnz + 10_000 else table
        sides, table = self._rows.reshape(q, -1, size), np.zeros((q, q, kinds, size, size))
        alone = self.counts[self.kinds] == 1  # Under a slope, nearly every level is its own kind.
        table[:, :, self.kinds[alone]] = np.einsum("ali,blj->ablij", *[sides[:, alone]] * 2)
        order, ends = np.argsort(self.kinds, stable=True), np.cumsum(self.counts, dtype=int)
        for kind in np.flatnonzero(self.counts > 1):
            members = order[ends[kind] - int(self.counts[kind]) : ends[kind]]
            for part in blocks(len(members), 10 * q * size):  # These stay in the cache.
                some = sides.take(members[part], axis=1)
                table[:, :, kind] += some.mT[:, None] @ some
        return table.reshape(shape)

    def _sparse_table(self, shape: tuple[int, int]) -> Matrix:
        """Work out `_table` as one sparse product, by giving each kind columns of its own."""
        found, (count, size) = self._rows.tocoo(), (len(self.kinds), self.rows.shape[1])
        effect, level = np.divmod(found.row.astype(np.int64), count)
        column, width = effect * size + found.col, self._q * size
        keys, apart = np.unique(self.kinds[level] * width + column, return_inverse=True)
        left: Matrix = sparse.csr_array((found.data, (column, level)), (width, count))
        sums = (left @ sparse.csr_array((found.data, (level, apart)), (count, len(keys)))).tocoo()
        a, i = np.divmod(sums.row.astype(np.int64), size)
        kind, b, j = np.unravel_index(keys[sums.col], (len(self.counts), self._q, size))
        row, at = (a * self._q + b) * len(self.counts) + kind, self.layout.positions(i, j)
        return sparse.csr_array((sums.data[at >= 0], (row[at >= 0], at[at >= 0])), shape)

    def _multiplied(self, weights: Array) -> Array:
        weighted = each_level(weights[..., self.kinds]) @ self._rows
        return self.layout.packed(self._rows.T @ weighted)


def each_level(matrices: Array) -> Matrix:
    """The sparse matrix that multiplies each level's q rows, L apart, by its one of (q, q, L)."""
    a, b, level = np.indices(matrices.shape).reshape(3, -1)
    count, size = matrices.shape[2], len(matrices) * matrices.shape[2]
    places = a * count + level, b * count + level
    return sparse.csr_array((matrices.ravel(), places), (size, size))
