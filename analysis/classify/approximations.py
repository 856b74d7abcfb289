"""Stand-ins for a network's posterior: a point, a Gaussian, or a point with dropout.

Each takes the PyMC model and gives weights that predict as NUTS's draws do.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor
import xarray as xr
from numpy.random import Generator
from pymc.pytensorf import rewrite_pregrad
from pytensor.graph import graph_replace

from classify.networks import in_numpy
from truepost.arrays import Array

_LEARNING_RATE = 0.03


def settling_adam(steps: int) -> Any:
    """PyMC's Adam, with a rate that falls linearly to 0 so that a noisy gradient settles."""
    rate: Any = pytensor.shared(np.float64(_LEARNING_RATE))
    adam: Any = pm.adam(learning_rate=rate)
    return lambda loss, weights: adam(loss, weights) | {rate: rate - _LEARNING_RATE / steps}


@in_numpy()
def train_without_prior(model: pm.Model, steps: int, rng: Generator) -> xr.Dataset:
    """Climb the likelihood alone. It has no maximum if the classes can be separated."""
    return _climb(model, model.observedlogp, steps, rng)


@in_numpy()
def find_map(model: pm.Model, rng: Generator) -> xr.Dataset:
    """A mode of the posterior, by L-BFGS. A network has many."""
    return _find_map(model, _start(model, rng))["posterior"].to_dataset()


@in_numpy()
def laplace(model: pm.Model, mode: xr.Dataset, draws: int, rng: Generator) -> xr.Dataset:
    """Draws of the Gaussian at a mode, whose precision is minus the log density's Hessian there."""
    start = {w.name: mode[w.name].to_numpy()[0, 0] for w in model.free_RVs}
    fit = _find_map(model, start, compute_hessian=True)["fit"]
    mean, covariance = fit["mean_vector"].to_numpy(), fit["covariance_matrix"].to_numpy()
    flat = rng.multivariate_normal(mean, covariance, draws, method="cholesky")
    parts = np.split(flat, np.cumsum([w.size for w in start.values()])[:-1], axis=1)
    shaped = zip(start.items(), parts, strict=True)
    return _as_weights(model, {name: part.reshape(draws, *w.shape) for (name, w), part in shaped})


@in_numpy()
def advi(model: pm.Model, steps: int, draws: int, rng: Generator) -> xr.Dataset:
    """Draws of the mean-field Gaussian that climbs the ELBO."""
    start = _start(model, rng)
    gaussian = pm.fit(
        steps,
        method="advi",
        model=model,
        start=start,
        start_sigma={name: np.full(w.size, 0.1) for name, w in start.items()},
        obj_optimizer=settling_adam(steps),
        random_seed=int(rng.integers(2**32)),
        progressbar=False,
    )
    return gaussian.sample(draws, random_seed=rng)["posterior"].to_dataset()


@in_numpy()
def dropout(model: pm.Model, rate: float, steps: int, draws: int, rng: Generator) -> xr.Dataset:
    """Climb E[log p(y, w)] with each unit's v set to 0 at this rate, and then drop units anew.

    The prior acts as weight decay. One mask serves all the rows in a step, which has the same
    expectation as a mask for each row.
    """
    v = model.rvs_to_values[model["v"]]
    kept = pm.Bernoulli.dist(1 - rate, shape=v.shape)
    point = _climb(model, graph_replace(model.logp(), {v: v * kept}), steps, rng)
    copies = point.isel(draw=[0] * draws).assign_coords(draw=range(draws))
    return copies.assign(v=copies["v"] * (rng.random(copies["v"].shape) >= rate))


def _start(model: pm.Model, rng: Generator) -> dict[str, Array]:
    """Standard normal weights. With smaller ones tanh is nearly linear, and a climb can stall."""
    return {name: rng.standard_normal(w.shape) for name, w in model.initial_point().items()}


def _find_map(model: pm.Model, start: dict[Any, Any], **options: Any) -> Any:
    return pm.find_MAP(
        model=model,
        initvals=start,
        jitter=False,
        tol=1e-12,
        maxiter=15_000,
        return_inferencedata=True,
        progressbar=False,
        **options,
    )


def _climb(model: pm.Model, objective: Any, steps: int, rng: Generator) -> xr.Dataset:
    start = _start(model, rng)
    weights = {w: pytensor.shared(start[w.name], shape=w.type.shape) for w in model.value_vars}
    loss = rewrite_pregrad(graph_replace(-objective, weights))
    updates = settling_adam(steps)(loss, list(weights.values()))
    # PyMC draws a new mask each step only if an output depends on it, so the loss is returned.
    step = pm.compile([], loss, updates=updates, random_seed=int(rng.integers(2**32)))
    for _ in range(steps):
        step()
    return _as_weights(model, {w.name: found.get_value()[None] for w, found in weights.items()})


def _as_weights(model: pm.Model, draws: dict[str, Array]) -> xr.Dataset:
    """Label (draw, …) arrays as the weights of one chain."""
    dims = {name: ("draw", *model.named_vars_to_dims.get(name, ())) for name in draws}
    return xr.Dataset({name: (dims[name], w) for name, w in draws.items()}).expand_dims("chain")
