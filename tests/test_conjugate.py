"""The lecture's formulas against paper and the N-by-N route, and the engine against them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import truepost
from truepost import conjugate

PHI, Y = [[1, 0], [1, 1], [1, 2]], [0, 1, 5]
PRECISIONS = {"prior_precision": 2, "noise_precision": 4}


def test_three_rows_on_paper():
    # Σ⁻¹ = 2I + 4[[3, 3], [3, 5]] = [[14, 12], [12, 22]], of determinant 164. βΦᵀy = [24, 44].
    w = conjugate.posterior(PHI, Y, **PRECISIONS)
    assert_allclose(w.covariance, np.array([[22, -12], [-12, 14]]) / 164)
    assert_allclose(w.mean, [0, 2], atol=1e-14)

    p = conjugate.predict(w, [[1, 0], [1, 3]], noise_precision=4)
    assert_allclose(p.mean, [0, 6], atol=1e-14)
    assert_allclose(p.epistemic_variance, [22 / 164, 76 / 164])
    assert_allclose(p.aleatoric_variance, [1 / 4, 1 / 4])

    # The residuals are 0, −1 and 1, so the misfit is 4 · 2 + 2 · 4.
    evidence = np.sqrt(2**2 * 4**3 / 164 / (2 * np.pi) ** 3) * np.exp(-16 / 2)
    assert conjugate.log_evidence(PHI, Y, **PRECISIONS) == pytest.approx(np.log(evidence))


@pytest.mark.parametrize("shape", [(1, 1), (30, 4), (4, 30)], ids=["one", "tall", "wide"])
def test_the_evidence_is_the_density_of_y_under_its_n_by_n_covariance(shape):
    rng, alpha, beta = np.random.default_rng(0), 0.3, 7
    phi, y = rng.normal(size=shape), rng.normal(size=shape[0])
    marginal = stats.multivariate_normal(cov=phi @ phi.T / alpha + np.eye(len(y)) / beta)
    found = conjugate.log_evidence(phi, y, prior_precision=alpha, noise_precision=beta)
    assert found == pytest.approx(marginal.logpdf(y), rel=1e-12)


def test_with_no_rows_the_posterior_is_the_prior_and_the_evidence_is_1():
    nothing = np.empty((0, 3)), []
    w = conjugate.posterior(*nothing, **PRECISIONS)
    assert_allclose(w.mean, np.zeros(3))
    assert_allclose(w.covariance, np.eye(3) / 2)
    assert conjugate.log_evidence(*nothing, **PRECISIONS) == pytest.approx(0, abs=1e-14)


def test_a_flat_prior_gives_least_squares_in_any_units_and_has_no_evidence():
    units, flat = np.array([1e-9, 1e9]), {"prior_precision": 0, "noise_precision": 4}
    assert_allclose(conjugate.posterior(PHI * units, Y, **flat).mean * units, [-0.5, 2.5])
    with pytest.raises(ValueError, match=r"prior_precision .* above 0"):
        conjugate.log_evidence(PHI, Y, **flat)


@given(
    seed=st.integers(0, 2**32 - 1),
    rows=st.integers(0, 40),
    columns=st.integers(1, 8),
    alpha=st.floats(0.01, 100),
    beta=st.floats(0.01, 100),
)
def test_the_engine_gives_what_the_lectures_formulas_give(seed, rows, columns, alpha, beta):
    rng, names = np.random.default_rng(seed), [f"x{j}" for j in range(columns)]
    x, new = (pd.DataFrame(rng.normal(1, 2, (n, columns)), columns=names) for n in (rows, 5))
    phi, new_phi = (np.column_stack([np.ones(len(table)), table]) for table in (x, new))
    y = rng.normal(phi @ rng.normal(size=columns + 1), beta**-0.5)
    precisions = {"prior_precision": alpha, "noise_precision": beta}

    fit = truepost.fit(f"y ~ {' + '.join(names)}", x.assign(y=y), **precisions)
    w = conjugate.posterior(phi, y, **precisions)
    sd = np.sqrt(np.diag(w.covariance))
    assert_allclose((fit.posterior.mean - w.mean) / sd, 0, atol=1e-8)
    assert_allclose((fit.posterior.covariance - w.covariance) / np.outer(sd, sd), 0, atol=1e-8)
    assert fit.log_evidence == pytest.approx(conjugate.log_evidence(phi, y, **precisions), abs=1e-8)

    found, expected = fit.predict(new), conjugate.predict(w, new_phi, noise_precision=beta)
    assert_allclose((found.mean - expected.mean) / expected.epistemic_variance**0.5, 0, atol=1e-8)
    assert_allclose(found.epistemic_variance, expected.epistemic_variance, rtol=1e-8)
    assert_allclose(found.aleatoric_variance, expected.aleatoric_variance, rtol=1e-12)


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("function", [conjugate.posterior, conjugate.log_evidence])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": [[0], [1], [5]]}, r"y needs shape \(3,\).* not \(3, 1\)"),
        ({"y": [0, 1]}, r"y needs shape \(3,\)"),
        ({"y": [0, np.nan, 5]}, "y has missing"),
        ({"y": np.ma.masked_equal(Y, 1)}, "y has missing"),
        ({"y": ["0", "1", "5"]}, "y must be an array of real numbers"),
        ({"y": [0, 1j, 5]}, "y must be an array of real numbers"),
        ({"features": [0, 1, 2]}, r"features needs shape \(rows, weights\), not \(3,\)"),
        ({"features": np.empty((3, 0))}, "features needs shape"),
        ({"features": np.full((3, 2), np.inf)}, "features has missing or infinite"),
        ({"features": np.multiply(PHI, 1e200)}, "overflows"),
        ({"features": np.ones((3, 2)), "prior_precision": 1e-14}, "too near singular"),
        ({"prior_precision": -1}, "prior_precision must be"),
        ({"prior_precision": [1, 2]}, "prior_precision must be one"),
        ({"noise_precision": 0}, "noise_precision must be"),
        ({"noise_precision": np.nan}, "noise_precision must be"),
        ({"noise_precision": np.inf}, "noise_precision must be"),
    ],
)
def test_bad_input_is_refused_by_name(function, change, message):
    with pytest.raises(ValueError, match=message):
        function(**{"features": PHI, "y": Y, **PRECISIONS, **change})


@pytest.mark.parametrize("new", [[1, 3], [[1, 3, 9]], [[1, np.nan]]])
def test_bad_new_features_are_refused_by_name(new):
    with pytest.raises(ValueError, match="new_features"):
        conjugate.predict(conjugate.posterior(PHI, Y, **PRECISIONS), new, noise_precision=4)
