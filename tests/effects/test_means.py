"""Means and contrasts, against the whole grid written out and against known distributions."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import truepost

FLAT = {"prior_precision": 0, "noise_sd": 1}


def whole_grid(**values):
    return pd.DataFrame(itertools.product(*values.values()), columns=list(values))


def without_census(fit):
    return truepost.Fit.of(replace(fit.state, census=None))


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ a * b * x + C(dose)",
        "y ~ 0 + a:b + poly(x, 2):C(dose)",
        "y ~ a / b + bs(x, df=4) + I((b == 'u') * dose) + C(dose, reference=2)",
        "y ~ a + I((a == 'p') * x):b + b:I(b == 'u'):log(x) + C(dose)",
    ],
)
def test_means_and_contrasts_are_those_of_the_whole_grid(trial, formula):
    fit = truepost.fit(formula, trial)
    grid = whole_grid(dose=[1, 2, 4], a=[*"pqr"], b=[*"uv"], x=[trial.x.mean()])
    rows = fit.features.design(grid).reshape(3, 3, 2, -1).mean(axis=2)
    differences = rows[:, [0, 0, 1]] - rows[:, [1, 2, 2]]
    for table, matrix in (
        (fit.means("a", "dose"), rows),
        (fit.contrasts("a", "dose"), differences),
    ):
        matrix = matrix.reshape(9, -1)
        assert list(table["dose"]) == [1, 1, 1, 2, 2, 2, 4, 4, 4]
        assert_allclose(table["mean"], matrix @ fit.posterior.mean, atol=1e-10)
        assert_allclose(table["sd"] ** 2, np.diag(matrix @ fit.posterior.covariance @ matrix.T))


def test_with_the_noise_learned_a_contrast_follows_the_mixture_and_not_a_normal():
    frame = pd.DataFrame({"g": [*"aaabbb"], "y": [1.0, 2, 4, 0, 1, 1.5]})
    fit = truepost.fit("y ~ g", frame, prior_precision=0)
    found = fit.contrasts("g", interval=0.99).iloc[0]
    # p(σ | y) on a fine grid. Given σ, the difference is N(1.5, 2σ²/3).
    sigma = np.linspace(1e-3, 40, 200_000)
    squares = (frame.y - frame.groupby("g").y.transform("mean")).pow(2).sum()
    density = sigma**-4 * np.exp(-squares / 2 / sigma**2 - sigma / frame.y.std(ddof=0))

    def cdf(value):
        return np.average(stats.norm.cdf(value, 1.5, sigma * np.sqrt(2 / 3)), weights=density)

    assert_allclose([cdf(found.lower), cdf(found.upper)], [0.005, 0.995], atol=1e-7)
    assert found.p_positive == pytest.approx(1 - cdf(0), abs=1e-7)
    assert found.upper > stats.norm.ppf(0.995, found["mean"], found.sd) + 0.2


@pytest.mark.parametrize(
    ("formula", "options"),
    [("y ~ a + gp(x, centres=4)", {}), ("y ~ a + x", {"noise": "~ z", "seed": 0})],
    ids=["gp", "varying noise"],
)
def test_a_mean_with_nothing_to_average_is_a_prediction(trial, tmp_path, formula, options):
    truepost.fit(formula, trial, **options).save(tmp_path)
    fit, grid = truepost.load(tmp_path), whole_grid(x=[2.2, 30], a=[*"pqr"], z=[2.5])
    found, expected = fit.means("a", by="x", at={"x": [2.2, 30]}), fit.predict(grid)
    assert_allclose(found["mean"], expected.mean)
    assert_allclose(found["sd"] ** 2, expected.epistemic_variance)
    assert_allclose([found["lower"], found["upper"]], expected.interval(noise=False))
    assert list(found["extrapolating"]) == list(expected.extrapolating)


def test_a_gp_terms_unexpressed_variance_cancels_from_a_contrast_that_does_not_move_it(trial):
    fit = truepost.fit("y ~ a + gp(x, centres=3)", trial)
    assert fit.contrasts("a", at={"x": 50})["sd"][0] == pytest.approx(fit.posterior.sd[1])


def test_far_from_the_data_a_gp_terms_averages_and_contrasts_are_the_kernels(trial):
    formula = "y ~ 0 + gp(x, b == 'u', kernel='gaussian', length_scale=1, centres=5)"
    fit, near = truepost.fit(formula, trial, prior_sd=2, noise_sd=1), np.exp(-0.5)
    assert fit.means("x", at={"x": 50})["sd"][0] ** 2 == pytest.approx(4 * (1 + near) / 2)
    assert fit.contrasts("b", at={"x": 50})["sd"][0] ** 2 == pytest.approx(4 * (2 - 2 * near))


def test_several_values_are_averaged_unless_they_are_kept(trial):
    fit, at = truepost.fit("y ~ a * poly(x, 2) + b", trial), {"x": [2, 4], "b": "v"}
    each = fit.means("a", by="x", at=at)["mean"].to_numpy()
    assert_allclose(fit.means("a", at=at)["mean"], (each[:3] + each[3:]) / 2)
    steps = fit.contrasts("x", by="a", at=at)
    assert set(steps["contrast"]) == {"2 - 4"}
    assert_allclose(steps["mean"], each[:3] - each[3:])


def test_forty_factors_need_no_grid_of_a_trillion_cells():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.choice(["a", "b"], (300, 40))).add_prefix("f")
    fit = truepost.fit("y ~ .", frame.assign(y=rng.normal(size=300)), **FLAT)
    w = fit.posterior.mean
    assert_allclose(fit.means("f0")["mean"], w[0] + w[2:].sum() / 2 + [0, w[1]])
    with pytest.raises(ValueError, match="more than the limit of 20,000"):
        fit.means("f0", by=list(frame)[1:])


def test_each_of_several_responses_is_answered_as_if_alone(trial):
    both = truepost.fit("y + y2 ~ a + x", trial).contrasts("a")
    assert list(both)[:2] == ["response", "contrast"]
    for name in ("y", "y2"):
        alone = truepost.fit(f"{name} ~ a + x", trial).contrasts("a")
        own = both[both.response == name].drop(columns="response").reset_index(drop=True)
        pd.testing.assert_frame_equal(alone, own)


def test_levels_may_be_numbers_or_booleans_and_be_spelt_as_text(trial):
    fit = truepost.fit("y ~ C(dose) * late + day", trial.assign(late=trial.x > 3))
    typed = fit.means("dose", at={"dose": [4.0, 1], "late": True, "day": pd.Timestamp("2024-3-1")})
    spelt = fit.means("C(dose)", at={"DOSE": ["4", "1.0"], "late": "true", "day": "2024-03-01"})
    pd.testing.assert_frame_equal(typed, spelt)
    new = {"dose": [4, 1], "late": [True] * 2, "day": pd.to_datetime(["2024-03-01"] * 2)}
    assert_allclose(typed["mean"], fit.predict(new).mean)
    assert "Held at late = True; day = 2024-03-01." in typed.attrs["notes"]


def test_the_table_states_its_convention_and_a_predictor_cannot_take_a_results_name(trial):
    table = truepost.fit("y ~ mean + b + x", trial.rename(columns={"a": "mean"})).means("mean")
    assert list(table)[:2] == ["input_mean", "mean"]
    for text in (repr(table), table._repr_html_()):
        assert "averaged with equal weights" in text
        assert "Averaged over b = u, v." in text
        assert f"Held at x = {trial.x.mean():.12g}." in text


@pytest.mark.parametrize("is_old", [False, True])
def test_only_what_rests_on_an_empty_cell_is_flagged(with_an_empty_cell, is_old):
    frame = pd.concat([with_an_empty_cell.assign(c=c, y=lambda f: f.y + 1) for c in "st"])
    fit = truepost.fit("y ~ a * b + c", frame)
    fit = without_census(fit) if is_old else fit
    assert list(fit.means("a")["extrapolating"]) == [False, True]
    assert list(fit.contrasts("a", by="b")["extrapolating"]) == [False, True]
    assert not fit.means("a", at={"b": "u"})["extrapolating"].any()
    assert not fit.contrasts("c")["extrapolating"].any()
    assert ("empty cell, such as a = q and b = v" in repr(fit.means("a"))) != is_old


def test_an_additive_model_needs_no_cell_but_confounded_factors_are_flagged(with_an_empty_cell):
    assert not truepost.fit("y ~ a + b", with_an_empty_cell).contrasts("a")["extrapolating"].any()
    twins = with_an_empty_cell.assign(b=lambda frame: frame.a.str.upper())
    assert truepost.fit("y ~ a + b", twins).contrasts("a")["extrapolating"].all()


def test_a_rare_cell_is_not_flagged():
    frame = pd.concat([whole_grid(a="pq", b="uv")[:3]] * 500 + [whole_grid(a="q", b="v")])
    fit = truepost.fit("y ~ a * b", frame.assign(y=np.arange(len(frame)) % 7), **FLAT)
    assert not fit.means("a", by="b")["extrapolating"].any()


def test_values_beyond_the_range_or_the_joint_spread_are_flagged(trial):
    fit = truepost.fit("y ~ a * x + w", trial.assign(w=trial.x + trial.z / 10))
    flags = fit.contrasts("a", by="x", at={"x": [0, 3, 9]}).groupby("x")["extrapolating"].all()
    assert list(flags) == [True, False, True]
    assert not fit.means("a")["extrapolating"].any()
    assert fit.means("a", at={"x": 2, "w": 4})["extrapolating"].all()


def test_a_fit_without_means_asks_only_for_the_numbers_that_matter(trial):
    fit = truepost.fit("y ~ a * x + b + log(z)", trial)
    old, at = without_census(fit), {"x": 2, "z": 2.5}
    with pytest.raises(ValueError, match="give 'x', 'z' in `at`"):
        old.means("a")
    with pytest.raises(ValueError, match="give 'z' in `at`"):
        old.slopes("z")
    for ask in (lambda f: f.means("a", at=at), lambda f: f.contrasts("b"), lambda f: f.slopes("x")):
        pd.testing.assert_frame_equal(ask(old), ask(fit))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"term": "y"}, "'y' is not a predictor.*'a', 'x', 'day'"),
        ({"term": "log(x)"}, "not a predictor"),
        ({"term": "x"}, "needs two values of 'x'"),
        ({"by": "a"}, "cannot be in `by` too"),
        ({"by": ["x", "X"]}, "twice"),
        ({"at": ["x"]}, "by name"),
        ({"at": {"a": "s"}}, "no level 's'; its levels are 'p', 'q', 'r'"),
        ({"at": {"x": np.nan}}, "finite number"),
        ({"at": {"x": "1,5"}}, "finite number"),
        ({"at": {"x": []}}, "at least one value"),
        ({"at": {"x": [2, 2]}}, "none twice"),
        ({"at": {"x": -1}}, r"log\(x\) has no value somewhere among x = -1"),
        ({"at": {"day": 19_800}}, "a date, such as"),
        ({"at": {"day": "03/04/24"}}, "a date, such as"),
        ({"interval": 90}, "between 0 and 1"),
        ({"scale": "link"}, "'model' or 'response'"),
    ],
)
def test_a_bad_question_is_refused_by_its_cause(trial, arguments, message):
    fit = truepost.fit("y ~ a * log(x) + day", trial, **FLAT)
    with pytest.raises(ValueError, match=message):
        fit.contrasts(**{"term": "a", **arguments})
