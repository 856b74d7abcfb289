"""Write a table as CSV in UTF-8, with commas and decimal points, that is safe in a spreadsheet."""

import json
from collections.abc import Sequence
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa

from truepost.arrays import blocks
from truepost.tables.cells import ArrowColumn, Say, has, pc
from truepost.tables.literals import plain_numbers

# These start with a sign, and yet a spreadsheet can only take them for a number or leave them be.
_HARMLESS = r"^(?:[-+]+|[-+](?:[$€£]?[\d.,]+(?:[eE][-+]?\d+)?%?|(?i:inf)))$"


def write_header(
    stream: IO[bytes], names: Sequence[str], results: Sequence[str], note: Say
) -> None:
    """Write the column names. The `results` keep theirs, so that a script can rely on them."""
    renamed = list(names)
    for position, name in enumerate(names):
        if name in results:
            new = name
            while new in results or new in renamed:
                new = f"input_{new}"
            renamed[position] = new
            note(f"The table's column {name!r} is written as {new!r}.")
    _write_lines(stream, as_lines([pa.array([name]) for name in (*renamed, *results)]))


def write_rows(stream: IO[bytes], lines: pa.Array, results: pd.DataFrame) -> None:
    """Write each of the `lines` of CSV, with its row of `results` beside it."""
    columns = [pa.array(results[name], from_pandas=True) for name in results]
    for rows in blocks(len(lines), 8 * len(columns)):  # As text, a number takes far more room.
        more = as_lines([column[rows] for column in columns])
        _write_lines(stream, pc.binary_join_element_wise(lines[rows], more, ","))


def as_lines(columns: Sequence[ArrowColumn]) -> pa.Array:
    """Join each row's cells. A float gets the fewest digits that read back as it, and null none."""
    lines = pc.binary_join_element_wise(*map(_fields, columns), ",", null_handling="replace")
    return lines.combine_chunks() if isinstance(lines, pa.ChunkedArray) else lines


def _write_lines(stream: IO[bytes], lines: pa.Array) -> None:
    if len(lines):
        whole = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")
        stream.write(whole[0].as_buffer().to_pybytes() + b"\n")


def _fields(column: ArrowColumn) -> ArrowColumn:
    """Write a column as fields of CSV: quoted where they need it, and guarded if like a formula."""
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
    if (formula := has(text, r"^\s*[-+=@]")).any():
        marked = pc.binary_join_element_wise("'", text, "")
        text = pc.if_else(formula & ~has(text, _HARMLESS), marked, text)
    # Semicolons and tabs too, since a spreadsheet may be set to split at them.
    if (awkward := has(text, '[",;\t\r\n]')).any():
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
        text = pc.if_else(awkward, quoted, text)
    return text
