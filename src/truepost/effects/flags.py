"""Which answers the fitted rows do not support, and why."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from truepost.analytic.state import State
from truepost.arrays import Array
from truepost.effects.combinations import Combinations, combine
from truepost.effects.grid import Grid, spelt
from truepost.features.census import crossed_by
from truepost.features.nodes import columns_of
from truepost.summaries.extrapolation import Hull

type Flags = NDArray[np.bool_]

_MOST_UNEXPRESSED = 0.5
# So short a step from the mean row leaves the data only in a direction in which they never vary.
_SHORT_STEP = 1e-4


@dataclass(frozen=True, eq=False)
class Support:
    """Judges whether the rows support answers on `grid` that depend on the predictors `needed`.

    The answers are means, or else contrasts or slopes of `term`, from which the other terms cancel.
    """

    state: State
    grid: Grid
    needed: Collection[str]
    term: str | None = None

    def judge(self, answers: Combinations, steps: Array) -> tuple[Flags, list[str]]:
        """Flag each unsupported answer, and give the reasons.

        `steps` has a row for each answer: the move in the design's columns that it stands for.
        """
        if not self.state.summary.rows:
            return np.ones(len(steps), dtype=bool), ["The fit has no rows, so this is the prior."]
        flagged, reasons = np.zeros(len(steps), dtype=bool), []

        def add(flags: Flags, reason: str) -> None:
            if (flags & ~flagged).any():
                reasons.append(f"Extrapolating: {reason}.")
            flagged[flags] = True

        for flags, reason in (*self._beyond_ranges(), *self._on_empty_cells()):
            add(flags[answers.sides].any(axis=1), reason)
        hull = self._hull(set(self.state.features.sources))
        add(
            hull.excludes(hull.means + _SHORT_STEP * steps), "the prior alone sets part of a result"
        )
        at = combine(self.state.features, self.grid, self.needed)
        add(self._unusual(at)[answers.sides].any(axis=1), "no fitted rows combine such values")
        return flagged, reasons

    def _beyond_ranges(self) -> Iterator[tuple[Flags, str]]:
        for name, (low, high) in self.state.ranges.items():
            if not all(low <= value <= high for value in self.grid.values.get(name, ())):
                subgrid = self.grid.subgrid([name])
                flags = subgrid.touches(~subgrid.frame[name].between(low, high))
                yield flags, f"{name} lies outside its fitted range"

    def _on_empty_cells(self) -> Iterator[tuple[Flags, str]]:
        features, census = self.state.features, self.state.census
        if census is None:
            return
        terms = [t for t in features.formula.terms if self.term in (None, *columns_of(t))]
        levels = features.levels
        for names in dict.fromkeys(crossed_by(term, levels) for term in terms):
            if names and not census.filled[names].all():
                subgrid = self.grid.subgrid(names)
                codes = ([*map(levels[name].index, subgrid.frame[name])] for name in names)
                empty = ~census.filled[names][*codes]
                first = subgrid.frame.iloc[[int(empty.argmax())]]
                cell = " and ".join(f"{name} = {spelt(first[name].item())}" for name in names)
                flags = subgrid.touches(empty)
                yield flags, f"a result rests on an empty cell, such as {cell}"

    def _unusual(self, at: Combinations) -> Flags:
        """Flag unusual values by the rule for predictions, but never a cell that has a row."""
        needed, census = set(self.needed), self.state.census
        categories = {*self.state.features.levels, *((census and census.few_values) or ())}
        sources = {s for s in self.state.features.sources if s <= needed}
        hull = self._hull({s for s in sources if len(s) == 1 or not s <= categories})
        return hull.excludes(at.matrix) | (at.unexpressed.sum(axis=1) > _MOST_UNEXPRESSED)

    def _hull(self, chosen: Collection[frozenset[str]]) -> Hull:
        """Find the fitted rows' spread in the columns that read a `chosen` set of predictors."""
        features = self.state.features
        columns = zip(features.sources, self.state.model.is_latent, strict=True)
        sources = [s if s in chosen and not is_latent else frozenset() for s, is_latent in columns]
        return Hull.of(self.state.summary, sources, features.levels)
