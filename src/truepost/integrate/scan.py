"""Where to start the search for modes, for a density of up to three values that gives no hint.

A grid covers the prior and many orders of magnitude beyond it, and each of its peaks is climbed.
No search of a density that is known only at points can be sure to find a narrow spike.
"""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from truepost.arrays import Array
from truepost.integrate.modes import SWEEPS, separate_peaks
from truepost.posterior.scale import LogDensity, Scale, constrained, on_free_values

_MOST_POINTS = {1: 4000, 2: 15_000, 3: 30_000}
_MOST_PEAKS = 200


def find_starts(
    log_density: LogDensity, scales: Sequence[Scale], prior_draws: Sequence[Array], budget: int
) -> Array:
    """Points near the distinct modes, the highest first, from about `budget` evaluations."""
    density, size = on_free_values(log_density, scales), len(scales)
    points = int(np.clip(budget / 2, 9**size, _MOST_POINTS[size]) ** (1 / size))
    axes = [_axis(*pair, points) for pair in zip(scales, prior_draws, strict=True)]
    grid = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    heights = density(grid.reshape(-1, size)).reshape(grid.shape[:-1])

    around = ndimage.maximum_filter(heights, size=3, mode="nearest")
    peaks = np.argwhere((heights == around) & np.isfinite(heights))
    most = int(np.clip(budget / (4 * SWEEPS * size), 3, _MOST_PEAKS))
    peaks = peaks[np.argsort(-heights[tuple(peaks.T)], kind="stable")[:most]]
    if not len(peaks):
        return np.empty((0, size))
    steps = np.column_stack([np.gradient(axis)[peaks[:, i]] / 2 for i, axis in enumerate(axes)])
    return constrained(scales, separate_peaks(density, grid[tuple(peaks.T)], steps))


def _axis(scale: Scale, prior_draws: Array, points: int) -> Array:
    """Free values: half spread over the magnitudes, and half over the prior."""
    bounded = np.isfinite([scale.lower, scale.upper]).any()
    spread = np.linspace(-1, 1, points // 2)
    wide = 3 * np.sinh(2.7 * spread) if bounded else 0.1 * np.sinh(16 * spread)
    free = scale.free(prior_draws)
    free = free[np.isfinite(free)]
    count = points - len(spread)
    if len(free) < 2:
        return np.unique(np.concatenate([wide, np.linspace(-8, 8, count)]))
    low, high = np.quantile(free, [0.02, 0.98])
    margin = (high - low) / 2
    return np.unique(np.concatenate([wide, np.linspace(low - margin, high + margin, count)]))
