from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import truepost
from tests.groups import dense
from truepost.analytic.interpolation import Interpolated

SCHOOLS = pd.DataFrame(
    {
        "school": list("ABCDEFGH"),
        "effect": [28.0, 8, -3, 7, -1, 1, 18, 12],
        "se": [15.0, 10, 16, 11, 9, 11, 10, 18],
    }
)


def in_sds(one, other):
    """The largest difference in a mean or a 5% or 95% point, but for τ's."""
    one, other = (fit.posterior.summary().drop("prior_sd", errors="ignore") for fit in (one, other))
    return ((one - other)[["mean", "q5", "q95"]].abs().max(axis=1) / one["sd"]).max()


def test_eight_schools_is_a_one_dimensional_integral():
    y, se = SCHOOLS["effect"], SCHOOLS["se"]
    unit = np.mean(se**-2) ** -0.5  # It is larger than the weighted sd(y).
    spread = np.sqrt(11**2 + np.cov(y, aweights=np.maximum(se, 11) ** -4))  # The median se is 11.

    def terms(sd):
        precisions = 1 / (se**2 + sd**2)
        mean = np.average(y, weights=precisions)
        likelihood = stats.norm.pdf(y, mean, precisions**-0.5).prod()
        likelihood *= np.sqrt(2 * np.pi / precisions.sum())
        first = sd**2 * precisions[0] * (y[0] - mean)
        prior = stats.expon.pdf(sd, scale=spread) / unit
        return 1e12 * likelihood * prior * np.array([1, mean, sd, first])

    total, *sums = integrate.quad_vec(terms, 0, 400)[0]
    fit = truepost.fit("effect ~ 1 + (1 | school)", SCHOOLS, se="se")
    found = [*fit.posterior.summary()["mean"], fit.group_effects("school")["mean"][0]]
    assert_allclose(found, np.array(sums) / total, 1e-7)
    assert fit.log_evidence == pytest.approx(np.log(total / 1e12), abs=1e-7)
    assert fit.posterior.method == "quadrature"
    assert fit.posterior.summary().notna().all(axis=None)
    assert_allclose(fit.predict(SCHOOLS).aleatoric_variance, se**2)
    assert not fit.predict({"school": ["new"]}).aleatoric_variance.any()


def test_a_correlated_term_equals_an_average_over_its_prior():
    frame, rng, count = dense.table(24), np.random.default_rng(0), 60_000
    x, y = frame["x"].to_numpy(), frame["y"].to_numpy()
    noise, at_mean, slope = y.std() * rng.exponential(size=(3, count, 1, 1))
    slope, rho = slope / x.std(), 2 * rng.beta(2, 2, (count, 1, 1)) - 1
    c, same = x - x.mean(), frame["b"].to_numpy()[:, None] == frame["b"].to_numpy()
    kernel = at_mean**2 + rho * at_mean * slope * (c + c[:, None]) + slope**2 * np.outer(c, c)
    root = np.linalg.cholesky(kernel * same + 4 * (1 + np.outer(x, x)) + noise**2 * np.eye(24))
    logs = stats.norm.logpdf(np.linalg.solve(root, y)) - np.log(np.diagonal(root, 0, 1, 2))
    weights = special.softmax(logs.sum(axis=1))
    at_zero = np.sqrt(at_mean**2 - 2 * x.mean() * rho * at_mean * slope + (x.mean() * slope) ** 2)
    values = np.hstack([noise, at_zero, slope, (rho * at_mean - x.mean() * slope) / at_zero])

    fit = truepost.fit("y ~ x + (x | b)", frame, prior_sd=2)
    summary = fit.posterior.summary().loc[["noise_sd", "sd(1|b)", "sd(x|b)", "corr(1,x|b)"]]
    error = np.sqrt(weights @ weights + fit.posterior.standard_error**2)
    assert (abs(summary["mean"] - weights @ values[..., 0]) < 4 * error * summary["sd"]).all()
    evidence = special.logsumexp(logs.sum(axis=1)) - np.log(count)
    assert fit.log_evidence == pytest.approx(evidence, abs=4 * error)
    assert error < 0.04


@pytest.mark.parametrize(
    "changed",
    [
        lambda frame: frame.assign(x=frame["x"] + 2000),
        lambda frame: frame.assign(x=frame["x"] * 1e-6),
        lambda frame: frame.assign(a=(10 - frame["a"]).astype(str) + "th"),
    ],
)
def test_predictions_and_evidence_do_not_depend_on_spelling(changed, crossed):
    one, other = (truepost.fit("y ~ x + (x | a)", each) for each in (crossed, changed(crossed)))
    first, second = one.predict(crossed), other.predict(changed(crossed))
    assert_allclose(second.mean, first.mean, atol=1e-4)
    assert_allclose(second.variance, first.variance, 1e-4)
    assert other.log_evidence == pytest.approx(one.log_evidence, abs=1e-4)


@pytest.mark.parametrize(
    ("held", "same"), [({"sd(x|a)": 0}, "(1 | a)"), ({"corr(1, x | a)": 0}, "(x || a)")]
)
def test_a_value_held_at_zero_gives_the_smaller_model(held, same, crossed):
    one = truepost.fit("y ~ x + (x | a)", crossed, group_sds=held)
    other = truepost.fit(f"y ~ x + {same}", crossed)
    pd.testing.assert_frame_equal(one.posterior.summary(), other.posterior.summary(), rtol=1e-4)


@pytest.mark.parametrize("sd", [0.6, 0.0])
def test_interpolating_large_groupings_changes_nothing(sd, tmp_path):
    rng = np.random.default_rng(0)
    a, b, c = (rng.integers(count, size=1500) for count in (300, 105, 5))
    y = rng.normal(size=300)[a] + sd * rng.normal(size=105)[b] + rng.normal(size=5)[c]
    frame = pd.DataFrame({"a": a, "b": b, "c": c, "y": y + rng.normal(size=1500)})
    quick = truepost.fit("y ~ (1 | a) + (1 | b) + (1 | c)", frame)
    exact, (rough, nodes, _) = quick.solutions[0].conditional, quick.solutions[0].integral
    assert isinstance(rough.products, Interpolated)
    free = exact.scales.free(nodes.from_uniform(rng.uniform(size=(200, 4))))
    right = exact.log_density(free)

    def error(conditional):
        return np.sqrt(np.mean(np.square(conditional.log_density(free) - right)))

    assert error(rough) < quick.posterior.standard_error < 0.02
    crude = rough.products.exact.fitted(exact.scales(free), degree=1, mode=free[0])
    assert error(replace(exact, products=replace(rough.products, stand_in=crude))) > 0.02

    quick.save(tmp_path)
    loaded = truepost.load(tmp_path)
    assert loaded.state.stand_ins
    pd.testing.assert_frame_equal(loaded.posterior.summary(), quick.posterior.summary(), rtol=1e-9)
    assert loaded.posterior.standard_error == pytest.approx(quick.posterior.standard_error)
    assert loaded.update(frame.head(1).assign(y=0.0)).state.stand_ins is None


def test_an_update_with_new_levels_equals_one_fit(crossed):
    formula, early = (
        "y ~ x + (x | a) + (1 | b)",
        crossed["a"].isin([2, 4, 5, 6]) & (crossed["b"] > "p"),
    )
    updated = truepost.fit(formula, crossed[early], weights="w").update(crossed[~early])
    whole = truepost.fit(formula, crossed, weights="w")
    assert in_sds(whole, updated) < 1e-4
    pd.testing.assert_frame_equal(updated.group_effects("a"), whole.group_effects("a"), atol=1e-4)


def test_partitions_equal_one_table(crossed):
    dd = pytest.importorskip("dask.dataframe")
    formula = "y ~ x + (scale(x) | a) + (1 | b:a)"
    parts = dd.from_pandas(crossed.sort_values("a", ascending=False, ignore_index=True), 5)
    one, other = (truepost.fit(formula, each, se="w") for each in (crossed, parts))
    assert in_sds(one, other) < 1e-4
    assert other.leave_one_out["y"].total == pytest.approx(one.leave_one_out["y"].total, abs=1e-3)


def test_compare_prefers_the_groups_and_says_what_it_leaves_out(crossed):
    formulas = ["y ~ x", "y ~ x + (x | a) + (1 | b)"]
    ranked = truepost.compare(formulas, crossed)
    assert ranked.index.tolist() == formulas[::-1]
    assert ranked["evidence_rank"].tolist() == [1, 2]
    assert any("a row, not a group" in text for text in ranked.attrs["warnings"])
