"""The frozen levels of a category, and its indicator columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, time
from decimal import Decimal
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truepost.tables.kinds import MAX_LEVELS, Level
from truepost.tables.names import composed, listing


@dataclass(frozen=True)
class Levels:
    """Treatment coding: one indicator per level, less `reference` where the rank demands it."""

    values: tuple[Level, ...]
    reference: int  # a position in `values`

    def __post_init__(self) -> None:
        _require_few(len(self.values))
        if len({kind_of(value) for value in self.values}) != 1:
            raise ValueError("the levels must be all text, all numbers or all booleans")
        if len(set(self.values)) < len(self.values):
            raise ValueError("a level is listed twice; remove one")
        if self.reference not in range(len(self.values)):
            raise ValueError("the reference is not one of the levels")

    @classmethod
    def place(cls, x: pd.Series, reference: Any = None, levels: Any = None) -> Self:
        """Those that occur, sorted or in a pandas categorical's own order, unless listed."""
        if levels is None:
            values = _occurring(x)
        elif isinstance(levels, tuple) and levels:
            values = tuple(map(as_level, levels))
        else:
            raise ValueError("levels must be a list, as in levels=['a', 'b']")
        if reference is not None and reference not in values:
            raise ValueError(f"the reference {reference!r} is not among {listing(values)}")
        return cls(values, 0 if reference is None else values.index(reference))

    @property
    def kind(self) -> str:
        return kind_of(self.values[0])

    def positions(self, found: Sequence[Level]) -> NDArray[np.intp]:
        """Where each of `found` stands among the levels, or -1."""
        position = {value: index for index, value in enumerate(self.values)}
        # The kind is compared as well, because True == 1 in Python.
        return np.array(
            [position.get(value, -1) if kind_of(value) == self.kind else -1 for value in found],
            dtype=np.intp,
        )


def as_level(value: object) -> Level:
    """A plain Python value that JSON can hold. 1.0 becomes 1."""
    if isinstance(value, np.bool_ | np.number):
        value = value.item()
    if isinstance(value, float | Decimal):
        if not np.isfinite(number := float(value)):
            raise ValueError(f"{value} cannot be a level; correct or remove its rows")
        return int(value) if number.is_integer() else number
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    # A categorical may also hold intervals (from pd.cut) or dates, which go by their text.
    return value if isinstance(value, int) else composed(str(value))


def kind_of(level: Level) -> Literal["booleans", "text", "numbers"]:
    if isinstance(level, bool):
        return "booleans"
    return "text" if isinstance(level, str) else "numbers"


def _occurring(x: pd.Series) -> tuple[Level, ...]:
    if x.empty:
        raise ValueError("there are no rows to take levels from; give them as C(g, levels=[...])")
    found = x.drop_duplicates()
    _require_few(len(found))
    if pd.api.types.infer_dtype(found) == "string":
        found = found.map(composed)  # the form of an accent would change the order
    return tuple(dict.fromkeys(map(as_level, found.sort_values().tolist())))


def _require_few(count: int) -> None:
    if count > MAX_LEVELS:
        raise ValueError(
            f"{count:,} levels are more than the limit of {MAX_LEVELS:,}; "
            "leave out a column of IDs, or merge rare levels"
        )
