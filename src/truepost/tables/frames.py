"""From the user's table to arrays: the one place where rows are checked and dropped."""

from collections.abc import Collection, Mapping, Sequence
from numbers import Real
from os import PathLike
from typing import Any, Protocol

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike

from truepost.arrays import Array
from truepost.labels import align, labels_along, leading_labels
from truepost.spec import LARGEST_VALUE
from truepost.tables.cells import ArrowColumn, is_labels, pc
from truepost.tables.names import find_columns


class OtherTable(Protocol):
    """A Polars or pyarrow table. A fit or an update also takes a Dask DataFrame, or `Parts`."""

    @property
    def columns(self) -> Any: ...


type TableLike = pd.DataFrame | OtherTable | Mapping[str, ArrayLike]
type Weights = str | ArrayLike | None


class StandardErrors(str):
    """The name of a column that gives each row's weight as 1/se²."""

    __slots__ = ()


def is_dask(data: object) -> bool:
    return hasattr(data, "__dask_graph__") and hasattr(data, "npartitions")


def as_frame(data: Any) -> pd.DataFrame:
    """Convert a pandas, Polars or Arrow table, or a dict of columns, to a DataFrame.

    >>> as_frame({"x": [1, 2], "y": [3, 5]}).shape
    (2, 2)
    """
    if isinstance(data, pd.DataFrame):
        return _with_categoricals(data).rename(columns=str)
    if is_dask(data):
        raise ValueError(
            "Only fit and update take a Dask DataFrame, since this needs every row in memory; "
            "call its compute() first, or go through it with map_partitions."
        )
    if hasattr(data, "__arrow_c_stream__") and hasattr(data, "columns"):
        return _from_arrow(data).rename(columns=str)
    if not isinstance(data, Mapping):
        message = f"The data must be a DataFrame or a dict of columns, not a {type(data).__name__}."
        if isinstance(data, str | PathLike):
            message += " Give the formula first, and read a file with pandas.read_csv or the like."
        raise ValueError(message)
    rows = row_labels(data)
    columns = {
        str(name): _as_column(name, align(values, [rows], f"column {name}", "the other columns"))
        for name, values in data.items()
    }
    lengths = {name: len(column) for name, column in columns.items()}
    if len(set(lengths.values())) > 1:
        listed = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise ValueError(f"The columns differ in length: {listed}.")
    return pd.DataFrame(columns) if rows is None else pd.DataFrame(columns).set_axis(rows)


def _from_arrow(data: Any) -> pd.DataFrame:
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


def _with_categoricals(frame: pd.DataFrame) -> pd.DataFrame:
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


def row_labels(data: Any) -> pd.Index | None:
    """Give the labels of a table's rows. A Polars table or a dict of arrays has None."""
    if isinstance(data, Mapping):
        return leading_labels(map(labels_along, data.values()))
    return labels_along(data)


def trials_by_row(data: TableLike, trials: Any) -> Weights:
    """Give the rows' numbers of trials as their weights. One number stands for every row."""
    return np.full(len(as_frame(data)), trials) if isinstance(trials, Real) else trials


def chosen_weights(data: TableLike, weights: Any, se: Any) -> Weights:
    """Give the weights, which the user gave either as `weights` or as standard errors.

    Labelled ones are put in the order of the table's rows. After this, they go by position.
    """
    if is_dask(weights) and not is_dask(data):
        weights = weights.compute()
    if se is None:
        return align(weights, [row_labels(data)], "the weights", "the table's rows")
    if weights is not None:
        raise ValueError("Give either weights or se, not both: a row's weight is 1/se².")
    if isinstance(se, str):
        return StandardErrors(se)
    if is_dask(data):
        raise ValueError("With a Dask DataFrame, se must be a column's name.")
    se = align(se, [row_labels(data)], "se", "the table's rows")
    return _from_standard_errors(as_frame(data), _as_column("se", se))


def _from_standard_errors(frame: pd.DataFrame, column: pd.Series) -> Array:
    rule = "A standard error must be a positive, finite number"
    return _positive(frame, column, "standard errors", rule, LARGEST_VALUE**0.5) ** -2


def _positive(frame: pd.DataFrame, column: pd.Series, what: str, rule: str, most: float) -> Array:
    """Check that each row has a number from 1/`most` to `most`, or else none."""
    if len(column) != len(frame):
        raise ValueError(f"There are {len(frame)} rows, but {len(column)} {what}.")
    values = pd.to_numeric(column, errors="coerce").to_numpy(dtype=float, na_value=np.nan)
    if (bad := column.notna().to_numpy() & ~((values >= 1 / most) & (values <= most))).any():
        first = int(np.argmax(bad))
        raise ValueError(f"{rule}, but {row_name(frame, first)} has {column.iloc[first]}.")
    return values


def select(frame: pd.DataFrame, names: Sequence[str], others: Sequence[str] = ()) -> pd.DataFrame:
    """Take the columns `names`, and spell them so. A column named in `others` never stands in."""
    positions = find_columns(names, frame.columns.tolist(), others)
    return frame.iloc[:, list(positions.values())].set_axis(list(positions), axis=1)


def row_weights(frame: pd.DataFrame, weights: Weights, others: Sequence[str] = ()) -> Array:
    """Give each row's precision, or NaN if its weight is missing or 0: that row says nothing."""
    if weights is None:
        return np.ones(len(frame))
    if isinstance(weights, str):
        column = select(frame, [weights], others).iloc[:, 0]
        if isinstance(weights, StandardErrors):
            return _from_standard_errors(frame, column)
    else:
        column = _as_column("weights", weights)
    rule = "A weight (a precision) or a number of trials must be 0 or a positive, finite number"
    is_zero = pd.to_numeric(column, errors="coerce").eq(0).fillna(False)
    column = column.mask(is_zero) if is_zero.any() else column
    return _positive(frame, column, "weights", rule, LARGEST_VALUE)


def complete_rows(
    frame: pd.DataFrame, columns: Sequence[str], weights: Weights
) -> tuple[pd.DataFrame, Array]:
    """Give the `columns` and the weights, without the rows that miss any of them."""
    table = select(frame, columns)
    kept, precisions = without_gaps(table, row_weights(frame, weights, columns))
    if len(table) and not len(kept):
        raise no_complete_row(table.isna().sum())
    return kept, precisions


def without_gaps(
    table: pd.DataFrame, precisions: Array, whole: Collection[str] = ()
) -> tuple[pd.DataFrame, Array]:
    """Drop the rows that miss a value or a weight, and copy nothing if there are none.

    The `whole` columns are known to miss nothing.
    """
    keep = ~np.isnan(precisions)
    for name in set(table.columns).difference(whole):
        keep &= table[name].notna().to_numpy()
    return (table, precisions) if keep.all() else (table.loc[keep], precisions[keep])


def no_complete_row(gaps: pd.Series) -> ValueError:
    """Make the error for a table with no complete row. `gaps` counts each column's missing ones."""
    if not gaps.any():
        return ValueError("In every row, the weights have a missing value or 0.")
    return ValueError(f"Every row has a missing value, most often in {gaps.idxmax()}.")


def row_name(frame: pd.DataFrame, position: int) -> str:
    """Name a row for a message. A table that was read from a file is indexed by its lines."""
    return f"{'line' if frame.index.name == 'line' else 'row'} {frame.index[position]}"


def _as_column(name: object, values: Any) -> pd.Series:
    shape = np.shape(values)
    if len(shape) == 2 and shape[1] == 1:
        return pd.Series((values if np.ma.isMaskedArray(values) else np.asarray(values))[:, 0])
    if len(shape) != 1:
        found = f"has shape {shape}" if shape else f"is {values!r:.80} alone: put it in a list"
        raise ValueError(f"{name} must hold one value for each row, but {found}.")
    return pd.Series(values).reset_index(drop=True)
