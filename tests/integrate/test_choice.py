"""`integrate` chooses its method by size and cost alone, and every choice gives SciPy's answers."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from tests.integrate.assembling import on_intervals
from truepost.integrate import IntegrationError, find_peak, integrate
from truepost.posterior.scale import Scale

# In standard errors. Chance passes it less than once in a million.
LIMIT = 5
SHAPE = 6


def gamma_density(theta):
    return stats.gamma.logpdf(theta, SHAPE).sum(axis=1) + 7


def gammas(size, work=100, node_work=100):
    scalars = [Scale(str(i), light_tailed=True) for i in range(size)]
    model = on_intervals(scalars, gamma_density, np.ones((1, size)))
    return replace(model, work=work, node_work=node_work)


def counted(log_density):
    sizes = []
    return lambda points: (sizes.append(len(points)), log_density(points))[1], sizes


@pytest.mark.parametrize(
    ("size", "work", "node_work", "method", "error"),
    [
        (0, 100, 100, "closed form", 0),
        (1, 100, 100, "quadrature", 1e-9),
        (2, 100, 100, "quadrature", 1e-9),
        (3, 1e4, 1e4, "quadrature", 1e-3),
        (2, 1e8, 1e8, "quadrature", 1e-3),
        (2, 100, 1e8, "importance sampling", 0.02),
        (3, 1e7, 1e7, "importance sampling", 0.02),
        (4, 100, 100, "importance sampling", 0.01),
    ],
)
def test_each_choice_is_right_within_its_stated_error(size, work, node_work, method, error):
    nodes, log_evidence = integrate(gammas(size, work, node_work))
    assert nodes.method == method
    assert nodes.error <= error
    assert abs(log_evidence - 7) <= LIMIT * nodes.error + 1e-12
    errors = (nodes.expect(nodes.nodes) - SHAPE) / SHAPE**0.5
    assert (abs(errors) <= LIMIT * nodes.error + 1e-12).all()
    assert_allclose(nodes.mode, SHAPE, rtol=1e-5)


def test_three_scales_at_ten_microseconds_take_about_a_second_of_work():
    model = gammas(3, work=1e4)
    density, sizes = counted(model.log_density)
    integrate(replace(model, log_density=density))
    assert sum(sizes) * model.work < 1.2e9


@pytest.mark.parametrize(("node_work", "count"), [(1e3, 1000), (4e6, 200), (1e7, 100)])
def test_costly_gaussians_get_fewer_nodes_which_still_keep_each_mean_square(node_work, count):
    found, _ = integrate(gammas(4, node_work=node_work))
    assert 0.9 * count < len(found.nodes) <= count + 1
    assert_allclose(found.weights @ found.nodes**2, found.point_weights @ found.points**2)


def test_the_nodes_keep_the_means_that_are_asked_for():
    found, _ = integrate(gammas(4), keep=np.sin)
    everywhere = found.point_weights @ np.sin(np.log(found.points))
    assert_allclose(found.weights @ np.sin(np.log(found.nodes)), everywhere)


def test_a_sample_finds_that_a_heavy_tail_has_a_mean_but_no_variance():
    known = stats.lomax([2, 9, 9, 9])
    scalars = [Scale(name) for name in "abcd"]
    model = on_intervals(scalars, lambda x: known.logpdf(x).sum(1), np.ones((1, 4)))
    found, _ = integrate(model)
    assert np.isfinite(found.expect(found.nodes)).all()
    assert np.isinf(found.expect(found.nodes**2)).tolist() == [True, False, False, False]


def test_a_sample_finds_the_faint_tails_of_many_sds_that_may_be_zero():
    def of_one(sd):
        """Thirty groups, whose means vary by half as much again as their noise explains."""
        return -15 * (np.log1p(sd**2) + 1.5 / (1 + sd**2)) - sd

    scalars = [Scale(str(i), light_tailed=True) for i in range(12)]
    model = on_intervals(scalars, lambda x: of_one(x).sum(axis=1), np.ones((1, 12)))
    found, log_evidence = integrate(model)
    grid = (np.arange(100_000) + 0.5) * 1e-4
    mass = np.exp(of_one(grid)) * 1e-4
    assert abs(log_evidence - 12 * np.log(mass.sum())) < LIMIT * found.error
    below = mass[grid < 0.1].sum() / mass.sum()
    for name in found.names:
        assert abs(found.cdf(name, 0.1) - below) < LIMIT * found.error * below**0.5


def test_a_lattice_that_would_cost_too_much_gives_way_to_a_sample():
    real = [Scale(name, -np.inf, light_tailed=True) for name in "abc"]
    model = on_intervals(real, lambda x: -abs(x).sum(axis=1), np.ones((1, 3)))
    found, log_evidence = integrate(replace(model, work=1e4))
    assert found.method == "importance sampling"
    assert abs(log_evidence - 3 * np.log(2)) < LIMIT * found.error


def test_given_draws_are_thinned_evenly_and_have_no_evidence():
    draws = np.arange(1.0, 4001).reshape(-1, 2)
    found, log_evidence = integrate(gammas(2, node_work=1e7), draws=draws)
    assert (found.method, len(found.nodes), log_evidence) == ("given draws", 100, None)
    assert_allclose(found.nodes[[0, -1]], draws[[0, -1]])
    with pytest.raises(IntegrationError, match="30 draws"):
        integrate(gammas(2), draws=draws[:29])


def test_a_seed_fixes_the_sample_which_can_be_pickled():
    model = pickle.loads(pickle.dumps(gammas(4)))
    first, again, other = (integrate(model, seed)[0] for seed in (1, 1, 2))
    assert np.array_equal(pickle.loads(pickle.dumps(first)).nodes, again.nodes)
    assert not np.array_equal(first.points[:10], other.points[:10])


def test_a_density_that_is_nowhere_defined_is_an_error():
    with pytest.raises(IntegrationError, match="zero or undefined"):
        integrate(replace(gammas(2), log_density=lambda x: np.full(len(x), -np.inf)))


@pytest.mark.parametrize("units", [[1, 1, 1], [1e-7, 1, 1e5]])
def test_the_peak_of_a_gaussian_is_found_in_few_evaluations_whatever_its_units(units):
    correlation = np.array([[1, 0.9, -0.3], [0.9, 1, 0], [-0.3, 0, 1]])
    known = stats.multivariate_normal([3, -2, 1], correlation)
    density, sizes = counted(lambda x: np.atleast_1d(known.logpdf(x / units)))
    mode, root = find_peak(density, np.zeros((1, 3)))
    assert_allclose(mode / units, known.mean, atol=0.02)
    assert_allclose(root @ root.T / np.outer(units, units), correlation, atol=0.01)
    assert sum(sizes) < 300


def test_the_peak_is_the_highest_that_the_starts_lead_to():
    def density(x):
        return np.logaddexp(-((x[:, 0] + 9) ** 2), 1 - (x[:, 0] - 9) ** 2)

    assert find_peak(density, np.array([[-9.0], [5.0]]))[0] == pytest.approx(9, abs=0.01)
