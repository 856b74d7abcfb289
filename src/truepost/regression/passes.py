"""Passes over the complete rows of a table in parts: to freeze its features, and to sum it up."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, Self

import numpy as np
import pandas as pd

from truepost.analytic.summary import Summary
from truepost.arrays import Array, blocks
from truepost.features import Features
from truepost.features.rows import as_rows, spans
from truepost.spec import Rows
from truepost.tables.frames import Weights, require_some_row, without_gaps
from truepost.tables.parts import Part, Parts, Tally, plus, stacked
from truepost.tables.sample import Sample, sample_size

_WEIGHT = "\0weight"  # a name that no formula can spell


class Passes:
    """The first pass, whatever it is for, also counts the rows and draws the sample."""

    def __init__(self, parts: Parts, columns: Sequence[str], weights: Weights) -> None:
        self._parts, self._columns, self._weights = parts, columns, weights
        self._first: Tally | None = None
        self.template = _complete(parts.template, columns, weights)[0]

    def add_up(self, of: Callable[[pd.DataFrame], Any], doing: str) -> Any:
        """The sum of `of` over the complete rows. `weights_of` splits the frames that it gets."""
        size = 0 if self._first else sample_size(len(self._columns))
        visit = partial(_visit, self._columns, self._weights, size, of)
        found = self._parts.add_up(visit, doing) or Tally(offered=0, complete=0, gaps=None)
        require_some_row(found["offered"], found["complete"], found["gaps"])
        if self._first is None:
            self._first = Tally({key: found[key] for key in found if key != "result"})
        elif any(found[key] != self._first[key] for key in ("offered", "complete")):
            raise ValueError(
                "The table had other rows when it was read again; save it first, or seed "
                "whatever is random in it."
            )
        return found.get("result")

    @property
    def dropped_rows(self) -> int:
        return self._census["offered"] - self._census["complete"]

    def sample(self, width: int = 1, extra: Sequence[pd.DataFrame] = ()) -> pd.DataFrame:
        """Few enough rows for a design of this width. `extra` rows join it, unless it has all."""
        if (sample := self._census.get("sample")) is None:
            return self.template
        sample = sample.thinned(sample_size(width))
        frames = [sample.frame]
        if self._parts.files:
            sources = sample.frame.groupby(sample.sources.astype(int))
            frames = [self._parts.labelled(frame, source) for source, frame in sources]
        return stacked([*frames, *(extra if len(sample.frame) < self._census["complete"] else ())])

    @property
    def _census(self) -> Tally:
        if self._first is None:
            self.add_up(len, "Reading the rows")
        assert self._first is not None
        return self._first


@dataclass(frozen=True)
class Ranges:
    spans: dict[str, tuple[float, float]]

    def __add__(self, other: Self) -> "Ranges":
        merged = dict(self.spans)
        for name, (low, high) in other.spans.items():
            ends = (low, high, *merged.get(name, ()))
            merged[name] = (min(ends), max(ends))
        return Ranges(merged)


def weights_of(frame: pd.DataFrame) -> tuple[pd.DataFrame, Array]:
    return frame.drop(columns=_WEIGHT), frame[_WEIGHT].to_numpy()


def summarised(features: Features, frame: pd.DataFrame) -> Tally:
    summary = over_design(features, Summary.of, frame)
    return Tally(summary=summary, ranges=Ranges(spans(features, features.with_days(frame), {})))


def over_design(features: Features, of: Callable[[Rows], Any], frame: pd.DataFrame) -> Any:
    return reduce(plus, map(of, _design_blocks(features, frame)))


def _design_blocks(features: Features, frame: pd.DataFrame) -> Iterator[Rows]:
    table, precisions = weights_of(frame)
    table, width = features.with_days(table), len(features.names)
    # A block with fewer rows than columns would cost more to add than to summarise.
    for rows in blocks(len(table), min(width, 500_000 // width)):
        yield as_rows(features, table.iloc[rows], precisions[rows])


def _complete(
    frame: pd.DataFrame, columns: Sequence[str], weights: Weights
) -> tuple[pd.DataFrame, pd.Series]:
    table, precisions, gaps = without_gaps(frame, columns, weights)
    return table.assign(**{_WEIGHT: np.asarray(precisions)}), gaps


def _visit(
    columns: Sequence[str],
    weights: Weights,
    size: int,
    of: Callable[[pd.DataFrame], Any],
    part: Part,
) -> Tally:
    table, gaps = _complete(part.frame, columns, weights)
    found = Tally(offered=len(part.frame), complete=len(table), gaps=gaps)
    if len(table):
        found["result"] = of(table)
        if size:
            found["sample"] = Sample.of(table, part.source, part.start, size)
    return found
