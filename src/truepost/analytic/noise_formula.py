"""The `Conditional` of a noise formula: given γ and τ, the weights are exactly Gaussian.

Noise that varies acts as row weights 1/σᵢ². In the coordinates u that the constant-noise solution
found, the prior is N(0, τ²) or flat and the columns X are orthogonal. So the problem

    minimise  Σᵢ (yᵢ − xᵢᵀu)² / σᵢ²  +  Σⱼ penalisedⱼ · uⱼ² / τ²

is only as ill-conditioned as the noise is uneven, however bad Φ is.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy import linalg

from truepost.analytic.constant_noise import ConstantNoise
from truepost.analytic.solution import scale_variables
from truepost.arrays import Array, blocks
from truepost.features.contrasts import recoding
from truepost.integrate.importance import MOST_VALUES
from truepost.integrate.least_squares import Solved, solve
from truepost.integrate.modes import along, climb, distinct_peaks
from truepost.posterior.gaussians import DenseGaussians, InBasis, upper_root
from truepost.posterior.scale import Scale, constrained, on_free_values
from truepost.spec import NOISE_PRIOR_SD, PRIOR_SD, Rows, Spec

_LOG_ROOT_TWO_PI = np.log(2 * np.pi) / 2
# From this many values, sorting and pivoting a problem takes longer than trying to do without.
_LARGE = 3000
# In prior sds of γ: how far from constant noise the search for other modes begins.
_TILT = 2.0


def scalars_of(spec: Spec, tail_index: float = np.inf) -> tuple[Scale, ...]:
    """θ: each γⱼ, and then τ if it is learned."""
    gamma, *tau = scale_variables(spec)
    each = [Scale(label, lower=-np.inf, light_tailed=True) for label in gamma.labels]
    return (*each, *(Scale(variable.name, tail_index=tail_index) for variable in tau))


@dataclass(frozen=True, eq=False)
class NoiseFormula:
    """`constant` is the solution for the same rows under constant noise.

    γ is searched for as c: c₀ is log σ at the mean row, less the log of its prior mean, and the
    rest are the other γⱼ, whitened by their prior.
    """

    spec: Spec
    rows: Rows
    constant: ConstantNoise

    def log_density(self, theta: Array) -> Array:
        """log p(y, γ, τ), which is −inf where a scale overflows."""
        spectrum, (c, tau) = self.constant.spectrum, self._split(theta)
        integrals = [-each.squares / 2 - each.log_det for each in self._solved(theta)]
        penalised, flat = spectrum.penalised.sum(), (spectrum.penalised == 0).sum()
        log_typical = np.log(spectrum.noise_unit) + c[:, 0]
        total = (
            np.concatenate(integrals)
            - spectrum.rows * log_typical  # Σ log σᵢ
            + spectrum.log_weight_sum / 2
            - penalised * np.log(tau)
            - (spectrum.rows - flat) * _LOG_ROOT_TWO_PI
            + spectrum.prior_rows.log_constant
            + self.log_prior(theta)
        )
        return np.where(np.isfinite(total), total, -np.inf)

    def log_prior(self, theta: Array) -> Array:
        c, tau = self._split(theta)
        log_typical = np.log(self.constant.spectrum.noise_unit) + c[:, 0]
        slopes = c[:, 1:] ** 2 / 2 + np.log(np.diag(self._slope_root)) + _LOG_ROOT_TWO_PI
        return self.constant.log_prior(np.exp(log_typical), tau) + log_typical - slopes.sum(axis=1)

    def given(self, theta: Array) -> InBasis:
        centres, roots = self.coordinates_given(theta)
        gaussians = DenseGaussians.holding(centres, roots, np.arange(len(theta)))
        return InBasis(self.constant.spectrum.basis, gaussians)

    def coordinates_given(self, theta: Array) -> tuple[Array, Array]:
        """The (K, M) means of u, and (K, M, M) square roots of its covariances."""
        centres, roots = zip(*(each.gaussians() for each in self._solved(theta)), strict=True)
        return np.concatenate(centres), np.concatenate(roots)

    @cached_property
    def noise_design(self) -> Array:
        assert self.rows.noise_design is not None
        return self.rows.noise_design

    @cached_property
    def ranges(self) -> Array:
        """Of Ψ's recoded columns. Two levels lie √2 apart, times the range of what they scale."""
        ranges = np.append(1.0, np.ptp(self.noise_design @ self._recoding[:, 1:], axis=0))
        for factor in self.spec.noise_factors:
            if factor.is_category:
                ranges[factor.columns] = np.sqrt(2) * ranges[factor.margins, None]
        groups = np.array(self.spec.noise_groups)
        return np.array([ranges[groups == group].max() for group in groups])

    @cached_property
    def rotated(self) -> tuple[Array, Array]:
        """X and y, with the row weights taken in."""
        rows, basis = self.rows, self.constant.spectrum.basis
        root_weights = np.sqrt(rows.weights)
        x = root_weights[:, None] * (rows.design @ basis.matrix)
        # What the rows cannot see holds only rounding, which a large τ would magnify.
        x[:, self.constant.spectrum.singular_values == 0] = 0
        return x, root_weights * (rows.response[:, 0] - rows.design @ basis.origin)

    @cached_property
    def standard_design(self) -> Array:
        """The Ψ that goes with c."""
        slopes = (self.noise_design[:, 1:] - self._centre) @ self._slope_root
        return np.column_stack([np.ones(len(slopes)), slopes])

    @cached_property
    def standard_steps(self) -> Array:
        """A rough square root of c's covariance: a row's information on log σ is 2, a prior's 1."""
        psi, identity = self.standard_design, np.eye(len(self.spec.noise_features))
        return linalg.solve_triangular(linalg.cholesky(2 * psi.T @ psi + identity), identity)

    @cached_property
    def steps(self) -> Array:
        """The same for γ and log τ."""
        widths = [axis.width for axis in self.constant.integral[0].axes[1:]]
        return np.asarray(linalg.block_diag(self._to_gamma @ self.standard_steps, *widths))

    @cached_property
    def peaks(self) -> Array:
        """θ near each of its modes, the highest first.

        A mean that cannot suit every row may suit these or those, and leave the rest to noise. So
        the search starts from constant noise, and also with each part of the rows made quiet.
        """
        noise_sd, tau = np.hsplit(np.log(self.constant.starts), [1])
        size, scalars = len(self.spec.noise_features), scalars_of(self.spec)
        starts = np.hstack([noise_sd, np.zeros((len(noise_sd), size - 1)), tau])
        if len(scalars) <= MOST_VALUES:
            tilts = np.vstack([-np.eye(size)[1:], 1 - np.eye(size)[:1]]) @ self._to_gamma.T
            tilts = np.pad(_TILT * tilts, ((0, 0), (0, tau.shape[1])))
            starts = np.vstack([starts, starts[0] + tilts])
        density = partial(along, on_free_values(self.log_density, scalars), starts[0], self.steps)
        z = linalg.solve_triangular(self.steps, (starts - starts[0]).T).T
        tops, heights, _ = climb(density, z[np.isfinite(density(z))], np.ones(len(scalars)), 0.1)
        found = tops[distinct_peaks(density, tops, heights)[0]]
        return constrained(scalars, starts[0] + found @ self.steps.T)

    def noise_weights(self, c: Array) -> Array:
        """γ, (..., Q)."""
        gamma = c @ self._to_gamma.T
        gamma[..., 0] += np.log(self.constant.spectrum.noise_unit)
        return gamma

    def standard_weights(self, gamma: Array) -> Array:
        """c, (K, Q)."""
        typical = gamma[:, 0] + gamma[:, 1:] @ self._centre
        unit = self.constant.spectrum.noise_unit
        slopes = linalg.solve_triangular(self._slope_root, gamma[:, 1:].T, check_finite=False).T
        return np.column_stack([typical - np.log(unit), slopes])

    def _split(self, theta: Array) -> tuple[Array, Array]:
        """c, and τ, which is 1 under a given prior."""
        c = self.standard_weights(theta[:, : len(self.spec.noise_features)])
        return c, theta[:, -1] if PRIOR_SD in self.spec.learned_scales else np.ones(len(theta))

    def _solved(self, theta: Array) -> Iterator[Solved]:
        (c, tau), table, count = self._split(theta), self._table, len(self.rows)
        of_tau = slice(count, len(table) - len(self.constant.spectrum.prior_rows))
        for part in blocks(len(theta), table.size):
            sds = np.ones((len(c[part]), len(table)))
            sds[:, :count] = np.exp(c[part] @ self.standard_design.T)
            sds[:, of_tau] = tau[part, None]
            impossible = ~((sds > 1e-100) & (sds < 1e200)).all(axis=1)
            sds[impossible] = 1
            solved = solve(table / sds[..., None], large=table.size > _LARGE)
            yield replace(solved, squares=np.where(impossible, np.nan, solved.squares))

    @cached_property
    def _table(self) -> Array:
        """[A | b] where c = 0 and τ = 1: a row for each observation, then one for each prior."""
        (x, y), spectrum = self.rotated, self.constant.spectrum
        prior = np.eye(x.shape[1], x.shape[1] + 1)[spectrum.penalised > 0]
        named = np.column_stack([spectrum.prior_rows.matrix, -spectrum.prior_rows.targets])
        return np.vstack([np.column_stack([x, -y]) / spectrum.noise_unit, prior, named])

    @cached_property
    def _centre(self) -> Array:
        return self.noise_design[:, 1:].mean(axis=0)

    @cached_property
    def _recoding(self) -> Array:
        return recoding(self.spec.noise_factors, self.noise_design.mean(axis=0))

    @cached_property
    def _slope_root(self) -> Array:
        """An upper-triangular square root of the prior covariance of γ₁, γ₂, …"""
        upper = upper_root((self._recoding * (NOISE_PRIOR_SD / self.ranges))[1:, 1:])
        return upper * np.sign(np.diag(upper))

    @cached_property
    def _to_gamma(self) -> Array:
        matrix = np.pad(self._slope_root, (1, 0))
        matrix[0] = np.append(1.0, -self._centre @ self._slope_root)
        return matrix
