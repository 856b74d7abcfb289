"""Noise that is correlated in time: two rows of one series have the correlation ρ^(gap in steps).

This is an autoregression of order 1, which is a Markov process. Given the rows just before and
after it, a row's noise says nothing more of the others'. So every formula needs only neighbours.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from truepost.arrays import Array
from truepost.model.equation import AND, EquationContext, EquationLine
from truepost.model.parts import ModelPart
from truepost.model.shares import Share
from truepost.posterior.scale import Scale
from truepost.spec import NOISE_CORR, SeriesRows
from truepost.wording import counted

# Times that were written with 15 digits leave a gap uncertain by this share of the times.
_ROUNDING = 1e-14
# A gap this near to a whole number of steps counts as whole.
_NEARLY_WHOLE = 1e-3
_DAYS_IN_A_MONTH = 365.25 / 12


class Autoregression(ModelPart, frozen=True):
    """The correlation of a `Noise`. ρ is `held`, or else uniform on the values that it can have.

    A `step` is so many of the `unit`, which is "day" or "month" for dates and "" for numbers. ρ can
    be negative only if every gap `is_whole`, since a negative number has no fractional power.
    `usual_gap` is the median gap, in steps.
    """

    step: float
    unit: str
    is_whole: bool
    usual_gap: float = 1.0
    held: float | None = None

    def __post_init__(self) -> None:
        if not (self.step > 0 and self.usual_gap > 0 and abs(self.held or 0) < 1):
            raise ValueError("its step in time or its noise_corr is out of range.")

    @classmethod
    def placed(
        cls, series: SeriesRows, are_dates: bool, step: float | None, held: float | None
    ) -> Self:
        """Take the step from the rows, unless it is given: it is their commonest gap."""
        later = np.flatnonzero(series.before >= 0)
        times = series.times[series.before[later]], series.times[later]
        if not len(later):
            raise ValueError("No series has two rows, so there is no correlation: remove ar(...).")
        gaps, unit = times[1] - times[0], "day" if are_dates else ""
        if are_dates and step is None and gaps.min() >= 28 and _are_whole(_months(*times)):
            gaps, unit = _months(*times), "month"
        distinct, counts = np.unique_counts(gaps)
        step = step or _commonest(distinct, counts, _ROUNDING * np.abs(series.times).max())
        usual = distinct[np.searchsorted(np.cumsum(counts), len(gaps) / 2)] / step
        return cls(step, unit, _are_whole(distinct / step), float(usual), held)

    @property
    def may_be_negative(self) -> bool:
        return self.is_whole if self.held is None else self.held < 0

    @property
    def step_in_words(self) -> str:
        """The step as it is printed, such as "0.5" or "3 months"."""
        if self.unit and self.step.is_integer():
            return counted(int(self.step), self.unit)
        return f"{self.step:.6g}" + f" {self.unit}s" * bool(self.unit)

    def gaps(self, earlier: Array, later: Array) -> Array:
        """Count the steps between pairs of times, or refuse a fraction that ρ has no power for."""
        steps = (_months(earlier, later) if self.unit == "month" else later - earlier) / self.step
        if not self.is_whole:
            return steps
        is_whole = np.abs(steps - (whole := np.rint(steps))) <= _NEARLY_WHOLE
        if self.may_be_negative and not is_whole.all():
            raise ValueError(
                f"Two times are {steps[~is_whole][0]:.4g} steps of {self.step_in_words} apart. The "
                "correlation may be negative, and so has no value at a fraction of a step: use "
                "whole steps, or hold noise_corr above 0."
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
        steps = self.step * np.arange(1, count + 1)
        if self.unit != "month":
            return time + steps
        date = pd.Timestamp(np.floor(time), unit="D")
        return time + np.array([(date + pd.DateOffset(months=int(k)) - date).days for k in steps])

    def share(self) -> Share:
        if self.held is not None:
            return KnownCorrelation(self.held)
        return UniformCorrelation(-1.0 if self.is_whole else 0.0, self.usual_gap)

    def lines(self, context: EquationContext) -> list[EquationLine]:
        prior = f"ρ ~ Uniform({'−1' if self.is_whole else '0'}, 1)"
        prior = prior if self.held is None else f"ρ = {self.held:.6g}"
        gloss = (
            f"within a series; ρ ({NOISE_CORR}) is the correlation at one step, which is "
            f"{self.step_in_words}"
        )
        return [EquationLine((f"corr(ε, ε′) = ρ^(steps apart){AND}{prior}",), gloss)]

    def plain(self, series: SeriesRows, residuals: Any, sds: Any, dims: Any) -> tuple[Any, Any]:
        """Write in PyMC what the row before adds to each row's mean, and the sd that is left."""
        import pymc as pm
        import pytensor.tensor as pt

        rows = pd.DataFrame({"row": range(len(series.times)), "time": series.times})
        before = rows.sort_values("time").groupby(pd.Series(series.codes)).shift().sort_index()
        follows = before["row"].notna().to_numpy()
        previous, gaps = before["row"].fillna(0).to_numpy(int), np.ones(len(rows))
        gaps[follows] = self.gaps(before["time"].to_numpy()[follows], series.times[follows])

        rho: Any = self.held
        if rho is None:
            rho = pm.Uniform(NOISE_CORR, -1 if self.is_whole else 0, 1, dims=dims)
        phi = pt.shape_padright(pt.as_tensor(np.float64(1) * rho)) ** gaps * follows
        return phi * sds * (residuals / sds)[..., previous], sds * pt.sqrt(1 - phi**2)


@dataclass(frozen=True)
class KnownCorrelation(Share):
    """A correlation that is not learned. Independent rows have one of 0."""

    value: float = 0.0

    def __call__(self, free: Array) -> Array:
        return np.full(len(free), self.value)


@dataclass(frozen=True)
class UniformCorrelation(Share):
    """A correlation whose prior is uniform from `lower` to 1. Rows are `usual_gap` steps apart."""

    lower: float
    usual_gap: float

    def __call__(self, free: Array) -> Array:
        return self.values(free)[:, 0]

    @property
    def scalars(self) -> tuple[Scale, ...]:
        return (Scale(NOISE_CORR, self.lower, 1.0, light_tailed=True),)

    @property
    def tilts(self) -> Array:
        """A step to a strong correlation, which may explain what a curve or a group would."""
        return np.array([[2.5]])

    def log_prior(self, free: Array) -> Array:
        return self.log_jacobian(free) - np.log(1 - self.lower)

    def start(self, log_sizes: Array) -> Array:
        """Whatever the sds, start where the usual neighbours have a correlation of 0.3."""
        return self.free(np.full((len(log_sizes), 1), 0.3 ** (1 / self.usual_gap)))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return self.free(rng.uniform(self.lower, 1, (count, 1)))


def _commonest(gaps: Array, counts: np.ndarray, rounding: float) -> float:
    """The commonest of some sorted gaps, or the least on a tie. Rounding makes no gap distinct."""
    kind = np.cumsum(np.diff(gaps, prepend=gaps[0]) > rounding)
    chosen = kind == np.bincount(kind, counts).argmax()
    return float(f"{np.average(gaps[chosen], weights=counts[chosen]):.12g}")


def _are_whole(steps: Array) -> bool:
    return bool((np.abs(steps - np.maximum(np.rint(steps), 1)) <= _NEARLY_WHOLE).all())


def _months(earlier: Array, later: Array) -> Array:
    """The months between days since 1970. From 31 January to 28 February is a whole one."""
    dates = [
        pd.DatetimeIndex(pd.to_datetime(np.floor(days), unit="D")) for days in (earlier, later)
    ]
    first, second = (np.asarray(each.day) for each in dates)
    months = [np.asarray(12 * each.year + each.month) for each in dates]
    is_clipped = np.where(first < second, dates[0].is_month_end, dates[1].is_month_end)
    days = np.where(is_clipped, 0, second - first) + later % 1 - earlier % 1
    return months[1] - months[0] + days / _DAYS_IN_A_MONTH
