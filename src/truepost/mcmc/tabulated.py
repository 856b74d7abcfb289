"""A spline through a density of a few values, which NUTS can ask far more cheaply than the density.

A density is quick for many points at once, but NUTS asks for one at a time. The table shares
nothing with the integral that the draws are checked against.
"""

import numpy as np
from scipy.interpolate import NdBSpline, make_interp_spline

from truepost.arrays import Array
from truepost.posterior.scale import LogDensity

# The table reaches this many sds each way, with these numbers of points by the number of values.
_REACH, _POINTS_AN_AXIS, _DEGREE = 6.0, {1: 193, 2: 97, 3: 49, 4: 25}, 5
# A table may take about this many nanoseconds.
_MOST_WORK = 2e9
# An error in the log density moves a mean by at most as many sds. This is checked at fresh points.
_LARGEST_ERROR, _TRIED = 1e-3, 2000


def tabulated(log_density: LogDensity, size: int, work: float) -> LogDensity:
    """Stand in for a nearly standard normal density, unless that would be slow or inaccurate.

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
