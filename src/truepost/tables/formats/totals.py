"""Last rows of totals, which are told by their labels and by their numbers."""

import re
from collections.abc import Iterable
from itertools import chain, takewhile

import numpy as np

from truepost.arrays import Array
from truepost.tables.cells import Cells, Say, occurs_once, trimmed
from truepost.tables.conventions.numbers import is_number, read_numbers

_TOTAL = re.compile(
    r"((grand|overall) )?(totals?|sums?|mean|average|totale|totaal|totalt|summe|gesamt|summa|suma"
    r"|somme|razem|итого|всего|合计|合計|总计)( (général|general|geral|result))?:?",
    re.IGNORECASE,
)
_ROUNDING_OF_TOTALS = 0.005
_MOST_ROWS, _MOST_COLUMNS = 4, 20  # of totals, that are looked at
_FEW_ROWS = 1000


def without_totals(cells: Cells, say: Say, earlier: Iterable[Cells]) -> Cells:
    """Drop the last rows if both their labels and their numbers say totals. One sign is an error.

    `cells` is the end of a table. The `earlier` blocks are read only if they must be added up.
    """
    last_rows = range(-1, -min(len(cells) - 2, _MOST_ROWS) - 1, -1)
    labelled = len(list(takewhile(lambda row: _is_labelled(cells, row), last_rows)))
    end = -(labelled or 1)
    columns = zip(*map(cells.row, range(end, 0)), strict=True)
    numeric = [i for i, column in enumerate(columns) if any(map(is_number, column))][:_MOST_COLUMNS]
    if not labelled and not _may_be_sums(cells.only(numeric)):
        return cells
    above = (_numbers(block.only(numeric)) for block in chain(earlier, [cells[:end]]))
    sums, counts = np.sum([(np.nansum(x, 0), np.isfinite(x).sum(0)) for x in above], axis=0)
    sums[counts < counts.max(axis=0)] = np.nan  # The wrong decimal mark reads only some cells.
    last = _numbers(cells[end:].only(numeric))
    are_sums, are_means = (
        np.isclose(each, last, rtol=_ROUNDING_OF_TOTALS, atol=0).any(axis=1)
        for each in (sums, sums / np.maximum(counts, 1))
    )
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
        (_TOTAL.fullmatch(cell) and occurs_once(cell, column))
        or cell.lower() in ("subtotal", "sub-total", "sub total", f"{above.lower()} total")
        for cell, above, column in columns
    )


def _may_be_sums(cells: Cells) -> bool:
    """Tell whether a last row with no label is worth adding the table up for.

    It is if it dwarfs the rows above or, in a short table, has too many numbers to agree by chance.
    """
    sizes = np.nan_to_num(np.abs(_numbers(cells[-_FEW_ROWS:])))
    if len(cells) < 5:
        return False
    is_telling = len(cells) < _FEW_ROWS and sizes[-1].any(axis=0).sum() > 1
    return bool(is_telling or (sizes[-1] / 1.5 > sizes[:-1].max(axis=(0, 1))).any())


def _numbers(cells: Cells) -> Array:
    """Read the cells with a decimal point and a decimal comma, into axes (row, mark, column)."""
    values = [[read_numbers(trimmed(c), mark)[0] for mark in ".,"] for c in cells.table.columns]
    return np.reshape(values, (len(values), 2, len(cells))).T
