"""A batch of Gaussians over the same M values: one for each setting of the scales."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from truepost.arrays import Array


class Gaussians(Protocol):
    """K Gaussians. A batch of one broadcasts against any number of rows."""

    @property
    def means(self) -> Array:
        """(K, M)"""
        ...

    def project(self, matrix: Array) -> tuple[Array, Array]:
        """The means and variances, each (K, P), of the P combinations in a (P, M) matrix."""
        ...

    def whiten(self, values: Array) -> Array:
        """Row k of (K, M) values as independent standard normals, if Gaussian k drew it."""
        ...

    def colour(self, white: Array) -> Array:
        """The inverse of `whiten`."""
        ...

    def root(self, weights: Array, centre_weights: Array) -> Array:
        """An (M, any) L with LLᵀ = Σₖ weightsₖ Eₖ[(x − c)(x − c)ᵀ], c = centre_weights @ means."""
        ...


@dataclass(frozen=True, eq=False)
class Basis:
    """The coordinates u in x = origin + matrix @ u, and back: u = dual @ (x − origin)."""

    origin: Array
    matrix: Array
    dual: Array

    def values(self, coordinates: Array) -> Array:
        return self.origin + coordinates @ self.matrix.T

    def coordinates(self, values: Array) -> Array:
        return (values - self.origin) @ self.dual.T


@dataclass(frozen=True, eq=False)
class SharedBasisGaussians:
    """Gaussians whose coordinates in one basis are independent, with (K, M) centres and sds."""

    basis: Basis
    centres: Array
    sds: Array

    @property
    def means(self) -> Array:
        return self.basis.values(self.centres)

    def project(self, matrix: Array) -> tuple[Array, Array]:
        loadings = (matrix @ self.basis.matrix).T
        return matrix @ self.basis.origin + self.centres @ loadings, self.sds**2 @ loadings**2

    def whiten(self, values: Array) -> Array:
        return (self.basis.coordinates(values) - self.centres) / self.sds

    def colour(self, white: Array) -> Array:
        return self.basis.values(self.centres + self.sds * white)

    def root(self, weights: Array, centre_weights: Array) -> Array:
        within = np.diag(np.sqrt(weights @ self.sds**2))
        between = np.sqrt(weights)[:, None] * (self.centres - centre_weights @ self.centres)
        return self.basis.matrix @ np.linalg.qr(np.vstack([within, between]), mode="r").T
