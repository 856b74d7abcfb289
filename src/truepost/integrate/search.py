"""Starts for a density that gives no hint of where its modes are, as that of a user's model.

Up to three values are surveyed on a grid that covers the prior and many orders of magnitude beyond
it. More values are scattered over the same range. The starts all climb, and lines through each peak
look for more. No search of a density that is known only at points is sure to find a narrow spike.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from truepost.arrays import Array
from truepost.integrate.modes import Mode, climb, distinct
from truepost.posterior.scale import LogDensity

_MOST_GRID_POINTS, _MOST_GRID_PEAKS = {1: 4000, 2: 15_000, 3: 30_000}, 200
_FEWEST_STARTS, _FIRST_STARTS, _MOST_STARTS = 8, 64, 1024
_USUAL_STEPS = 40
# A line runs for so many of the peak's widths, with at most so many points.
_LINE_REACH, _LINE_POINTS = 1e5, 400
_MOST_SCANNED = 6
# A peak whose rough mass lies this far below the heaviest, in logs, holds none.
_IRRELEVANT = 45.0


@dataclass(frozen=True, eq=False)
class Region:
    """Where to look: around an (S,) `centre`, and at (K, S) `draws` from the prior.

    A draw is NaN where there is no prior to draw from. A `bounded` value's coordinate is a log or
    a logit, so it needs a far smaller range.
    """

    centre: Array
    draws: Array
    bounded: np.ndarray

    def scattered(self, count: int, rng: np.random.Generator) -> Array:
        """Give the centre, and then by turns a draw from the prior and a point scattered about."""
        reach = np.where(self.bounded, 5.0, 1000.0) ** rng.uniform(-0.2, 1, (count, 1))
        points = self.centre + reach * rng.standard_normal((count, len(self.centre)))
        drawn = rng.choice(self.draws, count // 2, replace=count // 2 > len(self.draws))
        points[1::2] = np.where(np.isfinite(drawn), drawn, points[1::2])
        return np.vstack([self.centre, points[1:]])

    def axis(self, i: int, count: int) -> Array:
        """Choose a grid's values on axis i: half over many magnitudes, and half over the prior."""
        spread, draws = np.linspace(-1, 1, count // 2), self.draws[np.isfinite(self.draws[:, i]), i]
        wide = 3 * np.sinh(2.7 * spread) if self.bounded[i] else 0.1 * np.sinh(16 * spread)
        low, high = np.quantile(draws, [0.02, 0.98]) if len(draws) > 1 else (-4, 4)
        margin = (high - low) / 2
        return np.union1d(wide, np.linspace(low - margin, high + margin, count - len(spread)))


def search(
    log_density: LogDensity, region: Region, budget: int, rng: np.random.Generator
) -> tuple[Array, Array, int]:
    """Find the distinct peaks, heaviest first. Also give its widths, and the number of starts.

    A peak that only one scattered start reached suggests others that none did, so the starts are
    then doubled, as far as a `budget` of evaluations allows.
    """
    size = len(region.centre)
    affordable, gridded = budget // (_USUAL_STEPS * (2 * size + 9)), size in _MOST_GRID_POINTS
    count = int(np.clip(affordable, _FEWEST_STARTS, _FIRST_STARTS))
    tops, peaks, scanned = [], {}, []
    while True:
        if gridded:
            most = int(np.clip(4 * affordable, 3, _MOST_GRID_PEAKS))
            starts = _peaks_on_a_grid(log_density, region, budget // 2)[:most]
        else:
            starts = region.scattered(4 * count, rng)
            starts = starts[np.isfinite(log_density(starts))][:count]
        if not len(starts):
            break
        tops += map(Mode, *climb(log_density, starts))
        peaks = _heavy_peaks(log_density, tops)
        while len(scanned) < _MOST_SCANNED and (new := [x for x in peaks if x not in scanned]):
            scanned.append(new[0])
            if len(seen := _peaks_on_lines(log_density, new[0], budget // 16)):
                tops += map(Mode, *climb(log_density, seen[:_FEWEST_STARTS]))
                peaks = _heavy_peaks(log_density, tops)
        count = len(tops)
        if gridded or min(peaks.values()) > 1 or 2 * count > min(4 * affordable, _MOST_STARTS):
            break
    widths = next((peak.widths for peak in peaks), np.ones(size))
    return np.reshape([peak.at for peak in peaks], (-1, size)), widths, len(tops)


def _heavy_peaks(log_density: LogDensity, tops: list[Mode]) -> dict[Mode, int]:
    """Count the climbs that reached each peak that holds any mass, the heaviest first."""
    least = max(top.log_mass for top in tops) - _IRRELEVANT
    arrivals = distinct(log_density, (top for top in tops if top.log_mass >= least))
    return {peak: arrivals[peak] for peak in sorted(arrivals, key=lambda peak: -peak.log_mass)}


def _peaks_on_a_grid(log_density: LogDensity, region: Region, budget: int) -> Array:
    """Find the points of a grid that are as high as all their neighbours, the highest first."""
    size = len(region.centre)
    count = int(np.clip(budget, 9**size, _MOST_GRID_POINTS[size]) ** (1 / size))
    axes = [region.axis(i, count) for i in range(size)]
    grid = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    heights = log_density(grid.reshape(-1, size)).reshape(grid.shape[:-1])
    peaks = (heights == ndimage.maximum_filter(heights, 3, mode="nearest")) & np.isfinite(heights)
    return grid[peaks][np.argsort(-heights[peaks], kind="stable")]


def _peaks_on_lines(log_density: LogDensity, peak: Mode, budget: int) -> Array:
    """Find where the density peaks again along each axis and the diagonal, the highest first.

    A narrow mode has short slopes, which a start may well miss and a line through them does not.
    """
    lines = np.vstack([np.diag(peak.widths), np.full(len(peak.at), peak.widths.min())])
    lines = np.vstack([lines, -lines])
    distances = np.geomspace(1, _LINE_REACH, int(np.clip(budget / len(lines), 10, _LINE_POINTS)))
    points = peak.at + distances[:, None, None] * lines
    heights = log_density(np.concatenate(points)).reshape(len(distances), -1)
    with np.errstate(invalid="ignore"):
        rises = np.diff(heights, axis=0) > 1e-6 * (1 + np.abs(heights[1:]))
    peaks = rises[:-1] & ~rises[1:]
    return points[1:-1][peaks][np.argsort(-heights[1:-1][peaks])]
