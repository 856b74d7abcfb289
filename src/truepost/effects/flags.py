"""Which answers the fitted rows do not support, and why."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from truepost.analytic.state import State
from truepost.arrays import Array
from truepost.effects.combinations import combine
from truepost.effects.grid import Grid, spelt
from truepost.features.census import crossed_by
from truepost.features.nodes import columns_of
from truepost.summaries.extrapolation import Hull

type Flags = NDArray[np.bool_]

_MOST_UNEXPRESSED = 0.5
# So short a step from the mean row leaves the data only in a direction in which they never vary.
_SHORT_STEP = 1e-4


def unsupported(grid: Grid, weighting: csr_array, steps: Array) -> tuple[Flags, list[str]]:
    """Flag each answer that the rows do not support, and give the reasons.

    `steps` has a row for each answer: the move in the design's columns that it stands for.
    """
    if not grid.state.summary.rows:
        return np.ones(len(steps), dtype=bool), ["The fit has no rows, so this is the prior."]
    flagged, reasons = np.zeros(len(steps), dtype=bool), []
    for flags, reason in _doubts(grid, weighting != 0, steps):
        if (flags & ~flagged).any():
            reasons.append(f"Extrapolating: {reason}.")
        flagged |= flags
    return flagged, reasons


def _doubts(grid: Grid, rests_on: Any, steps: Array) -> Iterator[tuple[Flags, str]]:
    """Yield flags with their reason. `rests_on` says which of the results each answer takes."""
    state, features, census = grid.state, grid.state.features, grid.state.census
    for name, (low, high) in state.ranges.items():
        if not all(low <= value <= high for value in grid.values.get(name, ())):
            subgrid = grid.subgrid([name])
            outside = subgrid.average(~subgrid.frame[name].between(low, high))
            yield rests_on @ outside > 0, f"{name} lies outside its fitted range"

    terms = [term for term in features.formula.terms if grid.moved in (None, *columns_of(term))]
    for names in dict.fromkeys(crossed_by(term, features.levels) for term in terms):
        if census and names and not census.filled[names].all():
            subgrid = grid.subgrid(names)
            empty = ~grid.nesting.are_filled(subgrid.frame, {names: census.filled[names]})
            cell = " and ".join(f"{n} = {spelt(subgrid.frame[n][empty.argmax()])}" for n in names)
            reason = f"a result rests on an empty cell, such as {cell}"
            yield rests_on @ subgrid.average(empty) > 0, reason

    nearby = state.summary.means[: len(features.names)] + _SHORT_STEP * steps
    hull = _hull(state, set(features.sources))
    yield hull.excludes(nearby), "the prior alone sets part of a result"

    # The rule for predictions finds unusual values, but must never flag a cell that has a row.
    categories = {*features.levels, *((census and census.few_values) or ())}
    read = {names for names in features.sources if names.issubset(grid.needed)}
    hull = _hull(state, {names for names in read if len(names) == 1 or not names <= categories})
    matrix, unexpressed = combine(grid, grid.each_result)
    unusual = hull.excludes(matrix) | (unexpressed.sum(axis=1) > _MOST_UNEXPRESSED)
    yield rests_on @ unusual, "no fitted rows combine such values"


def _hull(state: State, chosen: Collection[frozenset[str]]) -> Hull:
    """Find the fitted rows' spread in the columns that read a `chosen` set of predictors."""
    columns = zip(state.features.sources, state.model.is_latent, strict=True)
    sources = [s if s in chosen and not is_latent else frozenset() for s, is_latent in columns]
    return Hull(state.summary, sources, state.features.levels)
