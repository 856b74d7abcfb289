"""The few cells that tell how a column is written, however long it is and wherever they stand.

A convention, a remark or a refusal depends on which forms the cells have, and how often. So the
first cell of each form is kept as its example. There are three ways to tell forms apart:

- the shape, with 9 for each digit but a leading zero: 1,234 and 0,5 differ, 1.25 and 7.50 do not;
- the value, which gives the levels of a category;
- the first two numbers of a date, which give the order of day and month.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from itertools import islice, repeat
from typing import Self

import numpy as np
import pyarrow as pa

from truepost.arrays import spread_out
from truepost.tables.cells import PADDING, Cells, as_text, is_among, pc, trimmed
from truepost.tables.kinds import MAX_LEVELS, Need
from truepost.tables.literals import is_number
from truepost.tables.parts import Tally

# So many different numbers, or dates, are no levels of a category, whatever stands beside them.
MANY_VALUES = 100
_MOST_FORMS = MAX_LEVELS + 100  # with room for the spellings of a missing value
_FEW_FORMS = MANY_VALUES + 20


@dataclass(frozen=True, eq=False)
class Examples:
    """One column's examples: distinct, trimmed, and in the table's order.

    A word `counts` its own cells. Of numbers, the first of each shape counts all of that shape.
    """

    name: str
    counts: Counter[str]
    places: Mapping[str, str]

    @classmethod
    def of(cls, name: str, found: Tally, place: Callable[[int, int], str]) -> Self:
        """Gather what `survey` has `found`. `place` words a file's number and a line's."""
        counts, places = Counter(), {}
        for file, line, cell in sorted(f for way in found.values() for f in way.firsts.values()):
            counts[cell] = 0
            places.setdefault(cell, place(file, line))
        for way, forms in found.items():
            for form, (*_, cell) in forms.firsts.items():
                if way == "word" or (way == "shape" and is_number(form.strip(PADDING))):
                    counts[cell] += forms.counts[form]
        return cls(name, counts, places)

    @property
    def text(self) -> pa.Array:
        return pa.array(list(self.counts), pa.string())

    def where(self, test: Callable[[str], object]) -> Self:
        """Keep the cells that pass the test."""
        kept = {cell: count for cell, count in self.counts.items() if test(cell)}
        return replace(self, counts=Counter(kept))

    def without(self, missing: Collection[str]) -> Self:
        return self.where(lambda cell: cell.lower() not in missing)

    def about(self, cell: str) -> str:
        """Begin a message about one cell, with its column and its place."""
        return f"Column {self.name!r} has {cell!r} at {self.places[cell]}"


@dataclass(frozen=True, eq=False)
class _Forms:
    """The file, line and text of the first cell of each form, for at `most` so many forms."""

    firsts: dict[str, tuple[int, int, str]]
    counts: Counter[str]
    most: int

    def __add__(self, later: Self) -> "_Forms":
        firsts = dict(islice((self.firsts | later.firsts | self.firsts).items(), self.most))
        counts = Counter({form: self.counts[form] + later.counts[form] for form in firsts})
        return _Forms(firsts, counts, self.most)


def survey(cells: Cells, file: int, need: Need | None, missing: Collection[str]) -> Tally:
    """Find the forms in a block of one column. The surveys of blocks and of files add up.

    `missing` has the user's own spellings of no value. A column with no `need` only has to show
    its decimal mark, so a sample of it will do.
    """
    text, lines = as_text(cells.table[0]).combine_chunks(), cells.lines
    if need is None:
        rows = spread_out(len(cells), 3 * _FEW_FORMS)
        text, lines = text.take(rows), lines[rows]

    def by(forms: pa.Array, most: int) -> _Forms:
        if len((head := forms[: 2 * most]).unique()) > most:
            forms = head  # The rest would be slow to count, and there is no room for it.
        encoded = forms.dictionary_encode()
        codes, found = encoded.indices.fill_null(-1).to_numpy(), encoded.dictionary[:most].tolist()
        # Forms are numbered as they are met, so the running maximum steps up at each first cell.
        rows = np.maximum.accumulate(codes).searchsorted(np.arange(len(found), dtype=codes.dtype))
        met = zip(repeat(file), lines[rows].tolist(), trimmed(text.take(rows)).tolist())
        counts = dict(zip(found, np.bincount(codes + 1)[1:].tolist(), strict=False))
        return _Forms(dict(zip(found, met, strict=True)), Counter(counts), most)

    shapes, most = _shapes(text), _MOST_FORMS if need else _FEW_FORMS
    if missing:  # -999 has the shape of an ordinary number, and must not stand for it.
        shapes = pc.if_else(is_among(trimmed(text), missing), "", shapes)
    found = Tally(shape=by(shapes, most))
    # Numbers and words each have their own room, so that neither crowds the other out.
    numbers, numeric = text, [s for s in found["shape"].firsts if is_number(s.strip(PADDING))]
    if len(numeric) < len(found["shape"].firsts):
        is_numeric = is_among(shapes, numeric)
        found["word"] = by(pc.if_else(is_numeric, None, text), most)
        numbers = pc.if_else(is_numeric, text, None)
    if numeric:
        has_levels = need in ("id", "category", "text", "booleans")
        found["number"] = by(numbers, most if has_levels else _FEW_FORMS)
    if need and any(re.match(r"\W*\d\d?[-/.]\d\d?[-/.]", shape) for shape in found["shape"].firsts):
        found["date"] = by(pc.utf8_slice_codeunits(trimmed(text), 0, 5), most)
    return found


def _shapes(text: pa.Array) -> pa.Array:
    """Give each cell's shape. This works on the bytes of all cells at once, for speed."""
    _, offsets, data = text.buffers()
    starts = np.frombuffer(offsets, np.int32, len(text) + 1, 4 * text.offset)
    codes = np.frombuffer(data, np.uint8)[starts[0] : starts[-1]]
    starts, value = starts - starts[0], codes - np.uint8(ord("0"))
    digit = value < 10
    follows_digit = np.append(False, digit)
    follows_digit[starts] = False
    to_nine = digit & (follows_digit[:-1] | (value > 0))
    shapes = codes + to_nine * (np.uint8(9) - value)
    return pa.StringArray.from_buffers(len(text), pa.py_buffer(starts), pa.py_buffer(shapes))
