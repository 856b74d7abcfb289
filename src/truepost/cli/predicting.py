"""`truepost predict`: a saved fit's predictions, beside the rows that they are for."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Any

from typer import Option

import truepost
from truepost.cli.options import Model
from truepost.cli.tables import Data, needs_of_fit, reads_table, reporter
from truepost.cli.terminal import note, warn
from truepost.io.files import replacing
from truepost.io.options import TableOptions

if TYPE_CHECKING:
    import pandas as pd

    from truepost.prediction import Prediction, Predictions
    from truepost.regression import Fit

_OTHER_FORMATS = (".xlsx", ".xls", ".ods", ".parquet", ".gz", ".tsv", ".json", ".nc", ".html")


@reads_table
def predict(
    model: Model,
    data: Data,
    interval: Annotated[
        float, Option(metavar="P", help="The probability between lower and upper.")
    ] = 0.9,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="The CSV file to write. Else standard output.")
    ] = None,
    *,
    table_options: TableOptions,
) -> None:
    """Predict each row of a table, with its epistemic and aleatoric uncertainty."""
    import pyarrow as pa

    from truepost.features import find_columns
    from truepost.io.tables import read_cells, to_frame
    from truepost.io.tables.writing import copied, write_csv

    if out and out.is_dir():
        raise ValueError(f"--out must name a file, and {out} is a folder.")
    if out and out.suffix.lower() in _OTHER_FORMATS:
        raise ValueError(f"predict writes CSV, so --out cannot end in {out.suffix}; use .csv.")
    fit, say = truepost.load(model), reporter(data)
    cells = read_cells(data, table_options, fit.features.formula.known_columns, say)
    needs = needs_of_fit(fit, cells.names, responses=False)
    frame = to_frame(cells, needs, table_options, say, fit.features.levels)
    prediction = fit.predict(frame)
    results = _results(prediction, interval)
    _explain(fit, frame, prediction)

    names = [*_renamed(cells.names, list(results)), *results]
    columns = copied(cells, frame, table_options, find_columns(needs, cells.names))
    columns += [pa.array(values, from_pandas=True) for values in results.values()]
    with _destination(out) as stream:
        write_csv(stream, names, columns)


def _results(prediction: Prediction | Predictions, interval: float) -> dict[str, Any]:
    import numpy as np

    from truepost.prediction import Predictions

    outputs = prediction.outputs if isinstance(prediction, Predictions) else {"": prediction}
    results = {}
    for response, part in outputs.items():
        lower, upper = part.interval(interval)
        epistemic, aleatoric = part.epistemic_variance, part.aleatoric_variance
        columns = {
            "mean": part.mean,
            "sd": np.sqrt(epistemic + aleatoric),
            "epistemic_sd": np.sqrt(epistemic),
            "aleatoric_sd": np.sqrt(aleatoric),
            "lower": lower,
            "upper": upper,
        }
        results |= {f"{response}_{key}" if response else key: v for key, v in columns.items()}
    return results | {
        "extrapolating": np.ma.array(prediction.extrapolating, mask=_unknown(prediction))
    }


def _unknown(prediction: Prediction | Predictions) -> Any:
    import numpy as np

    missing = np.isnan(prediction.mean)
    return missing if missing.ndim == 1 else missing[:, 0]


def _explain(fit: Fit, frame: pd.DataFrame, prediction: Prediction | Predictions) -> None:
    from truepost.features.nodes import Column
    from truepost.frames import row_name

    def count(rows: Any, state: str) -> None:
        if rows.any():
            first = row_name(frame, int(rows.argmax()))
            warn(f"{rows.sum()} of {len(frame)} rows {state} (the first is {first}).")

    for node in fit.features.formula.responses:
        if not isinstance(node, Column):
            note(
                f"The results are on the scale of {node.label}, not of {' or '.join(node.columns)}."
            )
    unknown, weights = _unknown(prediction), fit.state.weights_column
    if weights is not None and weights in frame:
        count(
            frame[weights].isna().to_numpy() & ~unknown, "have no weight, and so no sd or interval"
        )
    elif fit.state.weighted:
        note("The table has no weights, so the noise is that of a row of weight 1.")
    if not len(frame):
        warn("The table has no rows.")
    count(unknown, "have a missing predictor, and so empty results")
    count(prediction.extrapolating, "extrapolate beyond the fitted rows")


def _renamed(names: Sequence[str], results: Sequence[str]) -> list[str]:
    """The results keep their names, so that a script can rely on them."""
    renamed = list(names)
    for position, name in enumerate(names):
        if name in results:
            new = name
            while new in results or new in renamed:
                new = f"input_{new}"
            renamed[position] = new
            note(f"The table's column {name!r} is written as {new!r}.")
    return renamed


@contextmanager
def _destination(out: Path | None) -> Iterator[IO[bytes]]:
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
