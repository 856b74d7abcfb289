"""A line with varying noise by the textbook formulas, and draws of it that need no sampler."""

import numpy as np
import pandas as pd
import xarray as xr

import truepost

ALPHA = 2.0


def table(rows=40):
    rng = np.random.default_rng(0)
    x, weight = rng.uniform(0, 2, rows), rng.uniform(0.5, 2, rows)
    y = rng.normal(0.5 * x, np.exp(x - 2) / np.sqrt(weight))
    return pd.DataFrame({"x": x, "y": y, "weight": weight})


def line(x):
    return np.column_stack([np.ones(len(x)), x])


def given(data, gamma, precision=ALPHA, prior_mean=(0, 0), power=2):
    """Means (..., 2) and covariances (..., 2, 2) of the weights. `power=1` is a wrong model."""
    phi, precision = (
        line(data["x"]),
        precision * np.eye(2) if np.ndim(precision) == 0 else precision,
    )
    beta = data["weight"].to_numpy() * np.exp(-power * gamma @ phi.T)
    covariance = np.linalg.inv(precision + (phi.T * beta[..., None, :]) @ phi)
    pull = (beta * data["y"].to_numpy()) @ phi + precision @ prior_mean
    return (covariance @ pull[..., None])[..., 0], covariance


def some_gamma(chains=4, draws=250):
    """Not a posterior's draws, which the check of the weights does not need."""
    return np.random.default_rng(1).normal([-2, 1], [0.4, 0.3], (chains, draws, 2))


def draws_given(data, gamma, **model):
    mean, covariance = given(data, gamma, **model)
    white = np.random.default_rng(2).standard_normal((*mean.shape, 1))
    return {"w": mean + (np.linalg.cholesky(covariance) @ white)[..., 0], "noise_weights": gamma}


def as_trace(draws, diverging=0):
    arrays = {
        name: (("chain", "draw", f"{name}_dim")[: values.ndim], values)
        for name, values in draws.items()
    }
    flags = np.zeros(draws["w"].shape[:2], dtype=bool)
    flags[0, :diverging] = True
    stats = xr.Dataset({"diverging": (("chain", "draw"), flags)})
    return xr.DataTree.from_dict({"posterior": xr.Dataset(arrays), "sample_stats": stats})


def fit_line(data, gamma):
    trace = as_trace(draws_given(data, gamma))
    return truepost.fit(
        "y ~ x", data, noise="~ x", prior_precision=ALPHA, weights="weight", trace=trace
    )


def fit_with_made_up_draws(formula, data, noise, sizes, spread=0.1, **options):
    """For tests of what follows from any draws at all. `sizes` counts w and γ."""
    rng, shape = np.random.default_rng(3), (2, 20)
    draws = {
        "w": rng.normal(size=(*shape, sizes[0])),
        "noise_weights": rng.normal(0.1, spread, (*shape, sizes[1])),
        "prior_sd": rng.uniform(0.5, 2, shape),
    }
    return truepost.fit(formula, data, noise=noise, trace=as_trace(draws), **options)
