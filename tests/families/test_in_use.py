"""Other families in a fit's other uses, their bad input, and offsets in Gaussian fits."""

import json

import numpy as np
import pandas as pd
import pytest

import truepost
from truepost.cli import main


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("event ~ x", {"family": "logistic"}, 'write family="bernoulli"'),
        ("count ~ x", {"family": "Negative Binomial"}, 'write family="negativebinomial"'),
        ("count ~ x", {"family": "gamma"}, "use gaussian, bernoulli"),
        ("cbind(successes, n) ~ x", {}, 'family="binomial" and trials='),
        ("successes | trials(n) ~ x", {}, 'family="binomial" and trials='),
        ("successes ~ x", {"family": "binomial"}, "goes with trials"),
        ("successes ~ x", {"trials": "n"}, "goes with trials"),
        ("count ~ x", {"family": "binomial", "trials": "n"}, r"of \d trials at row \d+"),
        ("successes ~ x", {"family": "binomial", "trials": "e"}, "whole number"),
        ("count ~ x", {"family": "bernoulli"}, r"at row \d+, but must be 0 or 1"),
        ("e ~ x", {"family": "poisson"}, "at row 0, but must be a count"),
        ("I(-n) ~ x", {"family": "poisson"}, "at row 0, but must be a count"),
        ("count ~ x", {"family": "poisson", "se": "e"}, "takes no se"),
        ("count ~ x", {"family": "poisson", "noise": "~ x"}, "takes no noise"),
        ("count ~ x", {"family": "poisson", "weights": "e"}, "takes no weights"),
        ("count ~ x", {"family": "poisson", "family_shape": 2}, "has no shape"),
        ("y ~ x + ar(e)", {"family": "t"}, "ar correlates Gaussian noise"),
        ("I(2 * x + 0 * y) ~ x", {"family": "t"}, "perfectly"),
        ("count + n ~ x", {"family": "poisson"}, "More than one response"),
        ("count ~ x + offset(100 * e)", {"family": "poisson"}, r"offset\(log\(exposure"),
        ("successes ~ x", {"family": "binomial", "trials": -1}, "number of trials must be"),
        ("y ~ x", {"noise": "~ offset(e)"}, "takes no offset"),
    ],
)
def test_bad_input_says_what_to_write(formula, options, message, table):
    with pytest.raises(ValueError, match=message):
        truepost.fit(formula, table, **options)


def test_what_only_a_gaussian_fit_can_do_is_refused(grouped, table):
    for refused in (grouped.r2, grouped.maximum_likelihood, lambda: grouped.plan(table, 1)):
        with pytest.raises(ValueError, match="only for Gaussian fits"):
            refused()
    with pytest.raises(ValueError, match="fit again on all the rows"):
        grouped.update(table)
    with pytest.raises(ValueError, match="takes no weights"):
        grouped.predict(table, weights="e")


def test_a_saved_fit_predicts_alike_and_holds_no_row(grouped, table, tmp_path):
    grouped.save(tmp_path)
    loaded, new = truepost.load(tmp_path), table.head(4).assign(g=[0, 1, 99, 99])
    pd.testing.assert_frame_equal(loaded.predict(new).to_frame(), grouped.predict(new).to_frame())
    pd.testing.assert_frame_equal(loaded.summary(), grouped.summary())
    assert loaded.log_evidence == grouped.log_evidence
    assert "no rows" in loaded.why_not_to_sample
    text = (tmp_path / "model.json").read_text()
    assert not any(f"{x:.17g}"[:12] in text for x in table["x"].sort_values()[1:-1])


def test_a_mean_that_a_few_groups_cannot_bound_is_infinite():
    rows = {"g": [0, 0, 1, 1, 2, 2], "y": [0, 1, 40, 50, 900, 950]}
    new = truepost.fit("y ~ (1 | g)", rows, family="poisson").predict({"g": [1, 3]})
    assert new.mean.tolist() == [pytest.approx(45, rel=0.02), np.inf]
    assert np.isfinite([new.median, *new.interval()]).all()


def test_effects_are_rates_and_their_ratios(grouped):
    at = {"x": [1, 0]}
    slope = grouped.posterior.summary().loc["w[x]", ["q5", "median", "q95"]].to_numpy()
    ratio = grouped.contrasts("x", at=at, scale="response")
    assert ratio[["lower", "median", "upper"]].iloc[0].tolist() == pytest.approx(
        np.exp(slope), rel=0.01
    )
    assert any("rate ratios" in note for note in ratio.attrs["notes"])
    rate = grouped.means("x", at={"x": 0}, scale="response")["median"].item()
    assert rate == pytest.approx(np.exp(grouped.posterior.summary()["median"].iloc[0]), rel=0.02)


def test_compare_prefers_the_term_that_made_the_rows(table):
    formulas = ["successes ~ 1", "successes ~ x"]
    found = truepost.compare(formulas, table, family="binomial", trials="n")
    assert found.index.tolist() == formulas[::-1]
    assert found["evidence_rank"].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("formula", "family", "options", "said"),
    [
        ("event ~ x", "bernoulli", {"priors": {"x": (-3, 0.1)}}, "prior for x conflicts"),
        ("event ~ x", "bernoulli", {"priors": {"x": (0.5, 0.1)}}, None),
        ("y ~ x", "t", {"priors": {"x": (-30, 0.1)}}, "prior for x conflicts"),
        ("count ~ x + (1 | g)", "poisson", {"priors": {"Intercept": (9, 0.1)}}, "conflicts"),
        ("count ~ x", "poisson", {"prior_sd": 0.01}, "prior dominates"),
        ("count ~ x", "poisson", {"prior_sd": 1}, None),
    ],
)
@pytest.mark.filterwarnings("ignore::truepost.FitWarning")
def test_a_prior_that_the_data_contradict_is_named(formula, family, options, said, table):
    found = truepost.fit(formula, table, family=family, **options).warnings
    assert [said in each for each in found] == [True] * bool(said)


@pytest.mark.parametrize(
    ("response", "options", "noise"),
    [
        ("successes", {"family": "binomial", "trials": "n"}, lambda _: np.pi**2 / 3),
        ("y", {"family": "t", "family_shape": 4, "noise_sd": 2}, lambda _: 8),
        ("count", {"family": "poisson"}, lambda mean: np.log(1 + 1 / mean)),
        (
            "count",
            {"family": "negativebinomial", "family_shape": 2},
            lambda mean: np.log(1 + 1 / mean + 1 / 2),
        ),
    ],
)
def test_a_groups_share_of_the_variance_is_on_the_latent_scale(response, options, noise, table):
    fit = truepost.fit(f"{response} ~ (1 | g)", table, group_sds={"sd(1|g)": 2}, **options)
    share = 4 / (4 + noise(np.exp(fit.posterior.mean[0])))
    assert fit.summary().loc["share of variance: g", "mean"] == pytest.approx(share)


@pytest.mark.parametrize(
    ("kind", "family", "said", "unsaid"),
    [
        ("poisson", "poisson", "No sign of misfit", "family="),
        ("poisson", "gaussian", 'family="poisson"', 'family="t"'),
        ("spread", "poisson", 'overdispersed.*family="negativebinomial"', "Gaussian"),
        ("spread", "negativebinomial", "No sign of misfit", "family="),
        ("zeros", "poisson", "too many zeros", "Gaussian"),
    ],
)
def test_the_judgement_names_the_family_to_try(kind, family, said, unsaid):
    rng = np.random.default_rng(0)
    factor = {"poisson": 1, "spread": rng.gamma(2, 1 / 2, 200), "zeros": rng.random(200) > 0.2}
    rows = {"y": rng.poisson(3 * factor[kind], 200)}
    message = truepost.fit("y ~ 1", rows, family=family).adequacy["y"].message
    assert pd.Series([message]).str.contains(said).item()
    assert unsaid not in message


def test_a_gaussian_fit_of_events_or_exposures_names_the_family(table):
    with pytest.warns(truepost.FitWarning, match='family="bernoulli"'):
        truepost.fit("event ~ x", table)
    with pytest.warns(truepost.FitWarning, match='exposure, give family="poisson"'):
        truepost.fit("count ~ x + offset(log(e))", table)


def test_the_report_of_counts_has_a_rootogram(grouped, tmp_path):
    grouped.report(page := tmp_path / "report.html")
    text = page.read_text(encoding="utf-8")
    assert all(words in text for words in ("Rootogram", "Poisson(μ)", "log(e)", "intercept by g"))


def test_the_commands_read_labels_as_events(table, tmp_path, capsys):
    data, out = tmp_path / "rows.csv", tmp_path / "out"
    table.assign(event=np.where(table["event"], "yes", "no")).to_csv(data, index=False)
    with pytest.raises(SystemExit, match="0"):
        main(["fit", str(data), "event ~ x", "--no-mcmc", "--json", "--out", str(out)])
    found = json.loads(capsys.readouterr().out)
    assert (found["family"], found["event"], found["noise_sd"]) == ("bernoulli", "yes", None)
    assert "Calibration" in (out / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("terms", ["x", "x + (1 | g)", "x + ar(day)"])
def test_a_gaussian_offset_is_taken_from_the_response_and_added_to_predictions(terms, table):
    rows = table.assign(day=range(60), known=100 * table["e"], total=table["y"] + 100 * table["e"])
    with_offset = truepost.fit(f"total ~ {terms} + offset(known)", rows)
    without, new = truepost.fit(f"y ~ {terms}", rows), rows.head(3).assign(day=[60, 61, 62])
    assert with_offset.posterior.mean == pytest.approx(without.posterior.mean)
    assert with_offset.leave_one_out["total"].total == pytest.approx(
        without.leave_one_out["y"].total
    )
    own, other = with_offset.predict(new), without.predict(new)
    known = new["known"].to_numpy()
    assert own.mean == pytest.approx(other.mean + known)
    assert own.interval()[0] == pytest.approx(other.interval()[0] + known)
    assert own.draws(2, seed=0) == pytest.approx(other.draws(2, seed=0) + known)
    assert own.log_density(known + 40) == pytest.approx(other.log_density(40), rel=1e-4)


def test_an_offset_is_updated_and_is_no_part_of_a_dot(table):
    rows, formula = table[["x", "e", "y"]], "y ~ . + offset(e)"
    whole, later = truepost.fit(formula, rows), truepost.fit(formula, rows[:30]).update(rows[30:])
    assert whole.features.names == ("Intercept", "x")
    assert later.predict(rows).mean == pytest.approx(whole.predict().mean)
