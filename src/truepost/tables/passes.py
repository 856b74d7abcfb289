"""Passes over the complete rows of a table in parts, with a count and a uniform sample of them.

Each run of eight rows draws a lot from its place in the table, and the lowest lots are kept. So the
sample is the same on every run, however the work is shared out, and it shows a serial correlation.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truepost.arrays import Array
from truepost.tables.frames import Weights, no_complete_row, row_weights, select, without_gaps
from truepost.tables.parts import Parts, Tally, stacked

MOST_ROWS, MOST_VALUES = 50_000, 5_000_000  # in a sample
_SOURCE_SHIFT, _RUN = np.uint64(40), np.uint64(8)


class Passes:
    """Some `columns` of a table in parts, with the rows' `weights`, to be read as often as needed.

    The first pass, whatever it is for, also counts the rows and draws the sample.
    """

    def __init__(self, parts: Parts, weights: Weights, columns: Sequence[str]) -> None:
        self._parts, self._columns, self._weights = parts, columns, weights
        self._first = Tally()
        self.template = select(parts.template, columns)

    def add_up(self, of: Callable[[pd.DataFrame, Array], Any], doing: str) -> Any:
        """Add up `of`, which takes the complete rows of a part and their weights."""
        columns, weights = self._columns, self._weights  # A worker is not sent the whole of self.
        size = 0 if self._first else _sample_size(len(columns))

        def visit(frame: pd.DataFrame, source: int, start: int) -> Tally:
            offered = select(frame, columns)
            table, precisions = without_gaps(offered, row_weights(frame, weights, columns))
            found = Tally(rows=len(frame), dropped=len(frame) - len(table))
            if not len(table):
                return Tally(found, gaps=offered.isna().sum())
            if size:
                places = np.arange(start, start + len(table), dtype=np.uint64)
                places += np.uint64(source) << _SOURCE_SHIFT
                found["sample"] = _Sample(size, table, precisions, places).thinned(size)
            return Tally(found, result=of(table, precisions))

        found = self._parts.add_up(visit, doing) or Tally(rows=0, dropped=0)
        if found["rows"] and found["rows"] == found["dropped"]:
            raise no_complete_row(found["gaps"])
        self._first = self._first or found
        if any(found[count] != self._first[count] for count in ("rows", "dropped")):
            raise ValueError(
                "The table had other rows when it was read again; save it first, or seed "
                "whatever is random in it."
            )
        return found.pop("result") if found["rows"] else of(self.template, np.empty(0))

    @property
    def dropped_rows(self) -> int:
        """The number of incomplete rows, once there has been a pass."""
        return self._first["dropped"]

    def sample(self, width: int = 1) -> tuple[pd.DataFrame, Array]:
        """Give a sample of rows that is small enough for a design this wide, and its weights."""
        if not self._first:
            self.add_up(lambda table, _: len(table), "Reading the rows")
        if not self._first["rows"]:
            return self.template, np.empty(0)
        sample = self._first["sample"].thinned(_sample_size(width))
        sources = sample.frame.groupby((sample.places >> _SOURCE_SHIFT).astype(int))
        frames = [self._parts.labelled(frame, source) for source, frame in sources]
        return stacked(frames), sample.weights


def _sample_size(width: int) -> int:
    """Choose how many rows to keep, if each has `width` values."""
    return min(MOST_ROWS, MOST_VALUES // width)


@dataclass(frozen=True, eq=False)
class _Sample:
    """Up to `size` rows, in the table's order. The samples of two parts add up to that of both.

    A row's place packs its source's number, and then its own within that source, into 64 bits.
    """

    size: int
    frame: pd.DataFrame
    weights: Array
    places: NDArray[np.uint64]

    def __add__(self, later: "_Sample") -> "_Sample":
        if len(self.places) == self.size:  # Most later rows cannot win, and need not be copied.
            later = later._only(_lots(later.places) < _lots(self.places).max())
        frame, weights = stacked([self.frame, later.frame]), np.append(self.weights, later.weights)
        both = _Sample(self.size, frame, weights, np.append(self.places, later.places))
        return both.thinned(self.size)

    def thinned(self, size: int) -> "_Sample":
        """Keep the `size` rows whose lots are lowest."""
        if len(self.places) <= size:
            return self
        lots = _lots(self.places)
        return self._only(lots < np.partition(lots, size)[size])

    def _only(self, rows: NDArray[np.bool_]) -> "_Sample":
        return _Sample(self.size, self.frame.loc[rows], self.weights[rows], self.places[rows])


def _lots(places: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Draw by SplitMix64 (Steele, Lea and Flood, 2014). The rows of a run get successive lots."""
    # pandas hashes an integer with that generator's mixing step.
    runs, within = np.divmod(places, _RUN)
    lots = pd.util.hash_array((runs + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15))
    return lots - lots % _RUN + within
