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


def test_a_very_tight_prior_holds_its_weight(table):
    given = {"noise_sd": 0.7, "group_sds": {"sd(1|g)": 1.5}, "prior_sd": 3}
    tight = truepost.fit(FORMULA, table, priors={"x": (2, 1e-9)}, **given)
    known = truepost.fit("I(y - twice) ~ z + (1 | g)", table, **given)
    assert_allclose(tight.posterior.mean, np.insert(known.posterior.mean, 1, 2))
    assert_allclose(tight.posterior.sd, np.insert(known.posterior.sd, 1, 1e-9))
    assert_allclose(tight.log_evidence, known.log_evidence)
