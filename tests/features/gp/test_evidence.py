import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.gaussian_process.kernels import Matern

from truepost.features.gp.evidence import NUGGET, Sample, Scales, log_evidence
from truepost.features.gp.stationary import ORDERS, Kernel


def problem(name, flat):
    """Two kernel terms, two other columns, two responses, row weights and a repeated row."""
    rng = np.random.default_rng(0)
    first, second = rng.normal(size=(15, 2)), rng.normal(size=(15, 1))
    first[1] = first[0]
    linear, responses = rng.normal(size=(2, 15, 2))
    kernels = Kernel(name, np.array([0.7, 2.0])), Kernel("matern32", np.array([1.3]))
    return (
        Sample((first, second), linear, responses, rng.uniform(0.5, 2, 15), flat),
        Scales(kernels, np.array([0.8, 1.5]), np.array([0.3, 0.6])),
    )


@pytest.mark.parametrize("name", ORDERS)
def test_each_kernel_is_scikit_learns(name):
    x, z = np.random.default_rng(0).normal(size=(2, 6, 3))
    lengths = np.array([0.5, 1.0, 4.0])
    assert_allclose(Kernel(name, lengths)(x, z), Matern(lengths, nu=ORDERS[name])(x, z))


@pytest.mark.parametrize("flat", [False, True])
def test_the_evidence_is_the_density_of_the_responses(flat):
    sample, scales = problem("matern52", flat)
    gram = sum(kernel(x, x) for kernel, x in zip(scales.kernels, sample.inputs, strict=True))
    gram += sample.linear @ sample.linear.T + NUGGET * np.eye(15)
    wide = 1e7  # a flat intercept is the limit of a wide Gaussian, times that one's normaliser
    expected = sum(
        stats.multivariate_normal.logpdf(
            y, cov=stats.Covariance.from_cholesky(np.linalg.cholesky(covariance + flat * wide))
        )
        + flat * np.log(2 * np.pi * wide) / 2
        for y, tau, sigma in zip(sample.responses.T, scales.prior_sd, scales.noise_sd, strict=True)
        for covariance in [tau**2 * gram + np.diag(sigma**2 / sample.weights)]
    )
    assert log_evidence(sample, scales).value == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize("name", ORDERS)
def test_the_gradient_matches_finite_differences(name, flat):
    sample, scales = problem(name, flat)

    def value(shift):
        return log_evidence(sample, scales.at(scales.logs + shift)).value

    expected = [(value(h) - value(-h)) / 2e-5 for h in 1e-5 * np.eye(len(scales.logs))]
    assert_allclose(log_evidence(sample, scales).gradient, expected, atol=1e-6)
