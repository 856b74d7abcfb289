"""Tell a file's format from its first bytes, whatever it is called, and read its rows in blocks.

Every format gives at least one block, and says how many cells it has, at least roughly.
"""

import io
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from truepost.tables.cells import (
    Advance,
    Cells,
    Say,
    ignore,
    is_text,
    joined,
    require_few_columns,
)
from truepost.tables.delimited import DELIMITERS, Dialect, detect_dialect, split
from truepost.tables.layout import column_names, is_blank, require_header, tidied
from truepost.tables.options import TableOptions
from truepost.tables.sources import detect_encoding, start_of

_PARQUET, _WORKBOOKS = b"PAR1\x15", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_INDEXES = ("__index_level_", "__null_dask_index__")
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
_BYTES_PER_CELL = 8
# Each block costs some time for each column, so a wide table gets larger ones.
_BLOCK_CELLS, _BLOCK_ROWS, _MOST_PIECES = 400_000, 4000, 16

type Wanted = Collection[int] | None


@dataclass(frozen=True, eq=False)
class Delimited:
    """Its blocks still hold the rows that are no part of the data. `kept` are its columns."""

    empty: Cells
    size: int
    encoding: str
    dialect: Dialect
    kept: tuple[int, ...]

    def blocks(
        self, stream: IO[bytes], wanted: Wanted = None, say: Say = ignore, advance: Advance = ignore
    ) -> Iterator[Cells]:
        length, pieces = stream.seek(0, io.SEEK_END), []
        enough = max(_BLOCK_ROWS, _BLOCK_CELLS // len(self.dialect.names))
        with _decoded(stream, self.encoding) as text:
            for piece in split(text, self.dialect, say):
                pieces.append(piece.only(self.kept))
                if sum(map(len, pieces)) >= enough or len(pieces) == _MOST_PIECES:
                    advance(stream.tell() / length)
                    yield joined(pieces)
                    pieces = []
        yield joined([self.empty, *pieces])


@dataclass(frozen=True, eq=False)
class Parquet:
    """Only the `wanted` columns are read, and the others are null."""

    empty: Cells
    size: int
    stored: tuple[str, ...]  # the columns' names as the file spells them
    constants: tuple[str, ...] = ()  # the values of further columns, which it does not store

    def inside(self, path: Path) -> "Parquet":
        """With the columns that Spark and Dask keep in folders' names, as in year=2025/site=a."""
        folders = takewhile(lambda name: "=" in name[1:], reversed(path.parent.parts))
        pairs = (name.split("=", 1) for name in reversed(list(folders)))
        found = {unquote(key): unquote(value) for key, value in pairs if key not in self.stored}
        empty = replace(
            self.empty,
            names=(*self.empty.names, *column_names(list(found))),
            columns=(*self.empty.columns, *[pa.array([], pa.string())] * len(found)),
        )
        values = ("" if value == _NO_VALUE else value for value in found.values())
        return replace(self, empty=empty, constants=tuple(values))

    def blocks(
        self, stream: IO[bytes], wanted: Wanted = None, say: Say = ignore, advance: Advance = ignore
    ) -> Iterator[Cells]:
        positions = [i for i in range(len(self.stored)) if wanted is None or i in wanted]
        names = list(dict.fromkeys(self.stored[i] for i in positions))
        done, rows = 0, max(_BLOCK_ROWS, _BLOCK_CELLS // max(len(names), 4))
        with _parquet(stream) as file:
            for batch in file.iter_batches(rows, columns=names, use_threads=False):
                columns = [pa.nulls(len(batch))] * len(self.stored)
                for i in positions:  # Several columns may have one name.
                    alike = batch.schema.get_all_field_indices(self.stored[i])
                    nth = self.stored[:i].count(self.stored[i]) if len(alike) > 1 else 0
                    columns[i] = _without_null_text(batch.column(alike[nth]))
                columns += [pa.repeat(value, len(batch)) for value in self.constants]
                lines, done = np.arange(done, done + len(batch)) + 1, done + len(batch)
                advance(done / file.metadata.num_rows)
                yield replace(self.empty, columns=tuple(columns), lines=lines)
        if not done:
            yield self.empty


@dataclass(frozen=True, eq=False)
class Held:
    """A table in memory: a workbook's sheet, or a short file that has been read."""

    cells: Cells

    @property
    def empty(self) -> Cells:
        return self.cells[:0]

    @property
    def size(self) -> int:
        return len(self.cells) * len(self.cells.names)

    def blocks(
        self, stream: object, wanted: Wanted = None, say: Say = ignore, advance: Advance = ignore
    ) -> Iterator[Cells]:
        yield self.cells


type Format = Delimited | Parquet | Held


def recognise(
    stream: IO[bytes], options: TableOptions, expected: Collection[str], say: Say
) -> Format:
    """`expected` are column names that help to find the sheet, the delimiter and the header."""
    start = start_of(stream, len(_PARQUET))
    if start.startswith(_WORKBOOKS):
        from truepost.tables.workbooks import read_sheet

        cells, header_line = read_sheet(stream, options, expected, say)
        _check_header(cells.names, header_line, expected, say)
        return _tidy(cells.only(_columns_in_use(cells.names, iter([cells]))), say)
    if options.sheet is not None:
        raise ValueError("--sheet chooses a sheet of a workbook, and this file is not one.")
    if start == _PARQUET:
        return _open_parquet(stream)
    return _open_text(stream, options, expected, say)


def hold(stream: IO[bytes], table: Format, say: Say) -> Held:
    cells = joined(list(table.blocks(stream, say=say)))
    return _tidy(cells, say) if isinstance(table, Delimited) else Held(cells)


def _tidy(cells: Cells, say: Say) -> Held:
    return Held(next(tidied([cells], say, again=tuple)))


def _open_text(
    stream: IO[bytes], options: TableOptions, expected: Collection[str], say: Say
) -> Delimited:
    encoding = detect_encoding(stream, options.encoding)
    if not encoding.startswith("utf-8") and not options.encoding:
        say(f"the encoding is {'taken to be ' * (encoding == 'cp1252')}{encoding} (--encoding)")
    size = stream.seek(0, io.SEEK_END) // _BYTES_PER_CELL
    with _decoded(stream, encoding) as text:
        dialect = detect_dialect(text, options, expected)
        if dialect.delimiter != "," and len(dialect.names) > 1 and not options.delimiter:
            name = DELIMITERS.get(dialect.delimiter, repr(dialect.delimiter))
            say(f"fields are separated by a {name} (--delimiter)")
        _check_header(dialect.names, dialect.header_line, expected, say)
        blocks = split(text, dialect, ignore)
        empty, kept = next(blocks), _columns_in_use(dialect.names, blocks)
    return Delimited(empty.only(kept), size, encoding, dialect, kept)


def _columns_in_use(names: tuple[str, ...], blocks: Iterator[Cells]) -> tuple[int, ...]:
    """Those that have a name or hold anything. No more blocks are read than it takes to tell."""
    unused = {i for i, name in enumerate(names) if not name}
    while unused and (block := next(blocks, None)) is not None:
        unused = {i for i in unused if is_blank(block.columns[i]).all()}
    return tuple(i for i in range(len(names)) if i not in unused)


def _check_header(names: tuple[str, ...], line: int, expected: Collection[str], say: Say) -> None:
    require_header(names, line, expected)
    if line > 1:
        say(f"the column names are at line {line} (--header-line)")


@contextmanager
def _decoded(stream: IO[bytes], encoding: str) -> Iterator[IO[str]]:
    stream.seek(0)
    text = io.TextIOWrapper(stream, encoding)
    try:
        yield text
    finally:
        if not stream.closed:
            text.detach()  # or it would close the stream, which is read again


def _open_parquet(stream: IO[bytes]) -> Parquet:
    with _parquet(stream) as file:
        require_few_columns(len(file.schema_arrow))
        # pandas and Dask store an index that has no name as a column.
        fields = [each for each in file.schema_arrow if not each.name.startswith(_INDEXES)]
        size = file.metadata.num_rows * len(fields)
    names = tuple(field.name for field in fields)
    columns = tuple(_without_null_text(pa.nulls(0, field.type)) for field in fields)
    return Parquet(Cells(column_names(names), columns, np.arange(0), unit="row"), size, names)


@contextmanager
def _parquet(stream: IO[bytes]) -> Iterator[Any]:
    from pyarrow import parquet

    try:
        # Without a buffer, Arrow reads a whole row group at once, and a file may be just one.
        yield parquet.ParquetFile(stream, buffer_size=1 << 16, pre_buffer=False)
    except (pa.ArrowException, OSError):
        raise ValueError("The Parquet file is cut short or damaged; write it again.") from None


def _without_null_text(column: pa.Array) -> pa.Array:
    if is_text(column) or column.type == pa.string_view():
        return column.cast(pa.string()).fill_null("")
    return column
