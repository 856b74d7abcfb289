"""A column is measured once and copied once, and every check rests on that."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import truepost
from truepost.features import sketches

FORMULA = "y ~ a + log(z) + k + g + b + a:b"


@pytest.fixture
def values(monkeypatch):
    monkeypatch.setattr(sketches, "_CACHED_VALUES", 16)  # so that a column has several parts
    return np.random.default_rng(0).uniform(1, 2, (50, 4))


def frame_over(values):
    frame = pd.DataFrame(values, index=[7] * 50, columns=[*"yazb"], copy=False)
    return frame.assign(k=np.arange(50), g=[*"pq"] * 25)


def test_a_fit_is_beyond_the_reach_of_the_array_under_its_frame(values):
    frame = frame_over(values)
    before, fit = frame.copy(), truepost.fit(FORMULA, frame, prior_precision=0)
    design = fit.rows.design.copy()
    values[:] = 0
    frame["k"].array[0] = 99
    assert not frame["a"].any()
    pd.testing.assert_frame_equal(fit.table, before[list(fit.features.formula.columns)])
    assert_array_equal(fit.rows.design, design)
    assert_array_equal(fit.rows.response[:, 0], before["y"])


def test_the_table_and_the_design_hold_a_plain_column_once(values):
    fit = truepost.fit(FORMULA, frame_over(values), prior_precision=0)
    assert np.shares_memory(fit.table["a"].to_numpy(), fit.rows.design)


@pytest.mark.parametrize("row", [0, 20, 49])
@pytest.mark.parametrize(
    ("value", "message"),
    [(np.inf, "'b' is inf at row"), (-np.inf, "'b' is -inf at row"), (-1e200, "b reaches 1e")],
)
def test_a_bad_value_is_refused_in_any_part_of_a_column(values, row, value, message):
    values[row, 3] = value
    with pytest.raises(ValueError, match=message):
        truepost.fit("y ~ a + b", frame_over(values))


@pytest.mark.parametrize("dtype", ["float64", "Float64", "double[pyarrow]"])
def test_a_dropped_row_leaves_no_trace_in_the_ranges_means_or_refusals(values, dtype):
    values[49, 1:] = np.nan, 1e200, np.inf
    frame = frame_over(values).astype({"a": dtype})
    with pytest.warns(truepost.FitWarning, match="Dropped 1 of 50"):
        state = truepost.fit("y ~ a + z + b", frame, prior_precision=0).state
    for name, x in zip("azb", values[:49, 1:].T, strict=True):
        assert state.ranges[name] == (x.min(), x.max())
        assert state.census.means[name] == pytest.approx(x.mean(), rel=1e-14)
