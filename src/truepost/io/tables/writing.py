"""Write a table as CSV in UTF-8, with commas and decimal points, that is safe in a spreadsheet."""

import json
from collections.abc import Sequence
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa

from truepost.arrays import blocks
from truepost.io.options import TableOptions
from truepost.io.tables.cells import Cells, Text, flags, is_text, matches, pc, trimmed
from truepost.io.tables.conventions import Detective, without
from truepost.io.tables.numbers import plain_numbers

# These start with a sign, and yet a spreadsheet can only take them for a number or leave them be.
_HARMLESS = r"[-+]+|[-+](?:[$€£]?[\d.,]+(?:[eE][-+]?\d+)?%?|(?i:inf))"


def copied(
    cells: Cells, read: pd.DataFrame, options: TableOptions, used: dict[str, int]
) -> list[Text]:
    """The cells as they were, except that numbers in another style are written plainly.

    `read` holds the values of the columns at the positions `used`. An unused column is rewritten
    only if it is all numbers with decimal commas, in a file where commas do not separate fields.
    """
    detective, columns = Detective(cells, options), []
    values = {position: read[name] for name, position in used.items()}
    for position, column in enumerate(cells.columns):
        if is_text(column):
            column = trimmed(column)
            if position not in values:
                column = _with_points(detective, position, column)
            elif values[position].dtype.kind == "f":
                numbers = values[position].to_numpy()
                plain = plain_numbers(column.filter(~np.isnan(numbers)))
                if plain is None or (plain != numbers[~np.isnan(numbers)]).any():
                    column = pa.array(numbers, from_pandas=True)
        columns.append(column)
    return columns


def _with_points(detective: Detective, position: int, text: Text) -> Text:
    if detective.cells.delimiter in (",", None) or not flags(pc.match_substring(text, ",")).any():
        return text
    try:
        convention = detective.convention(position, "numbers")
    except ValueError:  # It is ambiguous, and nothing depends on it.
        return text
    numbers, bad = convention.style.read(without(text, convention.missing))
    if bad.any() or convention.style.unit or convention.style.decimal != ",":
        return text
    return pa.array(numbers, from_pandas=True)


def write_csv(stream: IO[bytes], names: Sequence[str], columns: Sequence[Text]) -> None:
    """A float gets the fewest digits that read back as itself, and null an empty cell."""
    _write_rows(stream, [pa.array([name], pa.string()) for name in names])
    for rows in blocks(len(columns[0]), len(columns)):
        _write_rows(stream, [column[rows] for column in columns])


def _write_rows(stream: IO[bytes], columns: Sequence[Text]) -> None:
    lines = pc.binary_join_element_wise(*map(_fields, columns), ",", null_handling="replace")
    stream.write("".join(line + "\n" for line in lines.to_pylist()).encode())


def _fields(column: Text) -> Text:
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        return column.cast(pa.string())
    try:
        text = column.cast(pa.string())
    except pa.ArrowException:  # Parquet can hold lists, records and bytes.
        cells = [v if v is None else json.dumps(v, default=str) for v in column.to_pylist()]
        text = pa.array(cells, pa.string())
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
