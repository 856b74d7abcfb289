"""The peaks of a density and their shapes, which say where an integral should look.

There is one maximiser, `climb`. It is BFGS on differences, so it needs no gradient, and all its
starts climb at once, so it calls the density seldom and with many points.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from truepost.arrays import Array
from truepost.integrate.errors import IntegrationError
from truepost.posterior.scale import LogDensity

_MOST_STEPS, _MOST_COMPARED = 150, 60
# A step is too long where the density falls steeply, and too short in a long tail.
_MULTIPLES = 4.0 ** np.array([2, 1, 0.5, -0.5, -1, -2, -4, -7])
# Differences over this share of a peak's width find its top to about 1e-6 of that width.
_FINE_STEP = 0.003
# A change in the log density that is smaller than this may be rounding.
_SLIGHT = 1e-6


@dataclass(frozen=True, eq=False)
class Mode:
    """A peak and its log density. `widths` are sds along each axis, with the other values held."""

    at: Array
    height: float
    widths: Array

    @property
    def log_mass(self) -> float:
        return self.height + float(np.log(self.widths).sum())


def find_peak(log_density: LogDensity, starts: Array) -> tuple[Array, Array]:
    """Find the highest mode, to about 0.01 sd, and an (S, S) square root of the covariance there.

    Args:
        log_density: A map from (K, S) points to (K,) values, which are -inf where undefined.
        starts: The (K, S) points to climb from. Each costs about 2S + 1 evaluations a step.

    >>> mode, root = find_peak(lambda x: -(((x - 3) / 2) ** 2).sum(axis=1) / 2, np.zeros((1, 1)))
    >>> mode.round(3).item(), (root @ root.T).round(3).item()
    (3.0, 4.0)
    """
    top = max(map(Mode, *climb(log_density, starts, 0.03)), key=lambda top: top.height)
    return top.at, root_at(log_density, _measured(log_density, top))


def find_modes(log_density: LogDensity, starts: Array) -> list[Mode]:
    """Find the distinct modes that the (K, S) starts lead to, the heaviest first."""
    tops = distinct(log_density, map(Mode, *climb(log_density, starts, 1e-7)))
    return sorted((_measured(log_density, top) for top in tops), key=lambda mode: -mode.log_mass)


def distinct(log_density: LogDensity, tops: Iterable[Mode]) -> dict[Mode, int]:
    """Pick the tops that have valleys between them, and count the tops that belong to each."""
    first, *others = sorted(tops, key=lambda top: -top.height)
    arrivals = {first: 1}
    for top in others:
        ways = np.multiply.outer([0.1, 0.382, 0.618, 0.9], [each.at - top.at for each in arrivals])
        valleys = log_density(top.at + np.concatenate(ways)).reshape(4, -1).min(axis=0)
        if valleys.max() >= top.height - 1:
            arrivals[[*arrivals][valleys.argmax()]] += 1
        elif len(arrivals) < _MOST_COMPARED:
            arrivals[top] = 1
    return arrivals


@np.errstate(all="ignore")
def climb(log_density: LogDensity, starts: Array, tolerance: float = 1e-5) -> tuple[Array, ...]:
    """Climb from those of (K, S) starts that are possible. Give the fields of a `Mode` for each.

    A climb ends after three steps that gain less than `tolerance`, as at a kink, or after one that
    promised a thousandth of that, as at a smooth top.
    """
    if not (possible := np.isfinite(height := log_density(starts))).any():
        raise IntegrationError("the density is zero or undefined wherever it was tried")
    at, height, size = starts[possible], height[possible], starts.shape[1]
    slope, widths = _first_slopes(log_density, at, height)
    inverse = np.eye(size) * widths[:, None] ** 2
    active, stalls = np.arange(len(at)), np.zeros(len(at), dtype=int)
    for _ in range(_MOST_STEPS):
        move = np.vecdot(inverse[active], slope[active, None])
        promised = np.vecdot(slope[active], move) / 2
        # Far from a peak its curvature is no guide to how long a step may be.
        move /= np.maximum(1, np.abs(move / (3 + np.abs(at[active]))).max(axis=1, keepdims=True))
        step, reached = _line_search(log_density, at[active], height[active], move, promised)
        stalls[active] = np.where(reached - height[active] < tolerance, stalls[active] + 1, 0)
        at[active], height[active] = at[active] + step, reached
        going = (stalls[active] < 3) & (promised > tolerance / 1000)
        active, step = active[going], step[going]
        if not len(active):
            break
        before = slope[active]
        slope[active], found = _slopes(log_density, at[active], height[active], widths[active])
        widths[active] = np.where(found > 0, found, widths[active])
        updated = _bfgs(inverse[active], step, before - slope[active])
        afresh = ~np.isfinite(updated).all(axis=(1, 2))
        updated[afresh] = np.eye(size) * widths[active[afresh], None] ** 2
        inverse[active] = updated
    return at, height, widths


def root_at(log_density: LogDensity, mode: Mode) -> Array:
    """Find an (S, S) square root of the covariance of a Gaussian that is as wide as the peak.

    The curvature gives its directions. Their lengths are measured, since the curvature is infinite
    at a kink and 0 on a plateau.
    """
    root = laplace_root(log_density, mode.at, mode.widths)
    return root * _lengths(log_density, mode, root.T)


def laplace_root(log_density: LogDensity, at: Array, widths: Array) -> Array:
    """Find an (S, S) square root of the inverse of the density's curvature at a point.

    Differences along the axes lose a long ridge in rounding, so they are taken again along the
    directions found. One that is flat grows in every round.
    """
    root = np.diag(widths)
    for _ in range(4):
        if (found := curvature(log_density, at, 0.1 * root)) is None:
            break
        values, vectors = np.linalg.eigh(found / 0.1**2)
        stretch = np.clip(np.abs(values), 1e-6, None) ** -0.5
        root = root @ vectors * stretch
        if stretch.max() < 100:
            break
    return root


def curvature(log_density: LogDensity, at: Array, steps: Array) -> Array | None:
    """Give the negative Hessian in units of the columns of `steps`, or None beside an edge."""
    size = len(at)
    first, second = np.triu_indices(size)
    # Half a step each way along each pair of columns, which is a whole step where the two are one.
    one, other = steps.T[first] / 2, steps.T[second] / 2
    points = at + np.concatenate([one + other, one - other, other - one, -one - other])
    heights = np.empty((4, size, size))
    heights[:, first, second] = heights[:, second, first] = log_density(points).reshape(4, -1)
    if not np.isfinite(heights).all():
        return None
    return heights[1] + heights[2] - heights[0] - heights[3]


def along(log_density: LogDensity, origin: Array, root: Array, z: Array) -> Array:
    """Evaluate the log density at origin + root @ z, for each row of z."""
    return log_density(origin + z @ root.T)


def _measured(log_density: LogDensity, top: Mode) -> Mode:
    """Measure the widths, which a climb knows only from the curvature."""
    return replace(top, widths=top.widths * _lengths(log_density, top, np.diag(top.widths)))


def _lengths(log_density: LogDensity, top: Mode, rays: Array) -> Array:
    """Find the multiple of each ray at which the log density has fallen by 1/2 on either side.

    For a Gaussian, that is one sd along the ray.
    """
    lengths, going = np.ones(len(rays)), np.arange(len(rays))
    for _ in range(60):
        offsets = lengths[going, None] * rays[going]
        sides = log_density(top.at + np.vstack([-offsets, offsets])).reshape(2, -1)
        falls = top.height - sides.min(axis=0)
        missed = ~((falls > 0.4) & (falls < 0.6))
        if not len(going := going[missed]):
            break
        # This is a damped step towards the answer for a parabola.
        lengths[going] *= (0.5 / np.clip(falls[missed], 5e-3, 50)) ** 0.3
    return lengths


def _line_search(
    log_density: LogDensity, at: Array, height: Array, move: Array, promised: Array
) -> tuple[Array, Array]:
    """Choose the steps along each `move`, and give the heights that they reach.

    Most moves gain about what they `promised`. Only for the others are more lengths tried.
    """
    reached, multiple = log_density(at + move), np.ones(len(at))
    poor = ~(np.abs(reached - height - promised) < promised / 2 + _SLIGHT)
    if poor.any():
        tried = at[poor] + _MULTIPLES[:, None, None] * move[poor]
        heights = log_density(tried.reshape(-1, at.shape[1])).reshape(len(_MULTIPLES), -1)
        heights = np.vstack([height[poor], reached[poor], heights])
        multiple[poor] = np.append([0, 1], _MULTIPLES)[heights.argmax(axis=0)]
        reached[poor] = heights.max(axis=0)
    return np.where(multiple[:, None] > 0, multiple[:, None] * move, 0), reached


def _first_slopes(log_density: LogDensity, at: Array, height: Array) -> tuple[Array, Array]:
    """Find the gradient and the widths, by ever shorter differences if a guess was too wide."""
    slope, widths = _slopes(log_density, at, height, guess := np.full(at.shape, 0.1))
    for _ in range(6):
        if (widths > guess / 30).all():
            break
        slope, widths = _slopes(log_density, at, height, guess := np.maximum(widths, guess / 1000))
    return slope, np.where(widths > 0, widths, 0.1)


def _slopes(
    log_density: LogDensity, at: Array, height: Array, widths: Array
) -> tuple[Array, Array]:
    """Find the gradient, and better widths. Beside an edge of the support, both are given as 0."""
    size = at.shape[1]
    steps = _FINE_STEP * np.minimum(widths, 1 + np.abs(at)) + 1e-13 * np.abs(at)
    offsets = np.multiply.outer([1, -1], np.eye(size) * steps[:, None])
    up, down = log_density((at[:, None] + offsets).reshape(-1, size)).reshape(2, -1, size)
    bend = np.abs(up + down - 2 * height[:, None]) + 1e-15 * (1 + np.abs(height[:, None]))
    known = np.isfinite(bend) & (steps / bend**0.5 > 0)
    return np.where(known, (up - down) / (2 * steps), 0), np.where(known, steps / bend**0.5, 0)


def _bfgs(inverse: Array, step: Array, change: Array) -> Array:
    """Update the inverse curvatures. They are NaN where the density did not curve downward."""
    bend = np.vecdot(step, change)[:, None, None]
    bend = np.where(bend > 0, bend, np.nan)
    mixing = np.eye(step.shape[1]) - step[:, :, None] * change[:, None] / bend
    return mixing @ inverse @ mixing.mT + step[:, :, None] * step[:, None] / bend
