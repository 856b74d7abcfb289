import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.calibration import calibration_curve
from sklearn.metrics import roc_auc_score

from classify.metrics import Estimate, Reliability, auroc, errors_if_calibrated


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_an_ece_worked_on_paper():
    # The bins from 0.6 and from 0.95 have gaps of 0.62 − 1/2 and 1 − 0.98. The last includes 1.
    confidence, right = np.array([0.6, 0.64, 0.96, 0.98, 1]), np.array([1, 0, 1, 1, 1], bool)
    assert Reliability.of(confidence, right).error == pytest.approx((2 * 0.12 + 3 * 0.02) / 5)


def test_the_diagram_and_its_ece_are_scikit_learns(rng):
    confidence, right = rng.uniform(0.6, 1, 300), rng.random(300) < 0.8
    accuracy, mean = calibration_curve(right, confidence, n_bins=20, strategy="uniform")
    count, _ = np.histogram(confidence, 8, (0.6, 1))
    found = Reliability.of(confidence, right)
    assert_allclose([found.accuracy, found.confidence, found.count], [accuracy, mean, count])
    assert found.error == pytest.approx(np.average(abs(accuracy - mean), weights=count))


def test_the_ece_by_chance_is_a_binomials_mean_deviation(rng):
    errors = errors_if_calibrated(np.full(50, 0.72), rng)
    expected = stats.binom(50, 0.72).expect(lambda k: abs(k / 50 - 0.72))
    assert abs(errors.mean() - expected) < 5 * stats.sem(errors)


@pytest.mark.parametrize("decimals", [0, 8], ids=["ties", "no ties"])
def test_auroc_is_scikit_learns(rng, decimals):
    positive = rng.random(200) < 0.3
    score = rng.normal(positive).round(decimals)
    assert auroc(score, positive) == pytest.approx(roc_auc_score(positive, score))


def test_an_auroc_with_no_positives_is_shown_as_none():
    estimate = Estimate.of(lambda rows: auroc(np.arange(5.0)[rows], np.zeros(5, bool)), 5, seed=0)
    assert str(estimate) == "none"


def test_the_bootstrap_gives_a_means_standard_error_and_pairs_a_difference(rng):
    a = rng.normal(size=200)
    b = a + rng.normal(1, 0.1, 200)
    first, second = (Estimate.of(lambda rows, v=v: v[rows].mean(), 200, seed=0) for v in (a, b))
    within = 5 / np.sqrt(2 * len(first.resampled))  # five standard errors of an sd
    assert first.standard_error == pytest.approx(stats.sem(a), rel=within)
    assert (second - first).standard_error == pytest.approx(stats.sem(b - a), rel=within)
    assert (second - first).value == pytest.approx(np.mean(b - a))
