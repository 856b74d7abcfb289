"""The few cells that tell how a column is written, however long it is and wherever they stand.

A convention, a remark or a refusal depends on which forms the cells have, and how often. So the
first cell of each form is kept as its example, with a count. Forms are told apart by:

- the value, which gives the levels of a category;
- the shape, with 9 for each digit but a leading zero: 1,234 and 0,5 differ, 1.25 and 7.50 do not;
- the first two numbers of a date, which give the order of day and month.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from truepost.tables.cells import PADDING, Cells, Text, is_among, pc, spread, trimmed
from truepost.tables.conventions.numbers import MISSING, is_number
from truepost.tables.kinds import MAX_LEVELS, Need
from truepost.tables.typed import as_text

_MOST_FORMS = MAX_LEVELS + 100  # with room for the spellings of a missing value
_FEW = 100  # enough of the values of a column that is no category
_WITH_LEVELS = ("id", "category", "text", "booleans")
_DATE_SHAPE = re.compile(r"\W*\d\d?[-/.]\d\d?[-/.]")


@dataclass(frozen=True, eq=False)
class Examples:
    """Of one column: distinct and trimmed, in the table's order. Each stands for `counts` cells."""

    name: str
    text: Text
    counts: NDArray[np.int64]
    places: dict[str, str]

    def without(self, missing: Collection[str]) -> Self:
        present = ~is_among(pc.ascii_lower(self.text), missing)
        return replace(self, text=self.text.filter(present), counts=self.counts[present])

    def about(self, cell: str) -> str:
        return f"Column {self.name!r} has {cell!r} at {self.places[cell]}"


class _First(NamedTuple):
    file: int
    line: int
    text: str


@dataclass(eq=False)
class Forms:
    """Those met so far in one column: by way of telling them apart, and then by form."""

    firsts: defaultdict[str, dict[str, _First]] = field(default_factory=lambda: defaultdict(dict))
    counts: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))

    def include(
        self, cells: Cells, position: int, file: int, need: Need | None, missing: Sequence[str]
    ) -> None:
        """A column with no `need` can only settle another's decimal mark, so a few cells do."""
        text, lines = as_text(cells.columns[position]), cells.lines
        if need is None:
            rows = spread(len(cells), 3 * _FEW)
            text, lines = text.take(rows), lines[rows]
        text = text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text

        def count(way: str, forms: pa.Array, most: int = _MOST_FORMS) -> None:
            firsts = self.firsts[way]
            if len(firsts) >= most:
                return
            if len((head := forms[: 10 * most]).unique()) > most:
                forms = head  # The rest would be slow to count, and there is no room for it.
            distinct, counts = pc.value_counts(forms.drop_null())[:most].flatten()
            found = dict(zip(distinct.to_pylist(), counts.to_pylist(), strict=True))
            self.counts[way].update(found)
            if new := [form for form in found if form not in firsts]:
                rows = pc.index_in(pa.array(new, forms.type), forms).to_numpy()
                met = zip(new, lines[rows].tolist(), text.take(rows).to_pylist(), strict=True)
                firsts |= {form: _First(file, line, cell) for form, line, cell in met}

        shapes = _shapes(text)
        if missing:  # -999 has the shape of an ordinary number, and must not stand for it
            coded = is_among(trimmed(text), missing)
            count("code", pc.if_else(coded, text, None))
            shapes = pc.if_else(coded, None, shapes)
        count("shape", shapes, _MOST_FORMS if need else _FEW)
        has_levels = self._is_wordy() if need == "anything" else need in _WITH_LEVELS
        count("value", text, _MOST_FORMS if has_levels else _FEW)
        if need and any(map(_DATE_SHAPE.match, self.firsts["shape"])):
            count("date", pc.utf8_slice_codeunits(trimmed(text), 0, 5))

    def lacks_levels(self) -> bool:
        """Whether words came so late that the values were passed over, as those of numbers are."""
        values, shapes = self.counts["value"], self.counts["shape"]
        return values.total() < shapes.total() and len(values) < _MOST_FORMS and self._is_wordy()

    def _is_wordy(self) -> bool:
        shapes = ((shape.strip(PADDING), n) for shape, n in self.counts["shape"].items())
        present = ((shape, n) for shape, n in shapes if shape.lower() not in MISSING)
        return sum(-n if is_number(shape) else n for shape, n in present) > 0

    def __add__(self, later: Self) -> "Forms":
        both = Forms()
        for way in {*self.firsts, *later.firsts}:
            firsts = self.firsts[way] | later.firsts[way] | self.firsts[way]
            both.firsts[way] = dict(islice(firsts.items(), _MOST_FORMS))
            counts = self.counts[way] + later.counts[way]
            both.counts[way] = Counter({form: counts[form] for form in both.firsts[way]})
        return both

    def examples(self, name: str, places: Sequence[tuple[str, str]]) -> Examples:
        """`places` gives, for each file, the words before and after a line's number."""
        found: dict[str, str] = {}
        for file, line, cell in sorted(f for way in self.firsts.values() for f in way.values()):
            found.setdefault(cell.strip(PADDING), str(line).join(places[file]))
        # Values give the exact counts, unless there were too many to count them all.
        way = max(("value", "shape"), key=lambda way: self.counts[way].total())
        counts: Counter[str] = Counter()
        for form, first in self.firsts[way].items():
            counts[first.text.strip(PADDING)] += self.counts[way][form]
        weights = np.array([counts[cell] for cell in found], dtype=np.int64)
        return Examples(name, pa.array(list(found), pa.string()), weights, found)


def _shapes(text: pa.Array) -> pa.Array:
    """Works on the bytes of all the cells at once, which is ten times as fast as a pattern."""
    _, offsets, data = text.buffers()
    starts = np.frombuffer(offsets, np.int32, len(text) + 1, 4 * text.offset)
    codes = np.frombuffer(data, np.uint8)[starts[0] : starts[-1]]
    starts, value = starts - starts[0], codes - np.uint8(ord("0"))
    digit = value < 10
    follows_digit = np.zeros(len(codes) + 1, dtype=bool)
    follows_digit[1:] = digit
    follows_digit[starts] = False
    to_nine = digit & (follows_digit[:-1] | (value > 0))
    shapes = codes + to_nine * (np.uint8(9) - value)
    return pa.StringArray.from_buffers(len(text), pa.py_buffer(starts), pa.py_buffer(shapes))
