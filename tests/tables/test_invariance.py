"""The order of rows, the container and the split into files or blocks never change a result."""

from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import truepost
from truepost.cli.tables import open_for_formulas
from truepost.tables import files
from truepost.tables.formats import delimited
from truepost.tables.options import TableOptions

pytestmark = pytest.mark.filterwarnings("ignore:Dropped")

FORMULA = "y ~ x + g + C(k) + b + day"


def table(rng, rows=60):
    """Only one x shows the decimal mark, and only one day the order of day and month."""
    frame = pd.DataFrame(
        {
            "x": rng.integers(1001, 9999, rows) / 1000,
            "g": rng.choice(["lo", "mid", "hi"], rows),
            "k": rng.choice([2, 10, 33], rows),
            "b": rng.random(rows) < 0.5,
            "day": pd.Timestamp("2025-03-01") + pd.to_timedelta(rng.integers(12, size=rows), "D"),
            "y": rng.normal(size=rows).round(3),
        }
    )
    frame.loc[0, ["x", "day"]] = 0.5, pd.Timestamp("2025-03-20")
    frame.loc[1, "g"] = frame.loc[2, "x"] = None
    return frame


def from_files(write, frame, rng):
    cuts = [0, *np.sort(rng.choice(len(frame), rng.integers(4))), len(frame)]
    paths = [Path(f"part{i}") for i in range(len(cuts) - 1)]
    for path, start, end in zip(paths, cuts, cuts[1:], strict=False):
        write(frame.iloc[start:end], path)
    with open_for_formulas(paths, [FORMULA], TableOptions()) as parts:
        return truepost.fit(FORMULA, parts, prior_precision=0, noise_sd=1)


IN_MEMORY = {
    "dict": lambda frame: {name: column.to_numpy() for name, column in frame.items()},
    "pandas": lambda frame: frame,
    "pandas on Arrow": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "Polars": pl.from_pandas,
    "Polars categorical": lambda frame: pl.from_pandas(frame).cast({"g": pl.Categorical}),
    "Arrow": pa.table,
    "Dask": lambda frame: dd.from_pandas(frame, 3, sort=False),
}
ON_DISK = {
    "CSV": lambda frame, path: frame.to_csv(path, index=False),
    "European CSV": lambda frame, path: frame.to_csv(
        path, index=False, sep=";", decimal=",", date_format="%d.%m.%Y"
    ),
    "Parquet": lambda frame, path: frame.to_parquet(path),
    "Parquet of Polars": lambda frame, path: IN_MEMORY["Polars categorical"](frame).write_parquet(
        path
    ),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False, engine="openpyxl"),
}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("container", [*IN_MEMORY, *ON_DISK])
def test_every_container_order_and_split_gives_one_fit(container, seed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if seed:  # As a long table, in blocks of a few rows.
        monkeypatch.setattr(files, "SHORT", 0)
        monkeypatch.setattr(delimited, "_LONGEST_BLOCK", 900)
    rng = np.random.default_rng([seed, *container.encode()])
    frame = table(rng)
    expected = truepost.fit(FORMULA, frame, prior_precision=0, noise_sd=1)
    frame = frame.iloc[rng.permutation(len(frame))].reset_index(drop=True)
    if container in ON_DISK:
        found = from_files(ON_DISK[container], frame, rng)
    else:
        found = truepost.fit(FORMULA, IN_MEMORY[container](frame), prior_precision=0, noise_sd=1)
    assert found.features.names == expected.features.names
    assert found.state.dropped_rows == 2
    assert found.posterior.mean == pytest.approx(expected.posterior.mean, rel=1e-8)
    assert found.posterior.sd == pytest.approx(expected.posterior.sd, rel=1e-8)
