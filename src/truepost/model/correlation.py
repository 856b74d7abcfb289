"""Noise that is correlated in time: two rows of one series have the correlation ρ^(gap in steps).

This is an autoregression of order 1, which is a Markov process. Given the rows just before and
after it, a row's noise says nothing more of the others'. So every formula needs only neighbours.
"""

from typing import Any, Self

import numpy as np
import pandas as pd

from truepost.arrays import Array
from truepost.model.clock import NEARLY_WHOLE, Clock, are_whole
from truepost.model.equation import AND, EquationContext, EquationLine
from truepost.model.parts import ModelPart
from truepost.model.shares import ArctanhBeta, Known, Learned, Share
from truepost.model.sheet import Sheet
from truepost.posterior.scale import Scale
from truepost.spec import NOISE_CORR, SeriesRows

# Times that were written with 15 digits leave a gap uncertain by this share of the times.
_ROUNDING = 1e-14
# The commonest gap is rare if it comes once, or makes up no more than this share of the gaps.
_RARE = 0.1


class Autoregression(ModelPart, frozen=True):
    """The correlation of a `Noise`. ρ is `held`, or else uniform on the values that it can have.

    A `step` is so many of the `clock`'s units. ρ can be negative only if every gap `is_whole`,
    since a negative number has no fractional power. `usual_gap` is the median gap, in steps.
    """

    clock: Clock
    step: float
    is_whole: bool
    usual_gap: float = 1.0
    held: float | None = None

    def __post_init__(self) -> None:
        if not (self.step > 0 and self.usual_gap > 0 and abs(self.held or 0) < 1):
            raise ValueError("its step in time or its noise_corr is out of range.")

    @classmethod
    def placed(
        cls, series: SeriesRows, name: str, are_dates: bool, step: float | None, held: float | None
    ) -> Self:
        """Take the step from the rows, unless it is given. `name` is that of the times' column."""
        later = np.flatnonzero(series.before >= 0)
        times = series.times[series.before[later]], series.times[later]
        if not len(later):
            raise ValueError("No series has two rows, so there is no correlation: remove ar(...).")
        clock = Clock.of_dates(name, *times, step is None) if are_dates else Clock(name)
        gaps, counts = np.unique_counts(clock.elapsed(*times))
        median = float(gaps[np.searchsorted(np.cumsum(counts), len(later) / 2)])
        if step is None:
            step, count = _commonest(gaps, counts, _ROUNDING * np.abs(series.times).max())
            # Among irregular times it is an accident, at which a uniform ρ would mean nothing.
            if count <= max(_RARE * len(later), 1) and not are_whole(gaps / step):
                step = median
        return cls(clock, step, are_whole(gaps / step), median / step, held)

    @property
    def may_be_negative(self) -> bool:
        return self.is_whole if self.held is None else self.held < 0

    @property
    def step_in_words(self) -> str:
        """The step as it is printed, such as "0.5" or "3 months"."""
        return self.clock.length_in_words(self.step)

    def gaps(self, earlier: Array, later: Array) -> Array:
        """Count the steps between pairs of times, or refuse a fraction that ρ has no power for."""
        steps = self.clock.elapsed(earlier, later) / self.step
        if not self.is_whole:
            return steps
        is_whole = np.abs(steps - (whole := np.rint(steps))) <= NEARLY_WHOLE
        if self.may_be_negative and not is_whole.all():
            i = int(is_whole.argmin())
            first, second = (self.clock.time_in_words(each[i]) for each in (earlier, later))
            raise ValueError(
                f"{self.clock.column} goes from {first} to {second}, which is {steps[i]:.3f} times "
                f"the step of {self.step_in_words}. The correlation may be negative, and so has no "
                "value at a fraction of a step: use whole steps, or hold noise_corr above 0."
            )
        return np.where(is_whole, whole, steps)

    def gaps_to(self, series: SeriesRows, others: np.ndarray) -> Array:
        """Count the steps from each row to the one at its position in `others`: inf for −1."""
        gaps, has = np.full(len(others), np.inf), others >= 0
        own, other = series.times[has], series.times[others[has]]
        gaps[has] = self.gaps(np.minimum(own, other), np.maximum(own, other))
        return gaps

    def times_after(self, time: float, count: int) -> Array:
        """Give the times that are 1 to `count` steps later."""
        return self.clock.after(time, self.step * np.arange(1, count + 1, dtype=np.float64))

    def share(self) -> Share:
        if self.held is not None:
            return Known(self.held)
        rho = Scale(NOISE_CORR, -1.0 if self.is_whole else 0.0, 1.0, light_tailed=True)
        # The search starts where the usual neighbours have a correlation of 0.3. It also tries a
        # strong one, which may explain what a curve or a group would.
        first = float(rho.free(np.array(0.3 ** (1 / self.usual_gap))))
        return Learned(rho, ArctanhBeta(width=2, first=first, tilt=2.5))

    def lines(self, context: EquationContext) -> list[EquationLine]:
        lower = "−1" if self.is_whole else "0"
        prior = f"ρ ~ Uniform({lower}, 1)" if self.held is None else f"ρ = {self.held:.6g}"
        gloss = f"within a series; ρ is {NOISE_CORR}, and a step is {self.step_in_words}"
        return [EquationLine((f"corr(ε, ε′) = ρ^(steps apart){AND}{prior}",), gloss)]

    def plain(self, sheet: Sheet, series: SeriesRows, residuals: Any, sds: Any) -> tuple[Any, Any]:
        """Write in PyMC what the row before adds to each row's mean, and the sd that is left."""
        import pymc as pm

        rows = pd.DataFrame({"row": range(len(series.times)), "time": series.times})
        before = rows.sort_values("time").groupby(pd.Series(series.codes)).shift().sort_index()
        follows = before["row"].notna().to_numpy()
        previous, gaps = before["row"].fillna(0).to_numpy(int), np.ones(len(rows))
        gaps[follows] = self.gaps(before["time"].to_numpy()[follows], series.times[follows])

        lower = -1 if self.is_whole else 0
        rho = self.held or sheet.scalar(pm.Uniform, NOISE_CORR, lower=lower, upper=1)[..., None]
        phi = rho**gaps * follows
        return phi * sds * (residuals / sds)[..., previous], sds * (1 - phi**2) ** 0.5


def _commonest(gaps: Array, counts: np.ndarray, rounding: float) -> tuple[float, int]:
    """Give the commonest of some sorted gaps, or the least on a tie, and how often it comes.

    Rounding makes no gap distinct.
    """
    kind = np.cumsum(np.diff(gaps, prepend=gaps[0]) > rounding)
    chosen = kind == np.bincount(kind, counts).argmax()
    gap = np.average(gaps[chosen], weights=counts[chosen])
    return float(f"{gap:.12g}"), int(counts[chosen].sum())
