"""The same posterior as the plain model, at a cost that does not grow with the rows.

The rows arrive compressed to ‖y − Φw‖² = residual + Σⱼ (zⱼ − dⱼuⱼ)², where u is a linear change
of w. NUTS moves in whitened coordinates that follow σ and τ, since fixed ones would leave a
funnel. The whitening is only a change of variables, with its Jacobian: were it wrong, sampling
would be slower but the target the same.
"""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from truepost.arrays import Array
from truepost.spec import NOISE_SD, PRIOR_SD

COORDINATES, LOG_JACOBIAN = "u", "log_jacobian"

# Without their declared types, which allow no arithmetic.
log: Any = pt.log
square: Any = pt.square


@dataclass(frozen=True, eq=False)
class Compressed:
    """One output's data. Outputs share no parameter, so their log densities add.

    A learned scale is start · exp(step · t) for a free t. A given one is `start` itself.
    `penalised` is 1 where u has the prior N(0, τ²), and 0 where it is flat.
    """

    singular_values: Array
    projections: Array
    penalised: Array
    residual: float
    rows: float
    noise_sd_unit: float
    noise_sd_start: float
    noise_sd_step: float
    prior_sd_unit: float
    prior_sd_start: float
    prior_sd_step: float


VECTORS = tuple(field.name for field in fields(Compressed) if field.type is not float)
SCALARS = tuple(field.name for field in fields(Compressed) if field.type is float)


def fast_model(learned: tuple[str, ...]) -> pm.Model:
    """The model for any number of weights, with placeholders for a `Compressed`."""
    with pm.Model() as model:
        vectors: list[Any] = [pm.Data(name, np.ones(2)) for name in VECTORS]
        d, z, penalised = vectors
        given: dict[str, Any] = {name: pm.Data(name, np.ones(())) for name in SCALARS}
        free = pm.Flat("free", shape=len(learned) + d.shape[0])

        def scale(name: str) -> Any:
            value = given[f"{name}_start"]
            if name in learned:
                value = value * pt.exp(given[f"{name}_step"] * free[learned.index(name)])
            return pm.Deterministic(name, value)

        sigma, tau = scale(NOISE_SD), scale(PRIOR_SD)
        precision = square(d / sigma) + penalised / square(tau)
        centre, white = d * z / square(sigma) / precision, free[len(learned) :]
        u: Any = pm.Deterministic(COORDINATES, centre + white / pt.sqrt(precision))
        jacobian: Any = pt.sum(-0.5 * log(precision))

        # Each log density is up to a constant.
        likelihood = -square((z - d * u) / sigma) / 2
        prior = -penalised * (log(tau) + square(u / tau) / 2)
        total: Any = pt.sum(likelihood + prior)
        if NOISE_SD in learned:
            total -= given["rows"] * log(sigma) + given["residual"] / square(sigma) / 2
            total -= sigma / given["noise_sd_unit"]  # Exponential
            jacobian += log(sigma)
        if PRIOR_SD in learned:
            total -= pt.log1p(square(tau / given["prior_sd_unit"]))  # half-Cauchy
            jacobian += log(tau)

        pm.Deterministic(LOG_JACOBIAN, jacobian)
        pm.Potential("log_density", total + jacobian)
    return model
