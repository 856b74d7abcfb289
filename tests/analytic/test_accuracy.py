import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

import truepost
from benchmarks import digits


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


NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]


@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
@pytest.mark.parametrize("name", NIST + [f"Wampler{i}" for i in range(1, 6)])
def test_a_flat_prior_gives_nists_digits_as_far_as_floats_hold_them(reference_data, name):
    found = digits.scores(*digits.problems(reference_data)[name])
    assert found["limit"] > 7
    for part in ("", "sds: ", "σ: "):
        assert found[f"{part}truepost"] > found[f"{part}limit"] - 1.5
