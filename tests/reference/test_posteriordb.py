"""Three models that are Gaussian nowhere, against Stan's reference draws."""

import json

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest

import truepost
from truepost.io.traces import read_trace

ORDERED = pm.distributions.transforms.ordered


def garch(y, sigma1, **_):
    mu, alpha0, alpha1 = pm.Flat("mu"), pm.HalfFlat("alpha0"), pm.Uniform("alpha1", 0, 1)
    beta1 = pm.Uniform("beta1", 0, 1 - alpha1)
    pm.Potential("flat on the triangle", pt.log1p(-alpha1))
    first = pt.as_tensor(np.float64(sigma1) ** 2)
    later = pytensor.scan(
        lambda shock, variance, a0, a1, b1: a0 + a1 * shock**2 + b1 * variance,
        sequences=y[:-1] - mu,
        outputs_info=first,
        non_sequences=[alpha0, alpha1, beta1],
        return_updates=False,
    )
    pm.Normal("y", mu, pt.sqrt(pt.concatenate([first[None], later])), observed=y)


def hidden_markov(y, **_):
    moves = pt.log(pt.stack([pm.Dirichlet(name, np.ones(2)) for name in ("theta1", "theta2")]))
    mu = pm.TruncatedNormal("mu", [3, 10], 1, lower=0, transform=ORDERED, initval=[3, 10])
    seen = pm.logp(pm.Normal.dist(mu, 1), y[:, None])
    forward = pytensor.scan(
        lambda now, before, moves: now + pt.logsumexp(before[:, None] + moves, axis=0),
        sequences=seen[1:],
        outputs_info=seen[0],
        non_sequences=moves,
        return_updates=False,
    )
    pm.Potential("y", pt.logsumexp(forward[-1]))


def mixture(y, **_):
    mu = pm.Normal("mu", 0, 2, shape=2, transform=ORDERED, initval=[-1, 1])
    sigma, theta = pm.HalfNormal("sigma", 2, shape=2), pm.Beta("theta", 5, 5)
    pm.NormalMixture("y", pt.stack([theta, 1 - theta]), mu, sigma=sigma, observed=y)


MODELS = {
    "garch-garch11": garch,
    "hmm_example-hmm_example": hidden_markov,
    "low_dim_gauss_mix-low_dim_gauss_mix": mixture,
}


@pytest.fixture(scope="module", params=MODELS)
def case(request, reference_data):
    folder = reference_data / "posteriordb-nongaussian" / request.param
    data = json.loads((folder / "data.json").read_text())
    with pm.Model() as model:
        MODELS[request.param](**{name: np.array(values) for name, values in data.items()})
    return folder, truepost.reference(model)


def test_means_and_sds_lie_within_four_combined_standard_errors(case):
    folder, found = case
    published, summary = json.loads((folder / "reference.json").read_text()), found.summary()
    kurtosis = pd.read_csv(folder / "draws.csv.gz").kurtosis() + 3
    of_mean = (1 / published["draws"] + found.standard_error**2) ** 0.5
    for name, stan in published["parameters"].items():
        stem, _, index = name.rstrip("]").partition("[")
        row = summary.loc[f"{stem}[{int(index) - 1}]" if index else name]
        assert abs(row["mean"] - stan["mean"]) < 4 * of_mean * stan["sd"], name
        assert abs(row["sd"] / stan["sd"] - 1) < 4 * of_mean * (kurtosis[name] - 1) ** 0.5 / 2, name


def test_stans_draws_agree_and_shifted_ones_do_not(case, tmp_path):
    folder, found = case
    verdict = truepost.check(read_trace([folder / "draws.csv.gz"]), found, false_alarm_rate=0.001)
    assert (verdict.status, verdict.basis) == ("agrees", "reference"), str(verdict)
    table = pd.read_csv(folder / "draws.csv.gz")
    column = next(name for name in table if name.startswith("mu"))
    table[column] += 0.15 * table[column].std()
    table.to_csv(tmp_path / "shifted.csv", index=False)
    verdict = truepost.check(read_trace([tmp_path / "shifted.csv"]), found, false_alarm_rate=0.001)
    assert verdict.status == "disagrees"
    assert verdict.findings[0].startswith("mu")
