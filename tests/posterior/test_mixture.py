import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from truepost.posterior.mixture import Mixture


@given(st.integers(0, 999), st.floats(1e-6, 1 - 1e-6))
def test_a_quantile_inverts_the_cdf_even_with_far_and_unequal_components(seed, probability):
    rng = np.random.default_rng(seed)
    means, sds = rng.normal(0, 30, (4, 5)), np.exp(rng.normal(0, 3, (4, 5)))
    mixture = Mixture(rng.dirichlet(np.ones(4)), means, sds**2)
    below = mixture.weights @ stats.norm.cdf(mixture.quantile(probability), means, sds)
    assert_allclose(below, probability, atol=1e-9)


def test_moments_and_density_match_scipys_mixture():
    known = stats.Mixture([stats.Normal(mu=-1, sigma=2), stats.Normal(mu=3)], weights=[0.3, 0.7])
    mixture = Mixture(np.array([0.3, 0.7]), np.array([[-1.0], [3]]), np.array([[4.0], [1]]))
    for order in (2, 3, 4, 6, 8):
        assert_allclose(mixture.central_moment(order), known.moment(order, kind="central"))
    assert_allclose(mixture.log_density(np.array([0.5])), known.logpdf(0.5))
