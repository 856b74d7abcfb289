"""The posterior of the plain model with varying noise, in coordinates where NUTS meets no funnel.

Where σ or τ is small, the weights are held tightly, and a sampler of fixed step size diverges. So
NUTS moves in coordinates that are whitened anew for each σ and τ. That is only a change of
variables, with its Jacobian: were it wrong, sampling would be slower but the target the same. The
target has a likelihood term for each row.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cache
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.gradient import grad

from truepost.arrays import Array
from truepost.mcmc.fast import COORDINATES, LOG_JACOBIAN
from truepost.mcmc.nuts import sample_density
from truepost.mcmc.run import Run
from truepost.spec import PRIOR_SD

NOISE_COORDINATES = "c"
_RECORDED = (COORDINATES, NOISE_COORDINATES, PRIOR_SD, LOG_JACOBIAN)
# A divergence would hide part of the noise, so the steps are small.
_TARGET_ACCEPT = 0.9
_MATRICES = ("design", "noise_design", "noise_steps")


@dataclass(frozen=True, eq=False)
class Standardised:
    """response ~ N(design @ u, exp(noise_design @ c)²), with every array free of units.

    u is N(0, τ²) where `penalised` is 1, and flat where it is 0. exp(c₀) is Exponential(1), and the
    rest of c is N(0, 1). τ is 1, or half-Cauchy(1) if `prior_sd_start` has its one element.

    The starts and steps only tell NUTS where to begin, and in what units to move.
    """

    design: Array
    response: Array
    penalised: Array
    noise_design: Array
    noise_start: Array
    noise_steps: Array
    prior_sd_start: Array
    prior_sd_step: Array

    @property
    def size(self) -> int:
        return len(self.penalised) + len(self.noise_start) + len(self.prior_sd_start)

    @property
    def arrays(self) -> list[Array]:
        return [np.ascontiguousarray(getattr(self, field.name), float) for field in fields(self)]


def sample_whitened(data: Standardised, run: Run) -> xr.DataTree:
    """One compilation serves every shape."""
    evaluate, arrays, size = _compiled(), data.arrays, data.size

    def log_density(point: Array) -> tuple[float, Array]:
        value, gradient, *_ = evaluate(point, *arrays)
        return float(value), gradient

    def record(point: Array) -> dict[str, Array]:
        _, _, *values = evaluate(point, *arrays)
        return {name: np.ascontiguousarray(v) for name, v in zip(_RECORDED, values, strict=True)}

    return sample_density(log_density, size, run, record, target_accept=_TARGET_ACCEPT)


@cache
def _compiled() -> Callable[..., Any]:
    """(point, *data) -> log density, its gradient, and what a trace records."""
    point: Any = pt.vector("point")
    names = [field.name for field in fields(Standardised)]
    inputs: list[Any] = [(pt.matrix if name in _MATRICES else pt.vector)(name) for name in names]
    x, y, penalised, psi, c_start, c_steps, tau_start, tau_step = inputs
    m, q = penalised.shape[0], c_start.shape[0]

    c = c_start + c_steps @ point[m : m + q]
    learned_tau = tau_start * pt.exp(tau_step * point[m + q :])
    log_tau: Any = pt.sum(pt.log(learned_tau))
    log_sigma = psi @ c
    typical_sigma: Any = pt.exp(c[0])

    scaled = x.T * pt.exp(-2 * log_sigma)
    root: Any = pt.linalg.cholesky(scaled @ x + pt.diag(penalised * pt.exp(-2 * log_tau)))
    pull = pt.linalg.solve_triangular(root, scaled @ y, lower=True)
    u: Any = pt.linalg.solve_triangular(root.T, pull + point[:m], lower=False)
    log_determinant: Any = pt.sum(pt.log(pt.diagonal(root)))
    jacobian = c[0] + log_tau - log_determinant

    def normal(value: Any, log_sd: Any) -> Any:
        return pm.logp(pm.Normal.dist(), value * pt.exp(-log_sd)) - log_sd

    log_density: Any = (
        normal(y - x @ u, log_sigma).sum()
        + (penalised * normal(u, log_tau)).sum()
        + pm.logp(pm.Exponential.dist(1), typical_sigma)
        + pt.sum(pm.logp(pm.Normal.dist(), c[1:]))
        + pt.sum(pm.logp(pm.HalfCauchy.dist(1), learned_tau))
        + jacobian
    )
    outputs = [log_density, grad(log_density, point), u, c, pt.exp(log_tau), jacobian]
    function: Any = pm.compile([point, *inputs], outputs, mode="NUMBA")
    return function.vm.jit_fn
