"""What to say against a fit: its warnings, and whether the model suits the data."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from truepost.analytic.cautions import cautions, group_cautions, noise_cautions
from truepost.analytic.constant_noise import ConstantNoise
from truepost.analytic.groups.solution import Grouped
from truepost.analytic.loo import LeaveOneOut
from truepost.analytic.precision.refinement import lost_digits
from truepost.analytic.solution import Solution
from truepost.analytic.state import State
from truepost.analytic.varying_noise import VaryingNoise
from truepost.arrays import Array, spread_out
from truepost.integrate.importance import LARGEST_K
from truepost.spec import GroupRows, Rows
from truepost.tables.frames import row_name

if TYPE_CHECKING:
    from truepost.verdict.adequacy import Adequacy

# This many rows show any misfit that matters, and the time to judge them grows with their number.
MOST_JUDGED_ROWS = 100_000
_RUNS = 20
_LEVERAGE_ROWS = 5000
# The posterior sd of a row's log σ beyond which the user is told.
_VAGUE = 1.0
UNRELIABLE = f"Leave-one-out is unreliable (Pareto k above {LARGEST_K})"


def warnings_of(
    state: State,
    solutions: Sequence[Solution],
    table: pd.DataFrame | None,
    loo: Mapping[str, LeaveOneOut] | None,
) -> Iterator[str]:
    """Only varying noise needs `loo`."""
    if dropped := state.dropped_rows:
        cause = "missing values or weights of 0" if state.weighted else "missing values"
        yield f"Dropped {dropped} of {dropped + state.summary.rows} rows because of {cause}."
    if (column := state.weights_column) in state.features.formula.predictor_columns:
        what = "standard errors" if state.se else "row weights"
        yield f"{column} gives the {what}, and is a predictor too."
    yield from _binary_responses(state)
    for response, solution in zip(state.features.responses, solutions, strict=True):
        if isinstance(solution, ConstantNoise):
            prefix = f"{response}: " * (len(solutions) > 1)
            rounding = None if state.refined else lost_digits(solution, state.summary)
            found = (*cautions(solution, state.summary), rounding)
            yield from (prefix + text for text in found if text)
        elif isinstance(solution, Grouped):
            yield from group_cautions(solution)
        elif isinstance(solution, VaryingNoise) and table is not None and loo:
            yield from noise_cautions(solution.with_rows(), state.summary)
            yield from _doubtful_rows(solution, table, loo[response])


def usual_responses(state: State) -> dict[str, tuple[float, float]]:
    """Each response's mean, less and plus two sds. A fit does not keep its range."""
    summary, responses, usual = state.summary, state.features.responses, {}
    for i, response in enumerate(responses if summary.rows > 1 else (), -len(responses)):
        sd = np.linalg.norm(summary.centred[:, i]) / np.sqrt(summary.total_weight)
        usual[response] = (summary.means[i] - 2 * sd, summary.means[i] + 2 * sd)
    return usual


def judge_fit(
    state: State, solution: Solution, table: pd.DataFrame, rows: Rows, loo: LeaveOneOut, output: int
) -> Adequacy:
    from truepost.report.subject import fitted_name, some_rows
    from truepost.verdict.adequacy import Adequacy, Covariate, judge_adequacy

    if solution.noise_is_rounding:
        return Adequacy(None, "The fit is perfect, so it leaves no noise to judge.")
    chosen, levels = _runs(len(rows)), state.levels
    is_sample = len(rows) < state.summary.rows
    table, rows = table.iloc[chosen], rows[chosen]
    covariates = [
        *(
            Covariate(name, table[name].to_numpy(float), dates=name in state.dates)
            for name in state.predictors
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
    if (leverages := loo.leverages) is None:
        some = rows[spread_out(len(rows), _LEVERAGE_ROWS)]
        noise = solution.predict(some).aleatoric_variance
        leverages = np.minimum(solution.posterior.variance_of(some.design) / noise, 1)
    parameters = leverages.sum() * len(rows) / max(len(leverages), 1)
    parameters += len(state.spec.noise_groups[1:])
    judged = judge_adequacy(
        loo.pit[chosen],
        covariates,
        parameters,
        row_name=partial(row_name, table),
        response=rows.response[:, output],
        regression=None if state.groups or state.noise else _whitened(rows, output),
    )
    if state.groups and (doubtful := np.asarray(loo.pareto_k)[chosen] > LARGEST_K).any():
        judged = replace(judged, message=f"{judged.message} {_at(UNRELIABLE, doubtful, table)}")
    if len(rows) == state.summary.rows:
        return judged
    basis = f"{len(rows):,} of the {state.summary.rows:,} rows, in evenly spaced runs"
    if is_sample:
        basis = f"{some_rows(len(rows), state.summary.rows)}, which can hide a serial correlation"
    return replace(judged, message=f"{judged.message} This was judged on {basis}.")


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
    """The summary tells, with no need of the rows: y² has the mean of y where y is 0 or 1."""
    summary, responses = state.summary, state.features.responses
    for i, response in enumerate(responses, -len(responses)):
        mean, squares = summary.means[i], np.square(summary.centred[:, i]).sum()
        if 0 < mean < 1 and np.isclose(squares, summary.total_weight * mean * (1 - mean), 1e-9, 0):
            yield (
                f"{response} has only the values 0 and 1, which Gaussian noise does not describe: "
                "predictions can leave that range, and their intervals mislead. Use logistic "
                "regression, in PyMC or Bambi."
            )


def _doubtful_rows(solution: VaryingNoise, table: pd.DataFrame, loo: LeaveOneOut) -> Iterator[str]:
    psi, scales = solution.with_rows().noise_design, solution.posterior.scales
    gamma = scales.nodes[:, : psi.shape[1]]
    root = np.linalg.qr(np.sqrt(scales.weights)[:, None] * (gamma - scales.expect(gamma)), "r")
    log_sds = solution.typical_log_sds
    troubles = {
        "The noise is under a thousandth of the largest, as it is where equal values pass for "
        "certainty,": log_sds < log_sds.max() - np.log(1000),
        "The data say little about the noise, which is then mostly the prior's,": (
            np.linalg.norm(psi @ root.T, axis=1) > _VAGUE
        ),
        UNRELIABLE: ~(np.asarray(loo.pareto_k) <= LARGEST_K),
    }
    yield from (_at(trouble, rows, table) for trouble, rows in troubles.items() if rows.any())


def _at(trouble: str, rows: np.ndarray, table: pd.DataFrame) -> str:
    first = row_name(table, int(rows.argmax()))
    return f"{trouble} at {rows.sum()} of {len(table)} rows (the first is {first})."
