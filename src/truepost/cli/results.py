"""A fit's results, as a short table and as JSON."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from truepost.cli.terminal import number, show, show_table
from truepost.regression.reporting import adequacy_of, judged_rows
from truepost.spec import NOISE_SD, PRIOR_SD

if TYPE_CHECKING:
    from truepost.features import Features
    from truepost.regression import Fit
    from truepost.verdict import Verdict

_MOST_SHOWN = 30


def as_json(fit: Fit, verdict: Verdict | None) -> dict[str, Any]:
    shared = {
        "formula": fit.features.formula.text,
        "rows": fit.state.summary.rows,
        "dropped_rows": fit.state.dropped_rows,
        "verdict": verdict and verdict.status,
        "warnings": list(fit.warnings),
        "notes": list(fit.features.notes),
        "length_scales": {term: dict(each) for term, each in fit.features.length_scales.items()},
        "judged_rows": None if fit.rows is None else len(judged_rows(fit)),
    }
    adequacy = adequacy_of(fit) or {}
    outputs = {
        response: shared
        | _output_json(fit, response)
        | {"model_fits": adequacy[response].fits if adequacy else None}
        for response in fit.features.responses
    }
    check = {"check": verdict and verdict.to_json()}
    if len(outputs) == 1:
        return outputs[fit.features.responses[0]] | check
    each: list[Any] = [output["loo_log_density"] for output in outputs.values()]
    totals = {
        "coefficients": None,
        "noise_sd": None,
        "log_evidence": fit.log_evidence,
        "loo_log_density": None if None in each else sum(each),
    }
    return shared | totals | {"outputs": outputs} | check


def show_results(fit: Fit, verdict: Verdict | None) -> None:
    show(f"{fit.features.formula.text}   ({fit.state.summary.rows} rows)")
    show_gp_terms(fit.features)
    adequacy = adequacy_of(fit)
    for response in fit.features.responses:
        show()
        _show_output(fit, response, verdict)
        if adequacy:
            show(f"Model:   {adequacy[response].message}")
            if any(finding.aspect == "spread" for finding in adequacy[response].findings[:1]):
                show("         --noise fits noise that varies.")
    if verdict:
        show(f"Sampler: {verdict}")


def show_gp_terms(features: Features) -> None:
    for note, lengths in zip(features.notes, features.length_scales.values(), strict=True):
        listed = (
            f"{name} {number(value)}{' days' * (name in features.dates)}"
            for name, value in lengths.items()
        )
        show(f"Length scales: {', '.join(listed)}")
        show(note)


def _output_json(fit: Fit, response: str) -> dict[str, Any]:
    posterior, loo = fit.posteriors[response], fit.leave_one_out
    learned = posterior.scales.names
    noise = posterior.scale_moments(NOISE_SD) if NOISE_SD in learned else (fit.state.noise_sd, 0.0)
    prior_sd = None
    if PRIOR_SD in learned:  # By quantiles, since its variance can be infinite.
        quantiles = posterior.scales.quantile(PRIOR_SD, [0.05, 0.5, 0.95]).tolist()
        prior_sd = dict(zip(("q5", "median", "q95"), quantiles, strict=True))
    moments = zip(fit.features.names, posterior.mean.tolist(), posterior.sd.tolist(), strict=True)
    return {
        "coefficients": {name: {"mean": mean, "sd": sd} for name, mean, sd in moments},
        "noise_sd": {"mean": noise[0], "sd": noise[1]},
        "prior_sd": prior_sd,
        "log_evidence": posterior.log_evidence,
        "loo_log_density": loo[response].total if loo else None,
        "quadrature_error": posterior.scales.error,
    }


def _show_output(fit: Fit, response: str, verdict: Verdict | None) -> None:
    posterior, several = fit.posteriors[response], len(fit.posteriors) > 1
    summary = posterior.summary()
    names = [*fit.features.names, *(name.replace("_", " ") for name in posterior.scales.names)]
    header = [response if several else "", "mean", "sd", "5%", "95%"]
    sampled = {}
    if verdict:
        header += ["NUTS mean", "error/MCSE"]
        means = verdict.comparisons.query("statistic == 'mean'")
        sampled = dict(zip(means["quantity"], means[["sampled", "z"]].to_numpy(), strict=True))

    rows = []
    for name, label, (mean, sd, low, _, high) in zip(
        names, summary.index, summary.to_numpy(), strict=True
    ):
        draws_mean, z = sampled.get(f"{response}: {label}" if several else label, (np.nan, np.nan))
        if label == PRIOR_SD:  # Its moments can be infinite, so it is given by quantiles.
            mean = sd = draws_mean = z = np.nan
        row = [name, number(mean, sd), number(sd), number(low, sd), number(high, sd)]
        if verdict:
            row += [number(draws_mean, sd), "" if np.isnan(z) else f"{z:+.1f}"]
        rows.append(row)
    spec = fit.state.spec
    linear = [rows[j] for j in np.flatnonzero(~spec.is_kernel)]
    gaps = [f"({len(linear) - _MOST_SHOWN} more)"] * (len(linear) > _MOST_SHOWN)
    gaps += [f"({spec.is_kernel.sum()} kernel weights)"] * bool(spec.kernels)
    blanks = [[gap, *[""] * (len(header) - 1)] for gap in gaps]
    show_table(header, [*linear[:_MOST_SHOWN], *blanks, *rows[len(spec.features) :]])

    loo = (fit.leave_one_out or {}).get(response)
    scores = (
        [] if posterior.log_evidence is None else [f"log evidence {posterior.log_evidence:.2f}"]
    )
    if loo and len(loo.pit) and np.isfinite(loo.total):
        scores.append(f"leave-one-out log density {loo.total:.2f} ± {loo.standard_error:.2f}")
    show()
    if scores:
        show(f"Exact:   {', '.join(scores)}")
