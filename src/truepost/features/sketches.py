"""Small stand-ins for a column's range, levels, moments and order, which add over its parts.

A sketch of one part leaves nothing out, and adding keeps it small. None approximates: each gives
what the whole column would, up to rounding.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truepost.arrays import Array
from truepost.tables.kinds import MAX_LEVELS
from truepost.tables.parts import stacked

_CACHED_VALUES = 1 << 17  # stay in the processor's cache from one reduction to the next


@dataclass(frozen=True)
class Extent:
    """A column's least value, greatest value and sum. One NaN makes all three NaN.

    With no values, `low` is above `high`.
    """

    low: float = np.inf
    high: float = -np.inf
    total: float = 0.0

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, x: Array) -> "Extent":
        parts = (x[start : start + _CACHED_VALUES] for start in range(0, len(x), _CACHED_VALUES))
        return sum((cls(float(p.min()), float(p.max()), float(p.sum())) for p in parts), Extent())

    def __add__(self, other: Self) -> "Extent":
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Extent(float(low), float(high), self.total + other.total)

    @property
    def size(self) -> float:
        """The greatest absolute value."""
        return max(self.high, -self.low, 0.0)


@dataclass(frozen=True, eq=False)
class Distinct:
    """The different values, each indexed by its first row, up to one more than may be levels."""

    values: pd.Series

    @classmethod
    def of(cls, x: pd.Series) -> Self:
        return cls(x.drop_duplicates().iloc[: MAX_LEVELS + 1])

    def __add__(self, later: Self) -> Self:
        return self.of(stacked([each.values.to_frame("x") for each in (self, later)]).iloc[:, 0])


@dataclass(frozen=True, eq=False)
class Moments:
    """Weighted points, at origin + offsets, with the same first 2·size moments as the column.

    Those of a sum are its Gauss rule (Golub and Welsch, 1969), which has only `size` points. Sums
    of powers would hold the same, but lose every digit at a high degree.
    """

    size: int
    count: int
    origin: float
    offsets: Array
    weights: Array

    @classmethod
    def of(cls, x: Array, size: int) -> Self:
        return cls(size, len(x), 0.0, x, np.broadcast_to(1.0, len(x)))

    def __add__(self, other: Self) -> "Moments":
        # The origin is 0 for as long as the points are the column's own, so equal ones stay equal.
        origin, count = self.origin or other.origin, self.count + other.count
        offsets = np.concatenate([each.offsets + (each.origin - origin) for each in (self, other)])
        offsets, which = np.unique(offsets, return_inverse=True)
        weights = np.bincount(which, np.append(self.weights, other.weights))
        if len(offsets) > self.size:
            middle = origin + float(offsets[len(offsets) // 2])
            offsets, weights = _gauss_rule(offsets - (middle - origin), weights, self.size)
            origin = middle
        return Moments(self.size, count, origin, offsets, weights)

    @property
    def mean(self) -> float:
        first = self.offsets[0]
        return self.origin + float(first + self._total(self.offsets - first) / self.count)

    @property
    def sd(self) -> float:
        """The sample standard deviation, which divides by n - 1 as R does."""
        spread = np.ptp(self.offsets)  # dividing by it keeps the squares in range
        z = self.offsets - self.offsets[0]
        z /= spread
        z -= self._total(z) / self.count
        return float(spread * np.sqrt(self._total(np.square(z, out=z)) / (self.count - 1)))

    def _total(self, values: Array) -> float:
        # With a point for each row every weight is 1, and the product would only cost time.
        return np.sum(values if len(values) == self.count else values * self.weights)


def _gauss_rule(x: Array, weights: Array, size: int) -> tuple[Array, Array]:
    """Find a Gauss rule's points and weights from the Jacobi matrix, by Lanczos's method."""
    unit = np.abs(x).max()  # keeps the squares in range
    z, basis = x / unit, np.empty((size + 1, len(x)))
    basis[0] = np.sqrt(weights / weights.sum())
    diagonal, beside = [], []
    for k in range(size):
        following = z * basis[k]
        diagonal.append(following @ basis[k])
        for _ in range(2):  # Once would leave rounding errors to grow.
            following -= (basis[: k + 1] @ following) @ basis[: k + 1]
        beside.append(np.linalg.norm(following))
        if not beside[-1]:
            break
        basis[k + 1] = following / beside[-1]
    points, vectors = np.linalg.eigh(np.diag(diagonal) + np.diag(beside[:-1], -1))
    return unit * points, weights.sum() * vectors[0] ** 2


@dataclass(frozen=True, eq=False)
class Histogram:
    """Counts of floats in increasing bins, each of which is a float with its last bits `dropped`.

    With no bits dropped, each bin is one value. The histogram of one part has a bin for each row,
    and a sum drops bits until it has no more than `most` bins, or one for each power of 2.
    """

    most: int
    dropped: int
    bins: Array
    counts: NDArray[np.int64]

    @classmethod
    def of(cls, x: Array, most: int) -> "Histogram":
        return cls(most, 0, np.sort(x), np.broadcast_to(np.int64(1), len(x)))

    def __add__(self, other: Self) -> "Histogram":
        dropped, both = max(self.dropped, other.dropped), np.append(self.bins, other.bins)
        order = np.argsort(both, kind="stable")
        while True:
            bins = _truncated(both[order], dropped)
            starts = np.flatnonzero(bins != np.append(np.nan, bins[:-1]))
            if len(starts) <= self.most or dropped == np.finfo(float).nmant:
                break
            dropped += 1
        counts = np.add.reduceat(np.append(self.counts, other.counts)[order], starts)
        return Histogram(self.most, dropped, bins[starts], counts)

    def among(self, x: Array) -> Array:
        """Keep the values of x that fall in these bins."""
        return x[np.isin(_truncated(x, self.dropped), self.bins)]

    def around(self, ranks: NDArray[np.int64]) -> tuple["Histogram", NDArray[np.int64]]:
        """Keep the bins that hold the values of these ranks, and give their ranks among those."""
        ends = np.cumsum(self.counts)
        at = np.searchsorted(ends, ranks, side="right")
        kept, which = np.unique(at, return_inverse=True)
        narrowed = Histogram(self.most, self.dropped, self.bins[kept], self.counts[kept])
        return narrowed, ranks - ends[at] + np.cumsum(narrowed.counts)[which]

    def at(self, ranks: NDArray[np.int64]) -> Array:
        """Find the bins of these ranks, which are their values once no bits are dropped."""
        return self.bins[np.searchsorted(np.cumsum(self.counts), ranks, side="right")]


def _truncated(x: Array, bits: int) -> Array:
    """Clear the last bits of each float, which rounds it towards 0 and so keeps the order."""
    return (x.view(np.int64) >> bits << bits).view(np.float64)
