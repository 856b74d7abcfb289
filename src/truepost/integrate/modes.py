"""The peaks of a density of a few scalars, and their widths: where a quadrature should look."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import optimize

from truepost.arrays import Array

# From (K, S) points to (K,) values.
type LogDensity = Callable[[Array], Array]

# Finite differences over this share of a peak's width find its top to about 1e-6 of that width.
_FINE_STEP = 0.003
_MOST_NEWTON_STEPS = 15


@dataclass(frozen=True, eq=False)
class Mode:
    at: Array
    height: float
    widths: Array

    @property
    def log_mass(self) -> float:
        return self.height + float(np.log(self.widths).sum())


def find_modes(log_density: LogDensity, starts: Array) -> list[Mode]:
    """The distinct modes that the starts lead to, the heaviest first."""
    modes: list[Mode] = []
    for start in starts[np.isfinite(log_density(starts))]:
        top = _by_newton(log_density, start) or _by_simplex(log_density, start)
        if not any((np.abs(top.at - mode.at) < mode.widths).all() for mode in modes):
            widths = _widths(log_density, top.at, top.height, top.widths)
            modes.append(Mode(top.at, top.height, widths))
    return sorted(modes, key=lambda mode: -mode.log_mass)


def marginal_sds(log_density: LogDensity, mode: Mode) -> Array:
    """The marginal sds, which exceed the widths where the scales are strongly correlated."""
    steps = np.diag(mode.widths) / 2
    corners = [mode.at + a * steps[:, None] + b * steps for a in (1, -1) for b in (1, -1)]
    heights = log_density(np.reshape(corners, (-1, len(steps)))).reshape(4, *steps.shape)
    if not np.isfinite(heights).all():
        return mode.widths
    curvature = heights[1] + heights[2] - heights[0] - heights[3]
    if np.linalg.eigvalsh(curvature)[0] <= 0:
        return mode.widths
    inflation = np.sqrt(np.diag(np.linalg.inv(curvature)) * np.diag(curvature))
    return mode.widths * np.where(inflation > 1.5, inflation, 1)


def _by_newton(log_density: LogDensity, at: Array) -> Mode | None:
    """Quick, since each step is one call, but only for a peak that is smooth and close by."""
    size, height = len(at), -np.inf
    axes, steps = np.eye(size), np.full(size, _FINE_STEP)
    # Half a step each way along each pair of axes, which is a whole step where the two are one.
    signs = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])[:, :, None, None, None]
    stencil = (signs[:, 0] * axes[:, None] + signs[:, 1] * axes) / 2
    for _ in range(_MOST_NEWTON_STEPS):
        heights = log_density(at + steps * stencil.reshape(-1, size)).reshape(4, size, size)
        if not np.isfinite(heights).all() or heights[1, 0, 0] < height - 1e-6:
            return None
        height, slope = heights[1, 0, 0], np.diag(heights[0] - heights[3]) / 2
        curvature = heights[1] + heights[2] - heights[0] - heights[3]
        if np.linalg.eigvalsh(curvature)[0] <= 0:
            return None
        move = steps * np.linalg.solve(curvature, slope)
        widths = steps / np.sqrt(np.diag(curvature))
        if (np.abs(move) < 1e-4 * widths).all() and (steps < 2 * _FINE_STEP * widths).all():
            return Mode(at + move, float(height), widths)
        at, steps = at + move / max(1, np.abs(move).max()), _FINE_STEP * np.minimum(widths, 1)
    return None


def _by_simplex(log_density: LogDensity, start: Array) -> Mode:
    with np.errstate(invalid="ignore"):
        found = optimize.minimize(
            lambda x: -log_density(x[None])[0],
            start,
            method="Nelder-Mead",
            options={
                "initial_simplex": start + 0.3 * np.eye(len(start) + 1, len(start), -1),
                "xatol": 1e-6,
                "fatol": 1e-6,
                "maxfev": 500 * len(start),
            },
        )
    return Mode(found.x, -found.fun, np.ones(len(start)))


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
