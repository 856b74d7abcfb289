from dataclasses import replace

import arviz_stats
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import truepost
from tests import textbook
from truepost.regression.sampling import DensityMismatch
from truepost.regression.trace import MOST_ROWS

pytestmark = pytest.mark.usefixtures("rare_false_alarms")


def hard_tables(mcycle):
    near = textbook.random_table(0, 40, 1)[0]
    near["x1"] = near["x0"] + np.random.default_rng(1).normal(0, 1e-7, 40)
    far = textbook.random_table(1, 30, 1)[0] + 1e9
    return {
        "raw polynomial": ("accel ~ poly(times, 7, raw=True)", mcycle),
        "25 RBFs": ("accel ~ rbf(times, 25)", mcycle),
        "near duplicates": ("y ~ x0 + x1", near),
        "an offset": ("y ~ x0", far),
        "wide": textbook.random_table(2, 8, 15)[::-1],
        "two outputs": ("y + x1 ~ x0", textbook.random_table(3, 25, 2)[0]),
    }


@pytest.mark.parametrize(
    "name", ["raw polynomial", "25 RBFs", "near duplicates", "an offset", "wide", "two outputs"]
)
def test_the_fast_model_agrees_where_the_geometry_is_hard(mcycle, name):
    fit = truepost.fit(*hard_tables(mcycle)[name])
    verdict = truepost.check(fit.sample(seed=1), fit.posterior)
    assert verdict.status == "agrees", verdict


def test_a_mode_that_nuts_never_finds_is_caught_though_the_chains_mix():
    """Some of y lies in the tiny difference of two columns, which only τ near 1e7 can use."""
    frame, formula = textbook.random_table(0, 40, 2)
    fit = truepost.fit(formula, frame.assign(x1=frame["x0"] + 1e-7 * frame["x1"]), shrink=True)
    assert "separate modes" in fit.warnings[0]
    verdict = truepost.check(fit.sample(seed=1), fit.posterior)
    assert verdict.status == "disagrees"
    assert verdict.mixing.largest_rhat < 1.01


@pytest.fixture(scope="module")
def weighted():
    frame, formula = textbook.random_table(0, 25, 2)
    fit = truepost.fit(f"{formula} - 1", frame, weights=np.linspace(0.5, 4, 25))
    return fit, fit.sample(seed=1)


def test_the_same_draws_are_rejected_for_a_model_without_the_row_weights(weighted):
    fit, trace = weighted
    assert truepost.check(trace, fit.posterior).status == "agrees"
    unweighted = truepost.fit(fit.features.formula.text, fit.table)
    assert truepost.check(trace, unweighted.posterior).status == "disagrees"


def test_the_trace_holds_what_arviz_needs(weighted):
    fit, trace = weighted
    assert trace["posterior"]["w"].dims == ("chain", "draw", "feature")
    assert set(trace.children) == {
        *("posterior", "sample_stats", "observed_data", "log_likelihood"),
        *("posterior_predictive", "prior", "prior_predictive", "log_prior"),
        *("constant_data", "predictions", "predictions_constant_data"),
    }
    draw = trace["posterior"].isel(chain=2, draw=5)
    mean, sd = fit.rows.design @ draw["w"].values, draw["noise_sd"].item() / fit.rows.weights**0.5
    expected = stats.norm.logpdf(fit.table["y"], mean, sd)
    assert_allclose(trace["log_likelihood"]["y"][2, 5], expected)
    assert list(arviz_stats.summary(trace).index) == list(fit.posterior.summary().index)


def test_predictive_draws_follow_the_exact_predictive_distribution(weighted):
    fit, trace = weighted
    draws = trace["posterior_predictive"]["y"].to_numpy()
    for weights, should_fit in [(fit.rows.weights, True), (None, False)]:
        lower, upper = fit.predict(fit.table, weights=weights).interval(0.8)
        inside = ((lower < draws) & (draws < upper)).mean(axis=-1)
        assert (abs(inside.mean() - 0.8) < 5 * arviz_stats.mcse(inside)) == should_fit


def test_prior_draws_follow_the_prior():
    frame, formula = textbook.random_table(0, 25, 2)
    fit = truepost.fit(f"{formula} - 1", frame, weights=np.linspace(0.5, 4, 25), shrink=True)
    y, weights = fit.table["y"], fit.rows.weights
    sd = np.sqrt(np.cov(y, aweights=weights, ddof=0))
    traces = (fit.sample(seed=seed, chains=1, draws=20, tune=50) for seed in range(4))
    draws = np.ravel([trace["prior"]["prior_sd"] for trace in traces])
    right, wrong = (stats.kstest(draws, stats.halfcauchy(scale=s).cdf).pvalue for s in (sd, 2 * sd))
    assert wrong < 1e-5 < right


def test_many_rows_are_subsampled_and_a_flat_prior_has_no_prior_draws():
    frame, formula = textbook.random_table(0, 5000, 1)
    trace = truepost.fit(formula, frame, prior_precision=0).sample(seed=1, draws=20, tune=50)
    observed = trace["observed_data"]
    assert observed.attrs == {"rows_in_fit": 5000, "rows_kept": MOST_ROWS}
    assert_array_equal(observed["y"], frame["y"][observed["row"].values])
    assert "prior" not in trace


def test_a_seed_repeats_and_a_fit_without_rows_gives_the_same_draws(weighted):
    fit, trace = weighted
    without_rows = truepost.Fit.of(fit.state).sample(seed=1, chains=1)
    assert set(without_rows.children) == {"posterior", "sample_stats", "log_prior"}
    assert_array_equal(without_rows["posterior"]["w"][0], trace["posterior"]["w"][0])


def test_a_fault_in_the_summary_is_caught_by_the_row_wise_comparison(weighted):
    fit, _ = weighted
    summary = replace(fit.state.summary, factor=fit.state.summary.factor * 1.0001)
    faulty = truepost.Fit.of(replace(fit.state, summary=summary), rows=fit.rows)
    with pytest.raises(DensityMismatch):
        faulty.sample(seed=1, draws=20, tune=50)
