"""The quick way to a summary: one pass for the cross-products, and their Cholesky factor.

Cross-products square the condition number, where QR does not. So the factor is used only if its
own measured condition says that few digits were lost. Two things need not count against it, and
a pilot fit to a few rows takes them out first: the columns' offsets, and a close fit of y.
"""

import numpy as np

from truepost.arrays import Array
from truepost.spec import Rows

# The largest condition number of the columns, scaled to length 1. Squared, and with the rounding
# of long sums, it leaves ten digits.
LARGEST_CONDITION = 100.0
# A table shorter than this takes no time by QR, or has too few rows a column to gain much.
_FEWEST_ROWS, _FEWEST_ROWS_A_COLUMN = 10_000, 20
# A block stays in the processor's cache between being shifted and being multiplied.
_BLOCK_VALUES, _SHORTEST_BLOCK = 200_000, 5000
# A pilot has about so many rows, which may overstate the condition by this factor.
_PILOT_ROWS, _PILOT_MARGIN = 300, 5


def origin_of(columns: Array, weights: Array) -> Array:
    """Give the columns' weighted means. Starting from a row makes a constant column's exact."""
    if not len(columns):
        return np.zeros(columns.shape[1])
    return columns[0] + np.average(columns - columns[0], axis=0, weights=weights)


@np.errstate(all="ignore")
def factor_by_cross_products(rows: Rows) -> tuple[Array, Array] | None:
    """Give the origin and R factor of a `Summary`, or None where QR should be used."""
    size = rows.design.shape[1]
    if len(rows) < max(_FEWEST_ROWS, _FEWEST_ROWS_A_COLUMN * size):
        return None
    few = rows[:: len(rows) // max(_PILOT_ROWS, 2 * size)]
    origin = origin_of(np.hstack([few.design, few.response]), few.weights)
    x, y = few.design - origin[:size], few.response - origin[size:]
    sds, slopes = x.std(axis=0), np.zeros((size, y.shape[1]))
    # A few rows cannot judge a column that is mostly 0, such as a rare level's.
    judged = x[:, (np.count_nonzero(few.design, axis=0) > len(x) / 2) & (sds > 0)]
    if not np.isfinite(sds).all() or not _is_sound(judged.T @ judged, _PILOT_MARGIN):
        return None
    slopes[sds > 0] = np.linalg.lstsq((x / sds)[:, sds > 0], y)[0] / sds[sds > 0, None]
    slopes *= (y - x @ slopes).std(axis=0) < y.std(axis=0) / 10
    if (np.abs(origin[:size]) < sds / 3).all():  # Columns so near 0 need no shift, and so no copy.
        origin = np.append(np.zeros(size), origin[size:] - origin[:size] @ slopes)
    products = _cross_products(rows, origin, slopes)

    # A constant column, such as the intercept, has become 0. So have squares that underflowed.
    norms, columns = np.sqrt(np.diag(products)), [*rows.design.T, *rows.response.T]
    varying, factor = np.ix_(norms != 0, norms != 0), np.zeros_like(products)
    is_lost = any((columns[j] != origin[j]).any() for j in np.flatnonzero(norms[1:] < 1e-120))
    if is_lost or not _is_sound(products[varying]):
        return None
    factor[varying] = np.linalg.cholesky(products[varying]).T
    factor[:, 1 + size :] += factor[:, 1 : 1 + size] @ slopes
    return origin, factor


def _is_sound(products: Array, margin: float = 1.0) -> bool:
    """Tell whether columns with these cross-products have a condition within the limit."""
    norms = np.sqrt(np.diag(products))
    if not np.isfinite(cosines := products / norms / norms[:, None]).all():
        return False
    values = np.linalg.eigvalsh(cosines)
    return bool((values[:1] * (margin * LARGEST_CONDITION) ** 2 >= values[-1:]).all())


def _cross_products(rows: Rows, origin: Array, slopes: Array) -> Array:
    """Sum the cross-products of √weights · [1 | x | y − origin − x @ slopes]. x is Φ − origin."""
    size, outputs = slopes.shape
    step = min(max(_BLOCK_VALUES // size, _SHORTEST_BLOCK), len(rows))
    buffer = np.empty_like(rows.design[:step])
    # Where rows are contiguous, an origin for each lets NumPy subtract it in one long loop.
    shift = np.tile(origin[:size], (step if buffer.flags.c_contiguous else 1, 1))
    copied, sloped = rows.weighted or shift.any(), slopes.any()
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
        if sloped:
            edge[1:] -= (x @ slopes).T
        if rows.weighted:
            edge[0] = np.sqrt(rows.weights[part])
            edge[1:] *= edge[0]
            x *= edge[0, :, None]
        inner += x.T @ x
        mixed += _times(edge, x)
        outer += _times(edge, edge.T)
    order = [size, *range(size), *range(size + 1, size + 1 + outputs)]
    return np.block([[inner, mixed.T], [mixed, outer]])[np.ix_(order, order)]


def _times(few: Array, x: Array) -> Array:
    """Work out few @ x. For a row or two, a matrix product spends longest on packing x."""
    return few @ x if len(few) > 2 else np.array([row @ x for row in few])
