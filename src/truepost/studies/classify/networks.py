"""Binary classifiers in NumPy, with the lecture's prior.

    w ~ N(0, α⁻¹I)
    y ~ Bernoulli(sigmoid(f(x, w)))

f is the logit. Here w is always one flat (P,) vector, x is (N, inputs), and y is (N,) of 0 and 1.
The scripts in models/ write the same two models in PyMC.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import special

from truepost.arrays import Array

# From r, (N,), to the gradient of Σ rₙ f(xₙ, w) in w.
type Backward = Callable[[Array], Array]


class Network(Protocol):
    @property
    def size(self) -> int:
        """P, the number of weights."""
        ...

    def forward(self, w: Array, x: Array) -> tuple[Array, Backward]:
        """The (N,) logits, and their backward pass."""
        ...

    def jacobian(self, w: Array, x: Array) -> Array:
        """∂f/∂w, (N, P)."""
        ...


@dataclass(frozen=True)
class Logistic:
    """f = w₀ + w₁x₁ + w₂x₂ + …"""

    inputs: int

    @property
    def size(self) -> int:
        return 1 + self.inputs

    def forward(self, w: Array, x: Array) -> tuple[Array, Backward]:
        return w[0] + x @ w[1:], lambda r: np.append(r.sum(), r @ x)

    def jacobian(self, w: Array, x: Array) -> Array:
        return np.column_stack([np.ones(len(x)), x])


@dataclass(frozen=True)
class TanhNetwork:
    """f = tanh(xA + b)·v + c, and w holds A by rows, then b, v and c."""

    inputs: int
    hidden: int

    @property
    def size(self) -> int:
        return (self.inputs + 2) * self.hidden + 1

    @property
    def outgoing(self) -> slice:
        """Where v is in w."""
        return slice(-1 - self.hidden, -1)

    def forward(self, w: Array, x: Array) -> tuple[Array, Backward]:
        padded, h = self._layers(w, x)
        v = w[self.outgoing]

        def backward(r: Array) -> Array:
            first = (padded.T * r) @ (1 - h * h) * v
            return np.concatenate([first.ravel(), r @ h, [r.sum()]])

        return h @ v + w[-1], backward

    def jacobian(self, w: Array, x: Array) -> Array:
        padded, h = self._layers(w, x)
        first = np.einsum("ni,nj->nij", padded, (1 - h * h) * w[self.outgoing])
        return np.column_stack([first.reshape(len(x), -1), h, np.ones(len(x))])

    def _layers(self, w: Array, x: Array) -> tuple[Array, Array]:
        """x with a column of ones for b, and the hidden units."""
        padded = np.ones((len(x), self.inputs + 1))
        padded[:, :-1] = x
        return padded, np.tanh(padded @ w[: self.outgoing.start].reshape(-1, self.hidden))


@dataclass(frozen=True, eq=False)
class Joint:
    """p(y, w | x), which is the posterior of w up to a constant."""

    network: Network
    x: Array
    y: Array
    prior_precision: float

    def log_likelihood(self, w: Array) -> tuple[float, Array]:
        """Its value and its gradient."""
        f, backward = self.network.forward(w, self.x)
        return float(self.y @ f - np.logaddexp(0, f).sum()), backward(self.y - special.expit(f))

    def log_density(self, w: Array) -> tuple[float, Array]:
        """Its value, with every constant, and its gradient."""
        (value, gradient), alpha = self.log_likelihood(w), self.prior_precision
        prior = (len(w) * np.log(alpha / (2 * np.pi)) - alpha * (w @ w)) / 2
        return value + float(prior), gradient - alpha * w

    def curvature(self, w: Array) -> Array:
        """αI + Jᵀ diag(p(1 − p)) J: the Gauss-Newton form of minus the Hessian of the log density.

        It leaves out Σ (p − y) ∂²f/∂w², which is 0 for logistic regression.
        """
        p = special.expit(self.network.forward(w, self.x)[0])
        root = np.sqrt(p * (1 - p))[:, None] * self.network.jacobian(w, self.x)
        return self.prior_precision * np.eye(len(w)) + root.T @ root


def logits(network: Network, weights: Array, x: Array) -> Array:
    """(..., N) for (..., P) weights."""
    return np.apply_along_axis(lambda w: network.forward(w, x)[0], -1, weights)
