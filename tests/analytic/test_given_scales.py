import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import truepost
from tests import textbook

UNIT = {"prior_precision": 1, "noise_sd": 1}
sizes = st.tuples(st.integers(0, 999), st.integers(1, 12), st.integers(1, 8))


def test_three_rows_worked_on_paper(three_rows):
    fit = truepost.fit("y ~ x", three_rows, **UNIT)
    assert_allclose(fit.posterior.mean, [3 / 2, 5 / 3])
    assert_allclose(fit.posterior.covariance, np.diag([1 / 4, 1 / 3]), atol=1e-15)
    at_two = fit.predict({"x": [2]})
    assert_allclose(at_two.mean, [29 / 6])
    assert_allclose(at_two.epistemic_variance, [19 / 12])
    assert_allclose(at_two.aleatoric_variance, [1])
    assert fit.warnings == ()


@pytest.mark.parametrize("noise", [{"noise_sd": 0.5}, {"noise_precision": 4}])
def test_noise_is_an_sd_or_a_precision_as_named(three_rows, noise):
    fit = truepost.fit("y ~ x", three_rows, prior_precision=1, **noise)
    assert_allclose(fit.posterior.mean, [24 / 13, 20 / 9])


def test_row_weights_are_precisions(three_rows):
    fit = truepost.fit("y ~ x", three_rows, weights=[1, 1, 2], **UNIT)
    assert_allclose(fit.posterior.mean, [34 / 19, 39 / 19])
    assert_allclose(fit.posterior.sd**2, [4 / 19, 5 / 19])
    assert_allclose(fit.predict({"x": [0, 0]}, weights=[1, 4]).aleatoric_variance, [1, 1 / 4])


def test_a_flat_prior_keeps_the_uncertainty_of_the_intercept(three_rows):
    fit = truepost.fit("y ~ x", three_rows.assign(x=[99, 100, 101]), prior_precision=0, noise_sd=1)
    assert_allclose(fit.predict({"x": [100, 0]}).epistemic_variance, [1 / 3, 5000 + 1 / 3])
    assert fit.log_evidence is None


def test_the_prior_alone_splits_a_weight_between_copies_of_a_column():
    copies = {"a": [1, 2, 3], "b": [1, 2, 3], "y": [2, 4, 6]}
    fit = truepost.fit("y ~ 0 + a + b", copies, **UNIT)
    assert_allclose(fit.posterior.mean, [28 / 29, 28 / 29])
    assert_allclose(fit.posterior.variance_of(np.array([[1.0, -1.0]])), [2])
    assert "a, b are constant or collinear" in fit.warnings[0]


def test_categories_worked_on_paper():
    fit = truepost.fit("y ~ 0 + g", {"g": ["a", "a", "b"], "y": [1, 3, 6]}, **UNIT)
    prediction = fit.predict({"g": ["a", "b"]})
    assert_allclose(prediction.mean, [4 / 3, 3])
    assert_allclose(prediction.epistemic_variance, [1 / 3, 1 / 2])
    with pytest.raises(ValueError, match="'c'"):
        fit.predict({"g": ["c"]})


@given(sizes, st.floats(0.01, 100), st.floats(0.05, 5))
def test_an_isotropic_prior_matches_the_dense_formulas_tall_or_wide(size, alpha, sigma):
    frame, formula = textbook.random_table(*size)
    fit = truepost.fit(formula, frame, prior_precision=alpha, noise_sd=sigma)
    design = textbook.design_of(frame)
    rows, columns = design.shape
    model = design, frame["y"], np.zeros(columns), np.eye(columns) / alpha, sigma**2 * np.eye(rows)
    mean, covariance = textbook.posterior(*model)
    assert_allclose(fit.posterior.mean, mean, atol=1e-7)
    assert_allclose(fit.posterior.covariance, covariance, rtol=1e-7, atol=1e-8)
    assert_allclose(fit.log_evidence, textbook.log_evidence(*model), rtol=1e-8)


def random_covariance(rng, size):
    root = rng.normal(size=(size, size))
    return root @ root.T + 0.3 * np.eye(size)


@given(sizes)
def test_a_gaussian_prior_with_row_weights_matches_the_dense_formulas(size):
    frame, formula = textbook.random_table(*size)
    rng, design = np.random.default_rng(size[0]), textbook.design_of(frame)
    mean, covariance = rng.normal(size=size[2] + 1), random_covariance(rng, size[2] + 1)
    weights = rng.uniform(0.2, 4, len(frame))
    fit = truepost.fit(
        formula, frame, prior_mean=mean, prior_covariance=covariance, noise_sd=2, weights=weights
    )
    model = design, frame["y"], mean, covariance, np.diag(4 / weights)
    assert_allclose(fit.posterior.mean, textbook.posterior(*model)[0], atol=1e-9)
    assert_allclose(fit.posterior.covariance, textbook.posterior(*model)[1], atol=1e-9)
    assert_allclose(fit.log_evidence, textbook.log_evidence(*model))


@given(sizes)
def test_the_general_rule_matches_conditioning_the_joint_gaussian(size):
    seed, rows, columns = size
    rng = np.random.default_rng(seed)
    m, s = rng.normal(size=columns), random_covariance(rng, columns)
    a, v = rng.normal(size=(rows, columns)), random_covariance(rng, rows)
    b, y = rng.normal(size=(2, rows))
    posterior = truepost.condition(m, s, a, v, y, offset=b)
    gain = s @ a.T @ np.linalg.inv(v + a @ s @ a.T)
    assert_allclose(posterior.mean, m + gain @ (y - a @ m - b), atol=1e-9)
    assert_allclose(posterior.covariance, s - gain @ a @ s, atol=1e-9)
    assert_allclose(posterior.log_evidence, textbook.log_evidence(a, y - b, m, s, v))


def test_no_rows_give_the_prior():
    fit = truepost.fit("y ~ x", pd.DataFrame({"x": [], "y": []}), prior_sd=3, noise_sd=1)
    assert_allclose(fit.posterior.mean, [0, 0])
    assert_allclose(fit.posterior.covariance, 9 * np.eye(2))
    assert fit.log_evidence == 0


def test_maximum_likelihood_is_least_squares_and_map_is_ridge():
    frame, formula = textbook.random_table(3, 20, 3)
    fit, design = truepost.fit(formula, frame, prior_sd=0.5, noise_sd=2), textbook.design_of(frame)
    weights, (squares,), *_ = np.linalg.lstsq(design, frame["y"])
    assert_allclose(fit.maximum_likelihood().weights, weights)
    assert_allclose(fit.maximum_likelihood().noise_variance, squares / 20)
    ridge = np.linalg.solve(design.T @ design + 16 * np.eye(4), design.T @ frame["y"])
    assert_allclose(fit.posterior.map, ridge)


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("y ~ a + b + c", "the columns a, c are"),
        ("y ~ a + k", "the column k is constant"),
        ("y ~ 0 + b + a + c", "the columns a, c are"),
        ("y ~ poly(a, 5, raw=True)", "5 rows cannot determine 6 weights"),
    ],
)
def test_a_flat_prior_refuses_a_design_without_full_rank(formula, cause):
    a = np.array([0.1, 0.7, 1.9, 2.3, 5.0])
    data = {"a": a, "b": a**2, "c": 0.3 * a, "k": [0.1] * 5, "y": [1, 0, 2, 5, 3]}
    with pytest.raises(ValueError, match=cause):
        truepost.fit(formula, data, prior_precision=0, noise_sd=1)


def test_a_prior_that_fights_an_offset_is_pointed_out(three_rows):
    years = three_rows.assign(x=[2019, 2020, 2021])
    with pytest.warns(truepost.FitWarning, match="prior dominates"):
        fit = truepost.fit("y ~ x", years, **UNIT)
    assert_allclose(fit.posterior.mean[1], 0.000992, atol=5e-7)
    assert "prior dominates" in truepost.fit("y ~ x", years, prior_precision=1).warnings[0]
