"""A few of many weighted points, reweighted so that they keep the mean and variance of them all.

Each node of a posterior holds a covariance matrix, so there is room for only some hundreds. A
smooth function of θ is nearly quadratic, and so loses far less by this than by plain resampling
(calibration: Deville and Särndal, 1992).
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, special

from truepost.arrays import Array
from truepost.integrate.sampled import moments
from truepost.posterior.cubature import Rule
from truepost.posterior.gaussians import Gaussians

_NODES_A_MOMENT, _MOST_STEPS = 5, 50


@dataclass(frozen=True, eq=False)
class Thinned:
    """The nodes' positions among the points, their weights, and the functions that they keep.

    If every point is a node, then nothing is lost and `kept` is None.
    """

    chosen: np.ndarray
    weights: Array
    kept: Array | None = None

    def fewest(self) -> Array:
        """Find weights that keep the same functions, and are 0 at as many nodes as that allows."""
        if self.kept is None:
            return self.weights
        rule = Rule(np.arange(len(self.weights)), self.weights).shortened(self.kept)
        return np.bincount(rule.nodes, rule.weights, len(self.weights))

    def error(self, gaussians: Gaussians, weights: Array, size: float) -> float:
        """Find the largest error of a mean, in sds, where the points are worth `size` draws.

        Thinning adds none to θ's. To x's it adds the part that the kept functions do not explain.
        """
        means = gaussians.means - weights @ gaussians.means
        variances, spread = weights @ means**2 / size, gaussians.spread(weights, weights)
        if self.kept is not None:
            root, count = np.sqrt(self.weights)[:, None], len(self.weights)
            span = np.linalg.qr(root * np.column_stack([np.ones(count), self.kept]))[0]
            left = root * means - span @ (span.T @ (root * means))
            variances += (weights**2 / self.weights) @ left**2 * count / (count - span.shape[1])
        return float(np.sqrt((variances[spread > 0] / spread[spread > 0]).max(initial=1 / size)))


def nodes_for_covariances(size: int) -> int:
    """Say how many nodes it takes to keep the means and all the covariances of so many values."""
    return _NODES_A_MOMENT * size * (size + 3) // 2


def thin(
    points: Array, others: Array, weights: Array, count: int, rng: np.random.Generator
) -> Thinned | None:
    """Choose about `count` nodes, or give None if no weights on them have the right moments.

    They keep the points' means and variances, their covariances if there are nodes enough, and the
    means of the (K, any) `others`.
    """
    if count >= len(weights):
        return Thinned(np.arange(len(weights)), weights)
    size = points.shape[1]
    count = max(count, _NODES_A_MOMENT * (2 * size + others.shape[1]))
    # Choosing by the square root of the weight leaves some light nodes in the tails.
    chances = np.sqrt(weights) / np.sqrt(weights).sum()
    picks = np.searchsorted(np.cumsum(chances)[:-1], (np.arange(count) + rng.random()) / count)
    chosen, times = np.unique(picks, return_counts=True)

    mean, root = moments(points, weights)
    offsets = points[chosen] - mean
    white = np.linalg.solve(root, offsets.T).T
    if nodes_for_covariances(size) <= count:
        i, j = np.triu_indices(size)
        quadratic = white[:, i] * white[:, j] - (i == j)
    else:
        quadratic = offsets**2 / np.square(root).sum(axis=1) - 1
    others = others[:, np.ptp(others, axis=0) > 1e-9 * np.abs(others).max(axis=0)]
    others = others - weights @ others
    others = others[chosen] / np.sqrt(weights @ others**2)
    kept = linalg.orth(np.hstack([white, quadratic, others]), rcond=1e-6)
    tilted = _tilted(np.log(times * chances[chosen]), kept)
    return None if tilted is None else Thinned(chosen, tilted, kept)


def _tilted(log_weights: Array, functions: Array) -> Array | None:
    """Find the nearest weights, in relative entropy, under which the functions average 0."""
    for _ in range(_MOST_STEPS):
        weights = special.softmax(log_weights)
        means = weights @ functions
        if np.abs(means).max() < 1e-13:
            return weights
        covariance = (functions.T * weights) @ functions - np.outer(means, means)
        change = functions @ np.linalg.lstsq(covariance, means)[0]
        log_weights = log_weights - change / max(1, -change.min())  # Newton's step, damped
    return None
