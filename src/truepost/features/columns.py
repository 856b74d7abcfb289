"""Reading a table's columns, with errors that name the column and the row."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Self

import numpy as np
import pandas as pd

from truepost.arrays import Array
from truepost.features.sketches import Extent
from truepost.tables.frames import (
    Weights,
    no_complete_row,
    row_name,
    row_weights,
    select,
    without_gaps,
)
from truepost.tables.kinds import ColumnKind
from truepost.tables.literals import kind_spelt
from truepost.tables.names import find_columns

_SECONDS_PER_DAY = 86_400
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


class ColumnReader:
    """Reads the wanted columns of a frame by name.

    It measures a column of numbers once. That shows whether a value is missing, infinite or too
    large, and gives the range and the mean, so steps that share a reader share that one pass.
    """

    def __init__(self, frame: pd.DataFrame, wanted: Sequence[str]) -> None:
        positions = find_columns(wanted, frame.columns.tolist())
        self.frame, self.rows = frame, len(frame)
        self.columns: dict[str, pd.Series] = {
            name: frame.iloc[:, position] for name, position in positions.items()
        }
        self.place = partial(row_name, frame)
        self._extents: dict[str, Extent] = {}

    @classmethod
    def complete(
        cls, frame: pd.DataFrame, wanted: Sequence[str], weights: Weights
    ) -> tuple[Self, Array]:
        """Read only the complete rows, and give their weights. It may share the frame's memory."""
        table = cls(select(frame, wanted), wanted)
        numeric = [name for name in wanted if table.columns[name].dtype.kind in "fiu"]
        whole = [name for name in numeric if math.isfinite(table.extent(name).size)]
        kept, precisions = without_gaps(table.frame, row_weights(frame, weights, wanted), whole)
        if len(frame) and not len(kept):
            raise no_complete_row(table.frame.isna().sum())
        return table if len(kept) == len(frame) else cls(kept, wanted), precisions

    def kind(self, name: str) -> ColumnKind:
        """Tell what the column holds, or refuse a mixture."""
        column = self.columns[name]
        if kind := kind_held(name, column):
            return kind
        self.require_present(name)
        types = sorted({type(value).__name__ for value in column})
        raise ValueError(
            f"Column {name!r} holds values of type {' and '.join(types)}; "
            "make them all real numbers or all text."
        )

    def numbers(self, name: str) -> Array:
        """Read the column as finite float64, so that integer powers cannot wrap around.

        A date counts as the days since 1970-01-01, in UTC if it has a time zone.
        """
        values = self._floats(name)
        if not math.isfinite(self.extent(name, values).size):
            self.require_present(name)
            position = int(np.isfinite(values).argmin())
            raise ValueError(
                f"Column {name!r} is {values[position]} at {self.place(position)}; "
                "correct or remove that row."
            )
        return values

    def extent(self, name: str, values: Array | None = None) -> Extent:
        """Measure a column of numbers or dates. Its `values`, if given, save converting it."""
        if name not in self._extents:
            self._extents[name] = Extent.of(self._floats(name) if values is None else values)
        return self._extents[name]

    def _floats(self, name: str) -> Array:
        column = self.columns[name]
        if not self.rows:
            return np.empty(0)
        if self.kind(name) == "dates":
            self.require_present(name)
            moments = pd.to_datetime(column, utc=True).dt.as_unit("us").astype("int64")
            return moments.to_numpy() / (1e6 * _SECONDS_PER_DAY)
        if self.kind(name) != "numbers":
            raise ValueError(
                f"Column {name!r} holds {self.describe(name)}, but must hold numbers here; "
                "correct the column or the formula."
            )
        if column.dtype.kind == "O":
            self.require_present(name)
        return column.to_numpy(dtype=np.float64)

    def require_present(self, name: str) -> None:
        """Refuse a column with a missing value."""
        missing = self.columns[name].isna().to_numpy()
        if missing.any():
            raise ValueError(
                f"Column {name!r} has no value at {self.place(int(missing.argmax()))}; "
                "fill in or remove that row."
            )

    def describe(self, name: str) -> str:
        """Say what the column holds, with the first value that is not a number as an example."""
        if not self.rows:
            return self.kind(name)
        if self.kind(name) == "text" and kind_spelt(self.columns[name]) == "dates":
            return "dates as text (which pd.to_datetime converts)"
        column = self.columns[name].astype(object)
        odd = pd.Series(pd.to_numeric(column, errors="coerce")).isna() & column.notna()
        row = int(odd.to_numpy().argmax())
        return f"{self.kind(name)}, such as {str(column.iloc[row])!r} at {self.place(row)}"
