"""A fit's results, as a short table and as JSON."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

import truepost
from truepost.analytic.solution import Solution
from truepost.cli.terminal import number, shortened, show, show_table, with_flags
from truepost.effects.tabulated import NUMBERS, estimates, meanings, sd_of_smooth
from truepost.posterior.prediction import tail_of
from truepost.regression import Fit
from truepost.spec import NOISE_CORR, NOISE_SD, NOISE_WEIGHTS, PRIOR_SD

type _Checked = truepost.Verdict | None

_MOMENTS, _ENDS, _QUANTILES = ["mean", "sd"], ["q5", "q95"], ["q5", "median", "q95"]
_FORMATS = {"P(>0)": ".3f", "error/MCSE": "+.1f"}


def as_json(fit: Fit, verdict: _Checked, interval: float = 0.9) -> dict[str, Any]:
    """Give the keys that docs/reference.md lists."""
    shared = {
        "formula": fit.features.formula.text,
        "family": fit.model.family.name,
        "event": fit.features.event,
        "rows": fit.state.summary.rows,
        "dropped_rows": fit.state.dropped_rows,
        "verdict": verdict and verdict.status,
        "warnings": fit.warnings,
        "notes": fit.features.notes,
        "length_scales": fit.features.length_scales,
        "shrunk": fit.shrinks,
        "method": fit.posterior.method,
        "standard_error": fit.posterior.standard_error,
        "judged_rows": fit.adequacy and len(fit.adequacy[fit.features.responses[0]].rows),
    }
    outputs = {
        response: shared | _output_json(fit, response, solution, interval)
        for response, solution in fit.by_response.items()
    }
    whole, *others = outputs.values()
    if others:
        loo = fit.leave_one_out and sum(each["loo_log_density"] for each in outputs.values())
        whole = shared | dict.fromkeys(["summary", "coefficients", "noise_sd"])
        whole |= {"log_evidence": fit.log_evidence, "loo_log_density": loo, "outputs": outputs}
    return whole | {"check": verdict and verdict.to_json()}


def show_results(fit: Fit, verdict: _Checked, interval: float = 0.9) -> None:
    """Print each response's estimates, beside the means of any draws that were checked."""
    features, tail = fit.features, tail_of(interval)
    headings = {"lower": f"{100 * tail:g}%", "upper": f"{100 * (1 - tail):g}%"}
    headings |= {"p_positive": "P(>0)", "sampled": "NUTS mean", "z": "error/MCSE"}
    noise = f"   noise {fit.noise_formula}" if fit.noise_formula else ""
    show(f"{features.formula.text}{noise}   ({fit.state.summary.rows} rows)")
    for remark, lengths in zip(features.notes, features.length_scales.values(), strict=True):
        each = (
            f"{k} {number(x)}{' days' if k in features.dates else ''}" for k, x in lengths.items()
        )
        show(f"Length scales: {', '.join(each)}\n{remark}")
    for response, solution in fit.by_response.items():
        table = estimates(features, solution, interval)
        title = response if fit.solutions[1:] else ""
        if verdict:
            means = verdict.comparisons.query("statistic == 'mean'").groupby("quantity").last()
            labels = [f"{title}: {label}" if title else label for label in table["label"]]
            table[["sampled", "z"]] = means[["sampled", "z"]].reindex(labels).to_numpy()
        table = pd.concat(shortened(rows) for _, rows in table.groupby("kind", sort=False))
        shown = table.drop(columns=["kind", "label", "median"])
        show()
        show_table(shown.rename(columns=headings | {"name": title}), _FORMATS, table["sd"])
        show("\n".join([*meanings(fit), ""]))
        for topic, text in _remarks(fit, response, solution, verdict):
            show(f"{topic:9}{text}")
    if verdict:
        show(f"Sampler: {verdict}")


def _output_json(fit: Fit, response: str, solution: Solution, interval: float) -> dict[str, Any]:
    posterior, model, scales = solution.posterior, fit.model, {}
    for name in posterior.scale_names:
        values = *posterior.scale_moments(name), *posterior.scales.quantile(name, [0.05, 0.5, 0.95])
        scales[name] = dict(zip(_MOMENTS + _QUANTILES, values, strict=True))
    held = {name: x for each in model.groupings for name, x in each.held.items()}
    if model.noise.known_sd is not None and model.family.has_scale and not model.noise.se:
        held[NOISE_SD] = model.noise.known_sd
    known = {name: {"mean": x, "sd": 0.0, "q5": x, "q95": x} for name, x in held.items()} | scales

    def picked(name: str, keys: list[str]) -> dict[str, float] | None:
        return {key: known[name][key] for key in keys} if name in known else None

    moments = zip(fit.features.names, posterior.mean, posterior.sd, strict=True)
    groups = [name for each in model.groupings for name in (*each.held, *each.learned)]
    smooths = {term: sd_of_smooth(term, posterior) for term in fit.features.smooths}
    found = {
        "summary": estimates(fit.features, solution, interval)[["name", *NUMBERS]],
        "coefficients": {name: {"mean": mean, "sd": sd} for name, mean, sd in moments},
        "scales": scales,
        "noise_sd": picked(NOISE_SD, _MOMENTS),
        "noise_corr": picked(NOISE_CORR, _MOMENTS + _ENDS),
        "prior_sd": picked(PRIOR_SD, _QUANTILES),
        "smooths": {term: picked(name, _QUANTILES) for term, name in smooths.items() if name},
        "groups": {name: picked(name, _MOMENTS + _ENDS) for name in groups},
        "log_evidence": posterior.log_evidence,
        "loo_log_density": fit.leave_one_out and fit.leave_one_out[response].total,
        "quadrature_error": posterior.standard_error if posterior.is_exact else None,
        "model_fits": fit.adequacy[response].fits if fit.adequacy else None,
    }
    for gamma in (each for each in posterior.scale_variables if each.name == NOISE_WEIGHTS):
        pairs = zip(gamma.coords[0], gamma.labels, strict=True)
        found["noise_formula"] = fit.noise_formula
        found["noise_coefficients"] = {name: picked(label, _MOMENTS) for name, label in pairs}
    return found


def _remarks(
    fit: Fit, response: str, solution: Solution, verdict: _Checked
) -> Iterator[tuple[str, str]]:
    """Yield the lines under one response's table, each with its topic."""
    posterior, loo = solution.posterior, (fit.leave_one_out or {}).get(response)
    if solution.noise_varies:
        weights = posterior.scales.weights
        limits = np.quantile(solution.noise_limits, 0.5, 0, weights=weights, method="inverted_cdf")
        low, high = np.exp(limits)
        its = "beyond the standard errors, its" if fit.state.se else "its"
        spread = f"runs from {low:.3g} in the quietest row to {high:.3g} in the noisiest"
        yield "Noise:", f"{its} sd {spread if low < high else f'is {low:.3g}'}"
    if fit.shrinks:
        yield "Prior:", "the weights are shrunk towards 0, by the learned prior sd"
    groupings = zip(fit.model.groupings, solution.variables[1:], strict=True)
    if sizes := [f"{effects.shape[0]:,} of {each.grouping.name}" for each, effects in groupings]:
        yield "Groups:", ", ".join(sizes)
    if not posterior.is_exact:
        is_said = verdict and verdict.reference_error is not None
        error = "" if is_said else f", with an error of {posterior.standard_error:.2g} sd"
        yield "Method:", f"{posterior.method}{error}"
    evidence = posterior.log_evidence
    scores = [] if evidence is None else [f"log evidence {evidence:.2f}"]
    if loo and len(loo.pit) and np.isfinite(loo.total):
        scores.append(f"leave-one-out log density {loo.total:.2f} ± {loo.standard_error:.2f}")
    if scores:
        yield "Exact:" if posterior.is_exact else "Score:", ", ".join(scores)
    if fit.adequacy:
        yield "Model:", with_flags((judged := fit.adequacy[response]).message)
        can_vary = fit.model.family.has_scale and not fit.noise_formula
        if can_vary and any(finding.aspect == "spread" for finding in judged.findings[:1]):
            yield "", "--noise fits noise that varies."
