"""A table whose cells have been told apart, but not yet read as numbers or dates."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute
from numpy.typing import NDArray

from truepost.labels import GUARDED

# Arrow creates its compute functions on import, so a type checker cannot see them.
pc: Any = pyarrow.compute

type Text = pa.Array | pa.ChunkedArray
type Say = Callable[[str], None]
type Advance = Callable[[float], None]  # takes the share of a file that has been read

MAX_TABLE_COLUMNS = 20_000
_BLOCK_CELLS, _BLOCK_ROWS = 400_000, 4000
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

    def within(self, lines: range) -> Self:
        return self[slice(*np.searchsorted(self.lines, [lines.start, lines.stop]))]

    def is_empty(self) -> NDArray[np.bool_]:
        """For each row, whether all its cells are blank."""
        empty = np.ones(len(self), dtype=bool)
        for column in self.columns:
            if empty.any():
                empty &= is_blank(column)
        return empty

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


def unguarded(text: Text) -> Text:
    """Remove the ' that keeps a spreadsheet from running a cell such as @ann as a formula."""
    if not flags(pc.starts_with(text, "'")).any():
        return text
    return pc.replace_substring_regex(text, GUARDED, r"\1")


def flags(mask: Text) -> NDArray[np.bool_]:
    """An Arrow mask in NumPy, with False for null."""
    return pc.fill_null(mask, False).to_numpy(zero_copy_only=False)


def matches(text: Text, pattern: str) -> NDArray[np.bool_]:
    return has(text, f"^(?:{pattern})$")


def is_among(text: Text, values: Collection[str]) -> NDArray[np.bool_]:
    return flags(pc.is_in(text, value_set=pa.array(list(values), text.type)))


def has(text: Text, pattern: str) -> NDArray[np.bool_]:
    return flags(pc.match_substring_regex(text, pattern))


def is_blank(column: Text) -> NDArray[np.bool_]:
    return pc.binary_length(trimmed(column)).to_numpy() == 0


def occurs_once(cell: str, column: Text) -> bool:
    return is_among(trimmed(column), [cell]).sum() == 1


def spread(rows: int, most: int) -> NDArray[np.int64]:
    """The positions of up to `most` rows, evenly spaced."""
    return np.linspace(0, rows - 1, min(rows, most)).astype(np.int64)


def block_rows(columns: int) -> int:
    """Each block costs some time for each column, so a wide table gets larger ones."""
    return max(_BLOCK_ROWS, _BLOCK_CELLS // columns)


def require_few_columns(count: int) -> None:
    if count > MAX_TABLE_COLUMNS:
        raise ValueError(
            f"The table has {count:,} columns, more than the limit of {MAX_TABLE_COLUMNS:,}; "
            "keep only those that the formula reads."
        )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
