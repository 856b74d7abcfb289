"""Bayesian R² (Gelman, Goodrich, Gabry and Vehtari, 2019), from the summary of the rows.

    R²(w) = Var(Φw) / (Var(Φw) + Var(y − Φw)),

with both variances over the fitted rows, under their weights. It reads no σ, so it means the same
whether the noise is given, learned or varying. It is not linear in w, so its moments are taken
over a fixed set of scrambled Sobol points.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from truepost.analytic.solution import Solution
from truepost.analytic.state import State
from truepost.arrays import Array, blocks
from truepost.posterior import Posterior

_POINTS = 2**13


@dataclass(frozen=True)
class RSquared:
    """The posterior mean and sd: numbers, or with several responses an array of them."""

    mean: Any
    sd: Any


def r_squared(state: State, solutions: Sequence[Solution]) -> RSquared:
    size, centred, each = len(state.features.names), state.summary.centred, []
    for name, solution, y in zip(
        state.features.responses, solutions, centred[:, size:].T, strict=True
    ):
        if state.summary.rows < 2 or not y.any():
            raise ValueError(f"{name} does not vary over the fitted rows, so it has no R².")
        each.append(_shares(solution.posterior, centred[:, :size], y))
    mean, sd = np.mean(each, axis=1), np.std(each, axis=1)
    return RSquared(mean, sd) if len(each) > 1 else RSquared(float(mean[0]), float(sd[0]))


def _shares(posterior: Posterior, design: Array, y: Array) -> Array:
    """Work out R² at each Sobol point, whose coordinates pick a node and then the weights."""
    from scipy.stats import qmc  # slow to import

    scales, size, shares = posterior.scales, posterior.at_nodes.normals, []
    points = qmc.Sobol(1 + size, rng=np.random.default_rng(0)).random(_POINTS) + 2.0**-31
    nodes = np.searchsorted(np.cumsum(scales.weights)[:-1], points[:, 0])
    for part in blocks(_POINTS, size):
        gaussians = posterior.at_nodes.take(nodes[part])
        fitted = gaussians.colour(special.ndtri(points[part, 1:])) @ design.T
        explained, left = np.square(fitted).sum(axis=1), np.square(y - fitted).sum(axis=1)
        shares.append(explained / (explained + left))
    return np.concatenate(shares)
