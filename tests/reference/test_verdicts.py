"""The check of a model, on each basis. Right draws come from NumPy where they can."""

import json

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest

import truepost
from truepost.testing import assert_agrees

pytestmark = pytest.mark.usefixtures("rare_false_alarms")
SHAPE = (4, 2000)


def gammas(size):
    """Counts of 3 under Gamma(2, 1) priors give Gamma(5, 2) posteriors."""
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 2, 1, shape=size), observed=np.full(size, 3))
    return model, np.random.default_rng(0).gamma(5, 1 / 2, (*SHAPE, size))


def faults(rates):
    logs = np.log(rates)
    mean, sd = logs.mean(axis=(0, 1)), logs.std(axis=(0, 1))
    yield np.exp(logs + 0.15 * sd * (np.arange(len(sd)) == 2))
    for ratio in (1.12, 0.88):
        yield np.exp(mean + (logs - mean) * ratio**0.5)


@pytest.fixture(scope="module")
def few():
    model, rates = gammas(6)
    return model, rates, truepost.reference(model)


@pytest.fixture(scope="module")
def many():
    return gammas(60)


def test_a_model_within_reach_of_derive_is_judged_exactly():
    model, rates = gammas(1)
    verdict = truepost.check({"rate": rates}, model)
    assert (verdict.status, verdict.basis, verdict.reference_error) == ("agrees", "exact", None)


def test_right_draws_agree_with_a_reference_that_is_never_called_exact(few):
    model, rates, reference = few
    verdict = assert_agrees({"rate": rates}, model)
    assert (verdict.basis, verdict.reference_error) == ("reference", reference.standard_error)
    assert "found 1 mode from 64 starts" in str(verdict)
    assert "exact" not in json.dumps(verdict.to_json())


def test_small_faults_disagree_with_a_reference(few):
    _, rates, reference = few
    verdicts = [truepost.check({"rate": wrong}, reference) for wrong in faults(rates)]
    assert [verdict.status for verdict in verdicts] == ["disagrees"] * 3
    assert verdicts[0].findings[0].startswith("rate[2]")
    assert "exact" not in "".join(map(str, verdicts))


def test_wrong_dependence_under_right_marginals_disagrees(few):
    _, rates, reference = few
    tied = rates.copy()
    order = np.argsort(np.log(rates[..., 0]) + 4 * np.log(rates[..., 1]), axis=1).argsort(axis=1)
    tied[..., 1] = np.take_along_axis(np.sort(rates[..., 1], axis=1), order, axis=1)
    verdict = truepost.check({"rate": tied}, reference)
    assert verdict.status == "disagrees"
    assert "rate[0]" in str(verdict)


def test_the_references_own_error_enters_the_tests(few):
    """Against 400,000 draws, it would be mistaken for theirs."""
    _, _, reference = few
    long = np.random.default_rng(1).gamma(5, 1 / 2, (4, 100_000))
    verdict = truepost.check({"rate[0]": long}, reference)
    assert verdict.status == "agrees"
    assert verdict.smallest_shift > 5 * reference.standard_error


@pytest.mark.parametrize(("share", "status"), [(0.3, "disagrees"), (0.0005, "inconclusive")])
def test_chains_that_stay_in_one_of_two_modes_never_agree(share, status):
    with pm.Model() as model:
        x = pm.Flat("x", shape=4)
        near, far = (pm.logp(pm.Normal.dist(at), x).sum() for at in (0, 6))
        pm.Potential("modes", pt.logaddexp(np.log1p(-share) + near, np.log(share) + far))
    reference, rng = truepost.reference(model), np.random.default_rng(0)
    stuck = rng.normal(size=(*SHAPE, 4))
    verdict = truepost.check({"x": stuck}, reference)
    assert verdict.status in (status, "disagrees")
    assert "found 2 modes" in str(verdict)
    both = stuck + 6 * (
        np.arange(8000) == 77 if share < 0.01 else rng.random(8000) < share
    ).reshape(*SHAPE, 1)
    assert truepost.check({"x": both}, reference).status == "agrees"


def test_without_a_reference_right_draws_are_only_consistent(many):
    model, rates = many
    verdict = assert_agrees({"rate": rates}, model, accept_consistent=True)
    assert (verdict.status, verdict.basis, verdict.exit_status) == ("consistent", "score", 4)
    assert "cannot see a mode" in str(verdict)
    with pytest.raises(AssertionError, match="accept_consistent"):
        assert_agrees({"rate": rates}, model)


def test_small_faults_disagree_with_the_score(many):
    model, rates = many
    verdicts = [truepost.check({"rate": wrong}, model) for wrong in faults(rates)]
    assert [verdict.status for verdict in verdicts] == ["disagrees"] * 3
    leading = [verdict.findings[0] for verdict in verdicts]
    assert leading[0].startswith("rate[2]: the draws lie too high")
    assert "too spread out" in leading[1]
    assert "too bunched" in leading[2]


def test_the_score_needs_every_free_variable_within_its_support(many):
    model, rates = many
    with pytest.raises(truepost.UnsupportedModel, match=r"No verdict .* lack rate"):
        truepost.check({"rate[0]": rates[..., 0]}, model)
    with pytest.raises(ValueError, match="rate lie outside its support"):
        truepost.check({"rate": np.log(rates)}, model)


@pytest.mark.parametrize("fault", ["jump", "edge", "no transform", "discrete", "improper", "kink"])
def test_the_score_gives_no_verdict_where_its_identities_fail(fault):
    rng = np.random.default_rng(0)
    draws = {"x": rng.logistic(size=(*SHAPE, 60)), "a": abs(rng.normal(size=SHAPE))}
    with pm.Model() as model:
        x = pm.Logistic("x", shape=60)
        if fault == "no transform":
            pm.HalfNormal("a", default_transform=None)
        elif fault == "discrete":
            pm.Poisson("a", 3)
        elif fault == "improper":
            pm.Flat("a")
        elif fault == "kink":
            pm.Laplace("a", 0, 1)
        else:
            a = pm.Normal("a")
            pm.Potential(
                "step", pt.switch(a > 0, 0, -np.inf) if fault == "edge" else 0.2 * (x[7] > 1)
            )
    if fault == "kink":  # That is no fault.
        draws["a"] = rng.laplace(size=SHAPE)
        assert truepost.check(draws, model).status == "consistent"
        return
    cause = fault if fault in ("discrete", "improper") else "jump or a hard edge"
    with pytest.raises(truepost.UnsupportedModel, match=cause):
        truepost.check(draws, model)


@pytest.mark.parametrize(
    ("family", "formula", "basis"),
    [
        ("gaussian", "y ~ x + g", "exact"),
        ("bernoulli", "hit ~ x + g", "reference"),
        pytest.param("poisson", "count ~ x + (1 | g)", "reference", marks=pytest.mark.long),
        pytest.param("t", "y ~ x", "reference", marks=pytest.mark.long),
    ],
)
def test_a_default_bambi_fit_agrees(family, formula, basis):
    import bambi

    rng = np.random.default_rng(0)
    x, g = rng.normal(size=90), np.arange(90) % (10 if "|" in formula else 3)
    frame = pd.DataFrame({"x": x + 5, "g": [f"g{i}" for i in g], "y": x + rng.normal(size=90)})
    frame = frame.assign(hit=(frame["y"] > 0) * 1, count=rng.poisson(np.exp(x / 2 + np.sin(g) / 2)))
    model = bambi.Model(formula, frame, family=family)
    options = {"inference_method": "nutpie", "target_accept": 0.95, "progressbar": False}
    trace = model.fit(3000, chains=4, cores=1, random_seed=0, **options)
    verdict = truepost.check(trace, model)
    assert (verdict.status, verdict.basis) == ("agrees", basis), str(verdict)
    if family == "gaussian":
        with pytest.raises(ValueError, match="against the Bambi model itself"):
            truepost.check(trace, model.backend.model)
        model.predict(trace, data=frame.assign(x=frame["x"] + 3))
        assert truepost.check(trace, model).status == "agrees"
