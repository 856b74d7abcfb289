"""A part's share of θ: some scalars, their prior, and what the algebra makes of them.

Every method takes K points at once. `theta` holds the scalars as a user sees them. `free` holds
coordinates that range over the whole real line, and are independent in the prior. So a share's
prior is one `Law` for each coordinate.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy import linalg, special

from truepost.arrays import Array
from truepost.posterior import Variable
from truepost.posterior.scale import Scale, constrained, unconstrained


@dataclass(frozen=True)
class Law:
    """The prior of a coordinate centre + width·z. Here z is a standard normal.

    `is_sd` says that the coordinate is the log of an sd, whose prior has the unit exp(`centre`).
    """

    centre: float = 0.0
    width: float = 1.0
    shape: float = 1.0
    is_sd: bool = False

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


def half_cauchy(median: float) -> Law:
    """Give the law of log(sd), where the sd is half-Cauchy."""
    return ArctanhBeta(np.log(median), shape=0.5, is_sd=True)


class Share(ABC):
    """The `scalars` that one part learns, and the `laws` of their coordinates.

    Unless a share says otherwise, it `is_separable`: each scalar has a coordinate of its own, such
    as its log. A lattice requires that.
    """

    scalars: tuple[Scale, ...] = ()
    laws: tuple[Law, ...] = ()

    @abstractmethod
    def __call__(self, free: Array) -> Any:
        """Give what the algebra needs at each point, such as an sd or the root of a covariance."""

    @property
    def variables(self) -> tuple[Variable, ...]:
        """The scalars, as the variables of a trace hold them."""
        return tuple(Variable(each.name) for each in self.scalars)

    @property
    def is_separable(self) -> bool:
        return True

    @property
    def tilts(self) -> Array:
        """Steps away from a start, which may lead to other modes."""
        return np.empty((0, len(self.scalars)))

    def values(self, free: Array) -> Array:
        """Turn coordinates into the scalars that a user sees."""
        return constrained(self.scalars, free)

    def free(self, theta: Array) -> Array:
        """Turn the scalars that a user sees into coordinates."""
        return unconstrained(self.scalars, theta)

    def log_prior(self, free: Array) -> Array:
        """Give the log of the prior density of the coordinates."""
        total = np.zeros(len(free))
        for law, x in zip(self.laws, free.T, strict=True):
            total += law.log_density((x - law.centre) / law.width) - np.log(abs(law.width))
        return total

    def log_jacobian(self, free: Array) -> Array:
        """Give what must be taken from `log_prior` to leave the density of θ itself."""
        each = (scalar.log_jacobian(x) for scalar, x in zip(self.scalars, free.T, strict=True))
        return sum(each, np.zeros(len(free)))

    def start(self, log_sizes: Array) -> Array:
        """Give the points where every sd is exp(`log_sizes`) times the unit of its prior."""
        steps = np.outer(log_sizes, [law.is_sd for law in self.laws])
        return steps + np.array([law.centre for law in self.laws])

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
    return Learned(Scale(name, tail_index=1 + seen), half_cauchy(median))


@dataclass(frozen=True, eq=False)
class Joined(Share):
    """Several shares side by side, which are independent in the prior."""

    shares: tuple[Share, ...]

    def __call__(self, free: Array) -> Any:
        return [share(free[:, own]) for share, own in self._places]

    @cached_property
    def scalars(self) -> tuple[Scale, ...]:  # type: ignore[override]
        return tuple(scalar for share in self.shares for scalar in share.scalars)

    @property
    def variables(self) -> tuple[Variable, ...]:
        return tuple(variable for share in self.shares for variable in share.variables)

    @property
    def is_separable(self) -> bool:
        return all(share.is_separable for share in self.shares)

    @property
    def tilts(self) -> Array:
        return np.asarray(linalg.block_diag(np.empty((0, 0)), *(s.tilts for s in self.shares)))

    def values(self, free: Array) -> Array:
        return np.hstack([share.values(free[:, own]) for share, own in self._places])

    def free(self, theta: Array) -> Array:
        return np.hstack([share.free(theta[:, own]) for share, own in self._places])

    def log_prior(self, free: Array) -> Array:
        each = (share.log_prior(free[:, own]) for share, own in self._places if share.scalars)
        return sum(each, np.zeros(len(free)))

    def log_jacobian(self, free: Array) -> Array:
        return np.sum([share.log_jacobian(free[:, own]) for share, own in self._places], axis=0)

    def start(self, log_sizes: Array) -> Array:
        return np.hstack([share.start(log_sizes) for share in self.shares])

    def draw(self, count: int, rng: Generator) -> Array:
        return np.hstack([share.draw(count, rng) for share in self.shares])

    @cached_property
    def _places(self) -> list[tuple[Share, slice]]:
        ends = pairwise([0, *accumulate(len(share.scalars) for share in self.shares)])
        return [(share, slice(*own)) for share, own in zip(self.shares, ends, strict=True)]
