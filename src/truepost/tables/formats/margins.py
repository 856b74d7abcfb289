"""Where the data are among a file's rows: below titles and units, above totals and footnotes."""

import re
import statistics
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, takewhile

import numpy as np

from truepost.arrays import Array, spread_out
from truepost.tables.cells import PADDING, ArrowColumn, Cells, Say, is_among, trimmed
from truepost.tables.literals import MISSING, is_number, read_numbers
from truepost.tables.names import composed, folded, listing
from truepost.wording import counted

HEADER_SEARCH_ROWS = 200

# The last rows wait for the end of the file, where they may prove to be notes or totals.
_HELD_BACK = 1000
_MOST_HEADINGS = 6  # rows of units and rules below the names
_MOST_TOTALS, _MOST_SUMMED = 4, 20  # the rows of totals, and their columns, that are looked at
_ROUNDING_OF_TOTALS = 0.005
_TOTAL = re.compile(
    r"((grand|overall) )?(totals?|sums?|mean|average|totale|totaal|totalt|summe|gesamt|summa|suma"
    r"|somme|razem|итого|всего|合计|合計|总计)( (général|general|geral|result))?:?",
    re.IGNORECASE,
)


def column_names(row: Sequence[str]) -> tuple[str, ...]:
    return tuple(composed(cell.strip(PADDING)) for cell in row)


def count_named(row: Sequence[str], expected: Collection[str]) -> int:
    """Count the `expected` names that a row holds, however they are spelt."""
    return len({folded(cell.strip(PADDING)) for cell in row} & set(map(folded, expected)))


def is_rule(row: Sequence[str]) -> bool:
    """Tell whether a row is a line drawn across the table, as in -----,-----."""
    cells = column_names(row)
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
        words = {i: sum(not is_number(cell) for cell in filled[i]) for i in best}
        return max(best, key=lambda i: (len(rows[i]) == width, words[i]))
    usual = np.median([len(cells) for cells in filled if cells] or [0])
    return next(i for i, cells in enumerate(filled) if len(cells) > usual / 2 or not usual)


def check_header(names: Sequence[str], line: int, expected: Collection[str], say: Say) -> None:
    """Refuse a header that is empty or seems to be data, and say where it is if not at the top."""
    is_data = expected and 2 * sum(map(is_number, names)) >= len(names)
    if not any(names) or (is_data and not count_named(names, expected)):
        raise ValueError(
            f"The table seems to have no header, since line {line} holds "
            f"{listing(names) or 'nothing'}; add a line of column names, or give --header-line."
        )
    if line > 1:
        say(f"the column names are at line {line} (--header-line)")


def unused_columns(names: Sequence[str], blocks: Iterator[Cells]) -> set[int]:
    """Find the columns that have no name and hold nothing, reading no more blocks than it takes."""
    unused = {i for i, name in enumerate(names) if not name}
    while unused and (block := next(blocks, None)) is not None:
        unused = {i for i in unused if block.only([i]).is_empty().all()}
    return unused


def report_empty_rows(count: int, say: Say) -> None:
    if count:
        say(f"skipped {counted(count, 'empty row')}")


def data_rows(blocks: Iterator[Cells], say: Say, again: Iterable[Cells]) -> Iterator[Cells]:
    """Leave out the rows at either end that are no part of the data, and say which.

    `again` gives the same blocks once more, should a last row look like the totals of them all.
    """
    if (held := next(blocks, None)) is None:
        return
    held = _without_headings(held, say)
    first = held.lines[0]
    for block in blocks:
        done = max(_filled(held) - _HELD_BACK, 0)
        yield held[:done]
        held = held[done:] + block
    report_empty_rows(len(held) - _filled(held), say)
    if len(held := _without_notes(held[: _filled(held)], say)):
        above = range(first, held.lines[0])
        yield _without_totals(held, say, (block.within(above) for block in again) if above else ())


def _filled(cells: Cells) -> int:
    """Count the rows up to the last that holds anything. Only a single column has empty ones."""
    if cells.table.num_columns > 1:
        return len(cells)
    return int(np.flatnonzero(~cells.is_empty()).max(initial=-1)) + 1


def _occurs_once(cell: str, column: ArrowColumn) -> bool:
    return is_among(trimmed(column), [cell]).sum() == 1


def _holds_numbers(column: ArrowColumn) -> bool:
    values = trimmed(column.take(spread_out(len(column), 20))).to_pylist()
    present = [value for value in values if value.lower() not in MISSING]
    return sum(map(is_number, present)) > len(present) / 2


def _without_headings(cells: Cells, say: Say) -> Cells:
    """Drop the rules and rows of units that stand above the first row with a number."""
    most = range(min(_MOST_HEADINGS, len(cells) - 1))
    wordy = len(list(takewhile(lambda i: not any(map(is_number, cells.row(i))), most)))
    for i in range(wordy):
        if is_rule(row := cells.row(i)):
            say(f"skipped {cells.place(i)}, which is a rule")
        elif _holds_units(row, cells, wordy):
            say(f"skipped {cells.place(i)}, which holds units: {listing([*filter(None, row)])}")
        else:
            return cells[i:]
    return cells[wordy:]


def _holds_units(row: list[str], cells: Cells, start: int) -> bool:
    """Tell whether a row has words, used nowhere else, above columns of numbers.

    The numbers begin at the row `start`. A single such word could be a slip, unless it is like [m].
    """
    words = {i: cell for i, cell in enumerate(row) if cell.lower() not in MISSING}
    units = [cell for i, cell in words.items() if _holds_numbers(cells.table[i][start:])]
    if any(re.match(r"[<>~+-]?\d(?!/)", cell) for cell in units):
        return False
    alone = len(units) == len(words) == 1 and (len(row) > 1 or units[0].startswith(("[", "(")))
    likely = len(units) > 1 or alone
    return likely and all(_occurs_once(cell, cells.table[i]) for i, cell in words.items())


def _without_notes(cells: Cells, say: Say) -> Cells:
    """Drop a closing rule, and last rows with only words in their first cell.

    Those are notes if they follow a gap, or stand below numbers.
    """
    end, column = len(cells), cells.table[0]
    for i in range(len(cells) - 1, max(len(cells) - HEADER_SEARCH_ROWS, 0), -1):
        first, *others = row = cells.row(i)
        is_words = re.match(r"\D", first) and not is_number(first) and first.lower() not in MISSING
        if not (is_rule(row) or (is_words and others and not any(others))):
            break
        set_off = cells.lines[i] > cells.lines[i - 1] + 1 and _occurs_once(first, column)
        if is_rule(row) or set_off or _holds_numbers(column[:i]):
            end = i
    if end < len(cells):
        say(f"skipped the rules or notes from {cells.place(end)} on")
    return cells[:end]


def _without_totals(cells: Cells, say: Say, earlier: Iterable[Cells]) -> Cells:
    """Drop the last rows if both their labels and their numbers say totals. One sign is an error.

    `cells` is the end of a table. The `earlier` blocks are read only if they must be added up.
    """
    last_rows = range(-1, -min(len(cells) - 2, _MOST_TOTALS) - 1, -1)
    labelled = len(list(takewhile(lambda row: _is_labelled(cells, row), last_rows)))
    end = -(labelled or 1)
    columns = zip(*map(cells.row, range(end, 0)), strict=True)
    numeric = [i for i, column in enumerate(columns) if any(map(is_number, column))][:_MOST_SUMMED]
    if not labelled and not _may_be_sums(cells.only(numeric)):
        return cells
    above = (_numbers(block.only(numeric)) for block in chain(earlier, [cells[:end]]))
    sums, counts = np.sum([(np.nansum(x, 0), np.isfinite(x).sum(0)) for x in above], axis=0)
    sums[counts < counts.max(axis=0)] = np.nan  # The wrong decimal mark reads only some cells.
    last = _numbers(cells[end:].only(numeric))
    are_sums = np.isclose(sums, last, _ROUNDING_OF_TOTALS, 0).any(axis=1)
    are_means = np.isclose(sums / np.maximum(counts, 1), last, _ROUNDING_OF_TOTALS, 0).any(axis=1)
    if labelled and ((are_sums | are_means) & (last != 0).all(axis=1)).any(axis=1).all():
        say(f"skipped the totals from {cells.place(end)} on")
        return cells[:end]
    if labelled or are_sums.all():
        doubt = "does not add up the rows above" if labelled else "has no such label"
        raise ValueError(
            f"The row at {cells.place(end)} looks like totals, but {doubt}. Remove it and any "
            "subtotals or, if it is data, move it up."
        )
    return cells


def _is_labelled(cells: Cells, row: int) -> bool:
    """Total may also be a level of a category, if it is used again. Subtotal is never one."""
    columns = zip(cells.row(row), cells.row(row - 1), cells.table.columns, strict=True)
    return any(
        (_TOTAL.fullmatch(cell) and _occurs_once(cell, column))
        or cell.lower() in ("subtotal", "sub-total", "sub total", f"{above.lower()} total")
        for cell, above, column in columns
    )


def _may_be_sums(cells: Cells) -> bool:
    """Tell whether a last row with no label is worth adding the table up for.

    It is if it dwarfs the rows above or, in a short table, has too many numbers to agree by chance.
    """
    if len(cells) < 5:
        return False
    sizes = np.nan_to_num(np.abs(_numbers(cells[-_HELD_BACK:])))
    is_telling = len(cells) < _HELD_BACK and sizes[-1].any(axis=0).sum() > 1
    return bool(is_telling or (sizes[-1] / 1.5 > sizes[:-1].max(axis=(0, 1))).any())


def _numbers(cells: Cells) -> Array:
    """Read the cells with a decimal point and a decimal comma, into axes (row, mark, column)."""
    values = [[read_numbers(trimmed(c), mark) for mark in ".,"] for c in cells.table.columns]
    return np.reshape(values, (len(values), 2, len(cells))).T
