"""One of the files that make up a table, which can be read again and again, on any machine."""

import io
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import IO, Self

import pyarrow as pa

from truepost.tables.cells import Cells, Opened, Say, ignore
from truepost.tables.formats import margins
from truepost.tables.formats.delimited import open_delimited
from truepost.tables.formats.parquet import open_parquet
from truepost.tables.formats.workbooks import open_sheet
from truepost.tables.names import find_columns, match_columns
from truepost.tables.options import TableOptions
from truepost.tables.parts import Advance
from truepost.tables.streams import open_bytes, start_of

_PARQUET, _WORKBOOKS = b"PAR1\x15", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


@dataclass(frozen=True, eq=False)
class Location:
    """Where a file is. Its `name` is for messages, and None if the file is the only one.

    `stream` is the contents, if they stay open: those of a pipe can be had only once.
    """

    path: Path
    name: str | None
    stream: IO[bytes] | None

    def contents(self) -> AbstractContextManager[IO[bytes]]:
        return nullcontext(self.stream) if self.stream else open_bytes(self.path)

    def stamp(self) -> tuple[int, int]:
        """Give the size and the time of the last change. A pipe has neither."""
        if str(self.path) == "-" or not self.path.is_file():
            return 0, 0
        return self.path.stat().st_size, self.path.stat().st_mtime_ns


@dataclass(frozen=True, eq=False)
class File(Location):
    """A file whose header has been read.

    `kept` are the positions of the columns that have a name or hold anything. `order` says which
    of those is each column of the whole table, or has None where this file lacks one. Once the
    file is scanned, `rows` and `lines` say how many rows of data it has, and where.
    """

    first_stamp: tuple[int, int]
    opened: Opened
    kept: list[int]
    order: list[int | None]
    rows: int = 0
    lines: range = range(0)

    @classmethod
    def open(cls, at: Location, options: TableOptions, expected: Collection[str], say: Say) -> Self:
        """Tell the format by the first bytes, whatever the file is called, and read the header."""
        with at.contents() as stream:
            stamp, start = at.stamp(), start_of(stream, len(_PARQUET))
            if start.startswith(_WORKBOOKS):
                opened = open_sheet(stream, options, expected, say)
            elif options.sheet is not None:
                raise ValueError("--sheet chooses a sheet of a workbook, and this file is not one.")
            elif start == _PARQUET:
                opened = open_parquet(stream, at.path.parent if at.name else Path())
            else:
                opened = open_delimited(stream, options, expected, say)
            kept = list(range(len(names := opened.empty.table.column_names)))
            if opened.header_line:
                margins.check_header(names, opened.header_line, expected, say)
                kept = margins.columns_in_use(names, opened.blocks(stream, None, ignore))
        return cls(at.path, at.name, at.stream, stamp, opened, kept, [*range(len(kept))])

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(self.opened.empty.only(self.kept).table.column_names)

    @property
    def empty(self) -> Cells:
        return self._ordered(self.opened.empty.only(self.kept))

    def ordered_as(self, names: tuple[str, ...], needed: Collection[str]) -> Self:
        """Arrange for the columns to come in the order of the whole table's `names`."""
        matches, at = match_columns(names, self.names), find_columns(needed, names)
        order = [matches[name].pop(0) if matches[name] else None for name in names]
        for name, position in find_columns(needed, self.names).items():
            order[at[name]] = position
        return replace(self, order=order)

    def find_rows(self, wanted: Collection[int], say: Say, advance: Advance) -> Iterator[Cells]:
        """Read the file for the first time, and tell the rows of data from what surrounds them."""
        blocks = self._raw(wanted, say, advance)
        if self.opened.header_line:
            blocks = margins.data_rows(blocks, say, again=self._raw(None, ignore, advance))
        return map(self._ordered, filter(len, blocks))

    def blocks(self, wanted: Collection[int] | None, advance: Advance) -> Iterator[Cells]:
        """Read the rows of data again, now that their `lines` are known."""
        for block in self._raw(wanted, ignore, advance):
            cells = block.within(self.lines)
            may_have_gaps = self.rows < len(self.lines) and len(self.kept) > 1
            if may_have_gaps and (empty := cells.is_empty()).any():
                cells = cells[~empty]
            if len(cells):
                yield self._ordered(cells)

    def _raw(self, wanted: Collection[int] | None, say: Say, advance: Advance) -> Iterator[Cells]:
        if wanted is not None:
            wanted = {self.kept[own] for i in wanted if (own := self.order[i]) is not None}
        self._require_unchanged()
        with self.contents() as stream:
            length = stream.seek(0, io.SEEK_END)
            for block in self.opened.blocks(stream, wanted, say):
                advance(stream.tell() / length)
                yield block.only(self.kept)
        self._require_unchanged()

    def _require_unchanged(self) -> None:
        if self.stamp() != self.first_stamp:
            raise ValueError("The file changed while it was being read; try again, or use a copy.")

    def _ordered(self, cells: Cells) -> Cells:
        table = cells.table.append_column("", pa.nulls(len(cells)))
        absent = len(self.kept)
        return replace(cells, table=table.select([absent if i is None else i for i in self.order]))
