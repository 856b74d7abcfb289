"""The few cells that tell how a long column is written, wherever in it they stand.

A convention, a remark or a refusal depends on whether some cell has a certain form, never on how
many do. So the first cell of each form stands witness for the rest. Forms are told apart by:

- the shape, with 9 for each digit but a leading zero: 1,234 and 0,5 differ, 1.25 and 7.50 do not;
- the value, which gives the levels of a category;
- the first two numbers of a date, which give the order of day and month.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from truepost.tables.cells import Text, is_among, pc, trimmed
from truepost.tables.conventions import Evidence
from truepost.tables.kinds import MAX_LEVELS, Need
from truepost.tables.numbers import is_number

_MOST_FORMS = MAX_LEVELS + 100  # with room for the spellings of a missing value
_MOST_NUMERALS = 100  # A column that so far holds only numbers will hardly prove a category.
_SAMPLE = 300
_DATE_SHAPE = re.compile(r"\W*\d\d?[-/.]\d\d?[-/.]")


class _Cell(NamedTuple):
    file: int
    line: int
    text: str


@dataclass(eq=False)
class Witnesses:
    """Of one column. `forms` is by way of telling them apart, and then by form."""

    forms: dict[str, dict[str, _Cell]] = field(default_factory=dict)
    sample: list[tuple[float, str]] = field(default_factory=list)  # the cells of the lowest lots

    def draw(self, column: Text, rng: np.random.Generator) -> None:
        lots = rng.random(len(column))
        lowest = np.argsort(lots)[:_SAMPLE] if len(self.sample) < _SAMPLE else None
        chosen = np.flatnonzero(lots < self.sample[-1][0]) if lowest is None else lowest
        drawn = zip(lots[chosen].tolist(), column.take(chosen).to_pylist(), strict=True)
        self.sample = sorted([*self.sample, *drawn])[:_SAMPLE]

    def hear(
        self, column: Text, file: int, lines: np.ndarray, need: Need, missing: Sequence[str]
    ) -> None:
        text = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column

        def keep_first(way: str, forms: pa.Array, most: int = _MOST_FORMS) -> None:
            seen = self.forms.setdefault(way, {})
            if len(seen) >= most:
                return
            distinct = forms.unique().drop_null()[:most].to_pylist()
            if new := [form for form in distinct if form not in seen]:
                rows = pc.index_in(pa.array(new, forms.type), forms).to_pylist()
                for form, row in zip(new, rows, strict=True):
                    seen[form] = _Cell(file, int(lines[row]), text[row].as_py())

        keep_first("shape", _shapes(text))
        shapes = [shape.strip() for shape in self.forms["shape"]]
        if need in ("category", "text", "booleans"):
            keep_first("value", text)
        elif need == "anything":
            numerals = 2 * sum(map(is_number, shapes)) > len(shapes)
            keep_first("value", text, _MOST_NUMERALS if numerals else _MOST_FORMS)
        if any(map(_DATE_SHAPE.match, shapes)):
            keep_first("date", pc.utf8_slice_codeunits(trimmed(text), 0, 5))
        if missing:  # -999 has the shape of an ordinary number
            keep_first("code", pc.if_else(is_among(trimmed(text), missing), text, None))

    def __add__(self, later: Self) -> "Witnesses":
        forms = {}
        for way in self.forms | later.forms:
            seen = self.forms.get(way, {})
            forms[way] = dict(islice((seen | later.forms.get(way, {}) | seen).items(), _MOST_FORMS))
        return Witnesses(forms, sorted(self.sample + later.sample)[:_SAMPLE])

    def evidence(self, name: str, places: Mapping[int, str]) -> Evidence:
        """`places` gives each file's words for a line, with {} for its number."""
        cells = sorted({cell for seen in self.forms.values() for cell in seen.values()})
        return Evidence(
            name,
            pa.array([cell.text for cell in cells], pa.string()),
            pa.array([text for _, text in self.sample], pa.string()),
            lambda row: places[cells[row].file].replace("{}", str(cells[row].line), 1),
        )


def _shapes(text: pa.Array) -> pa.Array:
    """Works on the bytes of all the cells at once, which is ten times as fast as a pattern."""
    if not len(text):
        return text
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
