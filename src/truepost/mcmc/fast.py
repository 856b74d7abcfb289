"""The same posterior as the plain model, at a cost that does not grow with the rows.

The rows arrive compressed to ‖y − Φw‖² = residual + Σⱼ (zⱼ − dⱼuⱼ)², where u is a linear change
of w. NUTS moves in whitened coordinates that follow σ and τ, since fixed ones would leave a
funnel. The whitening is only a change of variables, with its Jacobian: were it wrong, sampling
would be slower but the target the same.
"""

from dataclasses import asdict, dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt

from truepost.arrays import Array
from truepost.spec import NOISE_SD, PRIOR_SD

COORDINATES, LOG_JACOBIAN = "u", "log_jacobian"


@dataclass(frozen=True, eq=False)
class Compressed:
    """The fast model's data, each (outputs, M) or (outputs, 1).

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


def fast_model(outputs: int, size: int, learned: tuple[str, ...]) -> pm.Model:
    """The model with placeholder data, to be set from a `Compressed`."""
    vector, scalar = (outputs, size), (outputs, 1)

    def data(name: str, shape: tuple[int, int]) -> Any:
        return pt.specify_shape(pm.Data(name, np.ones(shape)), shape)

    def scale(name: str) -> Any:
        value = data(f"{name}_start", scalar)
        if name not in learned:
            return value
        value *= pt.exp(data(f"{name}_step", scalar) * pm.Flat(f"{name}_t", shape=scalar))
        return pm.Deterministic(name, value)

    with pm.Model() as model:
        d, z = data("singular_values", vector), data("projections", vector)
        penalised = data("penalised", vector)
        sigma, tau = scale(NOISE_SD), scale(PRIOR_SD)

        precision = (d / sigma) ** 2 + penalised / tau**2
        u = d * z / sigma**2 / precision + pm.Flat("white", shape=vector) / pt.sqrt(precision)
        pm.Deterministic(COORDINATES, u)
        jacobian = -0.5 * pt.log(precision).sum()

        squares = data("residual", scalar) + ((z - d * u) ** 2).sum(axis=1, keepdims=True)
        likelihood = -data("rows", scalar) * pt.log(sigma) - squares / (2 * sigma**2)
        prior = (penalised * (-pt.log(tau) - (u / tau) ** 2 / 2)).sum()
        if NOISE_SD in learned:  # Exponential
            prior -= (sigma / data("noise_sd_unit", scalar)).sum()
            jacobian += pt.log(sigma).sum()
        if PRIOR_SD in learned:  # half-Cauchy
            prior -= pt.log1p((tau / data("prior_sd_unit", scalar)) ** 2).sum()
            jacobian += pt.log(tau).sum()

        pm.Deterministic(LOG_JACOBIAN, jacobian)
        pm.Potential("log_density", likelihood.sum() + prior + jacobian)
    return model


def compile_fast(compressed: Compressed, learned: tuple[str, ...]) -> Any:
    """A sampler-ready model. Each shape is compiled once a process, and then only given new data."""
    outputs, size = compressed.projections.shape
    compiled, names = _compile(outputs, size, learned)
    return compiled.with_data(**{k: v for k, v in asdict(compressed).items() if k in names})


@lru_cache(maxsize=32)
def _compile(outputs: int, size: int, learned: tuple[str, ...]) -> tuple[Any, set[str]]:
    model = fast_model(outputs, size, learned)
    return nutpie.compile_pymc_model(model), {str(data.name) for data in model.data_vars}
