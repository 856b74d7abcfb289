import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import truepost
from tests.groups import dense
from truepost.analytic.pooling import Pooling

HELD = {"sd(1|a)": 1.0, "sd(x|a)": 0.4, "corr(1,x|a)": -0.3, "sd(1|b)": 0.7}


def pooling_of(fit):
    return Pooling(fit.solutions[0])


def test_a_levels_own_answer_is_least_squares_on_its_rows_less_the_rest(crossed):
    frame = crossed.drop(crossed.index[crossed["a"] == 1][1:])
    fit = truepost.fit("y ~ x + (x | a) + (1 | b)", frame, weights="w")
    of_a, of_b = fit.group_effects("a"), fit.group_effects("b").set_index("level")["mean"]
    left = frame["y"] - np.polyval(fit.posterior.mean[::-1], frame["x"]) - frame["b"].map(of_b)
    expected = [
        np.polyfit(rows["x"], rows["left"], 1, w=rows["w"] ** 0.5)[::-1]
        if len(rows) > 1
        else [np.nan, np.nan]
        for _, rows in frame.assign(left=left).groupby("a")
    ]
    pooling = pooling_of(fit)
    assert np.isnan(expected).any()
    assert_allclose(pooling.unpooled(0), expected, 1e-7)
    assert_allclose(pooling.means(0).ravel(), of_a["mean"], 1e-9)
    assert_allclose(pooling.weights(1), frame.groupby("b")["w"].sum())


def test_a_nested_grouping_stays_in_the_outer_ones_own_mean(crossed):
    fit = truepost.fit("y ~ (1 | b/a)", crossed, group_sds={"sd(1|b)": 1, "sd(1|b:a)": 1})
    left, pooling = crossed["y"] - fit.posterior.mean[0], pooling_of(fit)
    assert_allclose(pooling.unpooled(0)[:, 0], left.groupby(crossed["b"]).mean())
    left -= crossed["b"].map(fit.group_effects("b").set_index("level")["mean"])
    assert_allclose(pooling.unpooled(1)[:, 0], left.groupby([crossed["b"], crossed["a"]]).mean())


def test_each_sources_variance_is_its_mean_over_the_rows(crossed):
    fit = truepost.fit("y ~ x + (x | a) + (1 | b)", crossed, se="w", group_sds=HELD)
    ordinary, *others = pooling_of(fit).variances().T
    each = [dense.covariance_of_effects(crossed, t, HELD) for t in ({"a": "1x"}, {"b": "1"})]
    weights = crossed["w"] ** -2
    expected = np.average([*map(np.diag, each), crossed["w"] ** 2], 1, weights)
    assert_allclose(np.mean(others, axis=1), expected)
    square = fit.posterior.mean[1] ** 2 + fit.posterior.sd[1] ** 2
    assert ordinary.mean() == pytest.approx(
        square * np.cov(crossed["x"], aweights=weights, ddof=0),
        abs=4 * ordinary.std() / np.sqrt(len(ordinary)),
    )


def five_groups(seed, slope_sd):
    rng = np.random.default_rng(seed)
    effects = rng.normal(size=(5, 2)) * [0.8, slope_sd]
    g = np.repeat(np.arange(5), rng.geometric(1 / 7, 5))
    x = rng.normal(size=len(g))
    y = 1 + effects[g, 0] + (0.5 + effects[g, 1]) * x + rng.normal(size=len(g))
    return pd.DataFrame({"g": g, "x": x, "y": y})


@pytest.mark.parametrize("seed", [24, 36, 80])
def test_a_faint_tail_toward_an_sd_of_zero_is_integrated(seed):
    fit = truepost.fit("y ~ x + (1 | g)", five_groups(seed, 0))
    assert fit.posterior.standard_error < 0.02
    summary = fit.posterior.summary()
    variance = summary["sd"]["w[Intercept]"] ** 2 + (summary.loc["sd(1|g)"][:2] ** 2).sum()
    assert_allclose(fit.predict({"g": [9], "x": [0]}).epistemic_variance, variance, 1e-6)


def test_groups_of_one_row_with_slopes_do_not_pass_for_a_perfect_fit():
    fit = truepost.fit("y ~ x + (x | g)", five_groups(107, 0.5))
    assert fit.posterior.scales.quantile("noise_sd", 0.05) > 0.5


def test_too_many_crossed_effects_are_not_sampled():
    rng = np.random.default_rng(0)
    frame = {"a": rng.permutation(4000) % 1502, "b": np.arange(4000) % 1501, "y": rng.random(4000)}
    held = {"sd(1|a)": 1, "sd(1|b)": 1}
    fit = truepost.fit("y ~ (1 | a) + (1 | b)", frame, group_sds=held, noise_sd=1)
    with pytest.raises(ValueError, match="at most 1,500 effects"):
        fit.sample()


def test_the_judgement_of_fit_says_where_leave_one_out_is_unreliable(crossed):
    frame = crossed.assign(y=crossed["y"] + 30 * (crossed.index == 7))
    message = truepost.fit("y ~ x + (x | a)", frame).adequacy["y"].message
    assert "Leave-one-out is unreliable (Pareto k above 0.7) at 1 of 60 rows" in message
