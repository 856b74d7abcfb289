"""Mixtures of one-dimensional Gaussians: the marginal of anything linear in the weights."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from truepost.arrays import EPSILON, Array, blocks

_MOST_STEPS = 200


@dataclass(frozen=True, eq=False)
class Mixture:
    """P mixtures of K Gaussians each, which all have the same K weights.

    The means and variances are (K, P), and the values that the methods take are (..., P).
    """

    weights: Array
    means: Array
    variances: Array

    def __getitem__(self, columns: slice | list[int] | np.ndarray) -> "Mixture":
        return Mixture(self.weights, self.means[:, columns], self.variances[:, columns])

    def cdf(self, values: Array) -> Array:
        return self.weights @ self.cdf_terms(values)

    def cdf_terms(self, values: Array) -> Array:
        """Give each component's own CDF at these values, as a (..., K, P) array."""
        return special.ndtr(self._standardise(values))

    def log_density(self, values: Array) -> Array:
        return np.asarray(special.logsumexp(self.log_terms(values), axis=-2))

    def log_terms(self, values: Array) -> Array:
        """Give the log of each component's part in the density, as a (..., K, P) array."""
        log_normal = -0.5 * (self._standardise(values) ** 2 + np.log(2 * np.pi * self.variances))
        return log_normal + np.log(self.weights)[:, None]

    def central_moment(self, order: int) -> Array:
        """Give E[(x − mean)^order], from each component's moments about the common mean."""
        result = np.empty(self.means.shape[1])
        for some in blocks(len(result), len(self.weights)):
            offset = self.means[:, some] - self.weights @ self.means[:, some]
            previous, moment = np.zeros_like(offset), np.ones_like(offset)
            for n in range(order):
                previous, moment = moment, offset * moment + n * self.variances[:, some] * previous
            result[some] = self.weights @ moment
        return result

    def quantile(self, probability: float) -> Array:
        """Find the quantiles by Newton's method on the CDF's nearly linear normal score."""
        if probability > 0.5:  # The lower tail keeps its digits.
            return -Mixture(self.weights, -self.means, self.variances).quantile(1 - probability)
        target = special.ndtri(probability)
        sds = np.sqrt(self.variances)
        each = self.means + sds * target
        low, high = each.min(axis=0), each.max(axis=0)
        value = each[np.argmax(self.weights)].copy()
        if (are_points := ~sds.any(axis=0) & (low < high)).any():
            points = each[:, are_points]
            value[are_points] = quantiles_of_points(self.weights, points, probability)[0]
        todo = np.flatnonzero((low < high) & ~are_points)
        for _ in range(_MOST_STEPS):
            if not todo.size:
                return value
            now = value[todo]
            z = (now - self.means[:, todo]) / sds[:, todo]
            score = special.ndtri(self.weights @ special.ndtr(z))
            low[todo] = np.where(score < target, now, low[todo])
            high[todo] = np.where(score < target, high[todo], now)
            with np.errstate(all="ignore"):
                slope = self.weights @ (np.exp(0.5 * (score**2 - z**2)) / sds[:, todo])
                newton = now - (score - target) / slope
            inside = (low[todo] <= newton) & (newton <= high[todo])
            value[todo] = np.where(inside, newton, (low[todo] + high[todo]) / 2)
            # Newton's step squares the error, so the step just taken leaves about 1e-14.
            settled = inside & (np.abs(score - target) < 1e-7)
            todo = todo[~(settled | (np.abs(value[todo] - now) <= 2 * EPSILON * np.abs(now)))]
        raise ArithmeticError(f"The {probability} quantile of a mixture did not converge.")

    def smoothed(self) -> "Mixture":
        """Widen components that have no variance, by Silverman's rule, to draw a density."""
        width = self.central_moment(2) * (self.weights @ self.weights) ** 0.4
        return replace(self, variances=np.where(self.variances > 0, self.variances, width))

    def _standardise(self, values: Array) -> Array:
        return (values[..., None, :] - self.means) / np.sqrt(self.variances)


def quantiles_of_points(weights: Array, points: Array, probabilities: ArrayLike) -> Array:
    """Give the (probabilities, P) quantiles of the columns of (K, P) weighted points."""
    order = np.argsort(np.ascontiguousarray(points.T), axis=1)
    below, columns = np.cumsum(weights[order], axis=1)[:, :-1], np.arange(len(order))
    places = [(below < p).sum(axis=1) for p in np.ravel(probabilities)]
    return points[order[columns, places], columns]
