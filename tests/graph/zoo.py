"""Models that `derive` refuses, of the kinds whose draws people most doubt."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt


def logistic(size=8, rows=300, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, size))
    y = rng.random(rows) < 1 / (1 + np.exp(-x @ rng.normal(size=size) / size**0.5 * 2))
    with pm.Model() as model:
        w = pm.Normal("w", 0, 2, shape=size)
        pm.Bernoulli("y", logit_p=pm.Data("x", x) @ w, observed=pm.Data("seen", y.astype(int)))
    return model


def robust(rows=60):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 2))
    with pm.Model() as model:
        mean = pm.Normal("a", 0, 10) + pm.Data("x", x) @ pm.Normal("b", 0, 10, shape=2)
        nu, sigma = pm.Gamma("nu", 2, 0.1), pm.HalfNormal("sigma", 2)
        pm.StudentT(
            "y", nu=nu, mu=mean, sigma=sigma, observed=1 + x[:, 0] + rng.standard_t(4, rows)
        )
    return model


def varying_slopes(groups=12, each=6):
    rng = np.random.default_rng(0)
    g, x = np.repeat(np.arange(groups), each), rng.normal(size=groups * each)
    effects = rng.multivariate_normal([1, 2], [[1, 0.3], [0.3, 0.5]], groups)
    y = effects[g, 0] + effects[g, 1] * x + rng.normal(0, 0.7, len(x))
    with pm.Model() as model:
        sd = pm.Exponential.dist(1, shape=2)
        root, _, _ = pm.LKJCholeskyCov("root", n=2, eta=2, sd_dist=sd)
        b = pm.Normal("mu", 0, 5, shape=2) + pm.Normal("z", shape=(groups, 2)) @ root.T
        b = pm.Deterministic("b", b)
        pm.Normal("y", b[g, 0] + b[g, 1] * x, pm.HalfNormal("sigma"), observed=y)
    return model


def horseshoe(size=15, rows=60):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, size))
    y = x[:, :3] @ [2, -1, 0.5] + rng.normal(size=rows)
    with pm.Model() as model:
        scales = pm.HalfCauchy("tau", 1) * pm.HalfCauchy("lam", 1, shape=size)
        w = pm.Deterministic("w", scales * pm.Normal("z", shape=size))
        pm.Normal("y", x @ w, pm.HalfNormal("sigma", 2), observed=y)
    return model


def mixture(centres=(-3, 3), rows=100):
    """With no order on the means, it has a mode for each way to name the components."""
    rng, size = np.random.default_rng(0), len(centres)
    y = rng.choice(centres, rows) + rng.normal(size=rows)
    with pm.Model() as model:
        shares, means = (
            pm.Dirichlet("shares", np.full(size, 3.0)),
            pm.Normal("means", 0, 5, shape=size),
        )
        pm.NormalMixture("y", shares, means, sigma=pm.HalfNormal("sigma", 2), observed=y)
    return model


def varying_intercepts_logistic(groups=15, each=20):
    rng = np.random.default_rng(0)
    g = np.repeat(np.arange(groups), each)
    y = rng.random(len(g)) < 1 / (1 + np.exp(-rng.normal(size=groups)[g]))
    with pm.Model() as model:
        a = pm.Normal("mu", 0, 2) + pm.HalfNormal("tau") * pm.Normal("z", shape=groups)
        pm.Bernoulli("y", logit_p=a[g], observed=y)
    return model


def garch(data):
    y = np.array(data["y"], dtype=float)
    with pm.Model() as model:
        mu, alpha0, alpha1 = pm.Flat("mu"), pm.HalfFlat("alpha0"), pm.Uniform("alpha1", 0, 1)
        beta1 = pm.Uniform("beta1", 0, 1 - alpha1)
        pm.Potential("flat on the triangle", pt.log1p(-alpha1))
        first = pt.as_tensor(np.float64(data["sigma1"]) ** 2)
        later = pytensor.scan(
            lambda shock, variance, a0, a1, b1: a0 + a1 * shock**2 + b1 * variance,
            sequences=y[:-1] - mu,
            outputs_info=first,
            non_sequences=[alpha0, alpha1, beta1],
            return_updates=False,
        )
        pm.Normal("y", mu, pt.sqrt(pt.concatenate([first[None], later])), observed=y)
    return model


def hidden_markov(data):
    y, ordered = np.array(data["y"], dtype=float), pm.distributions.transforms.ordered
    with pm.Model() as model:
        moves = pt.log(pt.stack([pm.Dirichlet(name, np.ones(2)) for name in ("theta1", "theta2")]))
        mu = pm.TruncatedNormal("mu", [3, 10], 1, lower=0, transform=ordered, initval=[3, 10])
        seen = pm.logp(pm.Normal.dist(mu, 1), y[:, None])
        forward = pytensor.scan(
            lambda now, before, moves: now + pt.logsumexp(before[:, None] + moves, axis=0),
            sequences=seen[1:],
            outputs_info=seen[0],
            non_sequences=moves,
            return_updates=False,
        )
        pm.Potential("y", pt.logsumexp(forward[-1]))
    return model


def ordered_mixture(data):
    with pm.Model() as model:
        ordered = pm.distributions.transforms.ordered
        mu = pm.Normal("mu", 0, 2, shape=2, transform=ordered, initval=[-1, 1])
        sigma, theta = pm.HalfNormal("sigma", 2, shape=2), pm.Beta("theta", 5, 5)
        pm.NormalMixture("y", pt.stack([theta, 1 - theta]), mu, sigma=sigma, observed=data["y"])
    return model
