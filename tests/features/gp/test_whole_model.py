"""Length scales are chosen under the whole model: groups, other terms and the noise."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

from truepost.features import Features, Formula

CURVE = "gp(t, kernel='gaussian')"


def frozen(text, frame, **given):
    return Features.freeze(Formula.parse(text, frame.columns), frame, **given)


def length(text, frame, **given):
    """The length scale of t in the first gp term."""
    return next(iter(frozen(text, frame, **given).length_scales.values()))["t"]


def is_near(found, expected, factor):
    return 1 / factor < found / expected < factor


def panel(seed, groups=20):
    """Groups at 12 times each. `clean` has no group effect, and `b` is one of sd 1."""
    rng = np.random.default_rng(seed)
    g, t = np.repeat(np.arange(groups), 12), np.tile(np.linspace(0, 6, 12), groups)
    clean = np.sin(t) + rng.normal(0, 0.5, len(t))
    return pd.DataFrame({"g": g, "t": t, "clean": clean, "b": rng.normal(size=groups)[g]})


def scattered(seed, rows=200):
    """Uniform inputs, standard normal noise e, and `clean`: a curve in t with little noise."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.uniform(0, 6, (rows, 3)), columns=["t", "x", "z"])
    return data.assign(e=rng.normal(size=rows)).eval("clean = sin(2 * t) + 0.1 * e")


@pytest.mark.parametrize("seed", range(10))
def test_large_group_effects_leave_the_length_scale_alone(seed):
    data = panel(seed).eval("y = clean + 10 * b")
    assert is_near(length("y ~ gp(t) + (1 | g)", data), length("clean ~ gp(t)", data), 1.25)


def test_large_group_slopes_leave_the_length_scale_alone_whatever_their_origin():
    data = panel(0).assign(x=np.random.default_rng(1).normal(size=240))
    data = data.eval("y = clean + 10 * b * (1 + x)").eval("x = x + 2000")
    assert is_near(length("y ~ gp(t) + (x | g)", data), length("clean ~ gp(t)", data), 1.25)


def test_the_names_of_groups_and_the_order_of_rows_do_not_matter():
    data = panel(0, groups=25).eval("y = clean + 10 * b")
    renamed = data.assign(g=[f"id {7 * g % 25}" for g in data["g"]])[::-1]
    formula = f"y ~ {CURVE} + (1 | g)"
    assert_allclose(length(formula, renamed), length(formula, data), rtol=1e-6)


def test_the_order_of_rows_does_not_matter_where_rounded_responses_tie():
    data = panel(0, groups=25).eval("y = clean + b").round({"y": 0})
    formula = f"y ~ {CURVE} + (1 | g)"
    assert_allclose(length(formula, data[::-1]), length(formula, data), rtol=1e-6)


def test_a_sample_of_very_many_small_groups_takes_them_whole():
    data = scattered(0, 200_000).assign(g=np.arange(200_000) // 2)
    data["y"] = data["clean"] + np.random.default_rng(1).normal(0, 300, 100_000)[data["g"]]
    expected = length(f"clean ~ {CURVE}", data[:500])
    assert is_near(length(f"y ~ {CURVE} + (1 | g)", data), expected, 1.25)


@pytest.mark.parametrize("slope", [1e2, 1e8])
def test_a_strong_linear_term_leaves_the_length_scale_alone(slope):
    data = scattered(0).eval(f"y = clean + {slope} * x")
    assert is_near(length("y ~ gp(t) + x", data), length("clean ~ gp(t)", data), 1.1)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("other", ["gp(x)", "rbf(x, 12)"])
def test_a_smooth_a_hundred_times_as_large_leaves_the_length_scale_alone(other, seed):
    data = scattered(seed)
    bumps = frozen("clean ~ 0 + rbf(x, 12)", data).design(data)
    large = np.sin(data["x"]) if other == "gp(x)" else bumps @ np.sin(np.arange(12))
    data["y"] = data["clean"] + 100 * large
    assert is_near(length(f"y ~ gp(t) + {other}", data), length("clean ~ gp(t)", data), 1.15)


def test_each_terms_centres_go_by_its_own_sd():
    data = scattered(0).eval("y = sin(t) + 100 * sin(x) + 0.1 * e")
    given = "kernel='matern52', length_scale=3"
    small, large = frozen(f"y ~ gp(t, {given}) + gp(x, {given})", data).kernels
    assert len(large) > 2 * len(small)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("se", [0, 0.2])
def test_a_noise_formula_does_nearly_as_well_as_knowing_each_rows_noise(se, seed):
    data = scattered(seed).eval(f"se = {se} * x / 3").eval("sd = (se**2 + exp(4 * z - 10)) ** 0.5")
    data = data.eval("y = sin(2 * t) + sd * e")
    known = length(f"y ~ {CURVE}", data, weights=data["sd"].to_numpy() ** -2, noise_sd=1, se=True)
    given = {"weights": data["se"].to_numpy() ** -2, "se": True} if se else {}
    found = length(f"y ~ {CURVE}", data, noise_features=frozen("y ~ z", data), **given)
    assert is_near(found, known, 1.1)
    assert not is_near(length(f"y ~ {CURVE}", data), known, 1.1)


def test_with_standard_errors_and_groups_the_length_scale_is_that_of_a_dense_search():
    data = panel(0, groups=6).assign(se=np.random.default_rng(1).uniform(0.3, 0.8, 72))
    t, g, y = data["t"].to_numpy(), data["g"].to_numpy(), (data["clean"] + 3 * data["b"])

    def cost(logs):
        scale, curve_sd, group_sd = np.exp(logs)
        covariance = curve_sd**2 * np.exp(-(((t[:, None] - t) / scale) ** 2) / 2)
        covariance += group_sd**2 * (g[:, None] == g) + np.diag(data["se"] ** 2) + 1e4
        density = stats.multivariate_normal.logpdf(y, cov=covariance) + logs[1:].sum()
        density += stats.halfcauchy.logpdf(curve_sd, scale=data["clean"].std())
        density += stats.expon.logpdf(group_sd, scale=y.std())
        return -density - stats.norm.logpdf(logs[0], np.log(t.std()), 2)

    given = {"weights": data["se"].to_numpy() ** -2, "noise_sd": 1, "se": True}
    found = np.log(length(f"y ~ {CURVE} + (1 | g)", data.assign(y=y), **given))
    at_found = optimize.minimize(lambda sds: cost(np.append(found, sds)), np.zeros(2))
    assert at_found.fun < optimize.minimize(cost, np.zeros(3)).fun + 0.2


def test_one_very_precise_study_does_not_set_the_units():
    data = scattered(0, 60).assign(se=0.1)
    found = [
        length(
            "clean ~ gp(t)", data, weights=np.append(se, data["se"][1:]) ** -2, noise_sd=1, se=True
        )
        for se in (1e-3, 1e-9)
    ]
    assert_allclose(*found, rtol=0.01)


def test_ordinary_columns_that_could_fit_every_row_do_not_hide_the_curve():
    data = scattered(0, 30)
    extra = pd.DataFrame(np.random.default_rng(1).normal(size=(30, 35))).add_prefix("c")
    found = length(f"clean ~ {CURVE} + {' + '.join(extra)}", data.join(extra))
    assert is_near(found, length(f"clean ~ {CURVE}", data), 1.25)


def test_a_group_slope_too_large_to_square_is_refused():
    with pytest.raises(ValueError, match="rescale it"):
        frozen("y ~ gp(t) + (x | g)", panel(0).eval("y = clean").eval("x = 1e200 * t"))
