"""The ids of groups and series. They are labels, whatever they look like: 1.1 and 1.10 differ.

A table in memory may hold them as numbers, and a file as text. So a typed number matches the one
label that spells it. What programs do to a label on its way through a file changes nothing: 1.0
is 1, and '@ann is @ann (see `labels.spelling`).
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truepost.arrays import kinds_of
from truepost.features.categories import as_level
from truepost.features.columns import ColumnReader
from truepost.features.nodes import SeriesTerm, about
from truepost.labels import respelt
from truepost.spec import GroupRows, Id, SeriesRows
from truepost.tables.names import listing

type _Label = str | int | float

_NUMBER = re.compile(r"[-+]?(\d{1,100}\.?\d{0,100}|\.\d{1,100})([eE][-+]?\d{1,2})?", re.ASCII)


def read_ids(table: ColumnReader, by: Sequence[str]) -> tuple[NDArray[np.intp], tuple[Id, ...]]:
    """Give each row's position among the combinations of the ids in `by`, and those, sorted."""
    if not by:
        return np.zeros(table.rows, dtype=np.intp), ((),)
    for name in by:
        table.require_present(name)
    each: list[Any] = [pd.factorize(table.columns[name]) for name in by]
    codes, examples = kinds_of(np.column_stack([own for own, _ in each]))
    with about(f"the ids of {':'.join(by)}"):
        labels = [[*map(_as_label, found.take(own[examples]).tolist())] for own, found in each]
    found = list(zip(*map(respelt, labels), strict=True))
    levels = in_order(found)
    return positions_among(levels, found)[0][codes], levels


def in_order(levels: Sequence[Id]) -> tuple[Id, ...]:
    """Sort the ids and drop repeats. 9 comes before 10, whether they are numbers or text."""

    def place(label: _Label) -> tuple[bool, _Label, str]:
        number = _number(label)
        return (True, label, "") if number is None else (False, number, repr(label))

    return tuple(sorted(dict.fromkeys(levels), key=lambda level: [*map(place, level)]))


def positions_among(
    known: Sequence[Id], found: Sequence[Id]
) -> tuple[NDArray[np.intp], tuple[Id, ...]]:
    """Extend the `known` ids by any new ones. Give the positions of the `found`, and the list."""
    position = {level: i for i, level in enumerate(known)}
    if known and not all(level in position for level in found):
        columns = zip(zip(*known, strict=True), zip(*found, strict=True), strict=True)
        found = list(
            zip(*(_across_types(old, respelt(new, old)) for old, new in columns), strict=True)
        )
    at = [position.setdefault(level, len(position)) for level in found]
    return np.array(at, dtype=np.intp), tuple(position)


def located[T: (GroupRows, SeriesRows)](rows: T, known: Sequence[Id]) -> T:
    """Number the rows' groups or series anew: the `known` ids first, and then any new ones."""
    require_plainly_new(known, rows.levels)
    positions, levels = positions_among(known, rows.levels)
    return replace(rows, codes=positions[rows.codes], levels=levels)


def require_plainly_new(known: Sequence[Id], found: Sequence[Id]) -> None:
    """Refuse a new id that may be a known one rewritten, as a spreadsheet writes 7 for 007.

    Where the `known` ids differ among themselves in just that way, the difference is meant.
    """
    new = positions_among(known, found)[1][len(known) :]
    for old, labels in zip(zip(*known, strict=True), zip(*new, strict=True), strict=False):
        old = set(old)
        alike = {_likeness(label): label for label in old}
        for label in labels if len(alike) == len(old) else ():
            if (earlier := alike.get(_likeness(label), label)) != label:
                raise ValueError(
                    f"The id {label!r} is new, but may be the fit's {earlier!r}. If it is, write "
                    "it so. If it is another group, rename it, or fit all the rows together."
                )


def _likeness(label: _Label) -> _Label:
    return str(label).casefold() if (number := _number(label)) is None else number


def _as_label(value: object) -> _Label:
    level = value if type(value) is int else as_level(value)
    return str(level) if isinstance(level, bool) else level  # since True == 1


def _number(label: _Label) -> int | float | None:
    if not isinstance(label, str):
        return label
    if not _NUMBER.fullmatch(label):
        return None
    return int(label) if label.lstrip("+-").isdigit() else float(label)


def _across_types(known: Sequence[_Label], found: Sequence[_Label]) -> Sequence[_Label]:
    """Write a number as the known label that spells it, and a label as the known number."""
    if len({isinstance(label, str) for label in (*known, *found)}) == 1:
        return found
    old, new, matches = dict.fromkeys(known), dict.fromkeys(found), {}
    for numbers, labels in ((new, old), (old, new)):
        spellings = defaultdict(list)
        for label in labels:
            if isinstance(label, str) and label not in numbers and _number(label) in numbers:
                spellings[_number(label)].append(label)
        for number, (label, *others) in spellings.items():
            if others:
                raise ValueError(
                    f"The id {number} is a number, and could be {listing([label, *others])}; "
                    "give the ids as text in both tables."
                )
            matches |= {number: label} if labels is old else {label: number}
    return [label if label in old else matches.get(label, label) for label in found]


def series_rows(term: SeriesTerm, table: ColumnReader) -> SeriesRows:
    """Read each row's series and time. Without ids, all the rows are one series."""
    return SeriesRows(*read_ids(table, term.by), table.numbers(term.time.name))


def require_distinct_times(term: SeriesTerm, table: ColumnReader) -> None:
    """Refuse a time that stands twice in a series."""
    if (series := series_rows(term, table)).repeats.any():
        row = int(series.repeats.argmax())
        time = str(table.columns[term.time.name].iloc[row]).removesuffix(" 00:00:00")
        where = f" of {':'.join(term.by)} {':'.join(map(str, series.levels[series.codes[row]]))}"
        by = ":".join([*term.by, "another_column"]) if term.by else "id"
        raise ValueError(
            f"{term.time.name} is {time} at both {table.place(int(series.before[row]))} and "
            f"{table.place(row)}, in one series{where if term.by else ''}. Say which series each "
            f"row is in, as in ar({term.time.label}, by={by}), or average such rows."
        )
