import re
from fractions import Fraction

import mpmath
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import truepost
from truepost.analytic.extended_precision import gradient_and_squares
from truepost.sklearn import BayesianRegressor
from truepost.spec import Rows

QUINTIC = "y ~ poly(x, 5, raw=True)"


def hard_table(repeats=1):
    """Every coefficient is exactly 1: a sixth difference is orthogonal to every quintic."""
    x = np.arange(21.0)
    noise = 1e6 * np.tile([1, -6, 15, -20, 15, -6, 1], 3)
    frame = pd.DataFrame({"x": x, "y": np.vander(x, 6).sum(axis=1) + noise})
    return pd.concat([frame] * repeats, ignore_index=True)


def test_the_gradient_keeps_thirty_digits_of_its_terms():
    rng = np.random.default_rng(0)
    rows = Rows(rng.normal(size=(37, 3)), rng.normal(size=(37, 2)), rng.uniform(1, 2, 37))
    w, exact = rng.normal(size=(3, 2)), np.vectorize(Fraction)
    residual = exact(rows.response) - exact(rows.design) @ exact(w)
    weighted = exact(rows.weights)[:, None] * residual
    found = gradient_and_squares(w, rows[:20]) + gradient_and_squares(w, rows[20:])
    assert np.abs(found[:-1] - exact(rows.design).T @ weighted).max() < 1e-28
    assert_allclose(np.float64(found[-1]), np.float64((weighted * residual).sum(axis=0)), 1e-15)


@pytest.mark.parametrize("repeats", [1, 1000])
@pytest.mark.parametrize("noise_sd", [None, 1e7])
def test_refinement_wins_back_every_digit(repeats, noise_sd):
    fit = truepost.fit(QUINTIC, hard_table(repeats), prior_precision=0, noise_sd=noise_sd)
    assert_allclose(fit.posterior.mean, 1, rtol=1e-14)
    assert_allclose(fit.maximum_likelihood().weights, 1, rtol=1e-14)
    assert not fit.warnings


def test_a_proper_priors_mean_is_refined_too_with_weights_and_several_outputs():
    frame = hard_table().assign(z=lambda f: np.sin(f["x"]), p=np.linspace(1, 2, 21))
    fit = truepost.fit(f"z + {QUINTIC}", frame, prior_sd=1024, noise_sd=2, weights="p")
    with mpmath.workdps(80):
        design, y = mpmath.matrix(fit.rows.design), mpmath.matrix(fit.rows.response)
        weighted = design.T * mpmath.diag(fit.rows.weights.tolist()) / 4
        exact = (mpmath.eye(6) / 1024**2 + weighted * design) ** -1 * weighted * y
    assert_allclose(fit.posterior.mean, np.array(exact.tolist(), dtype=float), rtol=1e-14)


def test_a_saved_fit_keeps_the_digits(tmp_path):
    fit = truepost.fit(QUINTIC, hard_table(), prior_precision=0)
    fit.save(tmp_path)
    loaded = truepost.load(tmp_path)
    assert_array_equal(loaded.posterior.mean, fit.posterior.mean)
    assert not loaded.warnings


def test_an_update_cannot_reread_its_rows_and_says_how_many_digits_are_left():
    fit = truepost.fit(QUINTIC, hard_table(), prior_precision=0).update(hard_table())
    (warning,) = fit.warnings
    claimed = int(re.search(r"only about (\d+) digit", warning)[1])
    actual = -np.log10(np.abs(fit.posterior.mean - 1).max())
    assert claimed <= actual < claimed + 3


def test_the_estimator_refines_a_fit_and_warns_of_a_partial_fit():
    frame = hard_table()
    x, y = np.vander(frame["x"], 6)[:, :-1], frame["y"]
    assert_allclose(BayesianRegressor(prior_precision=0).fit(x, y).coef_, 1, rtol=1e-14)
    with pytest.warns(truepost.FitWarning, match="digits that can be trusted"):
        BayesianRegressor(prior_precision=0).partial_fit(x, y)


@pytest.mark.parametrize("degree", [2, 4, 6, 8, 10])
def test_the_estimate_of_the_digits_errs_low_but_not_by_much(mcycle, degree):
    fit = truepost.fit(f"accel ~ poly(times, {degree}, raw=True)", mcycle, prior_precision=0)
    rough = fit.update(mcycle[:0])
    actual = -np.log10(np.abs(rough.posterior.mean / fit.posterior.mean - 1).max())
    assert actual - 3 < rough.solutions[0].typical.digits <= actual


def test_a_weight_that_is_zero_by_symmetry_raises_no_alarm():
    frame = pd.DataFrame({"x": np.linspace(-1, 1, 9)}).assign(y=lambda f: f["x"] ** 2)
    assert not truepost.fit("y ~ x", frame, prior_precision=0).update(frame).warnings
