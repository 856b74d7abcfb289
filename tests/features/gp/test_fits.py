"""What a gp term adds to the closed form, the draws and the check."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import truepost

pytestmark = pytest.mark.usefixtures("rare_false_alarms")

X = np.linspace(0, 10, 25)
FRAME = pd.DataFrame({"x": X, "y": 2 * np.sin(X) + np.random.default_rng(0).normal(0, 0.3, 25)})
# So few centres that much of the prior variance lies between them.
SPARSE = "y ~ gp(x, centres=4, length_scale=1.5)"
SD = "sd(gp(x, centres=4, length_scale=1.5))"


def test_far_away_the_epistemic_variance_is_the_priors_and_the_row_is_flagged():
    fit = truepost.fit(SPARSE, FRAME)
    far, draws = fit.predict({"x": [1e3]}), fit.posterior.draws(8000, seed=0)
    values = draws["w"][:, 0] + draws[SD] * np.random.default_rng(1).normal(size=8000)
    lower, upper = far.interval(0.8, noise=False)
    assert abs(np.mean((lower < values) & (values < upper)) - 0.8) < 5 * np.sqrt(0.8 * 0.2 / 8000)
    tau = fit.posterior.summary().loc[SD]
    expected = tau["mean"] ** 2 + tau["sd"] ** 2 + fit.posterior.sd[0] ** 2
    assert_allclose(far.epistemic_variance, expected)
    assert far.extrapolating.all()


def test_rows_between_fitted_ones_are_not_flagged_though_every_row_is_a_centre():
    fit = truepost.fit("y ~ gp(x, centres=25, length_scale=1.5)", FRAME)
    assert not fit.predict({"x": X[:-1] + 0.2}).extrapolating.any()
    assert not fit.warnings


def test_leave_one_out_is_a_refit_with_the_centres_held():
    fit = truepost.fit(SPARSE, FRAME, prior_sd=2, noise_sd=0.3)
    design, y, expected = fit.rows.design, FRAME["y"].to_numpy(), []
    for i, rest in enumerate(~np.eye(25, dtype=bool)):
        covariance = np.linalg.inv(np.eye(5) / 4 + design[rest].T @ design[rest] / 0.09)
        mean = design[i] @ covariance @ design[rest].T @ y[rest] / 0.09
        variance = design[i] @ covariance @ design[i] + 4 * (1 - design[i, 1:] @ design[i, 1:])
        expected.append(stats.norm(mean, np.sqrt(variance + 0.09)))
    loo = fit.leave_one_out["y"]
    assert_allclose(loo.log_densities, [p.logpdf(v) for p, v in zip(expected, y, strict=True)])
    assert_allclose(loo.pit, [p.cdf(v) for p, v in zip(expected, y, strict=True)])


def test_the_added_variance_is_on_both_sides_of_the_check_and_in_the_predictive_draws():
    fit = truepost.fit(SPARSE, FRAME, prior_sd=2, noise_sd=0.3)
    trace, at = fit.sample(seed=1), fit.predict(FRAME)
    verdict = truepost.check(trace, fit.posterior)
    assert verdict.status == "agrees"
    other = truepost.fit(SPARSE, FRAME, prior_sd=2, noise_sd=0.4)
    assert truepost.check(trace, other.posterior).status == "disagrees"

    row = at.epistemic_variance.argmax()
    table = verdict.comparisons.set_index(["quantity", "statistic"])
    compared = table.loc[f"prediction at row {row}", "epistemic variance"]
    assert compared["exact"] == pytest.approx(at.epistemic_variance[row])
    of_weights = np.var(trace["posterior"]["w"].to_numpy() @ at.matrix[row])
    assert compared["sampled"] == pytest.approx(of_weights + at.unexpressed_variance[row], 1e-3)
    replicated = trace["posterior_predictive"]["y"].var(("chain", "draw"))[row]
    assert at.unexpressed_variance[row] > 0.8 * at.variance[row]
    assert replicated == pytest.approx(at.variance[row], rel=5 * np.sqrt(2 / 8000))


def test_a_covariance_matrix_for_the_weights_of_a_kernel_is_refused():
    with pytest.raises(ValueError, match="gp term's prior is its kernel"):
        truepost.fit(SPARSE, FRAME, prior_covariance=np.eye(5))


def test_an_update_with_rows_beyond_the_centres_is_refused_and_one_among_them_is_not():
    fit, rng = truepost.fit("y ~ gp(x)", FRAME), np.random.default_rng(1)
    near, far = ({"x": x, "y": 2 * np.sin(x) + rng.normal(0, 0.3, 25)} for x in (X[::-1], X + 15))
    assert not fit.update(near).warnings
    with pytest.raises(ValueError, match="do not cover the rows"):
        fit.update(far)
    assert "do not cover the rows" in truepost.fit(SPARSE, FRAME).warnings[0]


def test_far_from_the_data_two_close_rows_are_drawn_together():
    x = np.linspace(0, 3, 40)
    fit = truepost.fit(
        "y ~ gp(x, length_scale=1, kernel='gaussian')", {"x": x, "y": np.sin(x) + x % 0.1}
    )
    prediction = fit.predict({"x": [30, 30.5, np.nan, 60]})
    draws = prediction.draws(20_000, seed=0, noise=False)
    curve = prediction.unexpressed_variance[0]
    halves = [np.var(draws[:, 0] - draws[:, j]) / 2 / curve for j in (1, 3)]
    np.testing.assert_allclose(halves, [1 - np.exp(-1 / 8), 1], rtol=0.1)


def test_an_update_far_from_the_centres_is_refused():
    rng = np.random.default_rng(0)
    near, far = (
        {"x": x, "y": np.sin(2 * x) + rng.normal(0, 0.1, 60)}
        for x in rng.uniform([[0], [7]], [[3], [10]], (2, 60))
    )
    fit = truepost.fit("y ~ gp(x)", near)
    assert fit.update(near).state.summary.rows == 120
    with pytest.raises(ValueError, match="centres do not cover"):
        fit.update(far)
