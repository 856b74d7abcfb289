"""What a column in memory holds. Nothing is parsed, but text that was left unread is told."""

import pandas as pd
import pyarrow as pa

from truepost.tables.cells import matches, trimmed
from truepost.tables.conventions.dates import is_iso_date
from truepost.tables.conventions.numbers import read_numbers
from truepost.tables.kinds import ColumnKind

_KINDS: dict[str, ColumnKind] = {
    "string": "text",
    "boolean": "booleans",
    "categorical": "categories",
    **dict.fromkeys(("date", "datetime", "datetime64"), "dates"),
    **dict.fromkeys(("integer", "floating", "mixed-integer-float", "decimal", "empty"), "numbers"),
}
_TIMES = ("time", "timedelta", "timedelta64")


def kind_held(name: str, column: pd.Series) -> ColumnKind | None:
    """Tell what a column holds. It is None for values of several kinds, or of no known one."""
    if column.dtype.kind in "fiu":
        return "numbers"
    if (inferred := pd.api.types.infer_dtype(column, skipna=True)) == "period":
        raise ValueError(
            f"Column {name!r} holds periods; convert it to dates with .dt.to_timestamp(), or to "
            "text to use it as a category."
        )
    if inferred in _TIMES:
        raise ValueError(
            f"Column {name!r} holds durations or times of day; convert it to a "
            "number, such as hours, or to text to use it as a category."
        )
    return _KINDS.get(inferred)


def kind_spelt(column: pd.Series) -> ColumnKind:
    """Tell what most of the different values in a column of text look like.

    Whole numbers, months and amounts with a unit are often text on purpose, and so count as that.
    """
    text = trimmed(pa.array(column.dropna().unique().tolist(), pa.string()))
    unreadable = read_numbers(text, ".")[1] & read_numbers(text, ",")[1]
    if 2 * unreadable.sum() < len(text) and not matches(text, r"-?\d+").all():
        return "numbers"
    return "dates" if 2 * sum(map(is_iso_date, text.to_pylist())) > len(text) else "text"
