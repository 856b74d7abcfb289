"""Bases: functions of one number x, placed from the data once and then frozen.

Each works on x - origin, with the origin in or near the data. That subtraction is exact when
the offset is large, so an offset costs no digits beyond those that x itself has lost.

Each knows its own derivative. `calls` places them.
"""

from typing import ClassVar

import numpy as np

from truepost.arrays import Array
from truepost.features.interface import Degree, Finite, Positive, Some, SplineDegree, TermBasis


class Rescaled(TermBasis, frozen=True):
    """The one column (x - origin) / unit, which `center` and `scale` give."""

    origin: Finite
    unit: Positive

    def __call__(self, x: Array) -> Array:
        return (x - self.origin) / self.unit

    def slopes(self, x: Array, directions: Array) -> Array:
        return directions[:, 0] / self.unit


class Powers(TermBasis, frozen=True):
    """The raw powers x, x², …, numbered from 0 as formulaic numbers them."""

    degree: Degree

    @property
    def numbering(self) -> range:
        return range(self.degree)

    def __call__(self, x: Array) -> Array:
        return (x ** np.arange(1.0, self.degree + 1)[:, None]).T

    def slopes(self, x: Array, directions: Array) -> Array:
        powers = np.arange(1.0, self.degree + 1)
        return powers * x ** (powers - 1) * directions


class OrthogonalPolynomials(TermBasis, frozen=True):
    """Polynomials p₁, p₂, …, orthonormal over the fitted rows and orthogonal to a constant.

    With z = (x - origin) / unit and p₀ = 1 / norms[0], the three-term recurrence is
    norms[k+1] pₖ₊₁ = (z - shifts[k]) pₖ - norms[k] pₖ₋₁.
    """

    origin: Finite
    unit: Positive
    shifts: Some[Finite]
    norms: Some[Positive]

    def __post_init__(self) -> None:
        if len(self.norms) != len(self.shifts) + 1:
            raise ValueError("the recurrence needs one more norm than shifts")

    @property
    def numbering(self) -> range:
        return range(1, len(self.shifts) + 1)

    def __call__(self, x: Array) -> Array:
        z = (x - self.origin) / self.unit
        columns = np.empty((len(x), len(self.shifts)), order="F")
        previous, current = 0.0, 1 / self.norms[0]
        for k, shift in enumerate(self.shifts):
            columns[:, k] = ((z - shift) * current - self.norms[k] * previous) / self.norms[k + 1]
            previous, current = current, columns[:, k]
        return columns

    def slopes(self, x: Array, directions: Array) -> Array:
        """By the product rule, norms[k+1] p′ₖ₊₁ = pₖ + (z - shifts[k]) p′ₖ - norms[k] p′ₖ₋₁."""
        z, norms = (x[:, 0] - self.origin) / self.unit, self.norms
        values, each = [1 / norms[0], *self(x[:, 0]).T], [0 * z, 0 * z]
        for k, shift in enumerate(self.shifts):
            each.append((values[k] + (z - shift) * each[-1] - norms[k] * each[-2]) / norms[k + 1])
        return np.column_stack(each[2:]) / self.unit * directions


class Splines(TermBasis, frozen=True):
    """B-splines, continued as straight lines beyond the bounds.

    `knots` are measured from `origin`; the first and last are the bounds.
    """

    origin: Finite
    knots: tuple[Finite, ...]
    degree: SplineDegree
    include_intercept: bool
    is_local: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if len(self.knots) < 2 or np.diff(self.knots).min() <= 0:
            raise ValueError(
                "the knots must differ, and lie strictly between the bounds; give other knots=[...]"
            )
        if len(self.knots) + self.degree < 3:
            raise ValueError("one step is a constant; add a knot, or raise the degree")

    @property
    def numbering(self) -> range:
        return range(0 if self.include_intercept else 1, len(self.knots) + self.degree - 1)

    @property
    def redundant(self) -> int | None:
        return 0 if self.include_intercept else None

    def __call__(self, x: Array) -> Array:
        from scipy.interpolate import BSpline  # slow to import

        if not len(x):
            return np.empty((0, len(self.numbering)))
        knots, z = self.knots, x - self.origin
        inside = np.clip(z, knots[0], knots[-1])
        columns = BSpline.design_matrix(inside, self._padded, self.degree).toarray()
        columns, out = columns[:, self.numbering.start :], np.flatnonzero(z != inside)
        if self.degree and len(out):
            columns[out] += self.slopes(x[out, None], (z - inside)[out, None])
        return columns

    def slopes(self, x: Array, directions: Array) -> Array | None:
        """Differentiate the splines. At a corner, this takes the slope to its right."""
        from scipy.interpolate import BSpline  # slow to import

        if not self.degree:
            return None
        each = BSpline(self._padded, np.eye(self.numbering.stop), self.degree)
        inside = np.clip(x[:, 0] - self.origin, self.knots[0], self.knots[-1])
        return each(inside, nu=1)[:, self.numbering.start :] * directions

    @property
    def _padded(self) -> Array:
        return np.pad(self.knots, self.degree, "edge")


class Bumps(TermBasis, frozen=True):
    """A bump exp(-(x - c)² / (2 width²)) for each of the `centres` c, measured from `origin`."""

    origin: Finite
    centres: Some[Finite]
    width: Positive
    is_local: ClassVar[bool] = True

    @property
    def numbering(self) -> range:
        return range(1, len(self.centres) + 1)

    def __call__(self, x: Array) -> Array:
        distances = np.subtract.outer(self.centres, x - self.origin).T / self.width
        distances *= -0.5 * distances
        return np.exp(distances, out=distances)

    def slopes(self, x: Array, directions: Array) -> Array:
        return self(x[:, 0]) * (self.centres - (x - self.origin)) / self.width**2 * directions
