"""What a trace holds for ArviZ, and the manual's examples of it."""

import re
from importlib import resources
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from scipy import stats

import truepost
from truepost.cli.outputs import write_trace

pytestmark = pytest.mark.filterwarnings("ignore::truepost.FitWarning")
SHORT = {"seed": 1, "chains": 2, "draws": 60, "tune": 60}


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x, g = rng.normal(3, 1, 40), np.tile(np.arange(8), 5)
    y = 2 * x + rng.normal(size=8)[g] + rng.normal(size=40)
    return pd.DataFrame({"x": x, "g": g, "y": y, "y2": rng.normal(size=40), "row": x, "a/b": x**2})


def test_the_manuals_examples_run(monkeypatch):
    manual = (Path(__file__).parents[2] / "docs" / "check.md").read_text(encoding="utf-8")
    section = manual.split("\n## ArviZ\n")[1].split("\n## ")[0]
    monkeypatch.setitem(truepost.Fit.sample.__kwdefaults__, "draws", 150)
    data = resources.files("truepost") / "data" / "penguins.csv"
    names = {"truepost": truepost, "penguins": pd.read_csv(data)}
    for block in re.findall(r"```python\n(.*?)```", section, re.DOTALL):
        exec(block, names)
    assert len(pyplot.get_fignums()) >= section.count("az.plot_") > 0
    pyplot.close("all")


@pytest.mark.parametrize(
    ("formula", "options"),
    [("y ~ x", {"noise": "~ x"}), ("y ~ x + (1 | g)", {}), ("y + y2 ~ row + `a/b`", {})],
)
def test_every_kind_of_fit_serves_arviz(table, formula, options, tmp_path):
    import arviz as az

    fit = truepost.fit(formula, table, **options)
    write_trace(fit.sample(**SHORT), tmp_path / "trace.nc")
    trace = az.from_netcdf(tmp_path / "trace.nc")
    assert np.isfinite(
        az.psense_summary(trace, var_names=["w"])[["prior", "likelihood"]].values
    ).all()
    trace = trace.sel(output="y") if "y2" in formula else trace
    az.plot_lm(trace, y="mu", group="predictions")
    pyplot.close("all")
    exact = fit.predict()["y"] if "y2" in formula else fit.predict()
    gaps = trace["predictions"]["mu"].mean(["chain", "draw"]) - exact.mean
    assert (abs(gaps) < 6 * az.mcse(trace["predictions"]["mu"])).all()
    assert_allclose(next(iter(trace["constant_data"].data_vars.values())), table["x"])


def test_the_log_prior_is_that_of_the_manual(table):
    fit = truepost.fit("y ~ x + y2", table, priors={"y2": (1, 2)}, shrink=True)
    trace, unit = fit.sample(**SHORT), table["y"].std(ddof=0)
    draws, found = trace["posterior"], trace["log_prior"]
    sd = draws["prior_sd"] / table["x"].std(ddof=0)
    assert_allclose(found["w"], stats.norm.logpdf(draws["w"][..., 1], 0, sd))
    assert_allclose(found["named_weights"], stats.norm.logpdf(draws["w"][..., 2], 1, 2))
    scales = stats.expon.logpdf(draws["noise_sd"], 0, unit) - np.log(unit)
    assert_allclose(found["scales"], scales + stats.halfcauchy.logpdf(draws["prior_sd"], 0, unit))


def test_the_log_prior_of_correlated_effects_is_their_gaussians(table):
    trace = truepost.fit("y ~ x + (x | g)", table).sample(**SHORT)
    draw = trace["posterior"].isel(chain=1, draw=7)
    sds, r = np.array([draw["sd(1|g)"], draw["sd(x|g)"]]), float(draw["corr(1,x|g)"])
    effects = stats.multivariate_normal(cov=np.outer(sds, sds) * [[1, r], [r, 1]])
    assert_allclose(trace["log_prior"]["b(g)"][1, 7], effects.logpdf(draw["b(g)"]).sum())


def test_default_prior_draws_say_how_the_intercept_was_set(table):
    fit = truepost.fit("y ~ x", table, shrink=True)
    trace = fit.sample(**SHORT)
    w, tau = trace["prior"]["w"].values[0], trace["prior"]["prior_sd"].values[0]
    assert_allclose(w @ fit.rows.design.mean(axis=0), table["y"].mean())
    right, wrong = (stats.kstest(w[:, 1] * table["x"].std(ddof=0) / s, "norm") for s in (tau, 1))
    assert wrong.pvalue < 1e-5 < right.pvalue
    assert "mean of the fitted responses" in trace["prior_predictive"].attrs["intercept"]
