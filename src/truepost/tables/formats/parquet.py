"""Parquet, whose columns keep their types. Its rows count from 1."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from truepost.tables.cells import Cells, Opened, Say, block_rows, require_few_columns
from truepost.tables.formats.margins import column_names
from truepost.tables.frames import with_sorted_levels

_INDEXES = ("__index_level_", "__null_dask_index__")  # as pandas and Dask store one with no name
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def open_parquet(stream: IO[bytes], folder: Path) -> Opened:
    """Read a file's schema, and add the columns that it implies but does not store.

    Spark and Dask keep columns in the names of the file's `folder`, as in year=2025/site=a. Of a
    named index that counts the rows, pandas stores only the range.
    """
    with _reader(stream) as file:
        schema, rows = file.schema_arrow, file.metadata.num_rows
    require_few_columns(len(schema))
    of_pandas = schema.pandas_metadata
    schema = [field for field in schema if not field.name.startswith(_INDEXES)]
    stored = [field.name for field in schema]
    folders = list(takewhile(lambda name: "=" in name[1:], reversed(folder.parts)))
    pairs = (map(unquote, name.split("=", 1)) for name in reversed(folders))
    constants = {key: value.replace(_NO_VALUE, "") for key, value in pairs if key not in stored}
    counters = {}
    match (of_pandas or {}).get("index_columns"):
        case [{"name": str(name), "start": int(start), "stop": int(stop), "step": int(step)}]:
            if len(range(start, stop, step)) == rows and name not in stored:
                counters[name] = start, step

    def cells_of(columns: list[pa.Array], positions: np.ndarray) -> Cells:
        if not of_pandas:  # whose dictionaries alone are in an order that somebody chose
            columns = list(map(with_sorted_levels, columns))
        columns += [pa.repeat(value, len(positions)) for value in constants.values()]
        columns += [pa.array(start + step * positions) for start, step in counters.values()]
        names = column_names([*stored, *constants, *counters])
        return Cells(pa.table(columns, list(names)), positions + 1, "row")

    def blocks(stream: IO[bytes], wanted: Collection[int], _: Say) -> Iterator[Cells]:
        names = {name for i, name in enumerate(stored) if i in wanted}
        done, length = 0, block_rows(max(len(names), 4))
        with _reader(stream) as file:
            for batch in file.iter_batches(length, columns=list(names), use_threads=False):
                # Several columns may have one name.
                found = {name: iter(batch.schema.get_all_field_indices(name)) for name in names}
                unread = pa.nulls(len(batch))
                columns = [batch[next(found[name])] if name in names else unread for name in stored]
                yield cells_of(columns, np.arange(done, done := done + len(batch)))

    empty = cells_of([pa.nulls(0, field.type) for field in schema], np.arange(0))
    return Opened(empty, rows * len(stored), blocks)


@contextmanager
def _reader(stream: IO[bytes]) -> Iterator[Any]:
    from pyarrow import parquet

    try:
        # Without a buffer, Arrow reads a whole row group at once, and a file may be just one.
        yield parquet.ParquetFile(stream, buffer_size=1 << 16, pre_buffer=False)
    except (pa.ArrowException, OSError):
        raise ValueError("The Parquet file is cut short or damaged; write it again.") from None
