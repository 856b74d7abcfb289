"""Choose among models: formulas by leave-one-out and evidence, and scales by evidence."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from truepost.analytic.empirical_bayes import most_likely_precisions
from truepost.analytic.whole_groups import MOST_GROUPS, leave_groups_out, require_affordable
from truepost.effects import canonical_responses, log_jacobians, quantities
from truepost.features import Formula, parse_noise
from truepost.integrate.importance import LARGEST_K
from truepost.model.given import Isotropic
from truepost.model.noise import ConstantNoise
from truepost.regression import Fit, FitWarning, fit
from truepost.regression.criticism import UNRELIABLE
from truepost.regression.priors import UnknownNames
from truepost.regression.result import announced
from truepost.tables.frames import (
    TableLike,
    Weights,
    as_frame,
    chosen_weights,
    complete_rows,
    trials_by_row,
)


def compare(
    formulas: Sequence[str],
    data: TableLike,
    *,
    weights: Weights = None,
    se: Weights = None,
    leave_out: str | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Rank formulas by leave-one-out, the best first, on the rows that all of them can use.

    `loo_difference` is from the best, and `difference_se` is its standard error, from the rows'
    paired differences. `evidence_rank` ranks by `log_evidence`, which is NaN where it cannot be
    compared. `attrs` holds `rows`, `dropped_rows`, `warnings` and the formulas whose weights are
    `shrunk`, and also `leave_out` and the number of `groups` if those are left out.

    Args:
        formulas: Two or more formulas, with one response or with transforms of one.
        data: The table, in any form that fits in memory.
        weights: The rows' precisions, as a column's name or an array.
        se: Each row's known noise sd, in the same form.
        leave_out: A column. The rows that share a value of it are left out together, and scored by
            their joint density. By default each row is left out alone.
        options: Any other options of `fit`. A `noise` formula goes with each formula, a prior by
            name with each that has the name, and `noise_corr` with each that has an ar term.

    >>> rows = {"x": [0, 1, 2, 3, 4], "y": [0, 3, 4, 5, 8]}
    >>> compare(["y ~ 1", "y ~ x"], rows, noise_sd=1).index.tolist()
    ['y ~ x', 'y ~ 1']
    """
    if isinstance(formulas, str) or len(set(formulas)) < 2:
        raise ValueError("Give at least two different formulas to compare.")
    option = "se" if se is not None else "weights"
    if options.get("trials") is not None and weights is None and se is None:
        option, weights = "trials", trials_by_row(data, options["trials"])
    frame, weights = as_frame(data), chosen_weights(data, weights, se)
    parsed = [Formula.parse(text, list(frame.columns), weights) for text in dict.fromkeys(formulas)]
    columns = [name for each in parsed for name in each.columns]
    if (noise := options.get("noise")) is not None:
        columns += parse_noise(noise, parsed[0], list(frame.columns), weights).predictor_columns
    if leave_out is not None:
        if not isinstance(leave_out, str):
            raise ValueError(f"leave_out is the name of one column, not {leave_out!r:.80}.")
        columns.append(leave_out)
    common, precisions = complete_rows(frame, columns, weights)
    codes = np.arange(len(common)) if leave_out is None else _groups(common, leave_out)
    given: Weights = precisions if se is None else precisions**-0.5
    if isinstance(weights, str):  # By name, so that no dot takes them for a predictor.
        common[str(weights)], given = given, str(weights)
    options |= {} if weights is None else {option: given}
    fits = _fits(parsed, common, options)
    jacobians, on_scale = _log_jacobians(fits, common)

    pointwise = _rows_left_out(fits) if leave_out is None else _groups_left_out(fits, codes)
    pointwise += jacobians.groupby(codes).sum()
    totals = pointwise.sum(skipna=False).sort_values(ascending=False, kind="stable")
    differences = pointwise.sub(pointwise[totals.index[0]], axis=0)
    evidence, notes = _comparable_evidence(fits)
    evidence += jacobians.sum()
    shrunk = [text for text, each in fits.items() if each.shrinks]
    table = pd.DataFrame(
        {
            "columns": {text: len(each.features.names) for text, each in fits.items()},
            "loo_log_density": totals,
            "loo_se": pointwise.std(ddof=0, skipna=False) * np.sqrt(len(pointwise)),
            "loo_difference": differences.sum(skipna=False),
            "difference_se": differences.std(ddof=0, skipna=False) * np.sqrt(len(pointwise)),
            "log_evidence": evidence,
            "evidence_rank": evidence.rank(ascending=False, method="min"),
        },
        index=totals.index.rename("formula"),
    )

    if dropped := len(frame) - len(common):
        notes.insert(0, f"Dropped {dropped} of {len(frame)} rows that some formula cannot use.")
    notes += [f"{text}: {message}" for text, each in fits.items() for message in each.warnings]
    notes += [
        f"{text} chose its gp term from these rows, which flatters its scores."
        for text, each in fits.items()
        if each.features.kernels
    ]
    unscored = list(totals.index[totals.isna()])
    notes += (
        _row_notes(fits, unscored) if leave_out is None else _group_notes(fits, unscored, leave_out)
    )
    table.attrs = {"rows": len(common), "dropped_rows": dropped, "warnings": notes}
    table.attrs |= {"shrunk": shrunk, **on_scale}
    if leave_out is not None:
        table.attrs |= {"leave_out": leave_out, "groups": len(pointwise)}
    for message in notes:
        warnings.warn(message, FitWarning, stacklevel=2)
    return table


def maximise_evidence(formula: str, data: TableLike, *, weights: Weights = None) -> Fit:
    """Fit w ~ N(0, α⁻¹I) at the α and σ that make the data most probable (Bishop 3.5).

    The result treats them as known, so its intervals are too narrow when rows are few. They are
    `result.state.prior.precision` and `result.state.noise_sd`, and an update keeps them.

    Args:
        formula: The response and the terms, with no groups.
        data: The table.
        weights: The rows' precisions, as a column's name or an array.

    >>> state = maximise_evidence("y ~ 1", {"y": [1, 2, 3]}).state
    >>> round(state.prior.precision, 3), round(state.noise_sd, 3)
    (0.273, 1.0)
    """
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        start = fit(formula, data, prior_precision=1, noise_sd=1, weights=weights)
    if start.features.groups:
        raise ValueError("maximise_evidence takes no group terms: truepost.fit learns their sds.")
    if start.solutions[1:]:
        raise ValueError("Each output has its own maximum, so fit one response at a time.")
    alpha, beta = most_likely_precisions(start.solutions[0])
    prior = Isotropic(start.state.prior.columns, alpha)
    model = replace(start.model, priors=(prior,), noise=ConstantNoise(sd=beta**-0.5))
    return announced(
        Fit.of(replace(start.state, model=model, refined=None), start.table, start.rows)
    )


def _fits(formulas: list[Formula], table: pd.DataFrame, options: dict[str, Any]) -> dict[str, Fit]:
    fits, unknown, has_ar = {}, {}, any(each.series for each in formulas)
    for formula in formulas:
        text = formula.text
        own = options | {"noise_corr": None} if has_ar and not formula.series else options
        try:
            fits[text] = _named_fit(text, table, own)
        except UnknownNames as error:
            unknown[text] = error
            priors = {key: v for key, v in options["priors"].items() if key not in error.keys}
            fits[text] = _named_fit(text, table, own | {"priors": priors})
    for key in options["priors"].keys() if len(unknown) == len(formulas) else ():
        if all(key in error.keys for error in unknown.values()):
            names = dict.fromkeys(name for error in unknown.values() for name in error.known)
            raise UnknownNames((key,), tuple(names))
    return fits


def _named_fit(formula: str, table: pd.DataFrame, options: dict[str, Any]) -> Fit:
    try:
        with warnings.catch_warnings(action="ignore", category=FitWarning):
            return fit(formula, table, **options)
    except UnknownNames:
        raise
    except ValueError as error:
        raise ValueError(f"In {formula}: {error}") from None


def _log_jacobians(
    fits: dict[str, Fit], table: pd.DataFrame
) -> tuple[pd.DataFrame, dict[Any, str]]:
    """What puts each row's densities on one scale, and a note of it if the responses differ."""
    features = {text: each.features for text, each in fits.items()}
    if len(set(map(canonical_responses, features.values()))) == 1:
        return pd.DataFrame(0.0, range(len(table)), list(fits)), {}
    if not all(each.model.family.has_scale for each in fits.values()):
        raise ValueError("Counts and events have no density to transform: use one response.")
    if len(set(map(quantities, features.values()))) > 1:
        raise ValueError(
            "The formulas must have the same response, or its log, square root or reciprocal: "
            "densities of different quantities cannot be compared."
        )
    if any(each.state.se for each in fits.values()):
        raise ValueError(
            "Known standard errors hold for one scale of the response, so the formulas must "
            "have the same response."
        )
    each = {text: log_jacobians(found, table) for text, found in features.items()}
    return pd.DataFrame(each), {"note": "Every density is that of the untransformed response."}


def _groups(table: pd.DataFrame, column: str) -> np.ndarray:
    """Number the groups of rows that are left out together."""
    codes, levels = pd.factorize(table[column])
    if not 2 <= len(levels) <= MOST_GROUPS:
        raise ValueError(
            f"leave_out takes from 2 to {MOST_GROUPS} groups, and {column} has {len(levels):,}: "
            "name another column, such as one that puts the groups into ten folds."
        )
    return codes


def _rows_left_out(fits: dict[str, Fit]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            text: sum(loo.log_densities for loo in (each.leave_one_out or {}).values())
            for text, each in fits.items()
        }
    )


def _groups_left_out(fits: dict[str, Fit], codes: np.ndarray) -> pd.DataFrame:
    for each in fits.values():
        require_affordable(each.solutions[0], codes.max() + 1)
    scores = {}
    for text, each in fits.items():
        assert each.rows is not None  # A frame's rows are all held.
        scores[text] = sum(leave_groups_out(own, each.rows, codes) for own in each.solutions)
    return pd.DataFrame(scores)


def _row_notes(fits: dict[str, Fit], unscored: list[str]) -> Iterator[str]:
    for text, each in fits.items():
        # Under a noise formula, the fit's own warnings say this already.
        for loo in () if each.solutions[0].noise_varies else (each.leave_one_out or {}).values():
            if loo.pareto_k is not None and (count := np.count_nonzero(loo.pareto_k > LARGEST_K)):
                yield f"{text}: {UNRELIABLE} at {count} of {each.state.summary.rows} rows."
    for text in unscored:
        yield (
            f"{text} has no leave-one-out density: under a flat prior, some row alone sets a "
            "weight."
        )
    if any(each.features.groups for each in fits.values()):
        yield (
            "Leave-one-out leaves out a row, not a group: it scores predictions for the groups "
            "in the table. To score a new group, name its column in leave_out, or --leave-out."
        )


def _group_notes(fits: dict[str, Fit], unscored: list[str], column: str) -> Iterator[str]:
    for text, each in fits.items():
        if text in unscored:
            yield (
                f"{text} has no score: without some {column}, a flat prior leaves a weight "
                "undetermined, or the scales cannot be integrated."
            )
        elif column in each.features.levels:
            yield (
                f"{text} has a coefficient for each {column}, so only the prior predicts a new "
                f"one. A group term, (1 | {column}), learns how they differ."
            )


def _comparable_evidence(fits: dict[str, Fit]) -> tuple[pd.Series, list[str]]:
    """The density of a flat intercept is a convention, which cancels only if both have one."""
    evidence = pd.Series({text: each.log_evidence for text, each in fits.items()}, dtype=float)
    without = [text for text, each in fits.items() if not each.model.has_flat_intercept]
    if len(without) == len(fits) or evidence.drop(without).isna().all():
        return evidence, []
    evidence[without] = np.nan
    return evidence, [
        f"{text} has no intercept, so its evidence cannot be compared with the others'."
        for text in without
    ]
