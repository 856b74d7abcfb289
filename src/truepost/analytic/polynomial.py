"""A polynomial that stands in for a smooth, costly function near the points where it was tried."""

import math
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Self

import numpy as np

from truepost.arrays import Array

# It is fitted to this many points for each of its terms.
_POINTS_A_TERM = 2


@dataclass(frozen=True, eq=False)
class Polynomial:
    """A polynomial in (x − centre) / sds.

    Each row of `terms` lists the inputs that a monomial multiplies, counted from 1. A 0 is none.
    """

    centre: Array
    sds: Array
    terms: np.ndarray
    coefficients: Array

    @staticmethod
    def points_needed(inputs: int, degree: int) -> int:
        return _POINTS_A_TERM * math.comb(inputs + degree, degree) + 4

    @classmethod
    def fitted(cls, points: Array, values: Array, degree: int) -> Self:
        """Fit it by least squares to (K, inputs) points and their (K, outputs) values."""
        centre, sds = points.mean(axis=0), points.std(axis=0)
        terms = np.array([*combinations_with_replacement(range(len(centre) + 1), degree)])
        # About their mean, so that rounding is in proportion to how much they vary.
        typical = values.mean(axis=0)
        solver = np.linalg.pinv(_monomials((points - centre) / sds, terms), 1e-9)
        coefficients = solver @ (values - typical)
        coefficients[0] += typical
        return cls(centre, sds, terms, coefficients)

    def __call__(self, points: Array) -> Array:
        return _monomials((points - self.centre) / self.sds, self.terms) @ self.coefficients

    def distance(self, points: Array) -> Array:
        """How far each point is from the centre of the fitted points, in their sds."""
        return np.linalg.norm((points - self.centre) / self.sds, axis=1)


def _monomials(points: Array, terms: np.ndarray) -> Array:
    return np.column_stack([np.ones(len(points)), points])[:, terms].prod(axis=2)
