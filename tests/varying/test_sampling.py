"""NUTS under varying noise, and the density that it is given."""

import contextlib
import io
import json

import numpy as np
import pytest
from scipy import special, stats

import truepost
from models import heteroscedastic
from tests.varying.by_hand import fit_with_made_up_draws
from truepost import check
from truepost.cli import main

pytestmark = pytest.mark.usefixtures("rare_false_alarms")

MEAN, NOISE = "accel ~ rbf(times, 12)", "~ rbf(times, 6)"


@pytest.fixture(scope="module")
def command_line(mcycle, tmp_path_factory):
    folder, printed = tmp_path_factory.mktemp("mcycle"), io.StringIO()
    mcycle.to_csv(folder / "mcycle.csv", index=False)
    options = ["--noise", NOISE, "--out", str(folder), "--json"]
    with contextlib.redirect_stdout(printed), pytest.raises(SystemExit) as stopped:
        main(["fit", str(folder / "mcycle.csv"), MEAN, *options])
    return stopped.value.code or 0, json.loads(printed.getvalue()), folder


def test_on_mcycle_nuts_agrees_with_importance_sampling(command_line):
    status, result, _ = command_line
    assert (status, result["verdict"], result["method"]) == (0, "agrees", "importance sampling")
    assert "The reference is an importance sample" in result["check"]["notes"][0]


def test_on_mcycle_it_fits_better_than_constant_noise(command_line, mcycle):
    result, constant = command_line[1], truepost.fit(MEAN, mcycle).leave_one_out["accel"]
    assert result["loo_log_density"] > constant.total + 2 * constant.standard_error
    assert result["model_fits"]


def test_the_json_has_the_usual_keys_and_the_files_are_written(command_line):
    _, result, folder = command_line
    assert (result["rows"], result["dropped_rows"]) == (133, 0)
    assert result["noise_sd"] is result["quadrature_error"] is None
    assert (len(result["coefficients"]), len(result["noise_coefficients"])) == (13, 7)
    means = [each["mean"] for each in result["coefficients"].values()]
    assert truepost.load(folder).posterior.mean == pytest.approx(means)
    assert (folder / "trace.nc").exists()
    page = (folder / "report.html").read_text()
    assert "The reference is an importance sample" in page
    assert "The noise sd by times" in page


def test_on_mcycle_held_out_rows_are_calibrated_where_it_is_quiet_and_where_it_is_noisy(mcycle):
    """Under constant noise, the same test fails in both."""
    pit, fold = np.empty((2, len(mcycle))), np.arange(len(mcycle)) % 4
    for k in range(4):
        train, test = mcycle[fold != k], mcycle[fold == k]
        fits = truepost.fit(MEAN, train, noise=NOISE), truepost.fit(MEAN, train)
        pit[:, fold == k] = [fit.predict(test).cdf(test["accel"]) for fit in fits]
    quiet, noisy = mcycle["times"] < 14, mcycle["times"].between(20, 40)
    for part in (quiet.to_numpy(), noisy.to_numpy()):
        inside = np.abs(pit[0, part] - 0.5) < 0.45
        assert stats.binomtest(inside.sum(), part.sum(), 0.9).pvalue > 0.01
        # Intervals that are far too wide also hold most rows, but their residuals are too small.
        below = stats.chi2(part.sum()).cdf(np.square(special.ndtri(pit[:, part])).sum(axis=1))
        assert (np.abs(below - 0.5) < 0.49).tolist() == [True, False]


def test_a_fit_draws_its_own_trace_once_and_from_its_seed(data):
    first, second = (truepost.fit("y ~ x", data[:12], noise="x", seed=3) for _ in range(2))
    assert first.trace is first.trace
    assert first.trace["posterior"].equals(second.trace["posterior"])
    assert first.verdict.tests == check(first.trace, first.posterior).tests
    assert first.verdict.status == "agrees"


def test_a_noise_formula_too_large_for_importance_sampling_rests_on_draws(data, monkeypatch):
    monkeypatch.setattr("truepost.integrate.integral.MOST_VALUES", 2)
    fit = truepost.fit("y ~ x", data, noise="x", seed=1, shrink=True)
    assert (fit.posterior.method, fit.log_evidence) == ("given draws", None)
    assert "at most 2 values, not 3" in fit.warnings[0]
    assert "covers the weights only" in str(fit.verdict)
    monkeypatch.undo()
    found, other = fit.posterior, truepost.fit("y ~ x", data, noise="x", shrink=True).posterior
    error = np.hypot(found.standard_error, other.standard_error)
    assert (abs(found.mean - other.mean) < 5 * error * other.sd).all()


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("far", [-1e4, 1e4])
def test_where_a_scale_overflows_there_is_no_density_and_no_warning(line_fit, far):
    assert line_fit.posterior.conditional.log_density(np.full((1, 2), far)) == -np.inf


def test_the_scripts_density_is_the_plain_models():
    data = heteroscedastic.DATA
    fit = fit_with_made_up_draws("y ~ x", data, "x", (2, 2), prior_precision=2)
    point = {"w": np.array([-0.2, 0.4]), "typical_noise_sd_log__": -1.2}
    script, own = (
        model.compile_fn(model.logp(), mode="FAST_COMPILE")
        for model in (heteroscedastic.build(), fit.to_pymc())
    )
    expected = own(point | {"noise_slopes": np.array([0.8])})
    assert script(point | {"noise_slope": 0.8}) == pytest.approx(expected)
