"""The posterior under varying noise or Normal priors by name, in coordinates without a funnel.

Where σ or τ is small, the weights are held tightly, and a sampler of fixed step size diverges. So
NUTS moves in coordinates that are whitened anew for each σ and τ. That is only a change of
variables, with its Jacobian, and the gradient only steers: were either wrong, sampling would be
slower but the target the same. Each run compares the target with the plain model's.

This is NumPy because Numba would take far longer to compile it than NUTS takes to run.
"""

# SciPy makes its LAPACK functions at import, where pyright cannot see them.
# pyright: reportAttributeAccessIssue=false

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy import linalg
from scipy.linalg import lapack

from truepost.arrays import Array
from truepost.mcmc.fast import COORDINATES, LOG_JACOBIAN
from truepost.mcmc.nuts import POINT, sample_density
from truepost.mcmc.run import Run
from truepost.spec import PRIOR_SD

NOISE_COORDINATES = "c"
# A divergence would hide part of the noise, so the steps are small.
_TARGET_ACCEPT = 0.9


@dataclass(frozen=True, eq=False)
class Standardised:
    """response ~ N(design @ u, exp(noise_design @ c)²), with every array free of units.

    u is N(0, τ²) where `penalised` is 1, and flat where it is 0. exp(c₀) is Exponential(1), and the
    rest of c is N(0, 1). τ is 1, or half-Cauchy(1) if `prior_sd_start` has its one element. With
    no c, the noise sd is 1. `named_targets` ~ N(`named_rows` @ u, 1) are the priors by name.

    Row i stands for `counts[i]` observations, as where the rows are a summary's.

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
    named_rows: Array
    named_targets: Array
    counts: Array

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
        self._rows = np.asfortranarray(np.vstack([data.design, prior_rows, data.named_rows]))
        self._targets = np.concatenate([data.response, 0 * prior_rows[:, 0], data.named_targets])
        self._counts = np.append(data.counts, np.ones(len(self._rows) - len(data.counts)))
        of_tau = np.ones((len(prior_rows), len(data.prior_sd_start)))
        by_block = linalg.block_diag(data.noise_design, of_tau, data.named_rows[:, :0])
        self._log_sd_design = np.asarray(by_block)
        self._start = np.append(data.noise_start, np.log(data.prior_sd_start))
        self._steps = np.asarray(linalg.block_diag(data.noise_steps, np.diag(data.prior_sd_step)))
        self._u_size, self._c_size = len(data.penalised), len(data.noise_start)
        self._to_u = np.eye(self._u_size)
        if len(data.named_rows):  # A tight prior would leave Cholesky's method no digits.
            scaled = self._rows * np.exp(-self._log_sd_design @ self._start)[:, None]
            self._to_u = linalg.solve_triangular(np.linalg.qr(scaled, mode="r"), self._to_u)
            self._rows = np.asfortranarray(self._rows @ self._to_u)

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
        typical_sigma, tau = np.exp(c[:1]), np.exp(log_tau)
        jacobian = c[:1].sum() + log_tau.sum() + np.log(root.diagonal()).sum()

        residuals = targets - rows @ u
        # Exponential, normal and half-Cauchy. A given τ leaves `tau` empty.
        log_prior = -typical_sigma.sum() - c[1:] @ c[1:] / 2 - np.log1p(tau @ tau)
        log_density = log_prior - residuals @ residuals / 2 - self._counts @ log_sds + jacobian

        # Whatever θ is, z is a standard normal. So θ's gradient is the mean, over z, of its
        # gradient at a fixed u, in which each log sd has the slope residual² − 1.
        spread = rows @ root
        mean_squares = (targets - rows @ centre) ** 2 + np.einsum("ij,ij->i", spread, spread)
        # The priors' part includes the Jacobians of log σ and log τ.
        of_prior = np.concatenate([1 - typical_sigma, -c[1:], -np.tanh(log_tau)])
        of_theta = of_prior + (mean_squares - self._counts) @ self._log_sd_design
        gradient = np.concatenate([-z, of_theta @ self._steps])

        recorded = {COORDINATES: u, NOISE_COORDINATES: c, PRIOR_SD: tau, LOG_JACOBIAN: jacobian}
        return float(log_density), gradient, recorded

    def recorded(self, points: Array) -> dict[str, Array]:
        """At a trace's (chain, draw, size) points."""
        each = [[self.evaluate(point)[2] for point in chain] for chain in points]
        found = {name: np.array([[at[name] for at in row] for row in each]) for name in each[0][0]}
        return found | {COORDINATES: found[COORDINATES] @ self._to_u.T}


def sample_whitened(
    outputs: Sequence[Standardised], run: Run
) -> tuple[list[dict[str, Array]], xr.DataTree]:
    """What each output records, (chain, draw, ...), and nutpie's own trace."""
    each, size = [Whitened(data) for data in outputs], outputs[0].size

    def log_density(point: Array) -> tuple[float, Array]:
        parts = [own.evaluate(x) for own, x in zip(each, point.reshape(-1, size), strict=True)]
        return sum(part[0] for part in parts), np.concatenate([part[1] for part in parts])

    raw = sample_density(log_density, len(each) * size, run, target_accept=_TARGET_ACCEPT)
    points = np.split(raw["posterior"][POINT].to_numpy(), len(each), axis=-1)
    return [*map(Whitened.recorded, each, points)], raw


def _whitening(rows: Array, targets: Array) -> tuple[Array, Array]:
    """The least-squares u, and a triangular root of its covariance: NaN if there is none.

    LAPACK is called directly, since SciPy's checks would take longer than the work.
    """
    factor, failed = lapack.dpotrf(rows.T @ rows)
    centre, _ = lapack.dpotrs(factor, targets @ rows)
    root, _ = lapack.dtrtri(factor)
    return centre, root * np.nan if failed else root
