"""Integrate a smooth density of up to three scalars by the trapezoid rule.

The lattice is centred on the mode, because a general-purpose rule can miss a narrow peak and
report 0 as converged. It grows from each mode until the density has died away on every side, and
its step is halved until leaving out every second node changes nothing.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage, special

from truepost.arrays import EPSILON, Array
from truepost.integrate.effort import Effort
from truepost.integrate.errors import EndlessTail, IntegrationError
from truepost.integrate.lattice import Axis, Lattice, marginal
from truepost.integrate.modes import Mode, curvature
from truepost.posterior.scale import LogDensity, Scale

# A costly, kinked or blurred density may leave this error, in sds. A larger one is refused.
_ACCEPTABLE_ERROR = 1e-3
# How far the log density must fall. It is deep enough for the moments of a heavy tail.
_DEPTH = 45.0
# These bound the table, the cells in it that are evaluated, and those spent on more than the
# acceptable error.
_MOST_CELLS, _MOST_EVALUATIONS, _AMPLE = 20_000_000, 2_000_000, 500_000
# The lattice may run to sinh of this many reaches: far enough for the tail of a Cauchy.
_LONGEST = 70.0
# Only a kink or a jump needs an axis with more nodes than this.
_LONG_AXIS = 2000


def quadrature(
    log_density: LogDensity, scales: Sequence[Scale], modes: list[Mode], effort: Effort
) -> tuple[Lattice, float]:
    """Normalise the density of the scales' free values, and give the log of its integral."""
    modes = [mode for mode in modes if mode.log_mass > modes[0].log_mass - _DEPTH]
    # A log density of 1e8 is itself uncertain in the eighth decimal.
    tolerance = max(effort.tolerance, 10 * EPSILON * abs(modes[0].height))
    tolerance = max(tolerance, min(_blur(log_density, modes[0]), _ACCEPTABLE_ERROR))
    grid = _Growing(log_density, scales, modes, effort)
    every_axis, refined = list(range(len(scales))), False
    while True:
        mass, log_total = grid.flood()
        _require_tails_in_range(mass, grid.axes)
        error = _change(mass, grid.axes, every_axis)
        changes = np.array([_change(mass, grid.axes, [i]) for i in every_axis])
        worst = max(error, changes.max())
        coarse = np.flatnonzero(changes > max(tolerance, changes.max() / 1e3)).tolist()
        coarse = coarse or every_axis
        evaluations = np.count_nonzero(mass) * 2 ** len(coarse)
        costly = evaluations > min(effort.ample_cells, _AMPLE) or max(mass.shape) > _LONG_AXIS
        if worst <= tolerance or (costly and worst <= _ACCEPTABLE_ERROR):
            lattice = Lattice.of(tuple(grid.axes), mass, error if worst <= tolerance else worst)
            if refined or not (coarse := effort.refine(lattice)):
                return lattice, log_total
            refined = True
        for i in coarse:
            grid.halve(i)


def _blur(log_density: LogDensity, mode: Mode) -> float:
    """Measure the log density's rounding noise, by differences over steps too short to bend."""
    heights = log_density(mode.at + np.outer(0.1 + 1e-5 * np.arange(12), mode.widths))
    return float(np.abs(np.diff(heights, 3)).max()) if np.isfinite(heights).all() else 0.0


def _extents(log_density: LogDensity, mode: Mode) -> Array:
    """Give the peak's widths, or its marginal sds where correlations make those far larger."""
    found = curvature(log_density, mode.at, np.diag(mode.widths))
    if found is None or np.linalg.eigvalsh(found)[0] <= 0:
        return mode.widths
    ratios = np.sqrt(np.diag(np.linalg.inv(found)) * np.diag(found))
    return mode.widths * np.where(ratios > 1.5, ratios, 1)


@np.errstate(all="ignore")
def _require_tails_in_range(mass: Array, axes: list[Axis]) -> None:
    """Refuse a tail that overflow, or rounding onto a bound, has cut off before its end."""
    for i, axis in enumerate(axes):
        value = axis.value(np.arange(mass.shape[i]))
        gap = np.minimum(np.abs(value - axis.scale.lower), np.abs(value - axis.scale.upper))
        lost = (gap < 1e-100 + 1e-14 * np.abs(value)) | (np.abs(value) > 1e100)
        if mass.compress(lost, axis=i).sum() > 1e-6:
            raise _endless(axis)


def _endless(axis: Axis) -> EndlessTail:
    return EndlessTail(
        f"the posterior of {axis.scale.name} does not die away within the range of floating "
        "point, so it is improper or nearly so, and needs a firmer prior"
    )


def _change(mass: Array, axes: list[Axis], thinned: list[int]) -> float:
    """Measure how the total and the first two moments move if these axes lose their odd nodes."""
    coarse, changes = mass.copy(), []
    for i in thinned:
        np.moveaxis(coarse, i, -1)[...] *= 2 * ((np.arange(mass.shape[i]) + axes[i].first) % 2 == 0)
    for i, size in enumerate(mass.shape):
        position = np.arange(size) - (weights := marginal(mass, i)) @ np.arange(size)
        position /= max(np.sqrt(weights @ position**2), 1.0)
        changes.append((marginal(coarse, i) - weights) @ np.vander(position, 3))
    return float(np.abs(changes).max())


class _Growing:
    """The log of each cell's mass on a growing lattice. NaN marks one that is not yet evaluated."""

    def __init__(
        self, log_density: LogDensity, scales: Sequence[Scale], modes: list[Mode], effort: Effort
    ) -> None:
        self.log_density, self.effort = log_density, effort
        at, widths = np.stack([(mode.at, mode.widths) for mode in modes], axis=1)
        reaches = np.maximum(4 * _extents(log_density, modes[0]), np.abs(at - at[0]).max(axis=0))
        steps = effort.step * widths.min(axis=0)
        self.axes = [*map(Axis, scales, at[0], widths[0], reaches, steps)]
        self.table = np.full([1] * len(scales), np.nan)
        seeds = np.round([*map(Axis.offset, self.axes, at.T)]).astype(int)
        self._pad(np.column_stack([-seeds.min(axis=1), seeds.max(axis=1)]).tolist())
        self._evaluate(tuple(seeds - seeds.min(axis=1, keepdims=True)))

    def flood(self) -> tuple[Array, float]:
        """Evaluate the neighbours of every cell that matters. Give the masses and the log total."""
        size = len(self.axes)
        while True:
            matters = self.table > np.nanmax(self.table) - _DEPTH
            ends = [(matters.take(0, i).any(), matters.take(-1, i).any()) for i in range(size)]
            if np.any(ends):
                self._pad(np.multiply(ends, 8).tolist())
                continue
            matters = ndimage.maximum_filter(matters, 3)
            if not (todo := matters & np.isnan(self.table)).any():
                log_mass = np.where(np.isnan(self.table), -np.inf, self.table)
                log_total = float(special.logsumexp(log_mass))  # type: ignore[arg-type]
                return np.exp(log_mass - log_total), log_total
            self._limit(matters.sum(), min(self.effort.most_cells, _MOST_EVALUATIONS))
            self._evaluate(np.nonzero(todo))

    def halve(self, i: int) -> None:
        """Halve the step of axis i. The new cells between the old ones are not yet evaluated."""
        self._limit(2 * self.table.size, _MOST_CELLS)
        axis, between = self.axes[i], range(1, self.table.shape[i])
        self.table = np.insert(self.table - np.log(2), between, np.nan, axis=i)
        self.axes[i] = replace(axis, step=axis.step / 2, first=2 * axis.first)

    def _evaluate(self, cells: tuple[np.ndarray, ...]) -> None:
        for axis, offsets in zip(self.axes, cells, strict=True):
            if np.abs(axis.angle(offsets)).max() > _LONGEST:
                raise _endless(axis)
        volume = sum(map(np.log, map(Axis.spacing, self.axes, cells)))
        free = np.column_stack([*map(Axis.free, self.axes, cells)])
        self.table[cells] = self.log_density(free) + volume

    def _pad(self, room: list[list[int]]) -> None:
        """Add so many cells before and after each axis."""
        self._limit(np.prod(np.sum(room, axis=1) + self.table.shape, dtype=float), _MOST_CELLS)
        self.table = np.pad(self.table, room, constant_values=np.nan)
        self.axes = [replace(a, first=a.first - r[0]) for a, r in zip(self.axes, room, strict=True)]

    def _limit(self, cells: float, most: int) -> None:
        if cells > most:
            names = " and ".join(axis.scale.name for axis in self.axes)
            raise IntegrationError(
                f"the integral over {names} did not converge, so the posterior may be improper, "
                "or have a jump or a narrow ridge, which centring the predictors can remove"
            )
