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


class Intervals:
    """The `Chart` in which each scalar has a coordinate of its own, such as its log."""

    scalars: tuple[Scale, ...] = ()

    def __init__(self, scalars: Sequence[Scale]) -> None:
        self.scalars = tuple(scalars)

    @property
    def is_separable(self) -> bool:
        """Whether a lattice can be used. It cannot if a subclass mixes the scalars."""
        return True

    def values(self, free: Array) -> Array:
        """Turn (K, S) coordinates into the scalars that a user sees."""
        columns = [each.constrain(x) for each, x in zip(self.scalars, free.T, strict=True)]
        return np.column_stack(columns) if columns else free

    def free(self, theta: Array) -> Array:
        """Turn (K, S) scalars, as a user sees them, into coordinates."""
        columns = [each.free(x) for each, x in zip(self.scalars, theta.T, strict=True)]
        return np.column_stack(columns) if columns else theta

    def log_jacobian(self, free: Array) -> Array:
        """Give the log density of the coordinates, less that of the scalars themselves."""
        terms = (each.log_jacobian(x) for each, x in zip(self.scalars, free.T, strict=True))
        return sum(terms, np.zeros(len(free)))


def on_free_values(log_density: LogDensity, scales: Sequence[Scale]) -> LogDensity:
    """The log density of the scales' free values, and −inf wherever it is undefined."""
    return partial(_of_free, log_density, Intervals(scales))  # A closure could not be pickled.


@np.errstate(all="ignore")
def _of_free(log_density: LogDensity, chart: Intervals, free: Array) -> Array:
    result = log_density(chart.values(free)) + chart.log_jacobian(free)
    return np.where(np.isfinite(result), result, -np.inf)
