"""gp(x, by=g) is a Gaussian process whose kernel is 0 between levels."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from sklearn.gaussian_process.kernels import Matern

import truepost
from truepost.features import Features, Formula
from truepost.features.gp import sample

GIVEN = {"prior_sd": 1.3, "noise_sd": 0.2}
EXACT = "y ~ 0 + g + gp(x, by=g, centres=20, kernel='matern52', length_scale=0.8)"
NEW = pd.DataFrame({"x": np.tile([0.5, 3.0, 9.0, 9.3], 3), "g": np.repeat(["a", "b", "c"], 4)})


def curves(counts=(20, 15, 1), seed=0):
    """Each level has a wave of its own, and as many rows as its count."""
    rng = np.random.default_rng(seed)
    code = np.repeat(np.arange(len(counts)), counts)
    x = rng.uniform(0, 6, len(code))
    y = np.sin(x + 2 * code) + rng.normal(0, 0.2, len(code))
    return pd.DataFrame({"x": x, "g": np.array(list("abcdefgh"))[code], "y": y})


def frozen(text, frame, **given):
    return Features.freeze(Formula.parse(text, frame.columns), frame, **given)


def prior(first, second, length=0.8):
    """The covariance of the mean under `EXACT`: a constant and a curve for each level."""
    same = np.equal.outer(first["g"].to_numpy(), second["g"].to_numpy())
    return 1.3**2 * same * (1 + Matern(length, nu=2.5)(first[["x"]], second[["x"]]))


def dense(data, new):
    """The exact process's mean and covariance at the new rows."""
    gain = np.linalg.solve(prior(data, data) + 0.04 * np.eye(len(data)), prior(data, new)).T
    return gain @ data["y"].to_numpy(), prior(new, new) - gain @ prior(data, new)


@pytest.fixture(scope="module")
def exact():
    return truepost.fit(EXACT, curves(), **GIVEN)


def test_predictions_and_the_evidence_are_those_of_the_dense_process(exact):
    data, prediction = curves(), exact.predict(NEW)
    mean, covariance = dense(data, NEW)
    assert_allclose(prediction.mean, mean, atol=1e-7)
    assert_allclose(prediction.epistemic_variance, np.diag(covariance), atol=1e-7)
    marginal = stats.multivariate_normal(cov=prior(data, data) + 0.04 * np.eye(len(data)))
    assert exact.log_evidence == pytest.approx(marginal.logpdf(data["y"]), abs=1e-6)


def test_joint_draws_are_correlated_along_a_curve_and_not_between_curves(exact):
    draws, covariance = (
        exact.predict(NEW).draws(20_000, seed=0, noise=False),
        dense(curves(), NEW)[1],
    )
    errors = np.sqrt((np.outer(np.diag(covariance), np.diag(covariance)) + covariance**2) / 20_000)
    assert np.abs((np.cov(draws.T) - covariance) / errors).max() < 5


def test_means_contrasts_and_slopes_are_those_of_the_dense_process(exact):
    def agrees(table, rows, weights, tolerance=1e-7):
        mean, covariance = dense(curves(), rows)
        assert_allclose(table["mean"], weights @ mean, atol=tolerance)
        assert_allclose(table["sd"] ** 2, np.diag(weights @ covariance @ weights.T), atol=tolerance)

    at, pairs = {"x": [0.5, 3.0, 9.0, 9.3]}, np.array([[1, -1, 0], [1, 0, -1], [0, 1, -1]])
    agrees(exact.means("x", at=at), NEW, np.tile(np.eye(4), 3) / 3)
    by_x = NEW.sort_values(["x", "g"])
    agrees(exact.contrasts("g", by="x", at=at), by_x, np.kron(np.eye(4), pairs))
    steps = pd.concat([NEW.eval("x = x + 1e-4"), NEW.eval("x = x - 1e-4")])
    differences = np.hstack([np.eye(12), -np.eye(12)]) / 2e-4
    agrees(exact.slopes("x", by=["g", "x"], at=at), steps, differences, 1e-4)
    averaged = np.tile(np.eye(4), 3) / 3 @ differences
    agrees(exact.slopes("x", by="x", at=at), steps, averaged, 1e-4)


def test_the_length_scale_maximises_the_evidence_of_all_the_curves():
    data = curves((25, 25, 25))

    def cost(length):
        covariance = prior(data, data, length) + 0.04 * np.eye(75)
        return -stats.multivariate_normal.logpdf(data["y"], cov=covariance)

    best = optimize.minimize_scalar(cost, bounds=(0.1, 10))
    own, pooled = (
        next(iter(frozen(f"y ~ 0 + g + {term}", data, **GIVEN).length_scales.values()))["x"]
        for term in ("gp(x, by=g, kernel='matern52')", "gp(x, kernel='matern52')")
    )
    assert cost(own) < best.fun + 0.2 < cost(pooled)


def test_the_rise_in_each_type_of_plant_is_near_mgcvs(reference_data):
    table = pd.read_csv(reference_data / "groups" / "CO2.csv")
    fit = truepost.fit("uptake ~ Type + Treatment + gp(log(conc), by=Type) + (1 | Plant)", table)
    rises = fit.contrasts("conc", by="Type", at={"conc": [500, 95]})
    assert_allclose(rises["mean"], [13.3, 24.5], atol=0.3)
    assert_allclose(rises["sd"], [1.2, 1.3], rtol=0.1)


def test_curves_and_groups_that_can_fit_every_row_make_no_mode_of_rounding(reference_data):
    table = pd.read_csv(reference_data / "groups" / "CO2.csv")
    solution = truepost.fit("uptake ~ gp(conc, by=Plant) + (1 | Plant)", table).solutions[0]
    assert solution.posterior.method != "given draws"
    assert 2 < solution.posterior.summary().loc["noise_sd", "mean"] < 4


def test_a_row_is_flagged_where_its_own_level_has_no_rows():
    data = curves((40, 40)).query("g == 'a' or x < 1.5")
    fit = truepost.fit("y ~ gp(x, by=g, kernel='matern32', length_scale=1)", data)
    prediction = fit.predict({"x": [1.0, 5.0, 1.0, 5.0], "g": ["a", "a", "b", "b"]})
    assert prediction.extrapolating.tolist() == [False, False, False, True]


@pytest.mark.parametrize(
    ("by", "levels"),
    [
        ("g", ["z", "k"]),
        ("g", [True, False]),
        ("g", pd.Categorical([7, 3], categories=[5, 3, 7])),
        ("C(g)", [2.5, -1]),
        ("C(g, reference='b')", ["a", "b"]),
    ],
)
def test_the_type_names_and_order_of_levels_do_not_matter(by, levels):
    # Rows of different levels tie in both x and y, and are more than the search starts with.
    data = curves((140, 130)).round({"x": 0, "y": 0})
    codes = (data["g"] == "b").astype(int)
    renamed = data.assign(g=pd.Series(levels)[codes].array)[::-1]
    first = frozen("y ~ 0 + gp(x, by=g, kernel='gaussian')", data).design(data)
    second = frozen(f"y ~ 0 + gp(x, by={by}, kernel='gaussian')", renamed).design(renamed)
    assert_allclose(second[::-1], first, atol=1e-7)


def test_listed_centres_serve_every_level_so_that_an_update_equals_one_fit(tmp_path):
    term = "gp(x, by=C(g, levels=['c', 'b', 'a']), centres=[0, 2, 4, 6], kernel='gaussian', "
    formula, data = f"y ~ {term}length_scale=2)", curves()
    truepost.fit(formula, data[:0], **GIVEN).save(tmp_path)
    later, whole = truepost.load(tmp_path).update(data), truepost.fit(formula, data, **GIVEN)
    assert len(later.features.kernels[0]) == 12
    assert_allclose(later.predict(NEW).mean, whole.predict(NEW).mean)
    assert_allclose(later.predict(NEW).variance, whole.predict(NEW).variance)


def test_a_level_that_the_sample_of_a_long_table_misses_still_gets_centres(monkeypatch):
    monkeypatch.setattr(sample, "MOST_CANDIDATES", 100)
    data = curves((2000, 30))
    design = frozen("y ~ 0 + gp(x, by=g)", data).design(data)
    assert np.square(design).sum(axis=1).min() > 0.999


def test_it_goes_with_groups_a_noise_formula_a_named_prior_and_saving(tmp_path):
    data = curves((30, 30)).assign(id=np.arange(60) % 6)
    fit = truepost.fit("y ~ g + gp(x, by=g) + (1 | id)", data, noise="~ g", priors={"g": (0, 2)})
    new = pd.DataFrame({"x": [1.5, 4.5] * 2, "g": ["a", "a", "b", "b"], "id": 0})
    prediction = fit.predict(new)
    errors = prediction.mean - np.sin(new["x"] + [0, 0, 2, 2])
    assert (np.abs(errors) < np.minimum(4 * prediction.epistemic_variance**0.5, 0.4)).all()
    fit.save(tmp_path)
    assert_allclose(truepost.load(tmp_path).predict(new).variance, prediction.variance)


def test_an_unseen_level_is_refused_and_a_missing_one_is_not_predicted(exact):
    with pytest.raises(ValueError, match="unseen level 'd'"):
        truepost.fit("y ~ gp(x, by=g)", curves()).predict({"x": [1.0], "g": ["d"]})
    draws = exact.predict({"x": [9.0, 9.0], "g": [None, "a"]}).draws(2, seed=0)
    assert np.isnan(draws).tolist() == [[True, False]] * 2


def test_a_saved_term_without_its_levels_is_refused():
    saved = frozen("y ~ gp(x, by=g, centres=2)", curves()).to_json()
    del saved["states"]["g"]
    with pytest.raises(ValueError, match="saved features are damaged"):
        Features.from_json(saved)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("gp(x, by=k)", r"k holds numbers; write by=C\(k\)"),
        ("C(k) + gp(x, by=k)", r"write by=C\(k\)"),
        ("gp(x, by=factor(k))", r"by=C\(g\)"),
        ("gp(x, by='g')", "one column of categories"),
        ("gp(x, by=k > 0)", "one column of categories"),
        ("gp(x, by=C(k > 0))", "one column of categories"),
        ("gp(x, by=[g, k])", "one column of categories"),
        ("gp(x, by=g:k)", "a column of the combinations"),
        ("gp(x, by=pi)", "one column of categories"),
        ("gp(by=g)", "gp takes columns"),
        ("gp(k, by=C(k))", "k has only one value in each level"),
        ("gp(x, by=C(x))", "limit of 100 curves"),
        ("gp(x, g)", "write by=g"),
        ("g:gp(x)", r"write gp\(x, by=g\)"),
        ("rbf(x, 1990) + gp(x, by=g, centres=[1, 2, 3, 4, 5, 6])", "2,000 design columns"),
    ],
)
def test_misuse_is_named(term, message):
    with pytest.raises(ValueError, match=message):
        frozen(f"y ~ {term}", curves((60, 60)).assign(k=np.arange(120) % 2))
