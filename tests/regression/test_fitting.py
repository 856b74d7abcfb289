import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import truepost

UNIT = {"prior_precision": 1, "noise_sd": 1}


def test_predictions_take_any_number_of_rows_and_need_no_response(three_rows):
    fit = truepost.fit("y ~ x", three_rows, **UNIT)
    assert_allclose(fit.predict({"x": [0, 2, 3, 3]}).mean, [3 / 2, 29 / 6, 13 / 2, 13 / 2])
    assert fit.predict({"x": []}).interval()[0].shape == (0,)


def test_a_row_with_a_missing_predictor_keeps_its_place(three_rows):
    prediction = truepost.fit("y ~ x", three_rows).predict({"x": [1, None, 2]})
    for values in (prediction.mean, prediction.aleatoric_variance, *prediction.interval()):
        assert np.isnan(values).tolist() == [False, True, False]


def test_a_column_shaped_response_does_not_broadcast():
    fit = truepost.fit("y ~ x", {"x": [-1, 0, 1], "y": np.array([[0], [1], [5]])}, **UNIT)
    assert_allclose(fit.posterior.mean, [3 / 2, 5 / 3])
    assert fit.predict({"x": [0, 1]}).log_density([[0], [1]]).shape == (2,)


def test_only_rows_that_miss_a_used_value_are_dropped_and_they_are_counted():
    data = {"x": [-1, 0, 1, None, 4], "y": [0, 1, 5, 2, np.nan], "other": [None] * 5}
    with pytest.warns(truepost.FitWarning, match="Dropped 2 of 5 rows"):
        fit = truepost.fit("y ~ x", data, **UNIT)
    assert_allclose(fit.posterior.mean, [3 / 2, 5 / 3])


def test_a_fit_does_not_change_with_its_data_its_results_or_an_update(three_rows):
    fit = truepost.fit("y ~ x", three_rows, **UNIT)
    later = fit.update(three_rows)
    three_rows.loc[0, "y"] = 99
    fit.posterior.mean[:] = 0
    assert_allclose(fit.posterior.mean, [3 / 2, 5 / 3])
    assert fit.rows.response[0, 0] == 0
    assert_allclose(later.posterior.mean, [12 / 7, 2])
    assert later.leave_one_out is None
    with pytest.raises(ValueError, match="has no rows"):
        later.to_pymc()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"noise_sd": 1, "noise_precision": 1}, "not both"),
        ({"prior_sd": 1, "prior_precision": 1}, "not both"),
        ({"sigma": 1}, "no option sigma"),
        ({"noise_sd": 0}, "noise sd must be a positive"),
        ({"noise_sd": "1"}, "noise sd must be a positive"),
        ({"prior_sd": np.inf}, "prior sd must be a positive"),
        ({"prior_precision": np.nan}, "prior precision must be a positive"),
        ({"prior_mean": [0, 0]}, "needs a prior_covariance"),
        ({"prior_covariance": np.eye(3)}, "has 2 weights"),
        ({"prior_covariance": [[1, 2], [2, 1]]}, "positive definite"),
        ({"prior_covariance": [[1, 0.5], [0, 1]]}, "symmetric"),
        ({"weights": [1, -1, 1]}, "row 1 has -1"),
        ({"weights": [1, 1]}, "3 rows, but 2 weights"),
        ({"weights": "xx"}, "xx"),
    ],
)
def test_bad_options_are_named(three_rows, options, cause):
    with pytest.raises(ValueError, match=cause):
        truepost.fit("y ~ x", three_rows, **options)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ({"x": [1, 2], "y": [1, 2, 3]}, "differ in length"),
        ({"x": [1, 2], "y": [None, None]}, "missing value, most often in y"),
        ({"x": [1, 2], "y": [1, 1e200]}, "y reaches 1e\\+200"),
        (np.eye(2), "DataFrame or a dict"),
    ],
)
def test_bad_data_are_named(data, cause):
    with pytest.raises(ValueError, match=cause):
        truepost.fit("y ~ x", data)


def test_an_update_does_not_forget_that_rows_have_weights(three_rows):
    fit = truepost.fit("y ~ x", three_rows[:2], weights=[1, 1], **UNIT)
    with pytest.raises(ValueError, match="give weights"):
        fit.update(three_rows[2:])
    assert_allclose(fit.update(three_rows[2:], weights=[2]).posterior.mean, [34 / 19, 39 / 19])


def test_the_closed_form_imports_no_sampler_and_no_plotting():
    program = (
        "import sys, truepost\n"
        "truepost.fit('y ~ x', {'x': [1, 2, 3], 'y': [1, 3, 2]}).predict({'x': [4]}).interval()\n"
        "print([name for name in ('pymc', 'arviz', 'matplotlib') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
