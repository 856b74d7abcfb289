import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern

import truepost
from truepost.features import Features, Formula
from truepost.features.gp import sample, search
from truepost.features.gp.stationary import ORDERS


def wave(rows=60, seed=0):
    """y depends on x, and not on z."""
    rng = np.random.default_rng(seed)
    x, z = rng.uniform(size=(2, rows))
    return pd.DataFrame({"x": x, "z": z, "y": np.sin(9 * x) + rng.normal(0, 0.1, rows)})


def frozen(text, frame, **given):
    return Features.freeze(Formula.parse(text, frame.columns), frame, **given)


def lengths(text, frame, **given):
    found = frozen(text, frame, **given).length_scales
    return np.array([length for term in found.values() for length in term.values()])


def kernel_of(features):
    (state,) = features.to_json()["states"].values()
    return state["kernel"]


@pytest.mark.parametrize("kernel", ORDERS)
def test_with_every_row_a_centre_it_is_scikit_learns_gaussian_process(kernel):
    data, new = wave(25), 3 * wave(40, seed=1) - 1
    formula = f"y ~ 0 + gp(x, z, centres=25, kernel='{kernel}', length_scale=[0.15, 0.4])"
    fit = truepost.fit(formula, data, prior_sd=1.3, noise_sd=0.2)
    theirs = GaussianProcessRegressor(
        ConstantKernel(1.3**2) * Matern([0.15, 0.4], nu=ORDERS[kernel]), alpha=0.04, optimizer=None
    ).fit(data[["x", "z"]], data["y"])
    mean, sd = theirs.predict(new[["x", "z"]], return_std=True)
    assert len(fit.features.names) == 25
    assert_allclose(fit.predict(new).mean, mean, atol=1e-7)
    assert_allclose(np.sqrt(fit.predict(new).epistemic_variance), sd, atol=1e-7)
    assert fit.log_evidence == pytest.approx(theirs.log_marginal_likelihood_value_, abs=1e-6)


def test_epistemic_variance_rises_in_a_gap_and_returns_to_the_priors():
    data = wave(100).query("x < 0.3 or x > 0.7")
    fit = truepost.fit("y ~ 0 + gp(x)", data, prior_sd=1.5)
    among, gap, far, farthest = fit.predict({"x": [0.15, 0.5, 30, 1e90]}).epistemic_variance
    assert 10 * among < gap < far
    assert_allclose([far, farthest], 1.5**2)


def test_the_length_scale_maximises_the_evidence_at_the_given_scales():
    data, weights = wave(), np.random.default_rng(1).uniform(1, 9, 60)
    given = {"weights": weights, "prior_sd": 3.0, "noise_sd": 0.2}

    def cost(length):
        gram = Matern(length, nu=2.5)(data[["x"]]) + 1 + np.outer(data["z"], data["z"])
        return -stats.multivariate_normal.logpdf(data["y"], cov=9 * gram + np.diag(0.04 / weights))

    best = optimize.minimize_scalar(cost, bounds=(0.05, 5))
    (found,) = lengths("y ~ z + gp(x, kernel='matern52')", data, **given)
    (unaware,) = lengths("y ~ z + gp(x, kernel='matern52')", data)
    assert cost(found) < best.fun + 0.2 < cost(unaware)


def test_an_input_that_does_not_matter_gets_a_long_length_scale():
    x, z = lengths("y ~ gp(x, z)", wave())
    assert z > 20 * x


def test_smooth_data_get_a_smooth_kernel_and_few_columns_and_rough_data_a_rough_one():
    smooth = frozen("y ~ gp(x)", wave(200))
    assert kernel_of(smooth) == "gaussian"
    assert len(smooth.names) < 20
    walk = pd.DataFrame({"x": range(200), "y": np.random.default_rng(0).normal(size=200).cumsum()})
    assert kernel_of(frozen("y ~ gp(x)", walk)) == "matern12"


def test_fast_wiggles_on_a_trend_are_not_taken_for_noise():
    data = wave(250).eval("y = y + 5 * x + 0.5 * sin(120 * x)")
    fit = truepost.fit("y ~ gp(x)", data)
    assert np.sqrt(fit.predict({"x": [0.5]}).aleatoric_variance) < 0.15


def test_the_evidence_counts_what_other_terms_explain():
    data = wave(100).assign(g=["a", "b"] * 50).eval("y = y + 2 * (g == 'a') + sin(30 * z)")
    features = frozen("y ~ gp(x) + g + gp(z)", data)
    assert features.length_scales["gp(x)"]["x"] > 2.5 * features.length_scales["gp(z)"]["z"]
    first, second = features.kernels
    assert (first.start, second.start, second.stop) == (1, first.stop + 1, len(features.names))
    assert features.names[first.stop] == "g[T.b]"
    fit = truepost.fit("y ~ gp(x) + g + gp(z)", data)
    assert np.sqrt(fit.predict(data[:1]).aleatoric_variance) < 0.13


def test_several_responses_share_length_scales_whatever_their_units():
    data = wave().eval("v = 1e6 * (sin(9 * z) + y - sin(9 * x))")
    x, z = lengths("y + v ~ gp(x, z)", data)
    assert 0.5 < x / z < 2


@pytest.mark.parametrize("on_a_grid", [False, True])
def test_results_do_not_depend_on_units_offsets_or_the_order_of_rows(on_a_grid):
    data = wave(64)
    if on_a_grid:  # where many candidates for the next centre are tied
        data = data.assign(x=np.arange(64) // 8 / 7, z=np.arange(64) % 8 / 7)
        data = data.eval("y = sin(4 * x) * cos(3 * z) + 0.05 * y")
    moved = data.eval("x = 1e-7 * x + 3e-5\nz = 3e11 * z - 1e12\ny = 70 * y + 1e4")
    first, second = frozen("y ~ gp(x, z)", data), frozen("y ~ gp(x, z)", moved[::-1])
    assert_allclose(second.design(moved), first.design(data), atol=1e-6)
    assert frozen("y ~ gp(x, z)", data) == first


@pytest.mark.parametrize("copies", [1, 30, 80])
def test_the_noise_does_not_collapse_onto_copied_rows(copies):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(80, 4)), columns=list("abcd"))
    data["y"] = np.sin(2 * data["a"]) + data["b"] * data["c"] + rng.normal(0, 0.5, 80)
    fit = truepost.fit("y ~ gp(a, b, c, d, kernel='matern32')", pd.concat([data, data[:copies]]))
    assert np.sqrt(fit.predict(data[:1]).aleatoric_variance) > 0.25


def test_replicates_that_differ_are_all_kept():
    x = np.repeat(np.arange(8.0), 25)
    y = np.tile(np.arange(25), 8) < np.where(x % 2, 22, 3)  # without copies, 0 and 1 at each x
    fit = truepost.fit("y ~ gp(x)", {"x": x, "y": y.astype(float)})
    assert_allclose(fit.predict({"x": [2, 3]}).mean, [0.12, 0.88], atol=0.05)


@pytest.mark.parametrize("rows", [2, 3, 5])
def test_a_few_rows_give_finite_predictions(rows):
    prediction = truepost.fit("y ~ gp(x, z)", wave(rows)).predict(wave(4, seed=1))
    assert np.isfinite(prediction.interval(0.9)).all()


def test_data_without_noise_are_interpolated():
    data = wave().eval("y = sin(9 * x)")
    fit = truepost.fit("y ~ gp(x)", data)
    assert_allclose(fit.predict({"x": [0.33, 0.5]}).mean, np.sin([2.97, 4.5]), atol=1e-3)


def test_one_wild_input_leaves_the_length_scale_alone():
    data = wave()
    wild = pd.concat([data, pd.DataFrame({"x": [-1e12], "y": [0.0]})])
    assert_allclose(lengths("y ~ gp(x)", wild), lengths("y ~ gp(x)", data), rtol=0.2)


def test_a_dates_length_scale_is_in_days():
    data = wave().assign(x=lambda d: (1000 * d["x"]).round())
    dated = data.assign(x=pd.Timestamp("2020-01-01") + pd.to_timedelta(data["x"], unit="D"))
    assert_allclose(lengths("y ~ gp(x)", dated), lengths("y ~ gp(x)", data))


def test_a_long_table_is_placed_from_a_sample_and_its_extremes(monkeypatch):
    sizes, evidence = [], search.log_evidence
    monkeypatch.setattr(search, "_HEATS", ((50, 20),))
    monkeypatch.setattr(search, "_FINAL", (100, 10))
    monkeypatch.setattr(sample, "MOST_CANDIDATES", 500)
    monkeypatch.setattr(
        search, "log_evidence", lambda r, at: sizes.append(len(r.weights)) or evidence(r, at)
    )
    data = wave(100_000)
    data.loc[77, "x"] = 40
    design = frozen("y ~ 0 + gp(x)", data).design(data)
    assert max(sizes) == 100
    assert np.square(design).sum(axis=1).min() > 1 - 1e-5


def test_given_settings_need_no_rows_and_make_an_update_equal_one_fit():
    data, given = wave(), {"prior_sd": 1, "noise_sd": 0.1}
    formula = "y ~ gp(x, centres=[0, 0.3, 0.6, 1], kernel='gaussian', length_scale=0.2)"
    later = truepost.fit(formula, data[:0], **given).update(data)
    assert_allclose(later.posterior.mean, truepost.fit(formula, data, **given).posterior.mean)
    assert "as given" in later.features.notes[0]


def test_terms_share_the_columns_that_the_limit_leaves(monkeypatch):
    monkeypatch.setattr("truepost.features.gp.placement.MAX_COLUMNS", 31)
    rough = "kernel='matern12', length_scale=0.1"
    features = frozen(f"y ~ gp(x, z, {rough}) + gp(x, centres=4) + gp(z, {rough})", wave())
    assert [len(columns) for columns in features.kernels] == [13, 4, 13]


def test_the_note_says_that_length_scales_are_point_estimates(freeze):
    (note,) = freeze("y ~ gp(log(x), z)", wave()).notes
    assert "gp(log(x), z)" in note
    assert "point estimates" in note
    assert freeze("y ~ x", wave()).notes == ()


def test_features_survive_json_and_rounding_in_it():
    features, new = frozen("y ~ gp(scale(x), z)", wave().eval("y = x * z")), 3 * wave(seed=1) - 1
    loaded = Features.from_json(json.loads(json.dumps(features.to_json(), allow_nan=False)))
    assert loaded == features
    assert_array_equal(loaded.design(new), features.design(new))
    # Another machine rounds otherwise. Data without noise give the worst-conditioned factor.
    saved = features.to_json()
    state = saved["states"]["gp(scale(x), z)"]
    state["length_scales"] = np.nextafter(state["length_scales"], 0).tolist()
    assert_allclose(Features.from_json(saved).design(new), features.design(new), atol=1e-7)


@pytest.mark.parametrize(
    "damage",
    [
        {"kernel": "cosine"},
        {"length_scales": [0.0, 1.0]},
        {"length_scales": [1e-300, 1.0]},
        {"centres": [[0.0, 0.0], [0.0, 0.0]]},
        {"centres": [[0.0, 0.0], [1.0]]},
        {"centres": [[float(k), 0.0] for k in range(2001)]},
        {"origins": [0.0], "length_scales": [1.0], "centres": [[0.0], [1.0]]},
    ],
)
def test_a_damaged_state_is_refused(damage):
    saved = frozen("y ~ gp(x, z, centres=2)", wave(10)).to_json()
    saved["states"]["gp(x, z, centres=2)"] |= damage
    with pytest.raises(ValueError, match="saved features are damaged"):
        Features.from_json(saved)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y ~ gp(x):z", "cannot be part of an interaction"),
        ("y ~ gp(x) * g", "cannot be part of an interaction"),
        ("y ~ exp(gp(x))", "cannot stand inside a function"),
        ("y ~ gp(gp(x))", "cannot stand inside a function"),
        ("gp(y) ~ x", "cannot be a response"),
        ("y ~ gp()", "gp takes columns"),
        ("y ~ gp(x, kernel=matern32)", "name in quotes"),
        ("y ~ gp(x, 9)", "gp takes columns, centres"),
        ("y ~ gp(x, x)", "each at most once"),
        ("y ~ gp(x, width=1)", "centres, kernel, length_scale"),
        ("y ~ gp(x, g)", r"g holds text.*\+ g"),
        ("y ~ gp(x, same)", "same has only one value"),
        ("y ~ gp(x, kernel='cosine')", "'gaussian', 'matern52'"),
        ("y ~ gp(x, centres=0)", "whole number from 1"),
        ("y ~ gp(x, centres=2001)", "limit of 2,000"),
        ("y ~ gp(x, z, centres=[0, 1])", "a number for each input"),
        ("y ~ gp(x, centres=[1, 1])", "listed twice"),
        ("y ~ gp(x, length_scale=-1)", "positive number"),
        ("y ~ gp(x, length_scale=[1, 2])", "one for each input"),
        ("y ~ gp(x, length_scale=1e-30)", "length scales apart"),
        ("y ~ rbf(z, 1995) + gp(x, centres=10)", "limit of 2,000 design columns"),
    ],
)
def test_misuse_is_named(text, message):
    with pytest.raises(ValueError, match=message):
        frozen(text, wave(10).assign(g=["a", "b"] * 5, same=3.0))


def test_a_prior_so_wide_that_rounding_would_hide_the_data_is_refused():
    with pytest.raises(ValueError, match="sd of a gp term's curve"):
        truepost.fit("y ~ gp(x)", wave(), prior_sd=1e6)
    widest = truepost.fit("y ~ gp(x)", wave(), prior_sd=500)
    assert np.sqrt(widest.predict({"x": [0.5]}).aleatoric_variance) < 0.13


def test_no_rows_and_no_settings_is_an_error():
    with pytest.raises(ValueError, match="no rows to place it from"):
        frozen("y ~ gp(x)", wave(0))
