"""Read any block of a column by its convention, or name the line at fault."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from truepost.tables.cells import Cells, Text, flags, is_among, is_text, pc, trimmed, unguarded
from truepost.tables.conventions.dates import ORDERS, read_dates
from truepost.tables.conventions.numbers import is_number, plain_numbers, read_numbers
from truepost.tables.kinds import Convention, Need
from truepost.tables.names import composed
from truepost.tables.typed import as_seen, as_text, is_labels, to_series

BOOLEANS = ("false", "true")


def read(column: Text, how: Convention) -> tuple[Any, NDArray[np.bool_]]:
    """The values, and which cells do not fit."""
    bad = np.zeros(len(column), dtype=bool)
    if how.kind == "categories" and is_labels(column):
        return _categorical(column, how), bad
    if not is_text(column := as_text(column)):
        values = to_series(column)
        return _without_codes(values, how) if values.dtype.kind in "fiu" else values, bad
    if how.kind == "numbers":
        if how.unit or (values := plain_numbers(column, how.decimal or ".")) is None:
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
    names = (composed(as_seen(level)) for level in distinct.to_pylist())
    levels = pa.array(names, pa.string(), size=len(distinct))
    return levels.take(pc.index_in(text, distinct)).to_pandas(), bad


def present(column: Text, how: Convention) -> Text:
    """The cells trimmed, with null for each missing value."""
    text = unguarded(trimmed(column))
    absent = is_among(pc.ascii_lower(text), how.missing)
    if how.levels:
        absent &= ~is_among(text, how.levels)
    return pc.if_else(absent, None, text) if absent.any() else text


def _categorical(column: Text, how: Convention) -> pd.Series:
    """The levels are read as any text is, and keep their order."""
    stored = column.to_pandas().cat
    levels, _ = read(pa.array(stored.categories.tolist(), pa.string()), how)
    codes, distinct = pd.factorize(levels)
    codes = np.append(codes, -1)[stored.codes]
    return pd.Series(pd.Categorical.from_codes(codes, distinct, stored.ordered))


def _without_codes(values: Any, how: Convention) -> Any:
    """`--missing -999` holds for -999.0 as well."""
    if not (codes := [float(c) for c in how.missing if re.fullmatch(r"-?\d+(\.\d*)?", c)]):
        return values
    if values.dtype.kind in "iu":  # NaN would make floats of them, which cannot hold a long id.
        return values.convert_dtypes().mask(values.isin(codes))
    # In single precision, -9.99 is another number.
    return np.where(np.isin(values, np.array(codes, values.dtype)), np.nan, values)


class Column(NamedTuple):
    """Where a table has a needed column, and how to read it."""

    position: int
    need: Need
    convention: Convention

    def read(self, cells: Cells) -> tuple[Any, NDArray[np.bool_]]:
        return read(cells.columns[self.position], self.convention)


def to_frames(
    blocks: Iterable[Cells], columns: Mapping[str, Column], real: Sequence[float] = ()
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
        frame.attrs = {"real": real} if real else {}
        yield cells, frame.set_axis(pd.Index(cells.lines, name=cells.unit))


def _unreadable(column: Column, bad: Cells, count: int, rows: int) -> ValueError:
    """`bad` starts with the first of `count` rows that cannot be read, among `rows` in all."""
    how, cell = column.convention, bad.only([column.position])
    (name,), value = cell.names, as_seen(cell.row(0)[0])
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
