"""Small stand-ins for a long column, which add: one keeps its moments, one its order.

Neither approximates. They give what the whole column would, up to rounding.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from truepost.arrays import Array

_SIGN = np.uint64(1 << 63)


@dataclass(frozen=True, eq=False)
class Moments:
    """The Gauss rule of the column (Golub and Welsch, 1969), with points at origin + offsets.

    Its `size` weighted points give the column's sum of any polynomial of degree below 2·size.
    Sums of powers would hold the same, but lose every digit at a high degree.
    """

    size: int
    count: int
    origin: float
    offsets: Array
    weights: Array

    @classmethod
    def of(cls, x: Array, size: int) -> "Moments":
        values, counts = np.unique(x, return_counts=True)
        origin = float(values[len(values) // 2])
        return cls(size, len(x), origin, values - origin, counts.astype(float))._thinned()

    def __add__(self, other: Self) -> "Moments":
        offsets = np.append(self.offsets, other.offsets + (other.origin - self.origin))
        offsets, which = np.unique(offsets, return_inverse=True)
        weights = np.bincount(which, np.append(self.weights, other.weights))
        return Moments(
            self.size, self.count + other.count, self.origin, offsets, weights
        )._thinned()

    def recurrence(self, steps: int) -> tuple[Array, Array]:
        """The a and b of bₖ pₖ₊₁ = (offset - aₖ) pₖ - bₖ₋₁ pₖ₋₁, for orthonormal p, by Lanczos.

        a₀ is the mean offset, and b₀ the root mean square about it. It ends early where b is 0.
        """
        unit = np.abs(self.offsets).max() or 1.0  # keeps the squares in range
        z, basis = self.offsets / unit, np.empty((steps + 1, len(self.offsets)))
        basis[0] = np.sqrt(self.weights / self.weights.sum())
        a, b = [], []
        for k in range(steps):
            following = z * basis[k]
            a.append(following @ basis[k])
            for _ in range(2):  # Once would leave rounding errors to grow.
                following -= (basis[: k + 1] @ following) @ basis[: k + 1]
            b.append(np.linalg.norm(following))
            if not b[-1]:
                break
            basis[k + 1] = following / b[-1]
        return unit * np.array(a), unit * np.array(b)

    def _thinned(self) -> "Moments":
        if len(self.offsets) <= self.size:
            return self
        a, b = self.recurrence(self.size)
        offsets, vectors = np.linalg.eigh(np.diag(a) + np.diag(b[:-1], -1))
        return Moments(self.size, self.count, self.origin, offsets, self.count * vectors[0] ** 2)


@dataclass(frozen=True, eq=False)
class Histogram:
    """Counts of floats by their leading bits, in order, with as many bits as `most` bins allow.

    With no bits `dropped`, each bin is one value.
    """

    most: int
    dropped: int
    bins: NDArray[np.uint64]
    counts: NDArray[np.int64]

    @classmethod
    def of(cls, x: Array, most: int) -> "Histogram":
        return cls(most, 0, *np.unique(_keys(x), return_counts=True))._coarsened()

    def __add__(self, other: Self) -> "Histogram":
        dropped = max(self.dropped, other.dropped)
        bins = np.concatenate([h.bins >> np.uint64(dropped - h.dropped) for h in (self, other)])
        order = np.argsort(bins, kind="stable")
        counts = np.append(self.counts, other.counts)[order]
        return Histogram(self.most, dropped, bins[order], counts)._coarsened()

    @property
    def values(self) -> Array:
        assert not self.dropped
        return np.where(self.bins & _SIGN, self.bins ^ _SIGN, ~self.bins).view(np.float64)

    def holds(self, x: Array) -> NDArray[np.bool_]:
        return np.isin(_keys(x) >> np.uint64(self.dropped), self.bins)

    def around(self, ranks: NDArray[np.int64]) -> tuple["Histogram", NDArray[np.int64]]:
        """Only the bins that hold the values of these ranks, and the ranks within those bins."""
        ends = np.cumsum(self.counts)
        at = np.searchsorted(ends, ranks, side="right")
        kept, which = np.unique(at, return_inverse=True)
        narrowed = Histogram(self.most, self.dropped, self.bins[kept], self.counts[kept])
        return narrowed, ranks - ends[at] + np.cumsum(narrowed.counts)[which]

    def at(self, ranks: NDArray[np.int64]) -> Array:
        return self.values[np.searchsorted(np.cumsum(self.counts), ranks, side="right")]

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
    return np.where(bits & _SIGN, ~bits, bits | _SIGN)
