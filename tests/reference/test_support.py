"""Draws that the model does not allow are an error, on every basis."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import truepost

SHAPE = (4, 500)


@pytest.mark.parametrize("size", [4, 60])
def test_shares_must_add_up_to_one(size):
    with pm.Model() as model:
        pm.Dirichlet("p", np.full(size, 3.0))
    unscaled = np.random.default_rng(0).gamma(3, size=(*SHAPE, size))
    with pytest.raises(ValueError, match="draws of p lie outside its support"):
        truepost.check({"p": unscaled}, model)


@pytest.mark.parametrize("others", [0, 60], ids=["exact", "score"])
def test_a_zero_sum_normal_must_add_up_to_zero_but_for_rounding(others):
    with pm.Model() as model:
        pm.ZeroSumNormal("z", shape=60)
        if others:
            pm.Logistic("x", shape=others)
    rng = np.random.default_rng(0)
    z, rest = rng.normal(size=(*SHAPE, 60)), {"x": rng.logistic(size=(*SHAPE, others))}
    with pytest.raises(ValueError, match="draws of z lie outside its support"):
        truepost.check({"z": z} | rest, model)
    rounded = (z - z.mean(axis=-1, keepdims=True)).round(5)
    verdict = truepost.check({"z": rounded} | rest, model, false_alarm_rate=1e-5)
    assert verdict.status != "disagrees"


@pytest.mark.parametrize("size", [1, 2, 4])
def test_one_negative_sd_is_found_among_draws_of_some_elements(size):
    with pm.Model() as model:
        pm.HalfNormal("sd", shape=size)
    sds = np.abs(np.random.default_rng(0).normal(size=SHAPE))
    sds[0, 0] = -0.01
    with pytest.raises(ValueError, match="1 of the 2,000 draws of sd lie outside"):
        truepost.check({"sd[0]": sds}, truepost.reference(model))
    with pytest.raises(ValueError, match="outside its support"):
        truepost.check({"sd": sds}, {"sd": stats.halfnorm()})


@pytest.mark.parametrize("names", [["sd"], ["sd", "w"]])
def test_one_draw_that_a_potential_forbids_is_found(names):
    with pm.Model() as model:
        sd = pm.HalfNormal("sd")
        pm.Normal("w", 0, sd)
        pm.Potential("bound", pm.math.switch(sd < 8, 0, -np.inf))
    exact = truepost.derive(model)
    draws = exact.draws(SHAPE, seed=0)
    draws["sd"][0, 0] = 9
    with pytest.raises(ValueError, match="impossible"):
        truepost.check({name: draws[name] for name in names}, exact)
