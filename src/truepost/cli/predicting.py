"""`truepost predict` and `truepost plan`, which copy a table's rows with results beside them."""

from __future__ import annotations

import os
import sys
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import truepost
from truepost.cli import options
from truepost.cli.options import DataPaths, FitPath, NewGroup, OnScale, OutFile, Probability
from truepost.cli.tables import open_for_fit
from truepost.cli.terminal import note, progress_bar, warn
from truepost.io.files import replacing
from truepost.tables.options import TableOptions

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

_OTHER_FORMATS = (".xlsx", ".xls", ".ods", ".parquet", ".gz", ".tsv", ".json", ".nc", ".html")
# The column that carries each candidate as a line of CSV. No formula can spell its name.
_LINE = "\0line"


def predict(
    model: FitPath,
    data: DataPaths,
    table_options: TableOptions,
    interval: Probability = 0.9,
    out: OutFile = None,
    new_group: NewGroup = False,
    scale: OnScale = "model",
) -> None:
    """Predict each row of a table, with its epistemic and aleatoric uncertainty."""
    from truepost.arrays import blocks
    from truepost.tables import writing
    from truepost.tables.frames import row_name
    from truepost.tables.parts import no_bar

    _require_csv_destination("predict", out, data)
    fit, done, counts, firsts = truepost.load(model), 0, Counter(), {}
    asked: dict[str, Any] = {"new_group": new_group, "scale": scale}
    width = sum(len(each.names) for each in fit.state.all_features)

    def write(frame: pd.DataFrame, lines: pa.Array) -> None:
        nonlocal done
        for part in blocks(len(frame), width):
            results = fit.predict(rows := frame.iloc[part], **asked).to_frame(interval)
            if not done:
                writing.write_header(stream, contents.files.names, list(results.columns), note)
            done += len(rows)
            for doubt, flags in _doubts(fit, rows, results, new_group):
                if flags.any():
                    counts[doubt] += int(flags.sum())
                    firsts.setdefault(doubt, row_name(rows, int(flags.argmax())))
            writing.write_rows(stream, lines[part], results)

    # A bar would garble results that go to the same terminal.
    bar = no_bar if (out is None or str(out) == "-") and sys.stdout.isatty() else progress_bar
    with (
        open_for_fit(data, fit.state, table_options, to_copy=True, bar=bar) as (contents, how),
        _destination(out) as stream,
    ):
        contents.copy(how, write, "Predicting")
    for node in fit.features.formula.responses:
        if node.arguments and scale == "model":
            note(
                f"The results are on the scale of {node.label}, not of {' or '.join(node.columns)}."
            )
    _note_missing_weights(fit, how)
    if not contents.rows:
        warn("The table has no rows.")
    for doubt, count in counts.items():
        warn(f"{count} of {done} rows {doubt} (the first is {firsts[doubt]}).")


def plan(
    model: FitPath,
    candidates: Annotated[list[Path], Argument(metavar="CANDIDATES", help=options.DATA_HELP)],
    rows: Annotated[int, Option(metavar="N", help="How many to choose. One may come twice.")],
    table_options: TableOptions,
    out: OutFile = None,
    new_group: NewGroup = False,
) -> None:
    """Choose the rows to measure next, to remove the most epistemic variance."""
    import pyarrow as pa

    from truepost.effects.planning import require_plannable
    from truepost.tables import writing
    from truepost.tables.parts import stacked

    _require_csv_destination("plan", out, candidates)
    fit, frames = truepost.load(model), []

    def keep(frame: pd.DataFrame, lines: pa.Array) -> None:
        frames.append(frame.assign(**{_LINE: lines.to_pylist()}))

    with open_for_fit(candidates, fit.state, table_options, to_copy=True) as (contents, how):
        require_plannable(fit.state, contents.rows, rows)
        contents.copy(how, keep, "Reading the candidates")
    chosen = fit.plan(stacked(frames), rows, new_group=new_group)
    results = chosen.iloc[:, -len(fit.features.responses) :]
    with _destination(out) as stream:
        writing.write_header(stream, contents.files.names, list(results.columns), note)
        writing.write_rows(stream, pa.array(chosen[_LINE].tolist()), results)
    _note_missing_weights(fit, how)
    note("\n".join(chosen.attrs["notes"]))


def _doubts(
    fit: truepost.Fit, rows: pd.DataFrame, results: pd.DataFrame, new_group: bool
) -> Iterator[tuple[str, Any]]:
    """Yield each warning that predicted rows may deserve, with a flag for each row."""
    unknown = results["extrapolating"].isna().to_numpy()
    flags = results.reindex(columns=["extrapolating", "new_group"]).fillna(False).to_numpy(bool)
    if (weights := fit.state.weights_column) in rows:
        unweighted = ~(rows[weights].to_numpy(float) > 0)
        yield "have no weight, and so no sd or interval", unweighted & ~unknown
    yield "have a missing predictor, and so empty results", unknown
    yield "extrapolate beyond the fitted rows", flags[:, 0]
    if not new_group:
        yield "are in a group that the fit has not seen, and so have wider intervals", flags[:, 1]


def _note_missing_weights(fit: truepost.Fit, columns: Container[Any]) -> None:
    """Say what the results mean if the fit had weights, and these `columns` lack them."""
    if not fit.state.weighted or fit.state.weights_column in columns:
        return
    if fit.state.se:
        note("The table has no standard errors, so these are the true values, without noise.")
    elif fit.model.family.has_scale:
        note("The table has no weights, so the noise is that of a row of weight 1.")
    else:
        note("The table has no trials, so each row is one trial, and its mean a probability.")


def _require_csv_destination(command: str, out: Path | None, data: Sequence[Path]) -> None:
    """Refuse an --out that is no CSV file, or that a later command would read as data."""
    if out and out.is_dir():
        raise ValueError(f"--out must name a file, and {out} is a folder.")
    if out and out.suffix.lower() in _OTHER_FORMATS:
        raise ValueError(f"{command} writes CSV, so --out cannot end in {out.suffix}; use .csv.")
    if out and any(path.is_dir() and path.resolve() in out.resolve().parents for path in data):
        raise ValueError(
            f"{out} is inside a folder of data, where the next command would read it as more "
            "rows; write it elsewhere."
        )


@contextmanager
def _destination(out: Path | None) -> Iterator[IO[bytes]]:
    """Open the stream for the results. An ordinary file is replaced only once all are written."""
    if out is None or str(out) == "-":
        try:
            yield sys.stdout.buffer
            sys.stdout.buffer.flush()
        except BrokenPipeError:  # as under `| head`; Python would flush again on exit
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    elif out.exists() and not out.is_file():  # a pipe or a device must not be replaced
        with out.open("wb") as stream:
            yield stream
    else:
        with replacing(out.resolve()) as temporary, temporary.open("wb") as stream:
            yield stream
        note(f"Wrote {out}")
