"""What a user should know before trusting a fit."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from truepost.analytic.cautions import cautions
from truepost.analytic.loo import LeaveOneOut
from truepost.analytic.solution import Solution
from truepost.analytic.state import State
from truepost.features import Formula
from truepost.features.nodes import ColumnNode, OperationNode
from truepost.integrate.importance import LARGEST_K
from truepost.tables.frames import row_name

if TYPE_CHECKING:
    from truepost.regression import Fit

# The posterior sd of a row's log σ beyond which the user is told.
_VAGUE = 1.0
UNRELIABLE = f"Leave-one-out is unreliable (Pareto k above {LARGEST_K})"


def warnings_of(fit: Fit) -> Iterator[str]:
    """Give every warning about a fit."""
    state = fit.state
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
    for response, solution in fit.by_response.items():
        found = cautions(solution)
        if solution.noise_varies and fit.table is not None and fit.leave_one_out:
            found += _doubtful_rows(solution, fit.table, fit.leave_one_out[response])
        yield from (f"{response}: {text}" if fit.solutions[1:] else text for text in found)
    yield from fit.remarks
    if fit.given_trace is not None and fit.verdict and fit.verdict.exit_status:
        yield f"Every result rests on NUTS's draws. {fit.verdict.message}"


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
    yield from (at_rows(trouble, rows, table) for trouble, rows in troubles.items() if rows.any())


def at_rows(trouble: str, rows: np.ndarray, table: pd.DataFrame) -> str:
    """Say how many of a table's `rows`, given as a mask, have a trouble, and name the first."""
    first = row_name(table, int(rows.argmax()))
    return f"{trouble} at {rows.sum()} of {len(table)} rows (the first is {first})."
