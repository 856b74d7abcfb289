import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import truepost

GIVEN = {"prior_precision": 1, "noise_sd": 1}
DAYS = [datetime.date(2025, 1, day) for day in (1, 2, 3)]


@pytest.mark.parametrize("table", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_every_kind_of_table_gives_the_same_fit(table):
    data = table({"Day": [*DAYS, None], "g": ["a", "b", "a", "b"], "y": [0, 1, 5, 9]})
    fit = truepost.fit("y ~ center(day)", data, **GIVEN)
    assert fit.posterior.mean == pytest.approx([3 / 2, 5 / 3])
    assert fit.predict(data).mean == pytest.approx([-1 / 6, 3 / 2, 19 / 6, np.nan], nan_ok=True)


def test_a_polars_enum_keeps_its_order():
    g = pl.Series(["high", "low"], dtype=pl.Enum(["low", "high"]))
    fit = truepost.fit("y ~ g", pl.DataFrame({"g": g, "y": [1, 2]}), **GIVEN)
    assert fit.features.names == ("Intercept", "g[T.high]")


def test_an_update_with_dates_equals_a_fit_on_all_the_rows(tmp_path):
    data = pd.DataFrame({"day": pd.to_datetime(DAYS), "y": [0, 1, 5]})
    truepost.fit("y ~ day", data[:2], **GIVEN).save(tmp_path)
    later, whole = truepost.load(tmp_path).update(data[2:]), truepost.fit("y ~ day", data, **GIVEN)
    assert later.posterior.mean == pytest.approx(whole.posterior.mean)
    assert later.state.ranges == {"day": (20089, 20091)}


def test_dates_and_numbers_never_stand_in_for_each_other():
    dates, numbers = ({"x": x, "y": [0, 1, 5]} for x in (DAYS, [1, 2, 3]))
    for fitted, given, kind in ((dates, numbers, "dates"), (numbers, dates, "numbers")):
        fit = truepost.fit("y ~ x", fitted, **GIVEN)
        for use in (fit.predict, fit.update):
            with pytest.raises(ValueError, match=f"'x' was fitted as {kind}"):
                use(given)


def test_the_response_never_stands_in_for_a_predictor_in_another_case():
    fit = truepost.fit("Y ~ y", {"y": [-1, 0, 1], "Y": [0, 1, 5]}, **GIVEN)
    with pytest.raises(ValueError, match="no column 'y'"):
        fit.predict({"Y": [2]})


def test_a_predictor_never_stands_in_for_the_weights_in_another_case():
    data = {"W": [1, 2, 3], "w": [1, 1, 2], "y": [0, 1, 5]}
    fit = truepost.fit("y ~ W", data, weights="w", **GIVEN)
    assert fit.predict({"W": [4]}).aleatoric_variance == pytest.approx([1])
    with pytest.raises(ValueError, match="no column 'w'"):
        fit.update({"W": [4], "y": [1]})
