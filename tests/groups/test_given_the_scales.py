"""With every sd held, the model is one Gaussian, which can be worked on paper or by lme4."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import truepost


def test_draws_are_joint_over_the_rows(crossed):
    held = {"sd(1|a)": 0.8, "sd(x|a)": 0.3, "corr(1,x|a)": -0.7, "sd(1|b)": 1.2}
    fit = truepost.fit("y ~ x + (x | a) + (1 | b)", crossed, noise_sd=0.9, group_sds=held)
    at = fit.predict({"a": [0, 6, 9, 9, 8, 6], "b": list("pqpnnq"), "x": [1, 4, 2, 5, -1, 0]})
    root, draws = at.epistemic_root(), at.draws(count := 20_000, seed=0)
    variances = np.diag(covariance := root @ root.T + 0.81 * np.eye(len(at)))
    errors = np.sqrt((np.outer(variances, variances) + covariance**2) / count)
    assert np.abs((draws.mean(axis=0) - at.mean) / np.sqrt(variances / count)).max() < 5
    assert np.abs((np.cov(draws.T) - covariance) / errors).max() < 5
    assert np.abs((np.cov(draws.T) - np.diag(variances)) / errors).max() > 5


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


def test_a_huge_sd_for_the_largest_grouping_gives_each_group_a_free_intercept(crossed):
    given = {"noise_sd": 1, "prior_precision": 0}
    free = truepost.fit("y ~ x + C(a)", crossed, **given).predict(crossed)
    huge = truepost.fit("y ~ x + (1 | a)", crossed, group_sds={"sd(1|a)": 1e9}, **given)
    assert_allclose(huge.predict(crossed).mean, free.mean)
    assert_allclose(huge.predict(crossed).variance, free.variance)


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
