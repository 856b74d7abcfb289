"""What follows a closed-form fit on the command line: NUTS, the check, the files and the report."""

from __future__ import annotations

import atexit
import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import typer

import truepost
from truepost.cli.folder import MODEL, REPORT, TRACE, interruptible, staged
from truepost.cli.terminal import progress_bar, show_json, warn

if TYPE_CHECKING:
    import xarray as xr

    from truepost.regression import Fit
    from truepost.report.jobs import Jobs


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
    for message in result.warnings:
        warn(message)
    mcmc = mcmc and not result.why_not_to_sample
    with working_in(out, helper=mcmc and report) as (folder, jobs):
        result.save(folder / MODEL)
        # These take seconds to import, which the helper spends in the same way.
        from truepost.cli import results
        from truepost.regression.reporting import Draft

        draft = Draft(result, jobs) if report else None
        trace = verdict = None
        if mcmc:
            with sampling(f"the {'plain' if plain else 'fast'} model") as bar:
                trace = result.sample(seed=seed, plain=plain, progress=bar)
        with saving(trace, folder, jobs):
            if trace is not None:
                with progress_bar("Checking the draws"):
                    verdict = truepost.check(trace, result.posterior)
            if as_json:
                show_json(results.as_json(result, verdict))
            else:
                results.show_results(result, verdict)
            if draft:
                with progress_bar("Drawing the report"):
                    draft.write(folder / REPORT, trace, verdict)
    raise typer.Exit(verdict.exit_status if verdict else 0)


@contextmanager
def working_in(out: Path, *, helper: bool = False) -> Iterator[tuple[Path, Jobs]]:
    """Yield the folder to write in, as `staged` does, and jobs that a `helper` process shares."""
    from truepost.report.jobs import ALONE, COLLECT_EVERY, helped

    gc.set_threshold(COLLECT_EVERY)
    atexit.register(gc.freeze)  # Saves Python a last look through them all.
    jobs = helped("truepost.report.compose") if helper else nullcontext(ALONE)
    with staged(out) as folder, jobs as started:
        yield folder, started


@contextmanager
def sampling(what: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a progress bar for NUTS, and go no further with the draws of an interrupted run."""
    with interruptible(), progress_bar(f"Compiling and sampling {what}") as bar:
        yield bar


@contextmanager
def saving(trace: xr.DataTree | None, folder: Path, jobs: Jobs) -> Iterator[None]:
    """Write the trace, if there is one, by the end of the block, even if the block fails."""
    if trace is None:
        yield
        return
    job = jobs.start(write_trace, trace, folder / TRACE)
    try:
        yield
    except Exception:
        job.result()
        raise
    job.result()


def write_trace(trace: xr.DataTree, path: Path) -> None:
    from truepost.io.files import replacing

    with replacing(path) as temporary:
        trace.to_netcdf(temporary, engine="h5netcdf")
