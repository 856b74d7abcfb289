"""Where the data are among a file's rows: below titles and units, above totals and footnotes."""

import re
import statistics
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import takewhile

import numpy as np

from truepost.arrays import spread_out
from truepost.tables.cells import PADDING, ArrowColumn, Cells, Say, joined, occurs_once, trimmed
from truepost.tables.conventions.numbers import MISSING, is_number
from truepost.tables.formats.totals import without_totals
from truepost.tables.names import composed, folded, listing
from truepost.wording import counted

HEADER_SEARCH_ROWS = 200

# The last rows wait for the end of the file, where they may prove to be notes or totals.
_HELD_BACK = 1000
_MOST_HEADINGS = 6  # rows of units and rules below the names


def column_names(row: Sequence[str]) -> tuple[str, ...]:
    return tuple(composed(cell.strip(PADDING)) for cell in row)


def count_named(row: Sequence[str], expected: Collection[str]) -> int:
    """Count the `expected` names that a row holds, however they are spelt."""
    return len({folded(cell.strip(PADDING)) for cell in row} & set(map(folded, expected)))


def is_rule(row: Sequence[str]) -> bool:
    """Tell whether a row is a line drawn across the table, as in -----,-----."""
    cells = [cell for cell in column_names(row) if cell]
    return any(len(cell) > 2 for cell in cells) and not "".join(cells).strip("-=_+:| ")


def find_header(rows: Sequence[Sequence[str]], expected: Collection[str]) -> int:
    """Find the row with the most expected names or, if none has any, the first well-filled one."""
    names = set(map(folded, expected))
    filled = [[cell for cell in column_names(row) if cell] for row in rows]
    named = [len(names.intersection(map(folded, cells))) for cells in filled]
    if most := max(named):
        best = [i for i, count in enumerate(named) if count == most]
        # A comment may mention the names too, but is seldom as wide as the rows.
        width = statistics.mode(len(row) for row in reversed(rows[best[-1] :]) if row)
        words = [sum(not is_number(cell) for cell in cells) for cells in filled]
        return max(best, key=lambda i: (len(rows[i]) == width, words[i]))
    usual = np.median([len(cells) for cells in filled if cells] or [0])
    return next(i for i, cells in enumerate(filled) if len(cells) > usual / 2 or not usual)


def check_header(names: Sequence[str], line: int, expected: Collection[str], say: Say) -> None:
    """Refuse a header that is empty or seems to be data, and say where it is if not at the top."""
    if not any(names):
        raise ValueError(f"Line {line} holds no column names; give --header-line, or add them.")
    numbers = [name for name in names if is_number(name)]
    if expected and 2 * len(numbers) >= len(names) and not count_named(names, expected):
        raise ValueError(
            f"The table seems to have no header, since line {line} holds {listing(names)}; "
            "add a line of column names above the data."
        )
    if line > 1:
        say(f"the column names are at line {line} (--header-line)")


def columns_in_use(names: Sequence[str], blocks: Iterator[Cells]) -> list[int]:
    """List the columns that have a name or hold anything, reading no more blocks than it takes."""
    unused = {i for i, name in enumerate(names) if not name}
    while unused and (block := next(blocks, None)) is not None:
        unused = {i for i in unused if block.only([i]).is_empty().all()}
    return [i for i in range(len(names)) if i not in unused]


def data_rows(blocks: Iterable[Cells], say: Say, again: Iterable[Cells]) -> Iterator[Cells]:
    """Leave out the rows that are no part of the data, and say which.

    `again` gives the same blocks once more, should a last row look like the totals of them all.
    """
    blocks = filter(len, _without_empty_rows(blocks, say))
    if (held := next(blocks, None)) is None:
        return
    headings = held[: _count_headings(held)]
    held = held[len(headings) :]
    first = held.lines[0]
    for block in blocks:
        yield held[:-_HELD_BACK]
        held = joined([held[-_HELD_BACK:], block])
    for i in range(len(headings)):
        words = [*filter(None, headings.row(i))]
        what = "is a rule" if is_rule(words) else f"holds units: {listing(words)}"
        say(f"skipped {headings.place(i)}, which {what}")
    if footnotes := _count_footnotes(held):
        say(f"skipped the notes from {held.place(-footnotes)} on")
        held = held[:-footnotes]
    if headings and len(held) > 1 and is_rule(held.row(-1)):
        say(f"skipped {held.place(-1)}, which is a rule")
        held = held[:-1]
    above = range(first, held.lines[0])
    yield without_totals(held, say, (block.within(above) for block in again) if above else ())


def _without_empty_rows(blocks: Iterable[Cells], say: Say) -> Iterator[Cells]:
    """In a single column, an empty row is a missing value unless no value follows it."""
    skipped, gap = 0, []
    for block in blocks:
        empty = block.is_empty()
        if block.table.num_columns > 1:
            skipped += int(empty.sum())
            yield block[~empty] if empty.any() else block
            continue
        if end := np.flatnonzero(~empty).max(initial=-1) + 1:
            yield joined([*gap, block[:end]])
            gap = []
        gap.append(block[end:])
    if skipped := skipped + sum(map(len, gap)):
        say(f"skipped {counted(skipped, 'empty row')}")


def _holds_numbers(column: ArrowColumn) -> bool:
    values = trimmed(column.take(spread_out(len(column), 20))).to_pylist()
    present = [value for value in values if value.lower() not in MISSING]
    return sum(map(is_number, present)) > len(present) / 2


def _count_headings(cells: Cells) -> int:
    """Count the rules and rows of units that stand above the first row with a number."""
    most = range(min(_MOST_HEADINGS, len(cells) - 1))
    wordy = len(list(takewhile(lambda i: not any(map(is_number, cells.row(i))), most)))
    rows = takewhile(lambda i: is_rule(cells.row(i)) or _holds_units(cells, i, wordy), range(wordy))
    return len(list(rows))


def _holds_units(cells: Cells, position: int, start: int) -> bool:
    """Tell whether a row has words, used nowhere else, above columns of numbers.

    The numbers begin at the row `start`. A single such word could be a slip, unless it is like [m].
    """
    row = cells.row(position)
    words = [
        (cell, column)
        for cell, column in zip(row, cells.table.columns, strict=True)
        if cell.lower() not in MISSING
    ]
    units = [cell for cell, column in words if _holds_numbers(column[start:])]
    if any(re.match(r"[<>~+-]?\d(?!/)", cell) for cell in units):
        return False
    alone = len(units) == len(words) == 1 and (len(row) > 1 or units[0].startswith(("[", "(")))
    likely = len(units) > 1 or alone
    return likely and all(occurs_once(cell, column) for cell, column in words)


def _count_footnotes(cells: Cells) -> int:
    """Count the last rows that have only words in their first cell, after a gap or numbers."""
    if cells.table.num_columns < 2:
        return 0
    count = 0
    for back in range(1, min(len(cells), HEADER_SEARCH_ROWS)):
        first, *others = cells.row(-back)
        if any(others) or not re.match(r"\D", first) or is_number(first):
            break
        if first.lower() in MISSING:
            break
        above = cells.table[0][:-back]
        set_off = cells.lines[-back] > cells.lines[-back - 1] + 1
        if _holds_numbers(above) or (set_off and occurs_once(first, cells.table[0])):
            count = back
    return count
