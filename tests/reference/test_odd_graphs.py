"""Models whose graphs hide random numbers, lack a constant, or cannot be read."""

import numpy as np
import pymc as pm
import pytensor
import pytest
from numpy.testing import assert_allclose
from pytensor.conditional.op import ifelse
from scipy import integrate, stats

import truepost
from truepost.graph.derivation import own_cost
from truepost.graph.reading import ModelGraph

Y = np.array([1.0, 2, 0, 1])


@pytest.mark.parametrize("where", ["observed", "mean", "potential"])
def test_a_minibatch_is_refused_wherever_it_is(where):
    with pm.Model() as model:
        batch, mu = pm.Minibatch(np.arange(100.0), batch_size=4), pm.Normal("mu")
        mean = mu * batch if where == "mean" else mu
        pm.Normal("y", mean, observed=batch if where == "observed" else Y)
        if where == "potential":
            pm.Potential("more", -((batch - mu) ** 2).sum())
    with pytest.raises(truepost.UnsupportedModel, match="minibatch"):
        truepost.reference(model)


def test_a_likelihood_has_an_evidence_only_if_pymc_wrote_its_density():
    with pm.Model() as written:
        pm.CustomDist("y", pm.Normal("mu"), logp=lambda y, mu: -((y - mu) ** 2) / 2, observed=Y)
    assert truepost.reference(written).log_evidence is None
    with pm.Model() as derived:
        mu = pm.Normal("mu")
        pm.CustomDist("y", mu, dist=lambda mu, size: mu + pm.Normal.dist(size=size), observed=Y)
    known = stats.multivariate_normal(cov=np.eye(4) + 1).logpdf(Y)
    assert_allclose(truepost.reference(derived).log_evidence, known)


def test_a_car_prior_with_scalar_parameters_has_its_gaussian_posterior():
    neighbours = np.eye(4, k=1) + np.eye(4, k=-1)
    with pm.Model() as model:
        pm.Normal("y", pm.CAR("f", np.zeros(4), neighbours, alpha=0.5, tau=2.0), observed=Y)
    found = truepost.reference(model)
    precision = 2 * (np.diag(neighbours.sum(axis=0)) - neighbours / 2) + np.eye(4)
    summary = found.summary()
    errors = (summary["mean"] - np.linalg.solve(precision, Y)) / summary["sd"]
    assert errors.abs().max() < 4 * found.standard_error


def test_a_branch_in_a_mean_is_integrated():
    with pm.Model() as model:
        a = pm.Normal("a")
        pm.Normal("y", ifelse(a > 0, a, 2 * a), observed=Y)
    grid = np.linspace(-6, 6, 12_001)
    means = np.where(grid > 0, grid, 2 * grid)
    density = stats.norm.pdf(grid) * stats.norm.pdf(Y[:, None], means).prod(axis=0)
    known = np.log(integrate.trapezoid(density, grid))
    assert_allclose(truepost.reference(model).log_evidence, known, atol=1e-3)


def test_the_work_of_a_density_counts_the_steps_of_its_loops():
    def work(steps):
        with pm.Model() as model:
            path = pytensor.scan(
                lambda x: x * x / 2,
                outputs_info=pm.Normal("a"),
                n_steps=steps,
                return_updates=False,
            )
            pm.Normal("y", path[-1], observed=0.0)
        return own_cost(ModelGraph(model))

    assert 5 < work(10_000) / work(1000) < 11
