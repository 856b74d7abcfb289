"""Residuals and their gradient to about 32 digits, with each number as the sum of two floats.

The rounding error of a sum or a product of floats is itself a float, and a few more operations
find it exactly (Dekker, 1971). NumPy's long double would not do: on some machines it is a float.
"""

from fractions import Fraction

import numpy as np

from truepost.arrays import Array, blocks
from truepost.spec import Rows

type Pair = tuple[Array, Array]

# So that a block and its temporaries stay in the processor's cache.
_TEMPORARIES = 30


def gradient_and_squares(w: Array, rows: Rows) -> np.ndarray:
    """Work out ΦᵀWr and rᵀWr for (M, outputs) weights, where r = y − Φw and W weights the rows.

    They are stacked as an (M + 1, outputs) array of Fractions, so that the results for parts of a
    table add up without rounding.
    """
    total = np.zeros((len(w) + 1, w.shape[1]), dtype=object)
    exact = np.vectorize(Fraction, otypes=[object])
    for part in blocks(len(rows), min(_TEMPORARIES * len(w), 1000)):
        block = rows[part]
        design = np.ascontiguousarray(block.design.T)
        for k in range(w.shape[1]):
            fitted = _total(_product(design, w[:, k, None]))
            high, low = _sum(block.response[:, k], -fitted[0])
            residual = _sum(high, low - fitted[1])
            weighted = _times(residual, block.weights)
            high, low = _times(weighted, design)
            total[:-1, k] += sum(map(exact, _total((high.T, low.T))))
            total[-1, k] += Fraction(float(weighted[0] @ residual[0]))
    return total


def _sum(a: Array, b: Array) -> Pair:
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def _halves(a: Array) -> Pair:
    """Split each float into two of 26 bits, so that products of halves are exact."""
    shifted = (2.0**27 + 1) * a
    high = shifted - (shifted - a)
    return high, a - high


def _product(a: Array, b: Array) -> Pair:
    (a1, a2), (b1, b2), product = _halves(a), _halves(b), a * b
    return product, ((a1 * b1 - product) + a1 * b2 + a2 * b1) + a2 * b2


def _times(a: Pair, b: Array) -> Pair:
    high, low = _product(a[0], b)
    return high, low + a[1] * b


def _total(terms: Pair) -> Pair:
    """The sum along the first axis, by adding its two halves until one row is left."""
    high, low = terms[0], terms[1].sum(axis=0)
    while len(high) > 1:
        half = len(high) // 2
        sums, errors = _sum(high[:half], high[half : 2 * half])
        high, low = np.concatenate([sums, high[2 * half :]]), low + errors.sum(axis=0)
    return high.sum(axis=0), low
