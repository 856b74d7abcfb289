"""A table whose cells have been told apart, but not yet read as numbers or dates."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import IO, Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute
from numpy.typing import NDArray

from truepost.labels import GUARDED

# Arrow creates its compute functions on import, so a type checker cannot see them.
pc: Any = pyarrow.compute

type ArrowColumn = pa.Array | pa.ChunkedArray
type Say = Callable[[str], None]  # tells the user of something that was detected

MAX_TABLE_COLUMNS = 20_000
TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())
_BLOCK_CELLS, _BLOCK_ROWS = 400_000, 4000
# Besides spaces: a NUL, no-break and zero-width spaces, and a stray byte-order mark.
PADDING = " \t\n\r\0\xa0\u2007\u2009\u202f\u200b\u3000\ufeff"


@dataclass(frozen=True, eq=False)
class Cells:
    """Some rows of a file. The `table` holds text, except in columns that Parquet has typed.

    `lines` gives each row's number in the file, and `unit` says what those numbers count.
    """

    table: pa.Table
    lines: NDArray[np.int64]
    unit: str = "line"

    @classmethod
    def of(cls, names: Sequence[str], rows: Sequence[Sequence[str]], lines: Sequence[int]) -> Self:
        """Make cells of `rows` of text, each as long as `names`."""
        columns = zip(*rows, strict=True) if rows else [()] * len(names)
        table = pa.table([pa.array(column, pa.string()) for column in columns], list(names))
        return cls(table, np.array(lines, dtype=np.int64))

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: slice | NDArray[np.bool_]) -> Self:
        table = self.table[rows] if isinstance(rows, slice) else self.table.filter(rows)
        return replace(self, table=table, lines=self.lines[rows])

    def only(self, positions: Sequence[int]) -> Self:
        """Keep the columns at these positions."""
        return replace(self, table=self.table.select(positions))

    def within(self, lines: range) -> Self:
        """Keep the rows that are at these lines of the file."""
        return self[slice(*np.searchsorted(self.lines, [lines.start, lines.stop]))]

    def is_empty(self) -> NDArray[np.bool_]:
        """Tell, for each row, whether all its cells are blank."""
        empty = np.ones(len(self), dtype=bool)
        for column in self.table.itercolumns():
            if not (empty := empty & (pc.binary_length(trimmed(column)).to_numpy() == 0)).any():
                break
        return empty

    def row(self, position: int) -> list[str]:
        return [column[position].as_py().strip(PADDING) for column in self.table.columns]

    def place(self, position: int) -> str:
        """Say where a row is in the file, as in "line 17"."""
        return f"{self.unit} {self.lines[position]}"


@dataclass(frozen=True, eq=False)
class Opened:
    """What the start of a file shows, in any format, and the way to read the rest.

    `empty` has the columns and no rows, and `size` is roughly the number of cells.
    `blocks(stream, wanted, say)` gives the rows. It may leave null any column whose position is
    not among the `wanted`, unless that is None. Parquet has no `header_line`.
    """

    empty: Cells
    size: int
    blocks: Callable[[IO[bytes], Collection[int] | None, Say], Iterator[Cells]]
    header_line: int | None = None
    delimiter: str | None = None


def joined(blocks: Sequence[Cells]) -> Cells:
    """Put the blocks one below the other, without copying a cell."""
    table = pa.concat_tables(block.table for block in blocks)
    return replace(blocks[0], table=table, lines=np.concatenate([b.lines for b in blocks]))


def ignore(_: object) -> None:
    """Stand in for a listener to remarks or to progress."""


def is_text(column: ArrowColumn) -> bool:
    return column.type in TEXT_TYPES


def trimmed(text: ArrowColumn) -> ArrowColumn:
    return pc.utf8_trim(text, PADDING)


def unguarded(text: ArrowColumn) -> ArrowColumn:
    """Remove the ' that keeps a spreadsheet from running a cell such as @ann as a formula."""
    if not flags(pc.starts_with(text, "'")).any():
        return text
    return pc.replace_substring_regex(text, GUARDED, r"\1")


def flags(mask: ArrowColumn) -> NDArray[np.bool_]:
    """Convert an Arrow mask to NumPy, with False for null."""
    return pc.fill_null(mask, False).to_numpy(zero_copy_only=False)


def has(text: ArrowColumn, pattern: str) -> NDArray[np.bool_]:
    """Tell, for each cell, whether the regular expression matches any part of it."""
    return flags(pc.match_substring_regex(text, pattern))


def matches(text: ArrowColumn, pattern: str) -> NDArray[np.bool_]:
    """Tell, for each cell, whether the regular expression matches the whole of it."""
    return has(text, f"^(?:{pattern})$")


def is_among(text: ArrowColumn, values: Collection[str]) -> NDArray[np.bool_]:
    return flags(pc.is_in(text, value_set=pa.array(list(values), text.type)))


def occurs_once(cell: str, column: ArrowColumn) -> bool:
    return is_among(trimmed(column), [cell]).sum() == 1


def block_rows(columns: int) -> int:
    """Choose a block's length. Each column costs some time a block, so wide ones hold more."""
    return max(_BLOCK_ROWS, _BLOCK_CELLS // columns)


def require_few_columns(count: int) -> None:
    if count > MAX_TABLE_COLUMNS:
        raise ValueError(
            f"The table has {count:,} columns, more than the limit of {MAX_TABLE_COLUMNS:,}; "
            "keep only those that the formula reads."
        )
