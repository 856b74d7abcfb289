"""Varying noise by importance sampling, held to routes that are exact. Nothing here runs NUTS."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import truepost
from tests.varying.by_hand import ALPHA, as_trace, draws_given, given
from truepost import check

pytestmark = pytest.mark.usefixtures("rare_false_alarms")

MEAN, NOISE = "accel ~ rbf(times, 12)", "~ rbf(times, 6)"
# In standard errors. Chance passes it less than once in a million.
LIMIT = 5


@pytest.fixture(scope="module")
def fit(data):
    return truepost.fit("y ~ x", data, noise="x", prior_precision=ALPHA, weights="weight")


@pytest.fixture(scope="module")
def derived(fit):
    """The same model by quadrature, from its PyMC graph. θ is σ at the mean row, and the slope."""
    return truepost.derive(fit.to_pymc())


def gamma_of(theta, data):
    typical, slope = np.moveaxis(theta, -1, 0)
    return np.stack([np.log(typical) - slope * data["x"].mean(), slope], axis=-1)


def test_it_is_an_ordinary_fit_and_posterior(fit):
    assert (type(fit), type(fit.posterior)) == (truepost.Fit, truepost.Posterior)
    assert fit.posterior.method == "importance sampling"
    assert 0 < fit.posterior.standard_error <= 0.01
    assert truepost.compare_posteriors(fit.posterior, fit.posterior).same


def test_it_is_the_posterior_that_the_graph_gives(data, fit, derived):
    error, nodes = fit.posterior.standard_error, derived.scales
    assert truepost.compare_posteriors(fit.posterior, derived).same
    assert (abs(fit.posterior.mean - derived.mean[:2]) < LIMIT * error * derived.sd[:2]).all()
    assert abs(fit.log_evidence - derived.log_evidence) < LIMIT * error
    variances = np.exp(2 * gamma_of(nodes.nodes, data) @ [1, 1.5])
    exact = nodes.weights @ variances
    sd = np.sqrt(nodes.weights @ (variances - exact) ** 2)
    assert abs(fit.predict({"x": [1.5]}).aleatoric_variance - exact) < LIMIT * error * sd

    other = truepost.fit("y ~ x", data, noise="x", prior_precision=50 * ALPHA, weights="weight")
    assert not truepost.compare_posteriors(other.posterior, derived).same


def test_the_standard_error_is_no_smaller_than_the_errors_over_many_seeds(data, derived):
    gamma, weights = gamma_of(derived.scales.nodes, data), derived.scales.weights
    mean = np.append(derived.mean[:2], weights @ gamma)
    sd = np.append(derived.sd[:2], np.sqrt(weights @ (gamma - mean[2:]) ** 2))
    errors = []
    for seed in range(20):
        options = {"prior_precision": ALPHA, "weights": "weight", "seed": seed}
        found = truepost.fit("y ~ x", data, noise="x", **options).posterior
        errors.append((found.summary()["mean"] - mean) / sd / found.standard_error)
    assert len({tuple(each) for each in errors}) == 20
    assert (np.square(errors).sum(axis=0) < stats.chi2(20).isf(1e-6)).all()


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ 0 + rbf(x, 5)", "y ~ gp(x, length_scale=1)"])
def test_with_only_an_intercept_it_is_the_constant_noise_model(data, formula):
    fit, exact = (
        truepost.fit(formula, data, weights="weight", noise=n, shrink=True) for n in ("1", None)
    )
    assert_allclose((fit.posterior.mean - exact.posterior.mean) / exact.posterior.sd, 0, atol=1e-6)
    assert_allclose(fit.log_evidence, exact.log_evidence)
    assert_allclose(fit.leave_one_out["y"].pit, exact.leave_one_out["y"].pit, atol=1e-7)
    assert_allclose(*(each.predict({"x": [0.5, 9]}).interval() for each in (fit, exact)), 1e-5)
    assert_allclose(*(each.posterior.summary().iloc[-1] for each in (fit, exact)), 1e-4)


def test_the_noise_of_two_groups_is_that_of_quadrature_in_any_units():
    """With a flat mean for each group, its σ has the likelihood σ^(1 − n) exp(−squares / 2σ²)."""
    y = np.array([[0.1, -0.1, 0.05, 0.0], [2.0, -1.0, 0.5, 3.0]])
    log_sd = np.stack(np.meshgrid(*[np.linspace(-8, 5, 300)] * 2), axis=-1)
    likelihood = (-3 * log_sd - 4 * y.var(axis=1) / 2 / np.exp(2 * log_sd)).sum(axis=-1)

    unit, origin = 1e6, -3e7
    x = origin + np.array([0, 1]) / unit**0.5
    data = pd.DataFrame({"x": np.repeat(x, 4), "y": origin + unit * y.ravel()})
    posterior = truepost.fit("y ~ x", data, noise="x", prior_precision=0).posterior
    found = posterior.summary()["mean"].to_numpy()[2:] @ [[1, 1], x] - np.log(unit)

    def errors(prior_sd):
        typical, slope = log_sd.mean(axis=-1), log_sd[..., 1] - log_sd[..., 0]
        mass = special.softmax(
            likelihood + typical - np.exp(typical) / y.std() - (slope / prior_sd) ** 2 / 2
        )
        mean = np.tensordot(mass, log_sd, 2)
        sd = np.sqrt(np.tensordot(mass, (log_sd - mean) ** 2, 2))
        return abs(found - mean) / sd / posterior.standard_error

    assert (errors(1.5) < LIMIT).all()
    assert (errors(1.0) > LIMIT).any()


@pytest.fixture(scope="module")
def exact_gamma(data, derived):
    draws = derived.draws((4, 1000), seed=0)
    return gamma_of(np.dstack([draws["typical_noise_sd"], draws["noise_slopes"]]), data)


def test_exact_draws_agree_and_the_verdict_covers_the_noise(data, fit, exact_gamma):
    verdict = check(draws_given(data, exact_gamma), fit.posterior)
    assert verdict.status == "agrees"
    assert "noise_weights[x]" in set(verdict.comparisons["quantity"])
    assert "exact" not in str(verdict)


def shifted(gamma):
    return gamma + np.array([0, 0.2]) * gamma.std(axis=(0, 1))


def narrowed(gamma):
    return 0.85 * gamma + 0.15 * gamma.mean(axis=(0, 1))


def uncorrelated(gamma):
    return np.dstack([gamma[..., 0], gamma[::-1, :, 1]])


@pytest.mark.parametrize("fault", [shifted, narrowed, uncorrelated])
def test_wrong_noise_disagrees_though_the_weights_are_right_given_it(data, fit, exact_gamma, fault):
    verdict = check(draws_given(data, fault(exact_gamma)), fit.posterior)
    assert verdict.status == "disagrees"
    assert "noise_weights" in verdict.findings[0]


def test_a_report_calls_nothing_exact_that_is_not(data, fit, exact_gamma, tmp_path):
    fit.report(tmp_path / "report.html", as_trace(draws_given(data, exact_gamma)))
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    for words in ("The noise sd by x", "By importance sampling", "Reference densities", "LOO-PIT"):
        assert words in page
    assert not any(words in page for words in (">exact<", "exact mean", "exact posterior"))


def test_compare_takes_a_noise_formula_and_the_rows_that_it_can_use(data):
    data = data.assign(z=data["x"].mask(data.index == 3))
    table = truepost.compare(["y ~ 1", "y ~ x"], data, noise="z", seed=1)
    alone = truepost.fit("y ~ x", data, noise="z", seed=1)
    assert (table.index[0], table.attrs["rows"]) == ("y ~ x", 39)
    assert table.iloc[0]["loo_log_density"] == pytest.approx(alone.leave_one_out["y"].total)
    assert table.iloc[0]["log_evidence"] == pytest.approx(alone.log_evidence)


def test_rows_that_the_mean_fits_perfectly_are_named(data):
    data = data.assign(g=np.repeat(["a", "b"], 20), y=data["y"] * (data.index < 20))
    with pytest.raises(ValueError, match="noise at row 20 is under a millionth"):
        truepost.fit("y ~ g", data, noise="g")


@pytest.mark.parametrize("rows", [6, 30, 300])
def test_a_mean_that_can_suit_only_one_of_two_groups_has_a_mode_for_each(rows):
    """The groups are mirror images, so the mean is as likely to lie on either side of 0."""
    one = 5 + np.random.default_rng(0).normal(size=rows)
    data = {"y": np.append(one, -one), "g": np.repeat(["a", "b"], rows)}
    posterior = (fit := truepost.fit("y ~ 1", data, noise="g")).posterior
    assert any("separate modes" in warning for warning in fit.warnings)
    assert not any("modes" in text for text in truepost.fit("y ~ g", data, noise="g").warnings)
    assert abs(posterior.mean) < LIMIT * posterior.standard_error * posterior.sd
    assert posterior.sd > 3


@pytest.mark.parametrize(("tied", "words"), [(5, "under a thousandth"), (8, "under a millionth")])
def test_a_group_of_equal_values_gets_a_warning_or_is_refused(data, tied, words):
    data = data.assign(g=data.index < tied, y=data["y"].mask(data.index < tied, 3.0))
    try:
        said = " ".join(truepost.fit("y ~ g", data, noise="g").warnings)
    except ValueError as error:
        said = str(error)
    assert words in said


def test_the_map_is_at_the_most_probable_noise_also_once_saved(data, fit, tmp_path):
    own = fit.posterior.conditional
    found = optimize.minimize(lambda x: -own.log_density(own.chart.free(x[None]))[0], [-2, 1])
    fit.save(tmp_path)
    both = fit, truepost.load(tmp_path)
    for each in (*both, *pickle.loads(pickle.dumps(both))):
        assert_allclose(each.posterior.map, given(data, found.x)[0], rtol=1e-4)


def test_beyond_its_range_a_predictor_of_the_noise_need_not_be_defined(data):
    fit = truepost.fit("y ~ 1", data, noise="log(x)")
    assert_allclose(*fit.predict({"x": [0, data["x"].min()]}).aleatoric_variance)
