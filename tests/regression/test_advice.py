"""What a fit says of itself, and hands to other tools, must not mislead."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import signal

import truepost
from truepost.regression.trace import with_predictive_groups
from truepost.report.criticism import _sampled_pit

X, Y = np.arange(4.0), np.array([1.0, 2, 4, 9])


def trend(rows, correlation=0.0, slope=1.0):
    noise = np.random.default_rng(0).standard_normal(rows)
    x = np.linspace(0, 1, rows)
    y = slope * x + signal.lfilter([1], [1, -correlation], noise)
    return pd.DataFrame({"x": x, "g": np.resize(list("abcd"), rows), "y": y})


def judged(table, formula="y ~ x"):
    return truepost.fit(formula, table).adequacy["y"]


@pytest.mark.parametrize("slope", [1, 1e5])  # With the second, the response is sorted too.
def test_serial_correlation_is_named_with_what_it_does_to_the_sds(slope):
    table = trend(500, 0.78, slope)
    left = table.y - np.polyval(np.polyfit(table.x, table.y, 1), table.x)
    adequacy = judged(table)
    assert adequacy.findings[0].aspect == "order"
    assert "sds of the intercept and of slowly changing terms are too small" in adequacy.message
    told = float(adequacy.message.split("serial correlation of ")[1][:4])
    factor = float(adequacy.message.split("factor of about ")[1][:3])
    assert told == pytest.approx(left.autocorr(), abs=0.02)
    assert factor == pytest.approx(np.sqrt((1 + told) / (1 - told)), abs=0.1)


@pytest.mark.parametrize("by", [["x"], ["y"], ["g"], ["g", "y"], ["small group", "y"]])
@pytest.mark.parametrize("ascending", [True, False])
def test_sorting_independent_rows_is_no_serial_correlation(by, ascending):
    table = trend(2000).assign(**{"small group": np.arange(2000) % 400})
    adequacy = judged(table.sort_values(by, ascending=ascending), "y ~ x + g")
    assert all(finding.aspect != "order" for finding in adequacy.findings)


@pytest.mark.parametrize(
    ("y", "warned"),
    [([0, 1, 0, 1], True), ([0, 0, 0, 1], True), ([0, 1, 2, 1], False), ([0, 1, 0.5, 1], False)],
)
def test_a_response_of_zeros_and_ones_is_sent_to_logistic_regression(y, warned, tmp_path):
    fit = truepost.fit("y ~ x", {"x": X, "y": y}, weights=[1, 2, 3, 4])
    fit.save(tmp_path)
    for each in (fit, truepost.load(tmp_path)):
        assert any("logistic regression" in text for text in each.warnings) == warned


def test_arviz_gives_no_total_for_a_sample_of_the_rows_and_the_report_still_has_its_pit():
    fit = truepost.fit("y ~ x", trend(5000))
    trace = with_predictive_groups(fit.solutions, fit.rows, fit.posterior.to_arviz(500, 2, 0))
    with pytest.raises(TypeError, match="log likelihood"):
        az.loo(trace)
    exact = fit.leave_one_out["y"].pit[trace["observed_data"]["row"]]
    assert np.abs(_sampled_pit(trace) - exact).max() < 7 * np.sqrt(1 / 4 / 1000)


def test_duplicated_columns_leave_a_finite_variance_where_the_data_determine_it():
    a = np.array([1.0, 2, 3])
    fit = truepost.fit("y ~ 0 + a + b", {"a": a, "b": a, "y": 2 * a}, shrink=True)
    determined, free = fit.predict({"a": [2, 2], "b": [2, 1]}).epistemic_variance
    assert 0 < determined < 1e-24  # The fit is perfect, so only rounding is left.
    assert free == np.inf


@pytest.mark.parametrize("flat", [False, True])
def test_extreme_units_give_the_scaled_sds_or_are_refused(flat):
    def sds(unit):
        options = {"prior_precision": 0, "noise_sd": 1 / unit} if flat else {}
        return truepost.fit("y ~ x", {"x": X * unit, "y": Y / unit}, **options).posterior.sd

    for unit in (1e65, 1e-65):
        assert_allclose(sds(unit) * [unit, unit**2], sds(1.0), rtol=1e-6)
    for unit in (1e90, 1e-90):
        with pytest.raises(ValueError, match=r"weight of x .* rescale"):
            sds(unit)
