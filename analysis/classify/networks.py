"""The lecture's classifier as a PyMC model, and what its weights predict.

    a, b, v, c ~ N(0, α⁻¹I)
    y ~ Bernoulli(sigmoid(tanh(xa + b)·v + c))

x is (row, input) and y is (row,) of 0 and 1. Weights are held as PyMC gives them, in a Dataset
with dimensions (chain, draw, …). A point estimate is one chain of one draw.
"""

from collections.abc import Generator
from contextlib import contextmanager

import pymc as pm
import pytensor
import xarray as xr
from pytensor.compile.mode import Mode
from pytensor.gradient import pushforward
from pytensor.graph import graph_replace
from pytensor.link.vm import VMLinker

from truepost.arrays import Array

# FAST_COMPILE would leave out the rewrites that keep log(sigmoid) and its gradient finite.
_NUMPY = Mode(VMLinker(use_cloop=False, c_thunks=False), "fast_run").excluding("fusion", "cxx_only")


def tanh_network(x: Array, y: Array, hidden: int, alpha: float) -> pm.Model:
    with pm.Model(coords={"input": range(x.shape[1]), "unit": range(hidden)}) as model:
        inputs = pm.Data("x", x)
        a = pm.Normal("a", mu=0, tau=alpha, dims=("input", "unit"))
        b = pm.Normal("b", mu=0, tau=alpha, dims="unit")
        v = pm.Normal("v", mu=0, tau=alpha, dims="unit")
        c = pm.Normal("c", mu=0, tau=alpha)
        logit = pm.Deterministic("logit", pm.math.tanh(inputs @ a + b) @ v + c)
        pm.Bernoulli("y", logit_p=logit, observed=y)
    return model


def linearised(model: pm.Model, point: xr.Dataset) -> pm.Model:
    """The model with its logit f(w) replaced by f(w₀) + J(w − w₀), where J is ∂f/∂w at w₀."""
    at = {w: pytensor.shared(point[w.name].to_numpy()[0, 0]) for w in model.free_RVs}
    logit = graph_replace(model["logit"], at)
    change = pushforward(logit, list(at.values()), [w - w0 for w, w0 in at.items()])
    return pm.do(model, {"logit": logit + change})


def logits(model: pm.Model, weights: xr.Dataset, x: Array) -> Array:
    """The (chain, draw, row) logits that the weights give at new inputs."""
    with in_numpy(), pm.do(model, {"x": x}):
        found = pm.compute_deterministics(weights, var_names=["logit"], progressbar=False)
    return found["logit"].to_numpy()


@contextmanager
def in_numpy() -> Generator[None]:
    """Run graphs as calls to NumPy, as compiling takes longer than it saves. nutpie is exempt."""
    with pytensor.config.change_flags(mode=_NUMPY):
        yield
