import numpy as np
import pytest
from numpy.testing import assert_allclose

import truepost
from truepost import compare_posteriors


def gaussian(covariance):
    return truepost.condition(np.zeros(2), covariance, np.zeros((1, 2)), np.eye(1), [0])


def test_an_sd_taken_for_a_precision_is_measured_in_sds(three_rows):
    meant, written = (
        truepost.fit("y ~ x", three_rows, prior_precision=1, noise_sd=sd).posterior
        for sd in (1, 0.5)
    )
    assert compare_posteriors(meant, meant).same
    difference = compare_posteriors(meant, written)
    assert not difference.same
    assert_allclose(
        difference.largest, (20 / 9 - 5 / 3 + 1.644854 * (3**-0.5 - 1 / 3)) * 3**0.5, 1e-6
    )
    assert "w[x]: the mean is 1.66667 in the first and 2.22222" in str(difference)


def test_equal_marginals_with_another_correlation_differ():
    difference = compare_posteriors(gaussian(np.eye(2)), gaussian([[1, 0.3], [0.3, 1]]))
    assert difference.table.loc[0, "statistic"] == "correlation"
    assert_allclose(difference.largest, 0.3)


def test_what_only_one_has_is_named(three_rows):
    learned, given = (
        truepost.fit("y ~ x", three_rows, prior_sd=1, noise_sd=sd).posterior for sd in (None, 1)
    )
    assert compare_posteriors(learned, given).unshared == ("noise_sd",)
    with pytest.raises(ValueError, match="share no name"):
        compare_posteriors(given, gaussian(np.eye(2)))
    with pytest.raises(ValueError, match="two Posteriors"):
        compare_posteriors(given, {})
