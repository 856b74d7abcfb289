"""`truepost predict`: a saved fit's predictions, beside the rows that they are for."""

from __future__ import annotations

import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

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

    from truepost.regression import Fit
    from truepost.tables.files import Contents

_OTHER_FORMATS = (".xlsx", ".xls", ".ods", ".parquet", ".gz", ".tsv", ".json", ".nc", ".html")
_UNWEIGHTED = "have no weight, and so no sd or interval"
_UNKNOWN = "have a missing predictor, and so empty results"
_NEW = "are in a group that the fit has not seen, and so have wider intervals"
_EXTRAPOLATING = "extrapolate beyond the fitted rows"


@options.reads_table
def predict(
    model: FitPath,
    data: DataPaths,
    interval: Probability = 0.9,
    out: OutFile = None,
    new_group: NewGroup = False,
    scale: OnScale = "model",
    *,
    table_options: TableOptions,
) -> None:
    """Predict each row of a table, with its epistemic and aleatoric uncertainty."""
    from truepost.tables.parts import no_bar

    require_csv_destination("predict", out, data)
    fit = truepost.load(model)
    # A bar would garble results that go to the same terminal.
    on_screen = (out is None or str(out) == "-") and sys.stdout.isatty()
    bar = no_bar if on_screen else progress_bar
    with (
        open_for_fit(data, fit.state, table_options, to_copy=True, bar=bar) as (contents, how),
        destination(out) as stream,
    ):
        predictor = _Predictor(fit, interval, scale, new_group, contents, stream)
        contents.copy(how, predictor.write, "Predicting")


@dataclass(eq=False)
class _Predictor:
    """Predicts a block at a time, and counts the rows that deserve a warning."""

    fit: Fit
    interval: float
    scale: Any
    new_group: bool
    contents: Contents
    stream: IO[bytes]
    done: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    firsts: dict[str, str] = field(default_factory=dict)

    def write(self, frame: pd.DataFrame, lines: pa.Array) -> None:
        """Write the `lines` of a block, beside the predictions from its `frame`."""
        from truepost.arrays import blocks
        from truepost.tables import writing

        width = sum(len(each.names) for each in self.fit.state.all_features)
        for rows in blocks(len(frame), width):
            results = self._predict(frame.iloc[rows])
            if not self.done:
                added = results.columns.tolist()
                writing.write_header(self.stream, self.contents.files.names, added, note)
            self.done += len(results)
            if self.done == self.contents.rows:  # Before the last rows, which may close a pipe.
                self._explain(has_weights=self.fit.state.weights_column in frame)
            writing.write_rows(self.stream, lines[rows], results)

    def _predict(self, frame: pd.DataFrame) -> pd.DataFrame:
        from truepost.tables.frames import row_name

        prediction = self.fit.predict(frame, new_group=self.new_group, scale=self.scale)
        results = prediction.to_frame(self.interval).reset_index(drop=True)
        unknown, weights = results["extrapolating"].isna().to_numpy(), self.fit.state.weights_column
        flags = results.reindex(columns=["extrapolating", "new_group"]).fillna(False).to_numpy(bool)
        flagged = {_UNKNOWN: unknown, _EXTRAPOLATING: flags[:, 0]}
        flagged[_NEW] = flags[:, 1] & (not self.new_group)
        if weights is not None and weights in frame:
            flagged[_UNWEIGHTED] = ~(frame[weights].to_numpy(float) > 0) & ~unknown
        for state, rows in flagged.items():
            if rows.any():
                self.counts[state] += int(rows.sum())
                self.firsts.setdefault(state, row_name(frame, int(rows.argmax())))
        return results

    def _explain(self, *, has_weights: bool) -> None:
        """Say what the results mean, and warn of the rows that were counted."""
        from truepost.features.nodes import ColumnNode

        for node in self.fit.features.formula.responses:
            if not isinstance(node, ColumnNode) and self.scale == "model":
                columns = " or ".join(node.columns)
                note(f"The results are on the scale of {node.label}, not of {columns}.")
        if self.fit.state.se and not has_weights:
            note("The table has no standard errors, so these are the true values, without noise.")
        elif self.fit.state.weighted and not (has_weights or self.fit.model.family.has_scale):
            note("The table has no trials, so each row is one trial, and its mean a probability.")
        elif self.fit.state.weighted and not has_weights:
            note("The table has no weights, so the noise is that of a row of weight 1.")
        if not self.done:
            warn("The table has no rows.")
        for state in (_UNWEIGHTED, _UNKNOWN, _EXTRAPOLATING, _NEW):
            if count := self.counts[state]:
                warn(f"{count} of {self.done} rows {state} (the first is {self.firsts[state]}).")


def require_csv_destination(command: str, out: Path | None, data: Sequence[Path]) -> None:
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
def destination(out: Path | None) -> Iterator[IO[bytes]]:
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
