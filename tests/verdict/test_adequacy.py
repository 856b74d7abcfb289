import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import truepost
from truepost.verdict.adequacy import Covariate, judge_adequacy

X = np.linspace(-1, 1, 300)
NOISE = np.random.default_rng(0).standard_normal(300)


def judge(z, along=None, parameters=0):
    return judge_adequacy(special.ndtr(z), [along or Covariate("x", X)], parameters)


def standard(values):
    return (values - values.mean()) / values.std()


def objections(rows, columns, parameters, runs):
    """Least squares with known noise, whose leave-one-out residuals are r / √(1 − h)."""
    rng = np.random.default_rng(1)
    design = rng.standard_normal((rows, columns))
    annihilator = np.eye(rows) - design @ np.linalg.pinv(design)
    residuals = rng.standard_normal((runs, rows)) @ annihilator / np.sqrt(np.diag(annihilator))
    along = Covariate("x", design[:, 0])
    return sum(judge(z, along, parameters).fits is False for z in residuals)


@pytest.mark.parametrize(("rows", "columns"), [(12, 2), (200, 2), (60, 48)])
def test_a_right_model_is_rejected_no_more_often_than_stated(rows, columns):
    assert objections(rows, columns, columns, runs=300) <= stats.binom.ppf(0.999, 300, 0.01)


def test_ignoring_the_fitted_parameters_would_raise_false_alarms():
    assert objections(60, 48, parameters=0, runs=300) > stats.binom.ppf(0.999, 300, 0.01)


@pytest.mark.parametrize(
    ("z", "aspect", "words"),
    [
        (standard(NOISE + 2 * X**2), "trend", "A trend is left along x"),
        (standard(NOISE + np.sin(20 * X)), "trend", "A trend is left along x"),
        (standard(NOISE * np.exp(X)), "spread", "The noise changes with x"),
        (NOISE + 0.5, "shape", "above their predictions"),
        (NOISE * 1.4, "shape", "too sure"),
        (NOISE * 0.7, "shape", "too cautious"),
        (standard(np.abs(NOISE)), "shape", "skewed"),
        (standard(special.ndtr(NOISE)), "shape", "lighter tails"),
    ],
)
def test_each_kind_of_misfit_is_named(z, aspect, words):
    adequacy = judge(z)
    assert adequacy.fits is False
    assert adequacy.findings[0].aspect == aspect
    assert words in adequacy.message


def test_the_same_noise_left_alone_fits():
    assert judge(NOISE).fits is True


def test_one_wild_row_among_few_is_an_outlier():
    z = np.append(NOISE[:17], 4.5)
    assert "outlier" in judge(z, Covariate("x", X[:18])).message


def test_a_noisy_level_is_named():
    levels = np.array(["quiet", "loud", "quiet too"] * 100)
    z = standard(NOISE * np.where(levels == "loud", 3, 1))
    assert "large where it is loud" in judge(z, Covariate("g", levels, categorical=True)).message


def test_a_straight_trend_counts_along_a_predictor_but_not_along_the_fitted_value():
    z, along = standard(NOISE + X), Covariate("x", X)
    assert judge(z, along).fits is False
    assert judge(z, replace(along, from_response=True)).fits is True


def test_too_few_rows_are_not_judged():
    assert judge(NOISE, parameters=295).fits is None


def test_rows_without_a_pit_value_are_left_out():
    assert judge(np.append(NOISE[:-1], np.nan), parameters=1).fits is True


def test_constant_noise_does_not_fit_mcycle(mcycle):
    adequacy = truepost.fit("accel ~ bs(times, df=12)", mcycle).adequacy["accel"]
    assert adequacy.fits is False
    assert "The noise changes with times" in adequacy.message


def test_the_right_row_weights_mend_a_changing_noise():
    table = pd.DataFrame({"x": X, "y": X + NOISE * np.exp(X), "precision": np.exp(-2 * X)})
    assert truepost.fit("y ~ x", table).adequacy["y"].fits is False
    assert truepost.fit("y ~ x", table, weights="precision").adequacy["y"].fits is True


def test_each_output_is_judged_apart():
    table = pd.DataFrame({"x": X, "a": X + NOISE, "b": 3 * X**2 + NOISE})
    judged = truepost.fit("a + b ~ x", table).adequacy
    assert (judged["a"].fits, judged["b"].fits) == (True, False)


def test_a_fit_without_its_rows_is_not_judged(three_rows):
    assert truepost.fit("y ~ x", three_rows).update(three_rows).adequacy is None


def test_judging_needs_neither_plots_nor_pymc():
    code = (
        "import sys, truepost.regression\n"
        "assert not {'matplotlib', 'arviz_plots', 'pymc'} & set(sys.modules)\n"
        "import truepost.report.style\n"
        "assert not {'arviz', 'arviz_plots', 'pymc'} & set(sys.modules)\n"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("rows", [40, 200])
def test_a_wild_value_is_named_before_the_trend_that_it_causes(rows):
    x, y = np.random.default_rng(0).normal(size=(2, rows))
    y = np.where(np.arange(rows) == 3, -995, 5 + 2 * x + y)
    message = truepost.fit("y ~ x", {"x": x, "y": y}).adequacy["y"].message
    assert "There is an outlier: row 3 lies" in message


@pytest.mark.parametrize(
    ("mare", "order"), [("(1 | Mare)", "Time"), ("C(Mare)", "Time"), ("(1 | Mare)", "chance")]
)
def test_serial_correlation_is_found_within_interleaved_series(reference_data, mare, order):
    table = pd.read_csv(reference_data / "series" / "Ovary.csv")
    table = table.assign(chance=np.random.default_rng(0).random(len(table))).sort_values(order)
    formula = f"follicles ~ sin(2*pi*Time) + cos(2*pi*Time) + {mare}"
    adequacy = truepost.fit(formula, table, prior_sd=100).adequacy["follicles"]
    assert adequacy.fits is False
    assert "within each Mare, as from a time series" in adequacy.message


def test_serial_correlation_is_found_in_more_rows_than_are_judged():
    noise = np.random.default_rng(0).standard_normal(200_001)
    fit = truepost.fit("y ~ 1", {"y": noise[1:] + noise[:-1]}, prior_precision=0, noise_sd=2**0.5)
    assert "serial correlation of 0.50" in fit.adequacy["y"].message


def test_a_noisy_group_is_named():
    groups = np.arange(300) % 10
    table = {"g": groups, "y": groups + NOISE * np.where(groups == 7, 4, 1)}
    findings = truepost.fit("y ~ (1 | g)", table, prior_sd=100).adequacy["y"].findings
    assert any("large where it is 7" in finding.sentence for finding in findings)


@pytest.mark.parametrize("shuffled", [False, True])
def test_outliers_that_hide_one_another_are_found(reference_data, shuffled):
    table = pd.read_csv(reference_data / "families" / "phones.csv")
    table = table.sample(frac=1, random_state=0) if shuffled else table
    adequacy = truepost.fit("calls ~ year", table, prior_precision=0).adequacy["calls"]
    assert adequacy.fits is False
    assert "rows lie far from the fit to the others" in adequacy.message


def test_one_outlier_is_told_from_several_and_from_a_wrong_shape():
    wild = np.where(np.arange(len(NOISE)) == 5, 7, NOISE)
    assert judge(standard(wild)).one_outlier
    assert not judge(standard(np.append(wild[:-1], -7))).one_outlier
    assert not judge(standard(np.exp(NOISE))).one_outlier
