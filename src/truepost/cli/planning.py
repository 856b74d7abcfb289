"""`truepost plan`: the rows to measure next, copied from a table of candidates."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import truepost
from truepost.cli.options import Model
from truepost.cli.predicting import destination, require_csv_destination
from truepost.cli.tables import DATA_HELP, needs_of_fit, reads_table
from truepost.cli.terminal import note, progress_bar
from truepost.tables.options import TableOptions

if TYPE_CHECKING:
    import pandas as pd

_POSITION = "\0position"  # a name that no formula can spell


@reads_table
def plan(
    model: Model,
    candidates: Annotated[list[Path], Argument(metavar="CANDIDATES", help=DATA_HELP)],
    rows: Annotated[int, Option(metavar="N", help="How many to choose. One may come twice.")],
    out: Annotated[
        Path | None, Option(metavar="FILE", help="The CSV file to write. Else standard output.")
    ] = None,
    new_group: Annotated[
        bool, Option("--new-group", help="Take a missing column of ids for one new group.")
    ] = False,
    *,
    table_options: TableOptions,
) -> None:
    """Choose the rows to measure next, to remove the most epistemic variance."""
    import pandas as pd

    from truepost.effects import planning
    from truepost.tables.files import open_files
    from truepost.tables.parts import stacked

    require_csv_destination("plan", out, candidates)
    planning.require_row_count(rows)
    fit = truepost.load(model)
    state, features, frames = fit.state, fit.state.all_features, []
    expected = [name for each in features for name in each.formula.known_columns]
    results = planning.result_names(state)

    def keep(frame: pd.DataFrame, file: str | None) -> pd.DataFrame:
        frames.append(frame.set_axis(frame.index.astype(str) + f" of {file}") if file else frame)
        return pd.DataFrame(index=frame.index, columns=results, dtype=float)

    # Every candidate is copied as `predict` would copy it, with empty cells for the results.
    with TemporaryFile() as copy:
        with open_files(candidates, table_options, expected, note, progress_bar) as files:
            needs = needs_of_fit(features, state.weights_column, files, responses=False)
            contents = files.scan(needs, state.conventions, to_copy=True)
            planning.require_few_candidates(state, contents.rows)
            contents.copy(copy, contents.conventions(state.levels), keep, "Reading the candidates")
        table = stacked(frames).assign(**{_POSITION: range(contents.rows)})
        chosen = fit.plan(table, rows, new_group=new_group)
        copy.seek(0)
        records = _records(copy)
        header, lines = next(records), _picked(records, set(chosen[_POSITION]))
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
    """Of our own CSV, in which a line break is inside a cell just where a quote is open."""
    pending, quotes = [], 0
    for line in lines:
        pending.append(line)
        if (quotes := quotes + line.count(b'"')) % 2 == 0:
            yield b"".join(pending)[:-1]
            pending.clear()


def _picked(records: Iterable[bytes], positions: Collection[int]) -> dict[int, bytes]:
    return {i: record for i, record in enumerate(records) if i in positions}
