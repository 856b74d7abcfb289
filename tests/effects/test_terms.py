"""Whole terms, against least squares without them, a direct integral, and counted draws."""

import numpy as np
from numpy.testing import assert_allclose
from scipy import stats

import truepost

FLAT = {"prior_precision": 0, "noise_sd": 1}


def squares_left(y, *columns):
    design = np.column_stack([np.ones(len(y)), *columns])
    return np.square(y - design @ np.linalg.lstsq(design, y)[0]).sum()


def test_unbalanced_terms_get_their_type_3_sums_of_squares(trial):
    a = np.column_stack([1.0 * (trial.a == level) - (trial.a == "r") for level in "pq"])
    b, x = np.where(trial[["b"]] == "u", 1, -1), (trial[["x"]] - trial.x.mean()).to_numpy()
    columns = {"a": a, "b": b, "x": x, "a:b": a * b, "a:x": a * x}
    whole = squares_left(trial.y, *columns.values())
    found = truepost.fit("y ~ a * b + a * x", trial, **FLAT).terms()
    assert list(found["term"]) == list(columns)
    for term, df, tail in found.itertuples(index=False):
        rise = squares_left(trial.y, *(v for k, v in columns.items() if k != term)) - whole
        assert df == columns[term].shape[1]
        assert_allclose(tail, stats.chi2.sf(rise, df), rtol=1e-7)


def test_a_learned_noise_averages_the_tail_over_its_posterior(trial):
    y, a = trial.y[:12].to_numpy(), trial.a[:12]
    left, sd = squares_left(y, a == "p", a == "q"), np.linspace(0.01, 20, 20_000)
    mass = sd**-9 * np.exp(-left / (2 * sd**2) - sd / y.std())
    expected = np.average(stats.chi2.sf((squares_left(y) - left) / sd**2, 2), weights=mass)
    found = truepost.fit("y ~ a", trial[:12], prior_precision=0).terms()
    assert_allclose(found["tail_probability"], expected, rtol=1e-6)


def test_the_tail_is_the_share_of_draws_outside_the_ellipsoid(trial):
    """Under shrinkage each node has its own mean, so the posterior is far from one Gaussian."""
    fit, count = truepost.fit("y2 ~ a", trial[:15], shrink=True), 10_000
    mean, covariance = fit.posterior.mean[1:], fit.posterior.covariance[1:, 1:]
    steps = fit.posterior.draws(count, seed=0)["w"][:, 1:] - mean
    radius = mean @ np.linalg.solve(covariance, mean)
    share = np.mean(np.vecdot(steps, np.linalg.solve(covariance, steps.T).T) > radius)
    error = np.sqrt(share * (1 - share) / count)
    assert abs(fit.terms()["tail_probability"][0] - share) < 4 * error
    assert abs(stats.chi2.sf(radius, 2) - share) > 4 * error


def test_a_nested_term_holds_the_inner_factor_and_its_interaction(trial):
    found = truepost.fit("y ~ a / b", trial, **FLAT).terms().iloc[1]
    outer = [trial.a == level for level in "pq"]
    inner = [(trial.a == level) & (trial.b == "u") for level in "pqr"]
    rise = squares_left(trial.y, *outer) - squares_left(trial.y, *outer, *inner)
    assert_allclose([found["df"], found["tail_probability"]], [3, stats.chi2.sf(rise, 3)])


def test_a_categorys_term_counts_what_another_factor_adds_to_its_levels(trial):
    hidden = truepost.fit('y ~ b + x + I(x * (b == "v"))', trial, **FLAT).terms()
    written_out = truepost.fit("y ~ b * x", trial, **FLAT).terms()
    assert_allclose(hidden["tail_probability"][0], written_out["tail_probability"][0])


def test_what_the_rows_do_not_determine_is_not_tested(with_an_empty_cell):
    found = truepost.fit("y ~ a * b", with_an_empty_cell, noise_sd=1).terms()
    assert list(found["df"]) == [0, 0, 0]
    assert found["tail_probability"].isna().all()
    assert "determine no contrast" in str(found)


def test_a_smooth_matters_only_where_there_is_a_curve(trial):
    found = truepost.fit("y2 ~ rbf(x, 6) + rbf(z, 6)", trial, noise_sd=1).terms()
    curve, nothing = found["tail_probability"]
    assert curve < 1e-10
    assert nothing > 0.05


def test_a_tail_too_small_to_resolve_is_given_as_a_bound_and_not_as_0(trial):
    exact = truepost.fit("y2 ~ x", trial, prior_precision=0, noise_sd=1e-3)
    sampled = truepost.fit("high ~ x", trial.assign(high=trial.y2 > 3))
    for fit, most in ((exact, 1e-299), (sampled, 1e-3)):
        found = fit.terms()
        assert 0 < found["tail_probability"][0] < most
        assert "stands for any that is smaller" in str(found)
