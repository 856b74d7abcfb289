"""Read any block of a column by its convention, or name the line at fault."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from truepost.tables.cells import (
    ArrowColumn,
    Cells,
    flags,
    is_among,
    is_text,
    pc,
    trimmed,
    unguarded,
)
from truepost.tables.conventions.dates import ORDERS, read_dates
from truepost.tables.conventions.numbers import is_number, plain_numbers, read_numbers
from truepost.tables.kinds import Convention, Need
from truepost.tables.names import composed
from truepost.tables.typed import as_seen, as_text, is_labels, to_series

BOOLEANS = ("false", "true")


def read(column: ArrowColumn, how: Convention) -> tuple[Any, NDArray[np.bool_]]:
    """Give a column's values, and flag the cells that do not fit its convention."""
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


def present(column: ArrowColumn, how: Convention) -> ArrowColumn:
    """Trim the cells, and put null for each missing value."""
    text = unguarded(trimmed(column))
    absent = is_among(pc.ascii_lower(text), how.missing)
    if how.levels:
        absent &= ~is_among(text, how.levels)
    return pc.if_else(absent, None, text) if absent.any() else text


def _categorical(column: ArrowColumn, how: Convention) -> pd.Series:
    """Read a stored categorical. Its levels are read as any text is, and keep their order."""
    stored = column.to_pandas().cat
    levels, _ = read(pa.array(stored.categories.tolist(), pa.string()), how)
    codes, distinct = pd.factorize(levels)
    codes = np.append(codes, -1)[stored.codes]
    return pd.Series(pd.Categorical.from_codes(codes, distinct, stored.ordered))


def _without_codes(values: Any, how: Convention) -> Any:
    """Blank the numbers that mean missing. `--missing -999` holds for -999.0 as well."""
    if not (codes := [float(c) for c in how.missing if re.fullmatch(r"-?\d+(\.\d*)?", c)]):
        return values
    if values.dtype.kind in "iu":  # NaN would make floats of them, which cannot hold a long id.
        return values.convert_dtypes().mask(values.isin(codes))
    # In single precision, -9.99 is another number.
    return np.where(np.isin(values, np.array(codes, values.dtype)), np.nan, values)


class NeededColumn(NamedTuple):
    """Where a table has a needed column, and how to read it."""

    position: int
    need: Need
    convention: Convention

    def refusal(self, name: str, cell: str, place: str, count: int = 1) -> ValueError:
        """Say why this `cell` cannot be read. It is the first of `count` such cells."""
        how, cell = self.convention, as_seen(cell)
        if how.kind == "booleans":
            expected = "true or false"
        elif how.kind == "dates":
            order = how.date_order
            expected = f"a date with the {ORDERS[order]}" if order else "a date, such as 2025-01-31"
        elif is_number(cell):
            unit = f"the unit {how.unit!r}" if how.unit else "no unit"
            expected = f"a number with the decimal mark {how.decimal or '.'!r} and {unit}"
        else:
            expected = "a number" + f" (nor are {count - 1:,} more)" * (count > 2)
        if self.need == "anything":
            category = ", or write the column in C() if it is a category"
        else:
            category = ". A category can only be a predictor" * (cell.isalpha() and count > 2)
        return ValueError(
            f"Column {name!r} has {cell!r:.60} at {place}, which is not {expected}; correct it, "
            f"or declare it with --missing{category}."
        )


def to_frame(
    cells: Cells, columns: Mapping[str, NeededColumn], real: Sequence[float]
) -> pd.DataFrame:
    """Read these columns into a frame that is indexed by line. `codes` explains what is `real`."""
    values = {}
    for name, column in columns.items():
        values[name], bad = read(cells.table[column.position], column.convention)
        if bad.any():
            cell = cells[bad].only([column.position])
            raise column.refusal(name, cell.row(0)[0], cell.place(0))
    frame = pd.DataFrame(values, index=pd.RangeIndex(len(cells)), copy=False)
    frame.attrs = {"real": real} if real else {}
    return frame.set_axis(pd.Index(cells.lines, name=cells.unit))
