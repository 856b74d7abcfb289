"""Cases that can be worked on paper, and the estimates that R gives for published tables."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import truepost

X, EVENTS = [0, 0, 0, 0, 1, 1, 1, 1], np.array([0, 0, 0, 1, 0, 1, 1, 1])


def test_a_poisson_rate_under_a_flat_prior_is_gamma(tmp_path):
    rows = {"y": [2, 3, 7], "e": [1, 2, 3]}
    fit = truepost.fit("y ~ offset(log(e))", rows, family="poisson", prior_precision=0)
    fit.save(tmp_path)
    rate, count = stats.gamma(12, scale=10 / 6), stats.nbinom(12, 6 / 16)
    for each in (fit, truepost.load(tmp_path)):
        new, error = each.predict({"e": [10]}), each.posterior.standard_error
        assert error <= 0.02
        assert new.mean == pytest.approx(20, abs=error * rate.std())
        assert new.aleatoric_variance == pytest.approx(new.mean)
        assert new.epistemic_variance == pytest.approx(100 / 3, rel=2 * error)
        assert np.ravel(new.interval()).tolist() == count.ppf([0.05, 0.95]).tolist()
        assert np.ravel(new.interval(noise=False)) == pytest.approx(rate.interval(0.9), abs=0.3)
        assert new.cdf(14.5) == pytest.approx(count.cdf(14), abs=0.002)
        assert new.log_density(25) == pytest.approx(count.logpmf(25), abs=0.01)
        assert new.log_density(2.5) == -np.inf
        assert new.draws(4000, seed=0).std() == pytest.approx(count.std(), rel=0.05)
        assert np.isnan(each.predict({"e": [np.nan]}).to_frame()["lower"]).all()
        with pytest.raises(ValueError, match="'e'"):
            each.predict({"x": [1]})


@pytest.mark.parametrize(
    ("y", "family", "event"),
    [
        (EVENTS, "bernoulli", None),
        (EVENTS == 1, None, True),
        (np.where(EVENTS, "yes", "no"), None, "yes"),
        (pd.Categorical(np.where(EVENTS, "a", "b"), ["b", "a"]), None, "a"),
    ],
)
def test_two_probabilities_under_a_flat_prior_are_betas(y, family, event, tmp_path):
    rows = pd.DataFrame({"x": X, "y": y})[::-1]
    truepost.fit("y ~ x", rows, family=family, prior_precision=0).save(tmp_path)
    fit = truepost.load(tmp_path)
    new = fit.predict({"x": [0, 1]})
    assert fit.features.event == event
    assert fit.posterior.mean == pytest.approx([-1.5, 3], abs=0.03)
    assert new.mean == pytest.approx([1 / 4, 3 / 4], abs=0.004)
    assert new.epistemic_variance == pytest.approx(3 / 80, rel=0.03)
    assert new.aleatoric_variance == pytest.approx(3 / 20, rel=0.02)
    medians = fit.means("x", at={"x": [0, 1]}, scale="response")["median"]
    assert medians.tolist() == pytest.approx(stats.beta.median([1, 3], [3, 1]), abs=0.01)


def test_trials_count_as_that_many_bernoulli_rows(table):
    rows = table.loc[table.index.repeat(table["n"])]
    rows = rows.assign(event=rows.groupby(level=0).cumcount() < rows["successes"])
    whole = truepost.fit("successes ~ x", table, family="binomial", trials="n")
    apart = truepost.fit("event ~ x", rows)
    ways = np.log(special.comb(table["n"], table["successes"])).sum()
    assert whole.posterior.mean == pytest.approx(
        apart.posterior.mean, abs=0.02 * whole.posterior.sd.min()
    )
    assert whole.log_evidence == pytest.approx(apart.log_evidence + ways, abs=0.02)
    new = {"x": [0.0]}
    assert whole.predict(new, trials=7).mean == pytest.approx(7 * whole.predict(new).mean)


@pytest.mark.slow
def test_a_group_that_is_left_out_is_scored_by_the_gamma_rate_of_the_others():
    rows = pd.DataFrame({"y": [2, 3, 7, 1, 4, 6], "g": [0, 0, 1, 1, 2, 2]})
    options = {"family": "poisson", "leave_out": "g"}
    found = truepost.compare(["y ~ 1", "y ~ (1 | g)"], rows, **options)["loo_log_density"]
    y = rows["y"].to_numpy().reshape(3, 2)
    exact = stats.nbinom.logpmf(own := y.sum(axis=1), y.sum() - own, 4 / 6)
    assert found["y ~ 1"] == pytest.approx(
        (exact + stats.binom.logpmf(y[:, 0], own, 0.5)).sum(), abs=0.03
    )
    # With group effects, sum over a grid of the flat intercept, their sd and each group's effect.
    mean, sd, z = np.ix_(*(np.linspace(*ends, 100) for ends in [(-6, 8), (0.03, 6), (-6, 6)]))
    rates, step = np.exp(mean + sd * z), 12 / 99
    each = [stats.poisson.pmf(a, rates) * stats.poisson.pmf(b, rates) for a, b in y]
    each = (np.array(each) * stats.norm.pdf(z)).sum(axis=-1) * step
    prior = np.exp(-sd[..., 0])
    rests = [(np.delete(each, g, 0).prod(axis=0) * prior).sum() for g in range(3)]
    exact = np.log((each.prod(axis=0) * prior).sum() / rests).sum()
    assert found["y ~ (1 | g)"] == pytest.approx(exact, abs=0.05)


@pytest.mark.parametrize(("freedom", "variance"), [(4, 8), (2, np.inf)])
def test_a_scale_is_not_an_sd(freedom, variance):
    rows = {"y": [1, 2, 4, 5, 9]}
    new = truepost.fit("y ~ 1", rows, family="t", noise_sd=2, family_shape=freedom).predict()
    assert new.aleatoric_variance == pytest.approx(variance)
    assert new.cdf(new.interval()[1]) == pytest.approx(0.95, abs=1e-3)


def test_separated_rows_are_finite_only_under_a_proper_prior():
    rows = {"x": range(8), "z": [3, 1, 4, 1, 5, 0, 2, 6], "y": [False] * 4 + [True] * 4}
    with pytest.warns(truepost.FitWarning, match="told perfectly by x "):
        assert 0 < truepost.fit("y ~ z + x", rows).posterior.mean[2] < 5
    with pytest.raises(ValueError, match=r"no posterior.*by x "):
        truepost.fit("y ~ x", rows, prior_precision=0)
    with pytest.raises(ValueError, match="nothing bounds the intercept"):
        truepost.fit("y ~ 1", {"y": [0, 0, 0]}, family="poisson")


# Each weight's maximum-likelihood estimate, by its position, and then those of the scales.
PUBLISHED = {
    "Insurance": (
        "Claims ~ C(District) + Group + Age + offset(log(Holders))",
        {"family": "poisson"},
        {1: 0.025868, 2: 0.038524, 3: 0.23421},
    ),
    "quine": (
        "Days ~ Eth + Sex + Age + Lrn",
        {"family": "negativebinomial"},
        {0: 2.8946, 1: -0.56937, 2: 0.08232, 6: 0.29211},
    ),
    "cbpp": (
        "incidence ~ C(period) + (1 | herd)",
        {"family": "binomial", "trials": "size", "group_sds": {"sd(1|herd)": 0.64752}},
        {0: -1.3992, 1: -0.99141, 2: -1.1278, 3: -1.5795},
    ),
    "toenail": (
        'I(outcome == "moderate or severe") ~ treatment * time + (1 | patientID)',
        {"family": "bernoulli"},
        {0: -1.6183, 1: -0.16076, 2: -0.391, 3: -0.13679, 4: 4.0066},
    ),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_the_posterior_lies_about_the_published_estimates(name, reference_data):
    formula, options, known = PUBLISHED[name]
    table = pd.read_csv(reference_data / "families" / f"{name}.csv")
    posterior = truepost.fit(formula, table, **options).posterior
    found = posterior.summary().iloc[list(known)]
    assert posterior.standard_error <= 0.02
    assert ((found["median"] - list(known.values())) / found["sd"]).abs().max() < 0.1


@pytest.mark.parametrize(
    ("name", "held", "errors"),
    [
        ("Insurance", {}, [0.04302, 0.05051, 0.06167]),
        ("quine", {"family_shape": 1.275}, [0.2284, 0.1533, 0.1599, 0.1865]),
    ],
)
def test_given_any_shape_the_sds_are_near_the_published_errors(name, held, errors, reference_data):
    formula, options, known = PUBLISHED[name]
    table = pd.read_csv(reference_data / "families" / f"{name}.csv")
    sds = truepost.fit(formula, table, **options, **held).posterior.sd
    assert sds[list(known)] == pytest.approx(errors, rel=0.05)


def test_quines_shape_is_near_its_estimate_which_does_not_allow_for_the_weights(reference_data):
    formula, options, _ = PUBLISHED["quine"]
    table = pd.read_csv(reference_data / "families" / "quine.csv")
    shape = truepost.fit(formula, table, **options).summary().loc["shape"]
    assert shape["mean"] == pytest.approx(1.275 * (146 - 7) / 146, abs=0.1 * 0.161)
    assert shape["sd"] == pytest.approx(0.161, rel=0.05)


@pytest.mark.long
def test_crossed_factors_have_glmers_weights_on_verbagg(reference_data):
    table = pd.read_csv(reference_data / "families" / "VerbAgg.csv.gz")
    formula = "r2 ~ Anger + Gender + btype + situ + (1 | id) + (1 | item)"
    posterior = truepost.fit(formula, table).posterior
    known, found = [0.1992, 0.0574, 0.3206, -1.0586, -2.1051, -1.0553], posterior.summary()
    assert posterior.standard_error <= 0.02
    assert np.abs((posterior.mean - known) / posterior.sd).max() < 0.1
    assert found["q5"].iloc[6] < 1.3395 < found["median"].iloc[6]  # Laplace's modes lie low.
    assert found["q5"].iloc[7] < 0.4952 < found["median"].iloc[7]


def test_cbpp_has_the_published_posterior(reference_data):
    table = pd.read_csv(reference_data / "families" / "cbpp.csv")
    options = {"family": "binomial", "trials": "size", "prior_precision": 0}
    found = truepost.fit("incidence ~ C(period) + (1 | herd)", table, **options).summary()
    assert found["mean"].tolist()[:5] == pytest.approx(
        [-1.415, -1.006, -1.147, -1.637, 0.72], abs=0.008
    )
    assert found["sd"].tolist()[:4] == pytest.approx([0.254, 0.311, 0.332, 0.445], rel=0.02)


def test_a_t_passes_by_the_outliers_of_phones_and_has_no_mean(reference_data):
    table = pd.read_csv(reference_data / "families" / "phones.csv")
    fit = truepost.fit("calls ~ year", table, family="t", prior_precision=0)
    new = fit.predict({"year": [60]}).to_frame().iloc[0]
    assert fit.summary().loc["year", ["mean", "sd"]].tolist() == pytest.approx(
        [1.124, 0.055], abs=0.002
    )
    assert fit.summary().loc["nu", "mean"] == pytest.approx(0.45, abs=0.01)
    assert np.isnan(new["mean"])
    assert new["aleatoric_sd"] == np.inf
    assert new["lower"] < new["median"] == pytest.approx(fit.posterior.mean @ [1, 60], abs=0.05)
    assert 'family="t"' in truepost.fit("calls ~ year", table).adequacy["calls"].message
