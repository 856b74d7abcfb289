"""Many groups, solved level by level: against the dense route, exact fractions and `fit`."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose

import truepost
from truepost import UnsupportedModel, compare_posteriors, derive
from truepost.graph import levels
from truepost.graph.least_squares import solve
from truepost.graph.levels import Merger

pytestmark = pytest.mark.usefixtures("rare_false_alarms")

RNG = np.random.default_rng(0)
# Unbalanced, and the last of the 36 groups has no rows.
GROUP = np.append(np.arange(35), RNG.integers(0, 20, 85))
X = RNG.normal(size=120)
Y = RNG.normal(size=36)[GROUP] + X + RNG.normal(size=120)


def observe(effects, sd=1.0):
    pm.Normal("y", effects[GROUP] + pm.Normal("b", 0, 3) * X, sd, observed=Y)


def centred():
    theta = pm.Normal("theta", pm.Flat("mu"), pm.HalfCauchy("tau", 1), shape=36)
    pm.Deterministic("gap", theta[0] - theta[1])
    pm.Deterministic("offsets", theta - theta.mean())
    observe(theta)


def non_centred():
    effects = pm.Normal("mu") + pm.HalfNormal("tau") * pm.Normal("z", shape=36)
    observe(pm.Deterministic("theta", effects))


def an_sd_for_each_row():
    observe(pm.Normal("theta", shape=36), pt.exp(pm.HalfNormal("s") * X))


def two_coefficients_of_a_level():
    z = pm.Normal("z", shape=36)
    pm.Normal("y", z[GROUP] * X + (pm.HalfNormal("s") * z)[GROUP], observed=Y)


def crossed_with_a_correlated_factor():
    raters = pm.MvNormal("rater", np.zeros(3), pm.HalfNormal("s") * (np.eye(3) + 1))
    pm.Normal("y", pm.Normal("u", shape=36)[GROUP] + raters[np.arange(120) % 3], observed=Y)


def no_shared_value():
    pm.Normal("y", pm.Normal("u", shape=36)[GROUP], observed=Y)


def model_of(build):
    with pm.Model() as model:
        build()
    return model


@pytest.fixture(scope="module")
def hierarchy():
    return derive(model_of(non_centred))


@pytest.mark.parametrize(
    "build",
    [
        centred,
        non_centred,
        an_sd_for_each_row,
        two_coefficients_of_a_level,
        crossed_with_a_correlated_factor,
        no_shared_value,
    ],
)
def test_levels_give_what_the_dense_route_gives(build, monkeypatch):
    model = model_of(build)
    by_levels = derive(model)
    monkeypatch.setattr(levels, "FEWEST_LEVELS", 10**6)
    dense = derive(model)
    assert [len(each.system.levels) for each in (by_levels, dense)] == [36, 0]
    assert by_levels.labels == dense.labels
    assert compare_posteriors(by_levels, dense).largest < 1e-7
    assert by_levels.log_evidence == pytest.approx(dense.log_evidence, abs=1e-8)
    matrix = RNG.normal(size=(3, len(dense.labels)))
    quantiles = [each.marginals(matrix).quantile(0.1) for each in (by_levels, dense)]
    assert_allclose(*quantiles, atol=1e-6)
    assert_allclose(*(each.predict("y").interval() for each in (by_levels, dense)), atol=1e-6)


def errors_against_fractions(is_centred, tau, sigma):
    """By levels and densely: of the means in sds, of log det R, and of the squares as a share."""
    labels, ones = np.append(GROUP[:60] % 4, np.arange(4)), np.ones(60)
    data = np.column_stack([ones * (1 if is_centred else tau), ones * (not is_centred), X[:60]])
    prior = [1 / tau, -1 / tau, 0, 0] if is_centred else [1, 0, 0, 0]
    rows = np.vstack([np.column_stack([data, -Y[:60]]) / sigma, [prior] * 4])
    full = np.hstack([np.eye(4)[labels] * rows[:, :1], rows[:, 1:]])
    fractions = np.vectorize(Fraction)(full)
    gram = fractions.T @ fractions
    for i in range(6):
        others = np.arange(7) != i
        gram[others] -= np.outer(gram[others, i] / gram[i, i], gram[i])
    pivots = np.diag(gram).astype(float)

    best = -gram[:6, 6].astype(float) / pivots[:6]

    (heads,), left = Merger(labels).merge(rows[None])
    by_levels, dense = solve(left), solve(full[None])
    shared, (both,) = by_levels.gaussians()[0, :, -1], dense.gaussians()
    own = -heads[:, 1:] @ np.append(shared, 1) / heads[:, 0]
    found = [
        (by_levels, np.append(own, shared), np.log(np.abs(heads[:, 0])).sum()),
        (dense, both[:, -1], 0),
    ]
    return [
        max(
            np.abs((x - best) / np.linalg.norm(both[:, :-1], axis=1)).max(),
            abs(solved.log_det[0] + of_levels - np.log(pivots[:6]).sum() / 2),
            abs(solved.squares[0] / pivots[6] - 1),
        )
        for solved, x, of_levels in found
    ]


@pytest.mark.parametrize("is_centred", [True, False])
def test_an_sd_near_zero_costs_no_digits(is_centred):
    for tau in (1e-4, 1e-8, 1e-20, 1e-100):
        assert errors_against_fractions(is_centred, tau, 1)[0] < 1e-12


@pytest.mark.parametrize("is_centred", [True, False])
def test_where_digits_must_go_levels_lose_no_more_than_pivoted_qr(is_centred):
    for tau, sigma in [(1e6, 1), (1e12, 1), (1, 1e-6)]:
        by_levels, dense = errors_against_fractions(is_centred, tau, sigma)
        assert by_levels < 10 * dense + 1e-12


@pytest.mark.parametrize("names", [("mu", "b", "z", "theta"), ("theta",), ("b", "theta")])
def test_whitening_undoes_the_covariance_of_whatever_values_are_kept(hierarchy, names):
    part = hierarchy.select([x for x in hierarchy.labels if x.split("[")[0] in names])
    given = part.given(np.array([[0.7]]))
    mapped = given.mapped(np.eye(len(part.labels)))
    means, root = mapped.means, mapped.root(np.ones(1), np.ones(1))
    white = given.whiten(means + root.T)
    assert white.shape[1] == np.linalg.matrix_rank(root)
    assert_allclose(white.T @ white, np.eye(white.shape[1]), atol=1e-12)
    assert_allclose(given.colour(np.eye(given.normals))[: len(root.T)], means + root.T, atol=1e-12)


@pytest.mark.parametrize("names", [("mu", "b", "z", "tau"), ("theta", "tau"), ("mu", "theta")])
def test_the_check_passes_right_draws_and_sees_a_lost_correlation(hierarchy, names):
    draws = hierarchy.draws((4, 500), seed=0)
    draws = {name: draws[name] for name in names}
    assert truepost.check(draws, hierarchy).status == "agrees"
    if "mu" in names and "z" in names:
        assert truepost.check(draws | {"mu": draws["mu"][::-1]}, hierarchy).status == "disagrees"


def test_a_fit_with_groups_and_its_pymc_model_agree():
    frame = pd.DataFrame({"y": Y, "x": X, "g": GROUP.astype(str)})
    fit = truepost.fit("y ~ x + (1 | g)", frame, prior_sd=3)
    derived = derive(fit.to_pymc())
    assert len(derived.system.levels) == 35
    assert compare_posteriors(fit.posterior, derived).same


def test_thousands_of_levels_give_the_answer_on_paper():
    """With known sds and a flat mean, each group's mean is shrunk towards the grand mean."""
    y = RNG.normal(size=(2, 3000))
    with pm.Model() as model:
        theta = pm.Deterministic("theta", pm.Flat("mu") + pm.Normal("z", shape=3000))
        pm.Deterministic("offsets", (theta - theta.mean())[:500])
        pm.Normal("y", theta, observed=y)
    exact = derive(model)
    summary = exact.summary().iloc[-3000:]
    assert_allclose(summary["mean"], (2 * y.mean(axis=0) + y.mean()) / 3, atol=1e-12)
    assert_allclose(summary["sd"] ** 2, 1 / 3 + 1.5 / 3000 / 9)
    assert "too many others" in exact.omitted["offsets"]
    assert compare_posteriors(exact, exact).same


def flat_levels_beside_a_flat_mean():
    pm.Normal("y", pm.Flat("a") + pm.Flat("u", shape=35)[GROUP] + pm.Flat("b") * X, observed=Y)


def two_values_a_level():
    pm.Normal("y", pm.Normal("u", shape=(1200, 2)).sum(axis=1), observed=np.zeros(1200))


def a_long_process():
    kernel = pm.gp.cov.ExpQuad(1, pm.HalfNormal("length"))
    f = pm.gp.Latent(cov_func=kernel).prior("f", np.arange(10_000.0)[:, None])
    pm.Normal("y", f, observed=np.zeros(10_000))


def too_slow():
    u = pm.Normal("u", 0, pm.HalfNormal("a"), shape=5000)
    v = pm.Normal("v", 0, pm.HalfNormal("b"), shape=500)
    pm.Normal("y", u + v[np.arange(5000) % 500], pm.HalfNormal("c"), observed=np.zeros(5000))


REFUSED = {
    "nothing determines a, u in": flat_levels_beside_a_flat_mean,
    "1,200 values of u are tied together": two_values_a_level,
    "w has 5,000 values that are tied": lambda: pm.ZeroSumNormal("w", shape=5000),
    "10,000 × 10,000 matrix": a_long_process,
    "over a, b, c would take too long": too_slow,
}


@pytest.mark.parametrize("reason", REFUSED)
def test_the_refusal_names_its_cause(reason):
    with pytest.raises(UnsupportedModel, match=reason):
        derive(model_of(REFUSED[reason]))
