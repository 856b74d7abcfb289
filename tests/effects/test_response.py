"""A transformed response: undone in effects and predictions, and compared by its Jacobian."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import truepost
from truepost.comparison import log_jacobians

FLAT = {"prior_precision": 0, "noise_sd": 1}
FOUR = pd.DataFrame({"g": [*"aabb"], "y": [1, 100, 100, 10_000]})
RESPONSES = [
    "y",
    "np.log(y)",
    "log2(y / 3)",
    "log1p(y)",
    "log(y + 1)",
    "I(-100 * log10(2 * y - 1) + 4)",
    "scale(log(y))",
    "sqrt(y)",
    "I(y^0.5)",
    "I(1 / y)",
    "I(3 - 2 / (y + 1))",
]


@pytest.mark.parametrize("response", ["log(y)", "log2(y)", "np.log10(y)", "I(log(y) / log(0.5))"])
def test_medians_and_ratios_do_not_depend_on_the_base(response):
    fit = truepost.fit(f"{response} ~ g", FOUR, **FLAT)
    means, ratio = fit.means("g", scale="response"), fit.contrasts("g", scale="response").iloc[0]
    assert list(means) == ["g", "median", "lower", "upper", "extrapolating"]
    assert_allclose(means["median"], [10, 1000])
    assert (ratio["contrast"], ratio["median"]) == ("a / b", pytest.approx(0.01))
    assert ratio.lower < 0.01 < ratio.upper
    assert ratio.p_positive < 0.05


@pytest.mark.parametrize("response", RESPONSES)
def test_transforming_the_results_gives_back_the_models_own(trial, response):
    fit = truepost.fit(f"{response} ~ a + x", trial)

    def forward(*values):
        return np.sort(
            [fit.features.response(pd.DataFrame({"y": y}))[:, 0] for y in values], axis=0
        )

    own, undone = fit.means("a"), fit.means("a", scale="response")
    assert_allclose(forward(undone.lower, undone.upper), [own.lower, own.upper])
    assert (undone.lower < undone["median"]).all()
    assert (undone["median"] < undone.upper).all()
    own, undone = fit.predict(trial[:4]), fit.predict(trial[:4], scale="response")
    assert_allclose(own.cdf(forward(undone.median)[0]), 0.5)
    assert_allclose(forward(*undone.interval(0.8, noise=False)), own.interval(0.8, noise=False))


def test_under_a_log_a_slope_is_a_factor_and_a_shift_is_named(trial):
    x = np.arange(5.0)
    fit = truepost.fit("log10(y) ~ x", {"x": x, "y": 7 * 3**x}, **FLAT)
    assert fit.slopes("x", scale="response")["median"][0] == pytest.approx(3)
    shifted = truepost.fit("log1p(y) ~ a", trial).contrasts("a", scale="response")
    assert "ratios of the median of y + 1" in repr(shifted)


@pytest.mark.parametrize("response", ["sqrt(y)", "I(1 / y)", "I(-sqrt(y))"])
def test_an_interval_on_which_the_inverse_turns_is_refused(response):
    fit = truepost.fit(f"{response} ~ g", FOUR, prior_precision=0, noise_sd=20)
    with pytest.raises(ValueError, match=r"for g = a runs from .* not monotone"):
        fit.means("g", scale="response")
    with pytest.raises(ValueError, match=r"for row 0 runs from .* not monotone"):
        fit.predict(FOUR, scale="response").interval()
    with pytest.raises(ValueError, match="neither a difference nor a ratio"):
        fit.contrasts("g", scale="response")


@pytest.mark.parametrize("response", ["exp(y)", "log(log(y))", "I(y^2)", "I(y + log(y))"])
def test_another_transform_is_refused(trial, response):
    with pytest.raises(ValueError, match="cannot be undone"):
        truepost.fit(f"{response} ~ a", trial, **FLAT).means("a", scale="response")


def test_predictions_keep_their_labels_their_gaps_and_their_responses_apart(trial):
    fit, new = truepost.fit("log(y) + y2 ~ x", trial), pd.DataFrame({"x": [2, None]}, ["s", "t"])
    found, own = fit.predict(new, scale="response"), fit.predict(new)
    frame = found.to_frame(0.5)
    assert list(frame.index) == ["s", "t"]
    assert_allclose(frame["log(y)_upper"], np.exp(own["log(y)"].interval(0.5)[1]))
    assert_allclose(found["y2"].interval(), own["y2"].interval())
    assert np.isnan(found.median).tolist() == [[False, False], [True, True]]
    with pytest.raises(AttributeError, match="take the median"):
        _ = found.mean


def test_compare_scores_a_log_response_as_a_lognormal(trial):
    formulas = ["y ~ 1", "log(y) ~ 1"]
    table, logs = truepost.compare(formulas, trial, **FLAT), np.log(trial.y)
    others, sd = (logs.sum() - logs) / 89, np.sqrt(1 + 1 / 89)
    expected = stats.lognorm.logpdf(trial.y, sd, scale=np.exp(others)).sum()
    assert table.loo_log_density["log(y) ~ 1"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("y", "I(3 - y / 7)"),
        ("log(y)", "I(5 * log10(y / 2))"),
        ("sqrt(y)", "I((4 * y)^0.5)"),
        ("I(1 / y)", "I(-2 / y)"),
    ],
)
def test_the_jacobian_makes_a_change_of_units_change_no_score(trial, one, other):
    table = truepost.compare([f"{one} ~ x", f"{other} ~ x"], trial)
    assert np.ptp(table[["loo_log_density", "log_evidence"]].to_numpy(), axis=0).max() < 1e-5


@pytest.mark.parametrize("response", RESPONSES)
def test_the_jacobian_is_the_transforms_derivative(trial, response):
    features = truepost.fit(f"{response} ~ x", trial, **FLAT).features
    above, below = (features.response(trial.assign(y=trial.y + h))[:, 0] for h in (1e-4, -1e-4))
    found = np.exp(log_jacobians(features, trial))
    assert_allclose(found, abs(above - below) / 2e-4, rtol=1e-7)


def test_two_spellings_of_one_response_are_compared_on_its_own_scale(trial):
    spelt = truepost.compare(["log(y) ~ x", "np.log(y) ~ z"], trial, **FLAT)
    plain = truepost.compare(["t ~ x", "t ~ z"], trial.assign(t=np.log(trial.y)), **FLAT)
    assert_allclose(spelt.loo_log_density, plain.loo_log_density)
    with pytest.raises(ValueError, match="same response"):
        truepost.compare(["log(y) ~ x", "y2 ~ x"], trial)
    with pytest.raises(ValueError, match="infinite density at row 0"):
        truepost.compare(["sqrt(y) ~ g", "y ~ g"], FOUR.assign(y=FOUR.y - 1))


@pytest.mark.parametrize(
    "response",
    ["I(log(y) - log(e))", "log(y / e)", "I(log10(2 * y) - log10(e))", "I(-log(e) + log(y))"],
)
def test_a_difference_of_logs_is_the_log_of_a_ratio(response):
    fit = truepost.fit(f"{response} ~ 1", {"y": [20, 40, 60], "e": [1, 2, 3]}, **FLAT)
    assert_allclose(fit.predict(pd.DataFrame(index=[0]), scale="response").median, 20)


@pytest.mark.parametrize(
    "response", ["I(log(y) - z)", "I(sqrt(y) / z)", "I(log2(y) - log(z))", "exp(y / z)"]
)
def test_a_curve_that_is_left_among_several_columns_is_refused(trial, response):
    with pytest.raises(ValueError, match="cannot be undone"):
        truepost.fit(f"{response} ~ a", trial, **FLAT).means("a", scale="response")
