import numpy as np
import pymc as pm
import pytest
import xarray as xr

import truepost
from truepost.mcmc.nuts import Run
from truepost.studies.classify.networks import Joint, Logistic, TanhNetwork, logits
from truepost.studies.classify.sampling import Mixing, judge_mixing, sample
from truepost.studies.classify.simulated import span

NO_DIVERGENCES = xr.DataTree.from_dict({"sample_stats": xr.Dataset({"diverging": False})})


def test_nuts_agrees_with_the_derived_posterior_and_not_with_another_priors():
    x, y = span(15, np.random.default_rng(0))
    trace = sample(Joint(Logistic(1), x, y, 1.0), Run(seed=0, draws=600, tune=150))

    def verdict(alpha):
        with pm.Model() as model:
            w = pm.Normal("w", tau=alpha, shape=2)
            pm.Bernoulli("y", logit_p=w[0] + w[1] * x[:, 0], observed=y)
        return truepost.check(trace, truepost.derive(model), false_alarm_rate=1e-3).status

    assert verdict(1.0) != "disagrees"
    assert verdict(2.0) == "disagrees"


def test_chains_in_mirror_modes_have_mixed_on_predictions_but_not_on_weights():
    weights = np.random.default_rng(0).normal([1, 0.5, 2, 0], 0.1, (4, 500, 4))
    weights[:2, :, :3] *= -1
    network, x = TanhNetwork(1, 1), np.array([[-1.0], [2.0]])
    assert not Mixing.of(weights, NO_DIVERGENCES).mixed
    assert Mixing.of(logits(network, weights, x), NO_DIVERGENCES).mixed
    weights[0, :, 3] += 0.3
    assert not Mixing.of(logits(network, weights, x), NO_DIVERGENCES).mixed


@pytest.mark.parametrize(
    "bad", [Mixing(1.02, 900, 0), Mixing(1.0, 399, 0), Mixing(1.0, 900, 1), Mixing(np.nan, 900, 0)]
)
def test_one_bad_run_is_reported(bad):
    good = Mixing(1.005, 900, 0)
    assert "has mixed on the predictions in all of 2 runs" in judge_mixing([good, good])
    assert "NOT mixed on the predictions in 1 of 2 runs" in judge_mixing([good, bad])
