"""Write a table as CSV in UTF-8, with commas and decimal points, that is safe in a spreadsheet."""

import json
from collections.abc import Iterable, Sequence
from typing import IO

import numpy as np
import pyarrow as pa

from truepost.arrays import blocks
from truepost.tables.cells import Cells, Text, flags, is_text, matches, pc, trimmed
from truepost.tables.columns import Reading, Readings
from truepost.tables.conventions import Detective
from truepost.tables.numbers import plain_numbers

# These start with a sign, and yet a spreadsheet can only take them for a number or leave them be.
_HARMLESS = r"[-+]+|[-+](?:[$€£]?[\d.,]+(?:[eE][-+]?\d+)?%?|(?i:inf))"


def restyled(detective: Detective, readings: Readings) -> list[Reading]:
    """The columns of numbers in another style, which are to be written plainly.

    A column that was not read counts only if it is all numbers with decimal commas, in a file
    where commas do not separate fields.
    """
    used, found = {reading.position: reading for reading in readings.values()}, []
    for position, column in enumerate(detective.columns):
        if not is_text(column.cells):
            continue
        text = trimmed(column.cells)
        if position not in used:
            found += filter(None, [_with_commas(detective, position, text)])
        elif used[position].convention.kind == "numbers":
            numbers, _ = used[position].read(text)
            plain = plain_numbers(text.filter(~np.isnan(numbers)))
            if plain is None or (plain != numbers[~np.isnan(numbers)]).any():
                found.append(used[position])
    return found


def _with_commas(detective: Detective, position: int, text: Text) -> Reading | None:
    if detective.delimiter in (",", None) or not flags(pc.match_substring(text, ",")).any():
        return None
    try:
        convention = detective.convention(position, "numbers")
    except ValueError:  # It is ambiguous, and nothing depends on it.
        return None
    reading, style = Reading(position, "numbers", convention), convention.style
    return None if reading.read(text)[1].any() or style.unit or style.decimal != "," else reading


def copied(cells: Cells, restyle: Iterable[Reading]) -> list[Text]:
    """The cells as they were, apart from the numbers that are written anew."""
    columns = [trimmed(column) if is_text(column) else column for column in cells.columns]
    for reading in restyle:
        if is_text(text := columns[reading.position]):
            numbers, bad = reading.read(text)
            plain = pa.array(numbers, from_pandas=True).cast(text.type)
            columns[reading.position] = pc.if_else(bad, text, plain)
    return columns


def write_header(stream: IO[bytes], names: Sequence[str]) -> None:
    _write_rows(stream, [pa.array([name], pa.string()) for name in names])


def write_rows(stream: IO[bytes], columns: Sequence[Text]) -> None:
    """A float gets the fewest digits that read back as itself, and null an empty cell."""
    for rows in blocks(len(columns[0]), 4 * len(columns)):
        _write_rows(stream, [column[rows] for column in columns])


def _write_rows(stream: IO[bytes], columns: Sequence[Text]) -> None:
    lines = pc.binary_join_element_wise(*map(_fields, columns), ",", null_handling="replace")
    lines = lines.combine_chunks() if isinstance(lines, pa.ChunkedArray) else lines
    if len(lines):
        whole = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")
        stream.write(whole[0].as_buffer().to_pybytes() + b"\n")


def _fields(column: Text) -> Text:
    types = pa.types
    if any(test(column.type) for test in (types.is_floating, types.is_integer, types.is_boolean)):
        return column.cast(pa.string())
    try:
        text = column.cast(pa.string())
    except pa.ArrowException:  # Parquet can hold lists, records and bytes.
        cells = [v if v is None else json.dumps(v, default=str) for v in column.to_pylist()]
        text = pa.array(cells, pa.string())
    if (numbers := plain_numbers(text)) is not None and np.isfinite(numbers).all():
        return text
    formula = flags(pc.match_substring_regex(text, r"^\s*[-+=@]"))
    if formula.any():
        marked = pc.binary_join_element_wise("'", text, "")
        text = pc.if_else(formula & ~matches(text, _HARMLESS), marked, text)
    # Semicolons and tabs too, since a spreadsheet may be set to split at them.
    awkward = flags(pc.match_substring_regex(text, '[",;\t\r\n]'))
    if not awkward.any():
        return text
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(awkward, quoted, text)
