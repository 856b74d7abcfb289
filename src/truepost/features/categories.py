"""Categories: the levels of a column of text, or of the term C(x), frozen once fitted."""

from datetime import datetime, time
from decimal import Decimal
from typing import Literal

import numpy as np
import pandas as pd

from truepost.features.interface import Finite, TermBasis
from truepost.features.sketches import Distinct
from truepost.labels import respelt
from truepost.tables.kinds import MAX_LEVELS, Level
from truepost.tables.names import composed


class Levels(TermBasis, frozen=True):
    """Treatment coding: one indicator per level, less `reference` where the rank demands it."""

    values: tuple[str | bool | int | Finite, ...]
    reference: int  # a position in `values`

    def __post_init__(self) -> None:
        _require_few(len(self.values))
        if len({kind_of(value) for value in self.values}) != 1:
            raise ValueError("the levels must be all text, all numbers or all booleans")
        if len(set(self.values)) < len(self.values):
            raise ValueError("a level is listed twice; remove one")
        if self.reference not in range(len(self.values)):
            raise ValueError("the reference is not one of the levels")

    @property
    def redundant(self) -> int:
        return self.reference

    def suffixes(self, *, reduced: bool) -> list[str]:
        return [f"[{'T.' if reduced else ''}{level}]" for level in self.values]


def as_level(value: object) -> Level:
    """Turn a level into a plain Python value that JSON can hold, so that 1.0 becomes 1."""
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


def occurring(distinct: Distinct) -> tuple[Level, ...]:
    """Give the levels that occur, in order, or refuse too many or none."""
    if (found := distinct.values).empty:
        raise ValueError("there are no rows to take levels from; give them as C(g, levels=[...])")
    _require_few(len(found))
    if pd.api.types.infer_dtype(found) == "string":
        found = found.map(composed)  # the form of an accent would change the order
    return tuple(dict.fromkeys(respelt([*map(as_level, found.sort_values().tolist())])))


def _require_few(count: int) -> None:
    if count > MAX_LEVELS:
        raise ValueError(
            f"there are more levels than the limit of {MAX_LEVELS:,}; leave out a column of IDs, "
            "or merge rare levels"
        )
