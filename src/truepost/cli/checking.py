"""`truepost exact` and `truepost check`: the user's own PyMC model, and anyone's draws."""

from __future__ import annotations

import runpy
import sys
import traceback
from contextlib import nullcontext, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

import truepost
from truepost.cli.options import AsJson, SamplerSeed
from truepost.cli.outputs import MODEL, REPORT, TRACE, interruptible, staged, write_trace
from truepost.cli.terminal import progress_bar, shortened, show, show_json, show_table, warn

if TYPE_CHECKING:
    from truepost.posterior import Posterior
    from truepost.verdict import Verdict
    from truepost.verdict.matching import Matched

_PLAIN_LABELS = ("integer", "floating", "string")
# Past this, the quadrature's error can reach the digits that are printed.
_NOTABLE_ERROR = 1e-4

_SCRIPT_HELP = "A Python file with a build() that returns a model, or with a model. It is run."
Script = Annotated[Path, Argument(metavar="SCRIPT", help=_SCRIPT_HELP)]


def exact(script: Script, as_json: AsJson = False) -> None:
    """Print the exact posterior of your own PyMC or Bambi model, without sampling."""
    model = _load_model(script)
    from truepost.graph.limits import NoPosterior

    try:
        with progress_bar("Deriving the exact posterior"):
            posterior = truepost.derive(model)
    except NoPosterior:
        raise
    except ValueError as refusal:
        raise ValueError(f"{refusal} `truepost check` can still judge its draws.") from refusal
    _warn_if_rough(posterior)
    if as_json:
        show_json(_posterior_json(posterior))
        return
    table = posterior.summary().astype({"mean": object}).fillna({"mean": "undefined"})
    table = table.reset_index().set_axis(["", "mean", "sd", "5%", "50%", "95%"], axis=1)
    table = shortened(table, len(posterior.scales.names))
    show_table(table, {}, table["sd"])
    if (evidence := posterior.log_evidence) is None:
        show("\nLog evidence: none, since a prior is flat or a density may not be normalised.")
    else:
        show(f"\nLog evidence: {evidence:.4f}")
    if names := ", ".join(posterior.scales.names):
        show(f"Integrated numerically: {names} (error estimate {posterior.scales.error:.0e}).")
    for name, reason in posterior.omitted.items():
        show(f"Left out: {name}, because {reason}.")


def check(
    script: Script,
    traces: Annotated[
        list[Path] | None,
        Argument(metavar="TRACE", help="netCDF or CSV draws. With none, NUTS is run."),
    ] = None,
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="Folder for report.html, and for trace.nc if NUTS is run."),
    ] = None,
    false_alarm_rate: Annotated[
        float, Option(metavar="P", help="How often right draws may get disagrees.")
    ] = 0.01,
    seed: SamplerSeed = 1,
    as_json: AsJson = False,
) -> None:
    """Check draws, from any sampler, against your own PyMC or Bambi model."""
    from truepost.io.traces import read_trace

    if not 0 < false_alarm_rate < 1:
        raise ValueError(f"--false-alarm-rate must lie between 0 and 1, not {false_alarm_rate}.")
    if out and (out / MODEL).exists():
        raise ValueError(
            f"{out} holds a saved fit, whose report this would replace: choose another --out."
        )
    # A trace.nc that is there may be the very draws to check.
    names = (REPORT,) if traces else (TRACE, REPORT)
    with staged(out, names) if out else nullcontext() as folder:
        model = _load_model(script)
        trace = read_trace(traces) if traces else None
        from truepost.checking.models import ModelCheck

        with progress_bar("Working out the posterior"):
            basis = ModelCheck(model)
        _warn_if_rough(basis.posterior)
        if trace is None:
            trace = _sample(basis.model, seed)
            if folder:
                write_trace(trace, folder / TRACE)
        verdict, matched = basis.run(trace, false_alarm_rate)
        if matched.may_be_misnamed:
            warn(f"Is a variable misnamed? {matched}")
        _show_check(verdict, matched, basis.posterior, as_json)
        if folder:
            from truepost.report import write_check_report

            with progress_bar("Drawing the report"):
                write_check_report(folder / REPORT, trace, matched, verdict, script.name)
    raise Exit(verdict.exit_status)


def _show_check(
    verdict: Verdict, matched: Matched, posterior: Posterior | None, as_json: bool
) -> None:
    if as_json:
        table = verdict.comparisons.rename(columns={"exact": verdict.expected})
        details = {"matched": dict(matched.found), "comparisons": table}
        summary = {"verdict": verdict.status, "basis": verdict.basis, "check": verdict.to_json()}
        show_json(summary | details | (_posterior_json(posterior) if posterior else {}))
        return
    if posterior:
        _show_comparisons(verdict, len(set(posterior.scales.names) & set(matched.draws.variables)))
    if not matched.notes:  # Otherwise the verdict says it.
        show(str(matched))
    show(str(verdict))


def _load_model(script: Path) -> Any:
    """Run the script, though not as __main__. What it prints goes to standard error."""
    if not script.is_file():
        raise ValueError(f"There is no file {script}.")
    if script.suffix not in ("", ".py"):
        raise ValueError(f"SCRIPT comes first and must be a Python file, not {script}.")
    from truepost.graph.bambi import is_model

    folder = str(script.resolve().parent)
    sys.path.insert(0, folder)  # As Python does, so that it can import its neighbours.
    try:
        with redirect_stdout(sys.stderr):
            names = runpy.run_path(str(script), run_name="truepost_script")
            model = names["build"]() if callable(names.get("build")) else names.get("model")
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f" at line {frame.lineno}" for frame in frames if frame.filename == str(script)]
        raise ValueError(
            f"{script} failed{lines[-1] if lines else ''}: {type(error).__name__}: {error}"
        ) from error
    finally:
        sys.path.remove(folder)
    if not is_model(model):
        raise ValueError(
            f"{script} needs a build() that returns a PyMC or Bambi model, or such a model named "
            f"model, but it gives {None if model is None else type(model)}."
        )
    return model


def _warn_if_rough(posterior: Posterior | None) -> None:
    if posterior and posterior.is_exact and posterior.standard_error > _NOTABLE_ERROR:
        warn(f"The integral is good to only about {posterior.standard_error:.0e}.")


def _sample(model: Any, seed: int) -> Any:
    """Sample at PyMC's defaults, since the question is whether the user's own run is right."""
    import pandas as pd
    import pymc as pm

    from truepost.labels import spelling

    # nutpie and netCDF take numbers and text, and the check knows any label by its spelling.
    for dim, labels in model.coords.items():
        if labels and pd.api.types.infer_dtype(labels, skipna=False) not in _PLAIN_LABELS:
            model.coords[dim] = tuple(map(spelling, labels))
    with interruptible(), progress_bar("Compiling and sampling"), redirect_stdout(sys.stderr):
        return pm.sample(chains=4, nuts_sampler="nutpie", random_seed=seed, quiet=True, model=model)


def _posterior_json(posterior: Posterior) -> dict[str, Any]:
    """JSON has no infinity, so `infinite_variance` names the quantities whose sd is null."""
    summary = posterior.summary()
    return {
        "parameters": summary.to_dict("index"),
        "infinite_variance": summary.index[summary["sd"] == float("inf")].tolist(),
        "log_evidence": posterior.log_evidence,
        "log_evidence_error": posterior.log_evidence_error,
        "method": posterior.method,
        "standard_error": posterior.standard_error,
        "integrated": [scale.name for scale in posterior.scales.scalars if not scale.dependent],
        "quadrature_error": posterior.standard_error if posterior.is_exact else None,
        "omitted": dict(posterior.omitted),
    }


def _show_comparisons(verdict: Verdict, scales: int) -> None:
    """Print each mean and sd beside the draws'. The last `scales` rows are never cut."""
    tests = verdict.comparisons
    means, sds = (tests[tests["statistic"] == each].reset_index() for each in ("mean", "sd"))
    columns = ["exact", "sampled", "z"]
    table = shortened(means[["quantity", *columns]].join(sds[columns], rsuffix=" of sd"), scales)
    table.columns = ["", "mean", "sampled", "error/MCSE", "sd", "sampled", "error/MCSE"]
    show_table(table, {"error/MCSE": "+.1f"}, table["sd"])
    if means["z"].hasnans or sds["z"].hasnans:
        show("A blank: the tails are too heavy for an MCSE, so the quantiles were tested instead.")
    show()
