import json

import mpmath
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import truepost


@pytest.mark.parametrize("degree", [7, 10])
def test_a_raw_polynomial_whose_columns_span_17_orders_keeps_its_digits(mcycle, degree):
    fit = truepost.fit(f"accel ~ poly(times, {degree}, raw=True)", mcycle, prior_sd=1, noise_sd=20)
    with mpmath.workdps(80):
        design, y = mpmath.matrix(fit.rows.design), mpmath.matrix(fit.rows.response)
        covariance = (mpmath.eye(degree + 1) + design.T * design / 400) ** -1
        mean = np.array(covariance * design.T * y / 400, dtype=float).ravel()
        sd = np.sqrt([float(covariance[j, j]) for j in range(degree + 1)])
    assert_allclose(fit.posterior.sd, sd, rtol=1e-8)
    assert_allclose((fit.posterior.mean - mean) / sd, 0, atol=1e-8)


@pytest.mark.parametrize(
    ("name", "formula", "digits"),
    [
        ("Norris", "y ~ x", 11),
        ("NoInt1", "y ~ 0 + x", 13),
        ("Longley", "y ~ .", 11),
        ("Filip", "y ~ poly(x, 10, raw=True)", 6),
    ],
)
def test_a_flat_prior_gives_nists_certified_values(reference_data, name, formula, digits):
    certified = json.loads((reference_data / "nist" / "certified.json").read_text())[name]
    frame = pd.read_csv(reference_data / "nist" / f"{name}.csv")
    fit = truepost.fit(formula, frame, prior_precision=0, noise_sd=float(certified["residual_sd"]))
    assert_allclose(fit.posterior.mean, np.float64(certified["coefficients"]), rtol=10.0**-digits)
    assert_allclose(fit.posterior.sd, np.float64(certified["coefficient_sd"]), rtol=10.0**-digits)
