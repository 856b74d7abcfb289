"""Small pieces of the messages that users read. It imports nothing of ours."""

import math
from collections.abc import Collection, Iterable


def listed(names: Iterable[object], most: int = 10) -> str:
    """Join the first `most` of the `names` with commas, and say how many more there are.

    >>> listed(["a", "b", "c", "d"], most=2)
    'a, b and 2 more'
    """
    names = list(names)
    shown = ", ".join(f"{name!s:.80}" for name in names[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown


def counted(count: int, noun: str) -> str:
    """Put a `count` before a `noun` whose plural ends in s.

    >>> counted(1, "row"), counted(2000, "row")
    ('1 row', '2,000 rows')
    """
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def number(value: float | None, resolution: float = math.nan) -> str:
    """Write a number down to the second digit of `resolution`, or else to four digits."""
    if value is None or not math.isfinite(value) or value == 0:
        return fixed(value, 0)
    size, digits = math.floor(math.log10(abs(value))), 4
    if 0 < resolution < math.inf:
        digits = min(max(size - math.floor(math.log10(resolution)) + 2, 2), 16)
    if -5 < size < max(9, digits):
        return fixed(value, max(digits - size - 1, 0))
    return f"{value:.{digits - 1}e}".replace("-", "−")


def fixed(value: float | None, decimals: int) -> str:
    """Write a number with so many decimals, or a dash if there is none."""
    if value is None or math.isnan(value):
        return "–"
    return f"{value:z,.{decimals}f}".replace("-", "−").replace("inf", "∞")


def between(values: Collection[float]) -> str:
    """Write the range of some numbers, for the text that stands in for an image."""
    return f"between {number(min(values))} and {number(max(values))}"
