"""Each part writes its piece of the PyMC model apart from its algebra, and the two must agree."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from tests.model.cases import GP_T, RBF, Case, Term
from tests.model.dense import Dense
from truepost.mcmc.plain import log_densities

CASES = {
    "several responses, correlated slopes and a noise formula": Case(
        ("1", "x", "z"),
        (Term("a", ("1", "x")),),
        {"noise": "~ k", "weights": "w", "priors": {"z": (0, 2)}},
        ("y", "other"),
    ),
    "smooths, shrinkage and noise on top of standard errors": Case(
        ("1", "x", "z", "k", GP_T, RBF),
        (Term("d"),),
        {"shrink": True, "se": "error", "noise": "~ 1", "priors": {"z": "flat"}},
    ).holding_the_groups(),
    "a Gaussian prior and three effects": Case(
        groups=(Term("d", ("1", "x", "z")),),
        options={"prior_mean": [1, 0], "prior_covariance": [[4, 1], [1, 2]], "se": "error"},
    ),
    "the lecture's prior and values that are held": Case(
        groups=(Term("a", ("1", "x", "z")), Term("b")),
        options={
            "prior_sd": 2,
            "group_sds": {"sd(z|a)": 0, "sd(1|a)": 1, "corr(1,x|a)": 0.3}
            | {"corr(1,z|a)": 0, "corr(x,z|a)": 0, "sd(1|b)": 0.5, "sd(x|a)": 0.2},
        },
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_traces_prior_and_likelihood_add_up_to_the_plain_and_the_dense_density(name):
    case = CASES[name]
    fit = case.fit()
    trace = fit.sample(seed=1, draws=8, tune=8, chains=1)
    assert trace["posterior"].attrs["log_density_gap"] < 1e-8

    draws = trace["posterior"].to_dataset().isel(chain=0)
    parts = [*trace["log_prior"].data_vars.values(), trace["log_likelihood"]["y"].sum("row")]
    total = sum(parts).isel(chain=0)
    plain = log_densities(fit.model, fit.rows, {k: v.to_numpy() for k, v in draws.items()})
    # The plain model's variables are linear in w, so its density differs by a constant.
    assert np.ptp(plain - total.to_numpy().reshape(8, -1).sum(axis=1)) < 1e-8

    for response, posterior in fit.posteriors.items():
        last = draws.assign(total=total).isel(draw=-1)
        last = last.sel(output=response) if case.responses[1:] else last
        variables = posterior.whole.variables + posterior.scale_variables
        values = {
            label: value
            for each in variables
            for label, value in zip(each.labels, last[each.name].to_numpy().ravel(), strict=True)
        }
        # p(y, θ, x) = p(y, θ) p(x | θ, y)
        dense = Dense(case, response, case.table)
        theta = {name: values[name] for name in posterior.scales.names}
        x = dense.solve(theta)
        at = np.flatnonzero(dense.labels.isin(values) & x.root.any(axis=1))
        given = stats.Covariance.from_cholesky(np.linalg.cholesky(x.root[at] @ x.root[at].T))
        right = stats.multivariate_normal.logpdf(
            [values[k] for k in dense.labels[at]], x.mean[at], given
        )
        assert_allclose(last["total"], right + dense.log_density(theta), 0, 1e-7)


def test_under_correlated_noise_a_traces_likelihood_of_a_row_is_given_the_other_rows():
    options = {"noise": "~ z", "weights": "w"}
    case = Case(options=options, responses=("y", "other"), series="d", uneven=True)
    trace = case.fit().sample(seed=1, draws=8, tune=8, chains=1)
    assert trace["posterior"].attrs["log_density_gap"] < 1e-8

    last, dense = trace.isel(chain=0, draw=-1, output=1), Dense(case, "other", case.table)
    draw, names = last["posterior"], ["noise_weights[Intercept]", "noise_weights[z]"]
    theta = dict(zip(names, draw["noise_weights"].to_numpy(), strict=True))
    theta["noise_corr"] = float(draw["noise_corr"])
    for i in range(0, case.rows, 7):
        matrix, shift, noise = dense.given_the_residuals(theta, case.table, left_out=i)
        right = stats.norm.logpdf(dense.y[i], matrix @ draw["w"].to_numpy() + shift, noise**0.5)
        assert_allclose(last["log_likelihood"]["y"][i], right[0], 0, 1e-8)
