"""Decide how a column is written: what it holds, in which style, and what means missing."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import compress

import numpy as np
import pandas as pd

from truepost.tables import literals
from truepost.tables.cells import has
from truepost.tables.conventions.examples import MANY_VALUES, Examples
from truepost.tables.conventions.reading import BOOLEANS, read
from truepost.tables.kinds import ColumnKind, Convention, Level, Need
from truepost.tables.options import TableOptions


@dataclass(frozen=True, eq=False)
class Detector:
    """The `examples` of a table's columns of text, and what else bears on how they are written.

    The `labelled` columns are those that the file itself calls categories.
    """

    examples: Mapping[str, Examples]
    labelled: Collection[str]
    delimiter: str | None
    options: TableOptions

    def convention(
        self, key: str, need: Need, fitted: Convention, levels: Collection[Level] | None = None
    ) -> Convention:
        """Decide how a column is written, and refuse to guess between two ways.

        `fitted` and `levels` come from a fit, if there is one. What the table itself shows comes
        first, so that it may be written in another style than the fit's table was.
        """
        if (column := self.examples.get(key)) is None:
            return Convention(None, self._missing((), fitted))
        if place := column.places.get(literals.UNCALCULATED):
            raise ValueError(
                f"Column {column.name!r} has a formula with no stored value at {place}; open the "
                "workbook in a spreadsheet and save it."
            )
        usual = literals.MISSING_WORDS if need in ("id", "category") else literals.MISSING
        missing = self._missing(usual, fitted)
        present = column.without(missing)
        is_labelled = key in self.labelled and need in ("id", "anything", "category", "text")
        kind = "categories" if is_labelled else _kind(present, need)
        if kind == "numbers":
            unit = _unit(present)
            decimal = self.options.decimal or self._decimal(present, unit, fitted.decimal)
            if need != "category" or _are_numbered(present, decimal or ".", unit):
                return Convention(kind, missing, decimal, unit)
        elif kind == "dates":
            order = self.options.date_order or _order(present, fitted.date_order)
            return Convention(kind, missing, date_order=order)
        elif kind == "booleans":
            return Convention(kind, missing)
        if not self.options.missing and levels is None:
            _require_plain_na(column)
        known = tuple(level for level in levels or () if isinstance(level, str))
        missing = self._missing(literals.MISSING_WORDS, fitted)
        return Convention(kind if is_labelled else "text", missing, levels=known)

    def to_rewrite(self, needed: Mapping[str, Convention]) -> dict[str, Convention]:
        """Find the columns of numbers that a program would not take as they stand.

        One that is not `needed` counts only if it is all numbers with decimal commas, in a file
        where commas do not separate fields.
        """
        found = {key: how for key, how in needed.items() if how.kind == "numbers"}
        for key in self.examples.keys() - needed if self.delimiter not in (",", None) else ():
            with suppress(ValueError):  # It is ambiguous, and nothing depends on it.
                how, text = self.convention(key, "numbers", Convention()), self.examples[key].text
                has_commas = any("," in cell for cell in self.examples[key].counts)
                if has_commas and how.decimal == "," and not (how.unit or read(text, how)[1].any()):
                    found[key] = how
        return {key: how for key, how in found.items() if not _is_plain(self.examples[key], how)}

    def _missing(self, usual: Collection[str], fitted: Convention) -> tuple[str, ...]:
        given = [spelling.strip().lower() for spelling in self.options.missing]
        kept = set(fitted.missing) - literals.MISSING if given else fitted.missing
        return tuple(sorted({"", *(given or usual), *kept}))

    def _decimal(self, column: Examples, unit: str, fitted: str | None) -> str | None:
        """Find the decimal mark from the column, or else the other columns, or else the fit."""
        mark, doubtful = _better(column, partial(literals.read_numbers, unit=unit), ".", ",")
        if mark or not doubtful:
            return mark or self._shown
        shown, delimiter = self._shown, self.delimiter or ","
        if shown == "." or (shown == "," and (delimiter != "," or "," in doubtful)):
            return shown
        # The mark that goes with a file's delimiter is hardly a separator of thousands there.
        usual = {",": ".", ";": ","}.get(self.delimiter or "")
        if fitted and (fitted in doubtful or not usual or usual not in doubtful):
            return fitted
        # Among commas, 1.234 is what programs write: only a contrary sign casts doubt on it.
        if "." in doubtful and delimiter != ";" and "," not in (shown, fitted):
            return "."
        conflict = f" (the fit's table had the decimal mark {fitted!r})" if fitted else ""
        raise ValueError(
            f"{column.about(doubtful)}, whose mark could be a decimal mark or separate "
            f"thousands{conflict}; say which the decimal mark is, with --decimal . or --decimal ,"
        )

    @cached_property
    def _shown(self) -> str | None:
        """Give the decimal mark of the columns that are all numbers, if they agree on one."""
        marks = set()
        for column in (each.without(literals.MISSING) for each in self.examples.values()):
            numbers = partial(literals.read_numbers, column.text, unit=_unit(column))
            if len(fitting := [mark for mark in ".," if not np.isnan(numbers(mark)).any()]) == 1:
                marks.update(fitting)
        return marks.pop() if len(marks) == 1 else None


def _kind(column: Examples, need: Need) -> ColumnKind:
    """Decide what a column holds, from its examples and from what the formula needs of it."""
    cells = column.counts
    if need in ("numbers", "dates", "booleans", "text"):
        return need
    if cells and need != "quantity" and all(cell.lower() in BOOLEANS for cell in cells):
        return "booleans"
    if need == "response":
        return "text" if len(cells) == 2 and not any(map(literals.is_number, cells)) else "numbers"
    if need in ("id", "category"):
        # As numbers, 007 and 7 would be one level, and so would two long ids.
        has_codes = has(column.text, r"^(0\d.*|\d{16,}|.*\D)$").any()
        is_text = need == "id" or has_codes or not all(map(literals.is_number, cells))
        return "text" if is_text else "numbers"
    if literals.plain_numbers(column.text) is not None:
        return "numbers"
    if _mostly(column, literals.is_date):
        return "dates"
    if _mostly(column, literals.is_time):
        raise ValueError(
            f"{column.about(next(filter(literals.is_time, cells)))}, a time of day or a duration; "
            "convert it to a number, such as hours, or write the column in C()."
        )
    return "numbers" if need == "quantity" or _mostly(column, literals.is_number) else "text"


def _mostly(column: Examples, test: Callable[[str], bool]) -> bool:
    """Tell whether half of the cells pass the test, or half or many of the different values do."""
    cells, passing = column.counts, column.where(test).counts
    return len(passing) >= min(len(cells) / 2, MANY_VALUES) or 2 * passing.total() >= cells.total()


def _unit(column: Examples) -> str:
    """Find the unit that most of the numbers carry, if any."""
    units = Counter()
    for cell, count in column.counts.items():
        if count and (unit := literals.unit_of(cell)) is not None:
            units[unit] += count
    return max(units, key=units.__getitem__, default="")


def _better(
    column: Examples, read_as: Callable[..., np.ndarray], first: str, second: str
) -> tuple[str | None, str | None]:
    """Give the one of two ways that reads more cells, or else a cell that they read differently."""
    one, other = read_as(column.text, first), read_as(column.text, second)
    counts = np.maximum(list(column.counts.values()), 1)
    if any(failures := [counts @ pd.isna(one), counts @ pd.isna(other)]):
        return first if failures[0] <= failures[1] else second, None
    return None, next(compress(column.counts, one != other), None)


def _order(column: Examples, fitted: str | None) -> str | None:
    """Decide whether the day or the month comes first. The `fitted` order holds if it fits."""
    column = column.where(partial(re.match, r"\d\d?[-/.]\d"))
    if fitted and column.counts and not np.isnat(literals.read_dates(column.text, fitted)).any():
        return fitted
    order, doubtful = _better(column, literals.read_dates, "dmy", "mdy")
    if doubtful:
        raise ValueError(
            f"{column.about(doubtful)}, which could have the day or the month first; "
            "give --date-order dmy or --date-order mdy."
        )
    return order


def _are_numbered(column: Examples, decimal: str, unit: str) -> bool:
    """Tell whether a category's levels are all numbers. 1.1 and 1.10 may be one level or two."""
    if np.isnan(values := literals.read_numbers(column.text, decimal, unit)).any():
        return False
    first: dict[float, str] = {}
    for cell, value in zip(map(literals.as_seen, column.counts), values.tolist(), strict=True):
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
    others = column.without(literals.MISSING_WORDS).counts
    if "NA" in column.counts and others and all(re.fullmatch("[A-Z]{2}", each) for each in others):
        raise ValueError(
            f"{column.about('NA')}, among other two-letter codes; give "
            "--missing NA if it means missing, or --missing '' if it is a code."
        )


def _is_plain(column: Examples, how: Convention) -> bool:
    """Tell whether any program would read the same numbers from the column as `how` does."""
    values, _ = read(column.text, how)
    plain = literals.plain_numbers(column.text.filter(present := ~np.isnan(values)))
    return plain is not None and np.array_equal(plain, values[present])
