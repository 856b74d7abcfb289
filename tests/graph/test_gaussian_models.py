"""Models with a Gaussian block, against paper, the closed form and dense textbook algebra."""

import warnings

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import truepost
from tests import textbook
from truepost import compare_posteriors, derive
from truepost.graph.block import find_block
from truepost.graph.reading import ModelGraph
from truepost.graph.system import System

pytestmark = pytest.mark.usefixtures("rare_false_alarms")

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(6, 6)), RNG.normal(size=40)


def over(density, function=lambda s: 1.0, upper=np.inf):
    return integrate.quad(lambda s: function(s) * density(s), 0, upper, epsabs=0, epsrel=1e-10)[0]


def test_three_rows_give_the_answer_worked_on_paper():
    with pm.Model(coords={"k": ["a", "b"]}) as model:
        x = pm.Data("x", [-1.0, 0, 1])
        w = pm.Normal("w", 0, tau=1, dims="k")
        pm.Deterministic("at_two", w[0] + 2 * w[1])
        pm.Normal("y", w[0] + w[1] * x, 1, observed=[0, 1, 5])
    summary = derive(model).summary()
    assert list(summary.index) == ["w[a]", "w[b]", "at_two"]
    assert_allclose(summary["mean"], [3 / 2, 5 / 3, 29 / 6])
    assert_allclose(summary["sd"] ** 2, [1 / 4, 1 / 3, 19 / 12])
    pm.set_data({"x": [1.0, 0, -1]}, model=model)
    assert_allclose(derive(model).mean[:2], [3 / 2, -5 / 3])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"noise_sd": 0.7},
        {"prior_sd": 2},
        {"prior_precision": 0},
        {"prior_precision": 2, "noise_sd": 0.5, "weights": "weight"},
        {"prior_mean": [1, 2, 3], "prior_covariance": np.eye(3) + 0.5},
        {"weights": "weight"},
    ],
    ids=str,
)
def test_a_fits_pymc_model_gives_its_closed_form(options):
    frame, formula = textbook.random_table(0, 30, 2)
    frame = frame.assign(weight=np.linspace(0.5, 2, 30), x0=frame["x0"] + 2000)
    fit = truepost.fit(formula, frame, **options)
    difference = compare_posteriors(fit.posterior, derive(fit.to_pymc()))
    assert difference.largest < 1e-5
    assert not set(difference.unshared) & set(fit.posterior.summary().index)
    assert abs(difference.log_evidence or 0) < 1e-6


def test_a_raw_polynomial_gives_its_closed_form(mcycle):
    fit = truepost.fit("accel ~ poly(times, 7, raw=True)", mcycle, prior_precision=0)
    assert compare_posteriors(fit.posterior, derive(fit.to_pymc())).largest < 1e-5


@pytest.mark.parametrize("centred", [True, False])
def test_eight_schools_matches_the_marginal_likelihood_integrated_by_scipy(schools, centred):
    def covariance(tau):
        return 25 + np.diag(tau**2 + schools.errors**2)

    def density(tau):
        likelihood = stats.multivariate_normal.pdf(schools.effects, cov=covariance(tau))
        return likelihood * 2 / (5 * np.pi * (1 + tau**2 / 25))

    def first_school(tau):
        return (25 + tau**2 * np.eye(8)[0]) @ np.linalg.solve(covariance(tau), schools.effects)

    exact, total = derive(schools(centred)), over(density, upper=2000)
    means = exact.summary()["mean"]
    assert_allclose(exact.log_evidence, np.log(total), atol=1e-6)
    assert_allclose(means["tau"], over(density, lambda tau: tau, 2000) / total, rtol=1e-6)
    assert_allclose(means["theta[A]"], over(density, first_school, 2000) / total, rtol=1e-6)
    assert_allclose(exact.scales.cdf("tau", 1.0), over(density, upper=1) / total, rtol=1e-6)


@pytest.mark.parametrize("groups", [4, 60])
def test_a_centred_hierarchy_stays_accurate_as_its_sd_goes_to_zero(groups):
    """The slope comes first and is absent from the prior's heavy rows, which needs pivoting."""
    group, x = np.arange(120) % groups, np.linspace(-1, 1, 120)
    with pm.Model() as model:
        slope, mu = pm.Normal("slope"), pm.Normal("mu")
        theta = pm.Normal("theta", mu, pm.LogNormal("tau", -40, 0.5), shape=groups)
        pm.Normal("y", theta[group] + slope * x, 1, observed=np.tile(Y, 3) - np.mean(Y))
    pooled = stats.multivariate_normal(cov=np.eye(120) + 1 + np.outer(x, x))

    graph, taus = ModelGraph(model), np.array([1e-8, 1e-17, 1e-25])
    derived = System(graph, find_block(graph, 3)).log_density(taus[:, None])
    prior = stats.lognorm.logpdf(taus, 0.5, scale=np.exp(-40))
    assert_allclose(derived - prior, pooled.logpdf(np.tile(Y, 3) - np.mean(Y)), atol=1e-6)


AFFINE = {
    "slices": lambda w: w[::-2] - w[1:4] / 3,
    "repeated indices": lambda w: -w[np.array([0, 0, 5, 2])] * np.arange(4),
    "mask": lambda w: w[np.arange(6) % 2 == 0],
    "matrix products": lambda w: (X[:4, :2] @ w.reshape((2, 3)) @ X[:3]).T.ravel(),
    "batched products": lambda w: (X.reshape(3, 6, 2) @ w.reshape((3, 2, 1))).ravel(),
    "sums": lambda w: w.reshape((2, 3)).sum(axis=0) + w.mean() + w @ X[0],
    "cumsum": lambda w: pt.cumsum(w.reshape((2, 3)), axis=0).ravel() + pt.cumsum(w),
    "joins": lambda w: pt.concatenate([w[:2], np.ones(2), pt.stack([w[3], w[5]]), pt.diff(w)]),
    "set": lambda w: pt.zeros(8)[np.array([7, 1])].set(w[:2])[2:4].set(w[5]),
    "increment": lambda w: w[np.array([0, 0, 3])].inc(w[3:])[1:3].inc(w[0]),
    "where": lambda w: pt.where(np.arange(6) > 2, w, 2 - w[0]),
    "repeats": lambda w: pt.repeat(w, 2) + pt.tile(w, 2) + pt.ones_like(w).sum() * w.shape[0],
    "outer": lambda w: pt.diagonal(pt.outer(w, pt.as_tensor(X[0]))) + pt.einsum("ij,j->i", X, w),
}


@pytest.mark.parametrize("name", AFFINE)
def test_each_affine_operation_matches_the_matrix_that_pytensor_computes(name):
    w = pt.vector(shape=(6,))
    evaluate = pm.compile([w], AFFINE[name](w), mode="FAST_COMPILE")
    offset = evaluate(np.zeros(6))
    matrix = np.column_stack([evaluate(unit) - offset for unit in np.eye(6)])
    y = Y[: len(offset)]
    with pm.Model() as model:
        pm.Normal("y", AFFINE[name](pm.Normal("w", 1, 2, shape=6)), 0.5, observed=y)
    exact = derive(model)
    covariance = np.linalg.inv(np.eye(6) / 4 + 4 * matrix.T @ matrix)
    assert not exact.scales.names
    assert_allclose(exact.covariance, covariance, atol=1e-11)
    assert_allclose(exact.mean, covariance @ (1 / 4 + 4 * matrix.T @ (y - offset)), atol=1e-11)


TIMES = np.arange(8.0)
GAPS = np.abs(TIMES - TIMES[:, None])
LATENT = {
    "walk": (
        lambda s: pm.GaussianRandomWalk("f", sigma=s, init_dist=pm.Normal.dist(0, 2), shape=8),
        lambda s: 4 + s**2 * np.minimum.outer(TIMES, TIMES),
    ),
    "autoregression": (
        lambda s: pm.AR("f", [0.6], s, init_dist=pm.Normal.dist(0, s / 0.8), shape=8),
        lambda s: (s / 0.8) ** 2 * 0.6**GAPS,
    ),
    "zero sum": (
        lambda s: pm.ZeroSumNormal("f", s, shape=8),
        lambda s: s**2 * (np.eye(8) - 1 / 8),
    ),
    "process": (
        lambda s: pm.gp.Latent(cov_func=pm.gp.cov.ExpQuad(1, s)).prior("f", TIMES[:, None]),
        lambda s: np.exp(-0.5 * (GAPS / s) ** 2) + 1e-6 * np.eye(8),
    ),
    "precision": (
        lambda s: pm.MvNormal("f", np.zeros(8), tau=s * np.linalg.inv(0.5**GAPS)),
        lambda s: 0.5**GAPS / s,
    ),
    "fixed covariance": (
        lambda s: pm.Deterministic("f", pm.MvNormal("z", np.zeros(8), 0.5**GAPS) / s),
        lambda s: 0.5**GAPS / s**2,
    ),
    "sd with a negative multiple": (
        lambda s: pm.Normal("f", 0, -2 * pt.expm1(-s), shape=8),
        lambda s: 4 * np.expm1(-s) ** 2 * np.eye(8),
    ),
    "sd by group": (
        lambda s: pm.Normal("f", 0, pt.exp(pt.stack([s, -s])[np.arange(8) % 2] / 4)),
        lambda s: np.diag(np.exp(s / 2 * (-1.0) ** TIMES)),
    ),
}


@pytest.mark.parametrize("name", LATENT)
def test_a_latent_process_matches_its_dense_covariance(name):
    (latent, covariance), y = LATENT[name], Y[:8]
    with pm.Model() as model:
        pm.Normal("y", latent(pm.Gamma("s", 4, 2)), 0.5, observed=y)

    def density(s):
        marginal = stats.multivariate_normal.pdf(y, cov=covariance(s) + np.eye(8) / 4)
        return marginal * s**3 * np.exp(-2 * s) * 16 / 6

    def last(s):
        return covariance(s)[-1] @ np.linalg.solve(covariance(s) + np.eye(8) / 4, y)

    exact, total = derive(model), over(density, upper=25)
    assert_allclose(exact.log_evidence, np.log(total), atol=1e-6)
    assert_allclose(exact.summary()["mean"]["f[7]"], over(density, last, 25) / total, rtol=1e-6)


@pytest.mark.parametrize("correlated", [False, True])
def test_missing_observations_are_imputed_by_conditioning(correlated):
    noise, y = np.eye(3) + 0.5 * correlated, np.array([1.0, np.nan, 2.0])
    with pm.Model() as model, warnings.catch_warnings(action="ignore"):
        mu = pm.Normal("mu") * np.ones(3)
        if correlated:
            pm.MvNormal("y", mu, cov=noise, observed=y)
        else:
            pm.Normal("y", mu, 1, observed=y)
    joint, seen = noise + 1, [0, 2]
    gain = np.linalg.solve(joint[np.ix_(seen, seen)], joint[seen, 1])
    exact = derive(model)
    expected = [gain @ y[seen], np.sqrt(joint[1, 1] - gain @ joint[seen, 1])]
    for label in ("y[1]", "y_unobserved[0]"):
        assert_allclose(exact.summary().loc[label, ["mean", "sd"]], expected)
    assert exact.summary().loc["y[2]"].tolist() == [2, 0, 2, 2, 2]
    assert truepost.check(exact.draws((4, 1000), seed=0), exact).status == "agrees"


def test_several_observed_variables_and_rows_of_an_mvnormal_add_up():
    noise, rows = np.array([[1.0, 0.6], [0.6, 2]]), Y.reshape(20, 2)
    with pm.Model() as model:
        mu = pm.Flat("mu", shape=2)
        pm.MvNormal("a", mu, chol=np.linalg.cholesky(noise), observed=rows[:15])
        pm.MvNormal("b", mu, cov=np.stack([noise] * 5), observed=rows[15:])
    exact = derive(model)
    assert_allclose(exact.mean, rows.mean(axis=0))
    assert_allclose(exact.covariance, noise / 20)
    assert exact.log_evidence is None


def test_do_and_observe_change_the_model_that_is_read():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), pm.HalfNormal("sd"))
    exact = derive(pm.observe(pm.do(model, {"sd": 2.0}), {"y": 5.0}))
    assert_allclose([exact.mean[0], exact.sd[0] ** 2], [1, 4 / 5])


def test_quantiles_are_right_for_a_slope_that_an_integrated_intercept_nearly_fixes():
    """A Student-t with a billion degrees of freedom is integrated, yet is Gaussian."""
    x, summaries = 300 + np.arange(40.0), []
    for prior in (lambda: pm.StudentT("a", 1e9, sigma=50), lambda: pm.Normal("a", 0, 50)):
        with pm.Model() as model:
            pm.Normal("y", prior() + pm.Normal("b") * x, 1, observed=Y)
        summaries.append(derive(model).summary().sort_index())
    assert_allclose(
        summaries[0].loc["b"], summaries[1].loc["b"], atol=1e-3 * summaries[1]["sd"]["b"]
    )


def test_a_large_offset_changes_only_the_intercept():
    summaries = []
    for offset in (0, 1e8):
        with pm.Model() as model:
            mean = pm.Normal("a", offset, 10) + pm.Normal("b") * np.arange(40)
            pm.Normal("y", mean, pm.HalfNormal("sd"), observed=Y + offset)
        summaries.append(derive(model).summary().loc[["b", "sd"]])
    assert_allclose(*summaries, atol=1e-6)


def test_many_rows_are_compressed_before_the_scalars_are_integrated():

    group, x = np.arange(20_000) % 10, np.linspace(0, 1, 20_000)
    with pm.Model() as model:
        effect = pm.HalfNormal("tau") * pm.Normal("z", shape=10)[group]
        sd = pt.exp(pm.Normal("log_sd", shape=2)[group % 2])
        pm.Normal("y", effect + pm.Normal("b") * x, sd, observed=np.sin(99 * x))
    graph = ModelGraph(model)
    rows, _ = System(graph, find_block(graph, 3)).whitened(np.ones((1, 3)))
    assert rows.shape[1] < 30


def test_bambis_group_intercepts_match_the_same_model_written_by_hand():
    import bambi

    group, x = np.arange(40) % 5, np.linspace(-1, 1, 40)
    frame = pd.DataFrame({"y": Y + group, "x": x, "g": group.astype(str)})
    normal, half = bambi.Prior("Normal", mu=0, sigma=3), bambi.Prior("HalfNormal", sigma=2)
    priors = {"Intercept": normal, "x": normal, "sigma": half}
    priors["1|g"] = bambi.Prior("Normal", mu=0, sigma=half)
    built = bambi.Model("y ~ x + (1|g)", frame, priors=priors)
    built.build()
    with pm.Model() as by_hand:
        effects = pm.Normal("1|g", 0, pm.HalfNormal("1|g_sigma", 2), shape=5)
        mean = pm.Normal("Intercept", 0, 3) + pm.Normal("x", 0, 3) * x + effects[group]
        pm.Normal("y", mean, pm.HalfNormal("sigma", 2), observed=frame["y"].to_numpy())
    difference = compare_posteriors(derive(built.backend.model), derive(by_hand))
    assert difference.table["quantity"].isin(["1|g[4]"]).any()
    assert difference.largest < 1e-4
    assert abs(difference.log_evidence) < 1e-5


def test_a_wide_design_gives_its_closed_form():
    frame, formula = textbook.random_table(0, 100, 60)
    fit = truepost.fit(formula, frame, prior_sd=1)
    assert compare_posteriors(fit.posterior, derive(fit.to_pymc())).largest < 1e-6


def test_repeated_coordinates_give_way_to_positions():
    with pm.Model(coords={"k": ["a", "a"]}) as model:
        pm.Normal("w", [0, 5], dims="k")
    exact = derive(model)
    assert exact.labels == ("w[0]", "w[1]")
    assert truepost.check(exact.draws((4, 1000), seed=0), exact).status == "agrees"
