"""The two parts of every posterior: p(x, θ | data) = p(x | θ, data) p(θ | data).

x is Gaussian given θ, which may be a noise sd, a prior sd, or the weights of a noise formula. A
`Conditional` is the model, and does the algebra. `Nodes` do the integral over θ. Any of the one
goes with any of the other. Arrays of θ are (K, S): K points of S values.
"""

from typing import Literal, Protocol

import numpy as np
from numpy.typing import ArrayLike

from truepost.arrays import Array
from truepost.posterior.gaussians import Gaussians
from truepost.posterior.scale import Scale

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
    def log_density(self, theta: Array, /) -> Array:
        """log p(θ, data) with x integrated out, (K,), up to a constant."""
        ...

    def given(self, theta: Array, /) -> Gaussians:
        """p(x | θ, data)"""
        ...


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
        """(K, S)"""
        ...

    @property
    def weights(self) -> Array:
        """(K,), with a sum of 1."""
        ...

    @property
    def far_weights(self) -> Array:
        """The weights of the nodes so far out in a tail that they show a moment to be infinite."""
        ...

    @property
    def mode(self) -> Array:
        """The most probable, or else the most typical, θ, (S,)."""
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
        """(S, P): the error that the nodes' spacing leaves in the CDFs of P Gaussian mixtures."""
        ...

    def cdf(self, name: str, values: ArrayLike) -> Array: ...

    def density(self, name: str, values: ArrayLike) -> Array: ...

    def quantile(self, name: str, probabilities: ArrayLike) -> Array: ...

    def to_uniform(self, theta: Array) -> Array:
        """Functions of θ that are each uniform. Where the nodes are exact, they are independent."""
        ...

    def from_uniform(self, uniform: Array) -> Array:
        """Draws of θ, from as many independent uniforms."""
        ...
