"""Kernels k(x, z) = f(r) of the distance r = ‖(x − z) / ℓ‖, with f(0) = 1.

Rasmussen and Williams, Gaussian Processes for Machine Learning (2006), 4.9 and 4.14 to 4.17.

With d = (x − z)/ℓ, S = −f′/r and T = −S′/r, and for directions u and v in units of ℓ (their 9.4),

    ∂ᵤk = −S d·u,    ∂ᵤ∂ᵥk = S u·v − T (d·u)(d·v).

A point may have one more column after its inputs, the code of its level. Points of different levels
are on independent curves, so between them k and its derivatives are 0.
"""

import math
from dataclasses import dataclass

import numpy as np

from truepost.arrays import Array

# From the smoothest functions to the roughest, each with the order ν of its Matérn kernel.
ORDERS = {"gaussian": math.inf, "matern52": 2.5, "matern32": 1.5, "matern12": 0.5}

# exp(−100) is 0 for every purpose. Smaller numbers soon underflow, which is slow.
_LARGEST_EXPONENT = 100.0


@dataclass(frozen=True, eq=False)
class Kernel:
    """`name` is one of `ORDERS`, and there is one length scale ℓ for each input."""

    name: str
    length_scales: Array

    def __call__(self, x: Array, z: Array) -> Array:
        """Evaluate k between each row of x and each row of z."""
        return self._within_levels(self._values(self._exponents(x, z)), x, z)

    def with_slopes(self, x: Array) -> tuple[Array, Array]:
        """Evaluate k among the rows of x, and S too, so that ∂k/∂log ℓⱼ = S dⱼ²."""
        s = self._exponents(x, x)
        values = self._within_levels(self._values(s), x, x)
        if self.name == "matern12":  # S grows as 1/r, but what it multiplies shrinks as r².
            return values, np.divide(values, s, out=np.zeros_like(s), where=s > 1e-9)
        # Where rows coincide S multiplies 0. Making it 0 there too leaves nothing to cancel.
        return values, self._within_levels(self._steepness(s) * (s > 1e-18), x, x)

    def slopes(self, x: Array, z: Array, directions: Array) -> Array:
        """Evaluate ∂ᵤk between each row of x, in its own direction u, and each row of z."""
        d, u = self.scaled(x[:, None] - z), self.scaled(directions)
        s = self._from_squares(np.square(d).sum(axis=-1))
        return self._within_levels(-self._steepness(s) * np.einsum("ijk,ik->ij", d, u), x, z)

    def among_slopes(self, x: Array, directions: Array) -> Array:
        """Evaluate ∂ᵤ∂ᵥk among the rows of x, each in its own direction."""
        d, u = self.scaled(x[:, None] - x), self.scaled(directions)
        s = self._from_squares(np.square(d).sum(axis=-1))
        du, dv = np.einsum("ijk,ik->ij", d, u), np.einsum("ijk,jk->ij", d, u)
        return self._within_levels(self._steepness(s) * (u @ u.T) - self._bend(s) * du * dv, x, x)

    def scaled(self, points: Array) -> Array:
        """Take the points' inputs, in units of ℓ."""
        return points[..., : len(self.length_scales)] / self.length_scales

    def _within_levels(self, values: Array, x: Array, z: Array) -> Array:
        """In place, clear the values between a row of x and a row of z of another level."""
        own, others = x[:, len(self.length_scales) :], z[:, len(self.length_scales) :]
        if own.any() or others.any():
            values *= own == others.T
        return values

    def _exponents(self, x: Array, z: Array) -> Array:
        from scipy.spatial.distance import cdist  # slow to import

        squares = cdist(self.scaled(x), self.scaled(z), "sqeuclidean")
        s = self._from_squares(np.asarray(squares, dtype=np.float64))
        return np.minimum(s, _LARGEST_EXPONENT, out=s)

    def _from_squares(self, s: Array) -> Array:
        """Turn r² into the exponent s, in place: r²/2 if Gaussian, and √(2ν)·r if Matérn."""
        if self.name == "gaussian":
            s /= 2
        else:
            np.sqrt(s, out=s)
            s *= math.sqrt(2 * ORDERS[self.name])
        return s

    def _values(self, s: Array) -> Array:
        values = np.exp(-s)
        if self.name == "matern52":
            values *= 1 + s * (1 + s / 3)
        elif self.name == "matern32":
            values *= 1 + s
        return values

    def _steepness(self, s: Array) -> Array:
        """Evaluate S = −f′/r at the exponents s, or refuse a kernel whose curves have no slope."""
        match self.name:
            case "gaussian":
                return np.exp(-s)
            case "matern52":
                return 5 / 3 * (1 + s) * np.exp(-s)
            case "matern32":
                return 3 * np.exp(-s)
        raise ValueError(
            f"Under the {self.name} kernel, a gp term's curve is too rough to have a slope: ask "
            "for the contrast of two values, given in `at`, or fit with kernel='matern32'."
        )

    def _bend(self, s: Array) -> Array:
        """Evaluate T = −S′/r at the exponents s, for a kernel whose curves have a slope."""
        if self.name == "matern32":  # T grows as 1/r, but what it multiplies shrinks as r².
            return 9 * np.exp(-s) / np.maximum(s, 1e-100)
        return np.exp(-s) * (25 / 3 if self.name == "matern52" else 1)
