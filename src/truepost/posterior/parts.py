"""The two parts of every posterior: p(x, θ | data) = p(x | θ, data) p(θ | data).

x is Gaussian given θ, which may be a noise sd, a prior sd, or the weights of a noise formula. A
`Conditional` is the model, and does the algebra. `Nodes` do the integral over θ. Any of the one
goes with any of the other. Arrays of θ are (K, S): K points of S values.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from truepost.arrays import Array
from truepost.posterior.gaussians import Gaussians
from truepost.posterior.scale import Chart, Intervals, LogDensity, Scale, on_free_values

type Method = Literal["closed form", "quadrature", "importance sampling", "given draws"]

# A moment that owes more than this share to the far tail is still growing there: it is infinite.
DIVERGENT_SHARE = 0.01


def expectation(weights: Array, far_weights: Array, values: Array) -> Array:
    """The mean of (K, ...) values: ±inf, or NaN, where it does not exist."""

    def one_sign(part: Array) -> Array:
        total, far = np.tensordot(weights, part, 1), np.tensordot(far_weights, part, 1)
        return np.where(far > DIVERGENT_SHARE * size, np.inf, total)

    if not far_weights.any():
        return np.tensordot(weights, values, 1)
    size = np.tensordot(weights, np.abs(values), 1)
    with np.errstate(invalid="ignore"):
        return one_sign(np.maximum(values, 0)) - one_sign(np.maximum(-values, 0))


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

    @classmethod
    def on_intervals(
        cls,
        scalars: Sequence[Scale],
        log_density: LogDensity,
        starts: ArrayLike,
        given: Callable[[Array], Gaussians] = no_gaussians,
    ) -> Self:
        """Assemble it from a density and (K, S) starts that are in terms of θ itself."""
        chart, theta = Intervals(tuple(scalars)), np.asarray(starts, dtype=float)
        return cls(chart, on_free_values(log_density, scalars), partial(chart.free, theta), given)


class Nodes(Protocol):
    """Weighted values of θ that stand for its posterior, and that posterior's own marginals."""

    @property
    def method(self) -> Method: ...

    @property
    def scalars(self) -> tuple[Scale, ...]: ...

    @property
    def names(self) -> tuple[str, ...]: ...

    @property
    def nodes(self) -> Array:
        """The values of θ, with a row for each of K nodes and a column for each of S scalars."""
        ...

    @property
    def weights(self) -> Array:
        """The nodes' (K,) weights, which add up to 1."""
        ...

    @property
    def far_weights(self) -> Array:
        """The weights of the nodes so far out in a tail that they show a moment to be infinite."""
        ...

    @property
    def mode(self) -> Array:
        """The S values of the most probable θ or, where that is not known, the most typical."""
        ...

    @property
    def error(self) -> float:
        """The estimated error of a posterior mean, in posterior sds."""
        ...

    @property
    def effective_size(self) -> float:
        """How many independent draws of θ it is worth to the check: inf if it is exact.

        A sampler's own draws are worth 0, since they cannot judge that sampler.
        """
        ...

    def expect(self, values: Array) -> Array:
        """The mean of a (K, ...) function of the nodes: ±inf, or NaN, where it does not exist."""
        ...

    def graininess(self, means: Array, variances: Array) -> Array:
        """The (S, P) errors that the nodes' spacing leaves in the CDFs of P Gaussian mixtures."""
        ...

    def cdf(self, name: str, values: ArrayLike) -> Array: ...

    def density(self, name: str, values: ArrayLike) -> Array: ...

    def quantile(self, name: str, probabilities: ArrayLike) -> Array: ...

    def to_uniform(self, theta: Array) -> Array:
        """Functions of θ that are each uniform. Where the nodes are exact, they are independent."""
        ...

    def from_uniform(self, uniform: Array) -> Array:
        """Turn (K, S) independent uniforms into K draws of θ."""
        ...
