"""`truepost plan`: the rows to measure next, copied from a table of candidates."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryFile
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

_POSITION = "\0position"  # a name that no formula can spell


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
    import pandas as pd

    from truepost.effects import planning
    from truepost.tables.parts import stacked

    require_csv_destination("plan", out, candidates)
    planning.require_row_count(rows)
    fit = truepost.load(model)
    state, frames, results = fit.state, [], planning.result_names(fit.state)

    def keep(frame: pd.DataFrame, file: str | None) -> pd.DataFrame:
        frames.append(frame.set_axis(frame.index.astype(str) + f" of {file}") if file else frame)
        return pd.DataFrame(index=frame.index, columns=results, dtype=float)

    # Every candidate is copied as `predict` would copy it, with empty cells for the results.
    with TemporaryFile() as copy:
        with open_for_fit(candidates, state, table_options, to_copy=True) as (contents, how):
            planning.require_few_candidates(state, contents.rows)
            contents.copy(copy, how, keep, "Reading the candidates")
        table = stacked(frames).assign(**{_POSITION: range(contents.rows)})
        chosen = fit.plan(table, rows, new_group=new_group)
        copy.seek(0)
        records = _records(copy)
        header, wanted = next(records), set(chosen[_POSITION])
        lines = {i: record for i, record in enumerate(records) if i in wanted}
    with destination(out) as stream:
        stream.write(header + b"\n")
        for position, removed in zip(chosen[_POSITION], chosen[results].to_numpy(), strict=True):
            cells = ",".join(map(repr, removed.tolist()))
            stream.write(lines[position][: -len(results)] + f",{cells}\n".encode())
    if state.weighted and state.weights_column not in table:
        note("The table has no weights, so the noise is that of a row of weight 1.")
    for text in chosen.attrs["notes"]:
        note(text)


def _records(lines: Iterable[bytes]) -> Iterator[bytes]:
    """Join the lines of our own CSV, where a line break inside open quotes belongs to a cell."""
    pending, quotes = [], 0
    for line in lines:
        pending.append(line)
        if (quotes := quotes + line.count(b'"')) % 2 == 0:
            yield b"".join(pending)[:-1]
            pending.clear()
