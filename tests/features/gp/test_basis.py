import numpy as np
import pytest
from numpy.testing import assert_allclose

from truepost.features.gp.basis import KernelBasis, choose_centres
from truepost.features.gp.stationary import ORDERS, Kernel

X = np.random.default_rng(0).uniform(size=(500, 2))


def features(kernel, centres, x):
    lengths, points = tuple(kernel.length_scales), tuple(map(tuple, centres))
    return KernelBasis(kernel.name, lengths, (0.0, 0.0), points)(*x.T)


def unexpressed(kernel, centres, x):
    return 1 - np.square(features(kernel, centres, x)).sum(axis=1)


@pytest.mark.parametrize("name", ORDERS)
def test_features_reproduce_the_kernel_against_a_centre(name):
    kernel, centres = Kernel(name, np.array([0.2, 0.5])), X[:12]
    product = features(kernel, centres, X) @ features(kernel, centres, centres).T
    assert_allclose(product, kernel(X, centres), atol=1e-7)


def test_the_squared_norm_stays_below_one_on_crowded_centres():
    kernel = Kernel("gaussian", np.array([5.0, 5.0]))
    assert unexpressed(kernel, X, np.vstack([X, 20 * X - 10])).min() >= 0


@pytest.mark.parametrize("tolerance", [1e-2, 1e-6])
def test_centres_stop_once_the_rest_is_within_tolerance(tolerance):
    kernel = Kernel("gaussian", np.array([0.2, 0.3]))
    centres = choose_centres(kernel, X, 500, tolerance)
    assert unexpressed(kernel, centres, X).max() <= tolerance
    assert unexpressed(kernel, centres[: len(centres) * 3 // 4], X).max() > tolerance


def test_chosen_centres_leave_less_than_random_ones():
    kernel = Kernel("matern52", np.array([0.3, 0.3]))
    chosen = choose_centres(kernel, X, 60, 0)
    assert len(chosen) == 60
    assert unexpressed(kernel, chosen, X).max() < unexpressed(kernel, X[:60], X).max() / 2


def test_a_repeated_row_is_a_centre_once():
    x = np.tile(X[:7], (40, 1))
    assert len(choose_centres(Kernel("matern12", np.ones(2)), x, 100, 0)) == 7
