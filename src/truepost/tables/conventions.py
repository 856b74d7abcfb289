"""Decide how a column is written: what it holds, in which style, and what means missing."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, Self

from truepost.tables.cells import Cells, Text, is_among, is_text, matches, pc, spread, trimmed
from truepost.tables.dates import detect_order, is_date
from truepost.tables.kinds import Need
from truepost.tables.numbers import (
    MISSING,
    MISSING_WORDS,
    NumberStyle,
    detect_decimal,
    detect_unit,
    is_number,
    plain_numbers,
)
from truepost.tables.options import TableOptions

type Kind = Literal["numbers", "dates", "booleans", "text"]

BOOLEANS = ("false", "true")
SAMPLE_COLUMNS = 100


@dataclass(frozen=True)
class Convention:
    """All that it takes to read any part of a column. `missing` is in lower case."""

    kind: Kind
    missing: frozenset[str]
    style: NumberStyle = field(default_factory=NumberStyle)
    date_order: str | None = None


def without(text: Text, missing: Collection[str], levels: Collection[str] = ()) -> Text:
    """Null for each missing value, unless it is spelt exactly as one of the levels."""
    absent = is_among(pc.ascii_lower(text), missing)
    if levels:
        absent &= ~is_among(text, levels)
    return pc.if_else(absent, None, text) if absent.any() else text


@dataclass(frozen=True, eq=False)
class Evidence:
    """What is known of a column. Of a short one, `cells` and `sample` both hold every cell.

    Of a long one, `cells` holds the first that is written in each form, and `sample` is random.
    `place` names the line of one of `cells`.
    """

    name: str
    cells: Text
    sample: Text
    place: Callable[[int], str]


@dataclass(frozen=True, eq=False)
class Detective:
    """Detects the conventions of a table's columns, and refuses to guess between two."""

    columns: Sequence[Evidence]
    delimiter: str | None
    options: TableOptions

    @classmethod
    def of(cls, cells: Cells, options: TableOptions) -> Self:
        pairs = zip(cells.names, cells.columns, strict=True)
        columns = [Evidence(name, column, column, cells.place) for name, column in pairs]
        return cls(columns, cells.delimiter, options)

    def convention(self, position: int, need: Need, levels_known: bool = False) -> Convention:
        column, some = self.columns[position].cells, spread(self.columns[position].sample)
        missing = self._missing(MISSING_WORDS if need == "category" else MISSING)

        def present(text: Text = column) -> Text:
            return without(trimmed(text), missing).drop_null()

        sample = present(some)
        if 2 * len(sample) < len(some):
            sample = spread(present())
        kind = _kind(sample, present, need)
        if kind == "numbers":
            unit = detect_unit(sample)
            mark, doubtful = self.options.decimal or detect_decimal(sample, unit)[0], None
            if mark is None:
                marked = column.filter(pc.match_substring_regex(column, "[.,]"))
                mark, doubtful = detect_decimal(present(marked), unit)
            style = NumberStyle(self._settle(position, doubtful) if doubtful else mark or ".", unit)
            if need != "category" or not style.read(present())[1].any():
                return Convention(kind, missing, style)
        elif kind == "dates":
            return Convention(kind, missing, date_order=self._date_order(position, present()))
        elif kind == "booleans":
            return Convention(kind, missing)
        if self.options.missing == () and not levels_known:
            self._require_plain_na(position, trimmed(column))
        return Convention("text", self._missing(MISSING_WORDS))

    def _missing(self, usual: frozenset[str]) -> frozenset[str]:
        given = [spelling.strip().lower() for spelling in self.options.missing]
        return frozenset(["", *given]) if given else usual

    def _settle(self, position: int, doubtful: str) -> str:
        """The decimal mark of a column that does not tell, going by the rest of the table."""
        others, delimiter = self._marks_in_table, self.delimiter or ","
        # Among commas, 1.234 is what programs write: only a contrary sign casts doubt on it.
        if "." in doubtful and delimiter != ";" and others != {","}:
            return "."
        if others == {"."} or (others == {","} and (delimiter != "," or "," in doubtful)):
            return next(iter(others))
        raise ValueError(
            f"{self._about(position, doubtful)}, whose mark could be a decimal mark or separate "
            "thousands; say which the decimal mark is, with --decimal . or --decimal ,"
        )

    @cached_property
    def _marks_in_table(self) -> set[str]:
        """The decimal marks of the columns that are all numbers and leave no doubt."""
        marks = set()
        for column in filter(is_text, (each.sample for each in self.columns[:SAMPLE_COLUMNS])):
            sample = without(trimmed(spread(column)), MISSING).drop_null()
            mark, _ = detect_decimal(sample, unit := detect_unit(sample))
            if mark and not NumberStyle(mark, unit).read(sample)[1].any():
                marks.add(mark)
        return marks

    def _date_order(self, position: int, present: Text) -> str | None:
        if self.options.date_order:
            return self.options.date_order
        order, doubtful = detect_order(present.filter(matches(present, r"\d\d?[-/.]\d.*")))
        if doubtful:
            raise ValueError(
                f"{self._about(position, doubtful)}, which could have the day or the month first; "
                "give --date-order dmy or --date-order mdy."
            )
        return order

    def _require_plain_na(self, position: int, text: Text) -> None:
        """Among two-letter codes, NA is as likely Namibia or North America as missing."""
        distinct = text.unique()
        if is_among(distinct, ["NA"]).any():
            others = without(distinct, MISSING_WORDS).drop_null()
            if len(others) and matches(others, "[A-Z]{2}").all():
                raise ValueError(
                    f"{self._about(position, 'NA')}, among other two-letter codes; give "
                    "--missing NA if it means missing, or --missing '' if it is a code."
                )

    def _about(self, position: int, value: str) -> str:
        column = self.columns[position]
        row = int(is_among(trimmed(column.cells), [value]).argmax())
        return f"Column {column.name!r} has {value!r} at {column.place(row)}"


def _kind(sample: Text, present: Callable[[], Text], need: Need) -> Kind:
    """The sample decides, except where one cell among all those `present` would."""
    if need in ("numbers", "dates", "booleans", "text"):
        return need
    if need == "category":
        if len(sample) and is_among(pc.ascii_lower(present()), BOOLEANS).all():
            return "booleans"
        # As numbers, 007 and 7 would be one level, and so would two long IDs.
        codes = matches(present(), r"0\d.*|\d{16,}|.*[^\d]").any()
        return "text" if codes or not all(map(is_number, sample.to_pylist())) else "numbers"
    if plain_numbers(sample) is not None:
        return "numbers"
    if _mostly(sample, is_date):
        return "dates"
    if need == "quantity" or _mostly(sample, is_number):
        return "numbers"
    return "booleans" if is_among(pc.ascii_lower(present()), BOOLEANS).all() else "text"


def _mostly(sample: Text, test: Callable[[str], bool]) -> bool:
    """Half of the cells pass, or half of the different values do."""
    counts = {each["values"]: each["counts"] for each in pc.value_counts(sample).to_pylist()}
    passing = [count for value, count in counts.items() if test(value)]
    return 2 * sum(passing) >= len(sample) or 2 * len(passing) >= len(counts)
