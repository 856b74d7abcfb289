"""Tell a file's format from its first bytes, whatever it is called, and find its table."""

import io
from collections.abc import Collection
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa

from truepost.io.options import TableOptions
from truepost.io.tables.cells import Cells, Say, is_text, require_few_columns
from truepost.io.tables.delimited import DELIMITERS, detect_dialect, joined, split
from truepost.io.tables.layout import column_names, require_header, tidy
from truepost.io.tables.sources import detect_encoding, open_bytes, start_of

_PARQUET, _WORKBOOKS = b"PAR1\x15", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_cells(path: Path, options: TableOptions, expected: Collection[str], say: Say) -> Cells:
    """`expected` are column names that help to find the sheet, the delimiter and the header."""
    with open_bytes(path) as stream:
        start = start_of(stream, len(_PARQUET))
        if start.startswith(_WORKBOOKS):
            from truepost.io.tables.workbooks import read_sheet

            cells, header_line = read_sheet(stream, options, expected, say)
            _check_header(cells.names, header_line, expected, say)
        elif options.sheet is not None:
            raise ValueError("--sheet chooses a sheet of a workbook, and this file is not one.")
        elif start == _PARQUET:
            return _read_parquet(stream)
        else:
            cells = _read_text(stream, options, expected, say)
    return tidy(cells, say)


def _read_text(
    stream: IO[bytes], options: TableOptions, expected: Collection[str], say: Say
) -> Cells:
    encoding = detect_encoding(stream, options.encoding)
    if not encoding.startswith("utf-8") and not options.encoding:
        say(f"the encoding is {'taken to be ' * (encoding == 'cp1252')}{encoding} (--encoding)")
    with io.TextIOWrapper(stream, encoding) as text:
        dialect = detect_dialect(text, options, expected)
        if dialect.delimiter != "," and len(dialect.names) > 1 and not options.delimiter:
            name = DELIMITERS.get(dialect.delimiter, repr(dialect.delimiter))
            say(f"fields are separated by a {name} (--delimiter)")
        _check_header(dialect.names, dialect.header_line, expected, say)
        return joined(split(text, dialect, say), dialect)


def _check_header(names: tuple[str, ...], line: int, expected: Collection[str], say: Say) -> None:
    require_header(names, line, expected)
    if line > 1:
        say(f"the column names are at line {line} (--header-line)")


def _read_parquet(stream: IO[bytes]) -> Cells:
    from pyarrow import parquet

    try:
        file = parquet.ParquetFile(stream)
        require_few_columns(len(file.schema_arrow))
        table = file.read(use_threads=False)
    except (pa.ArrowException, OSError):
        raise ValueError("The Parquet file is cut short or damaged; write it again.") from None
    # pandas stores an index that has no name as a column.
    table = table.drop_columns([n for n in table.column_names if n.startswith("__index_level_")])
    columns = (c.cast(pa.string()) if c.type == pa.string_view() else c for c in table.columns)
    return Cells(
        column_names(table.column_names),
        tuple(column.fill_null("") if is_text(column) else column for column in columns),
        np.arange(1, len(table) + 1),
        unit="row",
    )
