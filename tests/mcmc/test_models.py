"""The plain PyMC model's density, without sampling."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import truepost
from tests import textbook
from truepost.mcmc import plain

FRAME = textbook.random_table(0, 12, 3)[0].assign(k=2.0, precision=np.linspace(0.5, 4, 12))
GAUSSIAN = {"prior_mean": [1, -1], "prior_covariance": [[2, 0.5], [0.5, 1]]}
CASES = [
    ("y ~ x0 + rbf(x1, 4) + k", {"weights": "precision"}),
    ("y ~ 0 + x0 + x1", {"noise_sd": 0.7}),
    ("y ~ 1", {}),
    ("y ~ x1 + gp(x0, centres=4)", {}),
    ("y ~ rbf(x0, 20)", {}),
    ("y + x2 ~ x0 + x1", {"weights": "precision"}),
    ("y ~ x0 + x1", {"prior_precision": 0}),
    ("y ~ poly(x0, 4, raw=True)", {"prior_precision": 2, "noise_sd": 0.7}),
    ("y ~ x0", GAUSSIAN),
    ("y + x2 ~ x0", GAUSSIAN),
]


@pytest.mark.parametrize(
    ("formula", "options"),
    CASES + [(CASES[k][0], CASES[k][1] | {"noise": "x2"}) for k in (0, 2, 3, 6, 8)],
)
def test_the_plain_model_is_the_evidence_times_the_exact_posterior(formula, options):
    fit = truepost.fit(formula, FRAME, **options)
    draws = fit.posterior.draws(4, seed=0)
    exact = textbook.joint_log_density(fit, draws)
    assert np.ptp(plain.log_densities(fit.model, fit.rows, draws) - exact) < 1e-8


def test_the_plain_model_has_named_dimensions_and_the_lectures_density(three_rows):
    fit = truepost.fit("y ~ x", three_rows, prior_precision=4, noise_sd=3)
    model = fit.update(three_rows[:0]).to_pymc(three_rows)
    assert model.named_vars_to_dims["w"] == ("feature",)
    assert model.coords["feature"] == ("Intercept", "x")
    expected = stats.norm.logpdf([1, 2], 0, 0.5).sum() + stats.norm.logpdf([1, 0, 2], 0, 3).sum()
    assert_allclose(model.compile_logp(mode="FAST_COMPILE")({"w": np.array([1.0, 2])}), expected)
