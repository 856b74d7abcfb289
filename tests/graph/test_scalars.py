"""Variables that are integrated numerically, against SciPy."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import truepost
from truepost import derive

pytestmark = pytest.mark.usefixtures("rare_false_alarms")


def test_the_coin_toss_is_a_beta():
    with pm.Model() as model:
        p = pm.Beta("p", 2, 2)
        pm.Deterministic("tails", 1 - p)
        pm.Binomial("heads", 10, p, observed=7)
    exact = derive(model)
    for name, known in {"p": stats.beta(9, 5), "tails": stats.beta(5, 9)}.items():
        expected = [known.mean(), known.std(), *known.ppf([0.05, 0.5, 0.95])]
        assert_allclose(exact.summary().loc[name], expected, rtol=1e-7)
    assert_allclose(exact.log_evidence, stats.betabinom.logpmf(7, 10, 2, 2), atol=1e-6)
    for known, status in ((stats.beta(9, 5), "agrees"), (stats.beta(8, 4), "disagrees")):
        p = known.rvs((4, 1000), random_state=0)
        for draws in ({"p": p}, {"tails": 1 - p}, {"p": p, "tails": 1 - p}):
            assert truepost.check(draws, exact).status == status


def test_a_logistic_regression_matches_a_plain_grid():
    x, y = np.linspace(0, 4, 12), np.array([0, 0, 0, 1, 0, 0, 1, 1, 0, 1, 1, 1])
    with pm.Model() as model:
        b = pm.Normal("b", 0, 2, shape=2)
        pm.Bernoulli("y", logit_p=b[0] + b[1] * x, observed=y)
    grid = np.stack(np.meshgrid(*[np.linspace(-12, 12, 301)] * 2)).reshape(2, -1).T
    likelihood = special.expit((grid[:, :1] + grid[:, 1:] * x) * (2 * y - 1)).prod(axis=1)
    mass = likelihood * stats.norm.pdf(grid, 0, 2).prod(axis=1) * 0.08**2
    exact = derive(model)
    assert_allclose(exact.summary()["mean"], mass @ grid / mass.sum(), rtol=1e-6)
    assert_allclose(exact.log_evidence, np.log(mass.sum()), atol=1e-6)
    draws = exact.draws((4, 1000), seed=0)
    assert truepost.check(draws, exact).status == "agrees"
    draws["b"][..., 0] = draws["b"][::-1, :, 0]
    assert truepost.check(draws, exact).status == "disagrees"


def normal(**options):
    return pm.Normal("w", 0, 1, **options)


def with_potential():
    w = normal()
    pm.Potential("tilt", -(w**4))
    return w


PRIOR = stats.norm.pdf
# What makes the mean of y from w, the same in NumPy, and the prior's density.
DISGUISES = {
    "clip": (lambda: pt.clip(normal(), -5, 5), lambda w: np.clip(w, -5, 5), PRIOR),
    "switch": (lambda: pt.switch((w := normal()) > 6, 6, w), lambda w: np.minimum(w, 6), PRIOR),
    "product": (lambda: (w := normal()) * w, np.square, PRIOR),
    "division": (lambda: 80 / (normal() + 20), lambda w: 80 / (w + 20), PRIOR),
    "potential": (with_potential, None, lambda w: PRIOR(w) * np.exp(-(w**4))),
    "interval": (
        lambda: normal(transform=pm.distributions.transforms.Interval(-1, 2)),
        None,
        lambda w: PRIOR(w) * (w > -1) * (w < 2),
    ),
    "log": (
        lambda: -normal(transform=pm.distributions.transforms.log),
        np.negative,
        lambda w: PRIOR(w) * (w > 0),
    ),
    "truncated": (
        lambda: pm.Truncated("w", pm.Logistic.dist(), upper=2),
        None,
        lambda w: stats.logistic.pdf(w) * (w < 2),
    ),
    "no transform": (
        lambda: -pm.HalfNormal("w", default_transform=None),
        np.negative,
        lambda w: PRIOR(w) * (w > 0),
    ),
    "laplace": (lambda: pm.Laplace("w", 6, 1), None, lambda w: stats.laplace.pdf(w, 6)),
    "custom": (
        lambda: pm.CustomDist("w", logp=lambda w: -(w**4)),
        None,
        lambda w: np.exp(-(w**4)),
    ),
}


@pytest.mark.parametrize("name", DISGUISES)
def test_what_only_looks_gaussian_is_integrated_within_its_error_estimate(name):
    build, mean, prior = DISGUISES[name]
    with pm.Model() as model:
        pm.Normal("y", build(), 1, observed=[7.9, 8.1, 8.0])
    w = (np.arange(-200_000, 240_000) + 0.5) / 20_000
    mass = prior(w) * np.exp(-1.5 * ((mean(w) if mean else w) - 8) ** 2)
    expected = mass @ w / mass.sum()
    sd = np.sqrt(mass @ (w - expected) ** 2 / mass.sum())
    exact = derive(model)
    assert exact.scales.names == ("w",)
    assert_allclose(
        exact.scale_moments("w"), [expected, sd], atol=sd * (1e-6 + 3 * exact.scales.error)
    )
    assert (exact.log_evidence is None) == (name in {"potential", "interval", "log", "custom"})


def test_a_normal_that_enters_a_scalars_prior_or_a_censored_likelihood_is_integrated():
    with pm.Model() as model:
        w = normal()
        pm.Censored("y", pm.Normal.dist(w, 1), upper=0, observed=0.0)
    assert_allclose(derive(model).scale_moments("w")[0], 1 / np.sqrt(np.pi), rtol=1e-7)
    with pm.Model() as model:
        pm.Normal("y", pt.log(pm.LogNormal("s", normal(), 1)), 1, observed=3.0)
    assert_allclose(derive(model).scale_moments("w"), [1, np.sqrt(2 / 3)], rtol=1e-6)


def test_of_two_normals_that_multiply_the_smaller_is_integrated():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("z", shape=5) * normal(), 1, observed=np.arange(5.0))
    exact = derive(model)
    assert exact.scales.names == ("w",)
    assert_allclose(exact.summary()["mean"], 0, atol=1e-7)  # Both signs of w count.


def test_narrow_modes_far_apart_all_count():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("w", 0.5, 2) ** 2, 0.05, observed=9.0)
    odds = stats.norm.pdf(3, 0.5, 2) / stats.norm.pdf(-3, 0.5, 2)
    assert_allclose(derive(model).scales.cdf("w", 0.0), 1 / (1 + odds), rtol=1e-4)


def test_moments_that_do_not_exist_are_shown_as_such():
    with pm.Model() as model:
        pm.Normal("x", 0, pm.HalfCauchy("tau", 1))
    summary = derive(model).summary()
    assert summary.loc["tau", ["mean", "sd"]].tolist() == [np.inf, np.inf]
    assert np.isnan(summary.loc["x", "mean"])
    assert summary.loc["x", "sd"] == np.inf
    assert_allclose(summary.loc["tau", "median"], 1, rtol=1e-6)


def test_a_deterministic_that_is_not_affine_is_left_out_with_the_reason():
    with pm.Model() as model:
        pm.Deterministic("rate", pt.exp(normal()))
    exact = derive(model)
    assert exact.labels == ("w",)
    assert "exp" in exact.omitted["rate"]
    with pytest.raises(ValueError, match=r"rate.* w enters it through exp"):
        truepost.check({"rate": np.ones((4, 100))}, exact)
