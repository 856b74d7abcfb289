"""Finding a column by a name that may be typed in another letter case or Unicode form."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence

from truepost.labels import GUARDED
from truepost.wording import listed

_NAMES_SHOWN = 8


def composed(text: str) -> str:
    """Give each accented letter one form. An ASCII locale hands UTF-8 over as surrogates."""
    if text.isascii():
        return text
    text = text.encode("utf-8", "surrogateescape").decode("utf-8", "replace")
    return unicodedata.normalize("NFC", text)


def folded(name: str) -> str:
    """Reduce a name to what all its spellings have in common."""
    return " ".join(re.sub(GUARDED, r"\1", composed(name)).casefold().split())


def match_columns(wanted: Iterable[str], available: Sequence[str]) -> dict[str, list[int]]:
    """List the positions that each name could mean. An exact spelling wins, and takes its column.

    >>> match_columns(["y", "dose"], ["Y", "y", "Dose"])
    {'y': [1], 'dose': [2]}
    """
    names = dict.fromkeys(wanted)
    exact, loose = defaultdict(list), defaultdict(list)
    for position, column in enumerate(available):
        (exact[column] if column in names else loose[folded(column)]).append(position)
    return {name: exact.get(name) or loose.pop(folded(name), []) for name in names}


def find_columns(
    wanted: Iterable[str], available: Iterable[object], others: Iterable[str] = ()
) -> dict[str, int]:
    """Give each name's one position, or raise. A column named in `others` never stands in."""
    names, columns = list(wanted), list(map(str, available))
    matches = match_columns([*names, *others], columns)
    for name in names:
        if not matches[name]:
            raise no_such_column(name, columns)
        if (count := len(matches[name])) > 1:
            spellings = list(dict.fromkeys(columns[position] for position in matches[name]))
            raise ValueError(
                f"The table has {count} columns named {listing(spellings)}; rename them."
            )
    return {name: matches[name][0] for name in names}


def no_such_column(name: str, available: Sequence[str]) -> ValueError:
    """Make the error for a name that no column has, with the nearest one that there is."""
    spellings = {folded(column): column for column in available}
    if nearest := difflib.get_close_matches(folded(name), spellings, n=1):
        advice = f"did you mean {spellings[nearest[0]]!r}?"
    else:
        advice = f"its columns are {listing(available)}." if available else "it has no columns."
    awkward = [c for key, c in spellings.items() if folded(name) in key and not c.isidentifier()]
    if awkward and "`" not in awkward[0]:
        advice += f" In a formula, such a name needs backticks: `{awkward[0]}`."
    return ValueError(f"The table has no column {name!r}; {advice}")


def listing(values: Sequence[object]) -> str:
    """List the first few values for a message, with text in quotes."""
    return listed(map(repr, values), _NAMES_SHOWN)
