"""Gaussians whose covariance is nearly diagonal plus low rank, as that of many groups' effects is.

    x = means + roots·η + S·ε

η are a few standard normals that every value may share. ε has one for each level, and S is sparse:
most values have one level, or none. Moments, draws and whitening are then linear in the levels.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from truepost.arrays import Array, blocks
from truepost.posterior.gaussians import DenseGaussians, StreamedGaussians, independent_rows

# Up to this many values are whitened together even if some of them have several levels.
_MOST_WHITENED_DENSELY = 200


class Piece(NamedTuple):
    """A few of the Gaussians: (k, M) means, (k, M, D) roots and the (k, entries) numbers in S."""

    means: Array
    roots: Array
    entries: Array


@dataclass(frozen=True, eq=False)
class LevelGaussians(StreamedGaussians):
    """S has its entries at `rows`, which are in order, and `levels`. η has `shared` elements."""

    shared: int
    rows: np.ndarray
    levels: np.ndarray
    source: Callable[[np.ndarray], Iterator[Piece]]

    @property
    def normals(self) -> int:
        return max(self.size, self.shared + self._level_count)

    def part(self, values: np.ndarray) -> Self:
        """The Gaussians of some of the values."""
        taken = summing(self.rows, self.size)[values].tocoo()
        levels = np.unique(self.levels[taken.col], return_inverse=True)[1]
        source = partial(_pieces_of_part, self.source, values, taken.col)
        return replace(self, size=len(values), rows=taken.row, levels=levels, source=source)

    def pieces(self, chosen: np.ndarray) -> Iterator[tuple[Array, Array]]:
        for means, roots, entries in self.source(chosen):
            width = self.shared + self._level_count
            for some in blocks(len(means), self.size * width):
                full = np.zeros((*means[some].shape, width))
                full[..., : self.shared] = roots[some]
                full[:, self.rows, self.shared + self.levels] = entries[some]
                yield means[some], full

    def colour(self, white: Array) -> Array:
        """The first standard normals are η, and the next are ε."""
        values = np.empty((len(white), self.size))
        for rows, (means, roots, entries) in self._beside(len(white), self._all()):
            own = entries * white[rows, self.shared + self.levels]
            shared = (roots @ white[rows, : self.shared, None])[..., 0]
            values[rows] = means + shared + own @ self._by_row.T
        return values

    def whiten(self, values: Array) -> Array:
        """The values that have no level, and then, given those, one value for each level.

        Among all of a model's values, the others are functions of these.
        """
        counts = np.bincount(self.rows, minlength=self.size)
        if not len(self.rows) or (counts.max() > 1 and self.size <= _MOST_WHITENED_DENSELY):
            return DenseGaussians(self.count, self.size, self.pieces).whiten(values)
        first = next(self.source(np.arange(1)))
        plain = np.flatnonzero(counts == 0)
        plain = plain[independent_rows(first.roots[0, plain])]
        single = np.flatnonzero((counts[self.rows] == 1) & (first.entries[0] != 0))
        single = single[np.unique(self.levels[single], return_index=True)[1]]
        own, known = self.rows[single], len(plain)

        white = np.empty((len(values), known + len(own)))
        for rows, (means, roots, entries) in self._beside(len(values), self._all()):
            centred = (values[rows] - means).reshape(len(means), -1, self.size).mT
            # Turn η so that the plain values fix its first elements, and say nothing of the rest.
            turn, triangle = np.linalg.qr(roots[:, plain].mT, mode="complete")
            fixed = np.linalg.solve(triangle[:, :known].mT, centred[:, plain])
            sds = np.abs(entries[:, single, None])
            loadings = roots[:, own] @ turn / sds
            rest = centred[:, own] / sds - loadings[..., :known] @ fixed
            # What is left has the covariance I + UUᵀ, whose symmetric root is unique.
            axes, lengths, _ = np.linalg.svd(loadings[..., known:], full_matrices=False)
            rest -= axes @ ((1 - 1 / np.hypot(1, lengths))[..., None] * (axes.mT @ rest))
            fixed *= np.sign(np.diagonal(triangle, 0, 1, 2))[..., None]
            white[rows] = np.concatenate([fixed, rest], axis=1).mT.reshape(white[rows].shape)
        return white

    def _projected(self, matrix: Any) -> Iterator[tuple[Array, Array]]:
        if not len(self.rows):
            yield from DenseGaussians(self.count, self.size, self.pieces)._projected(matrix)
            return
        for piece in self._all():
            for mean, root, entries in zip(*piece, strict=True):
                own = ((matrix @ self._sparse(entries[None])) ** 2).sum(axis=1)
                yield (matrix @ mean)[None], (np.square(matrix @ root).sum(axis=1) + own)[None]

    def _marginals(self) -> Iterator[tuple[Array, Array]]:
        for means, roots, entries in self._all():
            yield means, np.einsum("kmd,kmd->km", roots, roots) + entries**2 @ self._by_row.T

    def _products(self, chosen: np.ndarray, weights: Array, centre: Array) -> Array:
        total, own = np.zeros((self.size,) * 2), sparse.csr_array((self.size,) * 2)
        for rows, (means, roots, entries) in self._beside(len(chosen), self.source(chosen)):
            total += self._weighted_products(means - centre, roots, weights[rows])
            wide = self._sparse(entries * np.sqrt(weights[rows, None]))
            own += wide @ wide.T
        return total + own.toarray()

    def _all(self) -> Iterator[Piece]:
        return self.source(np.arange(self.count))

    def _sparse(self, entries: Array) -> Any:
        """The S of each of k Gaussians, side by side."""
        count, width = len(entries), self._level_count
        columns = self.levels + width * np.arange(count)[:, None]
        places = np.tile(self.rows, count), columns.ravel()
        return sparse.csr_array((entries.ravel(), places), shape=(self.size, count * width))

    @cached_property
    def _by_row(self) -> Any:
        return summing(self.rows, self.size)

    @cached_property
    def _level_count(self) -> int:
        return int(self.levels.max(initial=-1)) + 1


def summing(rows: np.ndarray, size: int) -> Any:
    """The sparse matrix that adds each entry into its row."""
    places = rows, np.arange(len(rows))
    return sparse.csr_array((np.ones(len(rows)), places), shape=(size, len(rows)))


def _pieces_of_part(
    whole: Callable[[np.ndarray], Iterator[Piece]],
    values: np.ndarray,
    entries: np.ndarray,
    chosen: np.ndarray,
) -> Iterator[Piece]:
    for piece in whole(chosen):
        yield Piece(piece.means[:, values], piece.roots[:, values], piece.entries[:, entries])
