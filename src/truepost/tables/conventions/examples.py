"""The few cells that tell how a column is written, however long it is and wherever they stand.

A convention, a remark or a refusal depends on which forms the cells have, and how often. So the
first cell of each form is kept as its example, with a count. Forms are told apart by:

- the shape, with 9 for each digit but a leading zero: 1,234 and 0,5 differ, 1.25 and 7.50 do not;
- the value, which gives the levels of a category;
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

from truepost.arrays import spread_out
from truepost.tables.cells import PADDING, ArrowColumn, Cells, is_among, pc, trimmed
from truepost.tables.conventions.numbers import is_number
from truepost.tables.kinds import MAX_LEVELS, Need
from truepost.tables.typed import as_text

# So many different numbers, or dates, are no levels of a category, whatever stands beside them.
MANY_VALUES = 100
_MOST_FORMS = MAX_LEVELS + 100  # with room for the spellings of a missing value
_FEW_FORMS = MANY_VALUES + 20
_WITH_LEVELS = ("id", "category", "text", "booleans")
_DATE_SHAPE = re.compile(r"\W*\d\d?[-/.]\d\d?[-/.]")


@dataclass(frozen=True, eq=False)
class Examples:
    """One column's examples: distinct, trimmed, and in the table's order.

    A word `counts` its own cells. Of numbers, the first of each shape counts all of that shape.
    """

    name: str
    text: ArrowColumn
    counts: NDArray[np.int64]
    places: dict[str, str]

    def without(self, missing: Collection[str]) -> Self:
        present = ~is_among(pc.ascii_lower(self.text), missing)
        return replace(self, text=self.text.filter(present), counts=self.counts[present])

    def about(self, cell: str) -> str:
        """Begin a message about one cell, with its column and its place."""
        return f"Column {self.name!r} has {cell!r} at {self.places[cell]}"


class _First(NamedTuple):
    file: int
    line: int
    text: str


@dataclass(eq=False)
class Survey:
    """What has been met so far in one column. Those of several files add up.

    Under each way of telling forms apart, it holds each form's first cell and its count.
    """

    firsts: defaultdict[str, dict[str, _First]] = field(default_factory=lambda: defaultdict(dict))
    counts: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))

    def include(self, cells: Cells, file: int, need: Need | None, missing: Sequence[str]) -> None:
        """Take in one column's `cells`. With no `need`, it only shows its decimal mark."""
        text, lines = as_text(cells.table[0]).combine_chunks(), cells.lines
        if need is None:
            rows = spread_out(len(cells), 3 * _FEW_FORMS)
            text, lines = text.take(rows), lines[rows]

        def meet(way: str, forms: pa.Array, most: int) -> None:
            """Count the forms, and keep the first cell of each new one, while there is room."""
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
                firsts |= {form: _First(file, at, cell.strip(PADDING)) for form, at, cell in met}

        shapes = _shapes(text)
        if missing:  # -999 has the shape of an ordinary number, and must not stand for it
            codes = pc.binary_join_element_wise("\0", text, "")
            shapes = pc.if_else(is_among(trimmed(text), missing), codes, shapes)
        meet("shape", shapes, _MOST_FORMS if need else _FEW_FORMS)
        # Numbers and words each have their own room, so that neither crowds the other out.
        numeric, numbers = self._numeric_shapes(), text
        if len(numeric) < len(self.firsts["shape"]):
            is_numeric = is_among(shapes, numeric)
            meet("word", pc.if_else(is_numeric, None, text), _MOST_FORMS if need else _FEW_FORMS)
            numbers = pc.if_else(is_numeric, text, None)
        meet("number", numbers, _MOST_FORMS if need in _WITH_LEVELS else _FEW_FORMS)
        if need and any(map(_DATE_SHAPE.match, self.firsts["shape"])):
            meet("date", pc.utf8_slice_codeunits(trimmed(text), 0, 5), _MOST_FORMS)

    def _numeric_shapes(self) -> list[str]:
        return [shape for shape in self.firsts["shape"] if is_number(shape.strip(PADDING))]

    def __add__(self, later: Self) -> "Survey":
        both = Survey()
        for way in {*self.firsts, *later.firsts}:
            firsts = self.firsts[way] | later.firsts[way] | self.firsts[way]
            both.firsts[way] = dict(islice(firsts.items(), _MOST_FORMS))
            counts = self.counts[way] + later.counts[way]
            both.counts[way] = Counter({form: counts[form] for form in both.firsts[way]})
        return both

    def examples(self, name: str, places: Sequence[tuple[str, str]]) -> Examples:
        """Gather the examples. `places` has each file's words before and after a line's number."""
        found: dict[str, str] = {}
        for file, line, cell in sorted(f for way in self.firsts.values() for f in way.values()):
            found.setdefault(cell, str(line).join(places[file]))
        counts = dict.fromkeys(found, 0)
        for way, forms in (("shape", self._numeric_shapes()), ("word", self.firsts["word"])):
            for form in forms:
                counts[self.firsts[way][form].text] += self.counts[way][form]
        text = pa.array(list(found), pa.string())
        return Examples(name, text, np.fromiter(counts.values(), np.int64), found)


def _shapes(text: pa.Array) -> pa.Array:
    """Give each cell's shape. This works on the bytes of all cells at once, for speed."""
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
