"""Twelve posteriors from posteriordb (Magnusson et al.), whose reference draws are Stan's."""

import json

import numpy as np
import pymc as pm
import pytest

import truepost
from truepost.io.traces import read_trace


def regression(y, *columns, sigma=lambda: pm.HalfFlat("sigma")):
    design = np.column_stack([np.ones(len(y)), *columns])
    pm.Normal("y", design @ pm.Flat("beta", shape=design.shape[1]), sigma(), observed=y)


def half_cauchy():
    return pm.HalfCauchy("sigma", 2.5)


def autoregression(y, K, **_):
    lags = np.column_stack([y[K - k : -k] for k in range(1, K + 1)])
    mean = pm.Normal("alpha", 0, 10) + lags @ pm.Normal("beta", 0, 10, shape=int(K))
    pm.Normal("y", mean, half_cauchy(), observed=y[K:])


def diamonds(X, Y, **_):
    centred = X[:, 1:] - X[:, 1:].mean(axis=0)
    mean = pm.StudentT("Intercept", nu=3, mu=8, sigma=10) + centred @ pm.Normal("b", shape=24)
    pm.Normal("y", mean, pm.HalfStudentT("sigma", nu=3, sigma=10), observed=Y)


def eight_schools(y, sigma, **_):
    theta = pm.Normal("mu", 0, 5) + pm.HalfCauchy("tau", 5) * pm.Normal("z", shape=8)
    pm.Normal("y", pm.Deterministic("theta", theta), sigma, observed=y)


def kilpisjarvi(x, y, pmualpha, psalpha, pmubeta, psbeta, **_):
    mean = pm.Normal("alpha", pmualpha, psalpha) + pm.Normal("beta", pmubeta, psbeta) * x
    pm.Normal("y", mean, pm.HalfFlat("sigma"), observed=y)


def mesquite(weight, group, **sizes):
    names = ("diam1", "diam2", "canopy_height", "total_height", "density")
    regression(np.log(weight), *(np.log(sizes[name]) for name in names), group)


def election(partyid7, real_ideo, race_adj, age_discrete, educ1, gender, income, **_):
    ages = (age_discrete == age for age in (2, 3, 4))
    regression(partyid7, real_ideo, race_adj, *ages, educ1, gender, income)


def simulated(X, y, **_):
    pm.Normal("y", X @ pm.Normal("beta", 0, 10, shape=5), pm.HalfNormal("sigma", 10), observed=y)


MODELS = {
    "arK-arK": autoregression,
    "diamonds-diamonds": diamonds,
    "earnings-earn_height": lambda earn, height, **_: regression(earn, height),
    "earnings-logearn_interaction": lambda earn, height, male, **_: regression(
        np.log(earn), height, male, height * male
    ),
    "eight_schools-eight_schools_noncentered": eight_schools,
    "kidiq-kidscore_interaction": lambda kid_score, mom_hs, mom_iq, **_: regression(
        kid_score, mom_hs, mom_iq, mom_hs * mom_iq, sigma=half_cauchy
    ),
    "kidiq-kidscore_momiq": lambda kid_score, mom_iq, **_: regression(
        kid_score, mom_iq, sigma=half_cauchy
    ),
    "kilpisjarvi_mod-kilpisjarvi": kilpisjarvi,
    "mesquite-logmesquite": mesquite,
    "nes2000-nes": election,
    "sblrc-blr": simulated,
    "sblri-blr": simulated,
}


@pytest.fixture(scope="module", params=MODELS)
def case(request, reference_data):
    folder = reference_data / "posteriordb" / request.param
    data = json.loads((folder / "data.json").read_text())
    with pm.Model() as model:
        MODELS[request.param](**{name: np.array(values) for name, values in data.items()})
    return folder, truepost.derive(model)


def test_means_and_sds_lie_within_four_standard_errors_of_the_reference(case):
    folder, exact = case
    summary = exact.summary()
    for name, reference in json.loads((folder / "reference.json").read_text())[
        "parameters"
    ].items():
        stem, _, index = name.rstrip("]").partition("[")
        row = summary.loc[f"{stem}[{int(index) - 1}]" if index else name]
        for moment in ("mean", "sd"):
            assert abs(row[moment] - reference[moment]) < 4 * reference[f"mcse_{moment}"], name


def test_stans_reference_draws_agree(case):
    folder, exact = case
    verdict = truepost.check(read_trace([folder / "draws.csv.gz"]), exact, false_alarm_rate=0.001)
    assert verdict.status == "agrees", str(verdict)
    assert verdict.smallest_shift < 0.11
