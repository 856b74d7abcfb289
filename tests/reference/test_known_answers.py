"""The importance-sampled reference, on models whose answers are known by another route."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import truepost

# In standard errors. Chance passes it less than once in a million.
LIMIT = 5


def assert_moments(reference, expected):
    summary = reference.summary()
    for label, (mean, sd) in expected.items():
        errors = summary.loc[label, ["mean", "sd"]].to_numpy() - [mean, sd]
        assert (abs(errors) < LIMIT * reference.standard_error * sd).all(), label


def test_it_is_exact_where_derive_is():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("w"), pm.HalfNormal("sd"), observed=[1.0, 2.0])
    found = truepost.reference(model)
    assert found.method == "quadrature"
    assert found.summary().equals(truepost.derive(model).summary())


@pytest.fixture(scope="module")
def shares():
    with pm.Model(coords={"kind": list("abcde")}) as model:
        p = pm.Dirichlet("p", [1, 2, 3, 0.5, 4], dims="kind")
        pm.Deterministic("first two", p[0] + p[1])
        pm.Deterministic("total", p.sum())
        pm.Multinomial("y", 20, p, observed=[3, 5, 2, 0, 10])
    with pytest.raises(truepost.UnsupportedModel):
        truepost.derive(model)
    return model, truepost.reference(model)


def test_a_simplex_has_the_conjugate_posterior_and_evidence(shares):
    _, found = shares
    assert found.method == "importance sampling"
    assert found.standard_error <= 0.01
    known = {
        "p[a]": stats.beta(4, 26.5),
        "p[d]": stats.beta(0.5, 30),
        "first two": stats.beta(11, 19.5),
    }
    assert_moments(found, {label: (each.mean(), each.std()) for label, each in known.items()})
    for label, each in known.items():
        levels = each.cdf(found.summary().loc[label, ["q5", "median", "q95"]])
        assert_allclose(levels, [0.05, 0.5, 0.95], atol=LIMIT * found.standard_error / 2)
    assert found.summary().loc["total", ["mean", "sd"]].tolist() == [pytest.approx(1), 0]
    evidence = stats.dirichlet_multinomial([1, 2, 3, 0.5, 4], 20).logpmf([3, 5, 2, 0, 10])
    assert abs(found.log_evidence - evidence) < LIMIT * found.log_evidence_error


def test_a_seed_repeats_and_another_differs_within_the_error(shares):
    model, found = shares
    assert truepost.reference(model).summary().equals(found.summary())
    other = truepost.reference(model, seed=1)
    assert not other.summary().equals(found.summary())
    assert truepost.compare_posteriors(other, found).same


def test_ordered_values_moving_bounds_and_angles():
    with pm.Model() as model:
        pm.Normal("x", shape=2, transform=pm.distributions.transforms.ordered, initval=[0, 1])
        pm.Uniform("low", 0, pm.Uniform("high", 0, 1))
        pm.Deterministic("cosine", pt.cos(pm.VonMises("angle", 0, 2)))
        pm.HalfNormal("bare", default_transform=None)
    found, angle = truepost.reference(model), stats.vonmises(2)
    cosine = (
        angle.expect(np.cos),
        (angle.expect(lambda x: np.cos(x) ** 2) - angle.expect(np.cos) ** 2) ** 0.5,
    )
    expected = {
        "x[1]": (np.pi**-0.5, (1 - 1 / np.pi) ** 0.5),
        "low": (1 / 4, 7**0.5 / 12),
        "cosine": cosine,
        "bare": (stats.halfnorm.mean(), stats.halfnorm.std()),
    }
    assert_moments(found, expected)
    assert found.log_evidence is None  # The order leaves out half of the prior.


@pytest.mark.long
def test_a_cholesky_factor_keeps_its_prior_and_a_block_beside_it_is_integrated_out():
    with pm.Model() as model:
        root, _, _ = pm.LKJCholeskyCov("c", n=3, eta=2, sd_dist=pm.Exponential.dist(1, shape=3))
        pm.Deterministic("b", root @ pm.Normal("z", shape=3))
        a = pm.Normal("a")
        pm.Normal("y", a, 1, observed=2.0)
        pm.Deterministic("grown", pt.exp(a))
    found, grown = truepost.reference(model), stats.lognorm(0.5**0.5, scale=np.e)
    assert {"z[0]", "a", "b[2]"} <= set(found.labels)
    expected = {"c_corr[0, 2]": (0, 6**-0.5), "c_stds[1]": (1, 1), "b[2]": (0, 2**0.5)}
    assert_moments(found, expected | {"a": (1, 0.5**0.5), "grown": (grown.mean(), grown.std())})
    error = found.log_evidence - stats.norm.logpdf(2, 0, 2**0.5)
    assert abs(error) < LIMIT * found.log_evidence_error
    draws = found.draws((2, 5), seed=0)
    assert_allclose(draws["grown"], np.exp(draws["a"]))


def test_a_moment_that_is_infinite_is_not_given_as_a_number():
    with pm.Model() as model:
        pm.HalfCauchy("wild", 1, shape=3)
        pm.LogNormal("tame")
    summary = truepost.reference(model).summary()
    assert np.isinf(summary.loc["wild[0]", ["mean", "sd"]]).all()
    assert summary.loc["wild[0]", "median"] == pytest.approx(1, abs=0.1)
    assert summary.loc["tame", "sd"] == pytest.approx(stats.lognorm.std(1), rel=0.1)


def test_the_standard_error_is_honest_against_derive():
    """Two copies of a hierarchy are beyond `derive` together, though each alone is within it."""

    def hierarchy(name):
        mean, sd = pm.Normal(f"{name}mean", 0, 5), pm.HalfNormal(f"{name}sd", 2)
        effects = pm.Normal(f"{name}effects", mean, sd, shape=4)
        y = np.array([[1.0, 2.5, -1, 0.3], [2, 1.5, 0.2, 1]])
        pm.Normal(f"{name}y", effects, pm.Exponential(f"{name}noise"), observed=y)

    with pm.Model() as one:
        hierarchy("")
    with pm.Model() as two:
        hierarchy("")
        hierarchy("other ")
    exact = truepost.derive(one)
    summary = exact.summary()
    for seed in range(3):
        found = truepost.reference(two, seed=seed)
        errors = (found.summary()["mean"][summary.index] - summary["mean"]) / summary["sd"]
        assert 0 < abs(errors).max() < LIMIT * found.standard_error
        assert abs(found.log_evidence - 2 * exact.log_evidence) < LIMIT * found.log_evidence_error


def test_a_deterministic_with_a_pole_or_a_gap_is_given_no_false_numbers():
    with pm.Model() as model:
        x = pm.Logistic("x", shape=4)
        pm.Deterministic("log", pt.log(x[0]))
        pm.Deterministic("inverse", 1 / (x[0] - 0.3))
        pm.Deterministic("square", x[0] ** 2)
        pm.Deterministic("vast", pt.outer(pt.ones(3000), x))
        pm.Deterministic("noisy", x[0] + pm.Normal.dist())
    found = truepost.reference(model)
    assert set(found.omitted) == {"log", "vast", "noisy"}
    for name, cause in {"log": "NaN", "vast": "12,000 values", "noisy": "random numbers"}.items():
        assert cause in found.omitted[name]
    inverse = found.summary().loc["inverse"]
    assert inverse[["mean", "sd"]].isna().all()
    level = stats.logistic.cdf(0.3 + 1 / inverse["q95"]) - stats.logistic.cdf(0.3)
    assert level == pytest.approx(0.05, abs=LIMIT * found.standard_error / 4)
    assert_moments(found, {"square": (np.pi**2 / 3, np.pi**2 * (16 / 45) ** 0.5)})
