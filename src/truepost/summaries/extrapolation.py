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

import numpy as np
from scipy import linalg, special

from truepost.arrays import EPSILON, Array, blocks
from truepost.summaries.summary import Summary

_COVERAGE = 0.999
_ROUNDING = 1e-4  # the only row of a level has h = 1 exactly

type Sources = Sequence[frozenset[str]]


class Hull:
    """The region that the fitted rows fill, as their leverages describe it.

    `sources` names each design column's predictors, or none to leave the column out.
    """

    def __init__(self, summary: Summary, sources: Sources, categories: Collection[str]) -> None:
        size, n = len(sources), summary.rows
        mean_weight = summary.total_weight / n if n else 1.0
        centred, raw = (r[:, :size] / np.sqrt(mean_weight) for r in (summary.centred, summary.raw))
        # A direction in which the rows never vary gets a width just above rounding, so that any
        # step along it has an enormous leverage.
        floor = 1e-9 * np.linalg.norm(centred, axis=0) + 1e3 * EPSILON * np.linalg.norm(raw, axis=0)
        floor = np.where(floor > 0, floor, 1e-100)

        def with_factor(at: list[int]) -> tuple[list[int], Array]:
            return at, np.linalg.qr(np.vstack([centred[:, at], np.diag(floor[at])]), mode="r")

        members = defaultdict(list)
        for column, source in enumerate(sources):
            members[source].append(column)
        self._groups = {source: with_factor(at) for source, at in members.items() if source}
        self._whole = with_factor([column for column, source in enumerate(sources) if source])
        mixed = {name for source in members if source.difference(categories) for name in source}
        self._have_slopes = mixed.intersection(categories)
        self._rows, self._means, self._allowance = n, summary.means[:size], np.inf
        if 0 < (q := len(self._whole[0])) < n:
            self._allowance = q * (n + 1) / (n * (n - q)) * special.fdtri(q, n - q, _COVERAGE)

    def excludes(self, design: Array) -> np.ndarray:
        """Say whether each row of a design lies outside. A row that holds NaN does not."""
        if not self._rows:
            return ~np.isnan(design).any(axis=1)
        parts = blocks(len(design), len(self._means))
        return np.concatenate([self._excludes(design[part] - self._means) for part in parts])

    def _excludes(self, offsets: Array) -> np.ndarray:
        alone = {source: _distance(offsets, *group) for source, group in self._groups.items()}
        of_level = sum(each for source, each in alone.items() if source <= self._have_slopes)
        limit = sum(alone.values()) + self._allowance * (1 + self._rows * of_level)
        return _distance(offsets, *self._whole) > np.minimum(1 - 1 / self._rows + _ROUNDING, limit)


def _distance(offsets: Array, columns: list[int], factor: Array) -> Array:
    """Give the leverage, less 1/n, in some columns whose S has this R factor."""
    whitened = linalg.solve_triangular(factor, offsets[:, columns].T, trans=1, check_finite=False)
    return np.einsum("ij,ij->j", whitened, whitened)
