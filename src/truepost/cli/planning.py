"""`truepost plan`: the rows to measure next, copied from a table of candidates."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import truepost
from truepost.cli.options import DATA_HELP, FitPath, NewGroup, OutFile, reads_table
from truepost.cli.predicting import destination, require_csv_destination
from truepost.cli.tables import open_for_fit
from truepost.cli.terminal import note
from truepost.tables.options import TableOptions

if TYPE_CHECKING:
    import pandas as pd

# The column that carries each candidate as a line of CSV. No formula can spell its name.
_LINE = "\0line"


@reads_table
def plan(
    model: FitPath,
    candidates: Annotated[list[Path], Argument(metavar="CANDIDATES", help=DATA_HELP)],
    rows: Annotated[int, Option(metavar="N", help="How many to choose. One may come twice.")],
    out: OutFile = None,
    new_group: NewGroup = False,
    *,
    table_options: TableOptions,
) -> None:
    """Choose the rows to measure next, to remove the most epistemic variance."""
    import pyarrow as pa

    from truepost.effects import planning
    from truepost.tables import writing
    from truepost.tables.parts import stacked

    require_csv_destination("plan", out, candidates)
    planning.require_row_count(rows)
    fit = truepost.load(model)
    state = fit.state
    frames = []

    def keep(frame: pd.DataFrame, lines: pa.Array) -> None:
        frames.append(frame.assign(**{_LINE: lines.to_pylist()}))

    with open_for_fit(candidates, state, table_options, to_copy=True) as (contents, how):
        planning.require_few_candidates(state, contents.rows)
        contents.copy(how, keep, "Reading the candidates")
    table = stacked(frames)
    chosen = fit.plan(table, rows, new_group=new_group)
    results = planning.result_names(state)
    with destination(out) as stream:
        writing.write_header(stream, contents.files.names, results, note)
        writing.write_rows(stream, pa.array(chosen[_LINE].tolist()), chosen.loc[:, results])
    if state.weighted and state.weights_column not in table:
        note("The table has no weights, so the noise is that of a row of weight 1.")
    for text in chosen.attrs["notes"]:
        note(text)
