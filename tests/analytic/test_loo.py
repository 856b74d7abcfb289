import numpy as np
import pytest
from numpy.testing import assert_allclose

import truepost
from tests import textbook


def test_a_far_row_that_defeats_importance_sampling():
    data = {"x": [-1, 0, 1, 20], "y": [0, 1, 5, 0]}
    loo = truepost.fit("y ~ x", data, prior_precision=1, noise_sd=1).leave_one_out["y"]
    assert_allclose(loo.log_densities, [-2.626078, -1.188713, -9.550599, -7.877873], atol=1e-6)


@pytest.mark.parametrize(("rows", "columns", "alpha"), [(9, 2, 0), (9, 2, 3), (5, 9, 3)])
def test_given_scales_match_refitting_without_each_row(rows, columns, alpha):
    frame, formula = textbook.random_table(0, rows, columns)
    frame["precision"] = np.linspace(0.5, 3, rows)
    options = {"prior_precision": alpha, "noise_sd": 0.7, "weights": "precision"}
    loo = truepost.fit(formula, frame, **options).leave_one_out["y"]
    for i in range(rows):
        left_out = truepost.fit(formula, frame.drop(i), **options).predict(frame.loc[[i]])
        assert_allclose(loo.log_densities[i], left_out.log_density(frame["y"][i]))
        assert_allclose(loo.pit[i], left_out.cdf(frame["y"][i]))


@pytest.mark.parametrize("outlier", [0, 25])
def test_learned_scales_match_a_ratio_of_brute_force_evidences(outlier):
    frame, formula = textbook.random_table(1, 25, 2, noise=1)
    frame.loc[0, "y"] += outlier
    loo = truepost.fit(formula, frame, shrink=True).leave_one_out["y"]
    whole = textbook.DefaultModel(frame)
    for i in (0, 7):
        rest = textbook.DefaultModel(frame.drop(i), units=frame)
        assert_allclose(loo.log_densities[i], whole.log_evidence - rest.log_evidence, atol=1e-5)
        normals = rest.predictive(textbook.design_of(frame)[i])
        assert_allclose(loo.pit[i], rest.weights @ normals.cdf(frame["y"][i]), atol=1e-6)


def test_one_typo_in_an_exact_line_is_all_but_impossible_given_the_rest():
    loo = truepost.fit("y ~ x", {"x": range(8), "y": [1, 3, 5, 7, 90, 11, 13, 15]}).leave_one_out
    assert loo["y"].log_densities[4] < -1e20
    assert np.isfinite(loo["y"].total)


def test_a_row_that_alone_determines_a_weight_has_no_density_under_a_flat_prior():
    data = {"g": list("aaab"), "y": [1, 2, 4, 9]}
    loo = truepost.fit("y ~ g", data, prior_precision=0, noise_sd=1).leave_one_out["y"]
    assert np.isnan(loo.log_densities).tolist() == [False, False, False, True]
