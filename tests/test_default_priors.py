"""The default prior leaves estimates where the rows put them, and says when it shrinks them."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, special, stats

import truepost
from truepost.cli import main


def simulate(rows, columns, signal=1.0, seed=0, correlation=0.0):
    rng = np.random.default_rng(seed)
    x = np.sqrt(1 - correlation) * rng.normal(size=(rows, columns))
    x += np.sqrt(correlation) * rng.normal(size=(rows, 1))
    y = 5 + signal * x @ rng.normal(size=columns) + rng.normal(size=rows)
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def mixed(rows=30):
    table = simulate(rows, 2)
    return table.assign(g=np.resize([*"abac"], rows), w=np.linspace(0.5, 2, rows))


def grouped(groups, between, within, seed=0):
    """x has these sds between and within the groups, and y follows the second where it can."""
    rng, g = np.random.default_rng(seed), np.repeat(np.arange(groups), 4)
    across, inside = between * rng.normal(size=groups)[g], within * rng.normal(size=len(g))
    signal = inside if within else across + 0.7 * rng.normal(size=groups)[g]
    return pd.DataFrame({"g": g, "x": across + inside, "y": rng.normal(signal, 0.3)})


def studies(se):
    y = np.resize([0, 0.01, 5, -5, 3, 9], len(se))
    return pd.DataFrame({"g": range(len(se)), "x": np.arange(len(se)) ** 2, "y": y, "se": se})


def largest_move(fit, flat):
    """How far the worst of all contrasts lies from the flat prior's, in its posterior sds."""
    gap = fit.posterior.mean - flat.posterior.mean
    return np.sqrt(gap @ np.linalg.solve(fit.posterior.covariance, gap))


DETERMINED = {
    "two degrees of freedom": ("y ~ .", simulate(4, 1), {}),
    "two left of thirteen": ("y ~ .", simulate(13, 10), {}),
    "almost no noise": ("y ~ .", simulate(6, 3, signal=1000), {}),
    "no signal": ("y ~ .", simulate(6, 3, signal=0), {}),
    "collinear": ("y ~ .", simulate(30, 4, correlation=0.999999), {}),
    "a known noise that dwarfs y": ("y ~ .", simulate(4, 1), {"noise_sd": 30}),
    "categories and weights": ("y ~ x0 * g", mixed(9), {"weights": "w"}),
    "no intercept, far from 0": ("y ~ 0 + g", mixed().eval("y = y + 1000"), {}),
    "a spline and a polynomial": ("y ~ bs(x0, df=5) + poly(x1, 3)", mixed(), {}),
    "a covariate of three groups": ("y ~ x + (1 | g)", grouped(3, 1, 0), {}),
    "a slope that only shows within groups": ("y ~ x + (1 | g)", grouped(25, 5, 1), {}),
    "unequal errors": ("y ~ x", studies([0.01, 0.01, 1, 1, 30]), {"se": "se"}),
    "unequal studies": ("y ~ x + (1 | g)", studies([0.01, 0.01, 1, 1, 1, 30]), {"se": "se"}),
}


@pytest.mark.parametrize("case", DETERMINED)
def test_no_contrast_moves_a_tenth_of_an_sd_from_the_flat_priors(case):
    formula, table, options = DETERMINED[case]
    fit = truepost.fit(formula, table, **options)
    flat = truepost.fit(formula, table, prior_precision=0, **options)
    assert largest_move(fit, flat) < 0.1
    assert_allclose(fit.posterior.sd, flat.posterior.sd, rtol=0.05)
    assert np.isfinite(fit.log_evidence)
    assert "prior_sd" not in fit.posterior.summary().index
    assert not fit.shrinks


def test_one_effect_among_nulls_keeps_its_size_unless_shrinkage_is_asked_for():
    table = simulate(60, 10, signal=0).assign(treated=np.arange(60) % 2)
    table["y"] += 0.8 * table["treated"]
    flat = truepost.fit("y ~ .", table, prior_precision=0)
    assert largest_move(truepost.fit("y ~ .", table), flat) < 0.01
    assert largest_move(truepost.fit("y ~ .", table, shrink=True), flat) > 1


def test_plant_growth_has_the_contrasts_of_emmeans(reference_data):
    plants = pd.read_csv(reference_data / "effects" / "PlantGrowth.csv")
    contrasts = truepost.fit("weight ~ group", plants).contrasts("group")
    assert_allclose(sorted(contrasts["mean"].abs()), [0.371, 0.494, 0.865], atol=0.002)


@pytest.mark.parametrize("noise_sd", [0.7, 40])
def test_under_a_known_noise_it_is_zellners_prior(noise_sd):
    table = mixed()
    x, y, w = table[["x0", "x1"]].to_numpy(), table["y"].to_numpy(), table["w"].to_numpy()
    unit = max(np.cov(y, aweights=w, ddof=0) ** 0.5, noise_sd / np.sqrt(w.mean()))
    prior = (10 * unit) ** 2 * np.linalg.inv(np.cov(x.T, aweights=w, ddof=0))
    x = x - np.average(x, axis=0, weights=w)
    covariance = np.linalg.inv(np.linalg.inv(prior) + x.T * w @ x / noise_sd**2)
    # The flat intercept leaves the density of the rows' contrasts, over the root of their number.
    contrasts = linalg.helmert(len(y))
    of_y = contrasts @ (x @ prior @ x.T + np.diag(noise_sd**2 / w)) @ contrasts.T
    evidence = stats.multivariate_normal(cov=of_y).logpdf(contrasts @ y)

    fit = truepost.fit("y ~ x0 + x1", table, weights="w", noise_sd=noise_sd)
    assert_allclose(fit.posterior.mean[1:], covariance @ (x.T * w) @ y / noise_sd**2)
    assert_allclose(fit.posterior.covariance[1:, 1:], covariance)
    assert_allclose(fit.log_evidence, evidence - np.log(np.sqrt(len(y)) * unit))


def test_with_a_learned_noise_the_evidence_matches_a_dense_integral():
    table = simulate(8, 2)
    x, y = table[["x0", "x1"]].to_numpy(), table["y"].to_numpy()
    contrasts, unit, step = linalg.helmert(8), y.std(), 0.05
    signal = (10 * unit) ** 2 * contrasts @ x @ np.linalg.inv(np.cov(x.T, ddof=0)) @ x.T
    sds = unit * np.exp(np.arange(-6, 4, step))
    each = (stats.multivariate_normal(cov=signal @ contrasts.T + s**2 * np.eye(7)) for s in sds)
    logs = np.array([normal.logpdf(contrasts @ y) for normal in each])
    logs += stats.expon(scale=unit).logpdf(sds) + np.log(step * sds / np.sqrt(8) / unit)

    fit = truepost.fit("y ~ .", table)
    assert_allclose(fit.log_evidence, special.logsumexp(logs))
    assert_allclose(fit.posterior.summary().loc["noise_sd", "mean"], special.softmax(logs) @ sds)


def test_it_depends_only_on_the_space_that_the_columns_span():
    table = mixed()
    fit = truepost.fit("y ~ x0 + x1 + g", table)
    other = truepost.fit("y ~ I(1000 * x0 + 7) + I(x0 - x1) + C(g, reference='c')", table)
    assert_allclose(other.log_evidence, fit.log_evidence)
    assert_allclose(other.predict(table).interval(), fit.predict(table).interval(), rtol=1e-6)


def test_a_direction_that_no_row_touches_keeps_its_prior_and_is_flagged():
    table = mixed().eval("copy = x0")
    fit = truepost.fit("y ~ x0 + copy", table)
    difference = np.array([0, 1, -1]) * table["x0"].std(ddof=0) / np.sqrt(2)
    sd = np.sqrt(difference @ fit.posterior.covariance @ difference)
    assert_allclose(sd, 10 * table["y"].std(ddof=0))
    assert any("copy" in warning for warning in fit.warnings)
    assert fit.predict({"x0": [0.5, 0.5], "copy": [0.5, 0]}).extrapolating.tolist() == [False, True]


@pytest.mark.parametrize(
    ("rows", "shrink", "shrinks"),
    [
        (3, None, True),
        (5, None, True),
        (6, None, False),
        (5, False, False),
        (30, True, True),
    ],
)
def test_shrinkage_applies_on_request_or_with_under_two_degrees_of_freedom(rows, shrink, shrinks):
    fit = truepost.fit("y ~ .", simulate(rows, 3), shrink=shrink)
    assert fit.shrinks == shrinks
    assert ("prior_sd" in fit.posterior.summary().index) == shrinks
    assert ("shrunk" in str(fit)) == shrinks


def test_degrees_of_freedom_go_by_the_rank_and_not_by_the_columns():
    assert not truepost.fit("y ~ x0 + I(2 * x0) + I(3 * x0)", simulate(4, 1)).shrinks


@pytest.mark.parametrize("options", [{"shrink": "yes"}, {"shrink": True, "prior_sd": 1}])
def test_a_choice_of_shrinkage_that_means_nothing_is_refused(options):
    with pytest.raises(ValueError, match="shrink"):
        truepost.fit("y ~ x0", mixed(), **options)


@pytest.mark.parametrize("shrink", [None, False, True])
@pytest.mark.parametrize("first", [4, 12])
def test_a_saved_fit_updates_to_the_fit_on_all_the_rows(first, shrink, tmp_path):
    table, formula = mixed(), "y ~ x0 + x1 + g"
    truepost.fit(formula, table[:first], shrink=shrink).save(tmp_path)
    later = truepost.load(tmp_path).update(table[first:])
    whole = truepost.fit(formula, table, shrink=shrink)
    assert later.shrinks == whole.shrinks
    assert_allclose(later.posterior.mean, whole.posterior.mean, rtol=1e-7)
    assert_allclose(later.posterior.sd, whole.posterior.sd, rtol=1e-7)
    assert_allclose(later.log_evidence, whole.log_evidence)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x0 * g", {"weights": "w"}),
        ("y ~ 0 + x0 + g", {"noise_sd": 9}),
        ("y ~ x0 + I(2 * x0) + x1", {}),
        ("y ~ x0 + x1 + g", {"priors": {"x0": (0, 0.1)}}),
        ("y ~ x0 + (1 | g)", {"se": "w"}),
    ],
)
def test_the_plain_model_has_the_same_prior(formula, options):
    fit = truepost.fit(formula, mixed(), **options)
    derived = truepost.derive(fit.to_pymc())
    assert truepost.compare_posteriors(fit.posterior, derived).same


def test_compare_passes_the_choice_on_and_names_the_formulas_that_shrink():
    table, formulas = simulate(5, 3), ["y ~ x0", "y ~ ."]
    assert truepost.compare(formulas, table).attrs["shrunk"] == ["y ~ ."]
    ranked = truepost.compare(formulas, table, shrink=True)
    expected = truepost.fit("y ~ x0", table, shrink=True).log_evidence
    assert_allclose(ranked.loc["y ~ x0", "log_evidence"], expected)


def test_the_estimator_shrinks():
    from truepost.sklearn import BayesianRegressor

    table = simulate(20, 5)
    estimator = BayesianRegressor().fit(table.drop(columns="y"), table["y"])
    assert_allclose(estimator.coef_, truepost.fit("y ~ .", table, shrink=True).posterior.mean[1:])


@pytest.mark.parametrize(
    ("rows", "flags", "shrinks"),
    [(30, [], False), (30, ["--shrink"], True), (5, [], True), (5, ["--no-shrink"], False)],
)
def test_the_commands_and_the_report_say_when_they_shrink(rows, flags, shrinks, tmp_path, capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            raise SystemExit(main([*map(str, arguments), *flags]))
        assert not stopped.value.code
        return capsys.readouterr().out

    simulate(rows, 3).to_csv(path := tmp_path / "table.csv", index=False)
    fit = ("fit", path, "y ~ .", "--no-mcmc", "--out", tmp_path / "out")
    assert json.loads(run(*fit, "--json", "--no-report"))["shrunk"] == shrinks
    assert ("shrunk" in run(*fit)) == shrinks
    assert ("shrunk" in (tmp_path / "out" / "report.html").read_text("utf-8")) == shrinks
    assert ("shrunk" in run("compare", path, "y ~ .", "y ~ x0")) == shrinks
