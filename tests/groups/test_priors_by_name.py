"""Priors by name beside groups."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import truepost

pytestmark = pytest.mark.filterwarnings("ignore::truepost.FitWarning")
FORMULA = "y ~ x + z + (1 | g)"


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x, z, g = rng.normal(3, 1, 40), rng.normal(size=40), np.arange(40) % 8
    y = 2 * x + z + rng.normal(size=8)[g] + rng.normal(size=40)
    return pd.DataFrame({"x": x, "z": z, "g": g, "y": y, "twice": 2 * x})


@pytest.mark.parametrize("third", ["z", "twice"])
def test_given_the_scales_they_equal_the_dense_formulas(table, third):
    priors = {"Intercept": (1, 2), "x": (1.5, 0.1), third: (0, 3)}
    given = {"noise_sd": 0.7, "group_sds": {"sd(1|g)": 1.5}}
    fit = truepost.fit(f"y ~ x + {third} + (1 | g)", table, priors=priors, **given)
    phi, g, (m, s) = fit.rows.design, table["g"].to_numpy(), np.array([*priors.values()]).T
    marginal = phi * s**2 @ phi.T + 1.5**2 * (g == g[:, None]) + 0.7**2 * np.eye(40)
    gain = np.linalg.solve(marginal, phi * s**2).T
    assert_allclose(fit.posterior.mean, m + gain @ (table["y"] - phi @ m))
    assert_allclose(fit.posterior.covariance, (np.eye(3) - gain @ phi) * s**2, atol=1e-10)
    assert_allclose(
        fit.log_evidence, stats.multivariate_normal.logpdf(table["y"], phi @ m, marginal)
    )


def test_learned_scales_are_those_of_the_plain_model(table, tmp_path):
    priors = {"x": (1.5, 0.1), "z": "flat"}
    fit = truepost.fit(FORMULA, table, priors=priors)
    derived = truepost.derive(fit.to_pymc()).select(fit.posterior.labels)
    assert_allclose(fit.posterior.mean, derived.mean, rtol=1e-4)
    assert fit.sample(seed=1, chains=1, draws=20, tune=30)["posterior"].log_density_gap < 1e-8
    truepost.fit(FORMULA, table[:20], priors=priors).save(tmp_path)
    assert_allclose(truepost.load(tmp_path).update(table[20:]).posterior.mean, fit.posterior.mean)


def test_a_prior_too_tight_for_cross_products_is_refused(table):
    with pytest.raises(ValueError, match="prior for x is too tight"):
        truepost.fit(FORMULA, table, priors={"x": (2, 1e-9)})
