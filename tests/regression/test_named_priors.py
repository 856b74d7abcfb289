"""Priors by name, against the textbook's dense formulas, the model's graph and NUTS."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, stats

import truepost
from truepost import conjugate
from truepost.report.priors import marginal_prior, prior_plates
from truepost.report.subject import Subject

pytestmark = pytest.mark.filterwarnings("ignore::truepost.FitWarning")
PRIORS = {"x": (-1.5, 0.2), "g[T.b]": "flat"}


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x, z, g = rng.normal(3, 1, 30), rng.normal(10, 2, 30), np.tile(list("abc"), 10)
    y = 5 - 2 * x + 0.3 * z + 1.5 * (g == "b") + rng.normal(size=30)
    columns = {"x": x, "z": z, "g": g, "y": y, "y2": z + rng.normal(size=30), "twice": 2 * x}
    return pd.DataFrame(columns | {"k": rng.uniform(0.5, 2, 30), "zero": 0.0})


def assert_same(one, other, rtol=1e-7):
    assert_allclose(one.mean, other.mean, rtol=rtol, atol=1e-9)
    assert_allclose(one.covariance, other.covariance, rtol=rtol, atol=1e-9)


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ x + twice", "y ~ x + zero"])
def test_equal_priors_on_every_weight_are_the_lectures(table, formula):
    priors = dict.fromkeys(["Intercept", "x", formula.split()[-1]], (0, 2))
    fit = truepost.fit(formula, table, priors=priors, noise_sd=0.5)
    given = fit.rows.design, table["y"].to_numpy()
    precisions = {"prior_precision": 0.25, "noise_precision": 4}
    assert_same(fit.posterior, conjugate.posterior(*given, **precisions))
    assert_allclose(fit.log_evidence, conjugate.log_evidence(*given, **precisions))


@pytest.mark.parametrize("other", ["z", "twice"])
def test_learned_scales_equal_a_dense_integral(table, other):
    priors = {"Intercept": (4, 3), "x": (-1.5, 0.2)}
    fit = truepost.fit(f"y ~ x + {other}", table, priors=priors, weights="k", shrink=True)
    phi, y, k = fit.rows.design, table["y"].to_numpy(), table["k"].to_numpy()
    unit, spread = (np.sqrt(np.cov(table[c], aweights=k, ddof=0)) for c in ("y", other))
    sigma, tau = (
        a.ravel() for a in np.meshgrid(np.arange(-1, 1.5, 0.04), np.arange(-20, 12, 0.25))
    )
    sigma, tau, m = np.exp(sigma), np.exp(tau), np.array([4, -1.5, 0])
    s = np.column_stack([9 + 0 * tau, 0.04 + 0 * tau, (tau / spread) ** 2])
    marginal = phi * s[:, None] @ phi.T + sigma[:, None, None] ** 2 * np.diag(1 / k)
    solved = np.linalg.solve(marginal, (y - phi @ m)[:, None])[..., 0]
    log_y = -(solved @ (y - phi @ m) + np.linalg.slogdet(2 * np.pi * marginal)[1]) / 2
    prior = stats.expon.pdf(sigma, scale=unit * k.mean() ** 0.5) * stats.halfcauchy.pdf(
        tau, 0, unit
    )
    mass = np.exp(log_y) * prior * sigma * tau * 0.04 * 0.25
    assert_allclose(fit.log_evidence, np.log(mass.sum()), atol=1e-6)
    assert_allclose(fit.posterior.mean, mass @ (m + s * (solved @ phi)) / mass.sum(), rtol=1e-5)


@pytest.mark.parametrize(
    ("formula", "priors", "options"),
    [
        ("y ~ x * g + z", PRIORS, {"weights": "k"}),
        ("y ~ x + g", {"Intercept": (0, 5), "g": "flat"}, {"noise_sd": 1}),
        ("y ~ 0 + g + x", {"g[a]": (8, 1)}, {}),
        ("y ~ x + g", PRIORS, {"prior_sd": 3}),
        ("y ~ x + twice", {"x": (1, 1)}, {"prior_precision": 0}),
        ("y ~ x + z", {"x": (0, 1)}, {"prior_mean": [1, 2, 3], "prior_covariance": 1 + np.eye(3)}),
    ],
)
def test_the_plain_models_graph_has_the_same_posterior(table, formula, priors, options):
    fit = truepost.fit(formula, table, priors=priors, **options)
    derived = truepost.derive(fit.to_pymc())
    assert_same(derived.select(fit.posterior.labels), fit.posterior, 1e-5)
    unnamed = truepost.fit(formula, table, **options | {"prior_precision": None})
    assert not np.allclose(unnamed.posterior.mean, fit.posterior.mean, rtol=1e-3)


def test_the_others_keep_their_marginal_default_prior(table):
    """Levels are exchangeable, so b − a and c − a have a correlation of 1/2 that naming ends."""
    default, named = (
        truepost.fit("y ~ g", table, priors=p, shrink=True) for p in (None, {"g[T.b]": (1, 2)})
    )
    precisions = []
    for fit in (default, named):
        root = fit.posterior.given(np.array([[1.0, 3.0]])).root(np.ones(1), np.zeros(1))
        data = fit.rows.design.T @ fit.rows.design
        precisions.append(np.linalg.inv(root @ root.T) - data)
    kept = np.linalg.inv(precisions[0][1:, 1:])[1, 1]
    assert_allclose(precisions[1], linalg.block_diag(0, 1 / 4, 1 / kept), atol=1e-9)


def test_flat_on_every_term_is_the_flat_prior(table):
    fit = truepost.fit("y ~ x * g", table, priors=dict.fromkeys(["x", "g", "g : x"], "flat"))
    assert_same(fit.posterior, truepost.fit("y ~ x * g", table, prior_precision=0).posterior)
    assert fit.log_evidence is None
    assert not fit.warnings


def test_a_very_tight_prior_is_an_offset(table):
    fit = truepost.fit("y ~ x + z", table, priors={"x": (-2, 1e-9), "z": "flat"}, noise_sd=1)
    offset = truepost.fit("I(y + 2 * x) ~ z", table, prior_precision=0, noise_sd=1).posterior
    assert_allclose(fit.posterior.mean, np.insert(offset.mean, 1, -2))
    assert_allclose(fit.posterior.sd, np.insert(offset.sd, 1, 1e-9), rtol=1e-5)


def test_a_conflict_keeps_both_modes_and_is_warned_of(table):
    fit = truepost.fit("y ~ 1", table, priors={"Intercept": (table["y"].mean() + 25, 2)})
    y, mean = table["y"].to_numpy(), np.linspace(-10, 50, 3001)
    sigma = np.exp(np.arange(-1, 6, 0.02))[:, None]
    squares = ((y[:, None] - mean) ** 2).sum(axis=0)
    mass = np.exp(-squares / sigma**2 / 2 - sigma / y.std() - (mean - y.mean() - 25) ** 2 / 8)
    mass = (mass / sigma**29).sum(axis=0)
    assert 0.001 < mass[mean > y.mean() + 10].sum() / mass.sum() < 0.999
    assert_allclose(fit.posterior.mean, mass @ mean / mass.sum(), rtol=1e-6)
    assert any("Intercept conflicts with the data" in text for text in fit.warnings)
    assert not truepost.fit("y ~ x", table, priors={"x": (-2, 1)}).warnings


def test_leave_one_out_equals_refitting(table):
    options = {"priors": PRIORS, "prior_sd": 5, "noise_sd": 1}
    found = truepost.fit("y ~ x + g", table, **options).leave_one_out["y"].log_densities
    for i in (0, 7):
        rest = truepost.fit("y ~ x + g", table.drop(i), **options)
        assert_allclose(found[i], rest.predict(table.loc[[i]]).log_density(table["y"][i]))


def test_they_are_saved_and_updated(table, tmp_path):
    truepost.fit("y + y2 ~ x + g", table[:12], priors=PRIORS).save(tmp_path)
    updated = truepost.load(tmp_path).update(table[12:])
    for name in ("y", "y2"):
        whole = truepost.fit(f"{name} ~ x + g", table, priors=PRIORS)
        assert_same(updated.posterior[name], whole.posterior, 1e-8)


def test_a_noise_formula_of_an_intercept_is_constant_noise(table, tmp_path):
    priors = {"x": (-1.5, 0.2), "Intercept": (5, 2)}
    exact = truepost.fit("y ~ x + z", table, priors=priors)
    truepost.fit("y ~ x + z", table, priors=priors, noise="~ 1").save(tmp_path)
    varying = truepost.load(tmp_path)
    error = 5 * varying.posterior.standard_error * exact.posterior.sd
    assert (abs(varying.posterior.mean - exact.posterior.mean) < error).all()
    assert abs(varying.log_evidence - exact.log_evidence) < 5 * varying.posterior.log_evidence_error


@pytest.mark.usefixtures("rare_false_alarms")
@pytest.mark.parametrize(
    ("formula", "options"), [("y ~ x + g", {"weights": "k"}), ("y ~ x + g", {"noise": "~ z"})]
)
def test_nuts_agrees_and_rejects_the_default_prior(table, formula, options):
    fit = truepost.fit(formula, table, priors=PRIORS, **options)
    trace = fit.sample(seed=1, chains=2)
    assert truepost.check(trace, fit.posterior).status == "agrees"
    default = truepost.fit(formula, table, **options)
    assert truepost.check(trace, default.posterior).status == "disagrees"


@pytest.mark.parametrize("options", [{}, {"noise_sd": 2}, {"noise_sd": 2, "prior_sd": 3}])
def test_the_fast_model_has_the_plain_models_density(table, options):
    fit = truepost.fit("y + y2 ~ x + g + zero", table, priors={**PRIORS, "zero": (1, 2)}, **options)
    assert fit.sample(seed=1, chains=1, draws=20, tune=30)["posterior"].log_density_gap < 1e-9


@pytest.mark.parametrize(
    ("formula", "priors", "message"),
    [
        ("y ~ x + g", {"xx": "flat"}, r"'xx'.*Intercept, x, g\[T.b\], g\[T.c\], g\.$"),
        ("y ~ x", {"x": (0, 0)}, "sd of the prior for x must be a positive"),
        ("y ~ x", {"x": (np.nan, 1)}, "a finite mean and an sd"),
        ("y ~ x", {"x": "Flat"}, 'for x is "flat", or'),
        ("y ~ x", [("x", "flat")], "maps names to priors"),
        ("y ~ x * z", {"x:z": "flat", "z:x": (0, 1)}, "x:z has two priors"),
        (
            "y ~ x + twice",
            {"x": "flat", "twice": "flat"},
            "x, twice are constant or collinear",
        ),
        ("y ~ gp(x)", {"gp(x)": "flat"}, "belongs to a gp term"),
    ],
)
def test_bad_priors_are_refused_by_name(table, formula, priors, message):
    with pytest.raises(ValueError, match=message):
        truepost.fit(formula, table, priors=priors)


def test_compare_gives_each_formula_the_priors_that_it_has(table):
    ranked = truepost.compare(["y ~ z", "y ~ x + z"], table, priors={"x": (-2, 1)})
    for formula, priors in [("y ~ z", None), ("y ~ x + z", {"x": (-2, 1)})]:
        alone = truepost.fit(formula, table, priors=priors)
        assert_allclose(ranked["log_evidence"][formula], alone.log_evidence)
    with pytest.raises(ValueError, match=r"'xx'.*Intercept, z, x"):
        truepost.compare(["y ~ z", "y ~ x"], table, priors={"xx": (-2, 1)})


def test_the_report_draws_the_priors_that_the_trace_draws_from(table):
    fit = truepost.fit("y ~ x + g", table, priors={"g": (1, 2), "g[T.c]": (-3, 0.5)})
    model, draws = (
        Subject(fit),
        fit.sample(seed=1, chains=1, draws=20, tune=30)["prior"]["w"][0],
    )
    for j in (1, 2, 3):
        uniform = marginal_prior(fit.solutions[0], j).cdf(draws.values[:, [j]])[:, 0]
        assert stats.kstest(uniform, "uniform").pvalue > 1e-4
    (plate,) = prior_plates(model)
    titles = ["g[T.b]: N(1, 2²)", "g[T.c]: N(−3, 0.5²)", "Intercept: flat", "x: not named"]
    assert [panel.title for panel in plate.panels] == titles


def test_the_summary_has_the_quantiles_of_the_narrowed_gaussian(table):
    fit = truepost.fit("y ~ x + z + g", table, priors=PRIORS, prior_sd=3, noise_sd=1)
    posterior = fit.posterior
    expected = stats.norm(posterior.mean, np.sqrt(np.diag(posterior.covariance))).ppf(0.75)
    assert_allclose(posterior.summary(interval=0.5)["q75"], expected)
