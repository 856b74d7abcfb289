"""What to say against a fit: its warnings, and whether the model suits the data."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from truepost.analytic.cautions import cautions
from truepost.analytic.loo import LeaveOneOut
from truepost.analytic.solution import Solution
from truepost.analytic.state import State
from truepost.arrays import Array
from truepost.features import Formula
from truepost.features.formula.factors import column_node
from truepost.features.nodes import ColumnNode, OperationNode
from truepost.integrate.importance import LARGEST_K
from truepost.spec import GroupRows, Rows
from truepost.tables.frames import row_name

if TYPE_CHECKING:
    from truepost.verdict.adequacy import Adequacy, Covariate, Order

# This many rows show any misfit that matters, and the time to judge them grows with their number.
MOST_JUDGED_ROWS = 100_000
_RUNS = 20
# The posterior sd of a row's log σ beyond which the user is told.
_VAGUE = 1.0
UNRELIABLE = f"Leave-one-out is unreliable (Pareto k above {LARGEST_K})"


def warnings_of(
    state: State,
    solutions: Sequence[Solution],
    table: pd.DataFrame | None,
    loo: Mapping[str, LeaveOneOut] | None,
) -> Iterator[str]:
    """Every warning about a fit. Those about a noise formula's rows need the `table` and `loo`."""
    weights = "weights" if state.model.family.has_scale else "trials"
    if dropped := state.dropped_rows:
        cause = f"missing values or {weights} of 0" if state.weighted else "missing values"
        yield f"Dropped {dropped} of {dropped + state.summary.rows} rows because of {cause}."
    if (column := state.weights_column) in state.features.formula.predictor_columns:
        what = "standard errors" if state.se else f"row {weights}"
        yield f"{column} gives the {what}, and is a predictor too."
    if state.model.family.has_scale:
        yield from _binary_responses(state)
        yield from _exposures(state.features.formula)
    for response, solution in zip(state.features.responses, solutions, strict=True):
        found = cautions(solution)
        if solution.noise_varies and table is not None and loo:
            found += _doubtful_rows(solution, table, loo[response])
        yield from (f"{response}: " * (len(solutions) > 1) + text for text in found)


def judge_fit(
    state: State, solution: Solution, table: pd.DataFrame, rows: Rows, loo: LeaveOneOut, output: int
) -> Adequacy:
    """Judge whether one response's leave-one-out residuals show any misfit."""
    from truepost.regression.advice import count_tests, with_advice
    from truepost.report.subject import fitted_name, some_rows
    from truepost.verdict.adequacy import Adequacy, Covariate, judge_adequacy

    if solution.noise_is_rounding:
        return Adequacy(None, "The fit is perfect, so it leaves no noise to judge.", pit=loo.pit)
    chosen, levels = _runs(len(rows)), state.levels
    is_sample = len(rows) < state.summary.rows
    times = []
    if (term := state.features.formula.series) and rows.series:
        # The whitened residuals are the ones that should be independent, and in order of time.
        loo = solution.leave_one_out(rows, "before") if state.model.correlation else loo
        chosen = rows.series.order[chosen]
        times = [term.time.name] * (term.time.name not in state.predictors)
    table, rows = table.iloc[chosen], rows[chosen]
    covariates = [
        *(
            Covariate(name, table[name].to_numpy(float), dates=name in state.dates)
            for name in (*state.predictors, *times)
            if name not in levels
        ),
        *(Covariate(name, table[name].to_numpy(), categorical=True) for name in levels),
        *(
            Covariate(each.grouping.name, _id_labels(own), categorical=True, ids=True)
            for each, own in zip(state.features.groups, rows.groups, strict=True)
            if each.grouping.name not in levels
        ),
        *([Covariate("the row weight", rows.weights)] if state.weighted else []),
        Covariate(fitted_name(state), rows.design @ solution.posterior.mean, from_response=True),
    ]
    parameters = loo.leverages[chosen].sum() + max(len(solution.scales.shares[0].scalars) - 1, 0)
    more = count_tests(solution, rows, loo.pit[chosen], parameters)
    judged = judge_adequacy(
        loo.pit[chosen],
        covariates,
        parameters,
        row_name=partial(row_name, table),
        response=rows.y[:, output],
        more=more,
        regression=None if rows.groups or solution.needs_rows else _whitened(rows, output),
    )
    judged = with_advice(replace(judged, pit=loo.pit), solution, rows.y[:, output], more)
    if order := next((finding.order for finding in judged.findings if finding.order), None):
        known = ~np.isnan(loo.pit[chosen])
        advice = _series_advice(state, order, [each[known] for each in covariates])
        judged = replace(judged, message=f"{judged.message} {advice}")
    pareto_k = None if solution.noise_varies else loo.pareto_k  # The warnings then have it.
    if pareto_k is not None and (doubtful := pareto_k[chosen] > LARGEST_K).any():
        judged = replace(judged, message=f"{judged.message} {_at(UNRELIABLE, doubtful, table)}")
    if len(rows) == state.summary.rows:
        return judged
    basis = f"{len(rows):,} of the {state.summary.rows:,} rows, in evenly spaced runs"
    if is_sample:
        basis = f"{some_rows(len(rows), state.summary.rows)}, in short runs"
    return replace(judged, message=f"{judged.message} This was judged on {basis}.")


def _series_advice(state: State, order: Order, covariates: Sequence[Covariate]) -> str:
    """Say what to type, given that the residuals of neighbours in this `order` are alike."""
    from truepost.verdict.serial import series_in

    formula = state.features.formula
    if not state.model.family.is_conjugate:
        return "A smooth of time, or a group term, can carry what neighbouring rows share."
    if formula.series:
        return "Check the ar term's time and by=, and look for a cycle that the formula lacks."
    times, ids = {}, {}
    for each in covariates:
        columns = [each.name] if each.name in state.predictors else each.name.split(":")
        if each.ids or each.name in state.predictors:
            name = ":".join(column_node(column).label for column in columns)
            (ids if each.categorical else times)[name] = each.values
    if found := series_in(order, times, ids):
        time, by = found
        return f"If {time} is a time, fit {formula.text} + ar({time}{f', by={by}' if by else ''})."
    return "If the rows are in time, add ar(time) or ar(time, by=id), with your own columns' names."


def _runs(rows: int) -> np.ndarray:
    """Choose the rows to judge: all, or evenly spaced runs, which keep neighbours together."""
    if rows <= MOST_JUDGED_ROWS:
        return np.arange(rows)
    length = MOST_JUDGED_ROWS // _RUNS
    return (np.linspace(0, rows - length, _RUNS).astype(int)[:, None] + np.arange(length)).ravel()


def _id_labels(groups: GroupRows) -> np.ndarray:
    return np.array([":".join(map(str, each)) for each in groups.levels], object)[groups.codes]


def _whitened(rows: Rows, output: int) -> tuple[Array, Array]:
    root = np.sqrt(rows.weights)
    return rows.design * root[:, None], rows.response[:, output] * root


def _binary_responses(state: State) -> Iterator[str]:
    """Warn of a response that is only 0 and 1. There y² has the mean of y, so the summary tells."""
    summary, responses = state.summary, state.features.responses
    for i, response in enumerate(responses, -len(responses)):
        mean, squares = summary.means[i], np.square(summary.centred[:, i]).sum()
        if 0 < mean < 1 and np.isclose(squares, summary.total_weight * mean * (1 - mean), 1e-9, 0):
            yield (
                f"{response} has only the values 0 and 1, which Gaussian noise does not describe: "
                "predictions can leave that range, and their intervals mislead. For "
                'logistic regression, give family="bernoulli".'
            )


def _exposures(formula: Formula) -> Iterator[str]:
    """Warn of the log of an exposure beside a response that is not itself a log."""
    for offset in formula.offsets if isinstance(formula.responses[0], ColumnNode) else ():
        if isinstance(offset, OperationNode) and offset.function is np.log:
            yield (
                f"offset({offset.label}) is added to the mean in the response's own units. If it "
                'is the log of an exposure, give family="poisson" or "negativebinomial".'
            )


def _doubtful_rows(solution: Solution, table: pd.DataFrame, loo: LeaveOneOut) -> Iterator[str]:
    rows, noise, gamma = solution.units.rows, solution.model.noise, solution.points.noise
    assert rows is not None
    weights = solution.posterior.scales.weights
    log_sds_of = partial(noise.log_sds, rows=rows)
    root = np.linalg.qr(np.sqrt(weights)[:, None] * (gamma - weights @ gamma), "r")
    own, doubt = log_sds_of((weights @ gamma)[None])[0], np.linalg.norm(log_sds_of(root), axis=0)
    # A σ that is small beside a known standard error may be vague, and changes nothing.
    ends = np.array([own - doubt, own + doubt])
    low, high = np.log(noise.variances(ends, rows.weights)) / 2
    troubles = {
        "The noise is under a thousandth of the largest, as it is where equal values pass for "
        "certainty,": (own < own.max() - np.log(1000)) & (not noise.se),
        "The data say little about the noise, which is then mostly the prior's,": (
            (high - low) / 2 > _VAGUE
        ),
        UNRELIABLE: ~(np.asarray(loo.pareto_k) <= LARGEST_K),
    }
    yield from (_at(trouble, rows, table) for trouble, rows in troubles.items() if rows.any())


def _at(trouble: str, rows: np.ndarray, table: pd.DataFrame) -> str:
    first = row_name(table, int(rows.argmax()))
    return f"{trouble} at {rows.sum()} of {len(table)} rows (the first is {first})."
