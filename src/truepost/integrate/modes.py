"""The peaks of a density and their widths: where an integral should look.

Newton's method finds a smooth peak in a few calls. Where it cannot, as from far away or at a kink,
a compass search, which needs no smoothness, goes first.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from truepost.arrays import Array
from truepost.posterior.scale import LogDensity

SWEEPS = 40
_MOST_PEAKS, _MOST_COMPARED = 24, 60
# A peak that lies this far below the highest, in log density, holds no mass.
_IRRELEVANT = 60.0
# Finite differences over this share of a peak's width find its top to about 1e-6 of that width.
_FINE_STEP = 0.003
_MOST_NEWTON_STEPS = 30
# Of Newton's step, which is too long where the density falls steeply and too short in a long tail.
_MULTIPLES = 2.0 ** np.array([0, 1, 2, -1, -2, -4, -6, -9, -12])


@dataclass(frozen=True, eq=False)
class Mode:
    """`widths` are sds along each axis, with the other values held."""

    at: Array
    height: float
    widths: Array

    @property
    def log_mass(self) -> float:
        return self.height + float(np.log(self.widths).sum())


def find_modes(log_density: LogDensity, starts: Array) -> list[Mode]:
    """The distinct modes that the (K, S) starts lead to, the heaviest first."""
    modes: list[Mode] = []
    for start in starts[np.isfinite(log_density(starts))]:
        top, reached = _by_newton(log_density, start)
        if not reached:
            (near,), _ = _climb(log_density, top.at[None], np.full((1, len(start)), 0.3), 1e-6)
            top, _ = _by_newton(log_density, near)
        if not any((np.abs(top.at - mode.at) < mode.widths).all() for mode in modes):
            widths = _widths(log_density, top.at, top.height, top.widths)
            modes.append(Mode(top.at, top.height, widths))
    return sorted(modes, key=lambda mode: -mode.log_mass)


def separate_peaks(
    log_density: LogDensity, starts: Array, steps: Array, tolerance: float = 0.01
) -> Array:
    """Climb from many starts at once, and keep the tops that valleys part, the highest first."""
    at, height = _climb(log_density, starts, steps, tolerance)
    peaks, _ = distinct_peaks(log_density, at, height)
    # A climb along a ridge stops short, so a few low ones are kept for Newton's method.
    kept = (np.arange(len(peaks)) < 3) | (height[peaks] >= height.max() - _IRRELEVANT)
    return at[peaks[kept][:_MOST_PEAKS]]


def distinct_peaks(
    log_density: LogDensity, at: Array, height: Array
) -> tuple[np.ndarray, np.ndarray]:
    """Which tops valleys part, the highest first, and how many tops belong to each."""
    first, *others = np.argsort(-height, kind="stable")
    distinct, arrivals = [first], [1]
    for i in others:
        between = at[i] + np.multiply.outer([0.1, 0.382, 0.618, 0.9], at[distinct] - at[i])
        valleys = log_density(between.reshape(-1, at.shape[1])).reshape(4, -1).min(axis=0)
        if (valleys >= height[i] - 1).any():
            arrivals[valleys.argmax()] += 1
        elif len(distinct) < _MOST_COMPARED:
            distinct.append(i)
            arrivals.append(1)
    return np.array(distinct), np.array(arrivals)


def _climb(
    log_density: LogDensity, starts: Array, steps: Array, tolerance: float
) -> tuple[Array, Array]:
    """A compass search from every start at once: the points that it reaches, and their heights.

    Each axis's step doubles or shrinks, until none changes the height by more than `tolerance`.
    """
    at, steps, height = starts.copy(), steps.copy(), log_density(starts)
    active = np.arange(len(at))
    for _ in range(SWEEPS):
        change = np.zeros(len(active))
        for i, direction in enumerate(np.eye(at.shape[1])):
            tried = at[active] + np.multiply.outer([-1, 1], steps[active, i, None] * direction)
            heights = log_density(tried.reshape(-1, at.shape[1])).reshape(2, -1)
            change = np.maximum(change, np.abs(heights - height[active]).max(axis=0))
            better = heights.max(axis=0) > height[active]
            best = tried[heights.argmax(axis=0), np.arange(len(active))]
            at[active[better]], height[active[better]] = best[better], heights.max(axis=0)[better]
            steps[active, i] *= np.where(better, 2, 1 / 3)
        active = active[change > tolerance]
        if not len(active):
            break
    return at, height


def covariance_at(log_density: LogDensity, mode: Mode) -> Array:
    """That of the Gaussian which fits the peak, or the widths' own where none does."""
    found = _differences(log_density, mode.at, mode.widths)
    if found is None or np.linalg.eigvalsh(found[1])[0] <= 0:
        return np.diag(mode.widths**2)
    unit = mode.widths * np.sqrt(np.diag(found[1]))
    return np.linalg.inv(found[1]) * np.outer(unit, unit)


def laplace_root(log_density: LogDensity, at: Array, widths: Array) -> Array:
    """An (S, S) square root of the covariance of the Gaussian that fits the density at a point.

    Differences along the axes lose a long ridge in rounding, so they are taken again along the
    directions found. One that is flat grows in every round.
    """
    root = np.diag(widths)
    for _ in range(4):
        whitened = partial(along, log_density, at, root)
        if (found := _differences(whitened, np.zeros(len(at)), np.full(len(at), 0.1))) is None:
            break
        values, vectors = np.linalg.eigh(found[1] / 0.1**2)
        stretch = np.clip(np.abs(values), 1e-6, None) ** -0.5
        root = root @ vectors * stretch
        if stretch.max() < 100:
            break
    return root


def along(log_density: LogDensity, origin: Array, root: Array, z: Array) -> Array:
    """The density in the coordinates z."""
    return log_density(origin + z @ root.T)


def _by_newton(log_density: LogDensity, at: Array) -> tuple[Mode, bool]:
    """The highest point on the way, and whether it is the top of a smooth peak."""
    height, widths = float(log_density(at[None])[0]), np.ones(len(at))
    for _ in range(_MOST_NEWTON_STEPS):
        steps = _FINE_STEP * np.minimum(widths, 1)
        if (found := _differences(log_density, at, steps)) is None:
            break
        slope, curvature = found
        values, vectors = np.linalg.eigh(curvature)
        if not values.all():
            break
        # Where the density curves upward, Newton's own step would go downhill.
        move = steps * (vectors @ (slope @ vectors / np.abs(values)))
        if values[0] > 0:
            widths = steps / np.sqrt(np.diag(curvature))
            if (np.abs(move) < 1e-4 * widths).all() and (steps < 2 * _FINE_STEP * widths).all():
                return Mode(at + move, height, widths), True
        tried = at + np.outer(_MULTIPLES, move / max(1, np.abs(move).max() / 4))
        heights = log_density(tried)
        if heights.max() < height - 1e-6:
            break
        # Near the top, rounding must not choose among the multiples.
        best = int(np.argmax(heights > heights.max() - 1e-6))
        at, height = tried[best], float(heights[best])
    return Mode(at, height, widths), False


def _differences(log_density: LogDensity, at: Array, steps: Array) -> tuple[Array, Array] | None:
    """The slope and the negative Hessian, per step, or None beside an edge of the support."""
    size = len(at)
    first, second = np.triu_indices(size)
    # Half a step each way along each pair of axes, which is a whole step where the two are one.
    one, other = (np.diag(steps / 2)[axes] for axes in (first, second))
    points = at + np.concatenate([one + other, one - other, other - one, -one - other])
    heights = np.empty((4, size, size))
    heights[:, first, second] = heights[:, second, first] = log_density(points).reshape(4, -1)
    if not np.isfinite(heights).all():
        return None
    return np.diag(heights[0] - heights[3]) / 2, heights[1] + heights[2] - heights[0] - heights[3]


def _widths(log_density: LogDensity, at: Array, height: float, guess: Array) -> Array:
    """On each axis, about how far the steeper side takes to fall by 1/2: a Gaussian's sd."""
    widths = guess.copy()
    for i, direction in enumerate(np.eye(len(at))):
        for _ in range(60):
            fall = height - log_density(at + np.outer([-widths[i], widths[i]], direction)).min()
            if 0.4 < fall < 0.6:
                break
            # A damped step towards the answer for a parabola.
            widths[i] *= np.clip(0.5 / max(fall, 1e-300), 1e-2, 1e2) ** 0.3
    return widths
