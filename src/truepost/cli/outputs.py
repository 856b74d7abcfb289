"""What `fit`, `demo` and `update` give for a fit: its files, its verdict and what is printed."""

from __future__ import annotations

import atexit
import gc
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from truepost.cli.folder import MODEL, REPORT, TRACE, interruptible, staged
from truepost.cli.terminal import note, progress_bar, show_json, warn
from truepost.io.files import replacing

if TYPE_CHECKING:
    import xarray as xr

    from truepost.regression import Fit

# Most objects here come from imports and never die. Looking through them at Python's usual rate,
# every 700 allocations, takes a fifth of a run.
_COLLECT_EVERY = 200_000


def deliver(
    result: Fit,
    out: Path,
    seed: int = 1,
    plain: bool = False,
    *,
    all_effects: bool = False,
    mcmc: bool = True,
    report: bool = True,
    as_json: bool = False,
) -> None:
    """Save, sample, check, print and report, then exit with the verdict's status."""
    gc.set_threshold(_COLLECT_EVERY)
    atexit.register(gc.freeze)  # Saves Python a last look through them all.
    for message in result.warnings:
        warn(message)
    with staged(out) as folder:
        result.save(folder / MODEL)
        trace = verdict = None
        if result.given_trace is not None and not plain:
            trace, verdict = result.trace, result.verdict
        elif mcmc and not result.why_not_to_sample:
            is_fast = result.model.family.is_conjugate and not plain
            doing = "Sampling" if is_fast else "Compiling and sampling the plain model"
            with interruptible(), progress_bar(doing) as bar:
                trace = result.sample(seed=seed, plain=plain, all_effects=all_effects, progress=bar)
        elif mcmc and (why := result.why_not_to_sample) and why not in result.warnings:
            note(why)
        if trace is not None:
            write_trace(trace, folder / TRACE)
            with progress_bar("Checking the draws"):
                verdict = verdict or result.verdict_on(trace)

        from truepost.cli import results

        if as_json:
            show_json(results.as_json(result, verdict))
        else:
            results.show_results(result, verdict)
        if report:
            from truepost.report import write_report

            with progress_bar("Drawing the report"):
                write_report(folder / REPORT, result.as_subject(), trace, verdict)
    raise typer.Exit(verdict.exit_status if verdict else 0)


def write_trace(trace: xr.DataTree, path: Path) -> None:
    with replacing(path) as temporary:
        trace.to_netcdf(temporary, engine="h5netcdf")
