import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from truepost.mcmc.collapsed import tabulated


def skewed(points):
    return (3 * points - 9 * np.exp(points / 3)).sum(axis=1) + np.tanh(points[:, 0] - points[:, -1])


@pytest.mark.parametrize("size", [1, 2, 3])
def test_the_table_gives_the_density_without_asking_it_but_for_far_points(size):
    asked = []
    table = tabulated(lambda points: asked.append(len(points)) or skewed(points), size, work=100)
    near, before = np.random.default_rng(1).uniform(-5, 5, (50, size)), len(asked)
    assert_allclose(table(near), skewed(near), rtol=0, atol=1e-4)
    assert len(asked) == before
    assert_array_equal(table(near + 12), skewed(near + 12))


@pytest.mark.parametrize(
    ("density", "size", "work"),
    [
        (lambda points: -np.abs(points[:, 0] - 0.3), 1, 100),
        (lambda points: np.where(points[:, 0] < 4, skewed(points), -np.inf), 2, 100),
        (skewed, 2, 1e6),
        (skewed, 5, 100),
    ],
    ids=["a kink", "a wall", "costly", "many values"],
)
def test_no_table_is_used_where_it_would_be_wrong_or_slow(density, size, work):
    assert tabulated(density, size, work) is density
