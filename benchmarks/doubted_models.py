"""Models that `derive` refuses, of the kinds whose draws people most doubt."""

from typing import Any, cast

import numpy as np
import pymc as pm


def logistic(size: int = 8, rows: int = 300) -> pm.Model:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, size))
    y = rng.logistic(size=rows) < x @ rng.normal(0, 2 / size**0.5, size)
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=x @ pm.Normal("w", 0, 2, shape=size), observed=y)
    return model


def student_noise(rows: int = 60) -> pm.Model:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 2))
    y = 1 + x[:, 0] + rng.standard_t(4, rows)
    with pm.Model() as model:
        mean = pm.Normal("a", 0, 10) + x @ pm.Normal("b", 0, 10, shape=2)
        nu, sigma = pm.Gamma("nu", 2, 0.1), pm.HalfNormal("sigma", 2)
        pm.StudentT("y", nu=nu, mu=mean, sigma=sigma, observed=y)
    return model


def varying_slopes(groups: int = 12, each: int = 6) -> pm.Model:
    rng = np.random.default_rng(0)
    g, x = np.repeat(np.arange(groups), each), rng.normal(size=groups * each)
    effects = rng.multivariate_normal([1, 2], [[1, 0.3], [0.3, 0.5]], groups)
    y = effects[g, 0] + effects[g, 1] * x + rng.normal(0, 0.7, len(x))
    with pm.Model() as model:
        sd = pm.Exponential.dist(1, shape=2)
        root, _, _ = cast(Any, pm.LKJCholeskyCov("root", n=2, eta=2, sd_dist=sd))
        b = pm.Normal("mu", 0, 5, shape=2) + pm.Normal("z", shape=(groups, 2)) @ root.T
        pm.Normal("y", b[g, 0] + b[g, 1] * x, pm.HalfNormal("sigma"), observed=y)
    return model


def horseshoe(size: int = 15, rows: int = 60) -> pm.Model:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, size))
    y = x[:, :3] @ [2, -1, 0.5] + rng.normal(size=rows)
    with pm.Model() as model:
        scales = pm.HalfCauchy("tau", 1) * pm.HalfCauchy("lam", 1, shape=size)
        w: Any = pm.Deterministic("w", scales * pm.Normal("z", shape=size))
        pm.Normal("y", x @ w, pm.HalfNormal("sigma", 2), observed=y)
    return model


def mixture(rows: int = 100) -> pm.Model:
    """With no order on the means, it has a mode for each way to name the components."""
    rng = np.random.default_rng(0)
    y = rng.choice([-3, 3], rows) + rng.normal(size=rows)
    with pm.Model() as model:
        shares, means = pm.Dirichlet("shares", np.full(2, 3.0)), pm.Normal("means", 0, 5, shape=2)
        pm.NormalMixture("y", shares, means, sigma=pm.HalfNormal("sigma", 2), observed=y)
    return model


def counts_by_group(groups: int = 80, each: int = 5) -> pm.Model:
    rng = np.random.default_rng(0)
    g = np.repeat(np.arange(groups), each)
    y = rng.poisson(np.exp(rng.normal(0, 0.5, groups)[g]))
    with pm.Model() as model:
        rates = pm.Normal("mu", 0, 2) + pm.HalfNormal("tau") * pm.Normal("z", shape=groups)
        pm.Poisson("y", pm.math.exp(rates[g]), observed=y)
    return model
