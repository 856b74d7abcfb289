"""A table whose cells have been told apart, but not yet read as numbers or dates."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import IO, Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute
from numpy.typing import NDArray

# Arrow creates its compute functions on import, so a type checker cannot see them.
pc: Any = pyarrow.compute

type ArrowColumn = pa.Array | pa.ChunkedArray
type Say = Callable[[str], None]  # tells the user of something that was detected

TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())
# Besides spaces: a NUL, no-break and zero-width spaces, and a stray byte-order mark.
PADDING = " \t\n\r\0\xa0\u2007\u2009\u202f\u200b\u3000\ufeff"
_MOST_COLUMNS = 20_000
_BLOCK_CELLS, _BLOCK_ROWS = 400_000, 4000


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

    def __add__(self, later: Self) -> Self:
        table = pa.concat_tables([self.table, later.table])
        return replace(self, table=table, lines=np.append(self.lines, later.lines))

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
    not among the `wanted`. Parquet has no `header_line`, and only text of several columns has a
    `delimiter`.
    """

    empty: Cells
    size: int
    blocks: Callable[[IO[bytes], Collection[int], Say], Iterator[Cells]]
    header_line: int | None = None
    delimiter: str | None = None
    is_sheet: bool = False


def ignore(_: object) -> None:
    """Stand in for a listener to remarks or to progress."""


def is_labels(column: ArrowColumn) -> bool:
    """Tell whether a column is a dictionary of text, as a categorical is stored."""
    return pa.types.is_dictionary(column.type) and column.type.value_type in TEXT_TYPES


def is_text(column: ArrowColumn) -> bool:
    return column.type in TEXT_TYPES or is_labels(column)


def as_text(column: ArrowColumn) -> ArrowColumn:
    """Give any kind of text as plain strings, with the empty one for null."""
    text = column.cast(pa.string())
    return text.fill_null("") if text.null_count else text


def trimmed(text: ArrowColumn) -> ArrowColumn:
    return pc.utf8_trim(text, PADDING)


def has(text: ArrowColumn, pattern: str) -> NDArray[np.bool_]:
    """Tell, for each cell, whether the regular expression matches any part of it."""
    return np.asarray(pc.match_substring_regex(text, pattern).fill_null(False))


def is_among(text: ArrowColumn, values: Collection[str]) -> NDArray[np.bool_]:
    return np.asarray(pc.is_in(text, value_set=pa.array(list(values), text.type)))


def block_rows(columns: int) -> int:
    """Choose a block's length. Each column costs some time a block, so wide ones hold more."""
    return max(_BLOCK_ROWS, _BLOCK_CELLS // columns)


def require_few_columns(count: int) -> None:
    if count > _MOST_COLUMNS:
        raise ValueError(
            f"The table has {count:,} columns, more than the limit of {_MOST_COLUMNS:,}; "
            "keep only those that the formula reads."
        )
