"""Choose among models: formulas by leave-one-out and evidence, and scales by evidence."""

import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from truepost.analytic.empirical_bayes import most_likely_precisions
from truepost.analytic.whole_groups import MOST_GROUPS, leave_groups_out, require_affordable
from truepost.arrays import Array
from truepost.effects.transforms import canonical, transforms_of
from truepost.features import Features, Formula, parse_noise
from truepost.integrate.importance import LARGEST_K
from truepost.model.given import Isotropic
from truepost.model.noise import ConstantNoise
from truepost.regression import Fit, FitWarning, fit
from truepost.regression.cautions import UNRELIABLE
from truepost.regression.priors import UnknownNames
from truepost.regression.result import announced
from truepost.tables.frames import (
    TableLike,
    Weights,
    as_frame,
    chosen_weights,
    complete_rows,
    row_name,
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
    codes = None if leave_out is None else _groups(common, leave_out)
    given: Weights = precisions if se is None else precisions**-0.5
    if isinstance(weights, str):  # By name, so that no dot takes them for a predictor.
        common[str(weights)], given = given, str(weights)
    options |= {} if weights is None else {option: given}
    fits = _fits(parsed, common, options)
    jacobians = _log_jacobians(fits, common)

    if codes is not None:
        for each in fits.values():
            require_affordable(each.solutions[0], codes.max() + 1)
    pointwise = pd.DataFrame({text: _left_out(each, codes) for text, each in fits.items()})
    evidence = pd.Series({text: each.log_evidence for text, each in fits.items()}, dtype=float)
    if jacobians is not None:
        pointwise += jacobians if codes is None else jacobians.groupby(codes).sum()
        evidence += jacobians.sum()
    # The density of a flat intercept is a convention, which cancels only if both fits have one.
    flat = [text for text, each in fits.items() if each.model.has_flat_intercept]
    odd = [text for text in fits if text not in flat and evidence[flat].notna().any()]
    evidence[odd] = np.nan
    table = _ranking(fits, pointwise, evidence)

    notes = [f"{text} has no intercept, so its evidence cannot be compared." for text in odd]
    if dropped := len(frame) - len(common):
        notes.insert(0, f"Dropped {dropped} of {len(frame)} rows that some formula cannot use.")
    for text, each in fits.items():
        notes += _cautions(text, each, pointwise[text].hasnans, leave_out)
    if leave_out is None and any(each.groups for each in parsed):
        notes.append(
            "Leave-one-out leaves out a row, not a group: it scores predictions for the groups "
            "in the table. To score a new group, name its column in leave_out, or --leave-out."
        )
    table.attrs = {"rows": len(common), "dropped_rows": dropped, "warnings": notes}
    table.attrs["shrunk"] = [text for text, each in fits.items() if each.shrinks]
    if jacobians is not None:
        table.attrs["note"] = "Every density is that of the untransformed response."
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


def log_jacobians(features: Features, table: pd.DataFrame) -> Array:
    """Find what to add to each row's log density of the responses for that of their quantities."""
    evaluator = features.evaluator(table, features.formula.response_columns)
    total = np.zeros(len(table))
    for name, transform in transforms_of(features).items():
        if canonical(transform.source) in _quantities(features):
            total += transform.log_jacobian(evaluator.numbers(transform.source))
        if not np.isfinite(total).all():
            raise ValueError(
                f"{name} gives {transform.source.label} an infinite density at "
                f"{row_name(table, int(np.isfinite(total).argmin()))}, so it cannot be compared "
                "with another response: add a constant inside it."
            )
    return total


def _fits(formulas: list[Formula], table: pd.DataFrame, options: dict[str, Any]) -> dict[str, Fit]:
    """Fit each formula, without the `noise_corr` and the named priors that only others can use."""
    fits, errors, has_ar = {}, [], any(each.series for each in formulas)
    for formula in formulas:
        own = options | {"noise_corr": None} if has_ar and not formula.series else options
        while formula.text not in fits:
            try:
                with warnings.catch_warnings(action="ignore", category=FitWarning):
                    fits[formula.text] = fit(formula.text, table, **own)
            except UnknownNames as error:
                errors.append(error)
                priors = {key: x for key, x in options["priors"].items() if key not in error.keys}
                own = own | {"priors": priors}
            except ValueError as error:
                raise ValueError(f"In {formula.text}: {error}") from None
    misses = Counter(key for error in errors for key in error.keys)
    if unused := tuple(key for key, count in misses.items() if count == len(formulas)):
        raise UnknownNames(unused, tuple(dict.fromkeys(x for each in errors for x in each.known)))
    return fits


def _log_jacobians(fits: dict[str, Fit], table: pd.DataFrame) -> pd.DataFrame | None:
    """Find what puts each row's densities on one scale, or None if the responses are the same."""
    if len({_responses(each.features) for each in fits.values()}) == 1:
        return None
    if any(each.state.se or not each.model.family.has_scale for each in fits.values()):
        raise ValueError(
            "Known standard errors, counts and events hold for one scale of the response, so the "
            "formulas must have the same response."
        )
    if len({_quantities(each.features) for each in fits.values()}) > 1:
        raise ValueError(
            "The formulas must have the same response, or its log, square root or reciprocal: "
            "densities of different quantities cannot be compared."
        )
    return pd.DataFrame({text: log_jacobians(each.features, table) for text, each in fits.items()})


def _responses(features: Features) -> frozenset[str]:
    return frozenset(map(canonical, features.formula.responses))


def _quantities(features: Features) -> frozenset[str]:
    """Name what the responses measure. y + log(y) has no joint density of y, and stays as it is."""
    each = frozenset(canonical(transform.source) for transform in transforms_of(features).values())
    return each if len(each) == len(features.responses) else _responses(features)


def _groups(table: pd.DataFrame, column: str) -> np.ndarray:
    """Number the groups of rows that are left out together."""
    codes, levels = pd.factorize(table[column])
    if not 2 <= len(levels) <= MOST_GROUPS:
        raise ValueError(
            f"leave_out takes from 2 to {MOST_GROUPS} groups, and {column} has {len(levels):,}: "
            "name another column, such as one that puts the groups into ten folds."
        )
    return codes


def _left_out(result: Fit, codes: np.ndarray | None) -> Any:
    """Score each row, or each group that `codes` numbers, by its log density given all the rest."""
    assert result.rows is not None  # A frame's rows are all held.
    if codes is None:
        return sum(loo.log_densities for loo in (result.leave_one_out or {}).values())
    return sum(leave_groups_out(each, result.rows, codes) for each in result.solutions)


def _ranking(fits: dict[str, Fit], pointwise: pd.DataFrame, evidence: pd.Series) -> pd.DataFrame:
    """Tabulate each formula's scores, from its `pointwise` ones, with the best first."""
    totals = pointwise.sum(skipna=False).sort_values(ascending=False, kind="stable")
    differences = pointwise.sub(pointwise[totals.index[0]], axis=0)
    return pd.DataFrame(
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


def _cautions(text: str, result: Fit, is_unscored: bool, leave_out: str | None) -> Iterator[str]:
    """Say what a user should know before trusting one formula's score."""
    yield from (f"{text}: {message}" for message in result.warnings)
    if result.features.kernels:
        yield f"{text} chose its gp term from these rows, which flatters its scores."
    if is_unscored:
        yield (
            f"{text} has no score: without some {leave_out or 'row'}, a flat prior leaves a weight "
            "undetermined, or the scales cannot be integrated."
        )
    elif leave_out in result.features.levels:
        yield (
            f"{text} has a coefficient for each {leave_out}, so only the prior predicts a new one. "
            f"A group term, (1 | {leave_out}), learns how they differ."
        )
    # Under a noise formula, the fit's own warnings say this already.
    if leave_out is None and not result.solutions[0].noise_varies:
        for loo in (result.leave_one_out or {}).values():
            if loo.pareto_k is not None and (count := np.count_nonzero(loo.pareto_k > LARGEST_K)):
                yield f"{text}: {UNRELIABLE} at {count} of {result.state.summary.rows} rows."
