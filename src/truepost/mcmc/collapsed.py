"""The fast sampler: NUTS on θ alone, whose density has everything Gaussian integrated out.

That leaves no funnel, however small an sd may be. The gradient is by differences, which can only
cost a little speed: each step is accepted by the density itself.
"""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from scipy import special
from scipy.interpolate import NdBSpline, make_interp_spline

from truepost.arrays import Array
from truepost.mcmc.nuts import sample_density
from truepost.mcmc.run import Run
from truepost.posterior.scale import LogDensity

_STEP = 1e-5
# The log of an sd that may be 0 has a wall on one side, where a long step would diverge.
_TARGET_ACCEPT = 0.9
_SCORES = np.linspace(-2.5, 2.5, 11)
# A table reaches this many sds each way, with these numbers of points by the number of values.
_REACH, _POINTS_AN_AXIS, _DEGREE = 6.0, {1: 193, 2: 97, 3: 49, 4: 25}, 5
# A table may take about this many nanoseconds.
_MOST_WORK = 2e9
# An error in the log density moves a mean by at most as many sds. This is checked at fresh points.
_LARGEST_ERROR, _TRIED = 1e-3, 2000


class Target:
    """A density of (K, S) values, in coordinates where some `rough` draws are nearly normal.

    Those only save steps. With u = root · point, a value is centre + slope · u + bend · √(4 + u²),
    which can be skewed. `work` is the nanoseconds that the density takes at one point.
    """

    def __init__(self, of_values: LogDensity, work: float, rough: Array) -> None:
        curves = np.column_stack([np.ones_like(_SCORES), _SCORES, np.hypot(2, _SCORES)])
        quantiles = np.quantile(rough, special.ndtr(_SCORES), axis=0)
        self.centre, self.slope, bend = np.linalg.lstsq(curves, quantiles)[0]
        self.bend, self.of_values = np.clip(bend, -0.9 * self.slope, 0.9 * self.slope), of_values
        scores = special.ndtri((rough.argsort(axis=0).argsort(axis=0) + 0.5) / len(rough))
        self.root = np.linalg.cholesky(scores.T @ scores / len(rough) + 1e-6 * np.eye(len(bend)))
        self.log_density = tabulated(self._exactly, len(bend), work)

    def values(self, points: Array) -> tuple[Array, Array]:
        """Give the values at these points, and the log Jacobian up to a constant."""
        u = points @ self.root.T
        curve = np.hypot(2, u)
        jacobian = np.log(self.slope + self.bend * u / curve).sum(axis=-1)
        return self.centre + self.slope * u + self.bend * curve, jacobian

    def _exactly(self, points: Array) -> Array:
        values, jacobian = self.values(points)
        return self.of_values(values) + jacobian


def sample_collapsed(targets: Sequence[Target], run: Run) -> tuple[list[Array], xr.Dataset]:
    """Sample independent targets of one size together.

    It gives each one's (chain × draw, S) draws, and the sampler's statistics.
    """
    size = len(targets[0].root)
    nudges = _STEP * np.eye(size + 1, size, -1)

    def with_gradient(point: Array) -> tuple[float, Array]:
        total, gradient = 0.0, np.empty((len(targets), size))
        for k, own in enumerate(point.reshape(-1, size)):
            heights = targets[k].log_density(own + nudges)
            if not np.isfinite(heights.sum()):
                return -np.inf, np.zeros(len(point))
            total, gradient[k] = total + heights[0], (heights[1:] - heights[0]) / _STEP
        return float(total), gradient.ravel()

    points, stats = sample_density(with_gradient, len(targets) * size, run, _TARGET_ACCEPT)
    each = zip(targets, np.hsplit(points, len(targets)), strict=True)
    return [target.values(own)[0] for target, own in each], stats


def tabulated(log_density: LogDensity, size: int, work: float) -> LogDensity:
    """Stand in for a nearly standard normal density, unless that would be slow or inaccurate.

    A density is quick for many points at once, but NUTS asks for one at a time, so a spline through
    a table is far cheaper. It shares nothing with the integral that the draws are checked against.
    `work` is the nanoseconds that one point takes. Beyond the table, the density itself answers.
    """
    count = _POINTS_AN_AXIS.get(size)
    if count is None or count**size * work > _MOST_WORK:
        return log_density
    axis = np.linspace(-_REACH, _REACH, count)
    grid = np.stack(np.meshgrid(*[axis] * size, indexing="ij"), axis=-1)
    table = log_density(grid.reshape(-1, size)).reshape(grid.shape[:-1])
    if not np.isfinite(table).all():
        return log_density
    knots = make_interp_spline(axis, axis, _DEGREE).t
    for _ in range(size):  # Each axis in turn comes first, and goes from values to coefficients.
        table = np.moveaxis(make_interp_spline(axis, table, _DEGREE).c, 0, -1)
    spline = NdBSpline((knots,) * size, table, _DEGREE)

    def stand_in(points: Array) -> Array:
        return spline(points) if np.abs(points).max() < _REACH else log_density(points)

    tried = np.random.default_rng(0).standard_normal((_TRIED, size))
    is_accurate = np.abs(spline(tried) - log_density(tried)).max() < _LARGEST_ERROR
    return stand_in if is_accurate else log_density
