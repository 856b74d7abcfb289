"""One of the files that make up a table, which can be read again and again, on any machine."""

from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Self

import pyarrow as pa

from truepost.tables.cells import Advance, Cells, Say, ignore, joined
from truepost.tables.formats.delimited import Delimited, open_delimited
from truepost.tables.formats.margins import data_rows
from truepost.tables.formats.parquet import Parquet, open_parquet
from truepost.tables.formats.workbooks import read_sheet
from truepost.tables.names import find_columns, match_columns
from truepost.tables.options import TableOptions
from truepost.tables.streams import open_bytes, start_of

# Each has its columns with no rows as `empty`, roughly its number of cells as `size`, and `blocks`.
type Format = Delimited | Parquet | Held
# The positions of the columns to read, or None for all. A format may leave the others null.
type Wanted = Collection[int] | None

_PARQUET, _WORKBOOKS = b"PAR1\x15", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


@dataclass(frozen=True, eq=False)
class Held:
    """A workbook's sheet, or a short text that is split only once."""

    empty: Cells
    size: int
    cells: Cells

    def blocks(self, stream: object, wanted: object, say: Say, advance: Advance) -> Iterator[Cells]:
        yield self.cells


@dataclass(frozen=True, eq=False)
class Source:
    """`name` is for messages, and None if the file is the only one.

    `stream` is the contents, if they stay open: those of a pipe can be had only once.
    """

    path: Path
    name: str | None
    stream: IO[bytes] | None

    def opened(self) -> AbstractContextManager[IO[bytes]]:
        return nullcontext(self.stream) if self.stream else open_bytes(self.path)

    def stamp(self) -> tuple[int, int]:
        """The size and the time of the last change. A pipe has neither."""
        if str(self.path) == "-" or not self.path.is_file():
            return 0, 0
        return self.path.stat().st_size, self.path.stat().st_mtime_ns


@dataclass(frozen=True, eq=False)
class File:
    """`order` gives the position in this file of each of the table's columns, if it has it.

    Once it is scanned, `rows` and `lines` say how many rows of data there are, and where.
    """

    source: Source
    stamp: tuple[int, int]
    format: Format
    order: tuple[int | None, ...]
    rows: int = 0
    lines: range = range(0)

    @classmethod
    def open(
        cls, source: Source, options: TableOptions, expected: Collection[str], say: Say
    ) -> Self:
        """The first bytes tell the format, whatever the file is called."""
        with source.opened() as stream:
            stamp, start = source.stamp(), start_of(stream, len(_PARQUET))
            if start.startswith(_WORKBOOKS):
                cells = read_sheet(stream, options, expected, say)
                found = Held(cells[:0], len(cells) * len(cells.names), cells)
            elif options.sheet is not None:
                raise ValueError("--sheet chooses a sheet of a workbook, and this file is not one.")
            elif start == _PARQUET:
                found = open_parquet(stream, source.path.parent if source.name else Path())
            else:
                found = open_delimited(stream, options, expected, say)
        return cls(source, stamp, found, tuple(range(len(found.empty.names))))

    @property
    def name(self) -> str | None:
        return self.source.name

    @property
    def names(self) -> tuple[str, ...]:
        return self.format.empty.names

    @property
    def empty(self) -> Cells:
        return self._ordered(self.format.empty)

    def held(self, say: Say) -> Self:
        if not isinstance(text := self.format, Delimited):
            return self
        cells = joined(list(self._raw(None, say, ignore)))
        return replace(self, format=Held(text.empty, text.size, cells))

    def ordered_as(self, names: tuple[str, ...], needed: Collection[str]) -> Self:
        """With the columns in the order of the table's `names`."""
        if names == self.names:
            return self
        matches, at = match_columns(names, self.names), find_columns(needed, names)
        order = [matches[name].pop(0) if matches[name] else None for name in names]
        for name, position in find_columns(needed, self.names).items():
            order[at[name]] = position
        return replace(self, order=tuple(order))

    def find_rows(self, wanted: Wanted, say: Say, advance: Advance) -> Iterator[Cells]:
        """The first reading, which tells the rows of data from what surrounds them."""
        blocks = self._raw(wanted, say, advance)
        if not isinstance(self.format, Parquet):
            blocks = data_rows(blocks, say, again=lambda: self._raw(None, ignore, advance))
        return map(self._ordered, filter(len, blocks))

    def blocks(self, wanted: Wanted, advance: Advance) -> Iterator[Cells]:
        """Those rows again, now that their `lines` are known."""
        for block in self._raw(wanted, ignore, advance):
            cells = block.within(self.lines)
            may_have_gaps = self.rows < len(self.lines) and len(cells.columns) > 1
            if may_have_gaps and (empty := cells.is_empty()).any():
                cells = cells[~empty]
            if len(cells):
                yield self._ordered(cells)

    def _raw(self, wanted: Wanted, say: Say, advance: Advance) -> Iterator[Cells]:
        if wanted is not None:
            wanted = {own for i in wanted if (own := self.order[i]) is not None}
        self._require_unchanged()
        with self.source.opened() as stream:
            yield from self.format.blocks(stream, wanted, say, advance)
        self._require_unchanged()

    def _require_unchanged(self) -> None:
        if self.source.stamp() != self.stamp:
            raise ValueError("The file changed while it was being read; try again, or use a copy.")

    def _ordered(self, cells: Cells) -> Cells:
        absent = pa.nulls(len(cells))
        return replace(
            cells,
            names=tuple("" if i is None else cells.names[i] for i in self.order),
            columns=tuple(absent if i is None else cells.columns[i] for i in self.order),
        )
