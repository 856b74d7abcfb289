"""The NumPy densities against differences, SciPy and the PyMC models in models/."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from models import logistic, tanh_network
from truepost.studies.classify.networks import Joint, Logistic, TanhNetwork, logits
from truepost.studies.classify.simulated import moons

X, Y = moons(30, 0.3, np.random.default_rng(0))
both = pytest.mark.parametrize("network", [Logistic(2), TanhNetwork(2, 4)], ids=repr)


def weights_of(network):
    return np.random.default_rng(1).normal(size=network.size)


def differences(function, w, step=1e-5):
    moves = step * np.eye(len(w))
    return np.stack([(function(w + d) - function(w - d)) / (2 * step) for d in moves], axis=-1)


def test_a_network_of_two_units_worked_on_paper():
    a, b, v, c = [[1, 0], [2, -1]], [0.5, 0], [3, -2], [0.25]
    w = np.concatenate([np.ravel(a), b, v, c])
    expected = 3 * np.tanh(1 + 4 + 0.5) - 2 * np.tanh(-2) + 0.25
    assert_allclose(logits(TanhNetwork(2, 2), w, np.array([[1.0, 2.0]])), [expected])


@both
def test_the_log_density_is_scipys_with_every_constant(network):
    w = weights_of(network)
    likelihood = stats.bernoulli.logpmf(Y, special.expit(logits(network, w, X))).sum()
    expected = likelihood + stats.norm.logpdf(w, 0, 0.5).sum()
    assert Joint(network, X, Y, 4.0).log_density(w)[0] == pytest.approx(expected)


@both
@pytest.mark.parametrize("part", ["log_density", "log_likelihood"])
def test_gradients_match_differences(network, part):
    function, w = getattr(Joint(network, X, Y, 0.7), part), weights_of(network)
    assert_allclose(function(w)[1], differences(lambda at: function(at)[0], w), atol=1e-7)


@both
def test_the_jacobian_matches_differences(network):
    w = weights_of(network)
    expected = differences(lambda at: logits(network, at, X), w)
    assert_allclose(network.jacobian(w, X), expected, atol=1e-8)


def minus_hessian(joint, w):
    return -differences(lambda at: joint.log_density(at)[1], w)


def test_a_logistic_regressions_curvature_is_its_hessian():
    joint, w = Joint(Logistic(2), X, Y, 0.7), weights_of(Logistic(2))
    assert_allclose(joint.curvature(w), minus_hessian(joint, w), atol=1e-7)


def test_a_networks_curvature_is_its_hessian_only_where_the_residuals_vanish():
    network = TanhNetwork(2, 4)
    w = weights_of(network)
    joint, fitted = (Joint(network, X, y, 0.7) for y in (Y, special.expit(logits(network, w, X))))
    assert_allclose(joint.curvature(w), minus_hessian(fitted, w), atol=1e-7)
    assert abs(joint.curvature(w) - minus_hessian(joint, w)).max() > 0.1


def test_extreme_logits_stay_finite():
    joint = Joint(Logistic(1), np.array([[1.0], [-1.0]]), np.array([0.0, 0.0]), 1.0)
    value, gradient = joint.log_likelihood(np.array([0.0, 1000.0]))
    assert (value, *gradient) == (-1000, -1, -1)


@pytest.mark.parametrize(
    ("script", "network"), [(logistic, Logistic(2)), (tanh_network, TanhNetwork(1, 20))]
)
def test_the_density_is_that_of_the_pymc_model(script, network):
    model, w = script.build(alpha=0.7), weights_of(network)
    point = {"w": w}
    if script is tanh_network:
        point = {"a": w[:20], "b": w[20:40], "v": w[40:60], "c": np.array(w[60])}
    expected = model.compile_fn(model.logp(), mode="FAST_COMPILE")(point)
    assert Joint(network, script.X, script.Y, 0.7).log_density(w)[0] == pytest.approx(expected)
