"""`truepost update`: add rows to a saved fit."""

from __future__ import annotations

from typing import Annotated

from typer import Option

import truepost
from truepost.cli.finishing import finish
from truepost.cli.options import Json, Model, Out, Seed
from truepost.cli.tables import Data, load_for_fit, reads_table
from truepost.io.options import TableOptions


@reads_table
def update(
    model: Model,
    data: Data,
    out: Out,
    mcmc: Annotated[bool, Option("--mcmc", help="Also sample and check the new fit.")] = False,
    report: Annotated[bool, Option("--report", help="Also write a report.")] = False,
    seed: Seed = 1,
    as_json: Json = False,
    *,
    table_options: TableOptions,
) -> None:
    """Add rows to a saved fit. The result equals a fit on all the rows."""
    earlier = truepost.load(model)
    later = earlier.update(load_for_fit(data, earlier, table_options))
    finish(later, out, seed, mcmc=mcmc, report=report, as_json=as_json)
