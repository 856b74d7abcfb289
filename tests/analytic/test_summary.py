import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from truepost.spec import Rows
from truepost.summaries.summary import Summary


def random_rows(seed, count, offset=0.0):
    rng = np.random.default_rng(seed)
    design = rng.integers(-50, 50, (count, 3)) + offset
    return Rows(design, rng.normal(size=(count, 2)), rng.uniform(0.1, 5, count))


def cross_products(matrix):
    return matrix.T @ matrix


@given(st.integers(0, 999), st.integers(0, 12), st.integers(0, 12))
def test_a_sum_of_summaries_holds_the_weighted_cross_products(seed, first, second):
    rows = random_rows(seed, first + second)
    summary = Summary.of(rows[:first]) + Summary.of(rows[first:])
    table = np.hstack([rows.design, rows.response])
    assert_allclose(cross_products(summary.raw), table.T * rows.weights @ table, atol=1e-8)
    assert summary.rows == first + second
    assert_allclose(summary.log_weight_sum, np.log(rows.weights).sum(), atol=1e-12)


def test_means_and_covariances_can_be_read_from_a_summary_of_several_blocks():
    rows = random_rows(1, 450_000)
    summary, table = Summary.of(rows), np.hstack([rows.design, rows.response])
    assert_allclose(summary.means, np.average(table, axis=0, weights=rows.weights), atol=1e-11)
    covariance = np.cov(table.T, aweights=rows.weights, ddof=0)
    assert_allclose(cross_products(summary.centred) / summary.total_weight, covariance, atol=1e-9)


def test_an_offset_costs_the_centred_part_no_digits():
    near, far = random_rows(2, 30), random_rows(2, 30, offset=1e12)
    merged = Summary.of(far[:11]) + Summary.of(far[11:])
    expected = cross_products(Summary.of(near).centred)
    assert_allclose(cross_products(merged.centred), expected, rtol=1e-11)
