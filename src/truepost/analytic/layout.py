"""The order in which the unknowns are eliminated, and where their cross-products are kept.

The unknowns are numbered: the weights' coordinates, each grouping's effects, and then y. No two
levels of one grouping share a row, so its cross-products are block-diagonal and it can go level by
level. So can a grouping in which it is nested, after it, and so on outward. What is left is the
`tail`, which is dense. A model without groups eliminates its diagonal coordinates in the same way.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, Self

import numpy as np
from scipy import sparse

from truepost.analytic.unknowns import GroupUnknowns
from truepost.arrays import Array, Matrix, summing
from truepost.summaries.level_sums import LevelSums

# Up to this many unknowns take less time in the tail than they would as a stage of their own.
_FEW = 40


@dataclass(frozen=True, eq=False)
class Stage:
    """Unknowns that go level by level: the effects of a `grouping`, or else diagonal weights.

    `places` holds their (q, levels) numbers. For each later stage, `parents` holds the level of
    that stage in which each of these lies.
    """

    grouping: int | None
    places: np.ndarray
    parents: tuple[np.ndarray, ...] = ()

    @cached_property
    def memberships(self) -> list[Matrix]:
        """For each later stage, the matrix that adds this one's levels into its own."""
        return [summing(parents, int(parents.max()) + 1) for parents in self.parents]


@dataclass(frozen=True, eq=False)
class Layout:
    """The plan of an elimination. The weights are the first `size` unknowns.

    `places` numbers each grouping's (q, levels) effects, where a level has q of them. The `lead`,
    if there is one, is eliminated as the cross-products are formed. Then come the stages of the
    `chain`. The tail holds the `crossed` groupings, the weights from `first` on, and y.
    """

    size: int
    places: tuple[np.ndarray, ...]
    lead: Stage | None
    chain: tuple[Stage, ...]
    crossed: tuple[int, ...]
    first: int = 0

    @classmethod
    def of(
        cls,
        size: int,
        diagonal: int | None,
        groups: Sequence[GroupUnknowns] = (),
        sums: LevelSums | None = None,
        linked: Collection[int] = (),
    ) -> Self:
        """Plan for `size` weights, and the unknowns of these `groups`, which have these `sums`.

        `diagonal` counts the weights whose cross-products are diagonal. It is None where every θ
        weights the rows anew, so that nothing can lead. The noise ties the levels of a `linked`
        grouping to one another, so those cannot go one at a time.
        """
        places = tuple(size + each.places for each in groups)
        waiting = [f for f, own in enumerate(places) if own.size]
        waiting.sort(key=lambda f: -places[f].shape[1])
        if diagonal and not (waiting and diagonal <= max(places[waiting[0]].size, _FEW)):
            lead = Stage(None, np.arange(diagonal)[None])
            return cls(size, places, lead, (), tuple(waiting), diagonal)
        nested: list[int] = []
        parents: Any = sums and sums.parents
        for f in (f for f in waiting if f not in linked):
            leads = diagonal is not None and not nested
            is_outer = not nested or parents(nested[-1], f) is not None
            if leads or (is_outer and places[f].size > _FEW):
                nested.append(f)
        stages = [
            Stage(f, places[f], tuple(parents(f, g) for g in nested[i + 1 :]))
            for i, f in enumerate(nested)
        ]
        lead = stages.pop(0) if stages and diagonal is not None else None
        return cls(size, places, lead, tuple(stages), tuple(f for f in waiting if f not in nested))

    @cached_property
    def unknowns(self) -> int:
        """How many weights and effects there are. y comes after them, so this is its number too."""
        return self.size + sum(places.size for places in self.places)

    @property
    def crossed_effects(self) -> int:
        """How many effects are in the tail, since they cannot go level by level."""
        return sum(self.places[f].size for f in self.crossed)

    @property
    def stages(self) -> tuple[Stage, ...]:
        return (self.lead, *self.chain) if self.lead else self.chain

    @cached_property
    def tail(self) -> np.ndarray:
        """The numbers of the unknowns that are factorised as one dense matrix, and then y's."""
        effects = (self.places[f].ravel() for f in self.crossed)
        return np.concatenate([*effects, np.arange(self.first, self.size), [self.unknowns]])

    @cached_property
    def order(self) -> np.ndarray:
        """The numbers of all that the lead leaves, in the order of the cross-products' columns."""
        return np.concatenate([*(stage.places.ravel() for stage in self.chain), self.tail])

    @cached_property
    def length(self) -> int:
        """How many entries the cross-products of one θ take up."""
        return self._ends[-1] + len(self.tail) ** 2

    @cached_property
    def pattern(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Which standard normals each staged unknown depends on, beside the tail's.

        Those are the ones of its own level and of the levels that hold it. For each such pair this
        gives the unknown, the position of the normal's effect among the stages', and the normal.
        """
        each, stages = [np.empty((3, 0), dtype=np.intp)], self.stages
        slots = np.cumsum([0, *(len(stage.places) for stage in stages)])
        firsts = np.cumsum([0, *(stage.places.size for stage in stages)])
        for i, stage in enumerate(stages):
            for j, parents in enumerate([np.arange(stage.places.shape[1]), *stage.parents], i):
                q, levels = stages[j].places.shape
                effect = np.arange(q)[:, None, None]
                found = stage.places, slots[j] + effect, firsts[j] + effect * levels + parents
                each.append(np.stack([own.ravel() for own in np.broadcast_arrays(*found)]))
        return tuple(np.hstack(each))

    def unpacked(self, entries: Array) -> tuple[list[Array], Array]:
        """View (K, `length`) entries as a (q, columns, K, levels) panel a stage, and the tail.

        A level's columns are its own effects, those of the levels that hold it, and the tail's.
        """
        count, size, panels = len(entries), len(self.tail), []
        for stage, start, stop in zip(self.chain, self._ends, self._ends[1:], strict=False):
            q, levels = stage.places.shape
            panel = entries[:, start:stop].reshape(count, q, -1, levels)
            panels.append(panel.transpose(1, 2, 0, 3))
        return panels, entries[:, self._ends[-1] :].reshape(count, size, size)

    def packed(self, products: Matrix) -> Array:
        """Pack a symmetric matrix, whose columns are in `order`, into `length` entries."""
        if not self.chain and not sparse.issparse(products):
            return products.ravel()
        found: Matrix = sparse.coo_array(products)
        at = self.positions(found.row, found.col)
        return np.bincount(at[at >= 0], found.data[at >= 0], self.length)

    def positions(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Find a matrix's elements among the packed entries, with −1 if only the mirror is kept."""
        slots, firsts, bases, strides = self._addresses
        across = slots[columns] - firsts[rows]
        return np.where(across >= 0, bases[rows] + across * strides[rows], -1)

    @cached_property
    def _slots(self) -> list[int]:
        """The first column of each stage, and of the tail, among those of the first stage."""
        return list(accumulate((len(stage.places) for stage in self.chain), initial=0))

    @cached_property
    def _ends(self) -> list[int]:
        width = self._slots[-1] + len(self.tail)
        pairs = zip(self.chain, self._slots, strict=False)
        return list(accumulate((s.places.size * (width - slot) for s, slot in pairs), initial=0))

    @cached_property
    def _addresses(self) -> np.ndarray:
        """Each unknown's column, its stage's first column, its first entry, and its stride."""
        each, size = [], len(self.tail)
        shapes = [*(stage.places.shape for stage in self.chain), (size, 1)]
        for (q, levels), slot, end in zip(shapes, self._slots, self._ends, strict=True):
            effect, level = np.divmod(np.arange(q * levels), levels)
            base = end + effect * (self._slots[-1] + size - slot) * levels + level
            each.append(np.broadcast_arrays(slot + effect, slot, base, levels))
        return np.hstack(each)
