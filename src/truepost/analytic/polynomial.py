"""A polynomial that stands in for a smooth, costly function near the points where it was tried."""

import math
from dataclasses import dataclass
from functools import cache
from itertools import combinations_with_replacement
from typing import Self

import numpy as np

from truepost.arrays import Array

# A polynomial is fitted to this many points for each of its terms.
_POINTS_A_TERM = 2


@dataclass(frozen=True, eq=False)
class Polynomial:
    """A polynomial in the standardised inputs (x − centre) / sds, with a coefficient row a term."""

    centre: Array
    sds: Array
    degree: int
    coefficients: Array

    def __post_init__(self) -> None:
        inputs, terms = len(self.centre), len(self.coefficients)
        if not 0 <= self.degree < 10 or terms != math.comb(inputs + self.degree, inputs):
            raise ValueError("its polynomial does not have a coefficient for each term.")

    @staticmethod
    def points_needed(inputs: int, degree: int) -> int:
        return _POINTS_A_TERM * math.comb(inputs + degree, degree) + 4

    @classmethod
    def fitted(cls, points: Array, values: Array, degree: int) -> Self:
        """Fit one by least squares to (K, inputs) points and their (K, outputs) values."""
        centre, sds = points.mean(axis=0), points.std(axis=0)
        terms = _terms(len(centre), degree)
        # About their mean, so that rounding is in proportion to how much they vary.
        typical = values.mean(axis=0)
        solver = np.linalg.pinv(_monomials((points - centre) / sds, terms), 1e-9)
        coefficients = solver @ (values - typical)
        coefficients[0] += typical
        return cls(centre, sds, degree, coefficients)

    @property
    def terms(self) -> np.ndarray:
        return _terms(len(self.centre), self.degree)

    def __call__(self, points: Array) -> Array:
        return _monomials((points - self.centre) / self.sds, self.terms) @ self.coefficients

    def distance(self, points: Array) -> Array:
        """Measure how far points lie from the centre of the fitted ones, in their sds."""
        return np.linalg.norm((points - self.centre) / self.sds, axis=1)


@cache
def _terms(inputs: int, degree: int) -> np.ndarray:
    """List each monomial's factors, where 0 stands for the constant 1 and j for the j-th input."""
    return np.array([*combinations_with_replacement(range(inputs + 1), degree)])


def _monomials(points: Array, terms: np.ndarray) -> Array:
    return np.column_stack([np.ones(len(points)), points])[:, terms].prod(axis=2)
