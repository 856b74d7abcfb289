"""A part's share of θ: some scalars, their prior, and what the algebra makes of them.

Every method takes K points at once. `free` values are coordinates that range over the whole real
line, and `theta` holds the scalars as a user sees them.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from scipy import linalg

from truepost.arrays import Array
from truepost.posterior import Variable
from truepost.posterior.scale import Scale, constrained, unconstrained


class Share(ABC):
    """The scalars that one part learns, with their prior and the coordinates of their integral.

    Unless a share says otherwise, each scalar has a coordinate of its own, such as its log.
    """

    @abstractmethod
    def __call__(self, free: Array) -> Any:
        """Give what the algebra needs at each point, such as an sd or the root of a covariance."""

    @property
    def scalars(self) -> tuple[Scale, ...]:
        """The name and the support of each scalar that is learned."""
        return ()

    @property
    def variables(self) -> tuple[Variable, ...]:
        """The scalars, as the variables of a trace hold them."""
        return tuple(Variable(each.name) for each in self.scalars)

    @property
    def is_separable(self) -> bool:
        """Whether each scalar has its own coordinate, as a lattice requires."""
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
        """The log of the prior density of the coordinates."""
        return np.zeros(len(free))

    def log_jacobian(self, free: Array) -> Array:
        """Give what must be taken from `log_prior` to leave the density of θ itself."""
        each = (scalar.log_jacobian(x) for scalar, x in zip(self.scalars, free.T, strict=True))
        return sum(each, np.zeros(len(free)))

    def start(self, log_sizes: Array) -> Array:
        """The points where every sd is exp(`log_sizes`) times the unit of its prior."""
        return np.empty((len(log_sizes), 0))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Draw the coordinates of `count` points from the prior."""
        return np.empty((count, 0))


@dataclass(frozen=True)
class KnownSd(Share):
    """An sd that is not learned. It is infinite for a flat prior."""

    sd: float

    def __call__(self, free: Array) -> Array:
        return np.full(len(free), self.sd)


@dataclass(frozen=True)
class _LearnedSd(Share):
    name: str
    unit: float

    def __call__(self, free: Array) -> Array:
        return np.exp(free[:, 0])

    def start(self, log_sizes: Array) -> Array:
        return np.log(self.unit) + log_sizes[:, None]


@dataclass(frozen=True)
class ExponentialSd(_LearnedSd):
    """An sd whose prior is Exponential, with the mean `unit`."""

    @property
    def scalars(self) -> tuple[Scale, ...]:
        return (Scale(self.name, light_tailed=True),)

    def log_prior(self, free: Array) -> Array:
        log_size = free[:, 0] - np.log(self.unit)
        return log_size - np.exp(log_size)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return self.start(np.log(rng.standard_exponential(count)))


@dataclass(frozen=True)
class HalfCauchySd(_LearnedSd):
    """An sd whose prior is half-Cauchy, with the median `unit`.

    Its posterior's tail is as heavy as the prior's, less one power for each direction of its
    weights that the rows have `seen`.
    """

    seen: int

    @property
    def scalars(self) -> tuple[Scale, ...]:
        return (Scale(self.name, tail_index=1 + self.seen),)

    def log_prior(self, free: Array) -> Array:
        log_size = free[:, 0] - np.log(self.unit)
        return np.log(2 / np.pi) - np.logaddexp(log_size, -log_size)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return self.start(np.log(np.abs(rng.standard_cauchy(count))))


@dataclass(frozen=True)
class InverseSquareShape(Share):
    """A negative binomial's shape k, where 1/√k is Exponential(1).

    Where the rows may be Poisson's, k keeps the prior's tail, and has no mean.
    """

    name: str

    def __call__(self, free: Array) -> Array:
        return np.exp(free[:, 0])

    @property
    def scalars(self) -> tuple[Scale, ...]:
        return (Scale(self.name),)

    def log_prior(self, free: Array) -> Array:
        return -free[:, 0] / 2 - np.exp(-free[:, 0] / 2) - np.log(2)

    def start(self, log_sizes: Array) -> Array:
        return np.ones((len(log_sizes), 1))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return -2 * np.log(rng.standard_exponential((count, 1)))


@dataclass(frozen=True)
class GammaFreedom(Share):
    """Student's ν, whose prior is Gamma(2, rate 0.1) (Juárez and Steel, 2010)."""

    name: str

    def __call__(self, free: Array) -> Array:
        return np.exp(free[:, 0])

    @property
    def scalars(self) -> tuple[Scale, ...]:
        return (Scale(self.name, light_tailed=True),)

    def log_prior(self, free: Array) -> Array:
        log_size = free[:, 0] + np.log(0.1)
        return 2 * log_size - np.exp(log_size)

    def start(self, log_sizes: Array) -> Array:
        """The smaller the scale, the more rows are outliers, and the heavier the tail must be."""
        return np.maximum(2 + log_sizes[:, None], -0.5)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return np.log(rng.gamma(2, 10, (count, 1)))


@dataclass(frozen=True, eq=False)
class Joined(Share):
    """Several shares side by side, which are independent in the prior."""

    shares: tuple[Share, ...]

    def __call__(self, free: Array) -> Any:
        return [share(free[:, own]) for share, own in self._places]

    @property
    def scalars(self) -> tuple[Scale, ...]:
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
        return np.hstack([free[:, :0], *(s.values(free[:, own]) for s, own in self._learned)])

    def free(self, theta: Array) -> Array:
        return np.hstack([theta[:, :0], *(s.free(theta[:, own]) for s, own in self._learned)])

    def log_prior(self, free: Array) -> Array:
        return sum((s.log_prior(free[:, own]) for s, own in self._learned), np.zeros(len(free)))

    def log_jacobian(self, free: Array) -> Array:
        return sum((s.log_jacobian(free[:, own]) for s, own in self._learned), np.zeros(len(free)))

    def start(self, log_sizes: Array) -> Array:
        return np.hstack([super().start(log_sizes), *(s.start(log_sizes) for s in self.shares)])

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return np.hstack([super().draw(count, rng), *(s.draw(count, rng) for s in self.shares)])

    @cached_property
    def _places(self) -> list[tuple[Share, slice]]:
        ends = pairwise([0, *accumulate(len(share.scalars) for share in self.shares)])
        return [(share, slice(*own)) for share, own in zip(self.shares, ends, strict=True)]

    @cached_property
    def _learned(self) -> list[tuple[Share, slice]]:
        return [(share, own) for share, own in self._places if share.scalars]
