"""Slopes, against hand-worked cases and against differences of predictions."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import truepost
from truepost.effects.derivatives import PARTIALS, STEPS
from truepost.features.formula import factors

FLAT = {"prior_precision": 0, "noise_sd": 1}
GIVEN = {"prior_sd": 2, "noise_sd": 0.3}


@pytest.mark.parametrize("term", ["x", "scale(x)", "poly(x, 1)"])
def test_a_slope_is_in_the_users_units_however_the_term_is_written(term):
    frame = pd.DataFrame({"g": [*"aaabbb"], "x": [0, 10, 20] * 2, "y": [1, 3, 5, 0, 5, 10]})
    found = truepost.fit(f"y ~ g * {term}", frame, **FLAT).slopes("x", by="g")
    assert list(found) == ["g", "mean", "sd", "lower", "upper", "extrapolating", "p_positive"]
    assert_allclose(found["mean"], [0.2, 0.5])
    assert_allclose(found["sd"], 200**-0.5)
    assert found["p_positive"][0] == pytest.approx(0.997661132509)  # Φ(2√2)


@pytest.mark.parametrize(
    "terms",
    [
        "a * poly(x, 4) + center(x):z",
        "poly(log(x), 3, raw=True) + x:log(x)",
        "a * bs(x, df=6)",
        "bs(x, df=4, degree=1) + bs(sqrt(x), df=5, include_intercept=True):z",
        "rbf(x, 7):a + rbf(x * z, 3)",
        "log2(x) + log10(x + z) + log1p(x) + exp(-x) + abs(x - 3) + tanh(x) + tan(x / 9)",
        "I(sin(x) / cos(x / 7) - z^x + x^z) + I((x > 2) * x + x // 3) + I(x % 2 + 9.9 % x)",
        *(
            f"gp(log(x), z * x, kernel='{k}', centres=9)"
            for k in ("gaussian", "matern52", "matern32")
        ),
    ],
)
def test_a_slope_is_the_limit_of_differences_inside_the_data_and_beyond(trial, terms):
    fit, x, h = truepost.fit(f"y ~ {terms}", trial, **GIVEN), np.array([0.6, 2.3, 3.7, 6.4]), 1e-5

    def mean(at):
        each = [fit.predict({"x": at, "a": [a] * 4, "z": [trial.z.mean()] * 4}).mean for a in "pqr"]
        return np.mean(each, axis=0)

    found = fit.slopes("x", by="x", at={"x": x})
    assert_allclose(found["mean"], (mean(x + h) - mean(x - h)) / (2 * h), rtol=1e-6, atol=1e-8)
    assert found["extrapolating"][[0, 3]].all()


def test_every_function_of_the_formulas_has_a_derivative_or_is_a_step():
    assert {*factors._FUNCTIONS.values(), *factors._OPERATORS.values()} == {*PARTIALS, *STEPS}


@pytest.mark.parametrize(
    ("kernel", "curvature"), [("gaussian", 1), ("matern52", 5 / 3), ("matern32", 3)]
)
def test_a_gp_terms_slope_has_the_variance_that_its_centres_miss(trial, kernel, curvature):
    formula = f"y ~ gp(x, b == 'u', kernel='{kernel}', length_scale=0.5, centres=6)"
    fit, h = truepost.fit(formula, trial, **GIVEN), 1e-4
    far = fit.slopes("x", at={"x": 90, "b": "u"})
    assert far["sd"][0] ** 2 == pytest.approx(4 * curvature / 0.5**2)
    step = fit.contrasts("x", at={"x": [3 + h, 3 - h]})  # averaged over b
    columns = ["mean", "sd", "lower", "upper"]
    assert_allclose(fit.slopes("x", at={"x": 3})[columns], step[columns] / (2 * h), rtol=1e-3)


@pytest.mark.parametrize(
    "terms", ["a * x", "x * z", "poly(x, 3)", "bs(x, df=5)", "rbf(x, 5)", "gp(x, length_scale=1)"]
)
def test_a_large_offset_changes_no_slope(trial, terms):
    frame = trial.assign(x=(trial.x * 64).round() / 64)  # so that the offset rounds nothing
    near, far = (
        truepost.fit(f"y ~ {terms}", frame.assign(x=frame.x + c)).slopes("x", at={"x": c + 2.5})
        for c in (0, 2.0**30)
    )
    # A product is not centred, so the fit itself rounds it at 1e-7.
    assert_allclose(far[["mean", "sd"]], near[["mean", "sd"]], rtol=1e-5 if "*" in terms else 1e-9)
    assert not far["extrapolating"].any()


def test_the_slope_of_a_date_is_per_day(trial):
    days = (trial.day - trial.day.min()).dt.days
    found = truepost.fit("y ~ poly(day, 2)", trial, **FLAT).slopes(
        "day", "day", {"day": "2024-05-01"}
    )
    at = (pd.Timestamp("2024-05-01") - trial.day.min()).days
    assert found["mean"][0] == pytest.approx(
        np.polyval(np.polyder(np.polyfit(days, trial.y, 2)), at)
    )
    assert found["day"][0] == pd.Timestamp("2024-05-01")
    assert "Slopes are per day." in found.attrs["notes"]


def test_a_slope_that_is_switched_off_is_exactly_zero(trial):
    found = truepost.fit("y ~ x:I(b == 'u')", trial).slopes("x", by="b")
    assert found["sd"][0] > 0
    assert not found.iloc[1, 1:].any()


def test_a_level_with_one_value_has_a_flagged_slope_and_one_with_its_own_range_has_not():
    x = np.concatenate([np.linspace(0, 1, 20), np.linspace(9, 10, 20), np.full(20, 5)])
    frame = pd.DataFrame({"g": np.repeat([*"abc"], 20), "x": x, "y": np.sin(7 * np.arange(60))})
    found = truepost.fit("y ~ g * x", frame).slopes("x", by="g")
    assert list(found["extrapolating"]) == [False, False, True]
    assert truepost.fit("y ~ x", frame[40:]).slopes("x")["extrapolating"].all()


@pytest.mark.parametrize(
    ("terms", "at", "message"),
    [
        ("C(dose)", None, "is a category"),
        ("I(dose > 1) + C(dose // 3)", None, "only in steps"),
        ("sqrt(dose)", {"dose": 0}, "no finite slope"),
        ("gp(dose, kernel='matern12')", None, "too rough"),
    ],
)
def test_what_has_no_slope_is_refused(trial, terms, at, message):
    with pytest.raises(ValueError, match=message):
        truepost.fit(f"y ~ {terms}", trial, **GIVEN).slopes("dose", at=at)
