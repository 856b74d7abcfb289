"""Noise that is correlated in time. tests/model holds it to a dense solve with every other part."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import signal

import truepost
from truepost.cli import main

TWO_ROWS = {"t": [1, 2], "y": [1, 3]}
FLAT = {"prior_precision": 0, "noise_sd": 1}
OVARY = "follicles ~ sin(2*pi*Time) + cos(2*pi*Time) + (1 | Mare)"


def simulate(rows=60, series=1, rho=0.7):
    rng = np.random.default_rng(0)
    noise = signal.lfilter([np.sqrt(1 - rho**2)], [1, -rho], rng.normal(size=(series, rows)))
    ids, t = np.indices((series, rows)).reshape(2, -1)
    x = rng.normal(size=len(t))
    return pd.DataFrame({"id": ids, "t": t, "x": x, "y": 0.05 * t + x + noise.ravel()})


def moments(prediction):
    return np.array([prediction.mean, prediction.epistemic_variance, prediction.aleatoric_variance])


def assert_same_fit(one, other):
    assert_allclose(one.posterior.summary(), other.posterior.summary(), rtol=1e-6)


def test_a_forecast_starts_from_the_last_residual_and_any_other_row_does_not(tmp_path):
    fit = truepost.fit("y ~ 1 + ar(t, by=s)", TWO_ROWS | {"s": ["a", "a"]}, **FLAT, noise_corr=0.5)
    assert_allclose([fit.posterior.mean[0], fit.posterior.covariance[0, 0]], [2, 3 / 4])
    fit.save(tmp_path)
    for each in (fit, truepost.load(tmp_path)):
        found = moments(each.predict({"t": [3, 3, 2, 0], "s": ["a", "new", "a", "a"]}))
        assert_allclose(found.T, [[5 / 2, 3 / 16, 3 / 4], *[[2, 3 / 4, 1]] * 3])


def test_joint_draws_of_a_forecast_are_correlated_in_time_and_only_within_a_series():
    fit = truepost.fit("y ~ 1 + ar(t, by=s)", TWO_ROWS | {"s": ["a", "a"]}, **FLAT, noise_corr=0.5)
    new, count = pd.DataFrame({"t": [5, 3, 3, 4], "s": ["a", "a", "b", "b"]}), 40_000
    # The textbook's way: condition all six rows on the two, with a vague prior on the intercept.
    t, s = np.append([1, 2], new["t"]), np.append(["a", "a"], new["s"])
    joint = 1e7 + 0.5 ** np.abs(t[:, None] - t) * (s[:, None] == s)
    gain = np.linalg.solve(joint[:2, :2], joint[:2, 2:]).T
    mean, covariance = gain @ [1, 3], joint[2:, 2:] - gain @ joint[:2, 2:]
    draws, variances = fit.predict(new).draws(count, seed=0), np.diag(covariance)
    errors = np.sqrt((np.outer(variances, variances) + covariance**2) / count)
    assert np.abs((draws.mean(axis=0) - mean) / np.sqrt(variances / count)).max() < 4
    assert np.abs((np.cov(draws.T) - covariance) / errors).max() < 4
    independent = covariance - np.pad([[0, 0.5], [0.5, 0]], (2, 0))
    assert np.abs((np.cov(draws.T) - independent) / errors).max() > 20


def test_with_nlmes_scales_lake_hurons_weights_are_nlmes(reference_data):
    table = pd.read_csv(reference_data / "series" / "LakeHuron.csv")
    held = {"prior_precision": 0, "noise_sd": 1.260554, "noise_corr": 0.8247674}
    found = truepost.fit("level ~ I(year - 1920) + ar(year)", table, **held).posterior
    assert_allclose(found.mean, [579.17, -0.019435], rtol=3e-5)
    assert_allclose(found.sd, [0.395, 0.01266], rtol=1e-3)


def test_with_nlmes_scales_ovarys_weights_are_nlmes(reference_data):
    table = pd.read_csv(reference_data / "series" / "Ovary.csv")
    held = {"noise_sd": 3.665450, "noise_corr": 0.6074423, "group_sds": {"sd(1|Mare)": 2.807268}}
    found = truepost.fit(f"{OVARY} + ar(day, by=Mare)", table, prior_precision=0, **held).posterior
    assert_allclose(found.mean, [12.19, -2.9473, -0.88072], rtol=1e-4)
    assert_allclose(found.sd, [0.9454, 0.5026, 0.514], rtol=1e-3)


@pytest.mark.slow
def test_plain_nuts_agrees_with_the_fit_and_not_with_one_whose_correlation_is_wrong():
    table, formula = simulate(30, 4).iloc[::-1].drop([7, 50]), "y ~ t + x + ar(t, by=id)"
    fit = truepost.fit(formula, table)
    trace = fit.sample(seed=1, draws=2000, plain=True)
    assert truepost.check(trace, fit.posterior, false_alarm_rate=1e-5).status == "agrees"
    by_row = truepost.fit(formula.replace("ar(t", "ar(row"), table.assign(row=table["t"] * 7 % 31))
    assert truepost.check(trace, by_row.posterior, false_alarm_rate=1e-5).status == "disagrees"


def test_with_every_scale_learned_the_graph_of_the_plain_model_gives_the_same_posterior():
    fit = truepost.fit("y ~ t + ar(t, by=id)", simulate(10, 2).drop([4, 13]))
    own, other = fit.posterior.summary(), truepost.reference(fit.to_pymc()).summary()
    assert "noise_corr" in own.index
    assert_allclose(other.loc[own.index], own, rtol=1e-4)


def test_the_order_of_the_rows_does_not_matter():
    table, formula = simulate(20, 3), "y ~ t + ar(t, by=id)"
    fits = [truepost.fit(formula, each) for each in (table, table.sample(frac=1, random_state=1))]
    assert_same_fit(*fits)
    assert_allclose(*(moments(each.predict({"t": [22], "id": [1]})) for each in fits), rtol=1e-6)


def test_a_row_that_is_dropped_leaves_a_gap_of_two_steps():
    rows = {"t": [1, 2, 3, 4, 5], "y": [1, 2, np.nan, 3, 7]}
    fit = truepost.fit("y ~ 1 + ar(t)", rows, **FLAT, noise_corr=0.5)
    t = np.array([1, 2, 4, 5])
    precision = np.linalg.inv(0.5 ** np.abs(t[:, None] - t))
    assert fit.posterior.covariance[0, 0] == pytest.approx(1 / precision.sum())


@pytest.mark.parametrize(
    ("times", "step"),
    [
        (1e6 + np.arange(40) / 10, "0.1"),
        (pd.date_range("2020-01-01", periods=40, freq="7D"), "7 days"),
        (pd.date_range("2020-01-01", periods=40, freq="15min"), "15 minutes"),
        (pd.date_range("2020-01-01", periods=40, freq="s"), "1 second"),
        # The clocks change among the fitted rows or, in the first of these, among the forecasts.
        (pd.date_range("2024-02-23", periods=40, freq="D", tz="Europe/Paris"), "1 day"),
        (pd.date_range("2024-10-01", periods=40, freq="D", tz="Europe/London"), "1 day"),
        (pd.date_range("2024-10-26", periods=40, freq="h", tz="Europe/Paris"), "1 hour"),
        (pd.date_range("2020-01-01", periods=40, freq="MS", tz="Europe/London"), "1 month"),
        (pd.date_range("2020-07-01", periods=40, freq="ME", tz="Europe/Paris"), "1 month"),
        (pd.date_range("2020-01-01 22:00", periods=40, freq="ME", tz="America/Denver"), "1 month"),
        (pd.date_range("2020-01-01", periods=40, freq="MS"), "1 month"),
        (pd.date_range("2020-01-01", periods=40, freq="ME"), "1 month"),
        (pd.date_range("2020-01-01", periods=40, freq="QS"), "3 months"),
        (pd.date_range("1980-01-01", periods=40, freq="YS"), "12 months"),
    ],
)
def test_even_times_in_any_unit_give_the_fit_and_the_forecast_of_a_count(times, step):
    table = simulate(40).assign(when=times)
    past, later = table.iloc[:36], table.iloc[36:]
    found, right = (truepost.fit(f"y ~ x + ar({t})", past, noise_sd=1) for t in ("when", "t"))
    assert f"at a step of {step}." in str(found)
    assert_same_fit(found, right)
    assert_allclose(moments(found.predict(later)), moments(right.predict(later)), rtol=1e-6)


def test_millisecond_stamps_are_whole_steps_however_far_ahead():
    times = pd.date_range("2024-03-29", periods=5000, freq="ms")
    fit = truepost.fit("y ~ 1 + ar(t)", {"t": times[:2], "y": [1, 3]}, **FLAT, noise_corr=-0.999)
    assert_allclose(fit.predict({"t": times[[4999]]}).mean, 2 + 0.999**4998)


def test_irregular_times_have_their_median_gap_as_the_step():
    rng = np.random.default_rng(0)
    t = np.cumsum(rng.exponential(size=100))
    y = np.linalg.cholesky(0.8 ** np.abs(t[:, None] - t)) @ rng.normal(size=100)
    fit, step = truepost.fit("y ~ 1 + ar(t)", {"t": t, "y": y}), np.median(np.diff(t))
    assert fit.model.correlation.step == pytest.approx(step)
    found = fit.posterior.summary().loc["noise_corr"]
    assert abs(found["mean"] - 0.8**step) < 3 * found["sd"]


@pytest.mark.parametrize(("gaps", "step"), [([1, 1, 2.5, 3.5, 4.5], 1), ([2, 4, 6, 8, 10], 2)])
def test_the_commonest_gap_is_the_step_if_it_is_usual_or_divides_the_others(gaps, step):
    rows = {"t": np.cumsum([0, *gaps]), "y": np.arange(6)}
    fit = truepost.fit("y ~ 1 + ar(t)", rows, **FLAT, noise_corr=0.5)
    assert fit.model.correlation.step == step


def test_a_new_series_is_flagged_without_a_group_term():
    fit = truepost.fit("y ~ 1 + ar(t, by=s)", TWO_ROWS | {"s": ["a", "a"]}, **FLAT, noise_corr=0.5)
    found = fit.predict({"t": [3, 3], "s": ["a", "b"]}).to_frame()
    assert found["new_group"].tolist() == [False, True]
    assert not fit.predict().to_frame()["new_group"].any()


def test_compare_holds_the_correlation_only_in_the_formulas_that_have_one():
    table, held = simulate(20), {"noise_sd": 1, "noise_corr": 0.5}
    found = truepost.compare(["y ~ x", "y ~ x + ar(t)"], table, **held)["log_evidence"]
    assert found["y ~ x"] == pytest.approx(truepost.fit("y ~ x", table, noise_sd=1).log_evidence)
    right = truepost.fit("y ~ x + ar(t)", table, **held).log_evidence
    assert found["y ~ x + ar(t)"] == pytest.approx(right)
    with pytest.raises(ValueError, match=r"add ar\(time\)"):
        truepost.compare(["y ~ x", "y ~ t"], table, **held)


def test_thinning_is_asked_to_keep_the_variance_of_correlated_noise():
    scales = truepost.fit("y ~ x + ar(t)", simulate(20), noise_corr=0.5).solutions[0].scales
    assert_allclose(scales.variances(scales.free(np.array([[2.0], [3.0]]))), [[4], [9]])


def test_a_correlation_can_be_negative_only_where_every_gap_is_whole():
    table = simulate(rho=-0.7)
    whole = truepost.fit("y ~ t + x + ar(t)", table)
    assert whole.posterior.summary().loc["noise_corr", "q95"] < -0.4
    with pytest.raises(ValueError, match=r"t goes from 59 to 60.5, .* 1.500 .* fraction of a"):
        whole.predict({"t": [60.5], "x": [0]})
    uneven = truepost.fit("y ~ t + x + ar(t)", table.assign(t=table["t"] + (table["t"] > 9) / 2))
    assert uneven.posterior.summary().loc["noise_corr", "q5"] > 0
    assert np.isfinite(uneven.predict({"t": [60.7], "x": [0]}).mean).all()


def test_leaving_out_a_row_is_predicting_it_from_the_rows_on_both_sides():
    table = simulate(12)
    found = truepost.fit("y ~ x + ar(t)", table, prior_sd=2, noise_sd=1, noise_corr=0.6)
    design, t, y = np.column_stack([np.ones(12), table["x"]]), np.arange(12), table["y"].to_numpy()
    precision = np.linalg.inv(4 * design @ design.T + 0.6 ** np.abs(t[:, None] - t))
    own = np.diag(precision)
    right = (np.log(own / 2 / np.pi) - (precision @ y) ** 2 / own) / 2
    assert_allclose(found.leave_one_out["y"].log_densities, right)


@pytest.mark.parametrize(
    ("formula", "options", "cause"),
    [
        ("y ~ x + ar(t)", {}, r"t is 0 at both .* by=id"),
        ("y ~ x + ar(t, by=id) + ar(x)", {}, "once"),
        ("y ~ x:ar(t, by=id)", {}, "once"),
        ("y ~ x + ar(t, p=2)", {}, "Cannot read"),
        ("y ~ x + ar(1)", {}, "column of times.*always 1"),
        ("y ~ x + ar(t, 2)", {}, "column of times.*always 1"),
        ("y ~ x + ar(word)", {}, "word"),
        ("y ~ x + ar(text, by=id)", {}, "'text' holds dates as text.*pd.to_datetime"),
        ("y ~ x + ar(period, by=id)", {}, r"'period' holds periods.*\.dt\.to_timestamp"),
        ("y ~ x + ar(zero, by=id)", {}, "by=id:another_column"),
        ("y ~ x + ar(t, by=x)", {}, "No series has two rows|x"),
        ("y ~ x", {"noise_corr": 0.5}, r"add ar\(time\)"),
        ("y ~ x + ar(t, by=id)", {"noise_corr": 1}, "between -1 and 1"),
        ("y ~ x + ar(x)", {"noise_corr": -0.5}, "fractions of the step"),
        ("y ~ x", {"noise": "~ ar(t, by=id)"}, r"ar\b"),
    ],
)
def test_bad_input_is_refused_with_its_cause(formula, options, cause):
    days = pd.period_range("2020-01-01", periods=20)
    table = simulate(10, 2).assign(word="a", zero=0, period=days, text=days.astype(str))
    with pytest.raises(ValueError, match=cause):
        truepost.fit(formula, table, **options)


def test_new_dates_that_are_text_are_refused_with_the_way_to_convert_them():
    rows = {"t": pd.date_range("2020-01-01", periods=2), "y": [1, 3]}
    fit = truepost.fit("y ~ 1 + ar(t)", rows, **FLAT, noise_corr=0.5)
    with pytest.raises(ValueError, match=r"pd\.to_datetime"):
        fit.predict({"t": ["2020-01-03"]})


def test_an_update_and_a_plan_are_refused_with_the_reason():
    table = simulate(20)
    fit = truepost.fit("y ~ x + ar(t)", table, noise_sd=1)
    with pytest.raises(ValueError, match="correlated noise cannot be updated"):
        fit.update(table.assign(t=table["t"] + 20))
    with pytest.raises(ValueError, match="independent"):
        fit.plan(table, 1)


@pytest.mark.parametrize(
    ("series", "formula", "term"),
    [(1, "y ~ x + t", "ar(t)"), (6, "y ~ x + t + (1 | id)", "ar(t, by=id)")],
)
def test_the_formula_that_the_advice_gives_leaves_no_misfit(series, formula, term):
    table = simulate(180 // series, series)
    for rows in (table, table[::-1], table.sample(frac=1, random_state=0)):
        assert f"fit {formula} + {term}." in truepost.fit(formula, rows).adequacy["y"].message
    assert truepost.fit(f"{formula} + {term}", table).adequacy["y"].fits


def test_a_missed_curve_is_called_a_trend_before_a_serial_correlation():
    table = simulate(300, rho=0).eval("y = y + 3 * sin(3 * x)")
    findings = truepost.fit("y ~ x + t", table).adequacy["y"].findings
    assert [each.aspect for each in findings if each.aspect in ("trend", "order")] == [
        "trend",
        "order",
    ]


def test_a_curve_is_not_made_rough_to_stand_for_the_correlation():
    table = simulate(200).eval("y = y - x - 0.05 * t + 3 * sin(t / 25)")
    fit = truepost.fit("y ~ gp(t) + ar(t)", table)
    independent = truepost.fit("y ~ gp(t) + ar(t)", table, noise_corr=0)
    assert fit.posterior.summary().loc["noise_corr", "q5"] > 0.5
    errors = [np.std(f.predict().mean - 3 * np.sin(table["t"] / 25)) for f in (fit, independent)]
    assert errors[0] < errors[1] / 2
    assert (
        independent.features.length_scales
        == truepost.fit("y ~ gp(t)", table).features.length_scales
    )


def test_a_cycle_that_ar_cannot_describe_is_still_found():
    table = simulate(300).eval("y = y + 3 * sin(t / 2)")
    judged = truepost.fit("y ~ x + t + ar(t)", table).adequacy["y"]
    assert not judged.fits
    assert "a cycle" in judged.message


def test_the_commands_fit_report_and_forecast_monthly_dates(tmp_path, capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main([*map(str, arguments)])
        assert not stopped.value.code
        return capsys.readouterr().out

    table = simulate(26, 2)
    table["month"] = np.tile(pd.date_range("2020-01-01", periods=26, freq="MS"), 2)
    past, later = table.query("t < 24"), table.query("t >= 24")
    past.to_csv(tmp_path / "past.csv", index=False)
    later.drop(columns="y").to_csv(tmp_path / "later.csv", index=False)
    formula = "y ~ x + month + ar(month, by=id)"
    fit = ("fit", tmp_path / "past.csv", formula, "--no-mcmc", "--out", tmp_path / "out")
    assert "1 month" in run(*fit, "--noise-corr", 0.5)
    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    assert all(words in page for words in ("before whitening", "after whitening", "y, id 1"))

    run("predict", tmp_path / "out", tmp_path / "later.csv", "--out", tmp_path / "found.csv")
    right = truepost.fit(formula, past, noise_corr=0.5).predict(later)
    assert_allclose(pd.read_csv(tmp_path / "found.csv")["mean"], right.mean, rtol=1e-6)
    learned = json.loads(run(*fit, "--json", "--no-report"))["noise_corr"]
    right = truepost.fit(formula, past).posterior.summary().loc["noise_corr"]
    assert learned == pytest.approx(dict(right.drop("median")), rel=1e-5)
