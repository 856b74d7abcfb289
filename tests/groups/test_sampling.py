import numpy as np
import pytest
import xarray as xr

import truepost
from truepost.model.shares import exponential
from truepost.regression.sampling import DensityMismatch

pytestmark = pytest.mark.usefixtures("rare_false_alarms")


def test_an_sd_near_zero_gives_no_divergences_and_the_verdict_covers_it(crossed):
    frame = crossed.assign(y=crossed["z"])
    fit = truepost.fit("y ~ (1 | b)", frame)
    trace = fit.sample(seed=1, chains=2)
    assert not trace["sample_stats"]["diverging"].any()
    assert truepost.check(trace, fit.posterior).status == "agrees"

    draws, effects = trace["posterior"].to_dataset(), fit.group_effects("b")
    errors = (draws["b(b)"].mean(["chain", "draw"])[:, 0] - effects["mean"]) / effects["sd"]
    assert abs(errors).max() < 5 / np.sqrt(400)  # The verdict vouches for so many effective draws.
    wrong = truepost.check(draws.assign({"sd(1|b)": 1.5 * draws["sd(1|b)"]}), fit.posterior)
    assert wrong.status == "disagrees"
    assert any("sd(1|b)" in finding for finding in wrong.findings)


def test_a_wrong_prior_in_the_algebra_would_be_seen(crossed, monkeypatch):
    monkeypatch.setattr("truepost.model.covariance.exponential", lambda m: exponential(1.01 * m))
    with pytest.raises(DensityMismatch):
        truepost.fit("y ~ (1 | a)", crossed).sample(seed=1, draws=8, tune=8, chains=1)


def test_a_trace_with_groups_can_be_written(crossed, tmp_path):
    fit = truepost.fit("y ~ x * b + (0 + I(x / 2) | a) + (1 | b:a)", crossed, se="w")
    trace = fit.sample(seed=1, draws=8, tune=8, chains=1)
    trace.to_netcdf(tmp_path / "trace.nc", engine="h5netcdf")
    assert xr.load_datatree(tmp_path / "trace.nc")["posterior"].equals(trace["posterior"])


def test_a_trace_leaves_out_many_effects_unless_they_are_asked_for(tmp_path):
    rng, g = np.random.default_rng(0), np.arange(1503) // 3
    x = rng.normal(size=len(g))
    table = {"g": g, "x": x, "y": x + rng.normal(size=501)[g] + rng.normal(size=len(g))}
    fit = truepost.fit("y ~ x + (1 | g)", table)
    trace = fit.sample(seed=1)
    assert set(trace["posterior"].data_vars) == {"w", "noise_sd", "sd(1|g)"}
    assert trace["posterior"].attrs["log_density_gap"] < 1e-6
    assert truepost.check(trace, fit.posterior).status == "agrees"
    assert truepost.check(trace, truepost.fit("y ~ x", table).posterior).status == "disagrees"
    whole = fit.sample(seed=1, draws=10, tune=10, all_effects=True)
    assert whole["posterior"]["b(g)"].shape == (4, 10, 501, 1)
    assert "posterior_predictive" in whole
