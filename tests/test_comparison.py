import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import BayesianRidge

import truepost
from tests import textbook


@pytest.fixture
def frame():
    return textbook.random_table(0, 40, 2)[0]


def test_formulas_are_ranked_on_the_rows_that_all_can_use(frame):
    frame.loc[3, "x1"] = np.nan
    table = truepost.compare(["y ~ 1", "y ~ x0 + x1", "y ~ x0"], frame)
    assert table.index[0] == "y ~ x0 + x1"
    assert table["evidence_rank"].iloc[0] == 1
    assert (table.attrs["rows"], table.attrs["dropped_rows"]) == (39, 1)

    best, flat = (truepost.fit(text, frame.dropna()) for text in ("y ~ x0 + x1", "y ~ 1"))
    differences = flat.leave_one_out["y"].log_densities - best.leave_one_out["y"].log_densities
    row = table.loc["y ~ 1"]
    assert_allclose(row["loo_log_density"], flat.leave_one_out["y"].total)
    assert_allclose(row["loo_difference"], differences.sum())
    assert_allclose(row["difference_se"], np.sqrt(39 * differences.var()))
    assert_allclose(row["log_evidence"], flat.log_evidence)


def test_evidence_with_and_without_a_flat_intercept_is_not_compared(frame):
    formulas = ["y ~ x0", "y ~ 0 + x0"]
    table = truepost.compare(formulas, frame)
    assert table.loc[formulas, "log_evidence"].isna().tolist() == [False, True]
    assert "no intercept" in table.attrs["warnings"][0]
    assert truepost.compare(formulas, frame, prior_sd=1)["log_evidence"].notna().all()


@pytest.mark.parametrize(
    ("formulas", "cause"),
    [
        (["y ~ x0", "exp(y) ~ x0"], "same response"),
        (["y ~ x0", "y ~ x0"], "two different formulas"),
        (["y ~ x0", "y ~ log(x1 - 99)"], "In y ~ log"),
    ],
)
def test_what_cannot_be_compared_is_refused(frame, formulas, cause):
    with pytest.raises(ValueError, match=cause):
        truepost.compare(formulas, frame)


@pytest.mark.parametrize(("rows", "columns", "noise"), [(40, 3, 0.5), (12, 6, 2), (30, 40, 6)])
def test_evidence_maximisation_equals_bayesian_ridge_without_hyperpriors(rows, columns, noise):
    frame, formula = textbook.random_table(1, rows, columns, noise)
    fit = truepost.maximise_evidence(formula, frame)
    flat = dict.fromkeys(["alpha_1", "alpha_2", "lambda_1", "lambda_2"], 0)
    ridge = BayesianRidge(fit_intercept=False, tol=1e-13, max_iter=100_000, **flat)
    ridge.fit(textbook.design_of(frame), frame["y"])
    # scikit-learn's lambda is the lecture's α, and its alpha is β.
    assert_allclose(fit.state.prior.precision, ridge.lambda_, rtol=1e-7)
    assert_allclose(fit.state.noise_sd**-2, ridge.alpha_, rtol=1e-7)
    assert_allclose(fit.posterior.mean, ridge.coef_, rtol=1e-6)
    assert_allclose(fit.posterior.sd**2, np.diag(ridge.sigma_), rtol=1e-6)


def test_no_nearby_scales_have_more_evidence_under_row_weights(frame):
    weights = np.linspace(0.2, 5, 40)
    best = truepost.maximise_evidence("y ~ x0 + x1", frame, weights=weights)
    alpha, sigma = best.state.prior.precision, best.state.noise_sd
    for a, s in [(1.01, 1), (0.99, 1), (1, 1.01), (1, 0.99)]:
        options = {"prior_precision": a * alpha, "noise_sd": s * sigma, "weights": weights}
        assert truepost.fit("y ~ x0 + x1", frame, **options).log_evidence < best.log_evidence


@pytest.mark.parametrize("y", [[3, 5, 7, 9], [1, -1, -1, 1.1]])
def test_a_maximum_on_the_boundary_is_an_error(y):
    with pytest.raises(ValueError, match="no maximum"):
        truepost.maximise_evidence("y ~ x", {"x": [1, 2, 3, 4], "y": y})
