"""Reading a table's columns, with errors that name the column and the row."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from truepost.arrays import Array
from truepost.features.sketches import Span
from truepost.tables.frames import row_name
from truepost.tables.held import kind_held, kind_spelt
from truepost.tables.kinds import ColumnKind
from truepost.tables.names import find_columns

_SECONDS_PER_DAY = 86_400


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
        self._extents: dict[str, Span] = {}

    @classmethod
    def of(cls, rows: "pd.DataFrame | ColumnReader", wanted: Sequence[str]) -> "ColumnReader":
        """Make a reader of these rows, unless they come in one already."""
        return rows if isinstance(rows, ColumnReader) else cls(rows, wanted)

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

    def extent(self, name: str, values: Array | None = None) -> Span:
        """Measure a column of numbers or dates. Its `values`, if given, save converting it."""
        if name not in self._extents:
            self._extents[name] = Span.of(self._floats(name) if values is None else values)
        return self._extents[name]

    def is_finite(self, name: str) -> bool:
        """Say whether the column has a numeric type, and a finite value in every row."""
        return self.columns[name].dtype.kind in "fiu" and math.isfinite(self.extent(name).size)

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
