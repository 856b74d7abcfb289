"""Each slip on the slides: truepost does what is right, and what is printed would fail."""

import arviz as az
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats

import truepost
from truepost.studies import LINE

SIGMA = LINE.noise_sd


def fit_with(beta, data):
    return truepost.fit("y ~ x", data, prior_precision=LINE.prior_precision, noise_precision=beta)


@pytest.fixture(scope="module")
def many_rows():
    """A fit whose weights are all but known, and new rows from the same line."""
    return LINE.draw(0, rows=150_000), LINE.draw(1, rows=30_000)


@pytest.mark.parametrize(("beta", "covers"), [(1 / SIGMA**2, 0.9), (1 / (2 * SIGMA**2), 0.98)])
def test_with_the_printed_beta_a_90_percent_interval_covers_98(many_rows, beta, covers):
    data, new = many_rows
    inside = new["y"].between(*fit_with(beta, data).predict(new).interval(0.9))
    assert stats.binomtest(inside.sum(), len(inside), covers).pvalue > 5e-6


@pytest.mark.filterwarnings("ignore:DataTree.ds")
def test_arviz_passes_the_printed_beta_and_the_check_names_it():
    data = LINE.draw()
    slipped = fit_with(1 / (2 * SIGMA**2), data)
    trace = slipped.sample(seed=0, draws=2000)
    assert not az.diagnose(trace, show_diagnostics=False)
    assert truepost.check(trace, slipped.posterior, false_alarm_rate=1e-5).status == "agrees"
    verdict = truepost.check(trace, LINE.fit("y ~ x", data).posterior)
    assert verdict.status == "disagrees"
    assert "β = 1/(2σ²)" in verdict.cause


def test_the_normaliser_has_sigma_squared_under_its_root(many_rows):
    prediction = LINE.fit("y ~ x", many_rows[0]).predict({"x": [1.0]})

    def density(y):
        return np.exp(prediction.log_density(y)[0])

    assert integrate.quad(density, -3, 3)[0] == pytest.approx(1)
    assert density(prediction.mean) == pytest.approx((2 * np.pi * SIGMA**2) ** -0.5, rel=1e-4)


def test_map_is_the_argmax_of_the_posterior():
    data = LINE.draw()

    def log_posterior(w):
        prior = stats.norm.logpdf(w, 0, LINE.prior_precision**-0.5).sum()
        return prior + stats.norm.logpdf(data["y"], w[0] + w[1] * data["x"], SIGMA).sum()

    highest = optimize.minimize(lambda w: -log_posterior(w), np.zeros(2)).x
    assert_allclose(LINE.fit("y ~ x", data).posterior.map, highest, rtol=1e-5)


def test_descent_reaches_least_squares_only_with_the_printed_gradient_negated():
    data = LINE.draw()
    phi, y = np.vander(data["x"], 2, increasing=True), data["y"].to_numpy()
    least = LINE.fit("y ~ x", data).maximum_likelihood().weights

    def distance_after_descent(sign):
        w = np.zeros(2)
        for _ in range(500):
            w -= 0.01 * sign * 2 * phi.T @ (y - phi @ w)
        return np.abs(w - least).max()

    assert distance_after_descent(-1) < 1e-9
    assert distance_after_descent(+1) > 1e9


def test_the_noise_has_variance_sigma_squared_and_not_one(many_rows):
    data = many_rows[0]
    learned = truepost.fit("y ~ x", data).predict({"x": [1.0]}).aleatoric_variance
    assert learned == pytest.approx(SIGMA**2, rel=4.5 * np.sqrt(2 / len(data)))


def test_a_new_row_can_leave_the_variance_exactly_as_it_was():
    before = LINE.fit("y ~ x", LINE.draw())
    # The line's height at `new` is uncorrelated with its height at 0, so it says nothing of it.
    covariance, at = before.posterior.covariance, {"x": [0.0]}
    new = -covariance[0, 0] / covariance[0, 1]
    after = before.update({"x": [new], "y": [1.0]})
    assert_allclose(after.predict(at).variance, before.predict(at).variance, rtol=1e-12)
    assert after.posterior.sd[1] < before.posterior.sd[1]


def test_predictive_variance_tends_to_the_aleatoric_and_posterior_variance_to_zero(many_rows):
    fit = LINE.fit("y ~ x", many_rows[0])
    assert fit.predict({"x": [1.0]}).variance == pytest.approx(SIGMA**2, rel=1e-4)
    assert np.abs(fit.posterior.covariance).max() < 1e-4 * SIGMA**2
