"""The Python in the manual, called as it is there: the shapes, labels and keys that come back."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from matplotlib import colors
from matplotlib import pyplot as plt
from numpy.testing import assert_allclose
from scipy import stats

import truepost
from truepost.features import Features, Formula
from truepost.report import style
from truepost.sklearn import EXPECTED_FAILED_CHECKS, BayesianRegressor
from truepost.testing import assert_agrees

THREE_ROWS = {"x": [-1, 0, 1], "y": [0, 1, 5]}
RARELY = 1e-5


@pytest.fixture(scope="module")
def on_paper():
    """The means are [3/2, 5/3], and the variances [1/4, 1/3]."""
    return truepost.fit("y ~ x", THREE_ROWS, prior_precision=1, noise_sd=1)


@pytest.fixture(scope="module")
def learned(table):
    return truepost.fit("y ~ x + g", table, shrink=True)


def test_a_fit_gives_the_answers_worked_on_paper(on_paper):
    p, least_squares = on_paper.predict({"x": [2]}), on_paper.maximum_likelihood()
    assert_allclose(
        [p.mean, p.epistemic_variance, p.aleatoric_variance], [[29 / 6], [19 / 12], [1]]
    )
    assert_allclose(on_paper.posterior.map, [3 / 2, 5 / 3])
    assert_allclose(least_squares.weights, [2, 5 / 2])
    assert_allclose(least_squares.noise_variance, 1 / 2)
    assert (on_paper.state.prior.precision, on_paper.state.noise_sd) == (1, 1)
    loo = on_paper.leave_one_out["y"]
    assert loo.log_densities.shape == loo.pit.shape == (3,)
    assert_allclose(loo.total, loo.log_densities.sum())


def test_condition_takes_its_arguments_in_the_order_of_the_rule():
    matrix = [[1, -1], [1, 0], [1, 1]]
    posterior = truepost.condition([0, 0], np.eye(2), matrix, np.eye(3), [1, 2, 6], 1)
    assert_allclose(posterior.mean, [3 / 2, 5 / 3])
    assert_allclose(posterior.covariance, np.diag([1 / 4, 1 / 3]), atol=1e-12)


def test_a_posterior_labels_its_summary_and_its_draws(learned):
    posterior, weights = learned.posterior, ["w[Intercept]", "w[x]", "w[g[T.b]]"]
    assert list(posterior.labels) == weights
    assert list(posterior.summary().index) == [*weights, "noise_sd", "prior_sd"]
    assert list(posterior.summary().columns)[:5] == ["mean", "sd", "q5", "median", "q95"]
    shapes = {name: values.shape for name, values in posterior.draws(5, 0).items()}
    assert shapes == {"w": (5, 3), "noise_sd": (5,), "prior_sd": (5,)}
    assert_allclose(posterior.scales.weights.sum(), 1)


def test_several_outputs_come_last_and_are_picked_by_name(table):
    fit = truepost.fit("y + y2 ~ x + g", table, noise_sd=1)
    p = fit.predict(table[:4])
    assert (fit.posterior.covariance.shape, p.mean.shape) == ((3, 3, 2), (4, 2))
    assert fit.posterior.draws(5, 0)["w"].shape == (5, 3, 2)
    assert_allclose(fit.posterior["y2"].mean, fit.posterior.mean[:, 1])
    assert_allclose(p["y2"].epistemic_variance, p.epistemic_variance[:, 1])
    assert list(fit.leave_one_out) == list(fit.adequacy) == ["y", "y2"]


def test_warnings_are_raised_and_kept_and_errors_are_value_errors():
    with pytest.warns(truepost.FitWarning) as caught:
        fit = truepost.fit("y ~ x", {"x": [0, 1, None], "y": [1, 2, 3]}, prior_sd=9, noise_sd=1)
    assert [str(each.message) for each in caught] == list(fit.warnings)
    with pytest.raises(ValueError, match="absent"):
        truepost.fit("y ~ absent", THREE_ROWS)


def test_the_plain_model_keeps_the_names_of_its_variables(learned, on_paper):
    model = learned.to_pymc()
    assert {"w", "y", "noise_sd", "prior_sd"} <= set(model.named_vars)
    assert {"slopes", "centred_intercept"} <= {variable.name for variable in model.free_RVs}
    derived = truepost.derive(on_paper.to_pymc())
    assert truepost.compare_posteriors(derived, on_paper.posterior).same


def test_a_trace_has_the_groups_of_the_manual(on_paper):
    trace = on_paper.sample(seed=1, draws=50, tune=50, chains=2)
    assert trace["posterior"]["w"].sizes == {"chain": 2, "draw": 50, "feature": 2}
    assert trace["prior"]["w"].sizes["draw"] == trace["prior_predictive"]["y"].sizes["draw"] == 500
    assert list(trace["observed_data"]["row"]) == [0, 1, 2]


def test_compare_and_maximise_evidence_return_a_table_and_a_fit(table):
    ranked = truepost.compare(["y ~ 1", "y ~ x"], table, noise_sd=1, prior_sd=3)
    columns = "columns loo_log_density loo_se loo_difference difference_se log_evidence"
    assert list(ranked.index) == ["y ~ x", "y ~ 1"]
    assert set(ranked.columns) >= {*columns.split(), "evidence_rank"}
    assert ranked.attrs.keys() >= {"rows", "dropped_rows", "warnings"}

    best = truepost.maximise_evidence("y ~ x", table)
    alpha, sigma = best.state.prior.precision, best.state.noise_sd
    again = truepost.fit("y ~ x", table, prior_precision=alpha, noise_sd=sigma)
    assert_allclose(again.log_evidence, best.log_evidence)


def test_a_derived_posterior_answers_as_eight_schools_asked():
    with pm.Model() as model:
        tau = pm.Gamma("tau", alpha=3, beta=2)
        pm.Poisson("count", tau, observed=[1, 4])
    exact, known = truepost.derive(model), stats.gamma(3 + 5, scale=1 / (2 + 2))
    assert list(exact.scales.names) == ["tau"]
    assert_allclose(exact.scale_moments("tau"), [known.mean(), known.std()], rtol=1e-6)
    assert_allclose(exact.summary().loc["tau"]["mean"], known.mean(), rtol=1e-6)
    assert_allclose(float(exact.scales.cdf("tau", 1)), known.cdf(1), rtol=1e-4)
    assert_allclose(exact.scales.density("tau", 1), known.pdf(1), rtol=1e-4)
    assert_allclose(exact.scales.quantile("tau", 0.3), known.ppf(0.3), rtol=1e-4)
    assert not exact.omitted

    with pm.Model() as discrete:
        pm.Normal("y", pm.Poisson("k", 3), observed=1)
    with pytest.raises(truepost.UnsupportedModel):
        truepost.derive(discrete)


def test_check_and_assert_agrees_take_a_dict_of_draws(on_paper):
    right = on_paper.posterior.draws((4, 1000), 0)
    wrong = {"w": right["w"] + 0.5}
    assert assert_agrees(right, on_paper.to_pymc(), false_alarm_rate=RARELY).status == "agrees"
    with pytest.raises(AssertionError):
        assert_agrees(wrong, on_paper.posterior, false_alarm_rate=RARELY)
    verdict = truepost.check(wrong, on_paper.posterior, false_alarm_rate=RARELY)
    assert (verdict.status, verdict.exit_status) == ("disagrees", 1)
    assert verdict.findings
    assert verdict.message in str(verdict)
    assert {"quantity", "statistic", "exact", "sampled", "z"} <= set(verdict.comparisons)


def test_features_freeze_and_come_back_from_json():
    frame = pd.DataFrame({"x": [0.0, 1.0, 2.0], "g": ["a", "b", "a"], "y": [1.0, 3.0, 2.0]})
    features = Features.freeze(Formula.parse("y ~ center(x) + g", frame.columns), frame)
    assert features.names == ("Intercept", "center(x)", "g[T.b]")
    assert_allclose(features.design(pd.DataFrame({"x": [5], "g": ["b"]})), [[1, 4, 1]])
    assert Features.from_json(features.to_json()) == features


def test_length_scales_are_keyed_by_term_and_input(table):
    features = truepost.fit("y ~ gp(x)", table[:20], noise_sd=0.5, prior_sd=3).features
    assert features.length_scales["gp(x)"]["x"] > 0
    assert len(features.notes) == 1


def test_the_estimator_gives_the_answers_worked_on_paper():
    x, y = np.array(THREE_ROWS["x"])[:, None], np.array(THREE_ROWS["y"])
    model = BayesianRegressor(prior_precision=1, noise_sd=1).fit(x[:2], y[:2])
    model.partial_fit(x[2:], y[2:])
    assert_allclose([model.intercept_, *model.coef_], [3 / 2, 5 / 3])
    assert_allclose(model.predict([[2]], return_std=True), [[29 / 6], [np.sqrt(31 / 12)]])
    assert_allclose(model.predict_distribution([[2]]).epistemic_variance, [19 / 12])
    assert "check_sample_weight_equivalence_on_dense_data" in EXPECTED_FAILED_CHECKS


def test_a_figure_is_drawn_in_the_reports_style(on_paper):
    x = np.linspace(-2, 2, 9)
    with style.figure_style():
        figure, (left, right) = plt.subplots(1, 2)
        style.draw_bands(left, x, on_paper.predict({"x": x}))
        style.draw_data(left, THREE_ROWS["x"], THREE_ROWS["y"])
        style.draw_split(right, x, on_paper.predict({"x": x}))
        right.set_title(style.literal(r"$\unknown$"))
        figure.draw_without_rendering()
    plt.close(figure)
    assert left.has_data()
    assert right.has_data()
    for name in ("EPISTEMIC", "ALEATORIC", "EXACT", "SAMPLED", "DATA", "WRONG", "GUIDE"):
        assert colors.is_color_like(getattr(style, name))
