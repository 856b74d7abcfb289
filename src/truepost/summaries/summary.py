"""All that a Gaussian regression needs of its rows, in a size that does not grow with them."""

import operator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, cast

import numpy as np
from scipy import linalg

from truepost.arrays import Array, blocks
from truepost.spec import Rows
from truepost.summaries.cross_products import factor_by_cross_products, origin_of
from truepost.summaries.level_sums import LevelSums

_ORIGIN_ROWS = 1000


@dataclass(frozen=True, eq=False)
class Summary:
    """The square R factor of √weights · [1 | Φ − origin | y − origin]. Summaries add.

    Because the first column is constant, R's first row holds the columns' means and the rest is
    the R factor of the centred columns. Measuring from an `origin` among the data keeps the
    digits that a large offset would otherwise take. Any groups add the sums of their `levels`.
    """

    rows: int
    log_weight_sum: float
    origin: Array
    factor: Array
    levels: LevelSums | None = None

    @classmethod
    def of(cls, rows: Rows) -> "Summary":
        """Summarise rows by their cross-products if those keep enough digits, and else by QR."""
        if rows.groups:
            return replace(cls.of(replace(rows, groups=())), levels=LevelSums.of(rows))
        # A summary has a column of ones already, so an intercept need not be multiplied out.
        has_ones = rows.design.shape[1] > 1 and (rows.design[:1, 0] == 1).all()
        has_ones = has_ones and (rows.design[:, 0] == 1).all()
        others = replace(rows, design=rows.design[:, 1:]) if has_ones else rows
        if quick := factor_by_cross_products(others):
            summary = cls(len(rows), _log_sum(others), *quick)
            return summary.with_intercept() if has_ones else summary
        width = rows.design.shape[1] + rows.response.shape[1]
        # A block shorter than a few R factors would cost more to merge than to factorise.
        parts = blocks(len(rows), min(width, 250_000 // width))
        return reduce(operator.add, (cls.by_qr(rows[part]) for part in parts))

    @classmethod
    def by_qr(cls, rows: Rows) -> "Summary":
        """Summarise rows by one QR factorisation of them all."""
        # Some rows place the origin as well as all, unless a few others could outweigh them.
        some = rows if rows.weighted else rows[:: max(len(rows) // _ORIGIN_ROWS, 1)]
        origin = origin_of(np.hstack([some.design, some.response]), some.weights)
        table = np.empty((len(rows), 1 + len(origin)), order="F")  # as LAPACK reads it
        table[:, 0], size = 1, rows.design.shape[1]
        np.subtract(rows.design, origin[:size], out=table[:, 1 : 1 + size])
        np.subtract(rows.response, origin[size:], out=table[:, 1 + size :])
        if rows.weighted:
            table *= np.sqrt(rows.weights)[:, None]
        return cls(len(rows), _log_sum(rows), origin, _triangle(table))

    def __add__(self, other: "Summary") -> "Summary":
        origin = max(self, other, key=lambda each: each.total_weight).origin
        factor = _triangle(np.vstack([each.measured_from(origin).factor for each in (self, other)]))
        levels = self.levels + other.levels if self.levels and other.levels else None
        rows, log_weight_sum = self.rows + other.rows, self.log_weight_sum + other.log_weight_sum
        total = Summary(rows, log_weight_sum, origin, factor, levels)
        return total.measured_from(total.means)  # The origin of a part of one row is that row.

    @property
    def total_weight(self) -> float:
        return float(self.factor[0, 0] ** 2)

    @property
    def means(self) -> Array:
        """The weighted means of [Φ | y]."""
        return self.origin + self.factor[0, 1:] / (self.factor[0, 0] or 1.0)

    @property
    def centred(self) -> Array:
        """A matrix with the cross-products of the centred [Φ | y]."""
        return self.factor[1:, 1:]

    @property
    def raw(self) -> Array:
        """A matrix with the cross-products of [Φ | y]."""
        return self.measured_from(np.zeros_like(self.origin)).factor[:, 1:]

    def with_groups(self, centred: bool) -> Array:
        """The groups' cross-products ZᵀW[Φ | y], with those columns centred or as they are."""
        assert self.levels is not None
        shift = self.levels.origin
        if centred:
            shift = (shift - self.origin) - self.factor[0, 1:] / (self.factor[0, 0] or 1.0)
        return self.levels.ordinary[:, 1:] + np.outer(self.levels.ordinary[:, 0], shift)

    def with_intercept(self) -> "Summary":
        """The summary as it would be if Φ had begun with a column of ones."""
        factor = np.insert(np.insert(self.factor, 1, 0, axis=0), 1, 0, axis=1)
        return replace(self, origin=np.append(1.0, self.origin), factor=factor)

    def measured_from(self, origin: Array) -> "Summary":
        factor = self.factor.copy()
        factor[0, 1:] += factor[0, 0] * (self.origin - origin)
        return replace(self, origin=origin, factor=factor)


def _log_sum(rows: Rows) -> float:
    return float(np.log(rows.weights).sum()) if rows.weighted else 0.0


def _triangle(table: Array) -> Array:
    """The R factor, with rows of zeros added to make it square. It overwrites `table`."""
    _, factor = cast(Any, linalg.qr(table, overwrite_a=True, mode="raw", check_finite=False))
    return np.pad(factor, ((0, table.shape[1] - len(factor)), (0, 0)))
