"""Each method reaches the optimum of its own objective, found here by another route."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from sklearn.linear_model import LogisticRegression

from truepost.studies.classify import approximations
from truepost.studies.classify.networks import Joint, Logistic, TanhNetwork, logits
from truepost.studies.classify.simulated import moons, span

pytestmark = pytest.mark.filterwarnings("ignore:.C. was deprecated")

# Off centre, so that the two weights are correlated.
X, Y = span(40, np.random.default_rng(0))
JOINT = Joint(Logistic(1), X + 2, Y, 0.5)
PHI = np.column_stack([np.ones(len(X)), JOINT.x])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def by_sklearn(strength):
    return LogisticRegression(C=strength, fit_intercept=False, tol=1e-10).fit(PHI, Y).coef_[0]


def test_the_map_is_scikit_learns_penalised_fit(rng):
    assert_allclose(approximations.find_map(JOINT, rng), by_sklearn(1 / 0.5), rtol=1e-5)


def test_training_without_a_prior_is_maximum_likelihood(rng):
    found = approximations.train_without_prior(JOINT, 4000, rng)
    assert_allclose(found, by_sklearn(np.inf), rtol=1e-3)


def test_laplaces_covariance_is_the_inverse_hessian_of_the_density(rng):
    mode, steps = approximations.find_map(JOINT, rng), 1e-3 * np.eye(2)

    def second(d, e):
        corners = product((1, -1), repeat=2)
        return sum(i * j * JOINT.log_density(mode + i * d + j * e)[0] for i, j in corners) / 4e-6

    hessian = np.array([[second(d, e) for d in steps] for e in steps])
    covariance = approximations.laplace(JOINT, mode).covariance
    assert_allclose(covariance, np.linalg.inv(-hessian), rtol=1e-4)


def test_a_gaussians_density_and_draws_are_scipys(rng):
    gaussian = approximations.Gaussian(np.array([1.0, -2.0]), np.array([[1.0, 3.0], [0.0, 2.0]]))
    known = stats.multivariate_normal([1, -2], [[10, 6], [6, 4]])
    draws = gaussian.draws(4000, rng)
    assert_allclose(gaussian.log_density(draws), known.logpdf(draws))
    # The log density of a draw in two dimensions has an sd of 1.
    assert abs(known.logpdf(draws).mean() + known.entropy()) < 4 / np.sqrt(len(draws))


def elbo(mean, root):
    """Up to a constant. Each logit is Gaussian, so Gauss-Hermite quadrature gives its term."""
    nodes, shares = np.polynomial.hermite_e.hermegauss(40)
    f = (PHI @ mean)[:, None] + np.linalg.norm(PHI @ root, axis=1)[:, None] * nodes
    likelihood = special.log_expit((2 * Y - 1)[:, None] * f).sum(axis=0) @ shares / shares.sum()
    return likelihood - 0.5 / 2 * (mean @ mean + np.sum(root**2)) + np.log(abs(np.diag(root))).sum()


def test_advi_reaches_the_best_elbo_in_its_family(rng):
    def best(full_rank):
        def loss(p):
            return -elbo(p[:2], np.array([[p[2], 0], [p[3] * full_rank, p[4]]]))

        return -optimize.minimize(loss, [0, 0, 1, 0, 1]).fun

    for full_rank in (False, True):
        found = approximations.advi(JOINT, 6000, rng, full_rank=full_rank)
        # 0.01 nats is the cost of a mean that is 0.14 sd off.
        assert 0 <= best(full_rank) - elbo(found.mean, found.root) < 0.01
    assert best(True) - best(False) > 0.3


def test_dropout_drops_whole_hidden_units_at_its_rate(rng):
    network = TanhNetwork(1, 5)
    draws = approximations.Dropout(np.ones(network.size), network.outgoing, 0.2).draws(2000, rng)
    kept = (logits(network, draws, np.zeros((1, 1)))[:, 0] - 1) / np.tanh(1)
    assert_allclose(kept, draws[:, 10:15].sum(axis=1))
    assert stats.binomtest(round(kept.sum()), 5 * 2000, 0.8).pvalue > 1e-3


def test_dropout_reaches_an_optimum_of_the_average_over_every_mask(rng):
    joint = Joint(TanhNetwork(2, 3), *moons(40, 0.2, rng), 0.3)
    kept = np.array(list(product((0, 1), repeat=3)))
    masks = np.column_stack([np.ones((8, 9)), kept, np.ones(8)])
    shares = np.where(kept, 0.8, 0.2).prod(axis=1)

    def loss(w):
        return -shares @ [joint.log_density(w * mask)[0] for mask in masks]

    found = approximations.train_with_dropout(joint, 0.2, 4000, rng).weights
    best = optimize.minimize(loss, found, method="L-BFGS-B", tol=1e-6).fun
    assert loss(found) - best < 0.05
    assert loss(approximations.find_map(joint, rng)) - best > 0.5


def test_dropout_refuses_a_model_without_hidden_units(rng):
    with pytest.raises(ValueError, match="hidden units"):
        approximations.train_with_dropout(JOINT, 0.2, 10, rng)
