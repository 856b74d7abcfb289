"""A table whose cells have been told apart, but not yet read as numbers or dates."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute
from numpy.typing import NDArray

# Arrow creates its compute functions on import, so a type checker cannot see them.
pc: Any = pyarrow.compute

type Text = pa.Array | pa.ChunkedArray
type Say = Callable[[str], None]
type Advance = Callable[[float], None]  # takes the share of a file that has been read

MAX_TABLE_COLUMNS = 20_000
# Besides spaces: a NUL, no-break and zero-width spaces, and a stray byte-order mark.
PADDING = " \t\n\r\0\xa0\u2007\u2009\u202f\u200b\u3000\ufeff"


@dataclass(frozen=True, eq=False)
class Cells:
    """`columns` hold text, except those that Parquet has typed. `lines` number the rows.

    `delimiter` is None unless the file is text. `unit` is "line", or "row" where there are none.
    """

    names: tuple[str, ...]
    columns: tuple[Text, ...]
    lines: NDArray[np.int64]
    delimiter: str | None = None
    unit: str = "line"

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: slice | NDArray[np.bool_]) -> Self:
        columns = (c[rows] if isinstance(rows, slice) else c.filter(rows) for c in self.columns)
        return replace(self, columns=tuple(columns), lines=self.lines[rows])

    def only(self, positions: Sequence[int]) -> Self:
        names = tuple(self.names[i] for i in positions)
        return replace(self, names=names, columns=tuple(self.columns[i] for i in positions))

    def row(self, position: int) -> list[str]:
        return [column[position].as_py().strip(PADDING) for column in self.columns]

    def place(self, position: int) -> str:
        return f"{self.unit} {self.lines[position]}"


def joined(blocks: Sequence[Cells]) -> Cells:
    """One below the other, without copying a cell."""
    columns = tuple(
        pa.chunked_array([chunk for piece in pieces for chunk in _chunks(piece)], pieces[0].type)
        for pieces in zip(*(block.columns for block in blocks), strict=True)
    )
    return replace(blocks[0], columns=columns, lines=np.concatenate([b.lines for b in blocks]))


def _chunks(column: Text) -> list[pa.Array]:
    return column.chunks if isinstance(column, pa.ChunkedArray) else [column]


def ignore(_: object) -> None:
    """A `Say` or an `Advance` that nobody listens to."""


def is_text(column: Text) -> bool:
    return column.type in (pa.string(), pa.large_string())


def trimmed(text: Text) -> Text:
    return pc.utf8_trim(text, PADDING)


def flags(mask: Text) -> NDArray[np.bool_]:
    """An Arrow mask in NumPy, with False for null."""
    return pc.fill_null(mask, False).to_numpy(zero_copy_only=False)


def matches(text: Text, pattern: str) -> NDArray[np.bool_]:
    return flags(pc.match_substring_regex(text, f"^(?:{pattern})$"))


def is_among(text: Text, values: Collection[str]) -> NDArray[np.bool_]:
    return flags(pc.is_in(text, value_set=pa.array(list(values), text.type)))


def occurs_once(cell: str, column: Text) -> bool:
    return is_among(trimmed(column), [cell]).sum() == 1


def spread(text: Text, count: int = 300) -> Text:
    """Up to `count` values, evenly spaced, to detect a convention from."""
    if len(text) <= count:
        return text
    return text.take(np.linspace(0, len(text) - 1, count).astype(np.int64))


def require_few_columns(count: int) -> None:
    if count > MAX_TABLE_COLUMNS:
        raise ValueError(
            f"The table has {count:,} columns, more than the limit of {MAX_TABLE_COLUMNS:,}; "
            "keep only those that the formula reads."
        )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
