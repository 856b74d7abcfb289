"""Work through the sources with Dask, and add their results in a tree.

A task depends on nothing but its source, so Dask can repeat what a lost worker had done.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from importlib.metadata import PackageNotFoundError, version
from itertools import batched
from typing import Any, cast

import pandas as pd

from truepost.arrays import blocks
from truepost.tables.cells import ignore
from truepost.tables.frames import Weights, as_frame, is_dask
from truepost.tables.kinds import Level
from truepost.tables.names import find_columns, listing
from truepost.tables.parts import Parts, ProgressBar, Runner, Task, naming, no_bar, plus

_BRANCHES = 4
_SECONDS_TO_CONNECT = 10
_WEIGHTS, _PAIRED = "the weights", "the weights were found"


def dask_parts(data: Any, columns: Sequence[str], weights: Any) -> tuple[Parts, Weights]:
    """Make parts of these `columns` of a Dask DataFrame. No other column is computed.

    The weights come back as the name of a column, even if they were given as a Series.
    """
    wanted = [*columns, weights] if isinstance(weights, str) else columns
    data = data[[data.columns[i] for i in sorted(find_columns(wanted, data.columns).values())]]
    if is_dask(weights):
        # Dask pairs them by label. The mark tells a label that it did not find from a NaN.
        mark = cast(Any, weights).isna() | True
        data, weights = data.assign(**{_WEIGHTS: weights, _PAIRED: mark}), _WEIGHTS
    elif not isinstance(weights, str | None):
        raise ValueError("With a Dask DataFrame, weights must be a column's name or a Dask Series.")
    sources = {f"Partition {number}": each for number, each in enumerate(data.to_delayed())}
    return Parts(as_frame(data._meta), sources, _frames, _run), weights


def _frames(partition: pd.DataFrame, _: object) -> Iterator[pd.DataFrame]:
    """Give a partition's rows in blocks, and refuse any that found no weight."""
    frame = as_frame(partition)
    if _PAIRED in frame and len(missing := frame.index[frame[_PAIRED].isna()]):
        raise ValueError(
            "The labels of the weights do not match those of the table's rows: missing "
            f"{listing(missing.tolist())}. Correct them, or give a column's name."
        )
    return (frame.iloc[rows] for rows in blocks(*frame.shape))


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
    try:
        from distributed import Client, KilledWorker
        from distributed.client import FutureCancelledError

        client = Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except ImportError:
        raise ValueError("A cluster needs Dask; run: pip install 'truepost[dask]'.") from None
    except (OSError, ValueError):
        raise ValueError(
            f"No Dask scheduler answers at {address}; give the address that `dask scheduler` "
            "prints, such as tcp://127.0.0.1:8786."
        ) from None
    with client:
        try:
            _require_workers(client)
            yield partial(_run, client=client, bar=bar)
        except KilledWorker:
            raise ValueError("Several workers ended on one file; give them more memory.") from None
        except FutureCancelledError:
            raise ValueError(f"The scheduler at {address} was lost; start it again.") from None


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


def _run(
    task: Task,
    sources: Mapping[str, Any],
    doing: str,
    client: Any = None,
    bar: ProgressBar = no_bar,
) -> Any:
    """Do the task on each source, on the `client` or else on Dask's current scheduler."""
    from dask.delayed import delayed

    def named(number: int, name: str, source: Any) -> Any:
        with naming(name):
            return task(number, source, ignore)

    read, given = delayed(named, name="truepost-read", pure=False), partial(delayed, traverse=False)
    level = leaves = [read(i, name, given(sources[name])) for i, name in enumerate(sources)]
    while len(level) > 1:
        level = [delayed(reduce)(plus, branch) for branch in batched(level, _BRANCHES)]
    if client is None:
        return level[0].compute()
    from distributed import as_completed

    # These marks, unlike the leaves, may be kept until the end at no cost in memory.
    total, *marks = client.compute([level[0], *map(delayed(ignore), leaves)])
    with bar(doing) as show:
        for done, _ in enumerate(as_completed(marks, loop=client.loop), 1):
            show(done, len(marks))
        return total.result()
