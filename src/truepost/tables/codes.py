"""Numbers such as -999, which a table may use for "missing" without saying so."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from truepost.arrays import Array

_FEWEST_OTHERS = 5  # different values, since fewer may be the settings of an experiment
_FAR_ALONE = 5  # times the range of the others, for a value that occurs only once


def likely_codes(
    table: pd.DataFrame, ranges: Mapping[Any, tuple[float, float]] | None = None
) -> Iterator[str]:
    """A warning wherever a column's least or greatest value looks like a code and stands apart.

    `ranges` gives those two values, for any column in which they are already known.
    """
    for name, column in table.items():
        if column.dtype.kind not in "fiu" or column.empty:
            continue
        values = column.to_numpy(dtype=float)
        for value in (ranges or {}).get(name) or (values.min(), values.max()):
            if _looks_like_code(value) and _stands_apart(value, values):
                yield (
                    f"{name} is exactly {value:g} in {(values == value).sum():,} of "
                    f"{len(values):,} rows, far from its other values, and was fitted as given. If "
                    f"that means missing, give --missing {value:g}, or use NaN in Python."
                )


def _looks_like_code(value: float) -> bool:
    """All nines, as 99 and -9.99 are; a run such as 7777; or a round negative, as -1 and -200."""
    spelt = re.fullmatch(r"-?9[9.]*9|-?([78])\1{2,}|-[1-9]0*", f"{value:g}")
    return bool(spelt) and np.float32(f"{value:g}") == np.float32(value)


def _stands_apart(value: float, values: Array) -> bool:
    others, is_repeated = np.unique(values[values != value]), (values == value).sum() > 1
    if len(others) < _FEWEST_OTHERS:
        return False
    gap, reach = np.abs(others - value).min(), others[-1] - others[0]
    if is_repeated and value < 0 <= others[0]:  # Being the only negative value is a sign too.
        reach = np.subtract(*np.quantile(others, [0.75, 0.25]))
    return gap > reach * (1 if is_repeated else _FAR_ALONE)
