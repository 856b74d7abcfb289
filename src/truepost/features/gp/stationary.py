"""Kernels k(x, z) = f(r) of the distance r = ‖(x − z) / ℓ‖, with f(0) = 1.

Rasmussen and Williams, Gaussian Processes for Machine Learning (2006), 4.9 and 4.14 to 4.17.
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
        """k between each row of x and each row of z."""
        return self._values(self._exponents(x, z))

    def with_slopes(self, x: Array) -> tuple[Array, Array]:
        """k among the rows of x, and S = −f′(r)/r, so that ∂k/∂log ℓⱼ = S · ((xⱼ − zⱼ)/ℓⱼ)²."""
        s = self._exponents(x, x)
        values, apart = self._values(s), s > 1e-18
        # Where rows coincide S multiplies 0. Making it 0 there too leaves nothing to cancel.
        match self.name:
            case "gaussian":
                return values, values * apart
            case "matern52":
                return values, 5 / 3 * (1 + s) * np.exp(-s) * apart
            case "matern32":
                return values, 3 * np.exp(-s) * apart
        # S grows as 1/r, but what it multiplies shrinks as r².
        return values, np.divide(values, s, out=np.zeros_like(s), where=s > 1e-9)

    def _exponents(self, x: Array, z: Array) -> Array:
        """s = r²/2 for the Gaussian kernel, and √(2ν)·r for a Matérn kernel."""
        from scipy.spatial.distance import cdist  # slow to import

        s = cdist(x / self.length_scales, z / self.length_scales, "sqeuclidean")
        if self.name == "gaussian":
            s /= 2
        else:
            np.sqrt(s, out=s)
            s *= math.sqrt(2 * ORDERS[self.name])
        return np.minimum(s, _LARGEST_EXPONENT, out=s)

    def _values(self, s: Array) -> Array:
        values = np.exp(-s)
        if self.name == "matern52":
            values *= 1 + s * (1 + s / 3)
        elif self.name == "matern32":
            values *= 1 + s
        return values
