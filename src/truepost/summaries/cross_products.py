"""The quick way to a summary: one pass for the cross-products, and their Cholesky factor.

Cross-products square the condition number, where QR does not. So the factor is used only if its
own measured condition says that few digits were lost. Two things need not count against it, and
a pilot fit to a few rows takes them out first: the columns' offsets, and a close fit of y.
"""

from dataclasses import dataclass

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
_PILOT_ROWS = 300
_PILOT_MARGIN = 5  # A few rows overstate the condition.


@np.errstate(all="ignore")
def factor_by_cross_products(rows: Rows) -> tuple[Array, Array] | None:
    """The origin and R factor of a `Summary`, or None where QR should be used."""
    size = rows.design.shape[1]
    if len(rows) < max(_FEWEST_ROWS, _FEWEST_ROWS_A_COLUMN * size):
        return None
    few = rows[:: len(rows) // max(_PILOT_ROWS, 2 * size)]
    if _plainly_collinear(few.design):
        return None
    pilot = _Pilot.of(few)
    products = _cross_products(rows, pilot)
    if not np.isfinite(products).all():
        return None

    # A constant column, such as the intercept, has become 0. So have squares that underflowed.
    norms, columns = np.sqrt(np.diag(products)), [*rows.design.T, *rows.response.T]
    if any((columns[j] != pilot.origin[j]).any() for j in np.flatnonzero(norms[1:] < 1e-120)):
        return None
    varying = np.flatnonzero(norms)
    cells, norms = np.ix_(varying, varying), norms[varying]
    cosines = products[cells] / norms / norms[:, None]
    eigenvalues = np.linalg.eigvalsh(cosines)
    if eigenvalues[0] * LARGEST_CONDITION**2 < eigenvalues[-1]:
        return None
    factor = np.zeros_like(products)
    factor[cells] = np.linalg.cholesky(cosines).T * norms
    factor[:, 1 + size :] += factor[:, 1 : 1 + size] @ pilot.slopes
    return pilot.origin, factor


def origin_of(rows: Rows) -> Array:
    """The weighted mean of [Φ | y]. Starting from a row makes that of a constant column exact."""
    columns = np.hstack([rows.design, rows.response])
    return columns[0] + np.average(columns - columns[0], axis=0, weights=rows.weights)


def _plainly_collinear(few: Array) -> bool:
    """Whether a few rows show that the pass would be wasted.

    They cannot judge a column that is mostly 0, such as a rare level's.
    """
    x = few[:, (np.count_nonzero(few, axis=0) > len(few) / 2) & (np.ptp(few, axis=0) > 0)]
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    if not x.size or not np.isfinite(x).all():
        return False
    eigenvalues = np.linalg.eigvalsh(x.T @ x)
    return eigenvalues[0] * (_PILOT_MARGIN * LARGEST_CONDITION) ** 2 < eigenvalues[-1]


@dataclass(frozen=True, eq=False)
class _Pilot:
    """What a few rows suggest taking out first: an origin of [Φ | y], and (M, outputs) slopes.

    Either is 0 where it would gain little.
    """

    origin: Array
    slopes: Array

    @classmethod
    def of(cls, rows: Rows) -> "_Pilot":
        origin, size = origin_of(rows), rows.design.shape[1]
        x, y = rows.design - origin[:size], rows.response - origin[size:]
        sds, slopes = x.std(axis=0), np.zeros((size, y.shape[1]))
        if np.isfinite(sds).all() and np.isfinite(y).all():
            varies = sds > 0
            slopes[varies] = np.linalg.lstsq(x[:, varies] / sds[varies], y)[0] / sds[varies, None]
            slopes *= (y - x @ slopes).std(axis=0) < y.std(axis=0) / 10
        if (np.abs(origin[:size]) < sds / 3).all():
            origin = np.append(np.zeros(size), origin[size:] - origin[:size] @ slopes)
        return cls(origin, slopes)


def _cross_products(rows: Rows, pilot: _Pilot) -> Array:
    """Sum the cross-products of √weights · [1 | x | y − origin − x @ slopes]. x is Φ − origin."""
    size, outputs = pilot.slopes.shape
    step = min(max(_BLOCK_VALUES // size, _SHORTEST_BLOCK), len(rows))
    buffer = np.empty_like(rows.design[:step])
    # Where rows are contiguous, an origin for each lets NumPy subtract it in one long loop.
    shift = np.tile(pilot.origin[:size], (step if buffer.flags.c_contiguous else 1, 1))
    copied, sloped = rows.weighted or shift.any(), pilot.slopes.any()
    edges = np.ones((1 + outputs, step))  # the column of ones, and y
    inner, mixed = np.zeros((size, size)), np.zeros((1 + outputs, size))
    outer = np.zeros((1 + outputs, 1 + outputs))
    for start in range(0, len(rows), step):
        part = slice(start, start + step)
        x = rows.design[part]
        if copied:
            x = np.subtract(x, shift[: len(x)], out=buffer[: len(x)])
        edge = edges[:, : len(x)]
        np.subtract(rows.response[part].T, pilot.origin[size:, None], out=edge[1:])
        if sloped:
            edge[1:] -= (x @ pilot.slopes).T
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
