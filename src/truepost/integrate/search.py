"""The modes of a density of many values, from many starts that all climb at once.

The climb is by BFGS, on differences, so that it needs no gradient. A search can miss a mode whose
slopes no start lies on.
"""

from collections.abc import Callable

import numpy as np

from truepost.arrays import Array
from truepost.integrate.modes import distinct_peaks
from truepost.posterior.scale import LogDensity

_FEWEST_STARTS, _FIRST_STARTS, _MOST_STARTS = 8, 64, 1024
_USUAL_STEPS, _MOST_STEPS = 40, 150
_MULTIPLES = 4.0 ** np.array([2, 1, 0.5, 0, -0.5, -1, -2, -4, -7])
# Of the density's width along an axis.
_FINE_STEP = 0.003
# A peak whose rough mass lies this far below the heaviest, in logs, holds none.
_IRRELEVANT = 40.0


def search(
    log_density: LogDensity, draw_starts: Callable[[int], Array], size: int, budget: int
) -> tuple[Array, Array, int]:
    """The distinct peaks, the heaviest first; that one's widths; and the number of starts.

    A peak that only one start reached suggests others that none did, so the starts are then
    doubled, as far as a `budget` of evaluations allows.
    """
    affordable = budget // (_USUAL_STEPS * (2 * size + len(_MULTIPLES)))
    count = int(np.clip(affordable, _FEWEST_STARTS, _FIRST_STARTS))
    tops, heights, widths = np.empty((0, size)), np.empty(0), np.empty((0, size))
    while True:
        starts = draw_starts(4 * count)
        starts = starts[np.isfinite(log_density(starts))][:count]
        found = climb(log_density, starts)
        tops, heights, widths = map(
            np.concatenate, zip((tops, heights, widths), found, strict=True)
        )
        if not len(tops):
            return tops, np.ones(size), 0
        masses = heights + np.log(widths).sum(axis=1)
        heavy = np.flatnonzero(masses > masses.max() - _IRRELEVANT)
        peaks, arrivals = distinct_peaks(log_density, tops[heavy], heights[heavy])
        peaks, count = heavy[peaks][np.argsort(-masses[heavy[peaks]])], len(tops)
        if arrivals.min() > 1 or 2 * count > min(4 * affordable, _MOST_STARTS):
            return tops[peaks], widths[peaks[0]], count


@np.errstate(all="ignore")
def climb(log_density: LogDensity, starts: Array) -> tuple[Array, Array, Array]:
    """Where each of the (K, S) starts stops, its height there, and the widths along each axis."""
    at, height, size = starts.copy(), log_density(starts), starts.shape[1]
    _, widths = _slopes(log_density, at, height, np.full(at.shape, 1e-3))
    slope, widths = _slopes(log_density, at, height, widths)
    inverse = np.eye(size) * widths[:, None] ** 2
    active, stalls = np.arange(len(at)), np.zeros(len(at), dtype=int)
    for _ in range(_MOST_STEPS):
        if not len(active):
            break
        move = np.einsum("kij,kj->ki", inverse[active], slope[active])
        # Far from a peak its curvature is no guide to how long a step may be.
        move /= np.maximum(1, np.abs(move / (3 + np.abs(at[active]))).max(axis=1, keepdims=True))
        tried = at[active] + _MULTIPLES[:, None, None] * move
        heights = log_density(tried.reshape(-1, size)).reshape(len(_MULTIPLES), -1)
        gain = np.maximum(heights.max(axis=0) - height[active], 0)
        step = _MULTIPLES[heights.argmax(axis=0), None] * move * (gain > 0)[:, None]
        at[active] += step
        height[active] = np.maximum(heights.max(axis=0), height[active])

        before = slope[active]
        slope[active], widths[active] = _slopes(
            log_density, at[active], height[active], widths[active]
        )
        updated = _bfgs(inverse[active], step, before - slope[active])
        afresh = ~np.isfinite(updated).all(axis=(1, 2))
        updated[afresh] = np.eye(size) * widths[active[afresh], None] ** 2
        inverse[active] = updated
        stalls[active] = np.where(gain < 1e-5, stalls[active] + 1, 0)
        active = active[stalls[active] < 3]
    return at, height, widths


def _slopes(
    log_density: LogDensity, at: Array, height: Array, widths: Array
) -> tuple[Array, Array]:
    """The gradient, and better widths. Beside an edge of the support, the slope counts as 0."""
    size = at.shape[1]
    steps = _FINE_STEP * np.minimum(widths, 1 + np.abs(at)) + 1e-13 * np.abs(at)
    offsets = np.multiply.outer([1, -1], np.eye(size) * steps[:, None])
    up, down = log_density((at[:, None] + offsets).reshape(-1, size)).reshape(2, -1, size)
    bend = np.abs(up + down - 2 * height[:, None]) + 1e-15 * (1 + np.abs(height[:, None]))
    known = np.isfinite(bend)
    return np.where(known, (up - down) / (2 * steps), 0), np.where(known, steps / bend**0.5, widths)


def _bfgs(inverse: Array, step: Array, change: Array) -> Array:
    """The next inverse curvatures. They are NaN where the density did not curve downward."""
    bend = np.einsum("ki,ki->k", step, change)[:, None, None]
    bend = np.where(bend > 0, bend, np.nan)
    mixing = np.eye(step.shape[1]) - step[:, :, None] * change[:, None] / bend
    return mixing @ inverse @ mixing.mT + step[:, :, None] * step[:, None] / bend
