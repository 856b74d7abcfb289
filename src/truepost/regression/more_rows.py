"""Rows that come after a fit: new ones for an update, or its own again for the plain model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from truepost.analytic.solution import Solution
from truepost.analytic.state import State
from truepost.features.ids import require_plainly_new
from truepost.regression.summarised import Ranges, as_source, summarise
from truepost.spec import Rows
from truepost.tables.frames import TableLike, Weights, as_frame, complete_rows
from truepost.tables.kinds import completed
from truepost.tables.parts import Parts


def with_rows(state: State, data: TableLike, weights: Weights) -> State:
    """Add rows to a state's summary, under its frozen features."""
    if state.weighted and weights is None:
        name = "se" if state.se else "weights"
        raise ValueError(f"The earlier rows had {name}, so give {name} for these too.")
    features, usual = state.features, {**_usual_responses(state), **state.ranges}
    found = summarise(features.formula, as_source(data), weights, features, usual)
    ranges = {**state.ranges, **found.ranges}
    for name, (low, high) in state.ranges.items():
        ranges[name] = min(low, ranges[name][0]), max(high, ranges[name][1])
    if state.summary.levels and found.summary.levels:
        for known, levels in zip(state.summary.levels.ids, found.summary.levels.ids, strict=True):
            require_plainly_new(known, levels)
    later = replace(
        state,
        summary=state.summary + found.summary,
        ranges=ranges,
        census=state.census and state.census + found.census,
        weighted=weights is not None,
        weights_column=weights if isinstance(weights, str) else state.weights_column,
        dropped_rows=state.dropped_rows + found.dropped_rows,
        refined=None,
        kept=None,
        stand_ins=None,
    )
    if isinstance(data, Parts) and state.conventions:
        later = replace(later, conventions=completed(state.conventions, data.conventions))
    return later


def rows_again(
    state: State, solutions: Sequence[Solution], data: TableLike, weights: Weights
) -> Rows:
    """Read all the fitted rows from a table, and refuse one that cannot be those."""
    columns = list(dict.fromkeys([*state.features.formula.columns, *state.predictors]))
    table, precisions = complete_rows(as_frame(data), columns, weights)
    if len(table) != state.summary.rows:
        raise ValueError(f"The fit has {state.summary.rows} rows, not {len(table)}.")
    rows = state.rows_of(state.with_days(table), precisions)
    effects = solutions[0].variables[1:]
    for each, own, variable in zip(state.model.groupings, rows.groups, effects, strict=True):
        if len(own.levels) > variable.shape[0]:
            name = each.grouping.name
            raise ValueError(f"These rows have groups of {name} that the fit has not.")
    return rows


def _usual_responses(state: State) -> Ranges:
    """Give each response's mean, less and plus two sds. A fit does not keep its range."""
    summary, responses, usual = state.summary, state.features.responses, {}
    for i, response in enumerate(responses if summary.rows > 1 else (), -len(responses)):
        sd = np.linalg.norm(summary.centred[:, i]) / np.sqrt(summary.total_weight)
        usual[response] = (summary.means[i] - 2 * sd, summary.means[i] + 2 * sd)
    return usual
