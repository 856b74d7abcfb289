"""The commands that fit rows: `demo`, `fit`, `update` and `compare`."""

import atexit
import gc
import math
import os
from contextlib import nullcontext
from dataclasses import replace
from importlib import resources
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import truepost
from truepost.cli import options
from truepost.cli.options import DATA_HELP, AsJson, OutFolder, SamplerSeed, Scheduler
from truepost.cli.outputs import MODEL, REPORT, TRACE, interruptible, locked, staged, write_trace
from truepost.cli.tables import load_for_formulas, open_for_fit, open_for_formulas
from truepost.cli.terminal import note, progress_bar, show, show_json, show_table, warn
from truepost.tables.options import TableOptions

DEMO_FORMULA = "body_mass_g ~ flipper_length_mm + species"
# Most objects here come from imports and never die. Looking through them at Python's usual rate,
# every 700 allocations, takes a fifth of a run.
_COLLECT_EVERY = 200_000


def demo(
    out: OutFolder = Path("truepost-demo"), seed: SamplerSeed = 1, as_json: AsJson = False
) -> None:
    """Fit the Palmer penguins, sample the plain PyMC model, and check it."""
    with resources.as_file(resources.files("truepost") / "data" / "penguins.csv") as path:
        frame = load_for_formulas(path, [DEMO_FORMULA], TableOptions())
    _deliver(truepost.fit(DEMO_FORMULA, frame), out, as_json, seed=seed, plain=True)


def fit(
    *,
    first: Annotated[Path, Argument(metavar="DATA", help=DATA_HELP)],
    more: Annotated[list[Path] | None, Argument(metavar="MORE", help="Further files.")] = None,
    formula: Annotated[str, Argument(metavar="FORMULA", help='Such as "y ~ x + (1 | g)".')],
    out: OutFolder = Path("truepost-out"),
    plain: Annotated[bool, Option("--plain", help="Sample the plain, row-wise model.")] = False,
    all_effects: Annotated[
        bool, Option("--all-effects", help="Put the groups' effects in the trace, even over 500.")
    ] = False,
    no_mcmc: Annotated[bool, Option("--no-mcmc", help="Do not check the fit with NUTS.")] = False,
    no_report: Annotated[bool, Option("--no-report", help="Write no report.")] = False,
    seed: SamplerSeed = 1,
    as_json: AsJson = False,
    scheduler: Scheduler = None,
    model_options: dict[str, Any],
    table_options: TableOptions,
) -> None:
    """Fit a formula to a table exactly, sample it with NUTS, and compare the two."""
    if plain and no_mcmc:
        raise ValueError("--plain chooses the model to sample, so it cannot go with --no-mcmc.")
    if "~" not in formula and (more or os.path.isfile(formula)):
        raise ValueError('Give the files and then one formula in quotes, as in: a.csv "y ~ x".')
    from truepost.features import Formula

    needs_rows = {
        "--noise": "noise" in model_options,
        "ar(...)": Formula.has_series(formula),
        "--family": model_options.get("family", "gaussian") != "gaussian",
        "--plain": plain,
    }
    held_for = next((option for option in needs_rows if needs_rows[option]), None)
    if held_for and scheduler:
        raise ValueError(f"{held_for} needs every row here, so it cannot go with --scheduler.")
    data = [first, *(more or [])]
    with open_for_formulas(
        data, [formula], table_options, model_options, scheduler=scheduler, held_for=held_for
    ) as parts:
        table = parts.held() if held_for else parts
        with progress_bar("Fitting") if held_for else nullcontext():
            result = truepost.fit(formula, table, **model_options, seed=seed)
    result = replace(result, state=replace(result.state, conventions=parts.conventions))
    sampling = {"seed": seed, "plain": plain, "all_effects": all_effects}
    _deliver(result, out, as_json, mcmc=not no_mcmc, report=not no_report, **sampling)


def update(
    model: options.FitPath,
    data: options.DataPaths,
    out: OutFolder,
    table_options: TableOptions,
    mcmc: Annotated[bool, Option("--mcmc", help="Also sample and check the new fit.")] = False,
    report: Annotated[bool, Option("--report", help="Also write a report.")] = False,
    seed: SamplerSeed = 1,
    as_json: AsJson = False,
    scheduler: Scheduler = None,
) -> None:
    """Add rows to a saved fit. Its categories, knots and centres stay as they are."""
    with locked(out):  # From before the load, or another update's rows could be lost.
        earlier = truepost.load(model)
        earlier.require_updatable()
        with open_for_fit(data, earlier.state, table_options, scheduler=scheduler) as (found, how):
            later = earlier.update(found.parts(how))
        _deliver(later, out, as_json, mcmc=mcmc, report=report, seed=seed)


def compare(
    data: Annotated[Path, Argument(metavar="DATA", help=DATA_HELP)],
    formulas: Annotated[list[str], Argument(metavar="FORMULA FORMULA", help="Each in quotes.")],
    model_options: dict[str, Any],
    table_options: TableOptions,
    leave_out: Annotated[
        str | None, Option(metavar="COLUMN", help="Leave out each of its groups, not each row.")
    ] = None,
    seed: SamplerSeed = 1,
    as_json: AsJson = False,
) -> None:
    """Rank formulas on the same rows, by leave-one-out and by evidence."""
    paths = [data]
    while len(formulas) > 1 and os.path.exists(formulas[0]):  # A shell has expanded a pattern.
        paths.append(Path(formulas.pop(0)))
    read = formulas
    if leave_out is not None:  # A group term has its column read, as ids.
        read = [*formulas, f"{formulas[0].partition('~')[0]}~ (1 | `{leave_out}`)"]
    with open_for_formulas(paths, read, table_options, model_options, held_for="compare") as parts:
        frame = parts.held()
    table = truepost.compare(formulas, frame, leave_out=leave_out, seed=seed, **model_options)
    for message in table.attrs["warnings"]:
        warn(message)
    if as_json:
        show_json({**table.attrs, "models": table.reset_index()})
        return

    scores = ["leave-one-out" if leave_out is None else "leave-group-out", "se", "difference", "se"]
    headings = [f"{table.attrs['rows']} rows", "columns", *scores, "log evidence", "its rank"]
    formats = dict.fromkeys(headings, ".2f") | {"its rank": ".0f"}
    show_table(table.reset_index().set_axis(headings, axis=1), formats)
    if leave_out is not None:
        show(f"Each of the {table.attrs['groups']} groups of {leave_out} is left out whole.")
    if shrunk := table.attrs["shrunk"]:
        show(f"The weights are shrunk towards 0 in: {'; '.join(shrunk)}")
    if "note" in table.attrs:
        show(table.attrs["note"])
    difference, se = table[["loo_difference", "difference_se"]].iloc[1]
    if not math.isnan(difference):
        margin = "by more than" if -difference > 2 * se else "but the next is within"
        show(f"\n{table.index[0]} predicts best, {margin} two standard errors.")


def _deliver(
    result: "truepost.Fit",
    out: Path,
    as_json: bool,
    mcmc: bool = True,
    report: bool = True,
    **sampling: Any,
) -> None:
    """Save, sample, check, print and report a fit, then exit with its verdict's status.

    `sampling` holds options of `Fit.sample`.
    """
    gc.set_threshold(_COLLECT_EVERY)
    atexit.register(gc.freeze)  # Saves Python a last look through them all.
    for message in result.warnings:
        warn(message)
    with staged(out) as folder:
        result.save(folder / MODEL)
        trace = verdict = None
        if result.given_trace is not None and not sampling.get("plain"):
            trace, verdict = result.trace, result.verdict
        elif mcmc and not result.why_not_to_sample:
            with interruptible(), progress_bar("Sampling") as bar:
                trace = result.sample(**sampling, progress=bar)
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
                write_report(folder / REPORT, result, trace, verdict)
    raise Exit(verdict.exit_status if verdict else 0)
