"""Apply a column's convention: from cells to a frame, or to an error that names the line."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from truepost.features.kinds import Need
from truepost.features.names import composed, find_columns, listing
from truepost.features.nodes import Level
from truepost.io.options import TableOptions
from truepost.io.tables.cells import (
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
from truepost.io.tables.conventions import BOOLEANS, Convention, Detective, without
from truepost.io.tables.dates import read_dates
from truepost.io.tables.numbers import is_number
from truepost.io.tables.remarks import (
    ORDERS,
    remarks_on_cells,
    remarks_on_merging,
    remarks_on_style,
)

_SINGULAR = {"numbers": "a number", "dates": "a date", "booleans": "true or false"}


def to_frame(
    cells: Cells,
    needs: Mapping[str, Need],
    options: TableOptions,
    say: Say,
    levels: Mapping[str, Collection[Level]] | None = None,
) -> pd.DataFrame:
    """The needed columns, indexed by line. `levels` are those of a fit, which are never missing."""
    detective, columns, styles = Detective(cells, options), {}, defaultdict(list)
    for name, position in sorted(find_columns(needs, cells.names).items(), key=lambda at: at[1]):
        if cells.names[position] != name:
            say(f"took the column {cells.names[position]!r} for {name!r}")
        column, need = cells.columns[position], needs[name]
        if not is_text(column):
            columns[name] = _typed(column, options)
            continue
        convention = detective.convention(position, need, levels_known=levels is not None)
        known = [level for level in (levels or {}).get(name, ()) if isinstance(level, str)]
        values = convention.style.read_plain(column) if convention.kind == "numbers" else None
        remarks = remarks_on_style(convention, spread(column), need, name)
        if values is None:
            spelt = trimmed(column)
            text = without(spelt, convention.missing, known)
            values, bad = apply(convention, text)
            if bad.any():
                raise _unreadable(cells, position, convention, bad, need)
            remarks += remarks_on_cells(convention, spelt, text, need)
        numbers = convention.kind == "numbers"
        columns[name] = _without_codes(values, convention.missing) if numbers else values
        if numbers and need == "category":
            remarks += remarks_on_merging(trimmed(column), values)
        for remark in remarks:
            styles[remark].append(name)
    for remark, names in styles.items():
        say(f"{listing(names)}: {remark}")
    frame = pd.DataFrame(columns, index=pd.RangeIndex(len(cells)), copy=False)
    return frame.set_axis(pd.Index(cells.lines, name=cells.unit))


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


def _typed(column: Text, options: TableOptions) -> Any:
    if pa.types.is_decimal(column.type):  # Arrow's direct cast can miss the nearest float.
        column = column.cast(pa.string()).cast(pa.float64())
    values = column.to_pandas(date_as_object=False)
    return (
        _without_codes(values.to_numpy(), options.missing) if values.dtype.kind in "fiu" else values
    )


def _without_codes(values: NDArray[Any], missing: Collection[str]) -> NDArray[Any]:
    """`--missing -999` holds for -999.0 as well."""
    codes = [float(code) for code in missing if re.fullmatch(r"-?\d+(\.\d*)?", code)]
    return np.where(np.isin(values, codes), np.nan, values) if codes else values


def _unreadable(
    cells: Cells, position: int, convention: Convention, bad: NDArray[np.bool_], need: Need
) -> ValueError:
    row, kind, style = int(bad.argmax()), convention.kind, convention.style
    value = trimmed(cells.columns[position][row : row + 1])[0].as_py()
    expected = _SINGULAR[kind]
    if kind == "numbers" and is_number(value):
        expected += f" with the decimal mark {style.decimal!r} and "
        expected += f"the unit {style.unit!r}" if style.unit else "no unit"
    elif kind == "dates":
        order = convention.date_order
        expected += f" with the {ORDERS[order]}" if order else ", such as 2025-01-31"
    if bad.all() and len(bad) > 2 and kind == "numbers" and not is_number(value):
        return ValueError(
            f"Column {cells.names[position]!r} must hold numbers where it is used, but has none: "
            f"{cells.place(row)} has {value!r:.60}, which is not a number."
        )
    more = f" (nor are {bad.sum() - 1:,} more)" if bad.sum() > 2 else ""
    category = ", or write the column in C() if it is a category" * (need == "anything")
    return ValueError(
        f"Column {cells.names[position]!r} has {value!r:.60} at {cells.place(row)}, which is not "
        f"{expected}{more}; correct it, or declare it with --missing{category}."
    )
