"""The groups' part of model.json. It grows with the cross-products that are not zero."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from msgspec import Struct
from scipy import sparse

from truepost.analytic.groups.summary import GroupSummary, symmetric
from truepost.features import Features
from truepost.features.interface import Finite


class SavedGroups(Struct, omit_defaults=True):
    """A `GroupSummary`. Row by row, ZᵀWZ's upper triangle has `counts` `values` in `columns`."""

    levels: list[list[tuple[str | int | Finite, ...]]]
    origins: list[list[Finite]]
    origin: list[Finite]
    counts: list[int]
    columns: list[int]
    values: list[Finite]
    ordinary: list[Finite]
    unweighted: tuple[Finite, Finite, Finite] | None = None  # only in version 3

    @classmethod
    def of(cls, summary: GroupSummary) -> Self:
        upper = sparse.csr_array(sparse.triu(summary.own))
        return cls(
            levels=[list(own) for own in summary.levels],
            origins=[origin.tolist() for origin in summary.origins],
            origin=summary.origin.tolist(),
            counts=np.diff(upper.indptr).tolist(),
            columns=upper.indices.tolist(),
            values=upper.data.tolist(),
            ordinary=summary.ordinary.ravel().tolist(),
            unweighted=summary.unweighted,
        )

    def summary(self, features: Features) -> GroupSummary:
        slopes = [len(f.grouping.effects) - f.grouping.has_intercept for f in features.groups]
        _require([len(origin) for origin in self.origins] == slopes)
        _require(len(self.levels) == len(slopes) and len(self.origin) == len(features.names) + 1)
        for levels, own in zip(self.levels, features.groups, strict=True):
            _require(len(set(levels)) == len(levels) and {*map(len, levels)} == {len(own.by)})
        size = sum(len(own) * (1 + count) for own, count in zip(self.levels, slopes, strict=True))
        _require(len(self.counts) == size and len(self.ordinary) == size * (len(self.origin) + 1))
        _require(sum(self.counts) == len(self.columns) == len(self.values))
        _require(_within(self.counts, size + 1) and _within(self.columns, size))
        _require(not self.unweighted or (self.unweighted[0] > 0 and self.unweighted[2] >= 0))
        at = np.repeat(np.arange(size), self.counts), np.array(self.columns, dtype=np.intp)
        summary = GroupSummary(
            levels=tuple(map(tuple, self.levels)),
            origins=tuple(np.array(origin, dtype=float) for origin in self.origins),
            origin=np.array(self.origin, dtype=float),
            own=symmetric(sparse.csr_array((np.array(self.values, float), at), shape=(size, size))),
            ordinary=np.array(self.ordinary, dtype=float).reshape(size, -1),
            unweighted=self.unweighted,
        )
        # Version 3 measured from a row, which must not be saved again.
        return summary.centred() if self.unweighted else summary


def _within(values: Sequence[int], stop: int) -> bool:
    return min(values, default=0) >= 0 and max(values, default=0) < stop


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError("its groups do not have the sizes of its formula.")
