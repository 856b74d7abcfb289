import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.gaussian_process.kernels import Matern

from truepost.features.gp.evidence import (
    NUGGET,
    Hyperparameters,
    Marginal,
    SearchRows,
    log_evidence,
)
from truepost.features.gp.stationary import ORDERS, Kernel


def grams_of(rows, at):
    """The G of each curve, smooth and group effect, with each group as a column of its own."""
    grams = [
        kernel(x[:, :-1], x[:, :-1]) * np.equal.outer(x[:, -1], x[:, -1])
        for kernel, x in zip(at.kernels, rows.curves, strict=True)
    ]
    columns = [rows.smooths[0][:, :-1]]
    columns += [x[:, :1] * np.eye(4)[x[:, 1].astype(int)] for x in rows.effects]
    return grams + [z @ z.T for z in columns]


def problem(name, flat, correlated=False):
    """A model with every part, two responses and a repeated row."""
    rng = np.random.default_rng(0)
    first, second = rng.normal(size=(15, 2)), rng.normal(size=(15, 1))
    first[1] = first[0]
    linear, responses, bumps, (slope, psi) = (
        *rng.normal(size=(3, 15, 2)),
        rng.normal(size=(2, 15, 1)),
    )
    ones, codes = np.ones((15, 1)), np.arange(15) % 4
    rows = SearchRows(
        curves=[np.c_[first, np.arange(15) // 6], np.c_[second, 0 * codes]],
        smooths=[np.c_[bumps, 0 * codes]],
        effects=[np.c_[ones, codes], np.c_[slope, codes]],
        linear=linear,
        noise_columns=np.hstack([ones, psi]),
        known_variances=rng.uniform(0, 0.3, (15, 2)),
        responses=responses,
        weights=rng.uniform(0.5, 2, 15),
        flat=ones[:, : int(flat)],
        series=[np.c_[np.arange(15.0) ** 0.7, codes % 2]] if correlated else [],
    )
    kernels = [Kernel(name, np.array([0.7, 2.0])), Kernel("matern32", np.array([1.3]))]
    gamma = np.array([[-1.2, 0.4], [-0.5, -0.3]])
    log_sds, log_memory = rng.normal(0, 0.5, (2, 5)), rng.normal(size=(2, int(correlated)))
    return rows, Hyperparameters(kernels, np.c_[log_sds, gamma, log_memory], np.array([0.8, 1.5]))


@pytest.mark.parametrize("name", ORDERS)
def test_each_kernel_is_scikit_learns(name):
    x, z = np.random.default_rng(0).normal(size=(2, 6, 3))
    lengths = np.array([0.5, 1.0, 4.0])
    assert_allclose(Kernel(name, lengths)(x, z), Matern(lengths, nu=ORDERS[name])(x, z))


@pytest.mark.parametrize("correlated", [False, True])
@pytest.mark.parametrize("flat", [False, True])
def test_the_evidence_is_the_density_of_the_responses(flat, correlated):
    rows, at = problem("matern52", flat, correlated)
    grams, (log_sds, gamma, log_memory) = grams_of(rows, at), np.hsplit(at.scales, [5, 7])
    wide = 1e7  # a flat intercept is the limit of a wide Gaussian, times that one's normaliser
    expected = 0
    for k, y in enumerate(rows.responses.T):
        covariance = np.tensordot(np.exp(2 * log_sds[k]), grams, 1) * (1 + NUGGET * np.eye(15))
        covariance += at.linear_sd[k] ** 2 * rows.linear @ rows.linear.T + flat * wide
        noise = np.exp(2 * rows.noise_columns @ gamma[k]) / rows.weights
        sds, correlation = np.diag(np.sqrt(noise + rows.known_variances[:, k])), np.eye(15)
        if correlated:
            (t, ids), rho = rows.series[0].T, np.exp(-1 / np.exp(log_memory[k, 0]))
            correlation = rho ** np.abs(t[:, None] - t) * (ids[:, None] == ids)
        root = np.linalg.cholesky(covariance + sds @ correlation @ sds)
        expected += stats.multivariate_normal.logpdf(y, cov=stats.Covariance.from_cholesky(root))
        expected += flat * np.log(2 * np.pi * wide) / 2
    assert log_evidence(rows, at).value == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("correlated", [False, True])
@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize("name", ORDERS)
def test_the_gradient_matches_finite_differences(name, flat, correlated):
    rows, at = problem(name, flat, correlated)

    def value(shift):
        return log_evidence(rows, at.moved_by(shift)).value

    expected = [(value(h) - value(-h)) / 2e-5 for h in 1e-5 * np.eye(3 + at.scales.size)]
    assert_allclose(log_evidence(rows, at).gradient, expected, atol=1e-6)


def test_partial_residuals_are_the_response_less_the_other_parts_posterior_means():
    rows, at = problem("matern52", flat=False)
    grams = grams_of(rows, at)
    parts = np.exp(2 * at.scales[1, :5])[:, None, None] * grams
    signal = parts.sum(axis=0) + at.linear_sd[1] ** 2 * rows.linear @ rows.linear.T
    y = rows.responses[:, 1]
    noise = rows.known_variances + rows.learned_variances(at.scales)
    a = np.linalg.solve(signal + np.diag(noise[:, 1]), y)
    found = Marginal(rows, at, 1, grams[:2]).partial_residuals()
    assert_allclose(found.T, y - (signal - parts) @ a, atol=1e-7)
