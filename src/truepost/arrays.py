"""The array type that every layer shares, and a few operations on arrays that several need."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[np.float64]
type Matrix = Any  # an `Array`, or a SciPy sparse array

EPSILON = float(np.finfo(np.float64).eps)
_BLOCK_VALUES = 1_000_000


def blocks(rows: int, values_per_row: int) -> Iterator[slice]:
    """Cover `rows` with slices of about a million values each. No rows give one empty slice."""
    step = max(1, _BLOCK_VALUES // max(1, values_per_row))
    return (slice(start, start + step) for start in range(0, max(1, rows), step))


def spread_out(count: int, most: int) -> np.ndarray:
    """The positions of all of `count` rows, or of a random `most` that are the same every time."""
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, most, replace=False))


def kinds_of(keys: Array) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct rows of a matrix. Give each row's number, and a row of each number."""
    import pandas as pd

    kinds, count = np.zeros(len(keys), dtype=np.intp), min(len(keys), 1)
    for column in keys.T:  # Hashing takes time in proportion to the rows, and sorting does not.
        codes, distinct = pd.factorize(column, use_na_sentinel=False)
        if count > 1:
            codes, distinct = pd.factorize(kinds * len(distinct) + codes)
        kinds, count = codes, len(distinct)
    examples = np.empty(count, dtype=np.intp)
    examples[kinds] = np.arange(len(keys))
    return kinds, examples


def dense(matrix: Matrix) -> Array:
    """The matrix as a NumPy array, whether it is one already or is sparse."""
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def summing(rows: np.ndarray, size: int) -> Matrix:
    """The sparse matrix that adds entry i of a vector into row `rows[i]` of `size` rows."""
    from scipy import sparse  # `truepost --help` reads this module, and need not wait for SciPy.

    places = rows, np.arange(len(rows))
    return sparse.csr_array((np.ones(len(rows)), places), shape=(size, len(rows)))


def lower_root(root: Array) -> Array:
    """The Cholesky factor of root·rootᵀ, without the digits that forming that would lose.

    Rounding can flip the signs that QR gives, so they are set to make the diagonal positive.
    """
    lower = np.linalg.qr(root.mT, mode="r").mT
    return lower * np.where(np.diagonal(lower, 0, -2, -1) < 0, -1.0, 1.0)[..., None, :]
