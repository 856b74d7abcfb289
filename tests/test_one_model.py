"""Smooths, groups, priors and noise are parts of one model, so each works with every other."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import truepost

NOT_YET = pytest.mark.xfail(strict=False, reason="Groups are solved apart from the other parts")
G = pd.DataFrame({"g": ["lo", "lo", "mid", "mid", "hi", "hi"], "y": [0, 2, 3, 5, 8, 10]})


def grouped(groups=8, each=6, seed=0):
    rng, g = np.random.default_rng(seed), np.repeat(np.arange(groups), each)
    x = rng.normal(size=len(g))
    return pd.DataFrame({"g": g, "x": x, "y": rng.normal(x + rng.normal(size=groups)[g])})


@pytest.mark.parametrize("seed", range(3))
def test_a_smooth_is_found_under_large_effects_of_groups(seed):
    rng, t, g = (
        np.random.default_rng(seed),
        np.tile(np.linspace(0, 6, 12), 20),
        np.arange(240) // 12,
    )
    y = rng.normal(np.sin(t) + rng.normal(0, 10, 20)[g], 0.5)
    fit = truepost.fit("y ~ gp(t) + (1 | g)", {"t": t, "g": g, "y": y})
    draws = fit.predict({"t": [2, 5], "g": [0, 0]}).draws(2000, seed=0, noise=False)
    difference = draws[:, 0] - draws[:, 1]
    assert 0.07 < difference.std() < 0.2
    assert abs(difference.mean() - (np.sin(2) - np.sin(5))) < 3 * difference.std()


@NOT_YET
@pytest.mark.parametrize("smooth", ["gp(t)", "rbf(t, 8)"])
def test_a_smooth_has_its_own_sd_and_does_not_shrink_an_ordinary_effect(smooth):
    rng, t, treated = np.random.default_rng(0), np.linspace(0, 6, 60), np.arange(60) % 2
    table = pd.DataFrame(rng.normal(size=(60, 10))).add_prefix("x").assign(treated=treated)
    terms = " + ".join(table.columns)
    table = table.assign(t=t, y=rng.normal(0.8 * treated + 0.5 * np.sin(t)))
    fit = truepost.fit(f"y ~ {terms} + {smooth}", table)
    flat = truepost.fit(f"y ~ {terms} + {smooth}", table, priors={"treated": "flat"})
    at = fit.features.names.index("treated")
    assert abs(fit.posterior.mean[at] - flat.posterior.mean[at]) < 0.1 * fit.posterior.sd[at]
    assert f"sd({smooth})" in fit.posterior.summary().index
    assert not fit.shrinks


@NOT_YET
def test_groups_that_are_held_at_0_give_a_gross_outlier_the_density_it_has_without(reference_data):
    table = pd.read_csv(reference_data / "groups" / "sleepstudy.csv")
    held = truepost.fit("Reaction ~ Days + (1 | Subject)", table, group_sds={"sd(1|Subject)": 0})
    without = truepost.fit("Reaction ~ Days", table)
    densities = [fit.predict(table[:1]).log_density([5000]) for fit in (held, without)]
    assert_allclose(*densities, rtol=1e-4)


@pytest.mark.parametrize("formula", ["y ~ x", pytest.param("y ~ x + (1 | g)", marks=NOT_YET)])
def test_a_prior_by_name_that_conflicts_with_the_rows_is_named(formula):
    fit = truepost.fit(formula, G.assign(x=[0, 1] * 3), priors={"x": (-40, 0.1)})
    assert any("conflict" in warning and " x" in warning for warning in fit.warnings)


@NOT_YET
def test_a_huge_offset_changes_only_the_intercept():
    far = grouped().eval("y = 1e12 + 0.01 * y")
    fits = (truepost.fit("y ~ x + (1 | g)", table) for table in (far, far.eval("y = y - 1e12")))
    found, expected = (fit.posterior.summary() for fit in fits)
    found.loc["w[Intercept]", "mean"] -= 1e12
    # Floats near 1e12 are 1e-4 apart, which is a few hundredths of the intercept's sd.
    assert (abs(found["mean"] - expected["mean"]) < 0.1 * expected["sd"]).all()
    assert_allclose(found["sd"], expected["sd"], rtol=0.02)


@NOT_YET
def test_nested_groups_have_no_limit_on_their_levels():
    table = grouped(groups=6000).assign(c=np.arange(36_000) // 3 % 2)
    fit = truepost.fit("y ~ x + (1 | g/c)", table)
    summary = fit.posterior.summary().loc[["w[x]", "noise_sd", "sd(1|g)"]]
    assert (abs(summary["mean"] - 1) < 4 * summary["sd"]).all()
    assert fit.predict(table[:1]).epistemic_variance[0] < 0.3


@pytest.mark.skip(reason="The contrasts of a wide design with groups take minutes")
def test_a_wide_design_with_groups_gives_all_its_contrasts():
    table = grouped(groups=50, each=40)
    table["k"] = np.random.default_rng(1).permutation([f"k{i % 200}" for i in range(2000)])
    contrasts = truepost.fit("y ~ x + k + (1 | g)", table).contrasts("k")
    assert len(contrasts) == 200 * 199 // 2
    assert 0.8 < (contrasts["mean"] / contrasts["sd"]).std() < 1.2


@pytest.mark.parametrize("shrink", [None, True])
def test_a_column_of_zeros_has_one_sd_with_and_without_groups(shrink):
    table, formulas = G.assign(z=0.0), ("y ~ z", "y ~ z + (1 | g)")
    fits = [truepost.fit(formula, table, shrink=shrink) for formula in formulas]
    assert_allclose(fits[0].posterior.sd[1], fits[1].posterior.sd[1], rtol=0.02)


@NOT_YET
@pytest.mark.usefixtures("rare_false_alarms")
def test_wrong_draws_of_the_effects_of_groups_disagree():
    fit = truepost.fit("y ~ x + (1 | g)", grouped())
    trace = fit.sample(seed=1)
    assert truepost.check(trace, fit.posterior).status == "agrees"
    trace["posterior"]["b(g)"].values[...] = 100
    assert truepost.check(trace, fit.posterior).status == "disagrees"


@NOT_YET
def test_groups_with_a_noise_formula_give_nlmes_answers_on_orthodont(reference_data):
    """nlme's scales are modes and its errors leave out their uncertainty, so neither is exact."""
    table = pd.read_csv(reference_data / "groups" / "Orthodont.csv")
    fit = truepost.fit("distance ~ age * Sex + (1 | Subject)", table, noise="~ Sex")
    mean, sd = fit.posterior.mean, fit.posterior.sd
    assert (abs(mean - [17.373, 0.47955, -1.0321, 0.30483]) < 0.1 * sd).all()
    assert_allclose(sd, [0.8124, 0.05268, 1.404, 0.1072], rtol=0.1)

    summary = fit.posterior.summary()
    noise = [label for label in summary.index if label.startswith("noise_weights")]
    scales = summary.loc[["sd(1|Subject)", *noise]]
    published = [1.847571, np.log(0.7813007), np.log(1.669823 / 0.7813007)]
    assert (abs(scales["median"] - published) < 0.5 * scales["sd"]).all()
