"""Importance sampling knows nothing of these densities, whose answers are in SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from tests.integrate.assembling import on_intervals
from truepost.integrate import Effort, IntegrationError, integrate
from truepost.integrate.sampled import GivenDraws
from truepost.posterior.gaussians import Gaussians
from truepost.posterior.scale import Scale

# In standard errors. Chance passes it less than once in a million.
LIMIT = 5


def sample(log_density, starts, lower=-np.inf, mean=lambda theta: theta[:, :1], nodes=500, **more):
    """Given θ, one value is N(mean(θ), 1)."""

    def given(theta):
        count = len(theta)
        return Gaussians.holding(mean(theta), np.ones((count, 1, 1)))

    starts = np.array(starts, dtype=float)
    scales = [Scale(str(i), lower=lower) for i in range(starts.shape[1])]
    conditional = on_intervals(scales, log_density, starts, given)
    return integrate(conditional, effort=Effort(points=300_000, nodes=nodes, **more))


def test_skewed_marginals_and_their_integral_are_right():
    known, levels = stats.gamma([1, 2, 5, 30, 3, 8]), np.array([0.01, 0.2, 0.5, 0.95])
    found, log_total = sample(lambda x: known.logpdf(x).sum(axis=1) + 7, [[1] * 6], lower=0)
    assert found.effective_size >= 10_000
    limit = LIMIT * found.effective_size**-0.5
    assert abs(log_total - 7) < limit
    for name, quantiles in zip(found.names, known.ppf(levels[:, None]).T, strict=True):
        error = found.cdf(name, quantiles) - levels
        assert (abs(error) < limit * np.sqrt(levels * (1 - levels))).all()
        assert_allclose(found.quantile(name, found.cdf(name, quantiles)), quantiles)
        x = np.geomspace(*found.quantile(name, [1e-4, 1 - 1e-4]), 2000)
        assert np.trapezoid(found.density(name, x), x) == pytest.approx(1, abs=0.01)


def test_the_nodes_keep_the_mean_and_covariance_of_all_the_points():
    found, _ = sample(lambda x: stats.gamma(2).logpdf(np.exp(x)).sum(1) + x.sum(1), [[0, 0, 0]])
    pairs = (found.nodes, found.weights), (found.points, found.point_weights)
    assert len(found.nodes) <= 501 + found.far_count < len(found.points)
    assert_allclose(*(weights @ x for x, weights in pairs), atol=1e-10)
    assert_allclose(*(np.cov(x.T, aweights=weights, ddof=0) for x, weights in pairs), atol=1e-10)


def test_the_error_counts_what_few_nodes_lose_of_a_mean_that_is_far_from_quadratic():
    found, _ = sample(lambda x: -(x**2).sum(1) / 2, [[0.5]], mean=lambda x: 9 * np.sin(9 * x))
    assert found.error == pytest.approx(len(found.nodes) ** -0.5, rel=0.25)


def test_the_fewest_nodes_keep_those_moments_too_and_their_error_holds():
    found, _ = sample(
        lambda x: -np.square(x).sum(axis=1) / 2,
        [[0, 0, 0]],
        mean=lambda theta: np.sin(2 * theta[:, :1]),
        nodes=45,
        fewest_nodes=True,
    )
    assert len(found.nodes) - found.far_count <= 11  # The mode, and one for each moment.
    for function in (lambda x: x, lambda x: x[:, :, None] * x[:, None]):
        right = np.tensordot(found.point_weights, function(found.points), 1)
        assert_allclose(found.expect(function(found.nodes)), right, atol=1e-9)
    assert 0.05 < found.error < 0.5
    assert abs(found.expect(np.sin(2 * found.nodes[:, 0]))) < LIMIT * found.error


def test_two_separate_modes_are_counted_in_proportion():
    def log_density(x):
        near, far = (stats.norm.logpdf(x, *each).sum(axis=1) for each in ((0, 1), (30, 0.2)))
        return np.logaddexp(np.log(0.8) + near, np.log(0.2) + far)

    found, _ = sample(log_density, [[1, 1], [29, 29]])
    share = found.weights @ (found.nodes[:, 0] > 15)
    assert abs(share - 0.2) < LIMIT * found.error * 0.4


def test_a_deep_funnel_is_refused():
    def log_density(x):
        return stats.norm.logpdf(x[:, 0], 0, 3) + stats.norm.logpdf(
            x[:, 1:], 0, np.exp(x[:, :1])
        ).sum(axis=1)

    with pytest.raises(IntegrationError):
        sample(log_density, [[0.1] * 10])


def test_too_many_values_are_refused_before_any_work():
    with pytest.raises(IntegrationError, match="at most 50 values, not 51"):
        sample(None, [[0] * 51])


def test_the_error_of_given_draws_allows_for_their_autocorrelation():
    draws = np.random.default_rng(0).normal(size=(100, 1))
    scalars = (Scale("a", lower=-np.inf),)
    assert GivenDraws.of(scalars, np.repeat(draws, 50, axis=0)).error > 2 * 5000**-0.5
