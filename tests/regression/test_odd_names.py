"""Names and levels that mean something to HTML, TeX, HDF5 or CSV stay plain text."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from truepost.cli import main

pytestmark = pytest.mark.usefixtures("rare_false_alarms")

ODD = ["$x^$", "<b>", "a, b", "a/b", 'é "q"']


def run(*arguments):
    with pytest.raises(SystemExit) as stopped:
        main([str(argument) for argument in arguments])
    assert stopped.value.code == 0


def test_odd_names_and_levels_survive_fit_trace_and_predict(tmp_path, capsys):
    rng, data = np.random.default_rng(0), tmp_path / "odd.csv"
    frame = pd.DataFrame(rng.normal(size=(40, 4)), columns=["a/b", "<i>", "$x^$", "a, b"])
    frame.assign(**{"<b>": ODD * 8}).to_csv(data, index=False)
    formula = "`a/b` + `<i>` ~ `$x^$` + `a, b` + `<b>`"
    names = ["Intercept", "$x^$", "a, b", *(f"<b>[T.{level}]" for level in ODD[1:])]

    run("fit", data, formula, "--out", tmp_path, "--no-report", "--json")
    assert list(json.loads(capsys.readouterr().out)["outputs"]["a/b"]["coefficients"]) == names

    with xr.open_datatree(tmp_path / "trace.nc", engine="h5netcdf") as trace:
        assert trace["posterior"]["feature"].to_numpy().tolist() == names
        assert trace["posterior"]["output"].to_numpy().tolist() == ["a/b", "<i>"]

    run("predict", tmp_path, data, "--out", tmp_path / "predicted.csv")
    predicted = pd.read_csv(tmp_path / "predicted.csv")
    assert list(predicted.columns[:6]) == [*frame.columns, "<b>", "a/b_mean"]
    assert predicted["<b>"].tolist() == ODD * 8
    assert predicted["<i>_mean"].notna().all()
