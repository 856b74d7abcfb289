"""The network's density and predictions, against NumPy and SciPy."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import special, stats

from classify.networks import in_numpy, linearised, logits, tanh_network
from models import tanh_network as script
from truepost.studies.classify.simulated import moons

X, Y = moons(30, 0.3, np.random.default_rng(0))
DIMS = {"a": ("input", "unit"), "b": ("unit",), "v": ("unit",), "c": ()}


def random_point(inputs, hidden, seed=1):
    rng, sizes = np.random.default_rng(seed), {"input": inputs, "unit": hidden}
    return {name: rng.normal(size=[sizes[dim] for dim in dims]) for name, dims in DIMS.items()}


def as_weights(point):
    variables = {name: (DIMS[name], np.array(w, float)) for name, w in point.items()}
    return xr.Dataset(variables).expand_dims(["chain", "draw"])


def by_numpy(x, a, b, v, c):
    return np.tanh(x @ a + b) @ v + c


def log_density(model, point):
    with in_numpy():
        return model.compile_logp()(point)


def test_a_network_of_two_units_worked_on_paper():
    weights = as_weights({"a": [[1, 0], [2, -1]], "b": [0.5, 0], "v": [3, -2], "c": 0.25})
    expected = 3 * np.tanh(1 + 4 + 0.5) - 2 * np.tanh(-2) + 0.25
    found = logits(tanh_network(X, Y, 2, 1.0), weights, np.array([[1.0, 2.0]]))
    assert_allclose(found, [[[expected]]])


def test_the_log_density_is_scipys_even_after_predicting_elsewhere():
    model, point = tanh_network(X, Y, 4, 4.0), random_point(2, 4)
    logits(model, as_weights(point), X + 1)
    likelihood = stats.bernoulli.logpmf(Y, special.expit(by_numpy(X, **point))).sum()
    prior = sum(stats.norm.logpdf(w, 0, 0.5).sum() for w in point.values())
    assert log_density(model, point) == pytest.approx(likelihood + prior)


def test_the_linearised_network_goes_on_along_its_tangent_at_new_inputs():
    point, move, new = random_point(2, 4), random_point(2, 4, seed=2), X[:7] + 1

    def moved(by):
        return {name: point[name] + by * move[name] for name in point}

    slope = (by_numpy(new, **moved(1e-5)) - by_numpy(new, **moved(-1e-5))) / 2e-5
    linear = linearised(tanh_network(X, Y, 4, 1.0), as_weights(point))
    found = logits(linear, as_weights(moved(3)), new)[0, 0]
    assert_allclose(found, by_numpy(new, **point) + 3 * slope, rtol=1e-6)


def test_the_studies_network_is_the_model_scripts():
    point, shared = random_point(1, script.HIDDEN), tanh_network(script.X, script.Y, 20, 0.7)
    expected = log_density(script.build(alpha=0.7), point | {"a": point["a"][0]})
    assert log_density(shared, point) == pytest.approx(expected)
