"""Each method reaches the optimum of its own objective, found here by another route."""

from itertools import product

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from sklearn.linear_model import LogisticRegression

import truepost
from analysis import logistic_approximations
from classify import approximations
from classify.networks import linearised, tanh_network
from truepost.studies.classify.simulated import blobs, moons, span

pytestmark = pytest.mark.filterwarnings("ignore:.C. was deprecated")

# Off centre, so that the two weights are correlated.
X, Y = span(40, np.random.default_rng(0))
PHI, ALPHA = np.column_stack([np.ones(len(X)), X + 2]), 0.5
MOONS, SIDES = moons(40, 0.2, np.random.default_rng(0))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def line(phi=PHI, y=Y):
    with pm.Model(coords={"feature": range(2)}) as model:
        w = pm.Normal("w", tau=ALPHA, dims="feature")
        pm.Bernoulli("y", logit_p=phi @ w, observed=y)
    return model


def by_sklearn(strength):
    return LogisticRegression(C=strength, fit_intercept=False, tol=1e-10).fit(PHI, Y).coef_[0]


def flat(weights):
    """(draw, 13), for a network of two inputs and three units."""
    return np.hstack(
        [weights[name].to_numpy().reshape(weights.sizes["draw"], -1) for name in "abvc"]
    )


def network(w):
    return np.tanh(MOONS @ w[:6].reshape(2, 3) + w[6:9]) @ w[9:12] + w[12]


def curvature(jacobian, logits, alpha):
    p = special.expit(logits)
    return alpha * np.eye(jacobian.shape[1]) + jacobian.T * p * (1 - p) @ jacobian


def are_gaussian(draws, mean, precision):
    """Whitened, they have a mean of 0 and a covariance of I, to six standard errors."""
    white, identity = (draws - mean) @ np.linalg.cholesky(precision), np.eye(len(mean))
    errors = np.append(white.mean(axis=0), (np.cov(white.T) - identity) / np.sqrt(1 + identity))
    return abs(errors).max() < 6 / np.sqrt(len(draws))


def test_the_map_is_scikit_learns_penalised_fit(rng):
    assert_allclose(approximations.find_map(line(), rng)["w"][0, 0], by_sklearn(1 / ALPHA), 1e-5)


def test_training_without_a_prior_is_maximum_likelihood(rng):
    found = approximations.train_without_prior(line(), 3000, rng)
    assert_allclose(found["w"][0, 0], by_sklearn(np.inf), rtol=1e-3)


def test_training_survives_logits_whose_probabilities_round_to_0_and_1(rng):
    # Whatever the start, one of the two rows is confidently wrong.
    model = line(np.array([[1e6, 0], [1e6, 0]]), np.array([0, 1]))
    assert np.isfinite(approximations.train_without_prior(model, 3, rng)["w"]).all()


def test_laplace_on_a_linearised_network_has_the_gauss_newton_curvature(rng):
    model = tanh_network(MOONS, SIDES, 3, 0.3)
    mode = approximations.find_map(model, rng)
    draws, (w,) = (
        flat(approximations.laplace(linearised(model, mode), mode, 20_000, rng)),
        flat(mode),
    )
    jacobian = optimize.approx_fprime(w, network)
    assert are_gaussian(draws, w, curvature(jacobian, network(w), 0.3))
    assert not are_gaussian(draws, w, curvature(jacobian, network(w), 0.4))


def elbo(mean, root):
    """Up to a constant. Each logit is Gaussian, so Gauss-Hermite quadrature gives its term."""
    nodes, shares = np.polynomial.hermite_e.hermegauss(40)
    f = (PHI @ mean)[:, None] + np.linalg.norm(PHI @ root, axis=1)[:, None] * nodes
    likelihood = special.log_expit((2 * Y - 1)[:, None] * f).sum(axis=0) @ shares / shares.sum()
    prior = -ALPHA / 2 * (mean @ mean + np.sum(root**2))
    return likelihood + prior + np.log(abs(np.diag(root))).sum()


def best_elbo(full_rank):
    def loss(p):
        return -elbo(p[:2], np.array([[p[2], 0], [p[3] * full_rank, p[4]]]))

    return -optimize.minimize(loss, [0, 0, 1, 0, 1]).fun


@pytest.mark.long
def test_the_logistic_studys_gaussians_are_laplaces_and_the_best_of_advis_two_families():
    found = logistic_approximations.fit_gaussians(line(), steps=800, seed=0)
    mode = by_sklearn(1 / ALPHA)
    assert_allclose(found["Laplace"].mean, mode, rtol=1e-5)
    assert_allclose(found["Laplace"].cov, np.linalg.inv(curvature(PHI, PHI @ mode, ALPHA)), 1e-4)
    for full_rank, q in enumerate([found["ADVI, mean-field"], found["ADVI, full-rank"]]):
        # 0.01 nats is the cost of a mean that is 0.14 sd off.
        assert 0 <= best_elbo(full_rank) - elbo(q.mean, np.linalg.cholesky(q.cov)) < 0.01
    assert best_elbo(True) - best_elbo(False) > 0.3


def test_advis_draws_are_from_the_best_mean_field_gaussian(rng):
    (draws,) = approximations.advi(line(), 3000, 4000, rng)["w"].to_numpy()
    best, mean, root = best_elbo(False), draws.mean(axis=0), np.diag(draws.std(axis=0))
    # One draw a step leaves ADVI 0.006 nats short on average, and 25 times that once in a million.
    assert 0 <= best - elbo(mean, root) < 0.15
    assert best - elbo(mean, 2 * root) > 0.15


def test_the_logistic_studys_nuts_agrees_with_its_own_posterior_and_not_with_another_priors(rng):
    x, y = blobs(15, 4.0, rng)
    model, other = (logistic_approximations.build(x, y, alpha) for alpha in (1.0, 2.0))
    trace = logistic_approximations.sample(model, 4000, rng)
    assert truepost.check(trace, truepost.derive(model), false_alarm_rate=1e-5).status == "agrees"
    assert (
        truepost.check(trace, truepost.derive(other), false_alarm_rate=1e-5).status == "disagrees"
    )


@pytest.fixture(scope="module")
def dropped():
    model = tanh_network(MOONS, SIDES, 3, 0.3)
    return flat(approximations.dropout(model, 0.2, 3000, 2000, np.random.default_rng(0)))


def test_dropout_drops_whole_hidden_units_at_its_rate(dropped):
    assert np.flatnonzero(np.ptp(dropped, axis=0)).tolist() == [9, 10, 11]
    assert stats.binomtest(np.count_nonzero(dropped[:, 9:12]), 3 * 2000, 0.8).pvalue > 1e-5


def test_dropout_reaches_an_optimum_of_the_average_over_every_mask(dropped):
    kept = np.array(list(product((0, 1), repeat=3)))
    masks = np.column_stack([np.ones((8, 9)), kept, np.ones(8)])
    shares = np.where(kept, 0.8, 0.2).prod(axis=1)

    def plain_loss(w):
        return 0.3 / 2 * w @ w - special.log_expit((2 * SIDES - 1) * network(w)).sum()

    def loss(w):
        return shares @ [plain_loss(w * mask) for mask in masks]

    found = dropped[dropped.all(axis=1)][0]
    best = optimize.minimize(loss, found, method="L-BFGS-B", tol=1e-6).fun
    assert loss(found) - best < 0.1  # The masks' noise leaves 0.008 nats, with an sd of 0.006.
    assert loss(optimize.minimize(plain_loss, found).x) - best > 0.5
