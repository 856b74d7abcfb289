"""Decide how a column is written: what it holds, in which style, and what means missing."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from truepost.tables.cells import is_among, matches, pc
from truepost.tables.conventions.dates import detect_order, is_date, is_time, read_dates
from truepost.tables.conventions.examples import MANY_VALUES, Examples
from truepost.tables.conventions.numbers import (
    MISSING,
    MISSING_WORDS,
    PARTS,
    detect_decimal,
    detect_unit,
    is_number,
    plain_numbers,
    read_numbers,
)
from truepost.tables.conventions.reading import BOOLEANS
from truepost.tables.kinds import ColumnKind, Convention, Level, Need
from truepost.tables.options import TableOptions
from truepost.tables.typed import UNCALCULATED, as_seen

# So many of a table's first columns may settle the decimal mark of another.
NEIGHBOURS = 100
_USUAL_MARKS: dict[str | None, str] = {",": ".", ";": ","}


@dataclass(frozen=True, eq=False)
class TextColumns:
    """The examples of a table's columns of text, by position, and what else bears on them."""

    examples: Mapping[int, Examples]
    labelled: Collection[int]  # those that the file itself calls categories
    width: int
    delimiter: str | None
    options: TableOptions

    def convention(
        self,
        position: int,
        need: Need,
        levels: Collection[Level] | None = None,
        fitted: Convention | None = None,
    ) -> Convention:
        """Decide how the column at `position` is written, and refuse to guess between two ways.

        `levels` and `fitted` come from a fit, if there is one. What the table itself shows comes
        first, so that it may be written in another style than the fit's table was.
        """
        fitted = fitted or Convention()
        if position not in self.examples:
            return Convention(None, self._missing((), fitted))
        missing = self._missing(MISSING_WORDS if need in ("id", "category") else MISSING, fitted)
        known = tuple(level for level in levels or () if isinstance(level, str))
        present = self.examples[position].without(missing)
        if UNCALCULATED in present.text.to_pylist():
            raise ValueError(
                f"Column {present.name!r} has a formula with no stored value at "
                f"{present.places[UNCALCULATED]}; open the workbook in a spreadsheet and save it."
            )
        is_labelled = position in self.labelled and need in ("id", "anything", "category", "text")
        kind = "categories" if is_labelled else _kind(present, need)
        if kind == "numbers":
            unit = detect_unit(present.text, present.counts)
            decimal = self.options.decimal or self._decimal(present, unit, fitted.decimal)
            if need != "category" or _are_numbered(present, decimal or ".", unit):
                return Convention(kind, missing, decimal, unit)
        elif kind == "dates":
            order = self.options.date_order or _order(present, fitted.date_order)
            return Convention(kind, missing, date_order=order)
        elif kind == "booleans":
            return Convention(kind, missing)
        if not self.options.missing and levels is None:
            _require_plain_na(self.examples[position])
        missing = self._missing(MISSING_WORDS, fitted)
        return Convention(kind if is_labelled else "text", missing, levels=known)

    def _missing(self, usual: Collection[str], fitted: Convention) -> tuple[str, ...]:
        given = [spelling.strip().lower() for spelling in self.options.missing]
        kept = set(fitted.missing) - MISSING if given else fitted.missing
        return tuple(sorted({"", *(given or usual), *kept}))

    def _decimal(self, column: Examples, unit: str, fitted: str | None) -> str | None:
        """Find the decimal mark from the column, or else the other columns, or else the fit."""
        mark, doubtful = detect_decimal(column.text, column.counts, unit)
        if mark:
            return mark
        others, delimiter = self._marks, self.delimiter or ","
        shown = next(iter(others)) if len(others) == 1 else None
        if not doubtful:
            return shown
        if shown == "." or (shown == "," and (delimiter != "," or "," in doubtful)):
            return shown
        # The mark that goes with a file's delimiter is hardly a separator of thousands there.
        usual = _USUAL_MARKS.get(self.delimiter) if self.width > 1 else None
        if fitted and (fitted in doubtful or not usual or usual not in doubtful):
            return fitted
        # Among commas, 1.234 is what programs write: only a contrary sign casts doubt on it.
        if "." in doubtful and delimiter != ";" and "," not in (shown, fitted):
            return "."
        conflict = f" (the fit's table had the decimal mark {fitted!r}, but a file with "
        conflict += f"{delimiter!r} between its fields mostly has {usual!r})"
        raise ValueError(
            f"{column.about(doubtful)}, whose mark could be a decimal mark or separate "
            f"thousands{conflict if fitted else ''}; say which the decimal mark is, with "
            "--decimal . or --decimal ,"
        )

    @cached_property
    def _marks(self) -> set[str]:
        """Collect the decimal marks of the columns that are all numbers and leave no doubt."""
        marks = set()
        for position in self.examples.keys() & range(NEIGHBOURS):
            column = self.examples[position].without(MISSING)
            unit = detect_unit(column.text, column.counts)
            mark, _ = detect_decimal(column.text, column.counts, unit)
            if mark and not read_numbers(column.text, mark, unit)[1].any():
                marks.add(mark)
        return marks


def _kind(column: Examples, need: Need) -> ColumnKind:
    """Decide what a column holds, from its examples and from what the formula needs of it."""
    if need in ("numbers", "dates", "booleans", "text"):
        return need
    booleans = len(column.text) and is_among(pc.ascii_lower(column.text), BOOLEANS).all()
    if booleans and need != "quantity":
        return "booleans"
    if need == "response":
        labels = column.text.to_pylist()
        return "text" if len(labels) == 2 and not any(map(is_number, labels)) else "numbers"
    if need == "id":
        return "text"
    if need == "category":
        # As numbers, 007 and 7 would be one level, and so would two long IDs.
        codes = matches(column.text, r"0\d.*|\d{16,}|.*[^\d]").any()
        return "text" if codes or not all(map(is_number, column.text.to_pylist())) else "numbers"
    if plain_numbers(column.text) is not None:
        return "numbers"
    if _mostly(column, is_date):
        return "dates"
    if _mostly(column, is_time):
        raise ValueError(
            f"{column.about(next(filter(is_time, column.text.to_pylist())))}, a time of day or a "
            "duration; convert it to a number, such as hours, or write the column in C()."
        )
    return "numbers" if need == "quantity" or _mostly(column, is_number) else "text"


def _mostly(column: Examples, test: Callable[[str], bool]) -> bool:
    """Tell whether half of the cells pass the test, or half or many of the different values do."""
    passing = np.array([test(cell) for cell in column.text.to_pylist()])
    by_values = passing.sum() >= min(len(passing) / 2, MANY_VALUES)
    return bool(by_values or 2 * (column.counts @ passing) >= column.counts.sum())


def require_same_unit(name: str, unit: str, fitted: str) -> None:
    """Refuse another unit than the fit's. A bare number passes, unless it may be a percentage."""
    if unit != fitted and ((unit and fitted) or {unit, fitted} & set(PARTS)):
        here, there = (f"the unit {each!r}" if each else "no unit" for each in (unit, fitted))
        raise ValueError(
            f"Column {name!r} has {here}, but had {there} in the fit, and nothing is converted; "
            "write it as it was in the fit."
        )


def _order(column: Examples, fitted: str | None) -> str | None:
    """Decide whether the day or the month comes first. The `fitted` order holds if it fits."""
    text = column.text.filter(matches(column.text, r"\d\d?[-/.]\d.*"))
    if fitted and len(text) and not read_dates(text, fitted)[1].any():
        return fitted
    order, doubtful = detect_order(text)
    if doubtful:
        raise ValueError(
            f"{column.about(doubtful)}, which could have the day or the month first; "
            "give --date-order dmy or --date-order mdy."
        )
    return order


def _are_numbered(column: Examples, decimal: str, unit: str) -> bool:
    """Tell whether a category's levels are all numbers. 1.1 and 1.10 may be one level or two."""
    values, unreadable = read_numbers(column.text, decimal, unit)
    if unreadable.any():
        return False
    first: dict[float, str] = {}
    for cell, value in zip(map(as_seen, column.text.to_pylist()), values.tolist(), strict=True):
        other = first.setdefault(value, cell)
        if other != cell and other.rstrip("0") == cell.rstrip("0") and not value.is_integer():
            raise ValueError(
                f"Column {column.name!r} has both {other!r} and {cell!r}. If they are one level, "
                "write them alike; if they are two, list the levels in quotes, as in "
                f"C({column.name}, levels=[{other!r}, {cell!r}])."
            )
    return True


def _require_plain_na(column: Examples) -> None:
    """Refuse an NA among two-letter codes, where it is as likely Namibia as missing."""
    others = column.without(MISSING_WORDS).text
    if "NA" in column.places and len(others) and matches(others, "[A-Z]{2}").all():
        raise ValueError(
            f"{column.about('NA')}, among other two-letter codes; give "
            "--missing NA if it means missing, or --missing '' if it is a code."
        )
