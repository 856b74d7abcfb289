"""New data stand for new cases. Whatever would change the fitted model instead is refused."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose

import truepost

X = np.array([0.0, 1, 2])


def line(feature):
    with pm.Model() as model:
        x, observed = pm.Data("x", X), pm.Data("observed", [1.0, 3, 5])
        slope = pm.Normal("b", 0, pm.Data("prior_sd", 1e6))
        pm.Normal("y", pm.Flat("a") + slope * feature(x), 1, observed=observed)
    return truepost.reference(model)


def test_a_predictor_centred_by_a_constant_predicts_the_line():
    found = line(lambda x: x - X.mean())
    assert_allclose(found.predict("y", {"x": [8, 9]}).mean, [17, 19])
    assert_allclose(found.predict("y", {"x": [8], "observed": [0]}).mean, [17])


ACROSS_ROWS = {
    "mean": lambda x: x - x.mean(),
    "sd": lambda x: x / x.std(),
    "first": lambda x: x - x[0],
    "largest": lambda x: x / x.max(),
    "count": lambda x: x / x.shape[0],
    "running sum": pt.cumsum,
    "comparison": lambda x: 1.0 * (x > x.mean()),
}


@pytest.mark.parametrize("feature", ACROSS_ROWS)
def test_a_feature_that_uses_other_rows_is_refused(feature):
    found = line(ACROSS_ROWS[feature])
    for new in ([8, 9], [8, 9, 11], [8]):
        with pytest.raises(truepost.UnsupportedModel, match="several rows together"):
            found.predict("y", {"x": new})
    assert_allclose(found.predict("y", {"x": X}).mean, found.predict("y").mean)


@pytest.mark.parametrize(
    "data", [{"prior_sd": 2.0}, {"x": [8], "prior_sd": 2.0}, {"observed": [0, 0]}], ids=str
)
def test_data_that_would_change_nothing_are_refused(data):
    with pytest.raises(ValueError, match="would change nothing"):
        line(lambda x: x).predict("y", data)


@pytest.mark.parametrize("reparameterize", [True, False])
@pytest.mark.parametrize("rows", [slice(None), [0, 1, 2, 2]], ids=["each once", "looked up"])
def test_a_latent_gaussian_process_is_refused_at_as_many_other_inputs(reparameterize, rows):
    with pm.Model() as model:
        x = pm.Data("x", X[:, None])
        f = pm.gp.Latent(cov_func=pm.gp.cov.ExpQuad(1, 1.0)).prior("f", x, reparameterize)
        pm.Normal("y", (f + pm.Normal("b") * x[:, 0])[rows], 1, observed=X[rows])
    with pytest.raises(ValueError, match=r"Gaussian process|several rows together"):
        truepost.reference(model).predict("y", {"x": X[:, None] + 10})


@pytest.mark.parametrize("direct", [False, True])
def test_an_observed_mediator_must_be_given_anew(direct):
    with pm.Model() as model:
        x = pm.Data("x", X)
        m = pm.Normal("m", pm.Flat("a") * x, 0.1, observed=pm.Data("seen", 2 * X))
        pm.Normal("y", pm.Flat("b") * m + (x if direct else 0), 0.1, observed=(6 + direct) * X)
    found = truepost.reference(model)
    with pytest.raises(ValueError, match=r"already fitted|and be given"):
        found.predict("y", {"x": X + 10})
    new = {"seen": 2 * (X + 10)} | ({"x": X + 10} if direct else {})
    assert_allclose(found.predict("y", new).mean, (6 + direct) * (X + 10))


def test_a_table_of_groups_that_is_centred_in_the_graph_is_refused():
    with pm.Model() as model:
        size = pm.Data("size", [1.0, 2.0])
        pm.Normal("y", pm.Flat("b") * (size - size.mean())[[0, 1, 1]], 1, observed=X)
    with pytest.raises(truepost.UnsupportedModel, match="several rows together"):
        truepost.reference(model).predict("y", {"size": [5.0, 9.0]})


def test_a_grid_of_observations_may_change_along_both_axes():
    old, new = np.arange(6.0).reshape(2, 3), np.arange(20.0).reshape(5, 4)
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("b") * pm.Data("x", old), 1, observed=2 * old)
    assert_allclose(truepost.reference(model).predict("y", {"x": new}).mean, 2 * new)
