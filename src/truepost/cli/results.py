"""A fit's results, as a short table and as JSON."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from truepost.analytic.varying_noise import VaryingNoise
from truepost.cli.terminal import number, show, show_table
from truepost.regression.criticism import MOST_JUDGED_ROWS
from truepost.spec import NOISE_SD, PRIOR_SD

if TYPE_CHECKING:
    from truepost.features import Features
    from truepost.regression import Fit
    from truepost.verdict import Verdict

_MOST_SHOWN = 30
_SPELT = {NOISE_SD: "noise sd", PRIOR_SD: "prior sd"}


def as_json(fit: Fit, verdict: Verdict | None) -> dict[str, Any]:
    shared = {
        "formula": fit.features.formula.text,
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
    noise = f"   noise {fit.noise_formula}" if fit.state.noise else ""
    show(f"{fit.features.formula.text}{noise}   ({fit.state.summary.rows} rows)")
    _show_gp_terms(fit.features)
    adequacy = fit.adequacy
    for response in fit.features.responses:
        show()
        _show_output(fit, response, verdict)
        if adequacy:
            show(f"Model:   {adequacy[response].message}")
            can_vary = not (noise or fit.state.groups or fit.state.se)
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
    posterior, loo = fit.posteriors[response], fit.leave_one_out
    learned = posterior.scales.names

    def moments_of(name: str) -> dict[str, float]:
        return dict(zip(("mean", "sd"), posterior.scale_moments(name), strict=True))

    if fit.state.noise:
        gamma = dict(zip(fit.state.spec.noise_features, map(moments_of, learned), strict=False))
        noise = {"noise_sd": None, "noise_formula": fit.noise_formula, "noise_coefficients": gamma}
    elif NOISE_SD in learned:
        noise = {"noise_sd": moments_of(NOISE_SD)}
    else:
        noise = {"noise_sd": None if fit.state.se else {"mean": fit.state.noise_sd, "sd": 0.0}}
    groups = {name: {"mean": x, "sd": 0.0, "q5": x, "q95": x} for name, x in fit.state.held.items()}
    for name in (name for grouping in fit.state.spec.groupings for name in grouping.learned):
        interval = posterior.scales.quantile(name, [0.05, 0.95]).tolist()
        groups[name] = moments_of(name) | dict(zip(("q5", "q95"), interval, strict=True))
    prior_sd = None
    if PRIOR_SD in learned:  # By quantiles, since its variance can be infinite.
        quantiles = posterior.scales.quantile(PRIOR_SD, [0.05, 0.5, 0.95]).tolist()
        prior_sd = dict(zip(("q5", "median", "q95"), quantiles, strict=True))
    moments = zip(fit.features.names, posterior.mean.tolist(), posterior.sd.tolist(), strict=True)
    return {
        "coefficients": {name: {"mean": mean, "sd": sd} for name, mean, sd in moments},
        **noise,
        "prior_sd": prior_sd,
        "groups": groups,
        "log_evidence": posterior.log_evidence,
        "loo_log_density": loo[response].total if loo else None,
        "quadrature_error": posterior.standard_error if posterior.is_exact else None,
    }


def _show_output(fit: Fit, response: str, verdict: Verdict | None) -> None:
    posterior, several = fit.posteriors[response], len(fit.posteriors) > 1
    spec, summary = fit.state.spec, posterior.summary()
    noise = [f"log noise sd: {name}" for name in spec.noise_features]
    others = (_SPELT.get(name, name) for name in posterior.scales.names[len(noise) :])
    names = [*spec.features, *noise, *others]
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
    linear = _shortened([rows[j] for j in np.flatnonzero(~spec.is_latent)])
    latent = [[f"({spec.is_latent.sum()} kernel weights)"]] * bool(spec.latent)
    scales = rows[len(spec.features) :]
    shown = [*linear, *latent, *_shortened(scales[: len(noise)]), *scales[len(noise) :]]
    show_table(header, [row + [""] * (len(header) - len(row)) for row in shown])

    loo = (fit.leave_one_out or {}).get(response)
    scores = (
        [] if posterior.log_evidence is None else [f"log evidence {posterior.log_evidence:.2f}"]
    )
    if loo and len(loo.pit) and np.isfinite(loo.total):
        scores.append(f"leave-one-out log density {loo.total:.2f} ± {loo.standard_error:.2f}")
    show()
    if isinstance(solution := fit.solutions[0], VaryingNoise):
        low, high = solution.components.noise_range
        show(
            f"Noise:   its sd runs from {low:.3g} in the quietest row to {high:.3g} in the noisiest"
        )
    if fit.shrinks:
        show("Prior:   the weights are shrunk towards 0, by the learned prior sd")
    if groupings := spec.groupings:
        show(f"Groups:  {', '.join(f'{len(each.levels):,} of {each.name}' for each in groupings)}")
    if not posterior.is_exact:
        show(f"Method:  {posterior.method}, with an error of {posterior.standard_error:.2g} sd")
    if scores:
        show(f"{'Exact:' if posterior.is_exact else 'Score:'}   {', '.join(scores)}")


def _shortened(rows: list[list[str]]) -> list[list[str]]:
    return rows[:_MOST_SHOWN] + [[f"({len(rows) - _MOST_SHOWN} more)"]] * (len(rows) > _MOST_SHOWN)
