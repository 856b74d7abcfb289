"""With every sd held, the model is one Gaussian, which the rows' covariance gives too."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from truepost.analytic.groups import equations, prediction

import truepost
from tests.groups import dense

MEAN, COVARIANCE = np.array([0.5, -1.0]), np.array([[4.0, 1.0], [1.0, 2.0]])
MODELS = {
    "(1 | a)": ({"a": ["1"]}, {"sd(1|a)": 0.8}),
    "(0 + x | a)": ({"a": ["x"]}, {"sd(x|a)": 0.3}),
    "(x || a)": ({"a": ["1", "x"]}, {"sd(1|a)": 0.8, "sd(x|a)": 0.3}),
    "(x | a)": ({"a": ["1", "x"]}, {"sd(1|a)": 0.0, "sd(x|a)": 0.3}),
    "(1 | b/a)": ({"b": ["1"], "b:a": ["1"]}, {"sd(1|b)": 1.2, "sd(1|b:a)": 0.5}),
    "(z | b) + (0 + z | a) + (x | a) + (1 | a:b)": (
        {"b": ["1", "z"], "a": ["1", "x", "z"], "a:b": ["1"]},
        {"sd(1|b)": 1.1, "sd(z|b)": 0.4, "corr(1,z|b)": 0.6, "sd(1|a:b)": 0.2}
        | {"sd(1|a)": 0.8, "sd(x|a)": 0.3, "sd(z|a)": 0.5, "corr(1,x|a)": -0.7},
    ),
    "(x + z | a) + (z || b)": (
        {"a": ["1", "x", "z"], "b": ["1", "z"]},
        {"sd(1|a)": 0.8, "sd(x|a)": 0.3, "sd(z|a)": 0.5, "sd(1|b)": 1.0, "sd(z|b)": 0.7}
        | {"corr(1,x|a)": -0.5, "corr(1,z|a)": 0.2, "corr(x,z|a)": 0.4},
    ),
}
NEW = pd.DataFrame(
    {
        "a": [0, 6, 9, 9, 8, 6],
        "b": list("pqpnnq"),
        "x": [1.0, 4.0, 2.0, 5.0, -1.0, 0.0],
        "z": [0.5, -1.0, 2.0, 0.0, 1.0, 1.0],
    }
)


def fitted(terms, frame):
    prior = {"prior_mean": MEAN, "prior_covariance": COVARIANCE}
    held = {"noise_sd": 0.9, "group_sds": MODELS[terms][1]}
    return truepost.fit(f"y ~ x + {terms}", frame, weights="w", **prior, **held)


def expected(terms, frame, new):
    return dense.condition(frame, new, *MODELS[terms], MEAN, COVARIANCE, 0.81 / frame["w"])


@pytest.mark.parametrize("pooled", [True, False])
@pytest.mark.parametrize("terms", MODELS)
def test_evidence_and_predictions_are_the_dense_ones(terms, pooled, crossed, monkeypatch):
    if not pooled:
        monkeypatch.setattr(equations, "_MOST_POOLED", 0)
        monkeypatch.setattr(prediction, "_PAGE", 4)
    fit, (evidence, mean, covariance) = fitted(terms, crossed), expected(terms, crossed, NEW)
    at = fit.predict(NEW)
    assert fit.posterior.method == "closed form"
    assert fit.log_evidence == pytest.approx(evidence, abs=1e-9)
    assert_allclose(at.mean, mean, 1e-9)
    assert_allclose(at.epistemic_variance, np.diag(covariance), 1e-9)
    assert_allclose(
        at.interval(0.9)[1], mean + 1.6448536 * np.sqrt(np.diag(covariance) + 0.81), 1e-6
    )


@pytest.mark.parametrize("terms", MODELS)
def test_draws_are_joint_over_the_rows(terms, crossed):
    _, mean, covariance = expected(terms, crossed, NEW)
    draws, count = fitted(terms, crossed).predict(NEW).draws(20_000, seed=0), 20_000
    covariance += 0.81 * np.eye(len(NEW))
    variances = np.diag(covariance)
    errors = np.sqrt((np.outer(variances, variances) + covariance**2) / count)
    assert np.abs((draws.mean(axis=0) - mean) / np.sqrt(variances / count)).max() < 5
    assert np.abs((np.cov(draws.T) - covariance) / errors).max() < 5
    assert np.abs((np.cov(draws.T) - np.diag(variances)) / errors).max() > 5


def test_leave_one_out_is_a_fit_without_the_row(crossed):
    terms = "(x + z | a) + (z || b)"
    found = fitted(terms, crossed).leave_one_out["y"].log_densities
    whole = expected(terms, crossed, NEW)[0]
    each = [whole - expected(terms, crossed.drop(i), NEW)[0] for i in range(5)]
    assert_allclose(found[:5], each, 1e-8)


def test_known_and_new_groups_on_paper(six_rows):
    held = {"prior_precision": 0, "noise_sd": 1, "group_sds": {"sd(1|g)": 1}}
    fit = truepost.fit("y ~ 1 + (1 | g)", six_rows, **held)
    at = fit.predict({"g": ["lo", "new1", "new1", "new2"]})
    assert_allclose(at.mean, [20 / 9, 14 / 3, 14 / 3, 14 / 3])
    assert_allclose(at.epistemic_variance, [7 / 18, 3 / 2, 3 / 2, 3 / 2])
    assert at.new_group.tolist() == [False, True, True, True]
    covariance = np.cov(at.draws(40_000, seed=0, noise=False).T)
    assert_allclose(covariance[1, 2:], [3 / 2, 1 / 2], atol=5 * 1.5 * np.sqrt(2 / 40_000))

    effects = fit.group_effects("g")
    assert effects.columns.tolist() == ["level", "term", "mean", "sd", "lower", "upper"]
    assert effects["level"].tolist() == ["hi", "lo", "mid"]
    # Each is 2/3 of its group's distance from the mean, whose variance of 1/2 it shares.
    assert_allclose(effects["mean"], 2 / 3 * (np.array([9, 1, 4]) - 14 / 3))
    assert_allclose(effects["sd"] ** 2, 1 / 3 + 4 / 9 / 2)


def test_a_fit_without_groups_has_joint_draws_too(three_rows):
    at = truepost.fit("y ~ x", three_rows, prior_precision=1, noise_sd=1).predict({"x": [0, 3]})
    expected = [[1 / 4, 1 / 4], [1 / 4, 1 / 4 + 3]]
    found = np.cov(at.draws(40_000, seed=0, noise=False).T)
    errors = np.sqrt((np.outer(*[np.diag(expected)] * 2) + np.square(expected)) / 40_000)
    assert np.abs((found - expected) / errors).max() < 5
    assert not at.new_group.any()


def test_a_large_offset_in_the_response_costs_no_digits(crossed):
    held = {"noise_sd": 1, "group_sds": {"sd(1|a)": 0.8}, "prior_sd": 1e15}
    near, far = (
        truepost.fit("y ~ x + (1 | a)", crossed.assign(y=crossed["y"] + offset), **held)
        for offset in (0, 1e8)
    )
    assert far.log_evidence == pytest.approx(near.log_evidence, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "formula", "noise_sd", "sds", "weights", "errors"),
    [
        (
            "sleepstudy",
            "Reaction ~ Days + (Days | Subject)",
            25.59180,
            {
                "sd(1|Subject)": 24.74066,
                "sd(Days|Subject)": 5.92214,
                "corr(1,Days|Subject)": 0.0656,
            },
            [251.4051, 10.4673],
            [6.8246, 1.5458],
        ),
        (
            "sleepstudy",
            "Reaction ~ Days + (Days || Subject)",
            25.56528,
            {"sd(1|Subject)": 25.05133, "sd(Days|Subject)": 5.98819},
            [251.4051, 10.4673],
            [6.8854, 1.5596],
        ),
        (
            "Penicillin",
            "diameter ~ (1 | plate) + (1 | sample)",
            0.549923,
            {"sd(1|plate)": 0.846703, "sd(1|sample)": 1.931614},
            [22.97222],
            [0.80860],
        ),
        (
            "Pastes",
            "strength ~ (1 | batch/cask)",
            0.823408,
            {"sd(1|batch)": 1.287366, "sd(1|batch:cask)": 2.904077},
            [60.05333],
            [0.67687],
        ),
        ("Dyestuff2", "Yield ~ (1 | Batch)", 3.71568, {"sd(1|Batch)": 0}, [5.66560], [0.67839]),
        (
            "InstEval",
            "y ~ service + (1|s) + (1|d) + (1|dept)",
            1.17750,
            {"sd(1|s)": 0.32557, "sd(1|d)": 0.51500, "sd(1|dept)": 0.08313},
            [-0.0926],
            [0.0134],
        ),
    ],
)
def test_at_its_sds_the_weights_are_those_of_lme4(
    name, formula, noise_sd, sds, weights, errors, lme4_table
):
    held = {"prior_precision": 0, "noise_sd": noise_sd, "group_sds": sds}
    posterior = truepost.fit(formula, lme4_table(name), **held).posterior
    assert_allclose(posterior.mean[-len(weights) :], weights, rtol=0, atol=5e-5)
    assert_allclose(posterior.sd[-len(weights) :], errors, rtol=0, atol=5e-5)
