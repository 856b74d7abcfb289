"""A plan, against what updating the fit really removes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import truepost

FLAT = {"prior_precision": 0, "noise_sd": 1}


def left(fit, candidates):
    return fit.predict(candidates).epistemic_variance.mean()


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ a * x", {"prior_sd": 3}),
        ("y ~ rbf(x, 6)", {"prior_sd": 1e5, "weights": "z"}),
        ("y ~ gp(x, centres=4, kernel='matern32', length_scale=1)", {"prior_sd": 0.4}),
    ],
)
def test_each_row_removes_what_an_update_does_and_no_other_removes_more(trial, formula, options):
    fit, candidates = truepost.fit(formula, trial[:4], noise_sd=0.3, **options), trial[4:14]
    candidates = candidates[candidates.a.isin(trial.a[:4])]
    for label, removed in fit.plan(candidates, 6)["variance_removed"].items():
        after = {i: left(fit.update(candidates.loc[[i]]), candidates) for i in candidates.index}
        assert removed == pytest.approx(left(fit, candidates) - after[label], rel=1e-6)
        assert after[label] <= min(after.values()) * (1 + 1e-6)
        fit = fit.update(candidates.loc[[label]])


def test_a_line_is_measured_at_its_ends_again_and_again(three_rows):
    candidates = pd.DataFrame({"x": [-1, 0, 1], "site": [*"lmr"]}, index=[7, 8, 9])
    found = truepost.fit("y ~ x", three_rows, **FLAT).plan(candidates, 4)
    assert list(found.index) == [7, 9, 7, 9]
    assert list(found) == ["x", "site", "variance_removed"]
    # The mean variance is 1/n + (2/3)/Σx², from 1/3 + 1/3 to 1/7 + 1/9.
    assert found["variance_removed"].sum() == pytest.approx(2 / 3 - 1 / 7 - 1 / 9)


def expected_removal(fit, row, candidates):
    """Var(E[mean | y]) over the new y, by Bayes' rule at each node of the scales."""
    prediction, posterior = fit.predict(row), fit.posterior
    nodes, weights = np.arange(len(posterior.scales.weights)), posterior.scales.weights
    design, new = fit.predict(candidates).matrix, prediction.matrix
    means, variances = posterior.at_nodes.project(design)
    centre, spread = posterior.at_nodes.project(new)
    covariances = (posterior.at_nodes.project(design + new)[1] - variances - spread) / 2
    total = spread + prediction.noise.at(nodes, np.arange(1))
    u = np.linspace(-6, 6, 601)
    y = prediction.mean + np.sqrt(prediction.variance) * np.sinh(u)
    joint = weights[:, None] * np.exp(-((y - centre) ** 2) / total / 2) / np.sqrt(total)
    mass = joint.sum(axis=0) + 1e-300
    updated = (joint.T @ means + (joint * (y - centre) / total).T @ covariances) / mass[:, None]
    return np.average((updated - weights @ means) ** 2, 0, mass * np.cosh(u)).mean()


@pytest.mark.parametrize(
    ("options", "is_exact"),
    [({"prior_precision": 0}, True), ({}, False), ({"noise": "~ z", "seed": 0}, False)],
    ids=["flat prior", "default prior", "varying noise"],
)
def test_under_learned_scales_at_least_as_much_is_expected_to_go(trial, options, is_exact):
    fit, candidates = truepost.fit("y ~ b + x", trial[:20], **options), trial[20:30]
    row = fit.plan(candidates, 1)
    ratio = row["variance_removed"].item() / expected_removal(fit, row, candidates)
    assert ratio == pytest.approx(1, abs=1e-6) if is_exact else 0.8 < ratio < 1


def test_with_the_noise_learned_updates_remove_that_much_on_average(trial):
    # An update takes σ's prior from the new sd(y). Under so steep a line, that prior is flat.
    steep = trial.assign(y=trial.y + 1000 * trial.x)
    fit, candidates = truepost.fit("y ~ x", steep[:12], prior_precision=0), steep[12:20]
    row = fit.plan(candidates, 1)
    prediction, u = fit.predict(row), np.linspace(-4, 4, 25)
    y = prediction.mean + np.sqrt(prediction.variance) * np.sinh(u)
    density = np.exp([prediction.log_density(value)[0] for value in y]) * np.cosh(u)
    after = np.average(
        [left(fit.update(row.assign(y=value)), candidates) for value in y], 0, density
    )
    assert row["variance_removed"].item() == pytest.approx(left(fit, candidates) - after, rel=1e-3)


def test_of_two_like_rows_the_quieter_is_chosen():
    rng, z = np.random.default_rng(0), np.tile([0.0, 1.0], 30)
    fit = truepost.fit("y ~ 1", {"z": z, "y": rng.normal(0, 3 - 2.5 * z)}, noise="~ z", seed=0)
    assert list(fit.plan({"z": [0, 1]}, 2)["z"]) == [1, 1]


def test_an_offset_changes_no_plan_and_nor_do_one_responses_units(trial):
    def plan(frame):
        return truepost.fit("y + y2 ~ a * x", frame[:40]).plan(frame[40:], 8)

    plain, moved = plan(trial), plan(trial.assign(x=trial.x + 1e8, y2=trial.y2 * 1e3))
    assert list(plain.index) == list(moved.index)
    assert_allclose(moved["y2_variance_removed"], 1e6 * plain["y2_variance_removed"], rtol=1e-5)


def test_many_candidates_need_no_matrix_of_their_pairs(three_rows):
    found = truepost.fit("y ~ x", three_rows, **FLAT).plan({"x": np.linspace(-1, 1, 300_000)}, 2)
    assert list(found["x"]) == [-1, 1]


def test_what_a_gp_terms_centres_cannot_express_is_told(trial):
    fit = truepost.fit("y ~ gp(x, length_scale=1)", trial, prior_sd=1, noise_sd=1)
    assert "No update can remove" in repr(fit.plan({"x": [3, 40]}, 1))
    assert "No update can remove" not in repr(fit.plan({"x": [3, 4]}, 1))


@pytest.mark.parametrize(
    ("candidates", "n", "message"),
    [
        ({"x": [1.0]}, 0, "from 1 to the limit"),
        ({"x": [1.0]}, 1.5, "from 1 to the limit"),
        ({"x": []}, 1, "no candidates"),
        ({"z": [1.0]}, 1, "no column 'x'"),
        ({"x": [1.0, np.nan]}, 1, "row 1 has a missing predictor"),
        ({"x": [1.0, 2.0], "w": [0, 1]}, 1, "row 0 has a weight that is missing or 0"),
    ],
)
def test_bad_candidates_are_refused(three_rows, candidates, n, message):
    fit = truepost.fit("y ~ x", three_rows.assign(w=2), weights="w", **FLAT)
    with pytest.raises(ValueError, match=message):
        fit.plan(candidates, n)


def test_an_infinite_variance_is_refused():
    fit = truepost.fit(
        "y ~ C(g, levels=['a', 'b'])", {"g": [*"aaaa"], "y": [1, 2, 4, 3]}, shrink=True
    )
    with pytest.raises(ValueError, match="row 1 has an infinite variance"):
        fit.plan({"g": ["a", "b"]}, 1)
