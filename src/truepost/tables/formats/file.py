"""One of the files that make up a table, which can be read again and again, on any machine."""

import io
import sys
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import IO

from truepost.tables.cells import Cells, Say, ignore
from truepost.tables.formats import margins
from truepost.tables.formats.delimited import open_delimited
from truepost.tables.formats.parquet import open_parquet
from truepost.tables.formats.workbooks import open_sheet
from truepost.tables.names import find_columns, folded
from truepost.tables.options import TableOptions
from truepost.tables.parts import Advance
from truepost.tables.streams import open_bytes, start_of

_PARQUET, _WORKBOOKS = b"PAR1\x15", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class File:
    """A file at a `path`. `stream` is its contents if they stay open, as those of a pipe must.

    It is read in three steps. `open` finds the `names` of its columns. `choose` gives them `keys`,
    which they have in every file of the table, and by which its blocks name them. `find_rows` says
    how many `rows` of data it has, and at which `lines`.
    """

    def __init__(self, path: Path, stream: IO[bytes] | None) -> None:
        self.path, self._stream = path, stream
        self.stamp = self._stamp()

    def open(self, options: TableOptions, expected: Collection[str], alone: bool, say: Say) -> None:
        """Tell the format by the first bytes, whatever the file is called, and read the header.

        Unless the file is `alone`, the names of its folders may give more columns.
        """
        with self._contents() as stream:
            start = start_of(stream, len(_PARQUET))
            if start.startswith(_WORKBOOKS):
                opened = open_sheet(stream, options, expected, say)
            elif options.sheet is not None:
                raise ValueError("--sheet chooses a sheet of a workbook, and this file is not one.")
            elif start == _PARQUET:
                opened = open_parquet(stream, Path() if alone else self.path.parent)
            else:
                opened = open_delimited(stream, options, expected, say)
            names, unused = opened.empty.table.column_names, set()
            if opened.header_line:
                margins.check_header(names, opened.header_line, expected, say)
                unused = margins.unused_columns(names, opened.blocks(stream, (), ignore))
        self.opened, self._kept = opened, [i for i in range(len(names)) if i not in unused]
        self.names = tuple(names[i] for i in self._kept)

    def choose(self, needed: Collection[str]) -> None:
        """Key the `needed` columns by those names, and each other one by its folded name.

        NULs follow such a name, as many as tell the column from others of that name.
        """
        keys, met = {i: name for name, i in find_columns(needed, self.names).items()}, Counter()
        for position, name in sorted(enumerate(self.names), key=lambda pair: pair[1]):
            met[folded(name)] += 1
            keys.setdefault(position, folded(name) + "\0" * met[folded(name)])
        self.keys = [keys[position] for position in range(len(keys))]
        self.empty = self._keyed(self.opened.empty)

    def find_rows(self, wanted: Collection[str], advance: Advance, say: Say) -> Iterator[Cells]:
        """Read the file for the first time, and tell the rows of data from what surrounds them."""
        self.rows, self.lines = 0, range(sys.maxsize)
        blocks, first, last = self.blocks(wanted, advance, say), 0, -1
        if self.opened.header_line:
            blocks = margins.data_rows(blocks, say, again=self.blocks(wanted, advance, ignore))
        for cells in filter(len, blocks):
            first, last = first or cells.lines[0], cells.lines[-1]
            self.rows += len(cells)
            yield cells
        self.lines = range(first, last + 1)

    def blocks(self, wanted: Collection[str], advance: Advance, say: Say) -> Iterator[Cells]:
        """Read the rows at `lines`. An empty one is skipped, but in one column it is a gap."""
        is_dense = self.rows == len(self.lines) or not self.opened.header_line
        skipped, skips = 0, len(self.names) > 1 and not is_dense
        positions = {i for i, key in zip(self._kept, self.keys, strict=True) if key in wanted}
        with self._contents() as stream:
            length = stream.seek(0, io.SEEK_END)
            for block in self.opened.blocks(stream, positions, say):
                advance(stream.tell() / length)
                cells = self._keyed(block.within(self.lines))
                if skips and (empty := cells.is_empty()).any():
                    cells, skipped = cells[~empty], skipped + int(empty.sum())
                if len(cells):
                    yield cells
        margins.report_empty_rows(skipped, say)

    def _keyed(self, cells: Cells) -> Cells:
        return replace(cells, table=cells.table.select(self._kept).rename_columns(self.keys))

    @contextmanager
    def _contents(self) -> Iterator[IO[bytes]]:
        self._require_unchanged()
        with nullcontext(self._stream) if self._stream else open_bytes(self.path) as stream:
            yield stream
        self._require_unchanged()

    def _require_unchanged(self) -> None:
        if self._stamp() != self.stamp:
            raise ValueError("The file changed while it was being read; try again, or use a copy.")

    def _stamp(self) -> tuple[int, int]:
        """Give the size and the time of the last change. A pipe has neither."""
        status = self.path.stat() if self.path.is_file() else None
        return (status.st_size, status.st_mtime_ns) if status else (0, 0)
