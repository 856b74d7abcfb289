"""Predictions of the fitted rows, and any prediction as a frame."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import truepost

pytestmark = pytest.mark.filterwarnings("ignore::truepost.FitWarning")
COLUMNS = ["mean", "sd", "epistemic_sd", "aleatoric_sd", "lower", "upper"]


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    columns = {name: rng.uniform(1, 3, 24) for name in ("x", "y", "y2", "k")}
    frame = pd.DataFrame(columns | {"g": np.arange(24) % 4}, index=list("abcdefghijkl") * 2)
    frame.iloc[3, 0] = np.nan
    return frame


@pytest.mark.parametrize(
    ("formula", "options", "scale", "columns"),
    [
        ("y ~ x", {"weights": "k"}, "model", COLUMNS),
        ("y ~ x", {"noise": "~ x"}, "model", COLUMNS),
        ("y + y2 ~ x", {}, "model", [f"{y}_{name}" for y in ("y", "y2") for name in COLUMNS]),
        ("y ~ 1 + (1 | g)", {"se": "x"}, "model", COLUMNS),
        ("log(y) ~ x", {}, "response", ["median", "lower", "upper"]),
    ],
)
def test_without_data_the_fitted_rows_are_predicted(table, formula, options, scale, columns):
    fit = truepost.fit(formula, table, **options)
    found = fit.predict(scale=scale).to_frame(0.8)
    assert list(found) == [*columns, "extrapolating", *["new_group"] * ("|" in formula)]
    assert found.index.equals(table.dropna().index)
    assert_frame_equal(found, fit.predict(table.dropna(), scale=scale).to_frame(0.8))


def test_a_frame_holds_the_predictions_own_numbers_and_keeps_missing_rows(table):
    prediction = truepost.fit("y ~ x", table).predict(table)
    found = prediction.to_frame(0.5)
    assert_allclose(found[["lower", "upper"]].T, prediction.interval(0.5))
    assert_allclose(found["epistemic_sd"] ** 2, prediction.epistemic_variance)
    assert found.index.equals(table.index)
    assert found.iloc[3].isna().all()


def test_a_fit_without_all_its_rows_asks_for_them(table):
    fit = truepost.fit("y ~ x", table)
    for partial in (fit.update(table), truepost.Fit.of(fit.state, rows=fit.rows[:5], table=table)):
        with pytest.raises(ValueError, match="pass the rows to predict"):
            partial.predict()
    with pytest.raises(ValueError, match="describe new rows"):
        fit.predict(weights="k")
