"""The table of estimates, against the posterior's draws and the textbook's I²."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import truepost
from tests.effects.test_meta_analysis import FORMULA, SE, STUDIES

DRAWS = 4000


def assert_describes(row, draws):
    """Both sides may be sampled, and so the error is that of a difference."""
    assert abs(row["mean"] - draws.mean()) < 4 * draws.std() * np.sqrt(2 / DRAWS)
    inside = np.mean((row["lower"] < draws) & (draws < row["upper"]))
    assert abs(inside - 0.9) < 4 * np.sqrt(2 * 0.09 / DRAWS)


def test_coefficients_scales_and_a_groupings_share_have_plain_names(trial):
    fit = truepost.fit("y ~ b + (1 | a)", trial[:30])
    table, draws = fit.summary(), fit.posterior.draws(DRAWS, seed=0)
    assert list(table) == ["mean", "sd", "lower", "upper", "p_positive"]
    between, within = draws["sd(1|a)"], draws["noise_sd"]
    expected = dict(zip(["Intercept", "b[T.v]"], draws["w"].T, strict=True))
    expected |= {"noise sd": within, "sd(1|a)": between}
    expected["share of variance: a"] = between**2 / (between**2 + within**2)
    assert list(table.index) == list(expected)
    for name, own in expected.items():
        assert_describes(table.loc[name], own)
    assert_allclose(table.loc["b[T.v]", "p_positive"], 1 - fit.contrasts("b")["p_positive"])
    with pytest.raises(AssertionError):
        assert_describes(table.iloc[-1], between / (between + within))


def test_a_meta_analysis_has_higgins_and_thompsons_i_squared():
    w = SE**-2
    typical = (len(w) - 1) * w.sum() / (w.sum() ** 2 - w @ w)
    table = truepost.fit(FORMULA, STUDIES, se="se", group_sds={"sd(1|study)": 7}).summary()
    assert_allclose(table.loc["I²: study", ["mean", "sd"]], [49 / (49 + typical), 0])


def test_a_smooth_is_one_row_whether_or_not_it_learns_its_sd(trial):
    learned = truepost.fit("y ~ rbf(x, 6)", trial, noise_sd=1).summary()
    assert list(learned.index) == ["Intercept", "sd(rbf(x, 6))"]
    fit = truepost.fit("y ~ rbf(x, 6)", trial, noise_sd=1, prior_sd=3)
    curves = fit.posterior.draws(DRAWS, seed=1)["w"] @ fit.features.design(trial).T
    assert_describes(fit.summary().loc["rbf(x, 6)"], curves.std(axis=1))


def test_a_spline_is_one_row_and_a_polynomial_keeps_its_coefficients(trial):
    fit = truepost.fit("y ~ bs(x, df=5) + poly(z, 2)", trial, noise_sd=1)
    table, draws = fit.summary(), fit.posterior.draws(DRAWS, seed=1)["w"]
    assert list(table.index) == ["Intercept", "poly(z, 2)[1]", "poly(z, 2)[2]", "bs(x, df=5)"]
    curves = draws[:, 1:6] @ fit.features.design(trial)[:, 1:6].T
    assert_describes(table.iloc[-1], curves.std(axis=1))


def test_a_fit_of_every_part_gives_the_same_answers_once_loaded(trial, tmp_path):
    fit = truepost.fit("y ~ b + gp(x) + (1 | a)", trial, noise="~ b")
    fit.save(tmp_path)
    loaded = truepost.load(tmp_path)
    assert_allclose(loaded.summary(), fit.summary(), rtol=1e-6)
    first, again = fit.terms(), loaded.terms()
    assert list(again["df"]) == list(first["df"])
    # Only the tail of a single contrast is not sampled.
    assert_allclose(again["tail_probability"][0], first["tail_probability"][0], rtol=1e-6)
    for name in ("b[T.v]", "log noise sd: b[T.v]", "sd(gp(x))", "share of variance: a"):
        assert f"\n{name} " in str(loaded)


def test_several_responses_each_get_the_answers_of_their_own_fit(trial):
    both, own = (truepost.fit(f"{y} ~ a", trial) for y in ("y + y2", "y2"))
    assert_allclose(both.summary().loc["y2"], own.summary())
    assert_allclose(both.terms().set_index("response").loc["y2"].iloc[2], own.terms().iloc[0, 2])


@pytest.mark.filterwarnings("ignore::truepost.FitWarning")
def test_a_smooth_of_the_noise_is_one_row(trial):
    fit = truepost.fit("y ~ x", trial, noise="~ rbf(x, 3) + b")
    table, gamma = fit.summary(), fit.posterior.draws(DRAWS, seed=0)["noise_weights"]
    terms = ["Intercept", "rbf(x, 3)", "b[T.v]"]
    assert list(table.index[2:]) == [f"log noise sd: {term}" for term in terms]
    assert_describes(table.iloc[3], np.sqrt(np.square(gamma[:, 1:4]).mean(axis=1)))
    assert_describes(table.iloc[4], gamma[:, 4])


def test_noise_that_may_be_nothing_beside_the_standard_errors_gets_no_warning():
    schools = {"y": [28, 8, -3, 7, -1, 1, 18, 12], "se": [15, 10, 16, 11, 9, 11, 10, 18]}
    assert truepost.fit("y ~ 1", schools, se="se", noise="~ 1").warnings == ()
