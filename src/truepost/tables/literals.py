"""Numbers, dates and missing values, as people write them in a cell."""

import itertools
import re
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from truepost.arrays import Array
from truepost.tables.cells import ArrowColumn, has, pc, trimmed
from truepost.tables.kinds import ColumnKind

# In lower case. Among words only the first set means missing, since "None" or "-" can be a level.
MISSING_WORDS = frozenset(
    {"", "na", "n/a", "nan", "null", "<na>", "\\n", "#n/a", "#nv", "#div/0!", "#value!", "#ref!"}
    | {"#num!", "#name?", "#null!"}
)
MISSING = MISSING_WORDS | {"none", "nil", "missing", "n.a.", "nat", ".", "?", "-", "--", "–", "—"}
# This stands in a sheet for a formula that was saved without its value.
UNCALCULATED = "#UNCALCULATED!"
PARTS = ("%", "‰")

_FANCY, _PLAIN = "０１２３４５６７８９．，＋－−–’\xa0\u2009\u202f", "0123456789.,+---'   "
_TO_PLAIN = str.maketrans(_FANCY, _PLAIN)
_CURRENCIES = "$€£¥₹"
# Letters right after digits are mostly codes, such as 2B, so only the commonest units count.
_UNIT = rf" ?(?:[{_CURRENCIES}%‰]|°[CF]?|[mkµ]?g|[mckµ]?m|m[lLs])| [A-Za-zµμΩ℃][A-Za-z/²³]{{0,9}}"
_ANY_NUMBER = re.compile(
    rf"[-+(]?([{_CURRENCIES}] ?)?-?[.,]?\d(?:[\d.,']| \d\d\d)*(?:[eE][-+]?\d+)?({_UNIT})?[-)]?",
    re.ASCII,
)
# What may stand before each decimal mark. Groups of two are the Indian way: 1,23,456.
_WHOLE_PARTS = {
    ".": r"\d+|[1-9]\d?\d?([, ']\d{3})+|[1-9]\d?(,\d\d)+,\d{3}",
    ",": r"\d+|[1-9]\d?\d?([. ']\d{3})+",
}

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    r"(?:\d{4}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2(?:\d\d|\d{4})"
    rf"|\d\d?[- ]{_MONTH}[- ](?:\d\d|\d{{4}})|{_MONTH} (?:\d\d?,? )?\d{{4}})"
    r"(?:(?:T|,? )\d\d?:\d\d.*)?|[12]\d{3}-(?:0[1-9]|1[0-2])",
    re.IGNORECASE,
)
_ORDERED = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y"), "ymd": ("%y %m %d",)}
_SHORT_MONTHS = ("%d %b %Y", "%d %b %y", "%b %d %Y", "%b %Y")
_SELF_EVIDENT = ("%Y %m %d", *_SHORT_MONTHS, *(form.replace("%b", "%B") for form in _SHORT_MONTHS))
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")


def is_number(cell: str) -> bool:
    """Tell whether a cell looks like a number in any style, with or without a unit."""
    return unit_of(cell) is not None


def unit_of(cell: str) -> str | None:
    """Give the unit or the currency of a number. It is None if the cell is no number."""
    match = _ANY_NUMBER.fullmatch(cell.translate(_TO_PLAIN))
    return match and (match[1] or match[2] or "").strip()


def read_numbers(text: ArrowColumn, decimal: str, unit: str = "") -> Array:
    """Give the nearest floats, or NaN for what is no number with this decimal mark and unit.

    A cell may leave the unit out, unless that is a percentage: beside 30%, 0.1 may well be 10%.

    >>> read_numbers(pa.array(["(1.234,5 €)", "7", "1.5"]), ",", "€").tolist()
    [-1234.5, 7.0, nan]
    """
    if unit not in PARTS and (values := plain_numbers(text, decimal)) is not None:
        return values
    if has(text, f"[{_FANCY}]").any():
        for fancy, plain in zip(_FANCY, _PLAIN, strict=True):
            text = pc.replace_substring(text, fancy, plain)
    digits = rf"(({_WHOLE_PARTS[decimal]})([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?"
    suffix = rf"( ?\Q{unit}\E)" if unit else "()"
    prefix = f"([{unit}] ?)?" if unit and unit in _CURRENCIES else ""
    size = prefix + digits + suffix + ("" if unit in PARTS else "?")
    signed = rf"[-+]?{size}|\({size}\)|{size}-|{prefix}-{size}"
    text = pc.if_else(has(text, f"^({signed}|0|[-+]?(?i:inf|infinity))$"), text, None)
    # What remains once the unit, the separators and an accountant's minus go is a plain number.
    separators = ", '" if decimal == "." else ". '"
    bare = pc.replace_substring_regex(text, f"[({_CURRENCIES}{separators}]|{suffix}?[-)]?$", "")
    values = np.asarray(pc.replace_substring(bare, ",", ".").cast(pa.float64()))
    return np.where(has(text, r"^\(|-$"), -values, values)


def plain_numbers(text: ArrowColumn, decimal: str = ".") -> Array | None:
    """Give the values quickly, if every cell is null or a number as a program writes it."""
    if decimal == ",":
        if pc.any(pc.match_substring(text, ".")).as_py():
            return None
        text = pc.replace_substring(text, ",", ".")
    try:
        pc.cast(text[:100], pa.float64())  # Arrow is slow to fail on a whole column.
        return pc.cast(text, pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


def exactly(number: float) -> str:
    """Write a sheet's 1.125 as 1125e-0003, which is the same number under either decimal mark."""
    if "." not in (text := repr(number).removesuffix(".0")):
        return text
    sign, digits, exponent = Decimal(text).as_tuple()
    return f"{'-' * sign}{''.join(map(str, digits))}e{exponent:+05}"


def as_seen(cell: str) -> str:
    """Undo `exactly`, and blank a formula that has no value. Other text stays as it is."""
    if re.fullmatch(r"-?\d+e[-+]0\d{3}", cell):
        return repr(float(cell))
    return "" if cell == UNCALCULATED else cell


def is_date(cell: str) -> bool:
    return _DATE.fullmatch(cell) is not None


def is_time(cell: str) -> bool:
    """Tell a time as a spreadsheet gives it. With no seconds, 1:10 may be a ratio or a name."""
    return re.fullmatch(r"(-?\d+ days?, )?\d+:\d\d:\d\d(\.\d+)?( [AP]M)?", cell) is not None


def read_dates(text: ArrowColumn, order: str) -> NDArray[np.datetime64]:
    """Give the moments, in UTC if a cell has a zone, or NaT for what is no date in this order."""
    codes, distinct = pd.factorize(text.to_pandas(), use_na_sentinel=False)
    cells = pd.Series(distinct, dtype="str")
    # pandas would take a bare 2024 for a date as well.
    moments = _parse(cells.where(cells.str.match(r"\d{4}-\d\d?(-|$)")), "ISO8601")
    spaced = cells.loc[np.isnat(moments)].dropna().str.replace(r"[-/., ]+", " ", regex=True)
    for time, date in itertools.product(_TIMES, (*_ORDERED[order], *_SELF_EVIDENT)):
        if spaced.empty:
            break
        moments[spaced.index] = found = _parse(spaced, date + time)
        spaced = spaced.loc[np.isnat(found)]
    return moments[codes]


def _parse(cells: pd.Series, form: str) -> NDArray[np.datetime64]:
    moments = pd.to_datetime(cells, format=form, errors="coerce", utc=True)
    return moments.dt.tz_localize(None).to_numpy("datetime64[us]", copy=True)


def kind_spelt(column: pd.Series) -> ColumnKind:
    """Tell what most of the different values in a column of text look like.

    Whole numbers, months and amounts with a unit are often text on purpose, and so count as that.
    """
    text = trimmed(pa.array(column.dropna().unique().tolist(), pa.string()))
    unreadable = np.isnan(read_numbers(text, ".")) & np.isnan(read_numbers(text, ","))
    if 2 * unreadable.sum() < len(text) and not has(text, r"^-?\d+$").all():
        return "numbers"
    dates = sum(map(is_date, text.filter(has(text, r"^\d{4}-\d\d-")).to_pylist()))
    return "dates" if 2 * dates > len(text) else "text"
