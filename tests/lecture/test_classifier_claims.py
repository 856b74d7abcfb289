"""The lecture's claims 14 and 15, over independent data sets and in standard errors."""

import numpy as np
import pytest
from scipy import special, stats

from classify import approximations
from classify.metrics import Reliability, errors_if_calibrated
from classify.networks import logits, tanh_network
from truepost.studies.classify.belief import Belief
from truepost.studies.classify.simulated import chance_on_span, span

HIDDEN, FAR = 20, np.array([[-10.0], [10.0]])


def is_positive(values):
    # With so few data sets a t statistic passes 4 by chance too often, so it must be large too.
    return np.mean(values) > max(4 * stats.sem(values), 0.02)


@pytest.fixture(scope="module")
def far_beliefs():
    """(MAP, posterior) at x = ±10 and then inside the data, for each of ten data sets.

    The posterior comes from weighting draws of the prior by their likelihood, which shares nothing
    with NUTS or any approximation, and works with this few rows.
    """
    rng, pairs = np.random.default_rng(0), []
    a, b, v = rng.normal(size=(3, 4000, 1, HIDDEN))
    c = rng.normal(size=(4000, 1))
    for _ in range(10):
        x, y = span(20, rng)
        f = (np.tanh(np.vstack([FAR, x]) * a + b) * v).sum(axis=-1) + c
        shares = special.softmax(special.log_expit((2 * y - 1) * f[:, 2:]).sum(axis=1))
        assert 1 / (shares @ shares) > 50
        model = tanh_network(x, y, HIDDEN, 1.0)
        point = Belief.of(logits(model, approximations.find_map(model, rng), np.vstack([FAR, x])))
        pairs.append((point, Belief.of(rng.choice(f, 1000, p=shares))))
    return pairs


def test_claim_14_a_point_estimate_is_surer_far_away_than_at_its_own_rows(far_beliefs):
    confidence = np.array([point.confidence for point, _ in far_beliefs])
    assert is_positive(confidence[:, :2].mean(axis=1) - confidence[:, 2:].mean(axis=1))
    assert is_positive(confidence[:, :2].mean(axis=1) - 0.95)


def test_claim_14_the_posterior_is_less_sure_there(far_beliefs):
    assert is_positive([(abs(p.log_odds) - abs(q.log_odds))[:2].mean() for p, q in far_beliefs])


def test_claim_14_its_doubt_is_more_epistemic_there_than_in_the_data(far_beliefs):
    shares = np.array([posterior.epistemic / posterior.entropy for _, posterior in far_beliefs])
    assert is_positive(shares[:, :2].mean(axis=1) - shares[:, 2:].mean(axis=1))


@pytest.fixture(scope="module")
def calibration():
    """For each way to predict, the overconfidence and the ECE beyond chance in ten data sets."""
    rng, found = np.random.default_rng(0), {"no prior": [], "MAP": [], "truth": []}
    for _ in range(10):
        # Three inputs that mean nothing give the network room to overfit.
        x, y = span(2040, rng)
        x = np.column_stack([x, rng.normal(size=(len(x), 3))])
        model = tanh_network(x[:40], y[:40], HIDDEN, 1.0)
        weights = approximations.train_without_prior(model, 500, rng)
        new = {
            "no prior": logits(model, weights, x[40:]),
            "MAP": logits(model, approximations.find_map(model, rng), x[40:]),
            "truth": special.logit(chance_on_span(x[40:, 0])),
        }
        for name, f in new.items():
            belief = Belief.of(f[None])
            confidence, right = belief.confidence, belief.is_right(y[40:])
            chance = errors_if_calibrated(confidence, rng).mean()
            excess = Reliability.of(confidence, right).error - chance
            found[name].append((confidence.mean() - right.mean(), excess))
    return {name: np.transpose(values) for name, values in found.items()}


def test_claim_15_a_network_with_no_prior_is_overconfident_and_badly_calibrated(calibration):
    assert all(map(is_positive, calibration["no prior"]))


def test_claim_15_the_same_test_passes_the_true_probabilities(calibration):
    assert not any(map(is_positive, calibration["truth"]))


def test_claim_15_a_prior_helps_even_a_point_estimate(calibration):
    assert all(map(is_positive, calibration["no prior"] - calibration["MAP"]))
