"""The split of the variance under each likelihood, on cases that can be worked on paper."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import truepost


def split(prediction):
    return np.array([prediction.mean, prediction.epistemic_variance, prediction.aleatoric_variance])


def counts(padded=False):
    with pm.Model() as model:
        rate = pt.exp(pm.Flat("log rate"))
        pm.Poisson("y", rate * pm.Data("exposure", [1, 2, 3]), observed=[2, 3, 7])
        if padded:
            pm.Logistic("padding", shape=4)
    return model


@pytest.mark.parametrize("padded", [False, True], ids=["exact", "sampled"])
def test_poisson_counts_with_an_exposure(padded):
    """The rate is Gamma(12, 6), so that a count is negative binomial."""
    found = truepost.reference(counts(padded))
    prediction, error = found.predict("y", {"exposure": [10]}), max(5 * found.standard_error, 1e-8)
    assert isinstance(prediction, truepost.Prediction)
    assert_allclose(split(prediction)[:, 0], [20, 100 / 3, 20], rtol=error)
    assert_allclose(np.ravel(prediction.interval(0.9)), stats.nbinom.ppf([0.05, 0.95], 12, 6 / 16))
    levels = stats.gamma.cdf(np.ravel(prediction.interval(0.8, noise=False)), 12, scale=10 / 6)
    assert_allclose(levels, [0.1, 0.9], atol=max(error / 3, 1e-4))


def test_logistic_regression():
    with pm.Model() as model:
        eta = pm.Flat("a") + pm.Flat("b") * pm.Data("x", np.repeat([0.0, 1], 4))
        pm.Bernoulli("y", logit_p=eta, observed=[0, 0, 0, 1, 0, 1, 1, 1])
    found = truepost.reference(model)
    assert_allclose(found.summary()["mean"], [-1.5, 3], atol=1e-6)
    prediction = found.predict("y", {"x": [0, 1]})
    assert_allclose(split(prediction), [[1 / 4, 3 / 4], [3 / 80] * 2, [3 / 20] * 2], atol=1e-6)
    assert_allclose(prediction.interval(0.4), [[0, 1], [0, 1]])
    assert_allclose(prediction.interval(0.9), [[0, 0], [1, 1]])
    assert len(found.predict("y").mean) == 8


@pytest.mark.parametrize(("nu", "aleatoric"), [(4, 8), (2, np.inf)])
def test_a_students_scale_is_not_its_sd(nu, aleatoric):
    with pm.Model() as model:
        pm.StudentT("y", nu=nu, mu=pm.Normal("mu", 3, 1e-4), sigma=2, observed=[3.0])
    prediction = truepost.reference(model).predict("y")
    assert_allclose(split(prediction)[:, 0], [3, 1e-8, aleatoric], rtol=1e-6)
    assert_allclose(np.ravel(prediction.interval()), stats.t.interval(0.9, nu, 3, 2), rtol=1e-6)


def test_binomial_and_negative_binomial_counts():
    with pm.Model() as model:
        pm.Binomial("hits", pm.Data("tries", [10]), pm.Beta("p", 1, 1), observed=[3])
        pm.NegativeBinomial("misses", n=5, p=pm.Beta("q", 2, 2), observed=[4, 6])
    found = truepost.reference(model)
    for prediction, known, of_mean in (
        (
            found.predict("hits", {"tries": [40]}),
            stats.betabinom(40, 4, 8),
            stats.beta(4, 8, scale=40),
        ),
        (found.predict("misses"), stats.betanbinom(5, 12, 12), stats.betaprime(12, 12, scale=5)),
    ):
        expected = [known.mean(), of_mean.var(), known.var() - of_mean.var()]
        assert_allclose(split(prediction)[:, 0], expected, rtol=1e-6)
        assert_allclose(np.ravel(prediction.interval(0.9)), known.ppf([0.05, 0.95]))


@pytest.fixture(scope="module")
def line():
    x, y = np.array([[1, -1], [1, 0], [1, 1], [1, 3.0]]), [0, 1, 5, 7]
    with pm.Model(coords={"feature": ["one", "x"]}) as model:
        mean = pm.Data("phi", x, dims=("row", "feature")) @ pm.Normal("w", dims="feature")
        pm.Normal("y", mean, pm.Exponential("sd", 1 / np.std(y)), observed=y)
    return model, truepost.reference(model)


def test_a_gaussian_block_gives_the_mixture_of_the_conjugate_predictions(line):
    model, found = line
    new, sds = np.array([[1, 2], [1, -4.0]]), found.scales.nodes[:, 0]
    each = []
    for sd in sds:
        w = truepost.conjugate.posterior(
            model["phi"].get_value(),
            np.array([0, 1, 5, 7.0]),
            prior_precision=1,
            noise_precision=sd**-2,
        )
        each.append(split(truepost.conjugate.predict(w, new, noise_precision=sd**-2)))
    (means, epistemic, aleatoric), weights = np.moveaxis(each, 0, 1), found.scales.weights
    prediction = found.predict("y", {"phi": new})
    between = weights @ (means - weights @ means) ** 2
    assert_allclose(
        split(prediction), [weights @ means, weights @ epistemic + between, weights @ aleatoric]
    )
    for noise in (0, 1):
        upper = prediction.interval(0.9, noise=bool(noise))[1]
        assert_allclose(
            weights @ stats.norm.cdf(upper, means, (epistemic + noise * aleatoric) ** 0.5), 0.95
        )


def test_new_data_are_paired_by_label_and_the_model_is_left_as_it_was(line):
    model, found = line
    before = split(found.predict("y"))
    swapped = found.predict("y", {"phi": pd.DataFrame({"x": [2.0], "one": [1.0]})})
    assert_allclose(split(swapped), split(found.predict("y", {"phi": [[1, 2]]})))
    old = model["phi"].get_value()
    assert old.shape == (4, 2)
    pm.set_data({"phi": 2 * old}, model=model)
    assert_allclose(split(found.predict("y")), before)
    pm.set_data({"phi": old}, model=model)


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("w", {}, "not one of the model's observed variables: y"),
        ("y", {"x": [1]}, "x is not one of the model's pm.Data: phi"),
        ("y", {"phi": [1, 2]}, r"had shape \(4, 2\)"),
        ("y", {"phi": [[1, 2, 3]]}, "do not fit together"),
        ("y", {"phi": [[1, np.nan]]}, "NaN"),
        ("y", {"phi": [["a", "b"]]}, "not numbers"),
    ],
)
def test_bad_new_data_are_refused(line, name, data, message):
    with pytest.raises(ValueError, match=message):
        line[1].predict(name, data)


def test_other_likelihoods_and_rows_left_behind_are_refused():
    with pm.Model() as model:
        rate = pm.Exponential("rate")
        pm.Gamma("time", 2, rate, observed=[1.0])
        pm.Poisson("y", rate * pm.Data("x", [1.0, 2, 3]) * np.array([2, 2, 5]), observed=[1, 2, 3])
    found = truepost.reference(model)
    with pytest.raises(truepost.UnsupportedModel, match="time is Gamma"):
        found.predict("time")
    for new in ([1.0], [1.0, 2.0]):
        with pytest.raises(ValueError, match=r"must be a pm\.Data, and be given"):
            found.predict("y", {"x": new})


@pytest.fixture(scope="module")
def grouped():
    """The rate is Gamma(12, 6), times a known size for each group."""
    with pm.Model(coords={"group": ["a", "b"]}) as model:
        pm.Normal("unused", dims="group")
        sizes = pm.Data("size", [1.0, 2.0], dims="group")[pm.Data("index", [0, 1, 0])]
        exposure = pm.Data("exposure", [1.0, 1.0, 3.0]) * sizes
        pm.Poisson("y", pt.exp(pm.Flat("log rate")) * exposure, observed=[2, 3, 7])
    return truepost.reference(model)


@pytest.mark.parametrize(
    "data",
    [
        pd.DataFrame({"exposure": [1, 10], "index": [0, 1]}),
        {"exposure": pd.Series({"u": 1, "v": 10}), "index": pd.Series({"v": 1, "u": 0})},
        {"exposure": [1, 5], "index": [0, 1], "size": pd.Series({"b": 4, "a": 1})},
    ],
    ids=["frame", "rows", "groups"],
)
def test_new_rows_and_groups_are_paired_by_label(grouped, data):
    assert_allclose(grouped.predict("y", data).mean, [2, 40], rtol=1e-6)


@pytest.mark.parametrize(
    ("exposure", "index", "message"),
    [
        ([1, 1], [0, -1], "index is an index, and some of its new values are negative"),
        ([1, -1], [0, 1], "Poisson parameters of y out of range, in 1 of 2 rows"),
        (pd.Series({"u": 1}), pd.Series({"v": 0}), "labels of index do not match"),
    ],
)
def test_rows_with_no_prediction_are_refused(grouped, exposure, index, message):
    with pytest.raises(ValueError, match=message):
        grouped.predict("y", {"exposure": exposure, "index": index})


def test_a_variable_with_missing_values_is_refused_for_that_reason():
    with pm.Model() as model, pytest.warns(pm.exceptions.ImputationWarning):
        pm.Normal("y", pm.Normal("mu"), 1, observed=np.array([1, np.nan, 2]))
    with pytest.raises(truepost.UnsupportedModel, match="y has missing values"):
        truepost.reference(model).predict("y")
