"""Whether a new row combines its predictors as the fitted rows did, from their summary alone.

With S the centred cross-products of the n fitted rows, a row's leverage is

    h = 1/n + (φ − φ̄)ᵀ S⁻¹ (φ − φ̄).

No fitted row, and no average of fitted rows, has h > 1. Below that, a rare level or the end of a
polynomial has a high leverage without being new. So each group of columns that read the same
predictors is allowed the leverage h_g that it has alone, and a row is flagged if

    h > min(1, 1/n + Σ h_g + c·r),

where c is the 99.9% point of h − 1/n for a new row when the q columns are jointly Gaussian:
q(n + 1) / (n(n − q)) times that of F(q, n − q), as for Hotelling's T². A level with its own
slope has only its own rows to go by, so r is n over the rows of that level, and otherwise 1.

A latent term's columns are left out, since they can give every new row a leverage above 1.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, special

from truepost.arrays import EPSILON, Array, blocks
from truepost.summaries.summary import Summary

_COVERAGE = 0.999
_ROUNDING = 1e-4  # the only row of a level has h = 1 exactly


@dataclass(frozen=True, eq=False)
class Hull:
    """The region that the fitted rows fill, as their leverages describe it.

    `factor` is the R factor of S, and `groups` pairs each group's columns with their own.
    """

    rows: int
    columns: list[int]
    means: Array
    factor: Array
    groups: tuple[tuple[list[int], Array], ...]
    crossed: tuple[tuple[list[int], Array], ...]  # the categories whose levels have own slopes
    allowance: float

    @classmethod
    def of(
        cls, summary: Summary, sources: Sequence[frozenset[str]], categories: Collection[str]
    ) -> Self:
        """Make it. `sources` names each design column's predictors, or none to leave it out."""
        size, n = len(sources), summary.rows
        mean_weight = summary.total_weight / n if n else 1.0
        centred, raw = (r[:, :size] / np.sqrt(mean_weight) for r in (summary.centred, summary.raw))
        # A direction in which the rows never vary gets a width just above rounding, so that any
        # step along it has an enormous leverage.
        floor = 1e-9 * np.linalg.norm(centred, axis=0) + 1e3 * EPSILON * np.linalg.norm(raw, axis=0)
        floor = np.where(floor > 0, floor, 1e-100)

        def factor(columns: list[int]) -> Array:
            return np.linalg.qr(np.vstack([centred[:, columns], np.diag(floor[columns])]), mode="r")

        members = defaultdict(list)
        for column, source in enumerate(sources):
            members[source].append(column)
        groups = {source: (at, factor(at)) for source, at in members.items() if source}
        mixed = {name for source in groups if source.difference(categories) for name in source}
        sloped = mixed.intersection(categories)
        crossed = tuple(group for source, group in groups.items() if source <= sloped)
        used = [column for column, source in enumerate(sources) if source]
        q = len(used)
        allowance = np.inf
        if 0 < q < n:
            allowance = q * (n + 1) / (n * (n - q)) * special.fdtri(q, n - q, _COVERAGE)
        means, every = summary.means[:size], (*groups.values(),)
        return cls(n, used, means, factor(used), every, crossed, float(allowance))

    def excludes(self, design: Array) -> NDArray[np.bool_]:
        """Say whether each row of a design lies outside. A row that holds NaN does not."""
        if not self.rows:
            return ~np.isnan(design).any(axis=1)
        parts = blocks(len(design), len(self.means))
        return np.concatenate([self._excludes(design[part] - self.means) for part in parts])

    def _excludes(self, offsets: Array) -> NDArray[np.bool_]:
        alone, of_level = (
            sum(_distance(factor, offsets[:, columns]) for columns, factor in groups)
            for groups in (self.groups, self.crossed)
        )
        rarity = 1 + self.rows * of_level
        limit = np.minimum(1 - 1 / self.rows + _ROUNDING, alone + self.allowance * rarity)
        return _distance(self.factor, offsets[:, self.columns]) > limit


def _distance(factor: Array, offsets: Array) -> Array:
    whitened = linalg.solve_triangular(factor, offsets.T, trans=1, check_finite=False)
    return np.einsum("ij,ij->j", whitened, whitened)
