"""Follow a funnel or a bent ridge out to its ends, where no pilot run would ever land.

Hold one value at a series of stations, and at each fit a Gaussian to the others. Together these
make a proposal that narrows and bends as the posterior does.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from truepost.arrays import Array
from truepost.integrate.modes import along, laplace_root
from truepost.integrate.search import climb
from truepost.posterior.scale import LogDensity

_MOST_AXES, _MOST_STATIONS = 2, 60
# How much the others' Gaussian may change between stations, and must in a trial step to need them.
_CHANGE, _NOTABLE_CHANGE = 1.5, 3.0
_TRIAL_STEP = 1.5
# A ridge ends where its mass has fallen this far, in logs.
_FALL = 13.0


@dataclass(frozen=True, eq=False)
class Station:
    """The others' top `at`, with an (S, S − 1) `root`. `step` leads on to the next, roughly."""

    at: Array
    root: Array
    step: Array
    log_mass: float


def ridge_gaussians(
    log_density: LogDensity, mode: Array, root: Array, budget: int
) -> tuple[Array, Array, Array] | None:
    """Log masses, centres and covariance roots, or None if the mode's own `root` will do.

    A `budget` of evaluations that is too small to look gives None too.
    """
    size = len(mode)
    if size < 2 or budget < 20 * size * (2 * size + 9):
        return None
    firsts = [_first(log_density, mode, root, axis) for axis in range(size)]
    changes = [
        max(_next(log_density, first, side * _TRIAL_STEP * first.step)[2] for side in (-1, 1))
        for first in firsts
    ]
    axes = [i for i in np.argsort(changes)[::-1][:_MOST_AXES] if changes[i] > _NOTABLE_CHANGE]
    most = min(_MOST_STATIONS, budget // (2 * size * (2 * size + 30)))
    parts = []
    for axis in axes:
        walk = partial(_walk, log_density, firsts[axis], axis, most)
        stations = [*walk(-1), *[*walk(1)][1:]]
        masses = np.array([each.log_mass + np.log(abs(each.step[axis])) for each in stations])
        masses -= np.logaddexp.reduce(masses)
        for mass, each in zip(masses, stations, strict=True):
            if mass > -_FALL - 3:
                parts.append((mass, each.at, np.column_stack([each.root, 0.6 * each.step])))
    return tuple(map(np.array, zip(*parts, strict=True))) if parts else None  # type: ignore[return-value]


def _first(log_density: LogDensity, mode: Array, root: Array, axis: int) -> Station:
    """The mode's own Gaussian, split into the part that moves this axis and the rest."""
    rotated = root @ np.linalg.qr(root[axis, :, None], mode="complete")[0]
    rotated[axis, 1:] = 0
    return _station(rotated[:, 1:], mode, rotated[:, 0], log_density(mode[None])[0], axis)


def _station(root: Array, at: Array, step: Array, height: float, axis: int) -> Station:
    return Station(at, root, step, height + np.linalg.slogdet(np.delete(root, axis, axis=0))[1])


def _next(log_density: LogDensity, last: Station, step: Array) -> tuple[Array, Array, float]:
    """The others' top and widths a step on, in the last station's units, and how they changed."""
    held = partial(along, log_density, last.at + step, last.root)
    start = np.zeros((1, last.root.shape[1]))
    if not np.isfinite(held(start)[0]):
        return start[0], start[0] + 1, 0.0
    (top,), _, (widths,) = climb(held, start, tolerance=1e-2)
    return top, widths, _change(top, widths)


def _change(shift: Array, stretches: Array) -> float:
    """Fisher's distance from a standard Gaussian to one nearby."""
    return float(np.sqrt(shift @ shift + 2 * np.log(stretches) @ np.log(stretches)))


def _walk(
    log_density: LogDensity, last: Station, axis: int, most: int, side: int
) -> Iterator[Station]:
    longest = abs(last.step[axis])
    change = _next(log_density, last, side * last.step)[2]
    step, highest = side * last.step * min(1, _CHANGE / max(change, 1e-9)), last.log_mass
    yield Station(last.at, last.root, step, last.log_mass)
    for _ in range(most):
        top, widths, _ = _next(log_density, last, step)
        at = last.at + step + last.root @ top
        if not np.isfinite(height := log_density(at[None])[0]):
            return
        reshaped = laplace_root(partial(along, log_density, at, last.root), 0 * top, widths)
        change = _change(top, np.linalg.svdvals(reshaped))
        last = _station(last.root @ reshaped, at, at - last.at, height, axis)
        if last.log_mass < (highest := max(highest, last.log_mass)) - _FALL:
            return
        yield last
        growth = np.clip((_CHANGE / max(change, 1e-9)) ** 0.5, 0.5, 1.5)
        step = last.step * min(growth, 3 * longest / abs(last.step[axis]))
