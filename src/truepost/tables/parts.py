"""A table that comes in parts, and the one thing that is done with it: map and add.

A source, such as a file or a Dask partition, gives frames one after another. A `Run` works through
the sources, here or on a cluster, and adds up the results in the sources' order.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any, Protocol, Self

import pandas as pd

from truepost.tables.cells import Advance
from truepost.tables.kinds import Conventions

type Task = Callable[[int, Any, Advance], Any]  # of a source's number, and the source
type Run = Callable[[Task, Sequence[Any], str], Any]  # the text says what is being done
type ProgressBar = Callable[[str], AbstractContextManager[Callable[[int, int], None]]]

_STEPS = 1000


class Source(Protocol):
    @property
    def name(self) -> str | None: ...

    def frames(self, advance: Advance) -> Iterator[pd.DataFrame]: ...


@dataclass(frozen=True, eq=False)
class Part:
    """Rows of the source with this number, from its row `start` on."""

    frame: pd.DataFrame
    source: int
    start: int


@dataclass(frozen=True, eq=False)
class Parts:
    """`template` has the columns and their types, and no rows.

    `files` names the sources if they are several files, whose lines would otherwise be confused.
    A table that `is_short` is better held than read again and again.
    """

    template: pd.DataFrame
    sources: Sequence[Any]
    run: Run
    files: Sequence[str] = ()
    is_short: bool = False
    conventions: Conventions = field(default_factory=dict)  # by which any files are read

    @property
    def columns(self) -> pd.Index:
        return self.template.columns

    @property
    def npartitions(self) -> int:
        return len(self.sources)

    def add_up(self, of: Callable[[Part], Any], doing: str) -> Any:
        """The sum of `of` over the parts that have rows, or None if none has."""
        return self.run(partial(_over_source, of), self.sources, doing)

    def held(self) -> pd.DataFrame:
        parts: list[Part] = self.add_up(_listed, "Reading") or []
        frame = stacked([self.labelled(p.frame, p.source) for p in parts] or [self.template])
        # Parsing `y ~ . - id` again takes the name id, but not its values.
        return frame.reindex(columns=self.columns)

    def labelled(self, frame: pd.DataFrame, source: int) -> pd.DataFrame:
        """With an index that reads as in "line 17 of b.csv", if there are several files."""
        if not self.files:
            return frame
        return frame.set_axis(frame.index.astype(str) + f" of {self.files[source]}")


class Tally(dict[Any, Any]):
    """Results by name. Adding two adds the results of the same name."""

    def __add__(self, later: Self) -> "Tally":
        return Tally(self | {k: self[k] + v if k in self else v for k, v in later.items()})


def stacked(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """One below the other. Unlike pd.concat, this keeps the order of differing categoricals."""
    frames = [frame for frame in frames if len(frame)] or frames[:1]
    for name in frames[0].select_dtypes("category"):
        columns = [frame[name] for frame in frames]
        if all(column.dtype == "category" for column in columns) and not all(
            column.cat.categories.equals(columns[0].cat.categories) for column in columns
        ):
            each = [column.cat.categories for column in columns]
            levels = pd.Index(list(dict.fromkeys(v for part in each for v in part.tolist())))
            # Sorted parts make a sorted whole, or the split would choose the reference level.
            if levels.dtype != object and all(part.is_monotonic_increasing for part in each):
                levels = levels.sort_values()
            frames = [frame.astype({name: pd.CategoricalDtype(levels)}) for frame in frames]
    return pd.concat(frames)


def no_bar(_: str) -> AbstractContextManager[Callable[[int, int], None]]:
    return nullcontext(lambda done, total: None)


def in_turn(bar: ProgressBar = no_bar) -> Run:
    def run(task: Task, sources: Sequence[Any], doing: str) -> Any:
        total = None
        with bar(doing) as show:
            for number, source in enumerate(sources):
                advance = partial(show_share, show, number, len(sources))
                with naming(source.name):
                    total = plus(total, task(number, source, advance))
                advance(1.0)
        return total

    return run


def show_share(show: Callable[[int, int], None], number: int, sources: int, share: float) -> None:
    show(round(_STEPS * (number + share)), _STEPS * sources)


def plus(earlier: Any, later: Any) -> Any:
    """None is the sum of nothing."""
    return later if earlier is None else earlier if later is None else earlier + later


@contextmanager
def naming(source: str | None) -> Iterator[None]:
    """Say in which of several sources an error was met."""
    try:
        yield
    except ValueError as error:
        if source is None or source in str(error):
            raise
        raise ValueError(f"{source}: {error}") from error


def _over_source(of: Callable[[Part], Any], number: int, source: Source, advance: Advance) -> Any:
    return reduce(plus, map(of, _parts(number, source, advance)), None)


def _parts(number: int, source: Source, advance: Advance) -> Iterator[Part]:
    start = 0
    for frame in filter(len, source.frames(advance)):
        yield Part(frame, number, start)
        start += len(frame)


def _listed(part: Part) -> list[Part]:
    return [part]
