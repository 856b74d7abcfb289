import numpy as np
import pytest
from truepost.analytic.groups.scales import GroupScales

import truepost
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


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x * b + (x + z | a) + (1 | b:a)", {"weights": "w"}),
        ("y ~ x + (x + z | a) + (0 + I(x / 2) | b)", {"group_sds": {"sd(z|a)": 0, "sd(1|a)": 1}}),
        ("y ~ x + (1 | a)", {"se": "w", "prior_sd": 2, "group_sds": {"sd(1|a)": 1}}),
    ],
)
def test_the_algebra_has_the_density_of_the_plain_model(formula, options, crossed, tmp_path):
    trace = truepost.fit(formula, crossed, **options).sample(seed=1, draws=8, tune=8, chains=1)
    assert trace["posterior"].attrs["log_density_gap"] < 1e-8
    assert trace["log_likelihood"]["y"].shape == (1, 8, len(crossed))
    trace.to_netcdf(tmp_path / "trace.nc", engine="h5netcdf")


def test_a_wrong_prior_in_the_algebra_would_be_seen(crossed, monkeypatch):
    right = GroupScales.log_prior
    monkeypatch.setattr(GroupScales, "log_prior", lambda *a, **k: 1.01 * right(*a, **k))
    with pytest.raises(DensityMismatch):
        truepost.fit("y ~ (1 | a)", crossed).sample(seed=1, draws=8, tune=8, chains=1)
