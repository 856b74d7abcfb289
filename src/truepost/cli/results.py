"""A fit's results, as a short table and as JSON."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from truepost.cli.terminal import number, shortened, show, show_table, with_flags
from truepost.effects.tabulated import NUMBERS, estimates, meanings, sd_of_smooth
from truepost.regression.criticism import MOST_JUDGED_ROWS
from truepost.report.estimates import percentages
from truepost.spec import NOISE_CORR, NOISE_SD, NOISE_WEIGHTS, PRIOR_SD

if TYPE_CHECKING:
    import pandas as pd

    from truepost.analytic.solution import Solution
    from truepost.features import Features
    from truepost.regression import Fit
    from truepost.verdict import Verdict

_MOMENTS, _QUANTILES = ["mean", "sd"], ["q5", "median", "q95"]


def as_json(fit: Fit, verdict: Verdict | None, interval: float = 0.9) -> dict[str, Any]:
    shared = {
        "formula": fit.features.formula.text,
        "family": fit.model.family.name,
        "event": fit.features.event,
        "rows": fit.state.summary.rows,
        "dropped_rows": fit.state.dropped_rows,
        "verdict": verdict and verdict.status,
        "warnings": list(fit.warnings),
        "notes": list(fit.features.notes),
        "length_scales": {term: dict(each) for term, each in fit.features.length_scales.items()},
        "shrunk": fit.shrinks,
        "method": fit.posterior.method,
        "standard_error": fit.posterior.standard_error,
        "judged_rows": None if fit.rows is None else min(len(fit.rows), MOST_JUDGED_ROWS),
    }
    adequacy = fit.adequacy or {}
    outputs = {
        response: shared
        | _output_json(fit, response)
        | {
            "summary": estimates(fit.features, solution, interval)[["name", *NUMBERS]].to_dict(
                "records"
            )
        }
        | {"model_fits": adequacy[response].fits if adequacy else None}
        for response, solution in zip(fit.features.responses, fit.solutions, strict=True)
    }
    check = {"check": verdict and verdict.to_json()}
    if len(outputs) == 1:
        return outputs[fit.features.responses[0]] | check
    each: list[Any] = [output["loo_log_density"] for output in outputs.values()]
    totals = {
        "summary": None,
        "coefficients": None,
        "noise_sd": None,
        "log_evidence": fit.log_evidence,
        "loo_log_density": None if None in each else sum(each),
    }
    return shared | totals | {"outputs": outputs} | check


def show_results(fit: Fit, verdict: Verdict | None, interval: float = 0.9) -> None:
    ends = percentages(interval)
    noise = f"   noise {fit.noise_formula}" if fit.state.noise else ""
    show(f"{fit.features.formula.text}{noise}   ({fit.state.summary.rows} rows)")
    _show_gp_terms(fit.features)
    adequacy = fit.adequacy
    for response, solution in zip(fit.features.responses, fit.solutions, strict=True):
        show()
        named = response if fit.solutions[1:] else ""
        _show_estimates(estimates(fit.features, solution, interval), named, ends, verdict)
        for meaning in meanings(fit.features, solution):
            show(meaning)
        show()
        _show_remarks(fit, response, solution, verdict)
        if adequacy:
            show(f"Model:   {with_flags(adequacy[response].message)}")
            can_vary = fit.model.family.has_scale and not noise
            if can_vary and any(f.aspect == "spread" for f in adequacy[response].findings[:1]):
                show("         --noise fits noise that varies.")
    if verdict:
        show(f"Sampler: {verdict}")


def _show_gp_terms(features: Features) -> None:
    for note, lengths in zip(features.notes, features.length_scales.values(), strict=True):
        listed = (
            f"{name} {number(value)}{' days' * (name in features.dates)}"
            for name, value in lengths.items()
        )
        show(f"Length scales: {', '.join(listed)}")
        show(note)


def _output_json(fit: Fit, response: str) -> dict[str, Any]:
    posterior, loo, model = fit.posteriors[response], fit.leave_one_out, fit.model
    scales = {}
    for name in posterior.scale_names:
        quantiles = posterior.scales.quantile(name, [0.05, 0.5, 0.95]).tolist()
        values = (*posterior.scale_moments(name), *quantiles)
        scales[name] = dict(zip(_MOMENTS + _QUANTILES, values, strict=True))
    held = {name: x for each in model.groupings for name, x in each.held.items()}
    if model.noise.known_sd is not None and model.family.has_scale and not model.noise.se:
        held[NOISE_SD] = model.noise.known_sd
    known = {name: {"mean": x, "sd": 0.0, "q5": x, "q95": x} for name, x in held.items()} | scales

    def picked(name: str, keys: list[str]) -> dict[str, float] | None:
        return {key: known[name][key] for key in keys} if name in known else None

    moments = zip(fit.features.names, posterior.mean.tolist(), posterior.sd.tolist(), strict=True)
    groups = [name for each in model.groupings for name in (*each.held, *each.learned)]
    smooths = {term: sd_of_smooth(term, posterior) for term in fit.features.smooths}
    found = {
        "coefficients": {name: {"mean": mean, "sd": sd} for name, mean, sd in moments},
        "scales": scales,
        "noise_sd": picked(NOISE_SD, _MOMENTS),
        "noise_corr": picked(NOISE_CORR, [*_MOMENTS, "q5", "q95"]),
        "prior_sd": picked(PRIOR_SD, _QUANTILES),
        "smooths": {term: picked(name, _QUANTILES) for term, name in smooths.items() if name},
        "groups": {name: picked(name, [*_MOMENTS, "q5", "q95"]) for name in groups},
        "log_evidence": posterior.log_evidence,
        "loo_log_density": loo[response].total if loo else None,
        "quadrature_error": posterior.standard_error if posterior.is_exact else None,
    }
    for gamma in (each for each in posterior.scale_variables if each.name == NOISE_WEIGHTS):
        pairs = zip(gamma.coords[0], gamma.labels, strict=True)
        found["noise_formula"] = fit.noise_formula
        found["noise_coefficients"] = {name: picked(label, _MOMENTS) for name, label in pairs}
    return found


def _show_estimates(
    table: pd.DataFrame, response: str, ends: tuple[str, str], verdict: Verdict | None
) -> None:
    """Print one response's estimates beside any draws'. Its name is given if it has company."""
    header, sampled = [response, "mean", "sd", *ends, "P(>0)"], {}
    if verdict:
        header += ["NUTS mean", "error/MCSE"]
        means = verdict.comparisons.query("statistic == 'mean'")
        sampled = dict(zip(means["quantity"], means[["sampled", "z"]].to_numpy(), strict=True))
    rows: dict[str, list[list[str]]] = {}
    for name, kind, label, mean, sd, low, _, high, above in table.itertuples(index=False):
        row = [name, number(mean, sd), number(sd), number(low, sd), number(high, sd)]
        row.append("" if np.isnan(above) else f"{above:.3f}")
        if (label := f"{response}: {label}" if response else label) in sampled:
            draws_mean, z = sampled[label]
            row += [number(draws_mean, sd), "" if np.isnan(z) else f"{z:+.1f}"]
        rows.setdefault(kind, []).append(row)
    show_table(header, [row for own in rows.values() for row in shortened(own)])


def _show_remarks(fit: Fit, response: str, solution: Solution, verdict: Verdict | None) -> None:
    posterior, loo = solution.posterior, (fit.leave_one_out or {}).get(response)
    if solution.noise_varies:
        weights = posterior.scales.weights
        limits = np.quantile(solution.noise_limits, 0.5, 0, weights=weights, method="inverted_cdf")
        (low, high), beyond = np.exp(limits), "beyond the standard errors, " * fit.state.se
        spread = f"runs from {low:.3g} in the quietest row to {high:.3g} in the noisiest"
        show(f"Noise:   {beyond}its sd {spread if low < high else f'is {low:.3g}'}")
    if fit.shrinks:
        show("Prior:   the weights are shrunk towards 0, by the learned prior sd")
    groupings = zip(fit.model.groupings, solution.variables[1:], strict=True)
    if sizes := [f"{effects.shape[0]:,} of {each.grouping.name}" for each, effects in groupings]:
        show(f"Groups:  {', '.join(sizes)}")
    if not posterior.is_exact:
        is_said = verdict and verdict.reference_error is not None
        error = "" if is_said else f", with an error of {posterior.standard_error:.2g} sd"
        show(f"Method:  {posterior.method}{error}")
    scores = []
    if posterior.log_evidence is not None:
        scores.append(f"log evidence {posterior.log_evidence:.2f}")
    if loo and len(loo.pit) and np.isfinite(loo.total):
        scores.append(f"leave-one-out log density {loo.total:.2f} ± {loo.standard_error:.2f}")
    if scores:
        show(f"{'Exact:' if posterior.is_exact else 'Score:'}   {', '.join(scores)}")
