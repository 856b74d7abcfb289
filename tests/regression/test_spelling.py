"""Under the default priors, how a table is spelt changes no prediction and no evidence."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import linalg

import truepost
from tests import textbook
from truepost.mcmc import plain

G = pd.DataFrame({"g": ["lo", "lo", "mid", "mid", "hi", "hi"], "y": [0.0, 2, 3, 5, 8, 10]})
WITH_MARGINS = [
    "y ~ g + flag + x",
    "y ~ g * h",
    "y ~ g:h + x",
    "y ~ g * x",
    "y ~ g / x",
    "y ~ x * z",
    "y ~ flag * x * z",
    "y ~ g * bs(x, df=4)",
    "y ~ g / poly(x, 2)",
    "y + y2 ~ h * x",
]
WITHOUT_MARGINS = [
    "y ~ 0 + g",
    "y ~ g:x",
    "y ~ x + g:x",
    "y + y2 ~ 0 + g * h + x",
    "y ~ 0 + bs(x, df=4, include_intercept=True) + g",
]
BESIDE_A_GP = "y ~ g * x + gp(z, centres=5, kernel='gaussian')"
EMPTY_LEVEL = "y ~ C(g, levels=['none', 'a', 'b', 'c']) * x"


def table(seed=0, rows=40):
    rng = np.random.default_rng(seed)
    g, h = rng.choice([*"abc"], rows, p=[0.5, 0.3, 0.2]), rng.choice([*"pqrs"], rows)
    x, z, flag = rng.normal(1, 2, rows), rng.normal(size=rows), rng.random(rows) < 0.3
    y = x * (g == "b") + np.sin(2 * z) + (h == "q") + rng.normal(0, 0.5, rows)
    columns = {"g": g, "h": h, "x": x, "z": z, "flag": flag, "w": rng.uniform(0.5, 2, rows)}
    return pd.DataFrame(columns | {"y": y, "y2": rng.normal(x)})


def respelt(frame, offset):
    return frame.assign(
        g=frame["g"].map({"a": "z", "b": "m", "c": "A"}),
        h=pd.Categorical(frame["h"], [*"rpsq"]),
        flag=~frame["flag"],
        x=frame["x"] + offset,
        z=frame["z"] - offset / 10,
    )


def answers(fit, frame):
    p = fit.predict(frame)
    return np.hstack([p.mean.ravel(), p.epistemic_variance.ravel(), fit.log_evidence])


def test_renaming_a_level_changes_no_prediction():
    renamed = G.replace({"lo": "a"})
    first, second = (
        truepost.fit("y ~ g", each, shrink=True).predict(each).mean for each in (G, renamed)
    )
    assert_allclose(first, second)
    # Equal groups are all shrunk by one factor, towards the grand mean.
    assert np.ptp((first[::2] - 14 / 3) / (np.array([1, 4, 9]) - 14 / 3)) < 1e-12


@pytest.mark.parametrize("step", [1, -1])
def test_only_an_ordered_dictionary_keeps_its_order(step):
    g, y, order = G["g"].tolist()[::step], G["y"].tolist()[::step], ["mid", "lo", "hi"]
    ordered = pa.array(pd.Categorical(g, order, ordered=True))

    def levels(container, column):
        return list(truepost.fit("y ~ g", container({"g": column, "y": y})).features.levels["g"])

    assert levels(pl.DataFrame, pl.Series(g, dtype=pl.Categorical)) == sorted(order)
    assert levels(pa.table, pa.array(g).dictionary_encode()) == sorted(order)
    assert levels(pl.DataFrame, pl.Series(g, dtype=pl.Enum(order))) == order
    assert levels(pa.table, ordered) == order


def test_an_offset_in_an_interaction_changes_no_prediction():
    d = pd.DataFrame({"g": [*"aaabbb"], "x": [0, 1, 2] * 2, "y": [1, 2.2, 2.8, 0, 3.1, 5.9]})
    both = (answers(truepost.fit("y ~ g * x", each), each) for each in (d, d.assign(x=d.x + 2000)))
    assert_allclose(*both, rtol=1e-7)


@pytest.mark.parametrize("shrink", [False, True])
@pytest.mark.parametrize(("seed", "formula"), [*enumerate(WITH_MARGINS + WITHOUT_MARGINS)])
def test_names_order_and_offsets_change_nothing(seed, formula, shrink):
    frame, new = table(seed), table(seed + 100, rows=8)
    offset = 2000 * (formula in WITH_MARGINS)
    fit = truepost.fit(formula, frame, weights="w", shrink=shrink)
    other = truepost.fit(
        formula, respelt(frame, offset).sample(frac=1, random_state=0), weights="w", shrink=shrink
    )
    assert_allclose(answers(other, respelt(new, offset)), answers(fit, new), 1e-6, 1e-7)
    assert_allclose(other.leave_one_out["y"].total, fit.leave_one_out["y"].total, 1e-6)


def test_nor_do_they_move_a_gp_term():
    frame, other = table(), respelt(table(), 2000)
    both = (answers(truepost.fit(BESIDE_A_GP, each), each) for each in (frame, other))
    assert_allclose(*both, 1e-5, 1e-6)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("y ~ g * x", "y ~ C(g, reference='c') / x"),
        ("y ~ g * h", "y ~ h:g"),
        ("y ~ 0 + g + h", "y ~ 0 + h + g"),
        (EMPTY_LEVEL, "y ~ C(g, levels=['c', 'a', 'none', 'b']) * x"),
    ],
)
@pytest.mark.parametrize("shrink", [False, True])
def test_two_codings_of_one_model_agree(first, second, shrink):
    both = (
        answers(truepost.fit(formula, table(), shrink=shrink), table(1))
        for formula in (first, second)
    )
    assert_allclose(*both, 1e-7, 1e-9)


def test_the_prior_is_that_of_columns_made_by_hand():
    frame = table()
    contrasts = pd.get_dummies(frame["g"]).to_numpy(float) @ linalg.null_space(np.ones((1, 3)))
    g, x = contrasts - contrasts.mean(axis=0), frame[["x"]].to_numpy() - frame["x"].mean()
    columns = np.hstack([each / np.sqrt(each.var(axis=0).mean()) for each in (g, x, g * x)])
    by_hand = pd.DataFrame(columns).add_prefix("x").assign(y=frame["y"])
    signs = np.resize([1.0, -1.0], len(frame))
    units = by_hand.assign(**{f"x{j}": signs for j in range(5)})  # Each has an sd of 1.
    expected, fit = (
        textbook.DefaultModel(by_hand, units),
        truepost.fit("y ~ g * x", frame, shrink=True),
    )
    assert_allclose(fit.log_evidence, expected.log_evidence, 1e-6)
    assert_allclose(fit.predict(frame).mean, textbook.design_of(by_hand) @ expected.mean, 0, 1e-5)


def test_an_update_of_a_saved_fit_equals_one_fit_on_all_the_rows(tmp_path):
    frame, formula = respelt(table(rows=80), 50).sort_values("x"), "y ~ g * x + x * z + h"
    truepost.fit(formula, frame[:40], weights="w").save(tmp_path)
    updated, whole = (
        truepost.load(tmp_path).update(frame[40:]),
        truepost.fit(formula, frame, weights="w"),
    )
    assert_allclose(answers(updated, frame), answers(whole, frame), 1e-7, 1e-9)


def test_a_streamed_fit_equals_one_in_memory():
    import dask.dataframe as dd

    frame = table().sort_values("g")
    fits = (
        truepost.fit("y ~ g * x", each) for each in (frame, dd.from_pandas(frame, 3, sort=False))
    )
    assert_allclose(*(answers(fit, frame) for fit in fits), 1e-7, 1e-9)


@pytest.mark.parametrize("formula", [*WITH_MARGINS[1::2], *WITHOUT_MARGINS, BESIDE_A_GP])
def test_the_plain_model_has_the_same_prior(formula):
    fit = truepost.fit(formula, respelt(table(), 2000 * (formula in WITH_MARGINS)), weights="w")
    draws = fit.posterior.draws(4, seed=0)
    exact = textbook.joint_log_density(fit, draws)
    assert np.ptp(plain.log_densities(fit.model, fit.rows, draws) - exact) < 1e-7


def test_the_graph_of_the_plain_model_gives_the_same_posterior():
    fit = truepost.fit(EMPTY_LEVEL, table(), noise_sd=0.8)
    assert truepost.compare_posteriors(truepost.derive(fit.to_pymc()), fit.posterior).same


def test_the_prior_of_a_noise_formula_does_not_depend_on_spelling():
    """At the same σ in each row, the joint density is the same, in the algebra and in PyMC."""
    first, second = (
        truepost.fit("y ~ g * x", each, noise="~ g * x", shrink=True)
        for each in (table(), respelt(table(), 100))
    )
    draws = second.posterior.draws(4, seed=0)
    log_sds = second.rows.noise_design @ draws["noise_weights"].T
    gamma = np.linalg.lstsq(first.rows.noise_design, log_sds)[0].T
    thetas = (
        np.column_stack([each, draws["prior_sd"]]) for each in (gamma, draws["noise_weights"])
    )
    conditionals = first.posterior.conditional, second.posterior.conditional
    assert_allclose(
        *(c.log_density(c.chart.free(t)) for c, t in zip(conditionals, thetas, strict=True))
    )

    joint = textbook.joint_log_density(second, draws)
    assert np.ptp(plain.log_densities(second.model, second.rows, draws) - joint) < 1e-7


def test_the_noise_of_any_two_levels_differs_by_the_same_prior_sd():
    model = truepost.fit("y ~ x", table(), noise="~ g").to_pymc()
    covariance = model["noise_slopes"].owner.inputs[-1].eval()
    assert_allclose(covariance, 1.5**2 * np.array([[1, 0.5], [0.5, 1]]))
