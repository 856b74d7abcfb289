"""`truepost demo` and `truepost fit`: closed form, NUTS, check and report."""

from __future__ import annotations

from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import truepost
from truepost.cli.options import Json, NoiseSd, Out, PriorPrecision, PriorSd, Seed, Weights
from truepost.cli.tables import Data, load_for_formulas, reads_table
from truepost.cli.terminal import note, progress_bar, show_json, warn
from truepost.io.options import TableOptions

if TYPE_CHECKING:
    from truepost.regression import Fit

DEMO_FORMULA = "body_mass_g ~ flipper_length_mm + species"
REPORT, TRACE = "report.html", "trace.nc"


def demo(out: Out = Path("truepost-demo"), seed: Seed = 1, as_json: Json = False) -> None:
    """Fit the Palmer penguins, sample the plain PyMC model, and check it."""
    with resources.as_file(resources.files("truepost") / "data" / "penguins.csv") as path:
        frame = load_for_formulas(path, [DEMO_FORMULA], TableOptions())
    finish(truepost.fit(DEMO_FORMULA, frame), out, seed=seed, plain=True, as_json=as_json)


@reads_table
def fit(
    data: Data,
    formula: Annotated[str, Argument(metavar="FORMULA", help='Such as "y ~ x + C(g)".')],
    out: Out = Path("truepost-out"),
    noise_sd: NoiseSd = None,
    prior_sd: PriorSd = None,
    prior_precision: PriorPrecision = None,
    weights: Weights = None,
    plain: Annotated[bool, Option("--plain", help="Sample the plain, row-wise model.")] = False,
    no_mcmc: Annotated[bool, Option("--no-mcmc", help="Give the closed form only.")] = False,
    no_report: Annotated[bool, Option("--no-report", help="Write no report.")] = False,
    seed: Seed = 1,
    as_json: Json = False,
    *,
    table_options: TableOptions,
) -> None:
    """Fit a formula to a table exactly, sample it with NUTS, and compare the two."""
    if plain and no_mcmc:
        raise ValueError("--plain chooses the model to sample, so it cannot go with --no-mcmc.")
    result = truepost.fit(
        formula,
        load_for_formulas(data, [formula], table_options, weights),
        noise_sd=noise_sd,
        prior_sd=prior_sd,
        prior_precision=prior_precision,
        weights=weights,
    )
    finish(result, out, seed, plain, mcmc=not no_mcmc, report=not no_report, as_json=as_json)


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
