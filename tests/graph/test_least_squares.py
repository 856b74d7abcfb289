import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

from truepost.graph import least_squares


@pytest.mark.parametrize("weight", [1, 1e3, 1e9, 1e25])
@pytest.mark.parametrize("large", [1, 100])
@pytest.mark.parametrize("sparse", [0, 1])
def test_every_method_matches_eighty_digits_however_heavy_some_rows_are(
    monkeypatch, weight, large, sparse
):
    monkeypatch.setattr(least_squares, "_WIDE", large)
    monkeypatch.setattr(least_squares, "_SPARSE", sparse)
    problem = np.random.default_rng(0).normal(size=(12, 7))
    problem[-3:] = weight * (np.eye(3, 7, 3) - np.eye(7)[1])
    with mpmath.workdps(80):
        a, b = mpmath.matrix(problem[:, :-1].tolist()), mpmath.matrix(problem[:, -1].tolist())
        covariance = (a.T * a) ** -1
        best = -covariance * a.T * b
        expected = [mpmath.norm(a * best + b) ** 2, -mpmath.log(mpmath.det(covariance)) / 2]
    solved = least_squares.solve(problem[None])
    (both,) = solved.gaussians()
    root, mean = both[:, :-1], both[:, -1]
    assert_allclose([solved.squares[0], solved.log_det[0]], np.array(expected, float), rtol=1e-8)
    assert_allclose(mean, np.array(best.tolist(), float).ravel(), atol=1e-8)
    assert_allclose(root @ root.T, np.array(covariance.tolist(), float), atol=1e-8)
