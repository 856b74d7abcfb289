"""Passes over the complete rows of a table in parts, with a count and a sample of them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from truepost.arrays import Array
from truepost.tables.frames import Weights, require_some_row, without_gaps
from truepost.tables.parts import Parts, TablePart, Tally, stacked
from truepost.tables.sample import RowSample, sample_size

_WEIGHT = "\0weight"  # a name that no formula can spell


class Passes:
    """A table in parts, to be read as often as needed.

    The first pass, whatever it is for, also counts the rows and draws the sample.
    """

    def __init__(self, parts: Parts, weights: Weights, columns: Sequence[str]) -> None:
        self._parts, self._columns, self._weights = parts, columns, weights
        self._first: Tally | None = None
        self.template = _complete(parts.template, columns, weights)[0].drop(columns=_WEIGHT)

    def add_up(self, of: Callable[[pd.DataFrame, Array], Any], doing: str) -> Any:
        """The sum over the parts of `of`(complete rows, their weights)."""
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
        return found["result"] if "result" in found else of(self.template, np.empty(0))

    @property
    def dropped_rows(self) -> int:
        return self._census["offered"] - self._census["complete"]

    def sample(self, width: int = 1) -> tuple[pd.DataFrame, Array]:
        """Give a sample of rows that is small enough for a design this wide, and its weights."""
        if (sample := self._census.get("sample")) is None:
            return self.template, np.empty(0)
        sample = sample.thinned(sample_size(width))
        if not self._parts.files:
            return _split(sample.frame)
        sources = sample.frame.groupby(sample.sources.astype(int))
        return _split(stacked([self._parts.labelled(frame, source) for source, frame in sources]))

    @property
    def _census(self) -> Tally:
        if self._first is None:
            self.add_up(lambda table, _: len(table), "Reading the rows")
        assert self._first is not None
        return self._first


def _split(frame: pd.DataFrame) -> tuple[pd.DataFrame, Array]:
    return frame.drop(columns=_WEIGHT), frame[_WEIGHT].to_numpy()


def _complete(
    frame: pd.DataFrame, columns: Sequence[str], weights: Weights
) -> tuple[pd.DataFrame, pd.Series]:
    table, precisions, gaps = without_gaps(frame, columns, weights)
    return table.assign(**{_WEIGHT: np.asarray(precisions)}), gaps


def _visit(
    columns: Sequence[str],
    weights: Weights,
    size: int,
    of: Callable[[pd.DataFrame, Array], Any],
    part: TablePart,
) -> Tally:
    table, gaps = _complete(part.frame, columns, weights)
    found = Tally(offered=len(part.frame), complete=len(table), gaps=gaps)
    if len(table):
        found["result"] = of(*_split(table))
        if size:
            found["sample"] = RowSample.of(table, part.source, part.start, size)
    return found
