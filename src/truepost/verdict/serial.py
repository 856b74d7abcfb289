"""Residuals in time: their autocorrelation, and the ar term that would describe it."""

from collections.abc import Mapping
from itertools import product

import numpy as np
import pandas as pd

from truepost.arrays import Array
from truepost.spec import SeriesRows
from truepost.verdict.adequacy import Order

# Along fewer pairs of rows, a column might rise or fall all the way by chance.
_FEWEST_PAIRS = 8


def autocorrelations(z: Array, series: SeriesRows, lags: int) -> tuple[Array, Array]:
    """Give the correlation about 0 of residuals that are 1 to `lags` rows apart in one series.

    The second result counts the pairs behind each. A NaN in `z` is in no pair.
    """
    found, other = np.full((2, lags), np.nan), np.arange(len(z))
    for lag in range(lags):
        other = np.where(other < 0, -1, series.before[other])
        pairs = np.array([z, z[other]])[:, (other >= 0) & ~np.isnan(z + z[other])]
        if size := np.square(pairs).sum():
            found[:, lag] = 2 * pairs[0] @ pairs[1] / size, pairs.shape[1]
    return found[0], found[1]


def series_in(
    order: Order, times: Mapping[str, Array], ids: Mapping[str, np.ndarray]
) -> tuple[str, str | None] | None:
    """Name the time, and any ids, of an ar term whose neighbours are those of this `order`.

    The order must then pass through each series in one run, along which time goes one way.
    """
    for by, (time, values) in product([None, *ids], times.items()):
        codes = pd.factorize(ids[by])[0] if by else np.zeros(len(values), dtype=np.intp)
        same = codes[order.before] == codes[order.after]
        moves = np.sign(values[order.after] - values[order.before])[same]
        if abs(moves.sum()) == len(codes) - (codes.max() + 1) >= _FEWEST_PAIRS:
            return time, by
    return None
