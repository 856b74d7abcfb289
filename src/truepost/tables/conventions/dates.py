"""Dates as people write them. The order of day and month is settled by a whole column."""

import itertools
import re

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truepost.tables.cells import ArrowColumn

ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_TIME = r"(?:(?:T|,? )\d\d?:\d\d.*)?"
_YEAR_FIRST = re.compile(rf"\d{{4}}([-/.])\d\d?\1\d\d?{_TIME}|[12]\d{{3}}-(?:0[1-9]|1[0-2])")
_NUMERIC = re.compile(rf"\d\d?([-/.])\d\d?\1(?:\d\d|\d{{4}}){_TIME}")
_NAMED = re.compile(
    rf"(?:\d\d?[- ]{_MONTH}[- ](?:\d\d|\d{{4}})|{_MONTH} (?:\d\d?,? )?\d{{4}}){_TIME}",
    re.IGNORECASE,
)

_ORDERED = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y"), "ymd": ("%y %m %d",)}
_SHORT_MONTHS = ("%d %b %Y", "%d %b %y", "%b %d %Y", "%b %Y")
_SELF_EVIDENT = ("%Y %m %d", *_SHORT_MONTHS, *(form.replace("%b", "%B") for form in _SHORT_MONTHS))
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")


def is_date(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in (_YEAR_FIRST, _NUMERIC, _NAMED))


def is_time(cell: str) -> bool:
    """Tell a time as a spreadsheet gives it. With no seconds, 1:10 may be a ratio or a name."""
    return re.fullmatch(r"(-?\d+ days?, )?\d+:\d\d:\d\d(\.\d+)?( [AP]M)?", cell) is not None


def is_iso_date(cell: str) -> bool:
    return is_date(cell) and cell[4:8:3] == "--"


def read_dates(text: ArrowColumn, order: str) -> tuple[NDArray[np.datetime64], NDArray[np.bool_]]:
    """Give the moments, in UTC if a cell has a zone, and flag any other cells that are not null."""
    codes, distinct = pd.factorize(text.to_pandas())
    cells = pd.Series(distinct, dtype="str")
    # pandas would take a bare 2024 for a date as well.
    moments = _parse(cells.where(cells.str.match(r"\d{4}-\d\d?(-|$)")), "ISO8601")
    spaced = cells[np.isnat(moments)].str.replace(r"[-/., ]+", " ", regex=True)
    for time, date in itertools.product(_TIMES, (*_ORDERED[order], *_SELF_EVIDENT)):
        if spaced.empty:
            break
        moments[spaced.index] = found = _parse(spaced, date + time)
        spaced = spaced.loc[np.isnat(found)]
    values = np.append(moments, np.datetime64("NaT", "us"))[codes]
    return values, np.isnat(values) & (codes >= 0)


def detect_order(text: ArrowColumn) -> tuple[str | None, str | None]:
    """Give the order that more cells fit, or else a cell that the two orders read differently."""
    (day_first, not_day), (month_first, not_month) = (read_dates(text, o) for o in ("dmy", "mdy"))
    if not_day.sum() != not_month.sum():
        return "dmy" if not_day.sum() < not_month.sum() else "mdy", None
    if not_day.any():  # A cell that fits no order, or only the other one, is the fault to name.
        return "dmy", None
    either = (day_first != month_first) & ~np.isnat(day_first)
    return None, text[int(either.argmax())].as_py() if either.any() else None


def _parse(cells: pd.Series, form: str) -> NDArray[np.datetime64]:
    moments = pd.to_datetime(cells, format=form, errors="coerce", utc=True)
    return moments.dt.tz_localize(None).to_numpy("datetime64[us]", copy=True)
