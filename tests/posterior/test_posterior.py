import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import truepost
from tests import textbook


def test_draws_have_the_moments_of_a_brute_force_grid():
    frame, formula = textbook.random_table(5, 12, 3, noise=1.5)
    draws = truepost.fit(formula, frame).posterior.draws(10_000, seed=0)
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
