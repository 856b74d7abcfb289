"""Work through the sources with Dask, and add their results in a tree.

A task depends on nothing but its source, so Dask can repeat what a lost worker had done.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from importlib import import_module
from importlib.metadata import PackageNotFoundError, version
from typing import Any, cast

import pandas as pd

from truepost.arrays import blocks
from truepost.tables.cells import ignore
from truepost.tables.frames import Weights, as_frame, is_dask
from truepost.tables.kinds import Level
from truepost.tables.names import find_columns, listing
from truepost.tables.parts import Parts, ProgressBar, RowSource, Runner, Task, naming, no_bar, plus

_BRANCHES = 4
_SECONDS_TO_CONNECT = 10
_WEIGHTS, _PAIRED = "the weights", "the weights were found"


def dask_parts(data: Any, columns: Sequence[str], weights: Any) -> tuple[Parts, Weights]:
    """Make parts of these `columns` of a Dask DataFrame. No other column is computed.

    The weights come back as the name of a column, even if they were given as a Series.
    """
    dask = _extra("dask")
    names = list(map(str, data.columns))
    wanted = [*columns, *([weights] if isinstance(weights, str) else [])]
    data = data[[data.columns[i] for i in sorted(find_columns(wanted, names).values())]]
    if is_dask(weights):
        # Dask pairs them by label. The mark tells a label that it did not find from a NaN.
        mark = cast(Any, weights).isna() | True
        data, weights = data.assign(**{_WEIGHTS: weights, _PAIRED: mark}), _WEIGHTS
    elif not isinstance(weights, str | None):
        raise ValueError("With a Dask DataFrame, weights must be a column's name or a Dask Series.")
    sources = [
        dask.delayed(_partition)(f"Partition {number}", frame)
        for number, frame in enumerate(data.to_delayed())
    ]
    return Parts(as_frame(data._meta), sources, _run), weights


def require_meant_as_text(data: Any, levels: Mapping[str, Sequence[Level]]) -> None:
    """Dask turns a column of Python integers into text, which would pass for a category."""
    for name, position in find_columns(levels, data.columns).items():
        converted = getattr(data.dtypes.iloc[position], "na_value", None) is pd.NA
        if converted and all(isinstance(v, str) and v.lstrip("-").isdigit() for v in levels[name]):
            raise ValueError(
                f"Column {name!r} holds whole numbers as text, which Dask also makes of Python "
                "integers; convert it with astype(int), or write it in C() to use it as a category."
            )


@contextmanager
def connected(address: str, bar: ProgressBar) -> Iterator[Runner]:
    """Connect to the Dask scheduler at `address`, and give a runner that uses its workers."""
    distributed = _extra("distributed")
    try:
        client = distributed.Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError):
        raise ValueError(
            f"No Dask scheduler answers at {address}; give the address that `dask scheduler` "
            "prints, such as tcp://127.0.0.1:8786."
        ) from None
    with client:
        try:
            _require_workers(client)
            yield partial(_run, client=client, bar=bar)
        except distributed.KilledWorker:
            raise ValueError(
                "Several workers ended while reading the same file; see their logs, and give "
                "them more memory."
            ) from None
        except distributed.client.FutureCancelledError:
            raise ValueError(f"The scheduler at {address} was lost; start it again.") from None


def _extra(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise ValueError(
            "Working on a cluster needs Dask; install it with: pip install 'truepost[dask]'."
        ) from None


def _require_workers(client: Any) -> None:
    try:
        client.wait_for_workers(1, timeout=_SECONDS_TO_CONNECT)
        versions = set(client.run(version, "truepost").values())
    except TimeoutError:
        raise ValueError("The scheduler has no workers; start some with `dask worker`.") from None
    except PackageNotFoundError:
        versions = set()
    if versions != {version("truepost")}:
        raise ValueError(f"Every worker needs truepost {version('truepost')}; install it there.")


def _partition(name: str, data: pd.DataFrame) -> RowSource:
    """Make a source of one partition's rows, which refuses weights that found no partner."""

    def frames(_: object) -> Iterator[pd.DataFrame]:
        frame = as_frame(data)
        if _PAIRED in frame and len(missing := frame.index[frame[_PAIRED].isna()]):
            raise ValueError(
                "The labels of the weights do not match those of the table's rows: missing "
                f"{listing(missing.tolist())}. Correct them, or give a column's name."
            )
        return (frame.iloc[rows] for rows in blocks(len(frame), frame.shape[1]))

    return RowSource(name, frames)


def _run(
    task: Task, sources: Sequence[Any], doing: str, client: Any = None, bar: ProgressBar = no_bar
) -> Any:
    """Do the task on each source, on the `client` or else on Dask's current scheduler."""
    delayed = _extra("dask").delayed
    read = delayed(partial(_named, task), name="truepost-read", pure=False)
    level = leaves = [read(i, delayed(each, traverse=False)) for i, each in enumerate(sources)]
    while len(level) > 1:
        branches = (level[i : i + _BRANCHES] for i in range(0, len(level), _BRANCHES))
        level = [delayed(reduce)(plus, branch) for branch in branches]
    if client is None:
        return level[0].compute()
    # These marks, unlike the leaves, may be kept until the end at no cost in memory.
    total, *marks = client.compute([level[0], *map(delayed(ignore), leaves)])
    with bar(doing) as show:
        for done, _ in enumerate(_extra("distributed").as_completed(marks, loop=client.loop), 1):
            show(done, len(marks))
        return total.result()


def _named(task: Task, number: int, source: Any) -> Any:
    """Do the task on one source, and name that source in any error."""
    with naming(source.name):
        return task(number, source, ignore)
