"""One of the files that make up a table, which can be read again and again, on any machine."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Self

import numpy as np
import pyarrow as pa

from truepost.tables.cells import Advance, Cells, Say, ignore, is_text
from truepost.tables.conventions import SAMPLE_COLUMNS
from truepost.tables.formats import Delimited, Format, Held, Parquet, Wanted, recognise
from truepost.tables.kinds import Need
from truepost.tables.layout import is_empty, tidied, within
from truepost.tables.options import TableOptions
from truepost.tables.sources import open_bytes
from truepost.tables.witnesses import Witnesses

type Stamp = tuple[int, int] | None


@dataclass(frozen=True, eq=False)
class Source:
    """`name` is for messages, and None if the file is the only one.

    `stream` is the contents, if they stay open: those of a pipe can be had only once.
    """

    path: Path
    name: str | None
    stream: IO[bytes] | None = None

    @contextmanager
    def opened(self) -> Iterator[IO[bytes]]:
        if self.stream:
            yield self.stream
        else:
            with open_bytes(self.path) as stream:
                yield stream

    def stamp(self) -> Stamp:
        if str(self.path) == "-" or not self.path.is_file():
            return None
        return self.path.stat().st_size, self.path.stat().st_mtime_ns


@dataclass(frozen=True, eq=False)
class Member:
    """`order` gives the position in this file of each of the table's columns, if it has it.

    `rows` and `lines` say how many rows of data there are, and where, once it is surveyed.
    """

    source: Source
    format: Format
    stamp: Stamp
    order: tuple[int | None, ...]
    rows: int = 0
    lines: range = range(0)

    @classmethod
    def open(
        cls, source: Source, options: TableOptions, expected: Collection[str], say: Say
    ) -> Self:
        with source.opened() as stream:
            stamp = source.stamp()
            found = recognise(stream, options, expected, say)
        if isinstance(found, Parquet) and source.name:
            found = found.inside(source.path)
        return cls(source, found, stamp, tuple(range(len(found.empty.names))))

    @property
    def name(self) -> str | None:
        return self.source.name

    @property
    def names(self) -> tuple[str, ...]:
        return self.format.empty.names

    @property
    def empty(self) -> Cells:
        return self._ordered(self.format.empty)

    def survey(
        self,
        number: int,
        needs: Mapping[int, Need],
        missing: Sequence[str],
        say: Say,
        advance: Advance,
        most_rows: float = np.inf,
    ) -> tuple[Self, dict[int, Witnesses]]:
        """Find the rows of data, and the witnesses of the columns at the positions in `needs`.

        It stops early once it has counted more than `most_rows`.
        """
        texts = [i for i, column in enumerate(self.empty.columns) if is_text(column)]
        heard = [i for i in texts if i in needs]
        # Other columns may settle a decimal mark.
        found = {i: Witnesses() for i in texts if i in needs or (heard and i < SAMPLE_COLUMNS)}
        blocks = self._raw(found, say, advance)
        if isinstance(self.format, Delimited):
            blocks = tidied(blocks, say, again=lambda: self._raw(None, ignore, advance))
        rng, rows, first, last = np.random.default_rng(number), 0, 0, 0
        for cells in map(self._ordered, filter(len, blocks)):
            first, last, rows = first or cells.lines[0], cells.lines[-1], rows + len(cells)
            if rows > most_rows:
                break
            for i, witnesses in found.items():
                witnesses.draw(cells.columns[i], rng)
            for i in heard:
                found[i].hear(cells.columns[i], number, cells.lines, needs[i], missing)
        return replace(self, rows=rows, lines=range(first, last + 1)), found

    def blocks(self, wanted: Wanted, advance: Advance) -> Iterator[Cells]:
        """The rows of data, with the columns in the table's order."""
        has_gaps = isinstance(self.format, Delimited) and self.rows < len(self.lines)
        for block in self._raw(wanted, ignore, advance):
            cells = within(block, self.lines)
            if has_gaps and len(cells.columns) > 1 and (empty := is_empty(cells)).any():
                cells = cells[~empty]
            if len(cells):
                yield self._ordered(cells)

    def _raw(self, wanted: Wanted, say: Say, advance: Advance) -> Iterator[Cells]:
        if isinstance(self.format, Held):
            yield self.format.cells
            return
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
