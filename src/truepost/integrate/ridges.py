"""Follow a funnel or a bent ridge out to its ends, where no pilot run would ever land.

Hold one value at a series of stations, and at each fit a Gaussian to the others. Together these
make a proposal that narrows and bends as the posterior does.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from truepost.arrays import Array
from truepost.integrate.modes import along, climb, laplace_root
from truepost.integrate.proposal import Proposal
from truepost.posterior.scale import LogDensity

_MOST_AXES, _USUAL_STATIONS, _MOST_STATIONS = 6, 30, 60
# How much the others' Gaussian, and the log of its mass, may change between stations.
_CHANGE = 1.5
# A value is worth holding if that leaves less than this share of a Gaussian's misfit.
_NOTABLE_GAIN, _LINES = 0.85, 150
# A ridge ends where its mass has fallen this far, in logs.
_FALL = 13.0


@dataclass(frozen=True, eq=False)
class Station:
    """With one value held, the others peak `at` a point, with an (S, S − 1) covariance `root`.

    `step` leads roughly to the next station, and `log_mass` is the others' integral here.
    """

    at: Array
    root: Array
    step: Array
    log_mass: float


def ridge_proposals(
    log_density: LogDensity, points: Array, budget: int, rng: np.random.Generator
) -> Iterator[Proposal]:
    """Make a proposal for each value worth holding, the likeliest first, within the `budget`.

    The `points` are roughly where the mass is. A mode may be no guide: it lies in a funnel's neck.
    """
    size, centre = points.shape[1], np.median(points, axis=0)
    stations = budget // (size * (2 * size + 30))
    if size < 2 or stations < _USUAL_STATIONS / 2:
        return
    root = np.linalg.qr(points - centre, mode="r").T / len(points) ** 0.5 / 2
    splits = [_split(centre, root, axis) for axis in range(size)]
    misfits = np.array([_misfit(log_density, centre, each.root, rng) for each in splits])
    if misfits.min() > _NOTABLE_GAIN * _misfit(log_density, centre, root, rng):
        return
    for axis in np.argsort(misfits)[: np.clip(stations // _USUAL_STATIONS, 1, _MOST_AXES)]:
        first = replace(
            _next(log_density, splits[axis], 0 * centre, axis)[0], step=splits[axis].step
        )
        if np.isfinite(first.log_mass):
            walk = partial(_walk, log_density, first, axis, min(_MOST_STATIONS, stations // 2))
            yield _proposal([*walk(-1), *[*walk(1)][1:]], axis)


def _proposal(stations: list[Station], axis: int) -> Proposal:
    """Put a t at each station that has any mass, long enough to reach the next one."""
    masses = np.array([each.log_mass + np.log(abs(each.step[axis])) for each in stations])
    kept = masses > masses.max() - _FALL
    centres = np.array([each.at for each in stations])
    roots = np.array([np.column_stack([each.root, 0.6 * each.step]) for each in stations])
    return Proposal.around(masses[kept], centres[kept], roots[kept])


def _misfit(log_density: LogDensity, at: Array, root: Array, rng: np.random.Generator) -> float:
    """Measure how far the log density is from a quadratic, by third differences on random lines."""
    z = np.multiply.outer([-1.5, -0.5, 0.5, 1.5], rng.standard_normal((_LINES, root.shape[1])))
    heights = along(log_density, at, root, np.concatenate(z)).reshape(4, _LINES)
    return float(np.log1p(np.abs(np.diff(np.maximum(heights, -1e300), 3, axis=0))).mean())


def _split(centre: Array, root: Array, axis: int) -> Station:
    """Split a Gaussian into the one direction that moves this axis, and those that hold it."""
    rotated = root @ np.linalg.qr(root[axis, :, None], mode="complete")[0]
    rotated[axis, 1:] = 0
    return Station(centre, rotated[:, 1:], rotated[:, 0], -np.inf)


def _next(log_density: LogDensity, last: Station, step: Array, axis: int) -> tuple[Station, float]:
    """Fit the station a step on, and measure how far its Gaussian is from the last one's."""
    held = partial(along, log_density, last.at + step, last.root)
    if not np.isfinite(held(start := np.zeros((1, last.root.shape[1])))[0]):
        return replace(last, log_mass=-np.inf), 0.0
    (top,), (height,), (widths,) = climb(held, start, tolerance=1e-2)
    reshaped, at = laplace_root(held, top, widths), last.at + step + last.root @ top
    stretches = np.log(np.linalg.svdvals(reshaped))
    change = np.sqrt(top @ top + 2 * stretches @ stretches)  # Fisher's distance
    root = last.root @ reshaped
    log_mass = height + np.linalg.slogdet(np.delete(root, axis, axis=0))[1]
    return Station(at, root, at - last.at, log_mass), float(change)


def _walk(
    log_density: LogDensity, last: Station, axis: int, most: int, side: int
) -> Iterator[Station]:
    """Step along the ridge to one `side` until its mass has gone, more slowly where it changes."""
    highest = last.log_mass
    step = side * _next(log_density, last, last.step / 2, axis)[0].step
    yield replace(last, step=step)
    for _ in range(most):
        before = last.log_mass
        last, change = _next(log_density, last, step, axis)
        if not last.log_mass > (highest := max(highest, last.log_mass)) - _FALL:
            return
        yield last
        change = max(change, abs(last.log_mass - before), 1e-9)
        step = last.step * np.clip((_CHANGE / change) ** 0.5, 0.5, 1.5)
