"""Each sketch, added up over parts, against the whole column."""

import operator
from functools import reduce

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from truepost.features.sketches import Distinct, Histogram, Moments

RNG = np.random.default_rng(0)
COLUMNS = {
    "skewed": RNG.lognormal(size=3000),
    "sorted, far from 0": np.sort(1e9 + RNG.normal(size=3000)),
    "few values": RNG.integers(0, 4, 3000) / 10,
}


@pytest.mark.parametrize("case", COLUMNS)
def test_moments_give_the_sum_of_every_power_below_twice_their_size(case):
    x = COLUMNS[case]
    rule = reduce(operator.add, (Moments.of(part, 6) for part in np.split(x, [1, 3, 900, 2000])))
    assert len(rule.offsets) <= 6
    for power in range(12):
        terms = (x - rule.origin) ** power
        found = rule.weights @ rule.offsets**power
        assert found == pytest.approx(terms.sum(), abs=1e-12 * np.abs(terms).sum())


@pytest.mark.parametrize("case", COLUMNS)
def test_moments_give_the_mean_and_sd(case):
    x = COLUMNS[case]
    rule = reduce(operator.add, (Moments.of(part, 2) for part in np.split(x, [1, 3, 900, 2000])))
    assert rule.mean == pytest.approx(x.mean(), rel=1e-14)
    assert rule.sd == pytest.approx((x - x[0]).std(ddof=1), rel=1e-13)


def test_rounding_never_makes_one_value_count_as_two():
    parts = [[0.1, 0.7], [0.3, 0.7], [0.1, 0.3], [0.1]]
    rule = reduce(operator.add, (Moments.of(np.array(part), 4) for part in parts))
    assert (rule.offsets.tolist(), rule.weights.tolist()) == ([0.1, 0.3, 0.7], [3, 2, 2])


def test_distinct_values_keep_their_order_and_stop_once_they_are_too_many_to_be_levels():
    found = reduce(operator.add, (Distinct.of(pd.Series(list(part))) for part in ["bab", "ca"]))
    assert "".join(found.values) == "bac"
    many = Distinct.of(pd.Series(range(1500))) + Distinct.of(pd.Series(range(1000, 9000)))
    assert many.values.tolist() == list(range(2001))


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=60))
def test_narrowing_a_histogram_finds_the_value_of_any_rank(values):
    x = np.array(values)

    def summed(keep):
        parts = np.array_split(x, 3)
        return reduce(operator.add, (Histogram.of(keep(part), 8) for part in parts))

    wanted = np.array([len(x) // 3, len(x) - 1])
    histogram, ranks = summed(np.asarray), wanted
    while histogram.dropped:
        powers_of_two = np.unique(np.sign(x) * (np.frexp(x)[1] + 2000))
        assert len(histogram.bins) <= max(8, len(powers_of_two))
        histogram, ranks = histogram.around(ranks)
        histogram = summed(histogram.among)
    assert histogram.at(ranks).tolist() == np.sort(x)[wanted].tolist()
