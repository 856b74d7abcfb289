"""The quick way to a summary: one pass for the cross-products, and their Cholesky factor.

Cross-products square the condition number, where QR does not. So the factor is used only if its
own measured condition says that few digits were lost. Measuring the columns from an origin among
the data keeps an offset from counting against them.
"""

import numpy as np
from scipy.linalg import blas

from truepost.arrays import Array
from truepost.spec import Rows

# Of the columns scaled to length 1. Squared, it leaves eleven digits.
LARGEST_CONDITION = 300.0
# A table shorter than this takes no time by QR, or has too few rows a column to gain much.
_FEWEST_ROWS, _FEWEST_ROWS_A_COLUMN = 10_000, 20
# A block stays in the processor's cache between being shifted and being multiplied.
_BLOCK_VALUES, _SHORTEST_BLOCK = 40_000, 500
_ORIGIN_ROWS = 500
_NARROW = 24


def factor_by_cross_products(rows: Rows) -> tuple[Array, Array] | None:
    """The origin and R factor of a `Summary`, or None where QR should be used."""
    width = rows.design.shape[1] + rows.response.shape[1]
    if len(rows) < max(_FEWEST_ROWS, _FEWEST_ROWS_A_COLUMN * width):
        return None
    with np.errstate(all="ignore"):
        some, size = rows[:: len(rows) // _ORIGIN_ROWS], rows.design.shape[1]
        origin = origin_of(some)
        if (np.abs(origin[:size]) < some.design.std(axis=0) / 3).all():
            origin[:size] = 0  # Φ is as good as centred, which saves shifting it.
        products = _cross_products(rows, origin)
    if not np.isfinite(products).all():
        return None

    # A constant column, such as the intercept, has become 0. So have squares that underflowed.
    norms = np.sqrt(np.diag(products))
    columns = [*rows.design.T, *rows.response.T]
    if any((columns[j] != origin[j]).any() for j in np.flatnonzero(norms[1:] < 1e-120)):
        return None
    varying = np.flatnonzero(norms)
    cells, norms = np.ix_(varying, varying), norms[varying]
    cosines = products[cells] / norms / norms[:, None]
    smallest, *_, largest = np.linalg.eigvalsh(cosines).repeat(2)
    if smallest * LARGEST_CONDITION**2 < largest:
        return None
    factor = np.zeros_like(products)
    factor[cells] = np.linalg.cholesky(cosines).T * norms
    return origin, factor


def origin_of(rows: Rows) -> Array:
    """The weighted mean of [Φ | y]. Starting from a row makes that of a constant column exact."""
    columns = np.hstack([rows.design, rows.response])
    return columns[0] + np.average(columns - columns[0], axis=0, weights=rows.weights)


def _cross_products(rows: Rows, origin: Array) -> Array:
    """Of √weights · [1 | Φ − origin | y − origin]."""
    size, outputs = rows.design.shape[1], rows.response.shape[1]
    step = min(max(_BLOCK_VALUES // size, _SHORTEST_BLOCK), len(rows))
    # An origin laid out like a block lets NumPy subtract it in one loop, not one for each row.
    shift, buffer = np.empty_like(rows.design[:step]), np.empty_like(rows.design[:step])
    shift[:] = origin[:size]
    copied = rows.weighted or shift.any()
    edges = np.ones((1 + outputs, step))  # the column of ones, and y
    inner, mixed = np.zeros((size, size)), np.zeros((1 + outputs, size))
    outer = np.zeros((1 + outputs, 1 + outputs))
    for start in range(0, len(rows), step):
        part = slice(start, start + step)
        x = rows.design[part]
        if copied:
            x = np.subtract(x, shift[: len(x)], out=buffer[: len(x)])
        edge = edges[:, : len(x)]
        np.subtract(rows.response[part].T, origin[size:, None], out=edge[1:])
        if rows.weighted:
            edge[0] = np.sqrt(rows.weights[part])
            edge[1:] *= edge[0]
            x *= edge[0, :, None]
        inner += _square(x)
        mixed += edge @ x
        outer += _square(edge.T)
    order = [size, *range(size), *range(size + 1, size + 1 + outputs)]
    return np.block([[inner, mixed.T], [mixed, outer]])[np.ix_(order, order)]


def _square(x: Array) -> Array:
    """xᵀx. NumPy would compute half of it, by a routine that is slower on so few columns."""
    if x.shape[1] > _NARROW:
        return x.T @ x
    if x.flags.f_contiguous:
        return blas.dgemm(1.0, x, x, trans_a=True)  # type: ignore[attr-defined]
    return blas.dgemm(1.0, x.T, x.T, trans_b=True)  # type: ignore[attr-defined]
