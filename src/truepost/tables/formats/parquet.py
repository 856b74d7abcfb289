"""Parquet, whose columns keep their types. Its rows count from 1."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from truepost.tables.cells import Advance, Cells, Say, block_rows, is_text, require_few_columns
from truepost.tables.formats.margins import column_names
from truepost.tables.typed import with_sorted_levels

_INDEXES = ("__index_level_", "__null_dask_index__")  # as pandas and Dask store one with no name
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True, eq=False)
class Parquet:
    empty: Cells
    size: int
    stored: tuple[str, ...]  # the columns' names as the file spells them
    constants: tuple[str, ...]  # the values of further columns, which it does not store
    counters: tuple[range, ...]  # and of a named index, of which pandas stores only the range
    from_pandas: bool  # whose dictionaries alone are in an order that somebody chose

    def blocks(
        self, stream: IO[bytes], wanted: Collection[int] | None, say: Say, advance: Advance
    ) -> Iterator[Cells]:
        positions = [i for i in range(len(self.stored)) if wanted is None or i in wanted]
        names = list(dict.fromkeys(self.stored[i] for i in positions))
        done, rows = 0, block_rows(max(len(names), 4))
        with _reader(stream) as file:
            for batch in file.iter_batches(rows, columns=names, use_threads=False):
                columns = [pa.nulls(len(batch))] * len(self.stored)
                for i in positions:  # Several columns may have one name.
                    alike = batch.schema.get_all_field_indices(self.stored[i])
                    nth = self.stored[:i].count(self.stored[i]) if len(alike) > 1 else 0
                    column = _without_null_text(batch.column(alike[nth]))
                    columns[i] = column if self.from_pandas else with_sorted_levels(column)
                columns += [pa.repeat(value, len(batch)) for value in self.constants]
                columns += [
                    pa.array(r[done : done + len(batch)], pa.int64()) for r in self.counters
                ]
                lines, done = np.arange(done, done + len(batch)) + 1, done + len(batch)
                advance(done / file.metadata.num_rows)
                yield replace(self.empty, columns=tuple(columns), lines=lines)


def open_parquet(stream: IO[bytes], folder: Path) -> Parquet:
    """Spark and Dask keep columns in the names of a file's `folder`, as in year=2025/site=a."""
    with _reader(stream) as file:
        require_few_columns(len(file.schema_arrow))
        fields = [each for each in file.schema_arrow if not each.name.startswith(_INDEXES)]
        rows, of_pandas = file.metadata.num_rows, file.schema_arrow.pandas_metadata or {}
    stored = tuple(field.name for field in fields)
    folders = list(takewhile(lambda name: "=" in name[1:], reversed(folder.parts)))
    pairs = (name.split("=", 1) for name in reversed(folders))
    more = {unquote(key): unquote(value) for key, value in pairs if key not in stored}
    types = [*(field.type for field in fields), *[pa.string()] * len(more)]
    counters = {
        name: r for name, r in _named_ranges(of_pandas) if len(r) == rows and name not in stored
    }
    types += [pa.int64()] * len(counters)
    columns = tuple(_without_null_text(pa.nulls(0, each)) for each in types)
    empty = Cells(column_names([*stored, *more, *counters]), columns, np.arange(0), unit="row")
    constants = tuple("" if value == _NO_VALUE else value for value in more.values())
    size = rows * len(fields)
    return Parquet(empty, size, stored, constants, tuple(counters.values()), bool(of_pandas))


def _named_ranges(of_pandas: Any) -> Iterator[tuple[str, range]]:
    match of_pandas.get("index_columns"):
        case [{"name": str(name), "start": int(start), "stop": int(stop), "step": int(step)}]:
            yield name, range(start, stop, step)


@contextmanager
def _reader(stream: IO[bytes]) -> Iterator[Any]:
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
