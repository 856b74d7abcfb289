"""A value of θ, and its map to the real line, where it is integrated."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np
from scipy import special

from truepost.arrays import Array

# A log density takes (K, S) points and gives (K,) values.
type LogDensity = Callable[[Array], Array]


@dataclass(frozen=True)
class Scale:
    """One value of θ, and its support.

    `light_tailed` says that all its moments are known to be finite. Those of order `tail_index`
    and above are known to be infinite. A `dependent` one is a function of the others, on which
    nothing depends in turn. One that `is_value` is an element of x, which joins θ where it is not
    Gaussian.
    """

    name: str
    lower: float = 0.0
    upper: float = np.inf
    light_tailed: bool = False
    tail_index: float = np.inf
    dependent: bool = False
    is_value: bool = False

    def constrain(self, free: Array) -> Array:
        """Map the real line onto the support, increasing."""
        match bool(np.isfinite(self.lower)), bool(np.isfinite(self.upper)):
            case True, True:
                return self.lower + (self.upper - self.lower) * special.expit(free)
            case True, False:
                return self.lower + np.exp(free)
            case False, True:
                return self.upper - np.exp(-free)
            case _:
                return free

    def free(self, value: Array) -> Array:
        """The inverse of `constrain`. Values outside the support go to ±inf."""
        if np.isinf(self.lower) and np.isinf(self.upper):
            return value
        with np.errstate(divide="ignore"):
            above = np.log(np.maximum(value - self.lower, 0)) if np.isfinite(self.lower) else 0
            below = np.log(np.maximum(self.upper - value, 0)) if np.isfinite(self.upper) else 0
        return np.asarray(above - below)

    def log_jacobian(self, free: Array) -> Array:
        """The log of the slope of `constrain`."""
        if np.isfinite(self.lower) and np.isfinite(self.upper):
            width = np.log(self.upper - self.lower)
            return width + special.log_expit(free) + special.log_expit(-free)
        return free * (int(np.isfinite(self.lower)) - int(np.isfinite(self.upper)))


def unconstrained(scales: Sequence[Scale], values: Array) -> Array:
    """Map (K, S) values of θ to their free values, which range over the whole real line."""
    columns = [s.free(x) for s, x in zip(scales, values.T, strict=True)]
    return np.column_stack(columns) if columns else values


def constrained(scales: Sequence[Scale], free: Array) -> Array:
    """Map (K, S) free values back to values of θ."""
    columns = [s.constrain(x) for s, x in zip(scales, free.T, strict=True)]
    return np.column_stack(columns) if columns else free


def on_free_values(log_density: LogDensity, scales: Sequence[Scale]) -> LogDensity:
    """The log density of the scales' free values, and −inf wherever it is undefined."""
    return partial(_of_free, log_density, scales)  # A closure could not be pickled with its fit.


@np.errstate(all="ignore")
def _of_free(log_density: LogDensity, scales: Sequence[Scale], free: Array) -> Array:
    jacobian = sum(s.log_jacobian(x) for s, x in zip(scales, free.T, strict=True))
    result = log_density(constrained(scales, free)) + jacobian
    return np.where(np.isfinite(result), result, -np.inf)


class Chart(Protocol):
    """Coordinates that range over the whole real line, in which θ is integrated.

    There can be fewer of them than `scalars`, as for shares that add up to 1.
    """

    @property
    def scalars(self) -> tuple[Scale, ...]: ...

    def values(self, free: Array, /) -> Array:
        """The (K, scalars) values of θ at (K, coordinates) points."""
        ...

    def free(self, theta: Array, /) -> Array:
        """The inverse of `values`. It is not finite for an impossible θ."""
        ...


@dataclass(frozen=True)
class Intervals:
    """The `Chart` in which each value has a coordinate of its own."""

    scalars: tuple[Scale, ...]

    def values(self, free: Array) -> Array:
        return constrained(self.scalars, free)

    def free(self, theta: Array) -> Array:
        return unconstrained(self.scalars, theta)
