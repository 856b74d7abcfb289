"""Apply a column's convention: from cells to a frame, or to an error that names the line."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from truepost.arrays import Array
from truepost.tables.cells import (
    Cells,
    Say,
    Text,
    flags,
    is_among,
    is_text,
    pc,
    spread,
    trimmed,
)
from truepost.tables.conventions import BOOLEANS, Convention, Detective, Evidence, without
from truepost.tables.dates import read_dates
from truepost.tables.kinds import Level, Need
from truepost.tables.names import composed, find_columns, listing
from truepost.tables.numbers import is_number
from truepost.tables.remarks import (
    ORDERS,
    remarks_on_cells,
    remarks_on_merging,
    remarks_on_style,
)

_SINGULAR = {"numbers": "a number", "dates": "a date", "booleans": "true or false"}


@dataclass(frozen=True)
class Reading:
    """How to read any part of one column. `levels` are those of a fit, which are never missing."""

    position: int
    need: Need
    convention: Convention
    levels: tuple[str, ...] = ()

    def read(self, column: Text) -> tuple[Any, NDArray[np.bool_]]:
        """The values, and which cells do not fit the convention."""
        convention, bad = self.convention, np.zeros(len(column), dtype=bool)
        if not is_text(column):
            return _typed(column, convention.missing), bad
        if (values := self.plain(column)) is None:
            values, bad = apply(convention, self.present(column))
        numbers = convention.kind == "numbers"
        return _without_codes(values, convention.missing) if numbers else values, bad

    def plain(self, column: Text) -> Array | None:
        numbers = self.convention.kind == "numbers"
        return self.convention.style.read_plain(column) if numbers else None

    def present(self, column: Text) -> Text:
        return without(trimmed(column), self.convention.missing, self.levels)


type Readings = Mapping[str, Reading]


def plan(
    detective: Detective,
    needs: Mapping[str, Need],
    say: Say,
    levels: Mapping[str, Collection[Level]] | None = None,
) -> tuple[Readings, ValueError | None]:
    """How to read each needed column, and an error if some cell in evidence cannot be read.

    The readings are then of its column alone, so that `to_frames` can count all such cells.
    """
    readings, styles = {}, defaultdict(list)
    names = [column.name for column in detective.columns]
    for name, position in sorted(find_columns(needs, names).items(), key=lambda at: at[1]):
        if names[position] != name:
            say(f"took the column {names[position]!r} for {name!r}")
        column, need = detective.columns[position], needs[name]
        if not is_text(column.cells):
            codes = frozenset(detective.options.missing)
            readings[name] = Reading(position, need, Convention("numbers", codes))
            continue
        convention = detective.convention(position, need, levels_known=levels is not None)
        known = tuple(level for level in (levels or {}).get(name, ()) if isinstance(level, str))
        readings[name] = reading = Reading(position, need, convention, known)
        remarks = remarks_on_style(convention, spread(column.sample), need, name)
        if (values := reading.plain(column.cells)) is None:
            text = reading.present(column.cells)
            values, bad = apply(convention, text)
            if bad.any():
                return {name: reading}, _unreadable(column, reading, int(bad.argmax()), 1, 1)
            remarks += remarks_on_cells(convention, trimmed(column.cells), text, need)
        if convention.kind == "numbers" and need == "category":
            remarks += remarks_on_merging(trimmed(column.cells), values)
        for remark in remarks:
            styles[remark].append(name)
    for remark, alike in styles.items():
        say(f"{listing(alike)}: {remark}")
    return readings, None


def to_frames(blocks: Iterable[Cells], readings: Readings) -> Iterator[tuple[Cells, pd.DataFrame]]:
    """Each block, with its needed columns in a frame that is indexed by line."""
    blocks, rows = iter(blocks), 0
    for cells in blocks:
        columns, rows = {}, rows + len(cells)
        for name, reading in readings.items():
            columns[name], bad = reading.read(cells.columns[reading.position])
            if bad.any():
                count = int(bad.sum())
                for later in blocks:
                    count += int(reading.read(later.columns[reading.position])[1].sum())
                    rows += len(later)
                text = cells.columns[reading.position]
                column = Evidence(cells.names[reading.position], text, text, cells.place)
                raise _unreadable(column, reading, int(bad.argmax()), count, rows)
        frame = pd.DataFrame(columns, index=pd.RangeIndex(len(cells)), copy=False)
        yield cells, frame.set_axis(pd.Index(cells.lines, name=cells.unit))


def apply(convention: Convention, text: Text) -> tuple[Any, NDArray[np.bool_]]:
    """The values of cells that are trimmed and null where missing, and which cells do not fit."""
    if convention.kind == "numbers":
        return convention.style.read(text)
    if convention.kind == "dates":
        return read_dates(text, convention.date_order or "dmy")
    if convention.kind == "booleans":
        lower, absent = pc.ascii_lower(text), flags(pc.is_null(text))
        values = pd.arrays.BooleanArray(is_among(lower, ["true"]), absent)
        return values, ~is_among(lower, BOOLEANS) & ~absent
    distinct = text.unique().drop_null()
    forms = pa.array(map(composed, distinct.to_pylist()), pa.string(), size=len(distinct))
    return forms.take(pc.index_in(text, distinct)).to_pandas(), np.zeros(len(text), dtype=bool)


def _typed(column: Text, missing: Collection[str]) -> Any:
    if pa.types.is_decimal(column.type):  # Arrow's direct cast can miss the nearest float.
        column = column.cast(pa.string()).cast(pa.float64())
    values = column.to_pandas(date_as_object=False)
    return _without_codes(values.to_numpy(), missing) if values.dtype.kind in "fiu" else values


def _without_codes(values: NDArray[Any], missing: Collection[str]) -> NDArray[Any]:
    """`--missing -999` holds for -999.0 as well."""
    codes = [float(code) for code in missing if re.fullmatch(r"-?\d+(\.\d*)?", code)]
    return np.where(np.isin(values, codes), np.nan, values) if codes else values


def _unreadable(column: Evidence, reading: Reading, row: int, count: int, rows: int) -> ValueError:
    """The cell at `row` is the first of `count` that cannot be read, among `rows` in all."""
    convention = reading.convention
    kind, style = convention.kind, convention.style
    value = trimmed(column.cells[row : row + 1])[0].as_py()
    expected = _SINGULAR[kind]
    if kind == "numbers" and is_number(value):
        expected += f" with the decimal mark {style.decimal!r} and "
        expected += f"the unit {style.unit!r}" if style.unit else "no unit"
    elif kind == "dates":
        order = convention.date_order
        expected += f" with the {ORDERS[order]}" if order else ", such as 2025-01-31"
    if count == rows > 2 and kind == "numbers" and not is_number(value):
        return ValueError(
            f"Column {column.name!r} must hold numbers where it is used, but has none: "
            f"{column.place(row)} has {value!r:.60}, which is not a number. A category "
            "can only be a predictor of its own, or part of an interaction."
        )
    more = f" (nor are {count - 1:,} more)" if count > 2 else ""
    category = ", or write the column in C() if it is a category" * (reading.need == "anything")
    return ValueError(
        f"Column {column.name!r} has {value!r:.60} at {column.place(row)}, which is not "
        f"{expected}{more}; correct it, or declare it with --missing{category}."
    )
