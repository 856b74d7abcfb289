"""A part's share of θ: some scalars, their prior, and what the algebra makes of them.

Every method takes K points at once. `theta` holds the scalars as a user sees them. `free` holds
coordinates that range over the whole real line, and are independent in the prior. So a share's
prior is one `Law` for each coordinate.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy import special

from truepost.arrays import Array
from truepost.posterior import Variable
from truepost.posterior.scale import Intervals, Scale


@dataclass(frozen=True)
class Law:
    """The prior of a coordinate centre + width·z. Here z is a standard normal.

    `is_sd` says that the coordinate is the log of an sd, whose prior has the unit exp(`centre`).
    The search for modes begins at the `first` value, or else the centre, and at any `tilt` from it.
    """

    centre: float = 0.0
    width: float = 1.0
    shape: float = 1.0
    is_sd: bool = False
    first: float | None = None
    tilt: float = 0.0

    def start(self, log_sizes: Array) -> Array:
        """Give the coordinate where every sd is exp(`log_sizes`) times the unit of its prior."""
        usual = self.centre if self.first is None else self.first
        return usual + log_sizes if self.is_sd else np.full(len(log_sizes), usual)

    def log_density(self, z: Array) -> Array:
        return -(z**2 + np.log(2 * np.pi)) / 2

    def draw(self, count: int, rng: Generator) -> Array:
        return rng.standard_normal(count)


class LogGamma(Law):
    """The law in which exp(z) is Gamma(shape, 1). At the shape 1, that is Exponential(1)."""

    def log_density(self, z: Array) -> Array:
        return self.shape * z - np.exp(z) - special.gammaln(self.shape)

    def draw(self, count: int, rng: Generator) -> Array:
        return np.log(rng.standard_gamma(self.shape, count))


class ArctanhBeta(Law):
    """The law in which tanh(z) is Beta(shape, shape), stretched over (−1, 1).

    At the shape 1 that is uniform, and at the shape ½, exp(z) is half-Cauchy.
    """

    def log_density(self, z: Array) -> Array:
        return -2 * self.shape * (np.logaddexp(z, -z) - np.log(2)) - special.betaln(0.5, self.shape)

    def draw(self, count: int, rng: Generator) -> Array:
        first, second = rng.standard_gamma(self.shape, (2, count))
        return np.log(first / second) / 2


def exponential(mean: float) -> Law:
    """Give the law of log(sd), where the sd is Exponential."""
    return LogGamma(np.log(mean), is_sd=True)


class Share(Intervals, ABC):
    """The `scalars` that one part learns, and the `laws` of their coordinates.

    Unless a share says otherwise, each scalar has a coordinate of its own, as in `Intervals`.
    """

    laws: tuple[Law, ...] = ()

    @abstractmethod
    def __call__(self, free: Array) -> Any:
        """Give what the algebra needs at each point, such as an sd or the root of a covariance."""

    @property
    def variables(self) -> tuple[Variable, ...]:
        """The scalars, as the variables of a trace hold them."""
        return tuple(Variable(each.name) for each in self.scalars)

    @property
    def tilts(self) -> Array:
        """Steps away from a start, which may lead to other modes."""
        steps = np.diag([law.tilt for law in self.laws])
        return steps[steps.any(axis=1)]

    def log_prior(self, free: Array) -> Array:
        """Give the log of the prior density of the coordinates."""
        total = np.zeros(len(free))
        for law, x in zip(self.laws, free.T, strict=True):
            total += law.log_density((x - law.centre) / law.width) - np.log(abs(law.width))
        return total

    def draw(self, count: int, rng: Generator) -> Array:
        """Draw the coordinates of `count` points from the prior."""
        each = [law.centre + law.width * law.draw(count, rng) for law in self.laws]
        return np.reshape(each, (len(each), count)).T


class Known(Share):
    """A value that is not learned. The sd of a flat prior is infinite."""

    def __init__(self, value: float) -> None:
        self.value = value

    def __call__(self, free: Array) -> Array:
        return np.full(len(free), self.value)


class Learned(Share):
    """One scalar that is learned."""

    def __init__(self, scalar: Scale, law: Law) -> None:
        self.scalars, self.laws = (scalar,), (law,)

    def __call__(self, free: Array) -> Array:
        return self.scalars[0].constrain(free[:, 0])


def half_cauchy_sd(name: str, median: float, seen: int) -> Learned:
    """Make the sd of some weights, of which the rows have `seen` so many directions.

    Its posterior's tail is as heavy as the prior's, less one power for each of those.
    """
    half_cauchy = ArctanhBeta(np.log(median), shape=0.5, is_sd=True)
    return Learned(Scale(name, tail_index=1 + seen), half_cauchy)
