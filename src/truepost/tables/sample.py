"""A uniform random sample of a table's rows, which adds.

Each run of eight rows draws a lot from its place in the table, and the lowest lots are kept. So the
sample is the same on every run, however the work is shared out, and it shows a serial correlation.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truepost.tables.parts import stacked

MOST_ROWS, MOST_VALUES = 50_000, 5_000_000
_SOURCE_SHIFT, _RUN = np.uint64(40), np.uint64(8)


def sample_size(width: int) -> int:
    """Choose how many rows to keep, if each has `width` values."""
    return min(MOST_ROWS, MOST_VALUES // width)


@dataclass(frozen=True, eq=False)
class RowSample:
    """Up to `size` rows, in the table's order.

    A row's place packs its source's number, and then its own within that source, into 64 bits.
    """

    size: int
    frame: pd.DataFrame
    places: NDArray[np.uint64]

    @classmethod
    def of(cls, frame: pd.DataFrame, source: int, start: int, size: int) -> "RowSample":
        """Sample a frame that begins at the row `start` of the source with this number."""
        places = np.arange(start, start + len(frame), dtype=np.uint64)
        return cls(size, frame, places + (np.uint64(source) << _SOURCE_SHIFT)).thinned(size)

    def __add__(self, later: Self) -> Self:
        if len(self.places) == self.size:  # Most later rows cannot win, and need not be copied.
            later = later._only(_lots(later.places) < _lots(self.places).max())
        frame, places = stacked([self.frame, later.frame]), np.append(self.places, later.places)
        return replace(self, frame=frame, places=places).thinned(self.size)

    def thinned(self, size: int) -> Self:
        """Keep the `size` rows whose lots are lowest."""
        if len(self.places) <= size:
            return self
        lots = _lots(self.places)
        return self._only(lots < np.partition(lots, size)[size])

    @property
    def sources(self) -> NDArray[np.uint64]:
        return self.places >> _SOURCE_SHIFT

    def _only(self, rows: NDArray[np.bool_]) -> Self:
        return replace(self, frame=self.frame.loc[rows], places=self.places[rows])


def _lots(places: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Draw by SplitMix64 (Steele, Lea and Flood, 2014). The rows of a run get successive lots."""
    # pandas hashes an integer with that generator's mixing step.
    runs, within = np.divmod(places, _RUN)
    lots = pd.util.hash_array((runs + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15))
    return lots - lots % _RUN + within
