"""A table that comes in parts, and the one thing that is done with it: map and add.

A source, such as a file or a Dask partition, gives frames one after another. A `Runner` works
through the sources, here or on a cluster, and adds up the results in the sources' order.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import pandas as pd
import pyarrow as pa

from truepost.tables.kinds import Conventions

type Advance = Callable[[float], None]  # takes the share of a source that has been read
type Task = Callable[[int, Any, Advance], Any]  # takes a source's number, and the source
type Runner = Callable[[Task, Mapping[str, Any], str], Any]  # the text says what is being done
type ProgressBar = Callable[[str], AbstractContextManager[Callable[[int, int], None]]]

_STEPS = 1000


@dataclass(frozen=True, eq=False)
class Parts:
    """A table that can be read again and again. `template` has its typed columns, and no rows.

    Each call of `frames` reads one of the `sources` anew. Their names are for messages, and `files`
    lists them if they are several files, whose lines would otherwise be confused. A table that
    `is_short` is better held than read again and again.
    """

    template: pd.DataFrame
    sources: Mapping[str, Any]
    frames: Callable[[Any, Advance], Iterable[pd.DataFrame]]
    run: Runner
    files: Sequence[str] = ()
    is_short: bool = False
    conventions: Conventions = field(default_factory=dict)  # by which any files are read

    @property
    def columns(self) -> pd.Index:
        return self.template.columns

    def add_up(self, of: Callable[[pd.DataFrame, int, int], Any], doing: str) -> Any:
        """Add up `of` over the frames that have rows. The sum is None if none has.

        `of` also takes the number of the frame's source, and how many of its rows came before.
        """
        frames = self.frames  # A worker is sent the task, which must not hold every source.

        def over_source(number: int, source: Any, advance: Advance) -> Any:
            total, start = None, 0
            for frame in filter(len, frames(source, advance)):
                total, start = plus(total, of(frame, number, start)), start + len(frame)
            return total

        return self.run(over_source, self.sources, doing)

    def held(self) -> pd.DataFrame:
        """Read the whole table into one frame."""
        parts = self.add_up(lambda frame, source, _: [(frame, source)], "Reading") or []
        frame = stacked([self.labelled(*part) for part in parts] or [self.template])
        # Parsing `y ~ . - id` again takes the name id, but not its values.
        return frame.reindex(columns=self.columns)

    def labelled(self, frame: pd.DataFrame, source: int) -> pd.DataFrame:
        """Index the frame as in "line 17 of b.csv", if there are several files."""
        if not self.files:
            return frame
        lines = pa.array(frame.index).cast(pa.string()).to_pandas()  # pandas is six times slower
        return frame.set_axis(pd.Index(lines + f" of {self.files[source]}", name=frame.index.name))


class Tally(dict[Any, Any]):
    """Results by name. Adding two adds the results of the same name."""

    def __add__(self, later: Self) -> "Tally":
        return Tally(self | {k: self[k] + v if k in self else v for k, v in later.items()})


def plus(earlier: Any, later: Any) -> Any:
    """Add two results, of which either may be None, the sum of nothing."""
    return later if earlier is None else earlier if later is None else earlier + later


def stacked(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate frames. Unlike pd.concat, this keeps the order of differing categoricals."""
    frames = [frame for frame in frames if len(frame)] or frames[:1]
    for name in frames[0].select_dtypes("category"):
        each = [frame[name].cat.categories for frame in frames if frame[name].dtype == "category"]
        if len(each) == len(frames) and not all(part.equals(each[0]) for part in each):
            levels = pd.Index(list(dict.fromkeys(v for part in each for v in part.tolist())))
            # Sorted parts make a sorted whole, or the split would choose the reference level.
            if levels.dtype != object and all(part.is_monotonic_increasing for part in each):
                levels = levels.sort_values()
            frames = [frame.astype({name: pd.CategoricalDtype(levels)}) for frame in frames]
    return pd.concat(frames)


def no_bar(_: str) -> AbstractContextManager[Callable[[int, int], None]]:
    """Stand in for a progress bar, and show nothing."""
    return nullcontext(lambda done, total: None)


def in_turn(bar: ProgressBar, task: Task, sources: Mapping[str, Any], doing: str) -> Any:
    """Work through the sources in this process. Given a `bar`, this is a `Runner`."""

    def advance(number: int, share: float) -> None:
        show(round(_STEPS * (number + share)), _STEPS * len(sources))

    total = None
    with bar(doing) as show:
        for number, (name, source) in enumerate(sources.items()):
            with naming(name if len(sources) > 1 else None):
                total = plus(total, task(number, source, partial(advance, number)))
            advance(number, 1)
    return total


@contextmanager
def naming(source: str | None) -> Iterator[None]:
    """Say in which of several sources an error was met."""
    try:
        yield
    except ValueError as error:
        if source is None or source in str(error):
            raise
        raise ValueError(f"{source}: {error}") from error
