"""The posterior of the plain model with varying noise, in coordinates where NUTS meets no funnel.

Where σ or τ is small, the weights are held tightly, and a sampler of fixed step size diverges. So
NUTS moves in coordinates that are whitened anew for each σ and τ. That is only a change of
variables, with its Jacobian, and the gradient only steers: were either wrong, sampling would be
slower but the target the same. The target has a likelihood term for each row, and each run
compares it with the plain model's.

This is NumPy because Numba would take far longer to compile it than NUTS takes to run.
"""

# SciPy makes its LAPACK functions at import, where pyright cannot see them.
# pyright: reportAttributeAccessIssue=false

from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy import linalg
from scipy.linalg import lapack

from truepost.arrays import Array
from truepost.mcmc.fast import COORDINATES, LOG_JACOBIAN
from truepost.mcmc.nuts import sample_density
from truepost.mcmc.run import Run
from truepost.spec import PRIOR_SD

NOISE_COORDINATES = "c"
# A divergence would hide part of the noise, so the steps are small.
_TARGET_ACCEPT = 0.9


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


class Whitened:
    """The density at a point (z, t), where u = centre + root @ z and θ = start + steps @ t.

    θ is c, and then log τ if it is learned. The prior of each penalised uⱼ counts as one more row,
    which observes it as 0 with sd τ. So targets ~ N(rows @ u, exp(log_sd_design @ θ)²).
    """

    def __init__(self, data: Standardised) -> None:
        prior_rows = np.eye(len(data.penalised))[data.penalised > 0]
        self._rows = np.asfortranarray(np.vstack([data.design, prior_rows]))
        self._targets = np.append(data.response, np.zeros(len(prior_rows)))
        of_tau = np.ones((len(prior_rows), len(data.prior_sd_start)))
        self._log_sd_design = np.asarray(linalg.block_diag(data.noise_design, of_tau))
        self._start = np.append(data.noise_start, np.log(data.prior_sd_start))
        self._steps = np.asarray(linalg.block_diag(data.noise_steps, np.diag(data.prior_sd_step)))
        self._u_size, self._c_size = len(data.penalised), len(data.noise_start)

    # Far out a scale overflows. The density is then not finite, and NUTS turns back.
    @np.errstate(all="ignore")
    def evaluate(self, point: Array) -> tuple[float, Array, dict[str, Array]]:
        """The log density up to a constant, its gradient, and what a trace records."""
        z, theta = point[: self._u_size], self._start + self._steps @ point[self._u_size :]
        log_sds = self._log_sd_design @ theta
        scaling = np.exp(-log_sds)
        rows, targets = self._rows * scaling[:, None], self._targets * scaling

        centre, root = _whitening(rows, targets)
        u, c, log_tau = centre + root @ z, theta[: self._c_size], theta[self._c_size :]
        typical_sigma, tau = np.exp(c[0]), np.exp(log_tau)
        jacobian = c[0] + log_tau.sum() + np.log(root.diagonal()).sum()

        residuals = targets - rows @ u
        # Exponential, normal and half-Cauchy. A given τ leaves `tau` empty.
        log_prior = -typical_sigma - c[1:] @ c[1:] / 2 - np.log1p(tau @ tau)
        log_density = log_prior - residuals @ residuals / 2 - log_sds.sum() + jacobian

        # Whatever θ is, z is a standard normal. So θ's gradient is the mean, over z, of its
        # gradient at a fixed u, in which each log sd has the slope residual² − 1.
        spread = rows @ root
        mean_squares = (targets - rows @ centre) ** 2 + np.einsum("ij,ij->i", spread, spread)
        # The priors' part includes the Jacobians of log σ and log τ.
        of_prior = np.concatenate([[1 - typical_sigma], -c[1:], -np.tanh(log_tau)])
        of_theta = of_prior + (mean_squares - 1) @ self._log_sd_design
        gradient = np.concatenate([-z, of_theta @ self._steps])

        recorded = {COORDINATES: u, NOISE_COORDINATES: c, PRIOR_SD: tau, LOG_JACOBIAN: jacobian}
        return float(log_density), gradient, recorded


def sample_whitened(data: Standardised, run: Run) -> xr.DataTree:
    evaluate = Whitened(data).evaluate

    def log_density(point: Array) -> tuple[float, Array]:
        return evaluate(point)[:2]

    def record(point: Array) -> dict[str, Array]:
        values = evaluate(point)[2]
        return {name: np.atleast_1d(value) for name, value in values.items() if value.size}

    return sample_density(log_density, data.size, run, record, target_accept=_TARGET_ACCEPT)


def _whitening(rows: Array, targets: Array) -> tuple[Array, Array]:
    """The least-squares u, and a triangular root of its covariance: NaN if there is none.

    LAPACK is called directly, since SciPy's checks would take longer than the work.
    """
    factor, failed = lapack.dpotrf(rows.T @ rows)
    centre, _ = lapack.dpotrs(factor, targets @ rows)
    root, _ = lapack.dtrtri(factor)
    return centre, root * np.nan if failed else root
