"""A last row of totals, told by its label and by its numbers."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import takewhile

import numpy as np

from truepost.arrays import Array
from truepost.tables.cells import Cells, Say, occurs_once, trimmed
from truepost.tables.conventions.numbers import is_number, read_numbers

type Again = Callable[[], Iterable[Cells]]

_TOTAL = re.compile(
    r"((grand|overall) )?(totals?|sums?|mean|average|totale|totaal|totalt|summe|gesamt|summa|suma"
    r"|somme|razem|итого|всего|合计|合計|总计)( (général|general|geral|result))?:?",
    re.IGNORECASE,
)
_ROUNDING_OF_TOTALS = 0.005
_MOST_ROWS = 4


def without_totals(cells: Cells, say: Say, earlier: Again | None) -> Cells:
    """Drop the last rows if both their labels and their numbers say totals. One sign is an error.

    `earlier` reads the rows above `cells`, if these are only the end of a table.
    """
    last_rows = range(-1, -min(len(cells) - 2, _MOST_ROWS) - 1, -1)
    labelled = list(takewhile(lambda row: _is_labelled(cells, row), last_rows))
    # With no label, only a row that stands out is worth reading a long file again. In a short
    # one, a single number may well be the sum by chance.
    is_suspect = not earlier and len(list(_numbers(cells, -1))) > 1 if len(cells) > 4 else False
    if not (labelled or is_suspect or (len(cells) > 4 and _stands_out(cells))):
        return cells
    numbers = [each for row in labelled or [-1] for each in _numbers(cells, row)]
    above = {(position, mark): np.zeros(2) for position, marks in numbers for mark in marks}
    for block in earlier() if earlier else ():
        for column in above:
            above[column] += _sum_and_count(_read(block, *column))

    def agreements(row: int, end: int, *, means: bool) -> Iterator[bool]:
        """For each number in the row but 0, whether it is the sum or mean of the rows to `end`."""
        for position, marks in _numbers(cells, row):
            agrees = False
            for mark in marks:
                values = _read(cells, position, mark)
                total, count = _sum_and_count(values[:end]) + above[position, mark]
                totals = [total, total / count] if means and count else [total]
                agrees |= np.isclose(totals, values[row], rtol=_ROUNDING_OF_TOTALS, atol=0).any()
            yield bool(agrees)

    for end in reversed(labelled):
        if all(any(agreements(row, end, means=True)) for row in range(end, 0)):
            say(f"skipped the totals from {cells.place(end)} on")
            return cells[:end]
    if labelled or all(agreements(-1, -1, means=False)):
        doubt = "does not add up the rows above" if labelled else "has no such label"
        raise ValueError(
            f"The last row, at {cells.place(-1)}, looks like totals but {doubt}. Remove it and "
            "any subtotals or, if it is data, move it up."
        )
    return cells


def _is_labelled(cells: Cells, row: int) -> bool:
    """Total may also be a level of a category, if it is used again. Subtotal is never one."""
    return any(
        (_TOTAL.fullmatch(cell) and occurs_once(cell, column))
        or cell.lower() in ("subtotal", "sub-total", "sub total", f"{above.lower()} total")
        for cell, above, column in zip(
            cells.row(row), cells.row(row - 1), cells.columns, strict=True
        )
    )


def _stands_out(cells: Cells) -> bool:
    """Whether some number in the last row dwarfs those above it, as a sum of many would."""
    columns = (_read(cells, i, mark) for i, marks in _numbers(cells, -1) for mark in marks)
    return any(
        size[-1] / 1.5 > size[:-1].max() for size in map(np.nan_to_num, map(np.abs, columns))
    )


def _numbers(cells: Cells, row: int) -> Iterator[tuple[int, str]]:
    """The columns where the row has a number, each with the decimal marks that it may have."""
    for position, cell in enumerate(cells.row(row)):
        if is_number(cell) and re.search("[1-9]", cell):
            yield position, ".," if "," in cell or cells.delimiter == ";" else "."


def _read(cells: Cells, position: int, mark: str) -> Array:
    return read_numbers(trimmed(cells.columns[position]), mark)[0]


def _sum_and_count(values: Array) -> Array:
    finite = values[np.isfinite(values)]
    return np.array([finite.sum(), len(finite)])
