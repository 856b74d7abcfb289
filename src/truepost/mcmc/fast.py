"""The same posterior as the plain model, at a cost that does not grow with the rows.

The rows arrive compressed to ‖y − Φw‖² = residual + Σⱼ (zⱼ − dⱼuⱼ)², where u is a linear change
of w. NUTS moves in whitened coordinates that follow σ and τ, since fixed ones would leave a
funnel. The whitening is only a change of variables, with its Jacobian: were it wrong, sampling
would be slower but the target the same.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cache
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from nutpie.compiled_pyfunc import from_pyfunc
from pytensor.gradient import grad
from pytensor.graph.replace import graph_replace

from truepost.arrays import Array
from truepost.spec import NOISE_SD, PRIOR_SD

COORDINATES, LOG_JACOBIAN = "u", "log_jacobian"
_RECORDED = (COORDINATES, NOISE_SD, PRIOR_SD, LOG_JACOBIAN)


@dataclass(frozen=True, eq=False)
class Compressed:
    """The fast model's data, each (outputs, M) or (outputs,).

    A learned scale is start · exp(step · t) for a free t. A given one is `start` itself.
    `penalised` is 1 where u has the prior N(0, τ²), and 0 where it is flat.
    """

    singular_values: Array
    projections: Array
    penalised: Array
    residual: Array
    rows: Array
    noise_sd_unit: Array
    noise_sd_start: Array
    noise_sd_step: Array
    prior_sd_unit: Array
    prior_sd_start: Array
    prior_sd_step: Array


def fast_model(learned: tuple[str, ...]) -> pm.Model:
    """The model for any number of outputs and weights, with placeholders for a `Compressed`."""

    def vector(name: str) -> Any:
        return pm.Data(name, np.ones((2, 2)))

    def scalar(name: str) -> Any:
        return pt.expand_dims(pm.Data(name, np.ones(2)), 1)

    with pm.Model() as model:
        d, z, penalised = vector("singular_values"), vector("projections"), vector("penalised")
        free = pm.Flat("free", shape=(d.shape[0], len(learned) + d.shape[1]))

        def scale(name: str) -> Any:
            value = scalar(f"{name}_start")
            if name in learned:
                value *= pt.exp(scalar(f"{name}_step") * free[:, learned.index(name), None])
            return pm.Deterministic(name, value)

        sigma, tau = scale(NOISE_SD), scale(PRIOR_SD)
        precision = (d / sigma) ** 2 + penalised / tau**2
        white = free[:, len(learned) :]
        u = pm.Deterministic(COORDINATES, d * z / sigma**2 / precision + white / pt.sqrt(precision))
        jacobian: Any = pt.sum(pt.log(precision**-0.5))

        # Each log density is up to a constant.
        likelihood = -(((z - d * u) / sigma) ** 2 / 2).sum()
        prior = -(penalised * (pt.log(tau) + (u / tau) ** 2 / 2)).sum()
        if NOISE_SD in learned:
            likelihood -= (scalar("rows") * pt.log(sigma) + scalar("residual") / sigma**2 / 2).sum()
            prior -= (sigma / scalar("noise_sd_unit")).sum()  # Exponential
            jacobian += pt.sum(pt.log(sigma))
        if PRIOR_SD in learned:
            prior -= pt.sum(pt.log1p((tau / scalar("prior_sd_unit")) ** 2))  # half-Cauchy
            jacobian += pt.sum(pt.log(tau))

        pm.Deterministic(LOG_JACOBIAN, jacobian)
        pm.Potential("log_density", likelihood + prior + jacobian)
    return model


def compile_fast(compressed: Compressed, learned: tuple[str, ...]) -> Any:
    """The model with its data, ready for nutpie.

    `nutpie.compile_pymc_model` would spend many seconds on each new shape, in every process. One
    function of any shape is compiled once, and PyTensor keeps it on disk.
    """
    evaluate = _compiled(learned)
    data = [np.ascontiguousarray(getattr(compressed, f.name), float) for f in fields(compressed)]
    outputs, size = compressed.projections.shape
    shape = (outputs, len(learned) + size)

    def log_density(point: Array) -> tuple[float, Array]:
        value, gradient, *_ = evaluate(point.reshape(shape), *data)
        return float(value), gradient.ravel()

    def record(point: Array) -> dict[str, Array]:
        _, _, *values = evaluate(point.reshape(shape), *data)
        return {name: np.ascontiguousarray(v) for name, v in zip(_RECORDED, values, strict=True)}

    return from_pyfunc(
        ndim=shape[0] * shape[1],
        make_logp_fn=lambda: log_density,
        make_expand_fn=lambda *_: record,
        expanded_dtypes=[np.dtype(float)] * len(_RECORDED),
        expanded_shapes=[value.shape for value in record(np.zeros(shape)).values()],
        expanded_names=list(_RECORDED),
    )


@cache
def _compiled(learned: tuple[str, ...]) -> Callable[..., Any]:
    """(point, *data) -> log density, its gradient, and what a trace records."""
    model = fast_model(learned)
    (point,) = model.value_vars
    log_density: Any = model.logp()
    recorded = model.replace_rvs_by_values([model[name] for name in _RECORDED])
    names = [field.name for field in fields(Compressed)]
    inputs = {
        name: model[name].type(name) if name in model.named_vars else pt.vector(name)
        for name in names
    }
    outputs: list[Any] = [log_density, grad(log_density, point), *recorded]
    results = graph_replace(
        outputs,
        {model[name]: value for name, value in inputs.items() if name in model.named_vars},
    )
    function: Any = pm.compile(
        [point, *inputs.values()], results, mode="NUMBA", on_unused_input="ignore"
    )
    return function.vm.jit_fn
