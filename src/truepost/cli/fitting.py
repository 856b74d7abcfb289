"""`truepost demo` and `truepost fit`: closed form, NUTS, check and report."""

from __future__ import annotations

import os
from contextlib import nullcontext
from dataclasses import replace
from importlib import resources
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import truepost
from truepost.cli import options
from truepost.cli.options import AsJson, OutFolder, SamplerSeed, Scheduler
from truepost.cli.outputs import deliver
from truepost.cli.tables import load_for_formulas, open_for_formulas
from truepost.cli.terminal import progress_bar
from truepost.tables.options import TableOptions

DEMO_FORMULA = "body_mass_g ~ flipper_length_mm + species"


def demo(
    out: OutFolder = Path("truepost-demo"), seed: SamplerSeed = 1, as_json: AsJson = False
) -> None:
    """Fit the Palmer penguins, sample the plain PyMC model, and check it."""
    with resources.as_file(resources.files("truepost") / "data" / "penguins.csv") as path:
        frame = load_for_formulas(path, [DEMO_FORMULA], TableOptions())
    deliver(truepost.fit(DEMO_FORMULA, frame), out, seed=seed, plain=True, as_json=as_json)


@options.reads_table
@options.describes_model
def fit(
    *,
    first: Annotated[Path, Argument(metavar="DATA", help=options.DATA_HELP)],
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
    model: dict[str, Any],
    table_options: TableOptions,
) -> None:
    """Fit a formula to a table exactly, sample it with NUTS, and compare the two."""
    if plain and no_mcmc:
        raise ValueError("--plain chooses the model to sample, so it cannot go with --no-mcmc.")
    data = [first, *(more or [])]
    if "~" not in formula and (more or os.path.isfile(formula)):
        raise ValueError('Give the files and then one formula in quotes, as in: a.csv "y ~ x".')
    from truepost.features import Formula

    noisy = "--noise" if "noise" in model else "ar(...)" if Formula.has_series(formula) else None
    other = "--family" if model.get("family", "gaussian") != "gaussian" else None
    held_for = noisy or other or ("--plain" if plain else None)
    if held_for and scheduler:
        raise ValueError(f"{held_for} needs every row here, so it cannot go with --scheduler.")
    with open_for_formulas(
        data, [formula], table_options, model, scheduler=scheduler, held_for=held_for
    ) as parts:
        table = parts.held() if held_for else parts
        with progress_bar("Integrating the noise") if noisy else nullcontext():
            result = truepost.fit(formula, table, **model, seed=seed)
    result = replace(result, state=replace(result.state, conventions=parts.conventions))
    deliver(
        result,
        out,
        seed,
        plain,
        all_effects=all_effects,
        mcmc=not no_mcmc,
        report=not no_report,
        as_json=as_json,
    )
