"""The closed form, the check, predictions and leave-one-out, from draws that need no sampler."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import truepost
from tests.varying.by_hand import (
    ALPHA,
    as_trace,
    draws_given,
    fit_line,
    fit_with_made_up_draws,
    given,
    line,
    some_gamma,
)
from truepost import check

pytestmark = pytest.mark.usefixtures("rare_false_alarms")

COVARIANCE = np.array([[2.0, 0.5], [0.5, 1.0]])


@pytest.mark.parametrize(
    ("options", "prior"),
    [
        ({"prior_precision": 3}, {"precision": 3}),
        ({"prior_precision": 0}, {"precision": 0}),
        (
            {"prior_mean": [1, -1], "prior_covariance": COVARIANCE},
            {"prior_mean": [1, -1], "precision": np.linalg.inv(COVARIANCE)},
        ),
        ({"shrink": True}, None),
    ],
    ids=["isotropic", "flat", "gaussian", "learned"],
)
def test_given_the_noise_the_weights_are_the_textbooks(data, options, prior):
    fit = fit_with_made_up_draws("y ~ x", data, "x", (2, 2), weights="weight", **options)
    gamma, tau, matrix = np.array([-1.5, 0.7]), [], np.array([[1.0, 0], [0, 1], [1, 1]])
    if prior is None:
        variance, tau = np.cov(data["x"], aweights=data["weight"], ddof=0), [0.05]
        prior = {"precision": np.diag([0, variance / 0.05**2])}
    mean, covariance = given(data, gamma, **prior)
    found = fit.posterior.given(np.append(gamma, tau)[None]).project(matrix)
    assert_allclose(found, [[matrix @ mean], [np.diag(matrix @ covariance @ matrix.T)]], 1e-10)


def test_the_posterior_mixes_the_draws_gaussians(data, line_fit):
    means, covariances = given(data, np.concatenate(some_gamma()))
    total = covariances.mean(axis=0) + np.cov(means.T, ddof=0)
    assert_allclose(line_fit.posterior.mean, means.mean(axis=0))
    assert_allclose(line_fit.posterior.covariance, total)
    assert check(line_fit.posterior.draws((4, 1000), 0), line_fit.posterior).status == "agrees"
    assert truepost.compare_posteriors(line_fit.posterior, line_fit.posterior).same


def test_right_weights_agree_and_the_verdict_says_what_it_covers(line_fit):
    assert check(line_fit.trace, line_fit.posterior).status == "agrees"
    assert "covers the weights only" in str(line_fit.verdict)


@pytest.mark.parametrize("wrong", [{"power": 1}, {"precision": 200 * ALPHA}])
def test_a_wrong_model_disagrees(data, line_fit, wrong):
    verdict = check(draws_given(data, some_gamma(), **wrong), line_fit.posterior)
    assert verdict.status == "disagrees"
    assert "w[" in verdict.findings[0]


def test_weights_that_are_right_only_on_average_over_the_noise_disagree(data, line_fit):
    draws = draws_given(data, some_gamma())
    draws["w"] = draws["w"][::-1]
    assert check(draws, line_fit.posterior).status == "disagrees"


def test_noise_that_has_not_mixed_is_not_passed(data, line_fit):
    gamma = some_gamma()
    gamma[0, :, 1] += 0.3
    verdict = check(draws_given(data, gamma), line_fit.posterior)
    assert verdict.status == "inconclusive"
    assert "for noise_weights[x]" in verdict.message


def test_noise_that_moves_slowly_is_not_passed_and_the_fit_warns(data):
    fit = fit_line(data, np.repeat(some_gamma(draws=25), 10, axis=1))
    assert check(fit.trace, fit.posterior).status == "inconclusive"
    assert any("rests on NUTS's draws" in warning for warning in fit.warnings)


def test_noise_that_never_moves_is_not_passed(data):
    fit = fit_line(data, np.tile([-2.0, 1.0], (2, 50, 1)))
    assert check(fit.trace, fit.posterior).status == "inconclusive"


def test_a_single_divergence_is_not_passed(data, line_fit):
    trace = as_trace(draws_given(data, some_gamma()), diverging=1)
    verdict = check(trace, line_fit.posterior)
    assert verdict.status == "inconclusive"
    assert "diverged" in verdict.message


def test_draws_without_the_noise_cannot_be_checked(data, line_fit):
    with pytest.raises(ValueError, match="all of noise_weights"):
        check({"w": draws_given(data, some_gamma())["w"]}, line_fit.posterior)


def test_a_prediction_is_the_mixture_over_the_draws(data, line_fit):
    new, gamma = pd.DataFrame({"x": [0.3, 1.6], "weight": [1, 4]}), np.concatenate(some_gamma())
    (means, covariances), phi = given(data, gamma), line(new["x"])
    centres, variances = means @ phi.T, np.einsum("pi,kij,pj->kp", phi, covariances, phi)
    noise = np.exp(2 * gamma @ phi.T) / [1, 4]
    each, at = stats.norm(centres, np.sqrt(variances + noise)), line_fit.predict(new)

    assert_allclose(at.mean, centres.mean(axis=0))
    assert_allclose(at.epistemic_variance, variances.mean(axis=0) + centres.var(axis=0))
    assert_allclose(at.aleatoric_variance, noise.mean(axis=0))
    assert_allclose(
        [each.cdf(end).mean(axis=0) for end in at.interval(0.8)], [[0.1] * 2, [0.9] * 2]
    )
    assert_allclose(at.log_density([0, 2]), np.log(each.pdf([0, 2]).mean(axis=0)))
    of_mean = stats.norm(centres, np.sqrt(variances)).cdf(at.interval(0.8, noise=False)[0])
    assert_allclose(of_mean.mean(axis=0), 0.1)


@pytest.mark.parametrize(("noise", "size"), [("x", 2), ("poly(x, 5)", 6), ("rbf(x, 4)", 5)])
def test_far_from_the_data_the_noise_is_that_at_their_edge(data, noise, size):
    fit = fit_with_made_up_draws("y ~ 1", data, noise, (1, size))
    at = fit.predict({"x": [data["x"].min(), data["x"].max(), -1e9, 1e9]})
    assert_allclose(at.aleatoric_variance[2:], at.aleatoric_variance[:2])
    assert at.extrapolating.tolist() == [False, False, True, True]


def test_a_new_combination_of_predictors_is_no_noisier_than_the_noisiest_row(data):
    data = data.assign(z=2 - data["x"] + np.resize([0.01, -0.01], len(data)))
    fit = fit_with_made_up_draws("y ~ 1", data, "x + z", (1, 3), spread=1e-3)
    corner = fit.predict({"x": [1.9], "z": [1.9]})
    assert corner.aleatoric_variance < 1.01 * fit.predict(data).aleatoric_variance.max()
    assert corner.extrapolating.all()


def test_a_row_that_misses_a_predictor_of_the_noise_is_dropped_and_gets_nan(data):
    data = data.assign(z=data["weight"].mask(data.index == 3))
    fit = fit_with_made_up_draws("y ~ x", data, "z", (2, 2))
    at = fit.predict(data[2:5])
    assert "Dropped 1 of 40 rows" in fit.warnings[0]
    for values in (at.mean, at.epistemic_variance, at.aleatoric_variance, *at.interval()):
        assert np.isnan(values).tolist() == [False, True, False]


def test_far_from_a_gp_terms_centres_the_epistemic_variance_includes_the_priors(data):
    size = len(truepost.fit("y ~ 0 + gp(x)", data, prior_sd=3).features.names)
    fit = fit_with_made_up_draws("y ~ 0 + gp(x)", data, "x", (size, 2), prior_sd=3)
    assert_allclose(fit.predict({"x": [1e6]}).epistemic_variance, 9)


def test_leave_one_out_is_the_ratio_of_evidences_within_monte_carlo_error(data):
    """γ is integrated on a grid, with the evidence from the rows' N-by-N covariance."""
    grid = np.stack(np.meshgrid(np.linspace(-3.2, -0.6, 25), np.linspace(0, 2, 25)), -1)
    grid, phi, y = grid.reshape(-1, 2), line(data["x"]), data["y"].to_numpy()
    noise = np.exp(2 * grid @ phi.T) / data["weight"].to_numpy()
    covariances = phi @ phi.T / ALPHA + noise[..., None] * np.eye(len(y))

    def log_likelihood(keep):
        c = covariances[:, keep][:, :, keep]
        squares = np.linalg.solve(c, y[keep]) @ y[keep]
        return -0.5 * (squares + np.linalg.slogdet(2 * np.pi * c)[1])

    rows = np.arange(len(y))
    whole, without = log_likelihood(rows), np.array([log_likelihood(rows != i) for i in range(6)])
    exact = special.logsumexp(whole) - special.logsumexp(without, axis=1)
    mass = special.softmax(whole)
    ratios = np.exp(without - whole + exact[:, None])
    error = np.sqrt((ratios**2 @ mass - 1) / 1600)

    gamma = grid[np.random.default_rng(0).choice(len(grid), (4, 400), p=mass)]
    fit = fit_line(data, gamma)
    assert (np.abs(fit.leave_one_out["y"].log_densities[:6] - exact) < 5 * error).all()
    assert (np.abs(fit.predict(data[:6]).log_density(y[:6]) - exact) > 5 * error).any()
