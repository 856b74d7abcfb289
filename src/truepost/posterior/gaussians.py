"""A batch of Gaussians over the same values: one for each value of θ.

    u = means + roots·η + S·ε

η are a few standard normals that every coordinate may share. ε has one for each level, and S is
sparse. A dense covariance has no levels, and a diagonal one has nothing else. With thousands of
groups, the moments and the draws still take time in proportion to the levels.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import linalg, sparse

from truepost.arrays import Array, Matrix, blocks, dense, summing

# A batch of up to this many numbers is kept once it has been worked out.
MOST_HELD = 40_000_000
# Combinations that each pick one value are read from all the values' moments, up to this many.
_MOST_MOMENTS = 5_000_000
# Up to this many values are whitened together even if some of them have several levels.
_MOST_WHITENED_DENSELY = 200
# A value that the ones before it fix to within this share of its sd says nothing new.
_DEPENDENT = 1e-10


class Piece(NamedTuple):
    """A few of the Gaussians: (k, n) means, (k, n, shared) roots and the (k, any) numbers in S."""

    means: Array
    roots: Array
    entries: Array


@dataclass(frozen=True, eq=False)
class Coordinates:
    """A change of coordinates from u to values = origin + matrix @ (u − anchor).

    `dual` is the matrix that takes the values back to u.
    """

    origin: Array
    matrix: Matrix
    dual: Matrix
    anchor: Array | None = None

    def values(self, u: Array) -> Array:
        return self.origin + (u if self.anchor is None else u - self.anchor) @ self.matrix.T

    def of(self, values: Array) -> Array:
        u = (values - self.origin) @ self.dual.T
        return u if self.anchor is None else u + self.anchor


def values_of(coordinates: Sequence[Coordinates], u: Array) -> Array:
    """Give what several changes of coordinates make of successive parts of (K, any) values u."""
    parts = np.split(u, np.cumsum([each.matrix.shape[1] for each in coordinates]), axis=1)
    return np.hstack([*map(Coordinates.values, coordinates, parts)] or [u])


def coordinates_of(coordinates: Sequence[Coordinates], values: Array) -> Array:
    """Undo `values_of`."""
    parts = np.split(values, np.cumsum([len(each.origin) for each in coordinates]), axis=1)
    return np.hstack([*map(Coordinates.of, coordinates, parts)] or [values])


def _no_places() -> np.ndarray:
    return np.zeros(0, dtype=np.intp)


@dataclass(frozen=True, eq=False)
class Gaussians:
    """A batch of `count` Gaussians over `size` coordinates. A batch of one serves any draws.

    `source` works out the Gaussians at the positions that it is given, a few at a time. η has
    `shared` elements, and S has its entries at `rows` and `levels`. The values are u itself or, if
    there are `coordinates`, what those make of successive parts of it.

    Any `project_few` gives the (K, P) means and variances of a few (P, size) combinations of u,
    with far less work than the source takes. The covariances may be singular, as where one value
    is the sum of two others.
    """

    count: int
    size: int
    shared: int
    source: Callable[[np.ndarray], Iterator[Piece]]
    rows: np.ndarray = field(default_factory=_no_places)
    levels: np.ndarray = field(default_factory=_no_places)
    coordinates: tuple[Coordinates, ...] = ()
    project_few: Callable[[Array], tuple[Array, Array]] | None = None

    @classmethod
    def holding(cls, means: Array, roots: Array, entries: Array | None = None, **rest: Any) -> Self:
        """Make a batch from (K, n) means and (K, n, any) square roots of the covariances."""
        whole = Piece(means, roots, means[:, :0] if entries is None else entries)
        count, size, shared = roots.shape
        return cls(count, size, shared, _Held(whole), **rest)

    def held(self) -> Self:
        """The same batch, which is worked out only once if there is room to keep it."""
        if self.count * self.width > MOST_HELD:
            return self
        return replace(self, source=_Held(self), project_few=None)

    def whole(self) -> Piece:
        """All the Gaussians as one piece."""
        pieces = list(self.source(np.arange(self.count)))
        return Piece(*map(np.concatenate, zip(*pieces, strict=True))) if pieces[1:] else pieces[0]

    def take(self, positions: np.ndarray) -> Self:
        """The Gaussians at these positions, which may repeat."""
        source = partial(_taken, self.source, positions)  # A closure could not be pickled.
        return replace(self, count=len(positions), source=source, project_few=None)

    @property
    def width(self) -> int:
        """How many numbers describe one Gaussian."""
        return self.size * (1 + self.shared) + len(self.rows)

    @property
    def normals(self) -> int:
        """How many standard normals make a draw."""
        return self.shared + self._level_count

    @property
    def means(self) -> Array:
        """The mean of each value under each Gaussian, as a (K, values) array."""
        return self._origin + self._moments[0]

    @property
    def variances(self) -> Array:
        """The variance of each value under each Gaussian, as a (K, values) array."""
        return self._moments[1]

    def mean(self, weights: Array) -> Array:
        """The mean of the mixture that gives the Gaussians these weights."""
        return self._origin + weights @ self._moments[0]

    def spread(self, weights: Array, centre_weights: Array) -> Array:
        """Give Σₖ weightsₖ Eₖ[(x − c)²] for each value, with c the mean under `centre_weights`."""
        steps, between = self._moments[0], np.empty(len(self._origin))
        for some in blocks(len(between), self.count):
            offsets = steps[:, some] - steps[np.argmax(centre_weights), some]  # 0 for a constant
            between[some] = weights @ np.square(offsets - centre_weights @ offsets)
        return weights @ self.variances + between

    def root(self, weights: Array, centre_weights: Array) -> Array:
        """A square root of Σₖ weightsₖ Eₖ[(x − c)(x − c)ᵀ], with c as in `spread`."""
        if self.count == 1:
            root = np.sqrt(weights[0]) * next(self._without_levels(np.arange(1))).roots[0]
        else:
            total, means = np.zeros((self.size, self.size)), np.empty((self.count, self.size))
            for part, piece in self._beside(self.count):
                shares, means[part] = np.sqrt(weights[part, None]), piece.means
                wide = _side_by_side(piece.roots * shares[..., None])
                own = self._sparse(piece.entries * shares)
                total += wide @ wide.T + dense(own @ own.T)
            means -= means[np.argmax(centre_weights)]
            between = np.sqrt(weights[:, None]) * (means - centre_weights @ means)
            root = _root_of(total + between.T @ between)
        parts = [each.matrix @ root[own] for each, own, _ in self._parts]
        return np.vstack(parts) if parts else root

    def project(self, matrix: Matrix) -> tuple[Array, Array]:
        """The (K, P) means and variances of the P combinations in a (P, values) matrix."""
        picks = sparse.issparse(matrix) and (np.diff(matrix.tocsr().indptr) == 1).all()
        if picks and not self._is_few(matrix) and self.count * matrix.shape[1] <= _MOST_MOMENTS:
            steps, variances = self._moments[0] @ matrix.T, self._moments[1] @ (matrix * matrix).T
        else:
            steps, variances = self._projected(matrix)
        return steps + matrix @ self._origin, variances

    def mapped(self, matrix: Matrix) -> "Gaussians":
        """Give the joint Gaussians of the P combinations in a (P, values) matrix."""
        loadings, origin = self._loadings(matrix), matrix @ self._origin
        rows, levels, terms = self._terms(loadings)
        width = len(origin) * (1 + self.shared) + len(rows)

        def source(positions: np.ndarray) -> Iterator[Piece]:
            for means, roots, entries in self._in_blocks(width, positions):
                steps = (means - self._anchor) @ loadings.T
                yield Piece(origin + steps, _times(loadings, roots), entries @ terms.T)

        levels = np.unique(levels, return_inverse=True)[1]
        return Gaussians(self.count, len(origin), self.shared, source, rows, levels)

    def colour(self, white: Array) -> Array:
        """Turn row k of (K, `normals`) standard normals into a draw from Gaussian k."""
        u, by_row = np.empty((len(white), self.size)), summing(self.rows, self.size)
        for part, (means, roots, entries) in self._beside(len(white)):
            draws_each = len(u[part]) // len(means)
            eta = white[part, : self.shared].reshape(len(means), draws_each, self.shared)
            own = entries * white[part][:, self.shared + self.levels]
            u[part] = means + (eta @ roots.mT).reshape(u[part].shape) + own @ by_row.T
        return values_of(self.coordinates, u)

    def whiten(self, values: Array) -> Array:
        """Turn row k of (K, values) into independent standard normals, if Gaussian k drew it.

        They come from the values that have no level and then, given those, from one value for each
        level. So there are fewer of them than values, where some are functions of the others.
        """
        u = coordinates_of(self.coordinates, values)
        counts = np.bincount(self.rows, minlength=self.size)
        if counts.max(initial=0) > 1 and self.size <= _MOST_WHITENED_DENSELY:
            return Gaussians(self.count, self.size, self.normals, self._without_levels).whiten(u)
        first = next(self.source(np.arange(1)))
        plain = np.flatnonzero(counts == 0)
        plain = plain[independent_rows(first.roots[0, plain])]
        single = np.flatnonzero((counts[self.rows] == 1) & (first.entries[0] != 0))
        single = single[np.unique(self.levels[single], return_index=True)[1]]
        own, known = self.rows[single], len(plain)

        white = np.empty((len(u), known + len(own)))
        for part, (means, roots, entries) in self._beside(len(u)):
            centred = (u[part] - means).reshape(len(means), -1, self.size).mT
            # Turn η so that the plain values fix its first elements, and say nothing of the rest.
            turn, triangle = np.linalg.qr(roots[:, plain].mT, mode="complete")
            fixed = np.linalg.solve(triangle[:, :known].mT, centred[:, plain])
            sds = np.abs(entries[:, single, None])
            loadings = roots[:, own] / sds
            rest = centred[:, own] / sds - loadings @ (turn[..., :known] @ fixed)
            # What is left has the covariance I + UUᵀ, whose symmetric root is unique.
            axes, lengths, _ = np.linalg.svd(loadings @ turn[..., known:], full_matrices=False)
            rest -= axes @ ((1 - 1 / np.hypot(1, lengths))[..., None] * (axes.mT @ rest))
            fixed *= np.sign(np.diagonal(triangle, 0, 1, 2))[..., None]
            white[part] = np.concatenate([fixed, rest], axis=1).mT.reshape(white[part].shape)
        return white

    def _projected(self, matrix: Matrix) -> tuple[Array, Array]:
        loadings, count = self._loadings(matrix), matrix.shape[0]
        if self.project_few and self._is_few(matrix):
            return self.project_few(dense(loadings))
        # Where no two coordinates share a level, their own variances simply add.
        if len(self.levels) == self._level_count:
            squares, terms = (loadings * loadings)[:, self.rows], None
        else:
            rows, _, terms = self._terms(loadings)
            squares = summing(rows, count)
        steps, variances = np.empty((2, self.count, count))
        for part, (means, roots, entries) in self._beside(self.count, count):
            steps[part] = (means - self._anchor) @ loadings.T
            variances[part] = np.square(entries if terms is None else entries @ terms.T) @ squares.T
            wide = np.ascontiguousarray(_side_by_side(roots))
            for some in blocks(count, wide.shape[1]) if self.shared else ():
                shared = (loadings[some] @ wide).reshape(-1, len(roots), self.shared)
                variances[part, some] += np.vecdot(shared, shared).T
        return steps, variances

    def _is_few(self, matrix: Matrix) -> bool:
        return bool(self.project_few) and matrix.shape[0] < self.shared / 2

    def _loadings(self, matrix: Matrix) -> Matrix:
        """The combinations in terms of u. They are sparse only where that saves time."""
        parts = [_product(matrix[:, own], each.matrix) for each, _, own in self._parts] or [matrix]
        filled = sum(m.nnz if sparse.issparse(m) else np.count_nonzero(m) for m in parts)
        if filled > matrix.shape[0] * self.size / 10:
            return np.hstack([*map(dense, parts)]) if parts[1:] else dense(parts[0])
        return sparse.hstack([*map(sparse.csr_array, parts)], format="csr")

    def _terms(self, loadings: Matrix) -> tuple[np.ndarray, np.ndarray, Matrix]:
        """The rows and levels of the entries of loadings @ S, and how S's own add up to them."""
        found: Any = sparse.coo_array(loadings[:, self.rows])
        count = max(self._level_count, 1)
        keys = found.row.astype(np.int64) * count + self.levels[found.col]
        pairs, entry = np.unique(keys, return_inverse=True)
        terms = sparse.csr_array((found.data, (entry, found.col)), (len(pairs), len(self.rows)))
        return *np.divmod(pairs, count), terms

    def _without_levels(self, positions: np.ndarray) -> Iterator[Piece]:
        for means, roots, entries in self._in_blocks(self.size * self.normals, positions):
            full = np.pad(roots, ((0, 0), (0, 0), (0, self._level_count)))
            full[:, self.rows, self.shared + self.levels] = entries
            yield Piece(means, full, entries[:, :0])

    def _in_blocks(self, width: int, positions: np.ndarray) -> Iterator[Piece]:
        """Pieces that are small enough for results of this width."""
        for piece in self.source(positions):
            for part in blocks(len(piece.means), width):
                yield Piece(*(each[part] for each in piece))

    def _beside(self, rows: int, width: int = 1) -> Iterator[tuple[slice, Piece]]:
        """Each piece, with the rows that it belongs to. A single Gaussian takes them all."""
        start = 0
        for piece in self._in_blocks(width, np.arange(self.count)):
            stop = rows if self.count == 1 else start + len(piece.means)
            yield slice(start, start := stop), piece

    def _sparse(self, entries: Array) -> Matrix:
        """Set the sparse matrices S of several Gaussians side by side, from their entries."""
        count, width = len(entries), self._level_count
        columns = self.levels + width * np.arange(count)[:, None]
        places = np.tile(self.rows, count), columns.ravel()
        return sparse.csr_array((entries.ravel(), places), shape=(self.size, count * width))

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        return self._projected(sparse.eye_array(len(self._origin), format="csr"))

    @cached_property
    def _parts(self) -> list[tuple[Coordinates, slice, slice]]:
        """Each of the `coordinates`, with its part of u and its part of the values."""
        ends = np.cumsum([(0, 0), *(each.matrix.shape[::-1] for each in self.coordinates)], axis=0)
        spans = zip(self.coordinates, ends[:-1], ends[1:], strict=True)
        return [(each, *map(slice, start, stop)) for each, start, stop in spans]  # type: ignore[return-value]

    @cached_property
    def _origin(self) -> Array:
        return np.concatenate([each.origin for each in self.coordinates] or [np.zeros(self.size)])

    @cached_property
    def _anchor(self) -> Array:
        anchor = np.zeros(self.size)
        for each, own, _ in self._parts:
            anchor[own] = 0 if each.anchor is None else each.anchor
        return anchor

    @cached_property
    def _level_count(self) -> int:
        return int(self.levels.max(initial=-1)) + 1


def independent_rows(matrix: Array) -> np.ndarray:
    """Find the rows that are not combinations of those before them, by Gram and Schmidt."""
    fresh = np.abs(np.diagonal(np.linalg.qr(matrix.T, "r")))
    if len(fresh) == len(matrix) and (fresh > _DEPENDENT * np.linalg.norm(matrix, axis=1)).all():
        return np.arange(len(matrix))  # As they usually are, which one QR shows far more quickly.
    basis, kept = np.zeros((matrix.shape[1],) * 2), []
    for i, row in enumerate(matrix):
        new = row - (basis @ row) @ basis
        new -= (basis @ new) @ basis
        if len(kept) < len(basis) and np.linalg.norm(new) > _DEPENDENT * np.linalg.norm(row):
            basis[len(kept)] = new / np.linalg.norm(new)
            kept.append(i)
    return np.array(kept, dtype=int)


@dataclass(eq=False)
class _Held:
    """A source that has all its Gaussians at hand, once they have first been asked for."""

    whole: Piece | Gaussians

    def __call__(self, positions: np.ndarray) -> Iterator[Piece]:
        piece = self.whole = self.whole if isinstance(self.whole, Piece) else self.whole.whole()
        for part in blocks(len(positions), sum(each[:1].size for each in piece)):
            yield Piece(*(each[positions[part]] for each in piece))


def _taken(
    source: Callable[[np.ndarray], Iterator[Piece]], taken: np.ndarray, positions: np.ndarray
) -> Iterator[Piece]:
    return source(taken[positions])


def _product(matrix: Matrix, other: Matrix) -> Matrix:
    """Multiply two matrices, so that a sparse one's rows of zeros take no time and no memory."""
    if not sparse.issparse(matrix) or sparse.issparse(other):
        return matrix @ other
    used = np.flatnonzero(np.diff(matrix.indptr))
    few = matrix[used]
    found = (dense(few) if few.nnz > np.prod(few.shape) / 10 else few) @ other
    if len(used) == matrix.shape[0]:
        return found
    return summing(used, matrix.shape[0]) @ sparse.csr_array(found)


def _side_by_side(roots: Array) -> Array:
    count, size, shared = roots.shape
    return roots.transpose(1, 0, 2).reshape(size, count * shared)


def _times(loadings: Matrix, roots: Array) -> Array:
    """The (k, P, shared) products of one (P, n) matrix with k roots."""
    product = loadings @ _side_by_side(roots)
    return product.reshape(len(product), len(roots), roots.shape[2]).transpose(1, 0, 2)


def _root_of(covariance: Array) -> Array:
    """Give a square root by pivoted Cholesky, which takes a singular matrix and keeps its zeros."""
    sd = np.sqrt(np.diag(covariance))
    unit, root = np.where(sd > 0, sd, 1), np.empty_like(covariance)
    if not len(sd):
        return root
    factor, order, rank, _ = linalg.lapack.dpstrf(covariance / unit / unit[:, None], lower=1)  # type: ignore[attr-defined]
    root[order - 1] = np.tril(factor)
    return sd[:, None] * root[:, :rank]
