"""Where the data are among a file's rows: below titles and units, above totals and footnotes."""

import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from truepost.tables.cells import (
    PADDING,
    Cells,
    Say,
    Text,
    counted,
    joined,
    occurs_once,
    pc,
    spread,
    trimmed,
)
from truepost.tables.names import composed, folded, listing
from truepost.tables.numbers import MISSING, is_number
from truepost.tables.totals import Again, without_totals

HEADER_SEARCH_ROWS = 200

# The last rows wait for the end of the file, where they may prove to be notes or totals.
_HELD_BACK = 1000


def column_names(row: Sequence[str]) -> tuple[str, ...]:
    return tuple(composed(cell.strip(PADDING)) for cell in row)


def count_named(row: Sequence[str], expected: Collection[str]) -> int:
    return len({folded(cell.strip(PADDING)) for cell in row} & set(map(folded, expected)))


def find_header(rows: Sequence[Sequence[str]], expected: Collection[str]) -> int:
    """The row with the most expected names or, if none has any, the first that is well filled."""
    names = set(map(folded, expected))
    filled = [[cell for cell in column_names(row) if cell] for row in rows]
    named = [len(names.intersection(map(folded, cells))) for cells in filled]
    if most := max(named):
        best = [i for i, count in enumerate(named) if count == most]
        return max(best, key=lambda i: sum(not is_number(cell) for cell in filled[i]))
    usual = np.median([len(cells) for cells in filled if cells] or [0])
    return next(i for i, cells in enumerate(filled) if len(cells) > usual / 2 or not usual)


def require_header(names: Sequence[str], line: int, expected: Collection[str]) -> None:
    if not any(names):
        raise ValueError(f"Line {line} holds no column names; give --header-line, or add them.")
    numbers = [name for name in names if is_number(name)]
    if expected and 2 * len(numbers) >= len(names) and not count_named(names, expected):
        raise ValueError(
            f"The table seems to have no header, since line {line} holds {listing(names)}; "
            "add a line of column names above the data."
        )


def tidied(blocks: Iterable[Cells], say: Say, again: Again) -> Iterator[Cells]:
    """Leave out the rows that are no part of the data, and say which.

    `again` gives the same blocks once more, should a last row look like the totals of them all.
    """
    blocks, empty_rows, first_line, units = iter(blocks), 0, None, []
    held = next(blocks)
    for block in itertools.chain(blocks, [None]):
        empty = is_empty(held)
        end = np.flatnonzero(~empty).max(initial=-1) + 1
        if len(held.columns) == 1:  # Between values, an empty row is then a missing value.
            empty[: end if block is None else None] = False
        if empty.any():
            end -= int(empty[:end].sum())
            held, empty_rows = held[~empty], empty_rows + int(empty.sum())
        if block is None:
            break
        if end > _HELD_BACK:
            ready, held = held[: end - _HELD_BACK], held[end - _HELD_BACK :]
            if first_line is None:
                ready = _without_units(joined([ready, held]), units.append)[: -len(held)]
                first_line = int(joined([ready, held]).lines[0])
            yield ready
        held = joined([held, block])
    if empty_rows:
        say(f"skipped {counted(empty_rows, 'empty row')}")
    if first_line is None:
        held = _without_units(held, units.append)
    for remark in units:
        say(remark)
    if footnotes := _count_footnotes(held):
        say(f"skipped the notes from {held.place(-footnotes)} on")
        held = held[:-footnotes]
    if first_line is None:
        yield without_totals(held, say)
    else:
        lines = range(first_line, held.lines[0])
        yield without_totals(held, say, lambda: (within(block, lines) for block in again()))


def within(cells: Cells, lines: range) -> Cells:
    return cells[slice(*np.searchsorted(cells.lines, [lines.start, lines.stop]))]


def is_empty(cells: Cells) -> NDArray[np.bool_]:
    empty = np.ones(len(cells), dtype=bool)
    for column in cells.columns:
        if empty.any():
            empty &= is_blank(column)
    return empty


def is_blank(column: Text) -> NDArray[np.bool_]:
    return pc.binary_length(trimmed(column)).to_numpy() == 0


def _without_units(cells: Cells, say: Say) -> Cells:
    if not _starts_with_units(cells):
        return cells
    say(f"skipped {cells.place(0)}, which holds units: {listing([*filter(None, cells.row(0))])}")
    return cells[1:]


def _holds_numbers(column: Text) -> bool:
    values = [cell.strip(PADDING) for cell in spread(column, 20).to_pylist()]
    present = [value for value in values if value.lower() not in MISSING]
    return sum(map(is_number, present)) > len(present) / 2


def _starts_with_units(cells: Cells) -> bool:
    """No number in the first row, and words above numbers. One such word could be a slip."""
    if len(cells) < 2 or any(map(is_number, row := cells.row(0))):
        return False
    words = [
        (cell, column)
        for cell, column in zip(row, cells.columns, strict=True)
        if cell.lower() not in MISSING
    ]
    units = [cell for cell, column in words if _holds_numbers(column[1:])]
    if any(re.match(r"[<>~+-]?\d(?!/)", cell) for cell in units):
        return False
    likely = len(units) > 1 or (len(units) == len(words) == 1 and len(row) > 1)
    return likely and all(occurs_once(cell, column) for cell, column in words)


def _count_footnotes(cells: Cells) -> int:
    """Last rows with words in the first cell only, set off by a gap or standing under numbers."""
    if len(cells.columns) < 2:
        return 0
    count = 0
    for back in range(1, min(len(cells), HEADER_SEARCH_ROWS)):
        first, *others = cells.row(-back)
        if any(others) or not re.match(r"\D", first) or is_number(first):
            break
        if first.lower() in MISSING:
            break
        above = cells.columns[0][:-back]
        set_off = cells.lines[-back] > cells.lines[-back - 1] + 1
        if _holds_numbers(above) or (set_off and occurs_once(first, cells.columns[0])):
            count = back
    return count
