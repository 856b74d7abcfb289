"""Stand-ins for a column, which add over its parts: for its range, levels, moments and order.

A sketch of one part leaves nothing out, and adding keeps it small. None approximates: each gives
what the whole column would, up to rounding.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truepost.arrays import Array
from truepost.tables.parts import stacked

_SIGN = np.uint64(1 << 63)


@dataclass(frozen=True)
class Span:
    """The least and the greatest value. With no values, `low` is above `high`."""

    low: float = np.inf
    high: float = -np.inf

    @classmethod
    def of(cls, x: Array) -> Self:
        return cls(float(x.min(initial=np.inf)), float(x.max(initial=-np.inf)))

    def __add__(self, other: Self) -> "Span":
        return Span(min(self.low, other.low), max(self.high, other.high))


@dataclass(frozen=True, eq=False)
class Distinct:
    """The different values, each indexed by its first row. A sum keeps no more than `most`."""

    most: int
    values: pd.Series
    is_whole: bool = True

    @classmethod
    def of(cls, x: pd.Series, most: int) -> Self:
        return cls(most, x.drop_duplicates())

    def __add__(self, later: Self) -> "Distinct":
        both = stacked([each.values.to_frame("x") for each in (self, later)])
        values = both.iloc[:, 0].drop_duplicates()
        is_whole = self.is_whole and later.is_whole and len(values) <= self.most
        return Distinct(self.most, values.iloc[: self.most], is_whole)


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
        """With n - 1, as in R."""
        spread = np.ptp(self.offsets)  # dividing by it keeps the squares in range
        z = self.offsets - self.offsets[0]
        z /= spread
        z -= self._total(z) / self.count
        return float(spread * np.sqrt(self._total(np.square(z, out=z)) / (self.count - 1)))

    def _total(self, values: Array) -> float:
        # With a point for each row every weight is 1, and the product would only cost time.
        return np.sum(values if len(values) == self.count else values * self.weights)


def _gauss_rule(x: Array, weights: Array, size: int) -> tuple[Array, Array]:
    """The eigenvalues of the Jacobi matrix, which Lanczos's method gives, and their weights."""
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
    """Counts of floats by their leading bits, in order, with as many bits as `most` bins allow.

    With no bits `dropped`, each bin is one value. That of one part has a bin for each row.
    """

    most: int
    dropped: int
    bins: NDArray[np.uint64]
    counts: NDArray[np.int64]

    @classmethod
    def of(cls, x: Array, most: int) -> "Histogram":
        keys = _keys(x)
        keys.sort()
        return cls(most, 0, keys, np.broadcast_to(np.int64(1), len(keys)))

    def __add__(self, other: Self) -> "Histogram":
        dropped = max(self.dropped, other.dropped)
        bins = np.concatenate([h.bins >> np.uint64(dropped - h.dropped) for h in (self, other)])
        order = np.argsort(bins, kind="stable")
        counts = np.append(self.counts, other.counts)[order]
        return Histogram(self.most, dropped, bins[order], counts)._coarsened()

    @property
    def distinct(self) -> Array:
        assert not self.dropped
        return _floats(np.unique(self.bins))

    def among(self, x: Array) -> Array:
        """Those of x that fall in these bins."""
        return x[np.isin(_keys(x) >> np.uint64(self.dropped), self.bins)]

    def around(self, ranks: NDArray[np.int64]) -> tuple["Histogram", NDArray[np.int64]]:
        """Only the bins that hold the values of these ranks, and the ranks within those bins."""
        ends = np.cumsum(self.counts)
        at = np.searchsorted(ends, ranks, side="right")
        kept, which = np.unique(at, return_inverse=True)
        narrowed = Histogram(self.most, self.dropped, self.bins[kept], self.counts[kept])
        return narrowed, ranks - ends[at] + np.cumsum(narrowed.counts)[which]

    def at(self, ranks: NDArray[np.int64]) -> Array:
        assert not self.dropped
        return _floats(self.bins[np.searchsorted(np.cumsum(self.counts), ranks, side="right")])

    def _coarsened(self) -> "Histogram":
        if not len(self.bins):
            return self
        # Neighbours stay apart for as long as the bits in which they differ are not all dropped.
        differences, bits = self.bins[1:] ^ self.bins[:-1], 0
        while np.count_nonzero(differences >> np.uint64(bits)) >= self.most:
            bits += 1
        starts = np.append(0, np.flatnonzero(differences >> np.uint64(bits)) + 1)
        bins, counts = self.bins[starts] >> np.uint64(bits), np.add.reduceat(self.counts, starts)
        return Histogram(self.most, self.dropped + bits, bins, counts)


def _keys(x: Array) -> NDArray[np.uint64]:
    """Whole numbers in the order of the floats. Adding 0 turns -0 into 0."""
    bits = (x + 0.0).view(np.uint64)
    negative = (x < 0).astype(np.uint64)
    bits ^= -negative | _SIGN  # all the bits of a negative number, and only the sign of another
    return bits


def _floats(keys: NDArray[np.uint64]) -> Array:
    return np.where(keys & _SIGN, keys ^ _SIGN, ~keys).view(np.float64)
