"""A last row of totals, told by its label and by its numbers."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from truepost.arrays import Array
from truepost.tables.cells import Cells, Say, Text, occurs_once, trimmed
from truepost.tables.numbers import NumberStyle, is_number

type Again = Callable[[], Iterable[Cells]]

_TOTAL = re.compile(
    r"((grand|overall) )?(totals?|sums?|mean|average|totale|totaal|totalt|summe|gesamt|summa|suma"
    r"|somme|razem|итого|всего|合计|合計|总计)( (général|general|geral|result))?:?",
    re.IGNORECASE,
)
_ROUNDING_OF_TOTALS = 0.005
_MOST_ROWS = 4


def without_totals(cells: Cells, say: Say, earlier: Again | None = None) -> Cells:
    """A last row goes if its label and its numbers both say totals. One sign alone is reported.

    `earlier` reads the rows above `cells`, if these are only the end of a table.
    """
    if len(cells) < 3:
        return cells
    ending = _Ending(cells, earlier or tuple)
    last_rows = range(-1, -min(len(cells) - 1, _MOST_ROWS + 1), -1)
    labelled = [ending.is_labelled(row) for row in last_rows]
    for count in range([*labelled, False].index(False), 0, -1):
        if all(any(ending.agreements(-back, -count)) for back in range(1, count + 1)):
            say(f"skipped the totals from {cells.place(-count)} on")
            return cells[:-count]
    if not labelled[0] and earlier and not ending.stands_out():
        return cells  # It is not worth reading the file again.
    agreements = ending.agreements(-1, -1, means=False)
    if labelled[0] or (len(cells) > 4 and next(agreements, False) and all(agreements)):
        say(f"kept {cells.place(-1)} as data, though it looks like totals; remove it if it is")
    return cells


@dataclass(frozen=True, eq=False)
class _Ending:
    cells: Cells
    earlier: Again

    def is_labelled(self, row: int) -> bool:
        return any(
            _TOTAL.fullmatch(cell) and occurs_once(cell, column)
            for cell, column in zip(self.cells.row(row), self.cells.columns, strict=True)
        )

    def agreements(self, row: int, end: int, means: bool = True) -> Iterator[bool]:
        """For each number in the row but 0, whether it is the sum or mean of the rows to `end`."""
        for position, marks in self._numbers(row):
            agrees = False
            for mark in marks:
                values = _read(self.cells.columns[position], mark)
                total, count = _sum_and_count(values[:end]) + self._above[position, mark]
                totals = [total, total / count] if means and count else [total]
                agrees |= np.isclose(totals, values[row], rtol=_ROUNDING_OF_TOTALS, atol=0).any()
            yield bool(agrees)

    def stands_out(self) -> bool:
        """Whether some number in the last row dwarfs those above it, as a sum of many would."""
        sizes = (
            np.nan_to_num(np.abs(_read(self.cells.columns[position], mark)))
            for position, marks in self._numbers(-1)
            for mark in marks
        )
        return any(size[-1] / 2 > size[:-1].max() for size in sizes)

    def _numbers(self, row: int) -> Iterator[tuple[int, str]]:
        """The columns where the row has a number, each with the decimal marks that it may have."""
        for position, cell in enumerate(self.cells.row(row)):
            if is_number(cell) and re.search("[1-9]", cell):
                yield position, ".," if "," in cell or self.cells.delimiter == ";" else "."

    @cached_property
    def _above(self) -> dict[tuple[int, str], Array]:
        sums = {
            (position, mark): np.zeros(2)
            for row in range(-min(len(self.cells), _MOST_ROWS), 0)
            for position, marks in self._numbers(row)
            for mark in marks
        }
        for block in self.earlier():
            for position, mark in sums:
                sums[position, mark] += _sum_and_count(_read(block.columns[position], mark))
        return sums


def _read(column: Text, mark: str) -> Array:
    return NumberStyle(mark).read(trimmed(column))[0]


def _sum_and_count(values: Array) -> Array:
    finite = values[np.isfinite(values)]
    return np.array([finite.sum(), len(finite)])
