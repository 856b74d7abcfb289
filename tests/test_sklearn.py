import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils.estimator_checks import parametrize_with_checks

import truepost
from tests import textbook
from truepost.sklearn import EXPECTED_FAILED_CHECKS, BayesianRegressor


@parametrize_with_checks(
    [BayesianRegressor()],
    expected_failed_checks=lambda _: EXPECTED_FAILED_CHECKS,
    xfail_strict=True,
)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_both_variances_of_the_case_worked_on_paper(three_rows):
    model = BayesianRegressor(prior_precision=1, noise_sd=1).fit([[-1], [0], [1]], three_rows["y"])
    assert_allclose([model.intercept_, *model.coef_], [3 / 2, 5 / 3])
    assert_allclose(model.predict([[2]], return_std=True), [[29 / 6], [np.sqrt(31 / 12)]])
    assert_allclose(model.predict_distribution([[2]]).epistemic_variance, 19 / 12)
    assert_allclose(model.predict_distribution([[2]]).aleatoric_variance, 1)


@pytest.mark.parametrize("intercept", [True, False])
def test_it_equals_the_formula_interface_and_a_weight_of_zero_says_nothing(intercept):
    frame, formula = textbook.random_table(0, 20, 2)
    x, weights = frame[["x0", "x1"]], np.arange(20.0)
    model = BayesianRegressor(fit_intercept=intercept).fit(x, frame["y"], sample_weight=weights)
    fit = truepost.fit(f"{formula} + {int(intercept)}", frame[1:], weights=weights[1:], shrink=True)
    assert_allclose(model.predict_distribution(x).interval(), fit.predict(frame).interval())


def test_partial_fits_from_a_single_row_equal_one_fit():
    frame, _ = textbook.random_table(0, 12, 2)
    x, y, model = frame[["x0", "x1"]], frame["y"], BayesianRegressor()
    with pytest.raises(NotFittedError, match="fewer than two rows"):
        model.partial_fit(x[:1], y[:1]).predict(x)
    model.partial_fit(x[1:5], y[1:5]).partial_fit(x[5:], y[5:])
    whole = BayesianRegressor().fit(x, y)
    assert_allclose(model.predict(x, return_std=True), whole.predict(x, return_std=True), rtol=1e-8)


def test_a_grid_search_over_a_pipeline_finds_the_degree():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (60, 1))
    pipeline = make_pipeline(PolynomialFeatures(include_bias=False), BayesianRegressor())
    search = GridSearchCV(pipeline, {"polynomialfeatures__degree": [1, 3]}, cv=3)
    search.fit(x, x[:, 0] ** 3 + rng.normal(0, 0.3, 60))
    assert search.best_params_ == {"polynomialfeatures__degree": 3}
    assert search.best_estimator_.predict(x, return_std=True)[1].shape == (60,)
