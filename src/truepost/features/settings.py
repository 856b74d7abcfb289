"""Checks on a basis's settings, whether a formula or a saved fit gives them.

An error here is a clause, which the caller completes with the term's name.
"""

import itertools
import math
from typing import Any


def is_increasing(values: tuple[float, ...]) -> bool:
    return all(a < b for a, b in itertools.pairwise(values))


def as_whole(name: str, value: Any, lowest: int, highest: int) -> int:
    if type(value) not in (int, float) or not lowest <= value <= highest or value % 1:
        raise ValueError(f"{name} must be a whole number from {lowest} to the limit of {highest:,}")
    return int(value)


def as_number(name: str, value: Any) -> float:
    if type(value) not in (int, float):
        raise ValueError(f"{name} must be a number")
    return float(value)


def as_numbers(name: str, values: Any) -> list[float]:
    if not isinstance(values, tuple):
        raise ValueError(f"{name} must be a list, as in {name}=[1, 2]")
    return [as_number(f"each of the {name}", value) for value in values]


def as_flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"{name} must be True or False")
    return value


def require_positive(name: str, *values: float) -> None:
    if not all(0 < value < math.inf for value in values):
        raise ValueError(f"{name} must be positive and finite")
