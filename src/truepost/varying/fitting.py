"""From two formulas and a table to a fit: place the features, sample, and check the draws."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from truepost.analytic.cautions import cautions, why_not_to_sample
from truepost.analytic.solution import solve
from truepost.analytic.state import State
from truepost.analytic.summary import Summary
from truepost.arrays import Array, blocks
from truepost.features import Features, Formula, parse_noise
from truepost.features.rows import as_rows, spans
from truepost.spec import IsotropicPrior, choose_prior
from truepost.tables.frames import Table, Weights, as_frame, complete_rows, row_name
from truepost.varying.conditional import Conditional, scale_variables
from truepost.varying.prediction import Noise
from truepost.varying.problem import Problem
from truepost.varying.result import VaryingFit

if TYPE_CHECKING:
    import xarray as xr

# Every step of NUTS reads every row. The columns are those of both formulas.
MOST_COLUMNS, MOST_CELLS = 200, 1_000_000
# Each kept draw holds a covariance, so a wide model keeps fewer.
_MOST_KEPT, _FEWEST_KEPT, _KEPT_VALUES = 1000, 100, 1_000_000
# Pareto smoothing needs this many.
_FEWEST_DRAWS = 30
# The posterior sd of a row's log σ beyond which the user is told.
_VAGUE = 1.0


def fit_varying(
    formula: str,
    data: Table,
    noise: str,
    *,
    prior_precision: float | None = None,
    prior_sd: float | None = None,
    prior_mean: ArrayLike | None = None,
    prior_covariance: ArrayLike | None = None,
    weights: Weights = None,
    seed: int | None = None,
    draws: int = 1000,
    tune: int | None = None,
    chains: int = 4,
    plain: bool = False,
    progress: Callable[[int, int], None] | None = None,
    trace: xr.DataTree | None = None,
) -> VaryingFit:
    """Fit y = Φw + ε, where log sd(ε) is linear in the features of `noise`, such as "~ x".

    NUTS runs at once, since predictions need its draws, unless a `trace` of this model is given.
    The other options are those of `fit` and of `Fit.sample`.
    """
    frame = as_frame(data)
    parsed = Formula.parse(formula, list(frame.columns))
    parsed_noise = parse_noise(noise, parsed, list(frame.columns))
    columns = [*parsed.response_columns, *parsed.predictor_columns, *parsed_noise.predictor_columns]
    table, precisions = complete_rows(frame, list(dict.fromkeys(columns)), weights)
    _require_size(len(table), len(parsed.terms) + len(parsed_noise.terms))

    given = choose_prior(0, prior_sd, prior_precision)
    sd = given.precision**-0.5 if isinstance(given, IsotropicPrior) else None
    features = Features.freeze(parsed, table, weights=precisions, prior_sd=sd)
    noise_features = Features.freeze(parsed_noise, table, weights=precisions)
    size = len(features.names)
    _require_size(len(table), size + len(noise_features.names))
    mean_table, noise_table = features.with_days(table), noise_features.with_days(table)
    rows = as_rows(features, mean_table, precisions)
    noise_rows = as_rows(noise_features, noise_table, np.ones(len(table)))
    state = State(
        features=features,
        prior=choose_prior(size, prior_sd, prior_precision, prior_mean, prior_covariance),
        noise_sd=None,
        summary=Summary.of(rows),
        ranges=spans(features, mean_table, {}),
        weighted=weights is not None,
        weights_column=weights if isinstance(weights, str) else None,
        dropped_rows=len(frame) - len(table),
    )
    names, groups = noise_features.names, noise_features.scale_groups
    conditional = _condition(state, Problem(state.spec, rows, names, groups, noise_rows.design))

    if trace is None:
        trace = _sampled(conditional, table, seed, draws, tune, chains, plain, progress)
    scales = _kept_scales(trace, conditional.problem)
    gamma = scales[:, : len(names)]
    limits = _limits(gamma, noise_rows.design)
    ranges = spans(noise_features, noise_table, {})
    for name in noise_features.dates:
        mean_table[name] = noise_table[name]
    return _judged(
        VaryingFit(
            state=state,
            noise=Noise(noise_features, Summary.of(noise_rows), ranges, gamma, limits),
            scales=scales,
            components=conditional(scales),
            table=mean_table,
            conditional=conditional,
            trace=trace,
        )
    )


def _require_size(rows: int, columns: int) -> None:
    if columns > MOST_COLUMNS or rows * columns > MOST_CELLS:
        raise ValueError(
            f"Varying noise takes at most {MOST_COLUMNS} columns in its two formulas and "
            f"{MOST_CELLS:,} rows × columns, and this has {rows:,} rows and at least {columns} "
            "columns: use fewer columns, or a sample of the rows."
        )


def _condition(state: State, problem: Problem) -> Conditional:
    if state.summary.rows < 2 or not np.ptp(problem.rows.response):
        raise ValueError(f"{problem.spec.responses[0]} does not vary, so it has no noise to model.")
    groups, varies = np.array(problem.noise_groups), np.ptp(problem.noise_design, axis=0) > 0
    for name, group in zip(problem.noise_names[1:], groups[1:], strict=True):
        if not varies[groups == group].any():
            raise ValueError(f"In the noise formula: {name} is the same in every row; remove it.")
    (constant,) = solve(state.summary, problem.spec)
    if constant.noise_is_rounding:
        raise ValueError("The mean fits the data perfectly, so there is no noise to model.")
    if reason := why_not_to_sample(constant):
        raise ValueError(reason)
    return Conditional(problem, constant)


def _sampled(conditional: Conditional, table: pd.DataFrame, *options: Any) -> xr.DataTree:
    from truepost.varying.sampling import NoiseCollapse, sample

    try:
        return sample(conditional, *options)
    except NoiseCollapse as collapse:
        raise ValueError(
            f"The noise at {row_name(table, collapse.quietest)} is under a millionth of the "
            "largest, as where the mean fits some rows perfectly: leave those out, give row "
            "weights, or use a simpler noise formula."
        ) from None


def _kept_scales(trace: xr.DataTree, problem: Problem) -> Array:
    """(K, S) draws of γ and any τ, evenly spaced through the chains."""
    from truepost.verdict.draws import Draws

    draws, size = Draws.of(trace), len(problem.spec.features)
    variables = scale_variables(problem.spec, problem.noise_names)
    scales = np.concatenate(np.dstack([draws.values(variable) for variable in variables]))
    if len(scales) < _FEWEST_DRAWS:
        raise ValueError(f"Varying noise needs at least {_FEWEST_DRAWS} draws, not {len(scales)}.")
    count = int(np.clip(_KEPT_VALUES // size**2, _FEWEST_KEPT, _MOST_KEPT))
    return scales[np.unique(np.linspace(0, len(scales) - 1, count).astype(int))]


def _limits(gamma: Array, noise_design: Array) -> Array:
    """The least and greatest log σ among the rows, in each draw."""
    log_sds = (gamma[part] @ noise_design.T for part in blocks(len(gamma), len(noise_design)))
    return np.vstack([np.column_stack([each.min(axis=1), each.max(axis=1)]) for each in log_sds])


def _judged(fit: VaryingFit) -> VaryingFit:
    """With the verdict on its draws, and its warnings."""
    from truepost.varying.loo import LARGEST_K
    from truepost.verdict import check

    assert fit.conditional
    assert fit.leave_one_out
    assert fit.table is not None
    verdict, found, count = check(fit.trace, fit.posterior), [], len(fit.table)
    if dropped := fit.state.dropped_rows:
        found.append(f"Dropped {dropped} of {dropped + count} rows because of missing values.")
    constant = cautions(fit.conditional.constant, fit.state.summary)
    found += [f"With constant noise: {each}" for each in constant]
    if verdict.exit_status:
        found.append(f"Every result rests on NUTS's draws. {verdict.message}")

    psi = fit.conditional.problem.noise_design
    spread = np.atleast_2d(np.cov(fit.noise.draws, rowvar=False))
    vague = np.einsum("ij,ij->i", psi @ spread, psi) > _VAGUE**2
    (loo,) = fit.leave_one_out.values()
    troubles = {
        "The data say little about the noise, which is then mostly the prior's,": vague,
        f"Leave-one-out is unreliable (Pareto k above {LARGEST_K})": ~(loo.pareto_k <= LARGEST_K),
    }
    for trouble, rows in troubles.items():
        if rows.any():
            first = row_name(fit.table, int(rows.argmax()))
            found.append(f"{trouble} at {rows.sum()} of {count} rows (the first is {first}).")
    judged = replace(fit, warnings=tuple(found), verdict=verdict)
    vars(judged)["leave_one_out"] = (
        fit.leave_one_out
    )  # It takes a while, so its cache carries over.
    return judged
