"""Everything that runs NUTS, in one file so that one process compiles the model."""

import contextlib
import io
import json

import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from scipy import special, stats

import truepost
from models import heteroscedastic
from tests.varying.by_hand import fit_with_made_up_draws
from truepost.cli import main
from truepost.regression.sampling import DensityMismatch
from truepost.varying import fit_varying, plain, sampling

MEAN, NOISE = "accel ~ rbf(times, 12)", "~ rbf(times, 6)"
SHORT = {"seed": 1, "chains": 1, "draws": 150, "tune": 100}


def errors(series, exact):
    """The error of each mean in (chain, draw, series), in Monte Carlo standard errors."""
    mcse = array_stats.mcse(series, chain_axis=0, draw_axis=1, method="mean")
    return np.abs(series.mean(axis=(0, 1)) - exact) / mcse


@pytest.fixture(scope="module")
def command_line(mcycle, tmp_path_factory):
    folder, printed = tmp_path_factory.mktemp("mcycle"), io.StringIO()
    mcycle.to_csv(folder / "mcycle.csv", index=False)
    options = ["--noise", NOISE, "--out", str(folder), "--json"]
    with pytest.raises(SystemExit) as stopped, contextlib.redirect_stdout(printed):
        main(["fit", str(folder / "mcycle.csv"), MEAN, *options])
    return stopped.value.code or 0, json.loads(printed.getvalue()), folder


def test_on_mcycle_the_weights_agree_and_nothing_diverges(command_line):
    status, result, _ = command_line
    assert (status, result["verdict"], result["check"]["divergences"]) == (0, "agrees", 0)
    assert "covers the weights only" in result["check"]["notes"][0]


def test_on_mcycle_it_fits_better_than_constant_noise(command_line, mcycle):
    result, constant = command_line[1], truepost.fit(MEAN, mcycle).leave_one_out["accel"]
    assert result["loo_log_density"] > constant.total + 2 * constant.standard_error
    assert result["model_fits"]


def test_the_json_has_the_usual_keys_and_the_files_are_written(command_line):
    _, result, folder = command_line
    assert (result["rows"], result["dropped_rows"]) == (133, 0)
    assert result["noise_sd"] is result["log_evidence"] is None
    assert (len(result["coefficients"]), len(result["noise_coefficients"])) == (13, 7)
    means = [each["mean"] for each in result["coefficients"].values()]
    assert truepost.load(folder).posterior.mean == pytest.approx(means)
    assert (folder / "trace.nc").exists()
    page = (folder / "report.html").read_text()
    assert "covers the weights only" in page
    assert "The noise sd by times" in page


def test_on_mcycle_held_out_rows_are_calibrated_where_it_is_quiet_and_where_it_is_noisy(mcycle):
    """Under constant noise, the same test fails in both."""
    pit, fold = np.empty((2, len(mcycle))), np.arange(len(mcycle)) % 4
    for k in range(4):
        train, test = mcycle[fold != k], mcycle[fold == k]
        fits = fit_varying(MEAN, train, NOISE, **SHORT), truepost.fit(MEAN, train)
        pit[:, fold == k] = [fit.predict(test).cdf(test["accel"]) for fit in fits]
    quiet, noisy = mcycle["times"] < 14, mcycle["times"].between(20, 40)
    for part in (quiet.to_numpy(), noisy.to_numpy()):
        inside = np.abs(pit[0, part] - 0.5) < 0.45
        assert stats.binomtest(inside.sum(), part.sum(), 0.9).pvalue > 0.01
        # Intervals that are far too wide also hold most rows, but their residuals are too small.
        below = stats.chi2(part.sum()).cdf(np.square(special.ndtri(pit[:, part])).sum(axis=1))
        assert (np.abs(below - 0.5) < 0.49).tolist() == [True, False]


def test_with_only_an_intercept_it_is_the_constant_noise_model(data):
    fit = fit_varying("y ~ x", data[:12], "1", weights="weight", seed=1, chains=2, tune=200)
    draws = {name: values.to_numpy() for name, values in fit.trace["posterior"].data_vars.items()}
    draws["noise_sd"] = np.exp(draws.pop("noise_weights")[..., 0])
    exact = truepost.fit("y ~ x", data[:12], weights="weight").posterior
    assert truepost.check(draws, exact).status == "agrees"


def test_the_noise_of_two_groups_is_that_of_quadrature_in_any_units():
    """With a flat mean for each group, its σ has the likelihood σ^(1 − n) exp(−squares / 2σ²)."""
    y = np.array([[0.1, -0.1, 0.05, 0.0], [2.0, -1.0, 0.5, 3.0]])
    log_sd = np.stack(np.meshgrid(*[np.linspace(-8, 5, 300)] * 2), axis=-1)
    likelihood = (-3 * log_sd - 4 * y.var(axis=1) / 2 / np.exp(2 * log_sd)).sum(axis=-1)

    def exact(prior_sd):
        typical, slope = log_sd.mean(axis=-1), log_sd[..., 1] - log_sd[..., 0]
        prior = typical - np.exp(typical) / y.std() - (slope / prior_sd) ** 2 / 2
        return np.tensordot(special.softmax(likelihood + prior), log_sd, 2)

    unit, origin = 1e6, -3e7
    x = origin + np.array([0, 1]) / unit**0.5
    data = pd.DataFrame({"x": np.repeat(x, 4), "y": origin + unit * y.ravel()})
    fit = fit_varying("y ~ x", data, "x", prior_precision=0, seed=1, chains=2, draws=500)
    sampled = fit.trace["posterior"]["noise_weights"].to_numpy() @ [[1, 1], x] - np.log(unit)
    assert (errors(sampled, exact(1.5)) < 4).all()
    assert (errors(sampled, exact(1.0)) > 4).any()


def test_a_fast_model_that_is_not_the_plain_one_is_caught(data, monkeypatch):
    def shifted(problem, draws):
        return plain.log_densities(problem, draws) + 1e-4 * draws["noise_weights"][:, 1]

    monkeypatch.setattr(sampling, "log_densities", shifted)
    with pytest.raises(DensityMismatch):
        fit_varying("y ~ x", data, "x", **SHORT)


def test_rows_that_the_mean_fits_perfectly_are_named(data):
    data = data.assign(g=np.repeat(["a", "b"], 20), y=data["y"] * (data.index < 20))
    with pytest.raises(ValueError, match="noise at row 20 is under a millionth"):
        truepost.fit("y ~ g", data, noise="g")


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
