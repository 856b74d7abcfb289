from fractions import Fraction

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

from truepost.spec import Rows
from truepost.summaries.cross_products import LARGEST_CONDITION, factor_by_cross_products
from truepost.summaries.summary import Summary

ROWS = 10_000


def table(condition, offset=0.0):
    """Two columns at the angle that gives this condition, and a response that neither explains."""
    a, b, y = np.random.default_rng(0).normal(size=(3, ROWS))
    design = np.column_stack([a, a + 2 / condition * b]) + offset
    return Rows(design, y[:, None], np.ones(ROWS))


def exact_centred_factor(rows):
    columns = [[*map(Fraction, column)] for column in np.hstack([rows.design, rows.response]).T]
    means = [sum(column) / ROWS for column in columns]
    products = [
        [
            sum(map(Fraction.__mul__, a, b)) - ROWS * m * n
            for b, n in zip(columns, means, strict=True)
        ]
        for a, m in zip(columns, means, strict=True)
    ]
    with mpmath.workdps(60):
        matrix = mpmath.matrix(
            [[mpmath.mpf(p.numerator) / p.denominator for p in r] for r in products]
        )
        return np.array(mpmath.cholesky(matrix).T.tolist(), dtype=float)


@pytest.mark.parametrize(
    ("condition", "offset", "quick"),
    [
        (0.9 * LARGEST_CONDITION, 0, True),
        (0.9 * LARGEST_CONDITION, 1e9, True),
        (1.1 * LARGEST_CONDITION, 0, False),
        (1e5, 0, False),
    ],
)
def test_both_sides_of_the_switch_keep_ten_digits(condition, offset, quick):
    rows = table(condition, offset)
    assert (factor_by_cross_products(rows) is not None) == quick
    diagonal = np.abs(np.diag(Summary.of(rows).centred))
    assert_allclose(diagonal, np.diag(exact_centred_factor(rows)), rtol=1e-10)


@pytest.mark.parametrize("offset", [0, 50])
def test_a_close_fit_does_not_count_against_the_columns(offset):
    rows = table(2, offset)
    rows = Rows(rows.design, rows.design @ [[3], [-2]] + 1e-4 * rows.response, rows.weights)
    assert factor_by_cross_products(rows) is not None
    summary, exact = Summary.of(rows), exact_centred_factor(rows)
    assert_allclose(summary.centred, exact, rtol=1e-10)
    assert_allclose(summary.means[2], rows.response.mean(), rtol=1e-12)


def test_without_the_switch_cross_products_would_lose_those_digits(monkeypatch):
    monkeypatch.setattr("truepost.summaries.cross_products.LARGEST_CONDITION", 1e9)
    rows = table(1e5)
    found, exact = Summary.of(rows).centred[1, 1], exact_centred_factor(rows)[1, 1]
    assert abs(found / exact - 1) > 1e-9


@pytest.mark.parametrize("columns", [3, 40])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("constant", [False, True])
def test_cross_products_and_qr_give_the_same_summary(columns, order, weighted, constant):
    rng, count = np.random.default_rng(1), 14_321
    design = np.array(rng.normal(size=(count, columns)), order=order)
    if constant:
        design[:, 1] = 0.1
    weights = rng.uniform(0.5, 2, count) if weighted else np.ones(count)
    rows = Rows(design, design[:, :2] + rng.normal(3, 1, (count, 2)), weights)
    assert factor_by_cross_products(rows) is not None
    quick, plain = Summary.of(rows), Summary.by_qr(rows)
    assert_allclose(quick.raw.T @ quick.raw, plain.raw.T @ plain.raw, rtol=1e-12, atol=1e-9)
    assert_allclose(quick.means, plain.means, atol=1e-14)
    assert quick.log_weight_sum == pytest.approx(plain.log_weight_sum)
    assert not (constant and quick.centred[:, 1].any())


@pytest.mark.parametrize("size", [1e-170, 1e160])
def test_a_column_whose_squares_leave_the_range_of_floats_goes_to_qr(size):
    rows = table(2)
    assert (
        factor_by_cross_products(Rows(rows.design * [1, size], rows.response, rows.weights)) is None
    )


@pytest.mark.parametrize("condition", [2, 1e5])
def test_an_intercept_has_the_summary_of_any_constant_column(condition):
    rows = table(condition, 50)
    whole = np.column_stack([np.ones(ROWS), rows.design, rows.response])
    summary = Summary.of(Rows(whole[:, :-1], rows.response, rows.weights))
    assert_allclose(summary.raw.T @ summary.raw, whole.T @ whole, rtol=1e-11)
    assert not summary.centred[:, 0].any()


def test_plainly_collinear_columns_go_to_qr_without_a_pass(monkeypatch):
    monkeypatch.delattr("truepost.summaries.cross_products._cross_products")
    assert factor_by_cross_products(table(1e4)) is None


def test_a_rare_level_that_looks_collinear_in_a_few_rows_is_given_its_pass():
    rows, level = table(2), np.zeros(ROWS)
    level[:20] = 1  # The pilot sees only the first of these.
    design = np.column_stack([level, level * rows.design[:, 0]])
    assert factor_by_cross_products(Rows(design, rows.response, rows.weights)) is not None
