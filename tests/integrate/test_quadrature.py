"""The quadrature knows nothing of these densities, whose answers are in SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from tests import textbook
from tests.integrate.assembling import on_intervals
from truepost import conjugate
from truepost.integrate import Effort, IntegrationError, integrate
from truepost.posterior import Posterior, Variable
from truepost.posterior.gaussians import Gaussians
from truepost.posterior.scale import Scale

LEVELS = np.array([0.001, 0.05, 0.5, 0.9, 0.999])


def quadrature(log_density, scales, starts, effort=None):
    found = integrate(on_intervals(scales, log_density, starts), effort=effort)
    assert found[0].method == "quadrature"
    return found


@pytest.mark.parametrize("rows", [3, 12, 5000])
def test_normal_inverse_gamma_gives_its_student_t(rows):
    """w | σ ~ N(0, σ²I) and σ² ~ InvGamma(a, b), conjugate in both."""
    frame, _ = textbook.random_table(0, rows, 2)
    x, y, a, b = textbook.design_of(frame), frame["y"].to_numpy(), 2.0, 1.5
    unit = conjugate.posterior(x, y, prior_precision=1, noise_precision=1)
    squares = y @ (y - x @ unit.mean)
    log_volume = np.linalg.slogdet(unit.covariance).logabsdet

    def log_density(variance):
        v = variance[:, 0]
        likelihood = (log_volume - rows * np.log(2 * np.pi * v) - squares / v) / 2
        return likelihood + stats.invgamma.logpdf(v, a, scale=b)

    def given(variance):
        roots = np.sqrt(variance)[..., None] * np.linalg.cholesky(unit.covariance)
        return Gaussians.holding(np.tile(unit.mean, (len(variance), 1)), roots)

    conditional = on_intervals([Scale("variance")], log_density, [[1.0]], given)
    scales, log_evidence = integrate(conditional)
    posterior = Posterior((Variable("w", (("0", "1", "2"),)),), conditional, scales, log_evidence)

    shape = np.linalg.inv(np.eye(3) + x.T @ x)
    mean = shape @ x.T @ y
    a_n, b_n = a + rows / 2, b + (y @ y - y @ x @ mean) / 2
    student = stats.t(2 * a_n, mean, np.sqrt(b_n / a_n * np.diag(shape)))
    assert_allclose(posterior.covariance, b_n / (a_n - 1) * shape, rtol=1e-7)
    assert_allclose(posterior.marginals(np.eye(3)).quantile(0.01), student.ppf(0.01), rtol=1e-7)
    variance = stats.invgamma(a_n, scale=b_n)
    assert_allclose(scales.cdf("variance", variance.ppf(LEVELS)), LEVELS, atol=1e-8)
    expected = special.gammaln(a_n) - special.gammaln(a) + a * np.log(b) - a_n * np.log(b_n)
    expected += (np.linalg.slogdet(shape)[1] - rows * np.log(2 * np.pi)) / 2
    assert_allclose(log_evidence, expected, atol=1e-8)


@pytest.mark.parametrize(
    "known",
    [
        stats.lognorm(1e-5, scale=3e-7),
        stats.gamma(0.7),
        stats.halfcauchy(),
        stats.beta(2, 5, loc=-1, scale=4),
        stats.t(3, loc=1e4, scale=0.01),
        stats.weibull_max(2, loc=5),
    ],
    ids=lambda known: known.dist.name,
)
def test_cdf_density_and_quantiles_hold_between_the_nodes(known):
    start = np.array([[known.ppf(0.999)]])
    scales, log_total = quadrature(
        lambda s: 7 + known.logpdf(s[:, 0]), [Scale("s", *known.support())], start
    )
    at = known.ppf(LEVELS)
    assert_allclose(log_total, 7, atol=1e-8)
    assert_allclose(scales.cdf("s", at), LEVELS, atol=1e-7)
    assert_allclose(scales.quantile("s", LEVELS), at, rtol=1e-5)
    assert_allclose(scales.density("s", at), known.pdf(at), rtol=1e-4)


@pytest.mark.parametrize(("freedom", "finite"), [(1.5, False), (2, False), (3, True)])
def test_a_moment_that_does_not_exist_is_infinite(freedom, finite):
    known = stats.t(freedom)
    scales, _ = quadrature(lambda s: known.logpdf(s[:, 0]), [Scale("s", -np.inf)], np.ones((1, 1)))
    assert_allclose(scales.expect(scales.nodes**2), known.var() if finite else np.inf, rtol=1e-5)


def test_successive_cdfs_undo_a_correlation_and_can_be_inverted():
    root = np.linalg.cholesky([[1, 0.9, -0.3], [0.9, 1, 0], [-0.3, 0, 2]])
    known = stats.multivariate_normal(np.zeros(3), root @ root.T)
    real = [Scale(name, -np.inf) for name in "abc"]
    scales, _ = quadrature(
        lambda s: np.atleast_1d(known.logpdf(s)),
        real,
        np.ones((1, 3)),
        Effort(1e-6, 0.6, 10**6, 10**6),
    )
    white = np.random.default_rng(0).standard_normal((20, 3))
    assert_allclose(scales.to_uniform(white @ root.T), special.ndtr(white), atol=1e-5)
    assert_allclose(scales.from_uniform(special.ndtr(white)), white @ root.T, atol=1e-3)


def test_two_separate_modes_are_both_counted():
    def log_density(s):
        return np.logaddexp(stats.norm.logpdf(s[:, 0], 0, 0.2), stats.norm.logpdf(s[:, 0], 9, 0.01))

    scales, log_total = quadrature(log_density, [Scale("s", -np.inf)], np.array([[1.0], [9.02]]))
    assert_allclose(log_total, np.log(2))
    assert_allclose(scales.expect(scales.nodes), 4.5)


def test_an_improper_density_is_an_error():
    with pytest.raises(IntegrationError, match="improper"):
        quadrature(lambda s: -np.log1p(s[:, 0]), [Scale("s")], np.ones((1, 1)))
