"""Improper posteriors that a converged integral would not reveal."""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from truepost.arrays import EPSILON, Array
from truepost.graph.limits import NoPosterior
from truepost.graph.rules import in_words
from truepost.graph.space import Space
from truepost.graph.system import System
from truepost.integrate.modes import along, climb, laplace_root
from truepost.posterior import Nodes
from truepost.posterior.scale import LogDensity

# Two distances from the mode, in logs, between which every tail must still be falling.
_FAR = np.array([30.0, 60.0])
_TAIL = 1e-4
# Values whose exponentials are 1, two that are huge, and one that is past the range of a float.
_LOGS = np.array([0.0, 100, 300, 1500])
# Two distances, in sds, at which a ridge is sought.
_JUMPS = np.array([1e2, 1e4])
# A direction that is this many times as wide as every axis is flat.
_FLAT = 1e8
_MOST_IN_A_RIDGE = 50


def require_determined_block(system: System, points: Iterable[Array]) -> None:
    """Refuse a block that is flat in some direction at every point. One alone may mislead."""
    flat = [names for point in points if (names := system.undetermined(point)) is not None]
    if flat and all(flat):
        raise _undetermined(flat[-1])


def require_proper(space: Space, density: LogDensity, at: Array, widths: Array) -> None:
    """Refuse an improper posterior, by looking along the axes of flat priors and Potentials.

    Values that have no integral given the others have none at all, so `at` may be any point.
    """
    names = np.array(space.names)
    axes = np.flatnonzero(space.flat | (space.bounded & bool(space.model.potentials)))
    held = partial(_with_others_held, density, at, axes)
    require_falling_tails(held, at[axes], widths[axes], [*names[axes]], [*space.bounded[axes]])
    if 0 < len(axes := np.flatnonzero(space.flat & ~space.bounded)) <= _MOST_IN_A_RIDGE:
        require_no_ridge(partial(_with_others_held, density, at, axes), at[axes], [*names[axes]])


def require_falling_tails(
    density: LogDensity, centre: Array, widths: Array, names: Sequence[str], bounded: Sequence[bool]
) -> None:
    """Refuse a plateau, as from p(τ) ∝ 1/τ on an sd, which can lie too low for an integral.

    `density` is that of the free values, each of which is a log or a logit if it is `bounded`.
    """

    def fall(axis: int, steps: Array) -> float:
        points = np.tile(centre, (2, 1))
        points[:, axis] += steps
        near, far = density(points)
        return near - far if np.isfinite(far) else np.inf

    def levels_off_until_overflow(axis: int, side: int) -> bool:
        """Whether the density is flat up to overflow, as that of the log of an sd can be."""
        points = np.tile(centre, (len(_LOGS), 1))
        points[:, axis] = side * _LOGS
        start, near, far, beyond = density(points)
        known = np.isfinite([start, near, far]).all()
        return bool(known and abs(near - far) < 1e-9 < abs(start - near) and np.isinf(beyond))

    for i, (width, name) in enumerate(zip(widths, names, strict=True)):
        for side in (-1, 1):
            first = fall(i, side * _FAR * max(width, 1))
            if bounded[i]:
                flat = first < 1e-3
            else:  # It may be the log of an sd, or have a tail like 1/x. A rise may be a mode.
                tail = fall(i, side * width * np.exp(_FAR / 2)) - np.diff(_FAR / 2)[0]
                flat = abs(first) < 1e-9 or tail < 1e-3 or levels_off_until_overflow(i, side)
            if flat:
                raise NoPosterior(
                    f"The posterior of {name} does not die away, so it is improper: give it a "
                    "proper prior."
                )


def require_no_ridge(density: LogDensity, start: Array, names: Sequence[str]) -> None:
    """Refuse a ridge that runs for ever along no one axis, as collinear predictors leave.

    A climb that begins far along it stays far away, and ends as high as at the top.
    """
    (top,), (height,), (widths,) = climb(density, start[None])
    root = laplace_root(density, top, widths)
    longest = root[:, np.abs(root / widths[:, None]).max(axis=0).argmax()]
    for direction in (longest, -longest, top):
        endless = direction is longest and np.abs(direction / widths).max() > _FLAT
        direction = direction / np.clip(np.abs(direction / widths).max(), 1e-300, 1)
        reach, jumps = np.abs(direction / widths), np.outer(_JUMPS, direction)
        if not endless and reach.any() and np.isfinite(density(top + jumps)).all():
            ends, heights, _ = climb(partial(along, density, top, np.diag(widths)), jumps / widths)
            far = np.abs(ends).max(axis=1) > _JUMPS * reach.max() / 4
            endless = bool(far.all() and (heights > height - 1).all())
        if endless:
            raise _undetermined([*np.array(names)[reach > 0.05 * reach.max()]])


def require_noise_above_rounding(system: System, nodes: Nodes) -> None:
    """Refuse a perfect fit, which drives a noise sd towards 0 until only rounding stops it."""
    for i, name in enumerate(nodes.names):
        points = np.tile(nodes.mode, (2, 1))
        points[:, i] = nodes.quantile(name, [_TAIL, 1 - _TAIL])
        require_above_rounding(system, points)


def require_above_rounding(system: System, points: Array) -> None:
    """Refuse noise so small, at these values of the scalars, that rounding the data shows."""
    if EPSILON * np.abs(system.whitened(points)[0][..., -1]).max(initial=0) > 1e-2:
        raise NoPosterior(
            "The model fits the data to within rounding, so its posterior is improper or "
            "beyond double precision: fix the noise sd, or subtract any large offset."
        )


def _with_others_held(density: LogDensity, at: Array, chosen: np.ndarray, values: Array) -> Array:
    points = np.tile(at, (len(values), 1))
    points[:, chosen] = values
    return density(points)


def _undetermined(names: Sequence[str]) -> NoPosterior:
    return NoPosterior(
        f"The posterior is improper, because nothing determines {in_words(set(names))} in some "
        "direction: use a proper prior, or drop a collinear term."
    )
