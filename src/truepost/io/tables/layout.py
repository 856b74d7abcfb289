"""Where the data are among a file's rows: below titles and units, above totals and footnotes."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from truepost.features.names import composed, folded, listing
from truepost.io.tables.cells import (
    PADDING,
    Cells,
    Say,
    Text,
    counted,
    is_among,
    pc,
    spread,
    trimmed,
)
from truepost.io.tables.numbers import MISSING, NumberStyle, is_number

HEADER_SEARCH_ROWS = 200

_TOTAL = re.compile(
    r"((grand|overall) )?(totals?|sums?|mean|average|totale|totaal|totalt|summe|gesamt|summa|suma"
    r"|somme|razem|итого|всего|合计|合計|总计)( (général|general|geral|result))?:?",
    re.IGNORECASE,
)
_ROUNDING_OF_TOTALS = 0.005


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


def tidy(cells: Cells, say: Say) -> Cells:
    """Leave out the rows and columns that are no part of the data, and say which."""
    kept = [i for i, name in enumerate(cells.names) if name or not _blank(cells.columns[i]).all()]
    cells = replace(
        cells,
        names=tuple(cells.names[i] for i in kept),
        columns=tuple(cells.columns[i] for i in kept),
    )
    empty = np.ones(len(cells), dtype=bool)
    for column in cells.columns:
        if empty.any():
            empty &= _blank(column)
    if len(cells.columns) == 1:  # Between values, an empty row is then a missing value.
        empty[: np.flatnonzero(~empty).max(initial=0)] = False
    if empty.any():
        say(f"skipped {counted(int(empty.sum()), 'empty row')}")
        cells = cells[~empty]
    if _starts_with_units(cells):
        say(
            f"skipped {cells.place(0)}, which holds units: {listing([*filter(None, cells.row(0))])}"
        )
        cells = cells[1:]
    footnotes = _count_footnotes(cells)
    if footnotes:
        say(f"skipped the notes from {cells.place(-footnotes)} on")
        cells = cells[:-footnotes]
    return _without_totals(cells, say)


def _blank(column: Text) -> np.ndarray:
    return pc.binary_length(trimmed(column)).to_numpy() == 0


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
    return likely and all(_occurs_once(cell, column) for cell, column in words)


def _occurs_once(cell: str, column: Text) -> bool:
    return is_among(trimmed(column), [cell]).sum() == 1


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
        if _holds_numbers(above) or (set_off and _occurs_once(first, cells.columns[0])):
            count = back
    return count


def _without_totals(cells: Cells, say: Say) -> Cells:
    """A last row goes if its label and its numbers both say totals. One sign alone is reported."""
    if len(cells) < 3:
        return cells
    labelled = [_is_labelled(cells, row) for row in range(-1, -min(len(cells) - 1, 5), -1)]
    for count in range([*labelled, False].index(False), 0, -1):
        if all(any(_agreements(cells, -back, -count)) for back in range(1, count + 1)):
            say(f"skipped the totals from {cells.place(-count)} on")
            return cells[:-count]
    agreements = _agreements(cells, -1, -1, means=False)
    if labelled[0] or (len(cells) > 4 and next(agreements, False) and all(agreements)):
        say(f"kept {cells.place(-1)} as data, though it looks like totals; remove it if it is")
    return cells


def _is_labelled(cells: Cells, row: int) -> bool:
    return any(
        _TOTAL.fullmatch(cell) and _occurs_once(cell, column)
        for cell, column in zip(cells.row(row), cells.columns, strict=True)
    )


def _agreements(cells: Cells, row: int, end: int, means: bool = True) -> Iterator[bool]:
    """For each number in the row but 0, whether it is the sum or mean of its column up to `end`."""
    for cell, column in zip(cells.row(row), cells.columns, strict=True):
        if not is_number(cell) or not re.search("[1-9]", cell):
            continue
        text, agrees = trimmed(column), False
        for mark in (".", ",") if "," in cell or cells.delimiter == ";" else (".",):
            values, _ = NumberStyle(mark).read(text)
            above = values[:end][np.isfinite(values[:end])]
            totals = [above.sum(), above.mean()] if means and len(above) else [above.sum()]
            agrees |= np.isclose(totals, values[row], rtol=_ROUNDING_OF_TOTALS, atol=0).any()
        yield bool(agrees)
