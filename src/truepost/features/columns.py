"""Reading a table's columns, with errors that name the column and the row."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd

from truepost.arrays import Array
from truepost.tables.names import find_columns

type Kind = Literal["numbers", "dates", "text", "booleans", "categories"]

_KINDS: dict[str, Kind] = {
    "string": "text",
    "boolean": "booleans",
    "categorical": "categories",
    **dict.fromkeys(("date", "datetime", "datetime64"), "dates"),
    **dict.fromkeys(("integer", "floating", "mixed-integer-float", "decimal", "empty"), "numbers"),
}
_TIMES = ("time", "timedelta", "timedelta64", "period")
_SECONDS_PER_DAY = 86_400


class Table:
    """The wanted columns of a frame, by name."""

    def __init__(self, frame: pd.DataFrame, wanted: Sequence[str]) -> None:
        positions = find_columns(wanted, frame.columns.tolist())
        self.rows = len(frame)
        self.columns: dict[str, pd.Series] = {
            name: frame.iloc[:, position] for name, position in positions.items()
        }
        self._index = frame.index

    def place(self, position: int) -> str:
        """A row as its owner knows it: "row 17", or "line 17" if it came from a file."""
        return f"{'line' if self._index.name == 'line' else 'row'} {self._index[position]}"

    def kind(self, name: str) -> Kind:
        column = self.columns[name]
        if column.dtype.kind in "fiu":
            return "numbers"
        inferred = pd.api.types.infer_dtype(column, skipna=True)
        if inferred in _KINDS:
            return _KINDS[inferred]
        if inferred in _TIMES:
            raise ValueError(
                f"Column {name!r} holds durations, periods or times of day; convert it to a "
                "number, such as hours, or to text to use it as a category."
            )
        self.require_present(name)
        types = sorted({type(value).__name__ for value in column})
        raise ValueError(
            f"Column {name!r} holds values of type {' and '.join(types)}; "
            "make them all real numbers or all text."
        )

    def numbers(self, name: str) -> Array:
        """The column as finite float64, so that integer powers cannot wrap around.

        A date counts as the days since 1970-01-01, in UTC if it has a time zone.
        """
        column = self.columns[name]
        if not self.rows:
            return np.empty(0)
        if self.kind(name) == "dates":
            self.require_present(name)
            moments = pd.to_datetime(column, utc=True).dt.as_unit("us").astype("int64")
            return moments.to_numpy() / (1e6 * _SECONDS_PER_DAY)
        if self.kind(name) != "numbers":
            raise ValueError(
                f"Column {name!r} must hold numbers here, but it holds {self.describe(name)}; "
                "correct the column or the formula."
            )
        if column.dtype.kind == "O":
            self.require_present(name)
        values = column.to_numpy(dtype=np.float64)
        if (position := first_not_finite(values)) is not None:
            self.require_present(name)
            raise ValueError(
                f"Column {name!r} is {values[position]} at {self.place(position)}; "
                "correct or remove that row."
            )
        return values

    def require_present(self, name: str) -> None:
        missing = self.columns[name].isna().to_numpy()
        if missing.any():
            raise ValueError(
                f"Column {name!r} has no value at {self.place(int(missing.argmax()))}; "
                "fill in or remove that row."
            )

    def require_words(self, name: str) -> None:
        """Refuse text that would become a category only because it was not read properly."""
        text = pd.Series(self.columns[name].dropna().unique(), dtype="str")
        numbers = pd.Series(pd.to_numeric(text.str.replace(",", "."), errors="coerce"))
        # Whole numbers are often turned into text on purpose.
        codes = text.str.fullmatch(r"-?\d+").all()
        if numbers.notna().mean() > 0.5 and not codes:
            cause = f"holds mostly numbers, but as {self.describe(name)}; correct or convert it"
        elif text.str.match(r"\d{4}-\d\d-\d\d").mean() > 0.5:
            cause = "holds dates as text; convert it with pd.to_datetime"
        else:
            return
        raise ValueError(f"Column {name!r} {cause}, or write it in C() to use it as a category.")

    def describe(self, name: str) -> str:
        """The kind, and an example: the first value that does not look like a number, if any."""
        if not self.rows:
            return self.kind(name)
        column = self.columns[name].astype(object)
        odd = pd.Series(pd.to_numeric(column, errors="coerce")).isna() & column.notna()
        position = int(odd.to_numpy().argmax())
        return (
            f"{self.kind(name)}, such as {str(column.iloc[position])!r} at {self.place(position)}"
        )


def first_not_finite(values: Array) -> int | None:
    """The first row of `values` that holds an infinity or a NaN."""
    finite = np.isfinite(values)
    return None if finite.all() else int(np.nonzero(~finite)[0][0])
