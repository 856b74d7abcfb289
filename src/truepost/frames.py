"""From the user's table to arrays: the one place where rows are checked and dropped."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from truepost.arrays import Array
from truepost.features import Features, require_columns
from truepost.spec import LARGEST_VALUE, Rows

type Table = pd.DataFrame | Mapping[str, ArrayLike]
type Weights = str | ArrayLike | None


def as_frame(data: Any) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return data.rename(columns=str)
    if not isinstance(data, Mapping):
        raise ValueError(
            f"The data must be a DataFrame or a dict of columns, not a {type(data).__name__}."
        )
    columns = {str(name): _as_column(name, values) for name, values in data.items()}
    lengths = {name: len(column) for name, column in columns.items()}
    if len(set(lengths.values())) > 1:
        listed = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise ValueError(f"The columns differ in length: {listed}.")
    return pd.DataFrame(columns)


def row_weights(frame: pd.DataFrame, weights: Weights) -> Array:
    """One precision for each row, and NaN where it is missing."""
    if weights is None:
        return np.ones(len(frame))
    if isinstance(weights, str):
        require_columns([weights], list(frame.columns))
    column = frame[weights] if isinstance(weights, str) else _as_column("weights", weights)
    if len(column) != len(frame):
        raise ValueError(f"There are {len(frame)} rows, but {len(column)} weights.")
    values = pd.to_numeric(column, errors="coerce").to_numpy(dtype=float, na_value=np.nan)
    bad = column.notna().to_numpy() & ~((values >= 1 / LARGEST_VALUE) & (values <= LARGEST_VALUE))
    if bad.any():
        first = int(np.argmax(bad))
        raise ValueError(
            "Weights are precisions, so each must be a positive, finite number, but "
            f"{row_name(frame, first)} has {column.iloc[first]}."
        )
    return values


def complete_rows(
    frame: pd.DataFrame, columns: Sequence[str], weights: Weights
) -> tuple[pd.DataFrame, Array]:
    """The columns that a fit reads, and the weights, without the rows that miss any of them."""
    require_columns(columns, list(frame.columns))
    table, precisions = frame[list(dict.fromkeys(columns))], row_weights(frame, weights)
    keep = table.notna().all(axis=1).to_numpy() & ~np.isnan(precisions)
    if len(frame) and not keep.any():
        gaps = table.isna().sum()
        worst = gaps.idxmax() if gaps.any() else "the weights"
        raise ValueError(f"Every row has a missing value, most often in {worst}.")
    return table[keep].copy(), precisions[keep]


def as_rows(features: Features, table: pd.DataFrame, weights: Array) -> Rows:
    rows = Rows(features.design(table), features.response(table), weights)
    for names, values in ((features.names, rows.design), (features.responses, rows.response)):
        sizes = np.maximum(values.max(axis=0, initial=0), -values.min(axis=0, initial=0))
        if sizes.max() > LARGEST_VALUE:
            raise ValueError(
                f"{names[int(sizes.argmax())]} reaches {sizes.max():.3g}, and values beyond "
                "1e100 cannot be squared and summed: rescale it."
            )
    return rows


def row_name(frame: pd.DataFrame, position: int) -> str:
    """A table that was read from a file is indexed by its lines."""
    return f"{'line' if frame.index.name == 'line' else 'row'} {frame.index[position]}"


def _as_column(name: object, values: Any) -> pd.Series:
    shape = np.shape(values)
    if len(shape) == 2 and shape[1] == 1:
        return pd.Series(np.asarray(values)[:, 0])
    if len(shape) != 1:
        raise ValueError(f"{name} must hold one value for each row, but has shape {shape}.")
    return pd.Series(values).reset_index(drop=True)
