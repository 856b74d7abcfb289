"""Stand-ins for a classifier's posterior: a point, a Gaussian, or a network with dropout."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy import linalg, optimize, stats

from truepost.arrays import Array
from truepost.studies.classify.networks import Joint, TanhNetwork

_LEARNING_RATE = 0.03


@dataclass(frozen=True, eq=False)
class Gaussian:
    """N(mean, root·rootᵀ) over the weights."""

    mean: Array
    root: Array

    @property
    def covariance(self) -> Array:
        return self.root @ self.root.T

    def log_density(self, weights: Array) -> Array:
        """At (draw, P) weights."""
        white = np.linalg.solve(self.root, (weights - self.mean).T)
        return stats.norm.logpdf(white).sum(axis=0) - np.linalg.slogdet(self.root).logabsdet

    def draws(self, count: int, rng: Generator) -> Array:
        return self.mean + rng.standard_normal((count, len(self.mean))) @ self.root.T


@dataclass(frozen=True, eq=False)
class Dropout:
    """`weights`, of which each one in `droppable` is 0 with probability `rate`."""

    weights: Array
    droppable: slice
    rate: float

    def masks(self, count: int, rng: Generator) -> Array:
        masks = np.ones((count, len(self.weights)))
        masks[:, self.droppable] = rng.random(masks[:, self.droppable].shape) >= self.rate
        return masks

    def draws(self, count: int, rng: Generator) -> Array:
        return self.weights * self.masks(count, rng)


def train_without_prior(joint: Joint, steps: int, rng: Generator) -> Array:
    """Climb the likelihood alone. It has no maximum if the classes can be separated."""
    return _climb(lambda w: joint.log_likelihood(w)[1], _start(joint, rng), steps)


def find_map(joint: Joint, rng: Generator) -> Array:
    """A mode of the posterior, by L-BFGS. A network has many."""

    def loss(w: Array) -> tuple[float, Array]:
        value, gradient = joint.log_density(w)
        return -value, -gradient

    options = {"ftol": 1e-12}
    found = optimize.minimize(
        loss, _start(joint, rng), jac=True, method="L-BFGS-B", options=options
    )
    if not found.success:
        warnings.warn(f"The search for a mode did not converge: {found.message}", stacklevel=2)
    return found.x


def laplace(joint: Joint, mode: Array) -> Gaussian:
    """The Gaussian at a mode, whose precision is the curvature there."""
    upper = linalg.cholesky(joint.curvature(mode))
    return Gaussian(mode, linalg.solve_triangular(upper, np.eye(len(mode))))


def advi(joint: Joint, steps: int, rng: Generator, *, full_rank: bool = False) -> Gaussian:
    """Climb the ELBO, E[log p(y, m + Lε)] + log det L, with one ε ~ N(0, I) a step.

    L is diagonal (mean-field) or lower triangular (full-rank), and its diagonal is kept as logs.
    """
    size = joint.network.size
    rows, columns = np.tril_indices(size) if full_rank else np.diag_indices(size)
    diagonal = rows == columns

    def unpack(parameters: Array) -> tuple[Array, Array]:
        mean, free = parameters[:size], parameters[size:]
        return mean, np.exp(free, out=free.copy(), where=diagonal)

    def gradient(parameters: Array) -> Array:
        (mean, entries), noise = unpack(parameters), rng.standard_normal(size)[columns]
        _, of_mean = joint.log_density(mean + np.bincount(rows, entries * noise))
        of_entries = of_mean[rows] * noise
        return np.append(of_mean, np.where(diagonal, of_entries * entries + 1, of_entries))

    start = np.append(_start(joint, rng), np.where(diagonal, np.log(0.1), 0))
    mean, entries = unpack(_climb(gradient, start, steps))
    root = np.zeros((size, size))
    root[rows, columns] = entries
    return Gaussian(mean, root)


def train_with_dropout(joint: Joint, rate: float, steps: int, rng: Generator) -> Dropout:
    """Climb E[log p(y, w ⊙ mask)], where a mask drops each hidden unit with probability `rate`.

    The prior acts as weight decay. One mask serves all the rows in a step, which has the same
    expectation as a mask for each row.
    """
    if not isinstance(joint.network, TanhNetwork):
        raise ValueError("Dropout needs hidden units: use a TanhNetwork.")
    start = Dropout(_start(joint, rng), joint.network.outgoing, rate)

    def gradient(w: Array) -> Array:
        (mask,) = start.masks(1, rng)
        return mask * joint.log_density(w * mask)[1]

    return Dropout(_climb(gradient, start.weights, steps), start.droppable, rate)


def _start(joint: Joint, rng: Generator) -> Array:
    """From smaller weights tanh is nearly linear, and dropout and ADVI can stall on a line."""
    return rng.standard_normal(joint.network.size)


def _climb(gradient: Callable[[Array], Array], start: Array, steps: int) -> Array:
    """Adam, with a rate that falls linearly to 0 so that a noisy gradient settles."""
    at, first, second = start.copy(), np.zeros_like(start), np.zeros_like(start)
    for step in range(1, steps + 1):
        slope = gradient(at)
        first += 0.1 * (slope - first)
        second += 0.001 * (slope * slope - second)
        rate = _LEARNING_RATE * (1 - step / (steps + 1)) / (1 - 0.9**step)
        at += rate * first / (np.sqrt(second / (1 - 0.999**step)) + 1e-8)
    return at
