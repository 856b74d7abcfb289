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
        d, z, penalised = (pm.Data(name, np.ones(2)) for name in VECTORS)
        given: dict[str, Any] = {name: pm.Data(name, np.ones(())) for name in SCALARS}
        free = pm.Flat("free", shape=len(learned) + d.shape[0])

        def scale(name: str) -> Any:
            value = given[f"{name}_start"]
            if name in learned:
                value = value * pt.exp(given[f"{name}_step"] * free[learned.index(name)])
            return pm.Deterministic(name, value)

        sigma, tau = scale(NOISE_SD), scale(PRIOR_SD)
        precision = pt.square(d / sigma) + penalised / pt.square(tau)
        centre, white = d * z / pt.square(sigma) / precision, free[len(learned) :]
        u = pm.Deterministic(COORDINATES, centre + white / pt.sqrt(precision))
        jacobian: Any = -pt.sum(pt.log(precision)) / 2

        # Each log density is up to a constant.
        likelihood = -pt.square((z - d * u) / sigma) / 2
        prior = -penalised * (pt.log(tau) + pt.square(u / tau) / 2)
        total: Any = pt.sum(likelihood + prior)
        if NOISE_SD in learned:
            total -= given["rows"] * pt.log(sigma) + given["residual"] / pt.square(sigma) / 2
            total -= sigma / given["noise_sd_unit"]  # Exponential
            jacobian += pt.log(sigma)
        if PRIOR_SD in learned:
            total -= pt.log1p(pt.square(tau / given["prior_sd_unit"]))  # half-Cauchy
            jacobian += pt.log(tau)

        pm.Deterministic(LOG_JACOBIAN, jacobian)
        pm.Potential("log_density", total + jacobian)
    return model
