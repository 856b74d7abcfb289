"""Numbers such as -999, which a table may use for "missing" without saying so.

Such a code would wreck a fit, and only the user knows whether it is one. So a number is refused if
it is spelt like a code and stands apart from the rest of its column, unless the frame lists it in
`attrs["real"]`, as the option --real does.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from truepost.arrays import Array
from truepost.wording import counted, listed

_SPELLINGS = [
    *("9" * whole + "." + "9" * decimals for whole in range(1, 11) for decimals in range(4)),
    *("9" * nines + last for nines in range(1, 6) for last in "78"),
    *(digit * count for digit in "78" for count in range(3, 9)),
    *("999.25", "32767", "32768", "65535", "1e20", "1e30"),
]
_EXACT = {sign * float(text) for text in _SPELLINGS for sign in (1, -1)} - {9}
# Single precision holds -9.99 as another number. It cannot tell 99999.999 from a round one.
_CODES = {float(np.float32(code)): code for code in _EXACT if float(str(np.float32(code))) == code}
_CODES |= {code: code for code in _EXACT}
# These are codes far less often, so only a column's least value is suspected of being one.
_ROUND = {-digit * 10.0**power for digit in range(1, 10) for power in range(7)}

_KEPT = 12  # different values at each end of a column: room for its codes and a few others
_FEWEST_OTHERS = 5
_FAR = 5  # times the range of the other values


@dataclass(frozen=True)
class Tails:
    """A column's least and greatest values, with their counts. Those of its blocks add up."""

    rows: int
    counts: Counter[float]
    real: frozenset[float]

    @classmethod
    def of(cls, column: pd.Series, low: float, high: float) -> Self:
        """Take the ends of a `column` that has no missing value, and runs from `low` to `high`."""
        values = column.to_numpy(dtype=float)
        if low not in _CODES and low not in _ROUND and high not in _CODES:
            # Most columns need no sorting: with ordinary ends, a few values between them will do.
            values = np.append(values[: 2 * _KEPT], [low, high])
        real = np.ravel(column.attrs.get("real", [])).astype(float).tolist()
        return cls(len(column), _ends(*np.unique(values, return_counts=True)), frozenset(real))

    def __add__(self, later: Self) -> "Tails":
        values, counts = np.transpose(sorted((self.counts + later.counts).items()))
        return Tails(self.rows + later.rows, _ends(values, counts), self.real | later.real)

    def codes(self, usual: tuple[float, ...] = ()) -> list[float]:
        """Find the values that look like codes and stand apart from the others.

        `usual` is the range of the rows that were fitted before, if there are any.
        """
        others, suspects = sorted({*self.counts, *usual}), []
        for end in (0, -1):
            while others and others[end] in _CODES and others[end] not in usual:
                suspects.append(others.pop(end))
        if not usual and self.rows - sum(self.counts[v] for v in suspects) < _FEWEST_OTHERS:
            return []
        # A few different values may be the settings of an experiment, however they are spaced.
        is_varied = bool(usual) or len(others) >= _FEWEST_OTHERS
        found = [value for value in suspects if self._stands_apart(value, others, is_varied)]
        is_round = len(others) > _FEWEST_OTHERS and others[0] in _ROUND and others[0] not in usual
        if is_round and self._stands_apart(others[0], others[1:], is_varied=True):
            found.append(others[0])
        return [value for value in found if _CODES.get(value, value) not in self.real]

    def _stands_apart(self, value: float, others: list[float], is_varied: bool) -> bool:
        if len(others) < 2:
            return False
        gap, reach = max(others[0] - value, value - others[-1]), others[-1] - others[0]
        is_repeated = self.counts[value] > 1
        if is_varied and value in _CODES and value < 0 <= others[0] and (is_repeated or value < -9):
            return True  # Nothing else in the column is negative.
        return bool(gap > reach * (1 if is_repeated and is_varied else _FAR))


def _ends(values: Array, counts: np.ndarray) -> Counter[float]:
    kept = np.r_[: min(_KEPT, len(values)), max(len(values) - _KEPT, 0) : len(values)]
    return Counter(dict(zip(values[kept].tolist(), counts[kept].astype(int).tolist(), strict=True)))


def require_no_codes(tails: Mapping[str, Tails], usual: Mapping[str, tuple[float, float]]) -> None:
    """Refuse the likely codes in these columns. `usual` has their ranges in the earlier rows."""
    found = [(name, code) for name in tails for code in tails[name].codes(usual.get(name, ()))]
    if not found:
        return
    spelt = {code: f"{_CODES.get(code, code):.15g}" for _, code in found}
    places = (
        f"{name!r} is exactly {spelt[code]} in {counted(tails[name].counts[code], 'row')}"
        for name, code in found
    )
    missing, real = (" ".join(f"--{o} {v}" for v in spelt.values()) for o in ("missing", "real"))
    raise ValueError(
        f"Column {listed(places)}, far from the other values. If that means missing, give "
        f"{missing}, or use NaN in Python. If it is real, give {real}, or set "
        f"attrs['real'] = [{', '.join(spelt.values())}] on the pandas DataFrame."
    )


def require_no_plain_codes(table: pd.DataFrame, usual: Mapping[str, tuple[float, float]]) -> None:
    """One may well ask for a prediction at -10 or 99, so only the plainest codes are refused."""
    for name in usual if len(table) else ():
        if table[name].dtype.kind in "fiu":
            values = table[name].to_numpy(dtype=float)
            for end in {values.min(), values.max()}:
                if end in _CODES and not -9.5 < end < 999:
                    require_no_codes({name: Tails.of(table[name][values == end], end, end)}, usual)
