"""How a column of times is counted: as plain numbers, or as dates, in days or in months.

Dates come as days since 1970, in UTC if they had a zone. A change of the clocks then makes a day an
hour longer or shorter, and local midnight may fall on the day before.
"""

from typing import Literal, Self

import numpy as np
import pandas as pd
from msgspec import Struct

from truepost.arrays import Array

# A gap this near to a whole number of steps counts as whole.
NEARLY_WHOLE = 1e-3
_DAYS_IN_A_MONTH = 365.25 / 12
_IN_A_DAY = {"day": 1, "hour": 24, "minute": 1440, "second": 86_400}
_MICROSECONDS_IN_A_DAY = 86_400e6


class Clock(Struct, frozen=True, forbid_unknown_fields=True):
    """The times in a `column` count in a `unit`, which is "" for numbers.

    Dates that are whole days apart go by the calendar. They have a `time_of_day`, in days, and a
    time less that is within an hour of its local date's midnight.
    """

    column: str
    unit: Literal["", "day", "month"] = ""
    time_of_day: float | None = None

    @classmethod
    def of_dates(cls, column: str, earlier: Array, later: Array, may_be_months: bool) -> Self:
        """Count in months, or else in days of the calendar, if that makes every gap whole."""
        time = float(earlier[0] % 1)
        calendars = [cls(column, "day", time)]
        if may_be_months and (later - earlier).min() > 27:
            # The local date is UTC's, or the day after, or the day before.
            calendars = [cls(column, "month", time + day) for day in (0, -1, 1)] + calendars
        whole = (each for each in calendars if are_whole(each.elapsed(earlier, later)))
        return next(whole, cls(column, "day"))

    def elapsed(self, earlier: Array, later: Array) -> Array:
        """Count the units between pairs of times."""
        if not self.unit:
            return later - earlier
        # Dates are read in whole microseconds, so this undoes the rounding of the days.
        days = np.rint((later - earlier) * _MICROSECONDS_IN_A_DAY) / _MICROSECONDS_IN_A_DAY
        if self.time_of_day is None:
            return days
        whole = np.maximum(np.rint(days), 1)
        days = np.where(np.isclose(24 * np.abs(days - whole), 1), whole, days)
        dates = np.rint(earlier - self.time_of_day)
        return _months(dates, dates + days) if self.unit == "month" else days

    def after(self, time: float, lengths: Array) -> Array:
        """Give the times that are so many units later."""
        if self.unit != "month":
            return time + lengths
        date = pd.Timestamp(np.rint(time - (self.time_of_day or 0)), unit="D")
        return time + np.array([(date + pd.DateOffset(months=int(k)) - date).days for k in lengths])

    def length_in_words(self, length: float) -> str:
        """Write so many units as "0.5", "3 months" or "15 minutes"."""
        unit = self.unit
        if unit == "day":
            unit = next((name for name, n in _IN_A_DAY.items() if length * n > 0.999), "second")
            length *= _IN_A_DAY[unit]
        count = f"{length:.6g}"
        return f"{count} {unit}{'' if count == '1' else 's'}" if unit else count

    def time_in_words(self, time: float) -> str:
        if not self.unit:
            return f"{time:.15g}"
        moment = pd.Timestamp(round(time * _MICROSECONDS_IN_A_DAY), unit="us")
        return str(moment).removesuffix(" 00:00:00")


def are_whole(steps: Array) -> bool:
    """Tell whether every gap is one step, or several whole ones."""
    return bool((np.abs(steps - np.maximum(np.rint(steps), 1)) <= NEARLY_WHOLE).all())


def _months(earlier: Array, later: Array) -> Array:
    """The months between days since 1970. From 31 January to 28 February is a whole one."""
    dates = [pd.DatetimeIndex(pd.to_datetime(np.floor(t), unit="D")) for t in (earlier, later)]
    first, second = (np.asarray(each.day) for each in dates)
    months = [np.asarray(12 * each.year + each.month) for each in dates]
    is_clipped = np.where(first < second, dates[0].is_month_end, dates[1].is_month_end)
    days = np.where(is_clipped, 0, second - first) + later % 1 - earlier % 1
    return months[1] - months[0] + days / _DAYS_IN_A_MONTH
