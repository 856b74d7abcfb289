"""`truepost update`: add rows to a saved fit."""

from __future__ import annotations

from typing import Annotated

from typer import Option

import truepost
from truepost.cli.folder import locked
from truepost.cli.options import (
    AsJson,
    DataPaths,
    FitPath,
    OutFolder,
    SamplerSeed,
    Scheduler,
    reads_table,
)
from truepost.cli.outputs import deliver
from truepost.cli.tables import open_for_fit
from truepost.tables.options import TableOptions


@reads_table
def update(
    model: FitPath,
    data: DataPaths,
    out: OutFolder,
    mcmc: Annotated[bool, Option("--mcmc", help="Also sample and check the new fit.")] = False,
    report: Annotated[bool, Option("--report", help="Also write a report.")] = False,
    seed: SamplerSeed = 1,
    as_json: AsJson = False,
    scheduler: Scheduler = None,
    *,
    table_options: TableOptions,
) -> None:
    """Add rows to a saved fit. Its categories, knots and centres stay as they are."""
    with locked(out):  # From before the load, or another update's rows could be lost.
        earlier = truepost.load(model)
        earlier.require_updatable()
        with open_for_fit(data, earlier.state, table_options, scheduler=scheduler) as (found, how):
            later = earlier.update(found.parts(how))
        deliver(later, out, seed, mcmc=mcmc, report=report, as_json=as_json)
