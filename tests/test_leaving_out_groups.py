"""`compare(leave_out=)`, against dense Gaussians conditioned on the other rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import truepost

FORMULAS = ["y ~ x", "y ~ x + (1 | g)"]


@pytest.fixture(scope="module")
def frame():
    rng, g = np.random.default_rng(0), np.repeat(range(4), [3, 4, 5, 6])
    x, w = rng.normal(size=18), rng.uniform(0.5, 2, 18)
    y = 9 + x + rng.normal(size=4)[g] + rng.normal(size=18) / 2
    return pd.DataFrame({"g": g, "fold": np.arange(18) % 3, "x": x, "w": w, "y": y})


def dense_scores(frame, column, covariances, log_prior=0.0):
    """Score each group, where y has one of these covariances, with that prior probability."""

    def log_evidence(kept):
        y = frame.y[kept]
        each = [stats.multivariate_normal(cov=c[kept][:, kept]).logpdf(y) for c in covariances]
        return special.logsumexp(np.array(each) + log_prior)

    ids = frame[column].to_numpy()
    return np.array([log_evidence(ids == ids) - log_evidence(ids != k) for k in np.unique(ids)])


def of_weights(frame, sd):
    return sd**2 * (1 + np.outer(frame.x, frame.x))


@pytest.mark.parametrize("column", ["g", "fold"])
def test_a_learned_group_sd_is_learned_again_without_each_group(frame, column):
    options = {"prior_sd": 10, "se": frame.w.to_numpy() ** -0.5}
    table = truepost.compare(FORMULAS, frame, leave_out=column, **options)
    unit = truepost.fit(FORMULAS[1], frame, **options).solutions[0].units.heterogeneity[0][0]
    plain, same = (
        of_weights(frame, 10) + np.diag(1 / frame.w),
        np.equal.outer(*[frame.g.values] * 2),
    )
    sds = np.geomspace(1e-6, 40, 120)
    pooled = dense_scores(
        frame, column, [plain + s**2 * same for s in sds], np.log(sds) - sds / unit
    )
    alone = dense_scores(frame, column, [plain])
    assert_allclose(table.loc[FORMULAS, "loo_log_density"], [alone.sum(), pooled.sum()], atol=1e-3)
    spread = np.sqrt(len(alone)) * np.std(alone - pooled)
    assert_allclose(table["difference_se"].iloc[1], spread, atol=1e-3)


@pytest.mark.parametrize("column", ["g", "fold"])
def test_correlated_noise_is_left_out_by_whole_series_or_from_within_them(frame, column):
    frame, formulas = frame.assign(t=range(18)), ["y ~ x + ar(t, by=g)", "y ~ x"]
    table = truepost.compare(formulas, frame, leave_out=column, prior_sd=10, noise_sd=1)
    same, gaps = np.equal.outer(*[frame.g.values] * 2), np.abs(np.arange(18)[:, None] - range(18))
    rhos, weights = np.polynomial.legendre.leggauss(60)
    covariances = [of_weights(frame, 10) + same * rho**gaps for rho in rhos]
    expected = dense_scores(frame, column, covariances, np.log(weights)).sum()
    assert_allclose(table.loc[formulas[0], "loo_log_density"], expected, atol=1e-3)


def test_a_flat_priors_convention_cancels(frame):
    options = {"prior_precision": 0, "noise_sd": 1, "weights": "w"}
    table = truepost.compare(["y ~ x", "y ~ x + C(g)"], frame, leave_out="g", **options)
    wide = dense_scores(frame, "g", [of_weights(frame, 3e3) + np.diag(1 / frame.w)])
    assert_allclose(table["loo_log_density"], [wide.sum(), np.nan], atol=1e-4)
    assert "y ~ x + C(g) has no score" in table.attrs["warnings"][0]


@pytest.mark.parametrize(("options", "error"), [({}, 1e-3), ({"noise": "~ x"}, 0.2)])
def test_groups_of_one_row_give_leave_one_out(frame, options, error):
    frame, formulas = frame.assign(row=range(18)), ["y ~ x", "log(y) ~ x"]
    rows, groups = (
        truepost.compare(formulas, frame, leave_out=column, **options).loc[formulas]
        for column in (None, "row")
    )
    assert_allclose(groups["loo_log_density"], rows["loo_log_density"], atol=error)


@pytest.mark.parametrize(
    ("column", "message"), [("one", "from 2 to 500"), ("h", "'h'"), (["g"], "one column")]
)
def test_a_column_that_makes_no_groups_is_refused(frame, column, message):
    with pytest.raises(ValueError, match=message):
        truepost.compare(FORMULAS, frame.assign(one=1), leave_out=column)
