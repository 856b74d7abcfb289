"""`truepost fit --noise`: a fit whose noise varies, which NUTS must sample."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import typer

from truepost.cli.finishing import sampling, saving, working_in
from truepost.cli.folder import MODEL, REPORT
from truepost.cli.terminal import number, progress_bar, show, show_json, show_table, warn

if TYPE_CHECKING:
    from truepost.tables.frames import Table
    from truepost.varying import VaryingFit
    from truepost.verdict import Verdict
    from truepost.verdict.adequacy import Adequacy

_MOST_SHOWN = 30


def fit_varying_noise(
    formula: str,
    frame: Table,
    noise: str,
    out: Path,
    *,
    prior_sd: float | None = None,
    prior_precision: float | None = None,
    noise_sd: float | None = None,
    weights: str | None = None,
    seed: int = 1,
    plain: bool = False,
    mcmc: bool = True,
    report: bool = True,
    as_json: bool = False,
) -> NoReturn:
    """Sample, check, save, print and report, then exit with the verdict's status."""
    if noise_sd is not None:
        raise ValueError("--noise learns the noise sd, so it cannot go with --noise-sd.")
    if not mcmc:
        raise ValueError("Varying noise has no closed form, so --noise cannot go with --no-mcmc.")
    from truepost.varying import fit_varying
    from truepost.varying.adequacy import adequacy_of

    with working_in(out) as (folder, jobs):
        with sampling(f"the {'plain' if plain else 'fast'} model") as bar:
            fit = fit_varying(
                formula,
                frame,
                noise,
                prior_sd=prior_sd,
                prior_precision=prior_precision,
                weights=weights,
                seed=seed,
                plain=plain,
                progress=bar,
            )
        for message in fit.warnings:
            warn(message)
        fit.save(folder / MODEL)
        verdict, adequacy = fit.verdict, adequacy_of(fit)
        assert verdict
        assert adequacy
        with saving(fit.trace, folder, jobs):
            if as_json:
                show_json(_as_json(fit, verdict, adequacy))
            else:
                _show(fit, verdict, adequacy)
            if report:
                with progress_bar("Drawing the report"):
                    fit.report(folder / REPORT)
    raise typer.Exit(verdict.exit_status)


def _as_json(fit: VaryingFit, verdict: Verdict, adequacy: Adequacy) -> dict[str, Any]:
    weights, gamma, tau = fit.summaries()
    (loo,) = (fit.leave_one_out or {}).values()
    return {
        "formula": fit.features.formula.text,
        "rows": fit.state.summary.rows,
        "dropped_rows": fit.state.dropped_rows,
        "verdict": verdict.status,
        "warnings": list(fit.warnings),
        "notes": list(fit.features.notes),
        "length_scales": {term: dict(each) for term, each in fit.features.length_scales.items()},
        "coefficients": weights[["mean", "sd"]].to_dict("index"),
        "noise_sd": None,
        "noise_formula": fit.noise_formula,
        "noise_coefficients": gamma[["mean", "sd"]].to_dict("index"),
        "prior_sd": tau[["q5", "median", "q95"]].iloc[0].to_dict() if len(tau) else None,
        "log_evidence": None,
        "loo_log_density": loo.total,
        "quadrature_error": None,
        "model_fits": adequacy.fits,
        "judged_rows": fit.state.summary.rows,
        "check": verdict.to_json(),
    }


def _show(fit: VaryingFit, verdict: Verdict, adequacy: Adequacy) -> None:
    show(f"{fit.features.formula.text}   noise {fit.noise_formula}   ({len(fit.rows or ())} rows)")
    from truepost.cli.results import show_gp_terms

    show_gp_terms(fit.features)
    weights, gamma, tau = fit.summaries()
    weights = weights.loc[~fit.state.spec.is_kernel]
    for title, tables in {"": (weights, tau), "log noise sd": (gamma,)}.items():
        rows = []
        for table in tables:
            rows += [
                [name, number(mean, sd), number(sd), number(low, sd), number(high, sd)]
                for name, (mean, sd, low, _, high) in zip(
                    table.index, table.to_numpy(), strict=True
                )
            ][:_MOST_SHOWN]
            if len(table) > _MOST_SHOWN:
                rows.append([f"({len(table) - _MOST_SHOWN} more)", "", "", "", ""])
        show()
        show_table([title, "mean", "sd", "5%", "95%"], rows)
    show()
    low, high = fit.noise.extremes
    show(f"Noise:   its sd runs from {low:.3g} in the quietest row to {high:.3g} in the noisiest")
    (loo,) = (fit.leave_one_out or {}).values()
    if number(loo.total):
        show(f"Score:   leave-one-out log density {loo.total:.2f} ± {loo.standard_error:.2f}")
    show(f"Model:   {adequacy.message}")
    show(f"Sampler: {verdict}")
