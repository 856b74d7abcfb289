import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import BSpline

# Multiples of 1/1024, so that adding 1e9 loses nothing.
X = np.random.default_rng(0).integers(0, 1024, 60) / 1024
PLACED = ["scale(x)", "poly(x, 8)", "bs(x, df=8)", "rbf(x, 7)"]


def test_rbf_is_the_lectures_basis(design):
    at = np.array([-0.5, 0.0, 0.3, 2.0])
    expected = np.exp(-((at[:, None] - np.arange(9) / 8) ** 2) * 81 / 2)
    assert_allclose(design("rbf(x, 9)", at, x=[0.0, 0.2, 1.0]), expected, rtol=1e-12)
    assert_allclose(design("rbf(x, 9, lower_bound=0, upper_bound=1)", at, x=[]), expected, 1e-12)


@pytest.mark.parametrize(
    ("term", "exponents"),
    [
        ("rbf(x, centres=[3, -1], width=1/2)", [-8, -8]),
        ("rbf(x, centers=[1, 5])", [0, -2]),
        ("rbf(x, 2, width=1)", [-1 / 2, -9 / 2]),
        ("rbf(x, 1)", [-1 / 32]),
    ],
)
def test_rbf_centres_and_width_can_be_given(design, term, exponents):
    assert_allclose(design(term, [1.0], x=[0.0, 4.0]), [np.exp(exponents)])


def test_orthogonal_polynomials_are_the_q_of_a_qr_also_at_new_points(design):
    at = np.array([-0.5, 0.4, 1.5])
    q, r = np.linalg.qr(np.vander(X - 0.5, 7, increasing=True))
    signs = np.sign(np.diag(r))
    beyond = np.linalg.solve(r.T, np.vander(at - 0.5, 7, increasing=True).T).T
    assert_allclose(design("poly(x, 6)", x=X), (q * signs)[:, 1:], atol=1e-11)
    assert_allclose(design("poly(x, 6)", at, x=X), (beyond * signs)[:, 1:], rtol=1e-9)


def test_polynomials_stay_orthonormal_at_the_highest_degree(design):
    columns = design("poly(x, 30)", x=np.linspace(0, 1, 200))
    assert_allclose(columns.T @ columns, np.eye(30), atol=1e-12)


def test_center_and_scale_keep_the_fitted_mean_and_sd(design):
    assert_allclose(design("center(x) + scale(x)", [9.0], x=[1.0, 3.0, 5.0]), [[6, 3]])


@pytest.mark.parametrize("degree", [1, 2, 3])
def test_splines_are_scipys_inside_and_their_tangents_outside(design, degree):
    knots = [0] * (degree + 1) + [0.2, 0.7] + [1] * (degree + 1)
    spline = BSpline(knots, np.eye(degree + 3), degree)
    at = np.array([-3, -0.1, 0, 0.2, 0.5, 1, 1.1, 50])
    nearest = at.clip(0, 1)
    expected = spline(nearest) + (at - nearest)[:, None] * spline(nearest, nu=1)
    found = design(f"bs(x, knots=[0.7, 0.2], degree={degree})", at, x=[0.0, 1.0])
    assert_allclose(found, expected[:, 1:], atol=1e-12)


def test_tied_values_do_not_make_spline_knots_coincide(design):
    columns = design("bs(x, df=7)", x=np.r_[np.zeros(200), X])
    assert np.linalg.matrix_rank(columns) == 7


@pytest.mark.parametrize("term", PLACED)
@pytest.mark.parametrize("unit", [1e-12, 1e12, 1e-200, 1e200])
def test_a_basis_does_not_depend_on_units(design, term, unit):
    assert_allclose(design(term, x=X * unit), design(term, x=X), atol=1e-12)


@pytest.mark.parametrize("term", ["poly(x, 8)", "bs(x, df=8)", "rbf(x, 7)"])
def test_an_offset_costs_a_basis_no_digits(design, term):
    assert_allclose(design(term, x=X + 1e9), design(term, x=X), atol=1e-12)


@pytest.mark.parametrize("term", ["center(x)", "scale(x)"])
def test_an_offset_only_rounds_the_mean(design, term):
    difference = design(term, x=X + 1e9) - design(term, x=X)
    assert np.ptp(difference) < 1e-14
    assert abs(difference).max() <= np.spacing(1e9) / X.std()


@pytest.mark.parametrize("term", [*PLACED, "poly(x, 3, raw=True)", "I(center(x)^2)"])
def test_a_rows_features_do_not_depend_on_the_other_rows(design, term):
    together = design(term, x=X)
    assert_array_equal(design(term, X[[7, 3, 3]], x=X), together[[7, 3, 3]])
    assert design(term, [], x=X).shape == (0, together.shape[1])


@pytest.mark.parametrize(
    ("term", "x", "cause"),
    [
        ("center(x)", [], "I(x - 10)"),
        ("scale(x)", [], "two different values"),
        ("scale(x)", [0.1] * 3, "two different values"),
        ("poly(x, 2)", [], "raw=True"),
        ("poly(x, 2)", [1, 1, 2], "need 3 different values"),
        ("poly(x, 31, raw=True)", X, "limit of 30"),
        ("poly(x, 0)", X, "from 1"),
        ("poly(x, 2.5)", X, "whole number"),
        ("poly(x, 2, 3)", X, "True or False"),
        ("bs(x, df=5)", [], "lower_bound and upper_bound"),
        ("bs(x, df=5, lower_bound=0, upper_bound=1)", [], "knots="),
        ("bs(x, df=2)", X, "from 3"),
        ("bs(x, df=1000000000)", X, "limit of 2,000"),
        ("bs(x, df=5, knots=[0.5])", X, "both"),
        ("bs(x, knots=[2])", X, "between the bounds"),
        ("bs(x, knots=0.5)", X, "a list"),
        ("rbf(x, 3)", [], "lower_bound and upper_bound"),
        ("rbf(x, 3)", [2, 2], "from 2 to 2"),
        ("rbf(x)", X, "rbf(x, 9)"),
        ("rbf(x, 1000000000)", X, "limit of 2,000"),
        ("rbf(x, 3, width=0)", X, "positive"),
        ("rbf(x, 3, width='a')", X, "number"),
        ("rbf(x, 3, centres=[0, 1])", X, "n different numbers"),
        ("rbf(x, centres=[0])", X, "width="),
    ],
)
def test_a_basis_that_cannot_be_placed_names_the_term_and_the_remedy(freeze, term, x, cause):
    with pytest.raises(ValueError, match=f"In {re.escape(term)}, .*{re.escape(cause)}"):
        freeze(f"y ~ {term}", x=x)
