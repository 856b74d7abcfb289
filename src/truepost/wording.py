"""Small pieces of the messages that users read. It imports nothing of ours."""

from collections.abc import Iterable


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
