"""The two parts of every posterior: p(x, θ | data) = p(x | θ, data) p(θ | data).

x is Gaussian given θ, which may be a noise sd, a prior sd, or the weights of a noise formula. A
`Conditional` is the model, and does the algebra. `Nodes` do the integral over θ. Any of the one
goes with any of the other. Arrays of θ are (K, S): K points of S values.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Protocol

import numpy as np
from numpy.typing import ArrayLike

from truepost.arrays import Array
from truepost.posterior.gaussians import Gaussians
from truepost.posterior.scale import Chart, LogDensity, Scale

type Method = Literal["closed form", "quadrature", "importance sampling", "given draws"]

# A moment that owes more than this share to the far tail is still growing there: it is infinite.
DIVERGENT_SHARE = 0.01


class Conditional(Protocol):
    """A model as `integrate` needs it: the density of θ, and the Gaussian of x given θ."""

    @property
    def chart(self) -> Chart:
        """The scalars of θ, and the coordinates in which they are integrated."""
        ...

    @property
    def work(self) -> float:
        """Roughly the nanoseconds that the density takes at one θ: counted, and never timed."""
        ...

    @property
    def node_work(self) -> float:
        """Roughly the nanoseconds that one node's Gaussian takes, with predictions from it."""
        ...

    def log_density(self, free: Array, /) -> Array:
        """The (K,) values of log p(data, θ) at points of the chart, with its Jacobian included.

        x is integrated out. The result is -inf wherever it is undefined, however far out that is.
        """
        ...

    def given(self, theta: Array, /) -> Gaussians:
        """The Gaussians p(x | θ, data) at (K, S) values of θ."""
        ...

    def starts(self) -> Array:
        """The (K, coordinates) points where the search for modes begins, the likeliest first."""
        ...


def no_gaussians(theta: Array) -> Gaussians:
    """The `given` of a model in which nothing is Gaussian, so that x is empty."""
    count = len(theta)
    return Gaussians.holding(np.empty((count, 0)), np.empty((count, 0, 0)))


@dataclass(frozen=True, eq=False)
class Assembled:
    """A `Conditional` that is put together from functions."""

    chart: Chart
    log_density: LogDensity
    starts: Callable[[], Array]
    given: Callable[[Array], Gaussians] = no_gaussians
    work: float = 100.0
    node_work: float = 100.0


@dataclass(frozen=True, eq=False)
class Nodes(ABC):
    """Weighted values of θ that stand for its posterior, and that posterior's own marginals.

    `nodes` has a row for each of K nodes and a column for each of the S `scalars`, and the
    `weights` add up to 1. `error` is the estimated error of a posterior mean, in posterior sds.

    `effective_size` says how many independent draws of θ they are worth to the check. It is inf if
    they are exact, and 0 for a sampler's own draws, which cannot judge that sampler.
    """

    method: Method
    scalars: tuple[Scale, ...]
    nodes: Array
    weights: Array
    error: float
    effective_size: float

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(scalar.name for scalar in self.scalars)

    @property
    @abstractmethod
    def mode(self) -> Array:
        """The S values of the most probable θ or, where that is not known, the most typical."""

    @cached_property
    def far_weights(self) -> Array:
        """The weights of the nodes so far out in a tail that they show a moment to be infinite."""
        return np.zeros_like(self.weights)

    def expect(self, values: Array) -> Array:
        """The mean of a (K, ...) function of the nodes: ±inf, or NaN, where it does not exist."""

        def of_one_sign(part: Array) -> Array:
            far = np.tensordot(self.far_weights, part, 1)
            return np.where(far > limit, np.inf, np.tensordot(self.weights, part, 1))

        if not self.far_weights.any():
            return np.tensordot(self.weights, values, 1)
        limit = DIVERGENT_SHARE * np.tensordot(self.weights, np.abs(values), 1)
        with np.errstate(invalid="ignore"):
            return of_one_sign(np.maximum(values, 0)) - of_one_sign(np.maximum(-values, 0))

    def graininess(self, means: Array, variances: Array) -> Array:
        """The (S, P) errors that the nodes' spacing leaves in the CDFs of P Gaussian mixtures."""
        return np.zeros((len(self.scalars), means.shape[1]))

    @abstractmethod
    def cdf(self, name: str, values: ArrayLike) -> Array:
        """Evaluate the marginal CDF of one scalar."""

    @abstractmethod
    def quantile(self, name: str, probabilities: ArrayLike) -> Array:
        """Find the marginal quantiles of one scalar."""

    def density(self, name: str, values: ArrayLike) -> Array:
        """Evaluate the marginal density of one scalar, inside its support."""
        raise ValueError(f"{name} is known only by its draws, so it has no density here.")

    def to_uniform(self, theta: Array) -> Array:
        """Score draws of θ by any functions of it that are known to be uniform, one to a column."""
        return theta[:, :0]

    def from_uniform(self, uniform: Array) -> Array:
        """Turn (K, S) independent uniforms into K draws of θ. By default, those are nodes."""
        return self.nodes[drawn_by(self.weights, uniform)]


def drawn_by(weights: Array, uniform: Array) -> np.ndarray:
    """Draw positions with these weights, by the first column of (K, any) uniforms if it has one."""
    return np.searchsorted(np.cumsum(weights)[:-1], uniform[:, :1].sum(axis=1))
