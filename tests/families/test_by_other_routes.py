"""The formulas against SciPy, the density against PyMC, and the quadrature against sums."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import truepost
from truepost.mcmc.plain import log_densities
from truepost.model.choices import FAMILIES
from truepost.model.family import Given
from truepost.nonconjugate import SampledSolution

ETA, GIVEN = np.array([-3.0, 0.2, 2.5]), Given(np.array(2.25), np.array(3.5), np.array(6.0))
IN_SCIPY = {
    "bernoulli": stats.bernoulli(special.expit(ETA)),
    "binomial": stats.binom(6, special.expit(ETA)),
    "poisson": stats.poisson(np.exp(ETA)),
    "negativebinomial": stats.nbinom(3.5, 3.5 / (3.5 + np.exp(ETA))),
    "t": stats.t(3.5, ETA, 1.5),
}


@pytest.mark.parametrize("name", IN_SCIPY)
def test_a_family_is_scipys_distribution(name):
    family, known = FAMILIES[name](), IN_SCIPY[name]
    given = GIVEN._replace(trials=np.array(1.0)) if name == "bernoulli" else GIVEN
    y, log_density = np.array([[0.0], [1.0]]), known.logpdf if name == "t" else known.logpmf
    assert family.log_density(y, ETA, given) == pytest.approx(log_density(y))
    assert family.cdf(y, ETA, given) == pytest.approx(known.cdf(y))
    assert family.link.mean(ETA, given.trials) == pytest.approx(known.mean())
    assert family.variance(ETA, given) == pytest.approx(known.var())
    above, below = (family.log_kernel(y, ETA + step, given) for step in (1e-5, -1e-5))
    assert family.slopes(y, ETA, given)[0] == pytest.approx((above - below) / 2e-5, rel=1e-6)
    draws = family.draws(np.tile(ETA, (20_000, 1)), given, np.random.default_rng(0))
    assert (draws <= 0).mean(axis=0) == pytest.approx(known.cdf(0), abs=4 * 0.5 / np.sqrt(20_000))


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("event ~ x + rbf(e, 3)", {"family": "bernoulli", "priors": {"x": (1, 2)}}),
        ("successes ~ 0 + C(h) + x", {"family": "binomial", "trials": "n"}),
        ("count ~ x + offset(log(e))", {"family": "negativebinomial", "family_shape": 2}),
        ("y ~ x + offset(e)", {"family": "t", "noise": "~ x", "shrink": True}),
    ],
)
def test_the_density_is_that_of_the_plain_model(formula, options, table):
    fit = truepost.fit(formula, table, **options)
    conditional, draws = fit.solutions[0].conditional, fit.posterior.draws(3, seed=0)
    free = conditional.free(np.hstack([fit.solutions[0].theta_of(draws), draws["w"]]))
    steps = 1e-5 * np.eye(free.shape[1])
    slopes = [(conditional.values(at + steps) - conditional.values(at - steps)) for at in free]
    own = conditional.log_density(free) - np.linalg.slogdet(np.array(slopes) / 2e-5)[1]
    assert np.ptp(own - log_densities(fit.model, fit.rows, draws)) < 1e-6


@pytest.mark.parametrize("terms", ["(1 | g)", "(1 + x | g)", "(1 | g) + (1 | h)"])
def test_the_quadrature_is_a_sum_over_a_fine_grid(terms, table):
    """The prior is held by a Gaussian fit's parts, so that nothing need be sampled."""
    start = truepost.fit("count ~ x", table, family="poisson")
    parts = truepost.fit(f"count ~ x + {terms}", table, noise_sd=1, prior_sd=3)
    model = replace(parts.model, family=start.model.family, noise=start.model.noise)
    (solution,) = SampledSolution.of_each_output(model, parts.state.summary, parts.rows)
    conditional = solution.conditional
    theta = conditional.values(conditional.starts()[:1] + 0.3)
    value = dict(zip((each.name for each in conditional.scalars), theta[0], strict=True))

    eta = value["w[Intercept]"] + value["w[x]"] * table["x"].to_numpy()
    eta += np.array([value.get(f"b(h)[{h}, 1]", 0) for h in table["h"]])
    z = np.linspace(-7, 7, 141)
    first, second = (each.ravel() for each in np.meshgrid(z, z if "x" in terms else 0))
    rho, sd = value.get("corr(1,x|g)", 0), value.get("sd(x|g)", 0)
    slope = sd * (rho * first + np.sqrt(1 - rho**2) * second)
    eta = eta + (value["sd(1|g)"] * first)[:, None] + np.outer(slope, table["x"])
    by_level = stats.poisson.logpmf(table["count"], np.exp(eta)) @ np.eye(10)[table["g"]]
    prior = special.log_softmax(-(first**2 + second**2) / 2)
    expected = special.logsumexp(by_level + prior[:, None], axis=0).sum()

    at = conditional.unknowns_of(theta), solution.scales.at(theta)
    assert conditional.likelihood(*at, 15) == pytest.approx(expected, abs=1e-4)
    assert conditional.likelihood(*at, 1) != pytest.approx(expected, abs=1e-2)  # Laplace's


def test_a_skewed_effect_has_its_own_quantiles_and_a_new_group_the_prior():
    rows = {"g": [0] * 6 + [1] * 2, "y": [False] * 6 + [True, False]}
    held = {"priors": {"Intercept": (0, 1e-6)}, "group_sds": {"sd(1|g)": 4}}
    fit = truepost.fit("y ~ (1 | g)", rows, **held)
    b = np.linspace(-30, 30, 6001)
    prior = special.softmax(-(b**2) / 32)
    density = prior * special.expit(-b) ** 6 / (prior @ special.expit(-b) ** 6)
    found, new = fit.group_effects("g").iloc[0], fit.predict({"g": [0, 2]})
    assert found["mean"] == pytest.approx(density @ b, abs=4 * found["sd"] / np.sqrt(3000))
    below = np.interp([found["lower"], found["upper"]], b, np.cumsum(density))
    assert below == pytest.approx([0.05, 0.95], abs=4 * np.sqrt(0.05 * 0.95 / 3000))
    assert new.mean[0] == pytest.approx(density @ special.expit(b), rel=0.12)
    assert new.epistemic_variance[1] == pytest.approx(
        prior @ (special.expit(b) - 0.5) ** 2, rel=1e-3
    )
    assert new.new_group.tolist() == [False, True]


def test_a_few_rows_and_a_polynomial_stand_in_for_very_many():
    """With two levels and a flat prior, each level's total count gives its rate a Gamma."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": np.arange(20_000) % 2, "e": rng.uniform(0.5, 1, 20_000)})
    rows["y"] = rng.poisson(0.05 * rows["e"] * (1 + rows["x"]))
    fit = truepost.fit("y ~ x + offset(log(e))", rows, family="poisson", prior_precision=0)
    totals = rows.groupby("x").sum()
    means = (special.digamma(totals["y"]) - np.log(totals["e"])).to_numpy()
    sds = np.sqrt(np.cumsum(special.polygamma(1, totals["y"])))
    errors = (fit.posterior.mean - np.diff(means, prepend=0)) / sds
    assert np.abs(errors).max() < fit.posterior.standard_error <= 0.02
    assert fit.posterior.sd == pytest.approx(sds, rel=0.02)


def test_leaving_a_row_out_is_fitting_without_it():
    y = np.array([2, 3, 7, 4, 1, 5, 3, 4])
    loo = truepost.fit("y ~ 1", {"y": y}, family="poisson", prior_precision=0).leave_one_out["y"]
    others = stats.nbinom(y.sum() - y, 7 / 8)
    assert loo.log_densities == pytest.approx(others.logpmf(y), abs=0.03)
    assert ((others.cdf(y - 1) - 0.01 < loo.pit) & (loo.pit < others.cdf(y) + 0.01)).all()


@pytest.fixture(scope="module")
def trace(grouped, rare_false_alarms):
    return grouped.sample(seed=0)


def test_a_fit_that_rests_on_draws_takes_its_effects_from_them(grouped, trace):
    found = truepost.Fit.of(grouped.state, grouped.table, grouped.rows, trace=trace)
    assert found.posterior.method == "given draws"
    assert found.log_evidence is None
    own, other = found.predict(), grouped.predict()
    assert np.abs((own.mean - other.mean) / np.sqrt(other.epistemic_variance)).max() < 0.15


def test_nuts_agrees_with_the_right_model_alone(grouped, table, trace):
    assert grouped.verdict_on(trace).status == "agrees"
    without_offset = truepost.fit("count ~ x + (1 | g)", table, family="poisson")
    assert without_offset.verdict_on(trace).status == "disagrees"
    effects, draws = grouped.group_effects("g"), trace["posterior"]["b(g)"][..., 0]
    assert np.abs((draws.mean(["chain", "draw"]) - effects["mean"]) / effects["sd"]).max() < 0.15
    means = trace["predictions"]["mu"].mean(["chain", "draw"]).to_numpy()
    assert grouped.predict().mean == pytest.approx(means, rel=0.03)
    assert {"log_likelihood", "prior_predictive"} <= set(trace.children)


@pytest.mark.slow
def test_nuts_finds_the_weight_of_a_column_in_large_units(table):
    rows, options = table.assign(x=100 * table["x"]), {"priors": {"x": (0, 1)}}
    fit = truepost.fit("count ~ x", rows, family="poisson", **options)
    verdict = truepost.check(fit.sample(seed=1), fit.posterior, false_alarm_rate=1e-5)
    assert verdict.status == "agrees"
