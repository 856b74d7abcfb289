import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import truepost
from tests import textbook


@pytest.fixture(scope="module")
def small():
    frame, formula = textbook.random_table(5, 12, 3, noise=1.5)
    return truepost.fit(formula, frame, shrink=True), textbook.DefaultModel(frame)


def test_the_default_posterior_matches_a_brute_force_grid(small):
    fit, dense = small
    assert_allclose(fit.posterior.mean, dense.mean, rtol=1e-7)
    assert_allclose(fit.posterior.covariance, dense.covariance, rtol=1e-6)
    assert_allclose(fit.log_evidence, dense.log_evidence, atol=1e-7)
    assert_allclose(fit.posterior.scale_moments("noise_sd")[0], dense.weights @ dense.sigma)
    assert fit.posterior.scales.error <= 1e-9


def test_the_default_prediction_matches_a_brute_force_grid(small):
    fit, dense = small
    row = np.array([1, 4.0, -3, 2])
    prediction = fit.predict({"x0": [4], "x1": [-3], "x2": [2]})
    normals = dense.predictive(row)
    assert_allclose(prediction.aleatoric_variance, dense.weights @ dense.sigma**2, rtol=1e-6)
    assert_allclose(prediction.epistemic_variance, row @ dense.covariance @ row, rtol=1e-6)
    assert_allclose(np.exp(prediction.log_density([3])), dense.weights @ normals.pdf(3), rtol=1e-6)
    bounds = [dense.weights @ normals.cdf(bound) for bound in prediction.interval(0.98)]
    assert_allclose(bounds, [0.01, 0.99], atol=1e-7)


@pytest.mark.parametrize("y", [60, 150, 400])
def test_the_log_density_of_a_gross_outlier_is_not_cut_off_by_the_lattice(small, y):
    fit, dense = small
    expected = special.logsumexp(
        dense.predictive(np.array([1.0, 0, 0, 0])).logpdf(y), b=dense.weights
    )
    assert_allclose(fit.predict({"x0": [0], "x1": [0], "x2": [0]}).log_density(y), expected, 1e-5)


def one_scale_evidence(frame, log_prior, covariances):
    """∫ p(s) p(y | s) ds through the N-by-N covariance, for a formula with no intercept."""
    design = frame.filter(regex="^x").to_numpy()

    def density(s):
        model = design, frame["y"], np.zeros(design.shape[1]), *covariances(s)
        return np.exp(log_prior(s) + textbook.log_evidence(*model))

    parts = [(0, 3), (3, 3e3)]
    return np.log(sum(integrate.quad(density, *part, epsabs=0, epsrel=1e-9)[0] for part in parts))


def test_learned_noise_under_a_given_prior_matches_adaptive_quadrature():
    frame, formula = textbook.random_table(1, 9, 2)
    expected = one_scale_evidence(
        frame,
        stats.expon(scale=frame["y"].std(ddof=0)).logpdf,
        lambda sigma: (4 * np.eye(2), sigma**2 * np.eye(9)),
    )
    assert_allclose(truepost.fit(f"{formula} - 1", frame, prior_sd=2).log_evidence, expected)


def test_without_an_intercept_columns_are_scaled_by_root_mean_square():
    frame, formula = textbook.random_table(1, 9, 2)
    mean_squares = np.square(frame[["x0", "x1"]]).mean().to_numpy()
    expected = one_scale_evidence(
        frame,
        stats.halfcauchy(scale=frame["y"].std(ddof=0)).logpdf,
        lambda tau: (np.diag(tau**2 / mean_squares), 0.25 * np.eye(9)),
    )
    assert_allclose(
        truepost.fit(f"{formula} - 1", frame, noise_sd=0.5, shrink=True).log_evidence, expected
    )


def test_a_basis_function_with_no_data_under_it_is_not_blown_up():
    x = np.linspace(0, 1, 40)
    data = {"x": x, "y": np.sin(6 * x) + np.random.default_rng(0).normal(0, 0.1, 40)}
    fit = truepost.fit("y ~ rbf(x, centres=[0, 0.3, 0.6, 1, 2], width=0.15)", data)
    # The data say nothing of the last weight, so its variance is E[τ²] over the shared scale².
    scales, shared = fit.posterior.scales, fit.rows.design[:, 1:].var(axis=0).mean()
    assert_allclose(fit.posterior.sd[-1] ** 2, scales.expect(scales.nodes[:, 1] ** 2) / shared)


@pytest.mark.parametrize(
    ("x_unit", "x_offset", "y_unit", "y_offset"),
    [(1e-9, 0, 1e12, 0), (1e7, 0, 1e-8, 0), (1, 1e9, 1, 0), (1, 0, 1, 1e9), (1, 1e9, 1, 1e9)],
)
def test_a_line_does_not_depend_on_units_or_offsets(x_unit, x_offset, y_unit, y_offset):
    x, y = np.arange(8.0), np.array([1.0, 0, 4, 3, 7, 5, 9, 12])
    plain = truepost.fit("y ~ x", {"x": x, "y": y})
    moved = truepost.fit("y ~ x", {"x": x * x_unit + x_offset, "y": y * y_unit + y_offset})
    for moment in ("mean", "sd"):
        slope, expected = (getattr(fit.posterior, moment)[1] for fit in (moved, plain))
        assert_allclose(slope * x_unit / y_unit, expected, rtol=1e-8)
    assert_allclose(moved.log_evidence + 8 * np.log(y_unit), plain.log_evidence, rtol=1e-8)
    # A float near 1e9 is itself only good to 1e-7.
    bounds = np.array(moved.predict({"x": [10 * x_unit + x_offset]}).interval())
    assert_allclose((bounds - y_offset) / y_unit, plain.predict({"x": [10]}).interval(), atol=1e-6)
    assert moved.warnings == ()


def test_the_defaults_do_not_depend_on_the_unit_of_the_row_weights():
    frame, formula = textbook.random_table(2, 10, 2)
    weights = np.linspace(1, 3, 10)
    first, second = (truepost.fit(formula, frame, weights=weights * k) for k in (1, 1e6))
    assert_allclose(first.posterior.covariance, second.posterior.covariance)
    assert_allclose(first.log_evidence, second.log_evidence)


@settings(max_examples=8)
@given(st.integers(0, 999), st.integers(2, 9), st.integers(1, 9), st.integers(1, 12))
def test_an_update_equals_a_fit_on_all_the_rows(seed, first, second, columns):
    frame, formula = textbook.random_table(seed, first + second, columns)
    updated = truepost.fit(formula, frame[:first]).update(frame[first:])
    whole = truepost.fit(formula, frame)
    assert_allclose(updated.posterior.mean, whole.posterior.mean, rtol=1e-8, atol=1e-9)
    assert_allclose(updated.log_evidence, whole.log_evidence, atol=1e-8)
    assert updated.state.ranges == whole.state.ranges


def test_a_noise_sd_that_is_far_too_small_still_gives_the_posterior_of_tau():
    """The weights are then known, so τ's posterior is its prior times their density."""
    frame, formula = textbook.random_table(2, 30, 2)
    fit = truepost.fit(formula, frame, noise_sd=1e-9, shrink=True)
    known = fit.maximum_likelihood().weights[1:] * frame[["x0", "x1"]].std(ddof=0)
    prior = stats.halfcauchy(scale=frame["y"].std(ddof=0))

    def density(tau):
        return prior.pdf(tau) * stats.norm.pdf(known, 0, tau).prod()

    below, above = (integrate.quad(density, *part)[0] for part in [(0, 1), (1, np.inf)])
    assert_allclose(fit.posterior.scales.cdf("prior_sd", 1), below / (below + above), rtol=1e-6)


def test_rows_that_a_wide_model_interpolates_are_no_outliers():
    frame, formula = textbook.random_table(0, 3, 6)
    assert np.isfinite(truepost.fit(formula, frame).predict(frame).log_density(frame["y"])).all()


def test_each_output_has_its_own_scales():
    frame, _ = textbook.random_table(4, 15, 3)
    frame["z"] = 1000 * frame["x2"]
    both = truepost.fit("y + z ~ x0 + x1", frame)
    alone = [truepost.fit(f"{name} ~ x0 + x1", frame) for name in "yz"]
    for k, fit in enumerate(alone):
        assert_allclose(both.posterior.covariance[..., k], fit.posterior.covariance)
        assert_allclose(both.predict(frame).interval()[0][:, k], fit.predict(frame).interval()[0])
    densities = [
        fit.predict(frame).log_density(frame[n]) for fit, n in zip(alone, "yz", strict=True)
    ]
    assert_allclose(both.predict(frame).log_density(frame[["y", "z"]]).T, densities)
    assert_allclose(both.log_evidence, sum(fit.log_evidence for fit in alone))


@pytest.mark.parametrize("rows", [3, 4, 50])
def test_a_perfect_fit_stops_at_rounding_and_is_not_sampled(rows):
    x = np.arange(rows) * 0.1
    fit = truepost.fit("y ~ x", {"x": x, "y": 0.3 + 2 * x})
    assert_allclose(fit.posterior.mean, [0.3, 2], rtol=1e-12)
    assert fit.posterior.scale_moments("noise_sd")[0] < 1e-12
    assert "perfectly" in fit.warnings[0]
    assert fit.log_evidence is None
    with pytest.raises(ValueError, match="perfectly"):
        fit.sample()


def test_copies_of_a_column_with_learned_noise_stay_finite():
    copies = {"a": [1, 2, 3], "b": [1, 2, 3], "y": [2, 4, 6]}
    fit = truepost.fit("y ~ 0 + a + b", copies, prior_precision=1)
    assert_allclose(fit.posterior.mean, [1, 1])
    assert_allclose(fit.posterior.variance_of(np.array([[1.0, -1.0]])), [2])
    assert "collinear" in fit.warnings[0]


def test_an_infinite_variance_is_shown_as_infinite():
    """With one informed direction τ has a tail like τ⁻³, and a − b has the variance E[τ²]."""
    x = np.arange(6.0)
    data = pd.DataFrame({"a": x, "b": x, "c": [1, 0, 0, 1, 0, 1], "y": [0, 2, 1, 4, 3, 6]})
    fit = truepost.fit("y ~ a + b", data, shrink=True)
    assert np.isinf(fit.posterior.sd[1:]).all()
    assert fit.posterior.covariance[1, 2] == -np.inf
    assert "infinite" in fit.warnings[0]
    assert np.isfinite(fit.predict(data).epistemic_variance).all()
    assert np.isfinite(fit.predict({"a": [1], "b": [4]}).interval()).all()
    assert np.isfinite(truepost.fit("y ~ a + b + c", data, shrink=True).posterior.sd).all()


@pytest.mark.parametrize(
    ("data", "cause"),
    [({"x": [1], "y": [2]}, "fewer than two rows"), ({"x": [1, 2, 3], "y": [0.1] * 3}, "constant")],
)
def test_data_that_set_no_scale_ask_for_explicit_ones(data, cause):
    with pytest.raises(ValueError, match=f"{cause}.*give the noise sd and the prior sd"):
        truepost.fit("y ~ x", data)
