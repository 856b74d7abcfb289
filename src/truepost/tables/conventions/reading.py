"""Read any block of a column by its convention, or name the line at fault."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from truepost.tables.cells import Cells, Text, flags, is_among, is_text, pc, trimmed
from truepost.tables.conventions.dates import ORDERS, read_dates
from truepost.tables.conventions.numbers import is_number, plain_numbers, read_numbers
from truepost.tables.kinds import Convention, Need
from truepost.tables.names import composed

BOOLEANS = ("false", "true")


def read(column: Text, how: Convention) -> tuple[Any, NDArray[np.bool_]]:
    """The values, and which cells do not fit."""
    bad = np.zeros(len(column), dtype=bool)
    if not is_text(column):
        return _typed(column, how), bad
    if how.kind == "numbers":
        if (values := plain_numbers(column, how.decimal or ".")) is None:
            values, bad = read_numbers(present(column, how), how.decimal or ".", how.unit)
        return _without_codes(values, how), bad
    text = present(column, how)
    if how.kind == "dates":
        return read_dates(text, how.date_order or "dmy")
    if how.kind == "booleans":
        lower, absent = pc.ascii_lower(text), flags(pc.is_null(text))
        values = pd.arrays.BooleanArray(is_among(lower, ["true"]), absent)
        return values, ~is_among(lower, BOOLEANS) & ~absent
    distinct = text.unique().drop_null()
    levels = pa.array(map(composed, distinct.to_pylist()), pa.string(), size=len(distinct))
    return levels.take(pc.index_in(text, distinct)).to_pandas(), bad


def present(column: Text, how: Convention) -> Text:
    """The cells trimmed, with null for each missing value."""
    text = trimmed(column)
    absent = is_among(pc.ascii_lower(text), how.missing)
    if how.levels:
        absent &= ~is_among(text, how.levels)
    return pc.if_else(absent, None, text) if absent.any() else text


def _typed(column: Text, how: Convention) -> Any:
    if pa.types.is_decimal(column.type):  # Arrow's direct cast can miss the nearest float.
        column = column.cast(pa.string()).cast(pa.float64())
    values = column.to_pandas(date_as_object=False)
    return _without_codes(values.to_numpy(), how) if values.dtype.kind in "fiu" else values


def _without_codes(values: NDArray[Any], how: Convention) -> NDArray[Any]:
    """`--missing -999` holds for -999.0 as well."""
    codes = [float(code) for code in how.missing if re.fullmatch(r"-?\d+(\.\d*)?", code)]
    return np.where(np.isin(values, codes), np.nan, values) if codes else values


class Column(NamedTuple):
    """Where a table has a needed column, and how to read it."""

    position: int
    need: Need
    convention: Convention

    def read(self, cells: Cells) -> tuple[Any, NDArray[np.bool_]]:
        return read(cells.columns[self.position], self.convention)


def to_frames(
    blocks: Iterable[Cells], columns: Mapping[str, Column]
) -> Iterator[tuple[Cells, pd.DataFrame]]:
    """Each block, with these columns in a frame that is indexed by line."""
    blocks, rows = iter(blocks), 0
    for cells in blocks:
        values, rows = {}, rows + len(cells)
        for name, column in columns.items():
            values[name], bad = column.read(cells)
            if bad.any():
                count = int(bad.sum())
                for later in blocks:
                    count, rows = count + int(column.read(later)[1].sum()), rows + len(later)
                raise _unreadable(column, cells[bad], count, rows)
        frame = pd.DataFrame(values, index=pd.RangeIndex(len(cells)), copy=False)
        yield cells, frame.set_axis(pd.Index(cells.lines, name=cells.unit))


def _unreadable(column: Column, bad: Cells, count: int, rows: int) -> ValueError:
    """`bad` starts with the first of `count` rows that cannot be read, among `rows` in all."""
    how, cell = column.convention, bad.only([column.position])
    (name,), (value,) = cell.names, cell.row(0)
    if how.kind == "booleans":
        expected = "true or false"
    elif how.kind == "dates":
        order = how.date_order
        expected = f"a date with the {ORDERS[order]}" if order else "a date, such as 2025-01-31"
    elif is_number(value):
        unit = f"the unit {how.unit!r}" if how.unit else "no unit"
        expected = f"a number with the decimal mark {how.decimal or '.'!r} and {unit}"
    elif count == rows > 2:
        return ValueError(
            f"Column {name!r} must hold numbers where it is used, but has none: "
            f"{bad.place(0)} has {value!r:.60}, which is not a number. A category "
            "can only be a predictor of its own, or part of an interaction."
        )
    else:
        expected = "a number"
    more = f" (nor are {count - 1:,} more)" if count > 2 else ""
    category = ", or write the column in C() if it is a category" * (column.need == "anything")
    return ValueError(
        f"Column {name!r} has {value!r:.60} at {bad.place(0)}, which is not "
        f"{expected}{more}; correct it, or declare it with --missing{category}."
    )
