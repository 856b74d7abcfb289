"""Tries at a confident wrong reference. Each must be right within its error, or be refused."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import truepost

LIMIT = 5
RNG = np.random.default_rng(0)
X = RNG.normal(size=(100, 4))
COINS = RNG.random(100) < 0.5


def padding():
    """So many other values that `derive` refuses."""
    pm.Logistic("padding", shape=4)


def two_modes(size, far, sd=1.0):
    x = pm.Flat("x", shape=size)
    near, other = (pm.logp(pm.Normal.dist(*each), x).sum() for each in ((0, 1), (far, sd)))
    pm.Potential("modes", pt.logaddexp(np.log(0.7) + near, np.log(0.3) + other))
    at = np.broadcast_to(far, size)[0]
    return 0.3 * at, (0.7 + 0.3 * sd**2 + 0.21 * at**2) ** 0.5


def signs(size):
    pm.Normal("y", pm.Normal("x", 0, 3, shape=size) ** 2, 0.01, observed=np.full(size, 4.0))
    return 0, 2


def funnel(size, depth):
    pm.Logistic("spokes", 0, pt.exp(pm.Normal("x", 0, depth, shape=1) / 2), shape=size)
    return 0, depth


def banana(count):
    """Its thin tails hold 3% of the mass, and no pilot lands in them."""
    pm.Logistic("padding", shape=4 - 2 * count)
    pm.Logistic("bent", pm.Logistic("x", shape=count) ** 2, 0.1, shape=count)
    return 0, np.pi / 3**0.5


def ring():
    pm.Normal("y", (pm.Normal("x", 0, 3, shape=4) ** 2).sum(), 0.01, observed=4.0)
    return 0, 1


def collinear(prior):
    x = np.column_stack([X[:, 1] + 2 * X[:, 2], X[:, 1:]])
    pm.Bernoulli("y", logit_p=x @ prior("x", shape=4), observed=COINS)
    return 0, 1e4 / 6**0.5


def student(nu):
    pm.StudentT("x", nu=nu, shape=4)
    return 0, (nu / (nu - 2)) ** 0.5


def joint_student():
    """Along any one axis, its tail is far lighter than its marginals'."""
    pm.MvStudentT("x", nu=2.5, mu=np.zeros(5), scale=np.eye(5))
    return 0, 5**0.5


def kinks():
    pm.Laplace("x", 0, 1, shape=6)
    return 0, 2**0.5


def box():
    inside = (abs(pm.Flat("x", shape=4) - 20) < 300).all()
    pm.Potential("walls", pt.switch(inside, 0, -np.inf))
    return 20, 600 / 12**0.5


WITHIN_REACH = {
    "a far mode": lambda: two_modes(10, 200),
    "a far and narrow mode": lambda: two_modes(5, 30, 0.1),
    "a narrow mode along one axis": lambda: two_modes(4, np.array([-40, 0, 0, 0]), 0.2),
    "16 modes": lambda: signs(4),
    "a deep funnel": lambda: funnel(4, 3),
    "a banana": lambda: banana(1),
    "a long straight ridge": lambda: collinear(lambda *a, **k: pm.Normal(*a, 0, 1e4, **k)),
    "tails with a fourth moment": lambda: student(6),
    "kinks": kinks,
    "a plateau between walls": box,
}
HARD = {
    "64 modes": lambda: signs(6),
    "a wide and deep funnel": lambda: funnel(9, 3),
    "two bananas": lambda: banana(2),
    "a ring": ring,
    "heavy tails": lambda: student(2.5),
    "tails that are heavy only together": joint_student,
}


def assert_right(build):
    with pm.Model() as model:
        mean, sd = build()
    found = truepost.reference(model)
    assert found.standard_error <= 0.02
    errors = found.summary().loc["x[0]", ["mean", "sd"]].to_numpy() - [mean, sd]
    assert (abs(errors) < LIMIT * found.standard_error * sd).all()


@pytest.mark.parametrize("name", WITHIN_REACH)
def test_it_is_right(name):
    assert_right(WITHIN_REACH[name])


@pytest.mark.long
@pytest.mark.parametrize("name", HARD)
def test_it_is_right_or_is_not_trusted(name):
    try:
        assert_right(HARD[name])
    except truepost.UnsupportedModel as refusal:
        assert "cannot be trusted" in str(refusal)  # noqa: PT017


def test_a_hundred_weights_are_refused():
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=np.tile(X, 25) @ pm.Normal("w", shape=100), observed=COINS)
    with pytest.raises(truepost.UnsupportedModel, match=r"100 values .* at most 50"):
        truepost.reference(model)


def separated(size):
    x = X[:30, :size]
    pm.Bernoulli("y", logit_p=x @ pm.Flat("w", shape=size), observed=x.sum(axis=1) > 0)


def a_level_without_events():
    level = np.arange(100) % 4
    x = np.column_stack([np.ones(100), np.eye(4)[level, 1:]])
    pm.Bernoulli("y", logit_p=x @ pm.Flat("w", shape=4), observed=COINS & (level > 0))


def jeffreys():
    padding()
    pm.Potential("prior", -pt.log(sd := pm.HalfFlat("sd")))
    pm.Normal("y", sd * pm.Normal("z", shape=8), 1, observed=3 * X[:8, 0])


def flat_component_means():
    y = np.where(COINS, -3, 3) + X[:, 0]
    pm.NormalMixture(
        "y", pm.Dirichlet("w", [1, 1]), pm.Flat("mu", shape=2), pm.HalfNormal("s"), observed=y
    )


def unused():
    padding()
    pm.Flat("a")


IMPROPER = {
    "collinear": lambda: collinear(pm.Flat),
    "separated": lambda: separated(4),
    "separated, with few weights": lambda: separated(2),
    "a level without events": a_level_without_events,
    "1/sd on a hierarchy": jeffreys,
    "flat component means": flat_component_means,
    "unused": unused,
    "a flat log sd whose plateau is the top": lambda: pm.Normal(
        "y", pm.Normal("w", 0, pt.exp(pm.Flat("log sd"))), 1, observed=0.5
    ),
}


@pytest.mark.parametrize("name", IMPROPER)
def test_an_improper_posterior_is_an_error_and_never_a_verdict(name):
    with pm.Model() as model:
        IMPROPER[name]()
    with pytest.raises(truepost.UnsupportedModel, match="is improper"):
        truepost.check({}, model)
