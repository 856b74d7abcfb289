"""A batch of Gaussians over the same M values: one for each value of θ."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from truepost.arrays import Array, blocks

# A value that the ones before it fix to within this share of its sd says nothing new.
_DEPENDENT = 1e-10


class Gaussians(Protocol):
    """K Gaussians. A batch of one broadcasts against any number of rows."""

    @property
    def means(self) -> Array:
        """(K, M)"""
        ...

    @property
    def variances(self) -> Array:
        """(K, M)"""
        ...

    @property
    def normals(self) -> int:
        """How many standard normals make a draw: M, unless these are a part of many levels."""
        ...

    def project(self, matrix: Array) -> tuple[Array, Array]:
        """The means and variances, each (K, P), of the P combinations in a (P, M) matrix.

        The matrix may be a SciPy sparse array.
        """
        ...

    def whiten(self, values: Array) -> Array:
        """Row k of (K, M) values as independent standard normals, if Gaussian k drew it.

        There are fewer than M of them where some values are functions of the others.
        """
        ...

    def colour(self, white: Array) -> Array:
        """Row k of (K, `normals`) standard normals as a draw from Gaussian k."""
        ...

    def root(self, weights: Array, centre_weights: Array) -> Array:
        """An (M, any) L with LLᵀ = Σₖ weightsₖ Eₖ[(x − c)(x − c)ᵀ], c = centre_weights @ means."""
        ...

    def spread(self, weights: Array, centre_weights: Array) -> Array:
        """The diagonal of that LLᵀ."""
        ...

    def pieces(self, chosen: np.ndarray) -> Iterator[tuple[Array, Array]]:
        """The chosen Gaussians, a few at a time: (k, M) means and (k, M, any) covariance roots."""
        ...


@dataclass(frozen=True, eq=False)
class Basis:
    """The coordinates u in x = origin + matrix @ (u − anchor). `dual` is the matrix's inverse."""

    origin: Array
    matrix: Array
    dual: Array
    anchor: Array | float = 0.0

    def values(self, coordinates: Array) -> Array:
        return self.origin + (coordinates - self.anchor) @ self.matrix.T

    def coordinates(self, values: Array) -> Array:
        return self.anchor + (values - self.origin) @ self.dual.T


@dataclass(frozen=True, eq=False)
class SharedBasisGaussians:
    """Gaussians whose coordinates in one basis are independent, with (K, M) centres and sds."""

    basis: Basis
    centres: Array
    sds: Array

    @property
    def means(self) -> Array:
        return self.basis.values(self.centres)

    @property
    def variances(self) -> Array:
        return self.sds**2 @ np.square(self.basis.matrix).T

    @property
    def normals(self) -> int:
        return self.sds.shape[1]

    def project(self, matrix: Array) -> tuple[Array, Array]:
        loadings = (matrix @ self.basis.matrix).T
        means = matrix @ self.basis.origin + (self.centres - self.basis.anchor) @ loadings
        return means, self.sds**2 @ loadings**2

    def whiten(self, values: Array) -> Array:
        return (self.basis.coordinates(values) - self.centres) / self.sds

    def colour(self, white: Array) -> Array:
        return self.basis.values(self.centres + self.sds * white)

    def root(self, weights: Array, centre_weights: Array) -> Array:
        within = np.diag(np.sqrt(weights @ self.sds**2))
        between = np.sqrt(weights)[:, None] * (self.centres - centre_weights @ self.centres)
        return self.basis.matrix @ np.linalg.qr(np.vstack([within, between]), mode="r").T

    def spread(self, weights: Array, centre_weights: Array) -> Array:
        between = (self.centres - centre_weights @ self.centres) @ self.basis.matrix.T
        return np.square(self.basis.matrix) @ (weights @ self.sds**2) + weights @ between**2

    def pieces(self, chosen: np.ndarray) -> Iterator[tuple[Array, Array]]:
        for part in blocks(len(chosen), self.basis.matrix.size):
            some = chosen[part]
            yield self.basis.values(self.centres[some]), self.basis.matrix * self.sds[some, None]


@dataclass(frozen=True, eq=False)
class InBasis:
    """Gaussians that are worked out in coordinates where they are well conditioned."""

    basis: Basis
    coordinates: Gaussians

    @property
    def means(self) -> Array:
        return self.basis.values(self.coordinates.means)

    @property
    def variances(self) -> Array:
        return self.coordinates.project(self.basis.matrix)[1]

    @property
    def normals(self) -> int:
        return self.coordinates.normals

    def project(self, matrix: Array) -> tuple[Array, Array]:
        means, variances = self.coordinates.project(matrix @ self.basis.matrix)
        return means + matrix @ self.basis.values(np.zeros(len(self.basis.origin))), variances

    def whiten(self, values: Array) -> Array:
        return self.coordinates.whiten(self.basis.coordinates(values))

    def colour(self, white: Array) -> Array:
        return self.basis.values(self.coordinates.colour(white))

    def root(self, weights: Array, centre_weights: Array) -> Array:
        return self.basis.matrix @ self.coordinates.root(weights, centre_weights)

    def spread(self, weights: Array, centre_weights: Array) -> Array:
        return np.square(self.root(weights, centre_weights)).sum(axis=1)

    def pieces(self, chosen: np.ndarray) -> Iterator[tuple[Array, Array]]:
        for means, roots in self.coordinates.pieces(chosen):
            yield self.basis.values(means), self.basis.matrix @ roots


@dataclass(frozen=True, eq=False)
class StreamedGaussians(ABC):
    """K Gaussians over M values, worked out a few at a time. Only their moments are kept.

    The covariances may be singular, as where a value is the sum of two others.
    """

    count: int
    size: int

    @abstractmethod
    def pieces(self, chosen: np.ndarray) -> Iterator[tuple[Array, Array]]: ...

    @abstractmethod
    def _marginals(self) -> Iterator[tuple[Array, Array]]:
        """The means and variances of the values, for a few Gaussians at a time."""

    @abstractmethod
    def _projected(self, matrix: Any) -> Iterator[tuple[Array, Array]]:
        """The same for combinations of them."""

    @abstractmethod
    def _products(self, chosen: np.ndarray, weights: Array, centre: Array) -> Array:
        """Σₖ weightsₖ Eₖ[(x − centre)(x − centre)ᵀ] over the chosen, which have those weights."""

    @property
    def means(self) -> Array:
        return self._moments[0]

    @property
    def variances(self) -> Array:
        return self._moments[1]

    def project(self, matrix: Any) -> tuple[Array, Array]:
        if ((matrix != 0).sum(axis=1) <= 1).all():  # No covariance is needed.
            matrix = sparse.csr_array(matrix)
            return self.means @ matrix.T, self.variances @ (matrix**2).T
        return self._gathered(self._projected(matrix), matrix.shape[0])

    def root(self, weights: Array, centre_weights: Array) -> Array:
        if self.count == 1:
            return np.sqrt(weights[0]) * next(self.pieces(np.arange(1)))[1][0]
        chosen = np.flatnonzero(weights)
        total = self._products(chosen, weights[chosen], centre_weights @ self.means)
        sd = np.sqrt(np.diag(total))
        unit = np.where(sd > 0, sd, 1)
        values, vectors = np.linalg.eigh(total / unit / unit[:, None])
        return sd[:, None] * vectors * np.sqrt(np.maximum(values, 0))

    def spread(self, weights: Array, centre_weights: Array) -> Array:
        between = np.empty(self.size)
        for some in blocks(self.size, self.count):
            means = self.means[:, some]
            offsets = means - means[np.argmax(centre_weights)]  # A constant's are exactly 0.
            between[some] = weights @ np.square(offsets - centre_weights @ offsets)
        return weights @ self.variances + between

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        return self._gathered(self._marginals(), self.size)

    def _gathered(self, parts: Iterator[tuple[Array, Array]], width: int) -> tuple[Array, Array]:
        means, variances = np.empty((2, self.count, width))
        for rows, part in self._beside(self.count, parts):
            means[rows], variances[rows] = part
        return means, variances

    def _beside[P: tuple](self, rows: int, pieces: Iterator[P]) -> Iterator[tuple[slice, P]]:
        """Each piece, with the rows that it belongs to. A single Gaussian takes them all."""
        start = 0
        for piece in pieces:
            stop = rows if self.count == 1 else start + len(piece[0])
            yield slice(start, start := stop), piece

    @staticmethod
    def _weighted_products(offsets: Array, roots: Array, weights: Array) -> Array:
        both = np.concatenate([roots, offsets[..., None]], axis=2)
        wide = np.hstack(list(both * np.sqrt(weights)[:, None, None]))
        return wide @ wide.T


@dataclass(frozen=True, eq=False)
class DenseGaussians(StreamedGaussians):
    """Gaussians with any covariances."""

    source: Callable[[np.ndarray], Iterator[tuple[Array, Array]]]

    @classmethod
    def holding(cls, means: Array, roots: Array, which: np.ndarray) -> "DenseGaussians":
        """Those at the positions `which` among (K, M) means and (K, M, M) covariance roots."""
        return cls(len(which), means.shape[1], partial(_held_pieces, means, roots, which))

    @classmethod
    def part_of(cls, whole: Gaussians, count: int, values: np.ndarray) -> "DenseGaussians":
        return cls(count, len(values), partial(_pieces_of_part, whole, values))

    def pieces(self, chosen: np.ndarray) -> Iterator[tuple[Array, Array]]:
        return self.source(chosen)

    @property
    def normals(self) -> int:
        return self.size

    def whiten(self, values: Array) -> Array:
        keep = independent_rows(next(self.pieces(np.arange(1)))[1][0])
        white, solve = np.empty((len(values), len(keep))), lapack.dtrtrs  # type: ignore[attr-defined]
        for rows, (means, roots) in self._beside(len(values), self._all()) if len(keep) else ():
            # A triangular root with a positive diagonal is unique, so it varies smoothly with k.
            triangles = np.linalg.qr(roots[:, keep].mT, mode="r")
            triangles *= np.where(np.diagonal(triangles, 0, 1, 2) < 0, -1.0, 1.0)[..., None]
            centred = (values[rows] - means)[:, keep].reshape(len(roots), -1, len(keep))
            pairs = zip(triangles, centred, strict=True)
            white[rows] = np.vstack([solve(r, c.T, trans=1)[0].T for r, c in pairs])
        return white

    def colour(self, white: Array) -> Array:
        values = np.empty_like(white)
        for rows, (means, roots) in self._beside(len(white), self._all()):
            if roots.shape[2] > self.size:
                roots = np.linalg.qr(roots.mT, mode="r").mT
            values[rows] = means + (roots @ white[rows, : roots.shape[2], None])[..., 0]
        return values

    def _marginals(self) -> Iterator[tuple[Array, Array]]:
        return ((means, np.square(roots).sum(axis=2)) for means, roots in self._all())

    def _projected(self, matrix: Any) -> Iterator[tuple[Array, Array]]:
        matrix = matrix.toarray() if sparse.issparse(matrix) else matrix
        for means, roots in self._all():
            for part in blocks(len(roots), len(matrix) * roots.shape[2]):
                loadings = matrix @ roots[part]
                yield means[part] @ matrix.T, np.einsum("kpm,kpm->kp", loadings, loadings)

    def _products(self, chosen: np.ndarray, weights: Array, centre: Array) -> Array:
        total = np.zeros((self.size, self.size))
        for rows, (means, roots) in self._beside(len(chosen), self.pieces(chosen)):
            total += self._weighted_products(means - centre, roots, weights[rows])
        return total

    def _all(self) -> Iterator[tuple[Array, Array]]:
        return self.pieces(np.arange(self.count))


def upper_root(roots: Array) -> Array:
    """For each (..., M, M) root L, an upper triangle R with RRᵀ = LLᵀ."""
    return np.linalg.qr(roots[..., ::-1, :].mT, mode="r").mT[..., ::-1, ::-1].copy()


def _held_pieces(
    means: Array, roots: Array, which: np.ndarray, chosen: np.ndarray
) -> Iterator[tuple[Array, Array]]:
    parts = (which[chosen[part]] for part in blocks(len(chosen), roots[0].size))
    return ((means[part], roots[part]) for part in parts)


def _pieces_of_part(
    whole: Gaussians, values: np.ndarray, chosen: np.ndarray
) -> Iterator[tuple[Array, Array]]:
    return ((mean[:, values], root[:, values]) for mean, root in whole.pieces(chosen))


def independent_rows(matrix: Array) -> np.ndarray:
    """The rows that are not combinations of those before them, by Gram and Schmidt."""
    basis, kept = np.zeros((matrix.shape[1],) * 2), []
    for i, row in enumerate(matrix):
        new = row - (basis @ row) @ basis
        new -= (basis @ new) @ basis
        if len(kept) < len(basis) and np.linalg.norm(new) > _DEPENDENT * np.linalg.norm(row):
            basis[len(kept)] = new / np.linalg.norm(new)
            kept.append(i)
    return np.array(kept, dtype=int)
