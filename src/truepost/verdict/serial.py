"""Residuals in time: their autocorrelation, and the ar term that would describe it."""

from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np
import pandas as pd

from truepost.arrays import Array
from truepost.spec import SeriesRows

# A column is taken for a time if chance puts its neighbours' correlation this many sds from 0.
_CLEAR = 3.0
# In a wide table only the first columns are tried, since each try sorts the rows.
_MOST_TRIED = 10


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


def likeliest_term(
    z: Array, times: Mapping[str, Array], ids: Mapping[str, np.ndarray]
) -> str | None:
    """Write the ar term under which neighbouring residuals are most clearly alike, if any is.

    `times` and `ids` hold the columns to try, by their names in a formula.
    """
    best, clearest = None, _CLEAR
    splits: Sequence[str | None] = [None, *list(ids)[:_MOST_TRIED]]
    for time, by in product(list(times)[:_MOST_TRIED], splits):
        codes = pd.factorize(ids[by])[0] if by else np.zeros(len(z), dtype=np.intp)
        series = SeriesRows(codes, (), times[time])
        if not series.repeats.any():
            (r,), (pairs,) = autocorrelations(z, series, 1)
            if r * np.sqrt(pairs) > clearest:
                best, clearest = f"ar({time}{f', by={by}' if by else ''})", r * np.sqrt(pairs)
    return best
