"""Reading a table's columns, with errors that name the column and the row."""

import difflib
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
import pandas as pd

from truepost.arrays import Array

type Kind = Literal["numbers", "text", "booleans", "categories"]

_KINDS: dict[str, Kind] = {
    "string": "text",
    "boolean": "booleans",
    "categorical": "categories",
    **dict.fromkeys(("integer", "floating", "mixed-integer-float", "decimal", "empty"), "numbers"),
}
_TIMES = ("date", "datetime", "datetime64", "time", "timedelta", "timedelta64", "period")
_NAMES_SHOWN = 8


def require_columns(wanted: Iterable[str], available: Sequence[str]) -> None:
    """Raise a ValueError unless each wanted name belongs to exactly one available column."""
    counts = Counter(map(str, available))
    for name in wanted:
        if counts[name] > 1:
            raise ValueError(f"The table has {counts[name]} columns named {name!r}; rename them.")
        if not counts[name]:
            raise ValueError(f"The table has no column {name!r}; {_suggest(name, list(counts))}")


def _suggest(name: str, available: list[str]) -> str:
    folded = {column.casefold(): column for column in available}
    if nearest := difflib.get_close_matches(name.casefold(), folded, n=1):
        return f"did you mean {folded[nearest[0]]!r}?"
    return f"its columns are {listing(available)}." if available else "it has no columns at all."


def listing(values: Sequence[object]) -> str:
    """The first few values, for a message."""
    shown = ", ".join(map(repr, values[:_NAMES_SHOWN]))
    hidden = len(values) - _NAMES_SHOWN
    return f"{shown} and {hidden:,} more" if hidden > 0 else shown


class Table:
    """The wanted columns of a frame, by name."""

    def __init__(self, frame: pd.DataFrame, wanted: Sequence[str]) -> None:
        labels = frame.columns.tolist()
        require_columns(wanted, labels)
        label_of = {str(label): label for label in labels}
        self.rows = len(frame)
        self.columns: dict[str, pd.Series] = {name: frame[label_of[name]] for name in wanted}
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
                f"Column {name!r} holds dates or times; convert it to a number, such as days "
                "since a start date, or to text to use it as a category."
            )
        self.require_present(name)
        types = sorted({type(value).__name__ for value in column})
        raise ValueError(
            f"Column {name!r} holds values of type {' and '.join(types)}; "
            "make them all real numbers or all text."
        )

    def numbers(self, name: str) -> Array:
        """The column as finite float64, so that integer powers cannot wrap around."""
        column = self.columns[name]
        if not self.rows:
            return np.empty(0)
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
