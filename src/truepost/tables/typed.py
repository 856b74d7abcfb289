"""Values that come with a type, and keep it: those of a spreadsheet, of Arrow and of Parquet."""

import re
from decimal import Decimal
from typing import Any

import pandas as pd
import pyarrow as pa

from truepost.tables.cells import TEXT_TYPES, ArrowColumn, flags, is_text, matches, pc

UNCALCULATED = "#UNCALCULATED!"  # stands in a sheet for a formula that was saved without its value
_EXACT = re.compile(r"-?\d+e[-+]0\d{3}")


def exactly(number: float) -> str:
    """Write 1.125 as 1125e-0003, which is the same number whatever its column's decimal mark."""
    if "." not in (text := repr(number).removesuffix(".0")):
        return text
    sign, digits, exponent = Decimal(text).as_tuple()
    return f"{'-' * sign}{''.join(map(str, digits))}e{exponent:+05}"


def as_seen(cell: str) -> str:
    """Undo `exactly`. Other text stays as it is."""
    return repr(float(cell)) if _EXACT.fullmatch(cell) else cell


def all_as_seen(column: ArrowColumn) -> ArrowColumn:
    """Undo `exactly` in a whole column, and blank the formulas that have no value."""
    if not is_text(column) or not matches(column, f"{_EXACT.pattern}|{UNCALCULATED}").any():
        return column
    cells = ("" if cell == UNCALCULATED else as_seen(cell) for cell in column.to_pylist())
    return pa.array(cells, column.type, size=len(column))


def is_labels(column: ArrowColumn) -> bool:
    """Tell whether a column is a dictionary of text, as a categorical is stored."""
    return pa.types.is_dictionary(column.type) and column.type.value_type in TEXT_TYPES


def as_text(column: ArrowColumn) -> ArrowColumn:
    """Turn a dictionary of text into plain text. Any other column stays as it is."""
    return column.cast(pa.string()).fill_null("") if is_labels(column) else column


def with_sorted_levels(column: pa.Array) -> pa.Array:
    """Sort the levels of an unordered dictionary, which lists them only as they were met."""
    if not is_labels(column) or column.type.ordered:
        return column
    met = column.dictionary.cast(pa.string())
    codes = pc.index_in(met, levels := met.sort()).take(column.indices)
    return pa.DictionaryArray.from_arrays(codes, levels)


def to_series(column: ArrowColumn) -> Any:
    """Convert to pandas. Arrow would round integers beside a null, and misround some decimals."""
    if pa.types.is_integer(column.type) and column.null_count:
        values = column.fill_null(0).to_numpy()
        return pd.Series(pd.arrays.IntegerArray(values, flags(pc.is_null(column)), copy=True))
    if pa.types.is_decimal(column.type):
        column = column.cast(pa.string()).cast(pa.float64())
    return column.to_pandas(date_as_object=False)


def from_arrow(data: Any) -> pd.DataFrame:
    """Convert a pyarrow or Polars table, or any other that Arrow can read."""
    try:
        table = pa.table(data)
    except pa.ArrowInvalid:  # Polars has types that Arrow lacks, such as Int128.
        return pd.DataFrame({name: _of_polars(data[name]) for name in data.columns})
    frame = table.to_pandas(date_as_object=False)  # This also restores an index of pandas.
    for position, name in enumerate(frame.columns):
        if (at := table.schema.get_field_index(str(name))) < 0:
            continue
        if is_labels(column := table.column(at)) and not table.schema.pandas_metadata:
            frame.isetitem(position, to_series(with_sorted_levels(column.combine_chunks())).array)
        elif pa.types.is_integer(column.type) and column.null_count:
            frame.isetitem(position, to_series(column).array)
    return frame


def _of_polars(series: Any) -> pd.Series:
    try:
        return from_arrow(pa.table({"x": pa.chunked_array(series)}))["x"]
    except pa.ArrowInvalid:
        return pd.Series(series.to_list(), dtype=object)


def with_categoricals(frame: pd.DataFrame) -> pd.DataFrame:
    """Put categoricals in place of Arrow dictionaries, with which pandas can do little."""
    frame = frame.copy(deep=False)
    for position, dtype in enumerate(frame.dtypes):
        if isinstance(dtype, pd.ArrowDtype) and pa.types.is_dictionary(dtype.pyarrow_dtype):
            column = pa.table({"x": frame.iloc[:, position]}).column(0)
            frame.isetitem(position, to_series(with_sorted_levels(column.combine_chunks())).array)
    return frame
