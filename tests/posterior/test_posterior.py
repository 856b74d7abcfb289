import arviz as az
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import truepost
from tests import textbook


def test_draws_have_the_moments_of_a_brute_force_grid():
    frame, formula = textbook.random_table(5, 12, 3, noise=1.5)
    draws = truepost.fit(formula, frame, shrink=True).posterior.draws(10_000, seed=0)
    dense = textbook.DefaultModel(frame)
    slope_error = (dense.means[:, 1] - dense.mean[1]) ** 2 + dense.covariances[:, 1, 1]
    sampled_error = (draws["w"][:, 1] - dense.mean[1]) ** 2
    # The last ties each draw of the weights to its own draw of σ.
    for sampled, exact in [
        (draws["w"][:, 0], dense.means[:, 0]),
        (np.log(draws["prior_sd"]), np.log(dense.tau)),
        (sampled_error, slope_error),
        (sampled_error * draws["noise_sd"] ** 2, slope_error * dense.sigma**2),
    ]:
        assert abs(sampled.mean() - dense.weights @ exact) < 5 * sampled.std() / np.sqrt(10_000)


def test_draws_repeat_with_their_seed_and_take_the_shape_of_a_trace(three_rows):
    posterior = truepost.fit("y ~ x", three_rows).posterior
    first, second = posterior.draws((2, 5), seed=1), posterior.draws((2, 5), seed=1)
    assert first["w"].shape == (2, 5, 2)
    assert_array_equal(first["noise_sd"], second["noise_sd"])


def test_the_summary_names_rows_as_arviz_does(three_rows):
    summary = truepost.fit("y ~ x", three_rows, prior_sd=1, noise_sd=1).posterior.summary()
    assert list(summary.index) == ["w[Intercept]", "w[x]"]
    assert_allclose(summary.loc["w[Intercept]"], [1.5, 0.5, 0.677573, 1.5, 2.322427], atol=1e-6)


def test_the_summarys_interval_names_its_columns(three_rows):
    posterior = truepost.fit("y ~ x", three_rows, prior_sd=1, noise_sd=1).posterior
    assert list(posterior.summary()) == ["mean", "sd", "q5", "median", "q95"]
    summary = posterior.summary(interval=0.95)
    assert list(summary) == ["mean", "sd", "q2.5", "median", "q97.5"]
    assert_allclose(summary.loc["w[Intercept]"], [1.5, 0.5, 0.520018, 1.5, 2.479982], atol=1e-6)
    assert list(posterior.summary(0.8))[2::2] == ["q10", "q90"]


@pytest.mark.parametrize("interval", [0, 1, 95, np.nan, "0.9", None])
def test_an_interval_must_be_a_probability(three_rows, interval):
    with pytest.raises(ValueError, match="between 0 and 1"):
        truepost.fit("y ~ x", three_rows).posterior.summary(interval)


def test_arviz_reads_the_draws_by_name_and_the_check_passes_them(rare_false_alarms):
    frame, formula = textbook.random_table(5, 30, 2)
    posterior = truepost.fit(formula, frame).posterior
    trace = posterior.to_arviz(draws=500, seed=0)
    assert dict(trace["posterior"].sizes) == {"chain": 4, "draw": 500, "feature": 3}
    assert list(az.summary(trace).index) == list(posterior.summary().index)
    assert truepost.check(trace, posterior).status == "agrees"
    other = truepost.fit(formula, frame.assign(y=frame["y"] + 1)).posterior
    assert truepost.check(trace, other).status == "disagrees"
    for bad in ({"draws": 0}, {"chains": 1.5}):
        with pytest.raises(ValueError, match="whole number"):
            posterior.to_arviz(**bad)


def test_several_outputs_have_an_interval_and_a_trace_too(rare_false_alarms):
    frame, _ = textbook.random_table(5, 30, 2)
    posteriors = truepost.fit("y + x1 ~ x0", frame).posterior
    assert "q97.5" in posteriors.summary(interval=0.95)
    trace = posteriors.to_arviz(500, seed=0)
    assert list(trace["posterior"]["output"]) == ["y", "x1"]
    assert truepost.check(trace, posteriors).status == "agrees"
