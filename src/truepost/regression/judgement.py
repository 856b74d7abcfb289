"""Whether a fit's model suits its data, and what to try if it does not.

`verdict.adequacy` has the tests that any model gets. This module chooses the rows and the
covariates for them, adds the tests of a count, and turns the findings into advice.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import special

from truepost.analytic.loo import LeaveOneOut
from truepost.analytic.solution import Solution
from truepost.analytic.state import State
from truepost.arrays import Array, spread_out
from truepost.features.formula.factors import column_node
from truepost.features.links import LOG
from truepost.integrate.importance import LARGEST_K
from truepost.regression.cautions import UNRELIABLE, at_rows
from truepost.spec import Rows
from truepost.tables.frames import row_name
from truepost.verdict.adequacy import Adequacy, Covariate, Finding, Order, judge_adequacy, residuals

if TYPE_CHECKING:
    from truepost.regression import Fit

# This many rows show any misfit that matters, and the time to judge them grows with their number.
_MOST_JUDGED_ROWS = 100_000
_RUNS = 20
_MOST_ROWS_FOR_ZEROS = 2000
# Beside another finding, a test of a count is mentioned if it is this unlikely.
_NOTABLE = 0.001
# Counts are small if their mean is under this, and some are 0.
_SMALL_COUNT = 10
# Along fewer pairs of rows, a column might rise or fall all the way by chance.
_FEWEST_PAIRS = 8


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Judgement(Adequacy):
    """The adequacy of one response's model, with what its figures show.

    `pit` has every row's PIT value, which is of the whitened row if the noise is correlated. `rows`
    holds the positions of those that were judged, and the `covariates` are at these rows. They are
    the ones that a finding names, and then the fitted value.
    """

    pit: Array
    rows: np.ndarray
    covariates: Sequence[Covariate]


def judge_fit(fit: Fit, solution: Solution, loo: LeaveOneOut) -> Judgement:
    """Judge whether one response's leave-one-out residuals show any misfit."""
    assert fit.table is not None
    assert fit.rows is not None
    state, chosen = fit.state, _runs(len(fit.rows))
    if fit.rows.series:
        # The whitened residuals are the ones that should be independent, and in order of time.
        loo = solution.leave_one_out(fit.rows, "before") if fit.model.correlation else loo
        chosen = fit.rows.series.order[chosen]
    table, rows, pit = fit.table.iloc[chosen], fit.rows[chosen], loo.pit[chosen]
    covariates, y = list(_covariates(state, solution, table, rows)), rows.y[:, solution.output]
    if solution.noise_is_rounding:
        message = "The fit is perfect, so it leaves no noise to judge."
        return Judgement(None, message, pit=loo.pit, rows=chosen, covariates=covariates[-1:])

    parameters = loo.leverages[chosen].sum() + max(len(solution.scales.shares[0].scalars) - 1, 0)
    of_counts, whitened = _count_tests(solution, rows, pit, parameters), None
    if not (rows.groups or solution.needs_rows):
        root = np.sqrt(rows.weights)
        whitened = rows.design * root[:, None], rows.response[:, solution.output] * root
    named = partial(row_name, table)
    judged = judge_adequacy(pit, covariates, parameters, named, y, whitened, of_counts)

    said = [each.sentence for each in of_counts if each.p < _NOTABLE and judged.fits is False]
    if said:
        said.append(fit.model.family.if_overdispersed)
    if family := _family_to_try(solution, judged, y):
        said.append(f"{family} That takes one response at a time." if fit.solutions[1:] else family)
    if order := next((finding.order for finding in judged.findings if finding.order), None):
        said.append(_series_advice(state, order, [each[~np.isnan(pit)] for each in covariates]))
    pareto_k = None if solution.noise_varies else loo.pareto_k  # The warnings then have it.
    if pareto_k is not None and (doubtful := pareto_k[chosen] > LARGEST_K).any():
        said.append(at_rows(UNRELIABLE, doubtful, table))
    if len(rows) < state.summary.rows:
        some = f"{len(rows):,} of the {state.summary.rows:,} rows"
        basis = f"{some}, in evenly spaced" if fit.has_every_row else f"a random {some}, in short"
        said.append(f"This was judged on {basis} runs.")
    message = " ".join([judged.message, *(text for text in said if text not in judged.message)])
    names = {finding.along for finding in judged.findings}
    shown = [each for each in covariates if each.name in names or each.from_response]
    outcome = judged.fits, message, judged.findings, judged.one_outlier
    return Judgement(*outcome, pit=loo.pit, rows=chosen, covariates=shown)


def _runs(rows: int) -> np.ndarray:
    """Choose the rows to judge: all, or evenly spaced runs, which keep neighbours together."""
    if rows <= _MOST_JUDGED_ROWS:
        return np.arange(rows)
    length = _MOST_JUDGED_ROWS // _RUNS
    return (np.linspace(0, rows - length, _RUNS).astype(int)[:, None] + np.arange(length)).ravel()


def _covariates(
    state: State, solution: Solution, table: pd.DataFrame, rows: Rows
) -> Iterator[Covariate]:
    """List what the residuals should not change with. The fitted value comes last."""
    levels, series, family = state.levels, state.features.formula.series, state.model.family
    times = [series.time.name] if series and series.time.name not in state.predictors else []
    for name in (*state.predictors, *times):
        if name not in levels:
            yield Covariate(name, table[name].to_numpy(float), dates=name in state.dates)
    for name in levels:
        yield Covariate(name, table[name].to_numpy(), categorical=True)
    for each, own in zip(state.features.groups, rows.groups, strict=True):
        if each.grouping.name not in levels:
            labels = np.array([":".join(map(str, ids)) for ids in own.levels], object)
            yield Covariate(each.grouping.name, labels[own.codes], categorical=True, ids=True)
    if state.weighted:
        yield Covariate("the row weight", rows.weights)
    # This leaves out the groups' effects, which follow their own residuals.
    whose = "a typical group’s" if rows.groups else "the"
    name = f"{whose} fitted {'value' if family.has_scale else f'log {family.link.exponential}'}"
    yield Covariate(name, rows.design @ solution.posterior.mean, from_response=True)


def _count_tests(solution: Solution, rows: Rows, pit: Array, parameters: float) -> list[Finding]:
    """Test for overdispersion and for excess zeros, where a row's mean sets its variance."""
    family, z = solution.model.family, residuals(pit[~np.isnan(pit)])
    if family.has_scale or family.name == "bernoulli" or (free := len(z) - parameters) < 1:
        return []
    square = np.mean(z**2)
    spread = Finding(
        "shape",
        float(special.chdtrc(free, free * square)),
        f"The counts are overdispersed: their squared residuals are {square:.2g} times what a "
        f"{family.name} allows.",
    )
    rows = rows[spread_out(len(rows), _MOST_ROWS_FOR_ZEROS)]
    chances, zeros = np.exp(solution.predict(rows).log_density(0)), int(np.sum(rows.y == 0))
    # A binomial count with the same mean has the heavier tail (Hoeffding, 1956).
    excess = Finding(
        "shape",
        float(special.bdtrc(zeros - 1, len(rows), chances.mean())) if zeros else 1.0,
        f"There are too many zeros: {zeros:,} in {len(rows):,} rows, where the model expects "
        f"{chances.sum():,.0f}.",
    )
    return [spread, excess]


def _family_to_try(solution: Solution, judged: Adequacy, y: Array) -> str | None:
    """Name a family that may suit the response better than the Gaussian does."""
    model = solution.model
    # No other family takes correlated noise.
    if not model.family.is_conjugate or model.correlation or judged.fits is None:
        return None
    are_counts = LOG.is_possible(y, y).all() and not model.noise.se
    if are_counts and y.min() == 0 and y.max() > 1 and y.mean() < _SMALL_COUNT:
        return 'The response holds small counts: try family="poisson" or "negativebinomial".'
    is_binary = are_counts and y.max() <= y.min() + 1
    if any(each.has_outliers for each in judged.findings) and not is_binary:
        return 'If such rows are real, family="t" resists them.'
    return None


def _series_advice(state: State, order: Order, covariates: Sequence[Covariate]) -> str:
    """Say what to type, given that the residuals of neighbours in this `order` are alike.

    An ar term has those neighbours if the order passes through each series in one run, along which
    time goes one way.
    """
    formula = state.features.formula
    if not state.model.family.is_conjugate:
        return "A smooth of time, or a group term, can carry what neighbouring rows share."
    if formula.series:
        return "Check the ar term's time and by=, and look for a cycle that the formula lacks."
    times = [each for each in covariates if each.name in state.predictors and not each.categorical]
    for by, time in product([None, *(each for each in covariates if each.categorical)], times):
        codes = pd.factorize(by.values)[0] if by else np.zeros(len(time.values), dtype=np.intp)
        same = codes[order.before] == codes[order.after]
        moves = np.sign(time.values[order.after] - time.values[order.before])[same]
        if abs(moves.sum()) == len(codes) - (codes.max() + 1) >= _FEWEST_PAIRS:
            name, ids = _as_typed(state, time), f", by={_as_typed(state, by)}" if by else ""
            return f"If {name} is a time, fit {formula.text} + ar({name}{ids})."
    return "If the rows are in time, add ar(time) or ar(time, by=id), with your own columns' names."


def _as_typed(state: State, covariate: Covariate) -> str:
    """Spell a predictor, or a grouping such as a:b, as a formula needs it."""
    columns = [covariate.name] if covariate.name in state.predictors else covariate.name.split(":")
    return ":".join(column_node(column).label for column in columns)
