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
from truepost.integrate.lattice import Axis, Lattice
from truepost.integrate.modes import Mode, curvature
from truepost.posterior.scale import LogDensity, Scale

# A costly, kinked or blurred density may leave this error, in sds. A larger one is refused.
_ACCEPTABLE_ERROR = 1e-3
# How far the log density must fall. It is deep enough for the moments of a heavy tail.
_DEPTH = 45.0
_MOST_CELLS = 20_000_000
_MOST_EVALUATIONS = 2_000_000
_AMPLE = 500_000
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
    lattice = _Growing(log_density, scales, modes, effort)
    every_axis, refined = list(range(len(scales))), False
    while True:
        lattice.flood()
        log_total = float(special.logsumexp(lattice.log_mass))  # type: ignore[arg-type]
        mass = np.exp(lattice.log_mass - log_total)
        _require_tails_in_range(mass, lattice.axes)
        error = _change(mass, lattice.axes, every_axis)
        changes = np.array([_change(mass, lattice.axes, [i]) for i in every_axis])
        worst = max(error, changes.max())
        coarse = np.flatnonzero(changes > max(tolerance, changes.max() / 1e3)).tolist()
        coarse = coarse or every_axis
        evaluations = np.count_nonzero(mass) * 2 ** len(coarse)
        costly = evaluations > min(effort.ample_cells, _AMPLE) or max(mass.shape) > _LONG_AXIS
        if worst <= tolerance or (costly and worst <= _ACCEPTABLE_ERROR):
            result = Lattice(tuple(lattice.axes), mass, error if worst <= tolerance else worst)
            coarse, refined = () if refined else effort.refine(result), True
            if not coarse:
                return result, log_total
        for i in coarse:
            lattice.halve(i)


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


def _require_tails_in_range(mass: Array, axes: list[Axis]) -> None:
    """Refuse a tail that overflow, or rounding onto a bound, has cut off before its end."""
    for i, axis in enumerate(axes):
        scale, index = axis.scale, axis.first + np.arange(mass.shape[i], dtype=float)
        with np.errstate(all="ignore"):
            value = axis.value(index)
            gaps = [np.abs(value - end) for end in (scale.lower, scale.upper)]
            lost = (np.minimum(*gaps) < 1e-100 + 1e-14 * np.abs(value)) | (np.abs(value) > 1e100)
        if np.moveaxis(mass, i, 0)[lost].sum() > 1e-6:
            raise EndlessTail(
                f"the posterior of {scale.name} does not die away within the range of floating "
                "point, so it is improper or nearly so, and needs a firmer prior"
            )


class _Growing:
    """The log density on a growing lattice. NaN marks a node that has not been evaluated."""

    def __init__(
        self, log_density: LogDensity, scales: Sequence[Scale], modes: list[Mode], effort: Effort
    ) -> None:
        self.log_density = log_density
        self.most_evaluations = min(effort.most_cells, _MOST_EVALUATIONS)
        self.axes: list[Axis] = []
        seeds, extents = [], _extents(log_density, modes[0])
        for i, scale in enumerate(scales):
            at, widths = np.array([(mode.at[i], mode.widths[i]) for mode in modes]).T
            reach = max(4 * extents[i], np.abs(at - at[0]).max())
            axis = Axis(scale, at[0], widths[0], reach, step=effort.step * widths.min())
            index = np.round(axis.index(at)).astype(int)
            self.axes.append(replace(axis, first=int(index.min())))
            seeds.append(index - index.min())
        self.table = self._blank([cells.max() + 1 for cells in seeds])
        self._evaluate(tuple(seeds))

    @property
    def log_mass(self) -> Array:
        return np.where(np.isnan(self.table), -np.inf, self.table)

    def flood(self) -> None:
        """Evaluate the neighbours of every node that matters, until none is left."""
        while True:
            matters = self.table > np.nanmax(self.table) - _DEPTH
            if self._pad(matters):
                continue
            matters = ndimage.maximum_filter(matters, 3)
            todo = matters & np.isnan(self.table)
            if not todo.any():
                return
            if matters.sum() > self.most_evaluations:
                raise self._failure()
            self._evaluate(np.nonzero(todo))

    def halve(self, i: int) -> None:
        """Halve the step of axis i. The new nodes between the old ones are not yet evaluated."""
        axis, shape = self.axes[i], list(self.table.shape)
        shape[i] = 2 * shape[i] - 1
        table = self._blank(shape)
        np.moveaxis(table, i, 0)[::2] = np.moveaxis(self.table, i, 0) - np.log(2)
        self.table, self.axes[i] = table, replace(axis, step=axis.step / 2, first=2 * axis.first)

    def _evaluate(self, cells: tuple[np.ndarray, ...]) -> None:
        pairs = [(a, c + float(a.first)) for a, c in zip(self.axes, cells, strict=True)]
        for axis, index in pairs:
            if np.abs(index).max() * axis.step > _LONGEST * axis.reach:
                raise EndlessTail(
                    f"the posterior of {axis.scale.name} does not die away, so it is improper"
                )
        free = np.column_stack([axis.free(index) for axis, index in pairs])
        volume = sum(np.log(axis.spacing(index)) for axis, index in pairs)
        self.table[cells] = self.log_density(free) + volume

    def _pad(self, matters: np.ndarray) -> bool:
        """Make room on each side that a node which matters has reached."""
        room = [
            (8 * int(matters.take(0, i).any()), 8 * int(matters.take(-1, i).any()))
            for i in range(matters.ndim)
        ]
        if not np.any(room):
            return False
        self._allow(np.add(self.table.shape, np.sum(room, axis=1)))
        self.table = np.pad(self.table, room, constant_values=np.nan)
        self.axes = [replace(a, first=a.first - r[0]) for a, r in zip(self.axes, room, strict=True)]
        return True

    def _blank(self, shape: Sequence[int]) -> Array:
        self._allow(np.array(shape))
        return np.full(shape, np.nan)

    def _allow(self, shape: np.ndarray) -> None:
        if np.prod(shape, dtype=float) > _MOST_CELLS:
            raise self._failure()

    def _failure(self) -> IntegrationError:
        names = " and ".join(axis.scale.name for axis in self.axes)
        return IntegrationError(
            f"the integral over {names} did not converge, so the posterior may be improper, or "
            "have a jump or a narrow ridge, which centring the predictors can remove"
        )


def _change(mass: Array, axes: list[Axis], thinned: list[int]) -> float:
    """Measure how the total and the first two moments move if these axes lose their odd nodes."""
    difference = mass.copy()
    for i in thinned:
        even = (np.arange(mass.shape[i]) + axes[i].first) % 2 == 0
        np.moveaxis(difference, i, -1)[...] *= 2 * even
    difference -= mass
    changes = []
    for i, size in enumerate(mass.shape):
        others = tuple(j for j in range(mass.ndim) if j != i)
        marginal = mass.sum(axis=others)
        position = np.arange(size) - marginal @ np.arange(size)
        position /= max(np.sqrt(marginal @ position**2), 1.0)
        changes.append(difference.sum(axis=others) @ np.vander(position, 3))
    return float(np.abs(changes).max())
