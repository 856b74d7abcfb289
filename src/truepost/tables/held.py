"""Columns that have a type already: what one holds, and how one of Arrow comes to pandas."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from truepost.tables.cells import ArrowColumn, has, is_labels, pc, trimmed
from truepost.tables.kinds import ColumnKind
from truepost.tables.literals import is_date, read_numbers

_KINDS: dict[str, ColumnKind] = {
    "string": "text",
    "boolean": "booleans",
    "categorical": "categories",
    **dict.fromkeys(("date", "datetime", "datetime64"), "dates"),
    **dict.fromkeys(("integer", "floating", "mixed-integer-float", "decimal", "empty"), "numbers"),
}


def kind_held(name: str, column: pd.Series) -> ColumnKind | None:
    """Tell what a column holds. It is None for values of several kinds, or of no known one."""
    if column.dtype.kind in "fiu":
        return "numbers"
    inferred = pd.api.types.infer_dtype(column, skipna=True)
    if inferred in ("period", "time", "timedelta", "timedelta64"):
        held, remedy = "durations or times of day", "a number, such as hours"
        if inferred == "period":
            held, remedy = "periods", "dates with .dt.to_timestamp()"
        raise ValueError(
            f"Column {name!r} holds {held}; convert it to {remedy}, or to text to use it as a "
            "category."
        )
    return _KINDS.get(inferred)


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


def from_arrow(data: Any) -> pd.DataFrame:
    """Convert a pyarrow or Polars table, or any other that Arrow can read."""
    try:
        table = pa.table(data)
    except pa.ArrowInvalid:  # Polars has types that Arrow lacks, such as Int128.
        return pd.DataFrame({name: _from_polars(data[name]) for name in data.columns})
    if table.schema.pandas_metadata:  # This restores the index, and the order of any levels.
        return table.to_pandas(date_as_object=False, integer_object_nulls=True)
    columns = [to_series(with_sorted_levels(column)) for column in table.columns]
    return pd.DataFrame(dict(enumerate(columns)), copy=False).set_axis(table.column_names, axis=1)


def _from_polars(series: Any) -> pd.Series:
    try:
        return to_series(with_sorted_levels(pa.chunked_array(series)))
    except pa.ArrowInvalid:
        return pd.Series(series.to_list(), dtype=object)


def with_categoricals(frame: pd.DataFrame) -> pd.DataFrame:
    """Put categoricals in place of Arrow dictionaries, with which pandas can do little."""
    frame = frame.copy(deep=False)
    for position, dtype in enumerate(frame.dtypes):
        if isinstance(dtype, pd.ArrowDtype) and pa.types.is_dictionary(dtype.pyarrow_dtype):
            column = with_sorted_levels(pa.array(frame.iloc[:, position]))
            frame.isetitem(position, to_series(column).array)
    return frame


def with_sorted_levels(column: ArrowColumn) -> ArrowColumn:
    """Sort the levels of an unordered dictionary, which lists them only as they were met."""
    if not is_labels(column) or column.type.ordered:
        return column
    whole = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    met = whole.dictionary.cast(pa.string())
    codes = pc.index_in(met, levels := met.sort()).take(whole.indices)
    return pa.DictionaryArray.from_arrays(codes, levels)


def to_series(column: ArrowColumn) -> Any:
    """Convert a column to pandas. Arrow alone would round long integers beside a null."""
    if pa.types.is_integer(column.type) and column.null_count:
        return column.fill_null(0).to_pandas().convert_dtypes().mask(np.asarray(column.is_null()))
    return column.to_pandas(date_as_object=False)
