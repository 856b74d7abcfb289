"""Decide how a column is written: what it holds, in which style, and what means missing."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from truepost.tables.cells import is_among, matches, pc
from truepost.tables.conventions.convention import BOOLEANS, Convention, Kind
from truepost.tables.conventions.dates import detect_order, is_date
from truepost.tables.conventions.examples import Examples
from truepost.tables.conventions.numbers import (
    MISSING,
    MISSING_WORDS,
    detect_decimal,
    detect_unit,
    is_number,
    plain_numbers,
    read_numbers,
)
from truepost.tables.kinds import Level, Need
from truepost.tables.options import TableOptions

# So many of a table's first columns may settle the decimal mark of another.
NEIGHBOURS = 100


@dataclass(frozen=True, eq=False)
class TextColumns:
    """The examples of a table's columns of text, by position, and what else bears on them."""

    examples: Mapping[int, Examples]
    delimiter: str | None
    options: TableOptions

    def convention(
        self, position: int, need: Need, levels: Collection[Level] | None = None
    ) -> Convention:
        """It refuses to guess between two. `levels` are those of a fit, if there is one."""
        if position not in self.examples:
            return Convention("typed", frozenset(self.options.missing))
        missing = self._missing(MISSING_WORDS if need == "category" else MISSING)
        known = tuple(level for level in levels or () if isinstance(level, str))
        present = self.examples[position].without(missing)
        kind = _kind(present, need)
        if kind == "numbers":
            unit = detect_unit(present.text, present.counts)
            decimal = self.options.decimal or self._decimal(present, unit)
            if need != "category" or not read_numbers(present.text, decimal, unit)[1].any():
                return Convention(kind, missing, decimal, unit)
        elif kind == "dates":
            return Convention(kind, missing, date_order=self.options.date_order or _order(present))
        elif kind == "booleans":
            return Convention(kind, missing)
        if not self.options.missing and levels is None:
            _require_plain_na(self.examples[position])
        return Convention("text", self._missing(MISSING_WORDS), levels=known)

    def _missing(self, usual: frozenset[str]) -> frozenset[str]:
        given = [spelling.strip().lower() for spelling in self.options.missing]
        return frozenset(["", *given]) if given else usual

    def _decimal(self, column: Examples, unit: str) -> str:
        """If the column does not tell, the rest of the table may."""
        mark, doubtful = detect_decimal(column.text, column.counts, unit)
        if not doubtful:
            return mark or "."
        others, delimiter = self._marks, self.delimiter or ","
        # Among commas, 1.234 is what programs write: only a contrary sign casts doubt on it.
        if "." in doubtful and delimiter != ";" and others != {","}:
            return "."
        if others == {"."} or (others == {","} and (delimiter != "," or "," in doubtful)):
            return next(iter(others))
        raise ValueError(
            f"{column.about(doubtful)}, whose mark could be a decimal mark or separate "
            "thousands; say which the decimal mark is, with --decimal . or --decimal ,"
        )

    @cached_property
    def _marks(self) -> set[str]:
        """The decimal marks of the columns that are all numbers and leave no doubt."""
        marks = set()
        for position in self.examples.keys() & range(NEIGHBOURS):
            column = self.examples[position].without(MISSING)
            unit = detect_unit(column.text, column.counts)
            mark, _ = detect_decimal(column.text, column.counts, unit)
            if mark and not read_numbers(column.text, mark, unit)[1].any():
                marks.add(mark)
        return marks


def _kind(column: Examples, need: Need) -> Kind:
    if need in ("numbers", "dates", "booleans", "text"):
        return need
    booleans = len(column.text) and is_among(pc.ascii_lower(column.text), BOOLEANS).all()
    if booleans and need != "quantity":
        return "booleans"
    if need == "category":
        # As numbers, 007 and 7 would be one level, and so would two long IDs.
        codes = matches(column.text, r"0\d.*|\d{16,}|.*[^\d]").any()
        return "text" if codes or not all(map(is_number, column.text.to_pylist())) else "numbers"
    if plain_numbers(column.text) is not None:
        return "numbers"
    if _mostly(column, is_date):
        return "dates"
    return "numbers" if need == "quantity" or _mostly(column, is_number) else "text"


def _mostly(column: Examples, test: Callable[[str], bool]) -> bool:
    """Half of the cells pass, or half of the different values do."""
    passing = np.array([test(cell) for cell in column.text.to_pylist()])
    return bool(np.average(passing, weights=column.counts) >= 0.5 or passing.mean() >= 0.5)


def _order(column: Examples) -> str | None:
    order, doubtful = detect_order(column.text.filter(matches(column.text, r"\d\d?[-/.]\d.*")))
    if doubtful:
        raise ValueError(
            f"{column.about(doubtful)}, which could have the day or the month first; "
            "give --date-order dmy or --date-order mdy."
        )
    return order


def _require_plain_na(column: Examples) -> None:
    """Among two-letter codes, NA is as likely Namibia or North America as missing."""
    others = column.without(MISSING_WORDS).text
    if "NA" in column.places and len(others) and matches(others, "[A-Z]{2}").all():
        raise ValueError(
            f"{column.about('NA')}, among other two-letter codes; give "
            "--missing NA if it means missing, or --missing '' if it is a code."
        )
