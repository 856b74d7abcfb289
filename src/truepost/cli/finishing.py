"""What follows a closed-form fit on the command line: NUTS, the check, the files and the report."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import typer

import truepost
from truepost.cli.terminal import note, progress_bar, show_json, warn

if TYPE_CHECKING:
    from truepost.regression import Fit

REPORT, TRACE = "report.html", "trace.nc"


def finish(
    result: Fit,
    out: Path,
    seed: int = 1,
    plain: bool = False,
    *,
    mcmc: bool = True,
    report: bool = True,
    as_json: bool = False,
) -> None:
    """Save, sample, check, print and report, then exit with the verdict's status."""
    from truepost.cli import results
    from truepost.io.files import replacing
    from truepost.io.saved import FILE_NAME

    for message in result.warnings:
        warn(message)
    if out.exists() and not out.is_dir():
        raise ValueError(f"--out must name a folder, and {out} is a file.")
    result.save(out / FILE_NAME)
    written = [FILE_NAME]
    mcmc = mcmc and not result.why_not_to_sample
    for name, renewed in ((TRACE, mcmc), (REPORT, report)):
        if (out / name).exists():
            (out / name).unlink()
            if not renewed:
                note(f"Removed {out / name}, which belonged to an earlier fit.")

    trace = verdict = None
    if mcmc:
        model = "plain" if plain else "fast"
        with progress_bar(f"Compiling and sampling the {model} model") as bar:
            trace = result.sample(seed=seed, plain=plain, progress=bar)
            verdict = truepost.check(trace, result.posterior)
        with replacing(out / TRACE) as temporary:
            trace.to_netcdf(temporary, engine="h5netcdf")
        written.append(TRACE)

    if as_json:
        show_json(results.as_json(result, verdict))
    else:
        results.show_results(result, verdict)
    if report:
        with progress_bar("Drawing the report"):
            result.report(out / REPORT, trace, verdict)
        written.append(REPORT)
    note(f"Wrote {', '.join(str(out / name) for name in written)}")
    raise typer.Exit(verdict.exit_status if verdict else 0)
