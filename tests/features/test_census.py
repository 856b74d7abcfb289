import json
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import truepost
from truepost.features.census import Census

FORMULA = "y ~ a * C(k) + poly(x, 2) + day + I(b == 'u'):a"
GIVEN = {"prior_sd": 1, "noise_sd": 1}


@pytest.fixture
def frame():
    return pd.DataFrame(
        {
            "a": [*"pqpppq"],
            "k": [1, 2, 1, 2, 1, 2],
            "b": [*"uvuvuv"],
            "x": 1e12 + np.array([0, 1, 2, 3, 4, 8]),
            "day": pd.date_range("1970-01-02", periods=6),
            "y": [1.0, 3, 2, 5, 4, 7],
        }
    )


def test_one_table_its_parts_an_update_and_a_saved_fit_have_one_census(frame, tmp_path):
    whole = truepost.fit(FORMULA, frame, weights="y", **GIVEN)
    whole.save(tmp_path)
    fits = [
        whole,
        truepost.load(tmp_path),
        truepost.fit(FORMULA, dd.from_pandas(frame, npartitions=3), **GIVEN),
        truepost.fit(FORMULA, frame[:3], **GIVEN).update(frame[:0]).update(frame[3:]),
    ]
    cells = [(["a"], "11"), (["k"], "11"), (["a", "k"], "1101")]
    for fit in fits:
        assert fit.state.census.to_json() == {
            "rows": 6,
            "means": {"x": 1e12 + 3, "day": 3.5},
            "cells": [{"columns": columns, "filled": filled} for columns, filled in cells],
            "few_values": {},
        }


def test_a_fit_that_was_saved_without_one_gains_none_from_more_rows():
    fit = truepost.load(Path(__file__).parents[1] / "released/fits/91b2522/poly.json")
    rows = {name: [1.0] for name in fit.features.formula.columns}
    assert fit.update(rows).state.census is None


@pytest.mark.parametrize(
    ("old", "new"), [('"1101"', '"110"'), ('"1101"', '"11x1"'), ('"x"', '"w"'), ("3.5", '"a"')]
)
def test_a_damaged_census_is_refused(frame, old, new):
    state = truepost.fit(FORMULA, frame, **GIVEN).state
    saved = json.loads(json.dumps(state.census.to_json()).replace(old, new))
    with pytest.raises(ValueError, match=r"do not belong|Expected `float`"):
        Census.from_json(saved, state.features)
