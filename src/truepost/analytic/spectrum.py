"""The regression in coordinates where it falls apart into M problems of one weight each.

Write w = origin + T·v, so that the prior on v is N(0, τ²I) or flat, and take the SVD
R·T = U diag(d) Vᵀ of the summary. In u = Vᵀv, with z the response rotated by Uᵀ,

    ‖y − Φw‖² = residual + Σⱼ (zⱼ − dⱼuⱼ)²

and the prior is unchanged. Each uⱼ then has precision λⱼ = dⱼ²/σ² + 1/τ² and mean dⱼzⱼ / (σ²λⱼ).
This is Σ⁻¹ = αI + βΦᵀΦ and μ = βΣΦᵀy (Bishop 3.53, 3.54) at O(M) for each σ and τ.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from truepost.analytic.factorise import reduce_to_rank, svd
from truepost.analytic.summary import Summary
from truepost.arrays import EPSILON, Array
from truepost.features.contrasts import recoding
from truepost.posterior.gaussians import Basis, SharedBasisGaussians
from truepost.spec import FlatPrior, GaussianPrior, IsotropicPrior, LearnedPrior, Spec


@dataclass(frozen=True, eq=False)
class Spectrum:
    """One output's problem. `penalised` is 1 where uⱼ has the prior N(0, τ²), and 0 where flat.

    `response_sd` and `noise_unit` are the sd(y) of the default priors on τ and σ: they differ
    under row weights, where σ belongs to a row of weight 1. A perfect fit would drive σ to 0, so
    there the residual and `noise_unit` are set at the level of rounding, which stops it.
    """

    basis: Basis
    singular_values: Array
    projections: Array
    penalised: Array
    residual: float
    fits_perfectly: bool
    rows: int
    rank: int
    log_weight_sum: float
    response_sd: float
    noise_unit: float
    dependent_columns: tuple[int, ...]

    @property
    def tail_index(self) -> float:
        """τ's density falls as its prior's, τ⁻², times τ⁻¹ for each penalised direction seen."""
        return 1 + float(self.penalised @ (self.singular_values > 0))

    def given(self, noise_sd: Array, prior_sd: Array) -> SharedBasisGaussians:
        """The posterior of the weights at K values of each scale."""
        signal = self.singular_values / noise_sd[:, None]
        root_precision = np.hypot(signal, self.penalised / prior_sd[:, None])
        means = signal / root_precision * self.projections / (noise_sd[:, None] * root_precision)
        # A flat weight's mean is then the same at every σ, to the last digit.
        flat = (self.penalised == 0) & (self.singular_values > 0)
        means[:, flat] = self.projections[flat] / self.singular_values[flat]
        return SharedBasisGaussians(self.basis, means, 1 / root_precision)

    def log_likelihood(self, noise_sd: Array, prior_sd: Array) -> Array:
        """log p(y | σ, τ), the weights integrated out, with a density of 1 on each flat uⱼ."""
        proper = self.penalised > 0
        d, z = self.singular_values[proper], self.projections[proper]
        inflation = 1 + np.square(d * (prior_sd / noise_sd)[:, None])
        squares = self.residual + (z**2 / inflation).sum(axis=1)
        return (
            -(self.rows - (~proper).sum()) * np.log(np.sqrt(2 * np.pi) * noise_sd)
            - 0.5 * (squares / noise_sd**2 + np.log(inflation).sum(axis=1) - self.log_weight_sum)
            - np.log(self.singular_values[~proper]).sum()
        )


@dataclass(frozen=True, eq=False)
class Units:
    """What the default prior reads from the data: each column's scale, and each output's sd(y).

    The columns are those of Φ·`recoding`, or of Φ itself where that is None.
    """

    recoding: Array | None
    columns: Array
    response_sd: Array
    noise: Array

    @classmethod
    def of(cls, summary: Summary, spec: Spec) -> "Units":
        size, root_weight = len(spec.features), np.sqrt(summary.total_weight) or 1.0
        tables, rounding = (summary.centred, summary.raw), _rounding(summary, summary.centred)
        spread, magnitude = (np.linalg.norm(r, axis=0) for r in tables)
        matrix = None
        if spec.factors and isinstance(spec.prior, LearnedPrior):
            matrix = recoding(spec.factors, summary.means[:size])
            spread[:size], magnitude[:size] = (
                np.linalg.norm(r[:, :size] @ matrix, axis=0) for r in tables
            )
            rounding[:size] = rounding[:size] @ np.abs(matrix)
        spread, magnitude = (np.where(each > rounding, each, 0.0) for each in (spread, magnitude))

        _, group = np.unique(spec.scale_groups, return_inverse=True)

        def pooled(norms: Array) -> Array:
            return np.sqrt(np.bincount(group, norms[:size] ** 2) / np.bincount(group))[group]

        # A constant column has no spread to scale by, and one of zeros has no size either.
        columns = pooled(spread if spec.has_intercept else magnitude)
        columns = np.where(columns > 0, columns, pooled(magnitude)) / root_weight
        return cls(
            recoding=matrix,
            columns=np.where((columns > 0) & ~spec.is_latent, columns, 1.0),
            response_sd=spread[size:] / root_weight,
            noise=spread[size:] / np.sqrt(max(summary.rows, 1)),
        )


def decompose(summary: Summary, spec: Spec, units: Units) -> tuple[Spectrum, ...]:
    """One spectrum for each output, from one SVD."""
    size = len(spec.features)
    # A flat intercept is independent of the centred columns, so it is set aside as u₀.
    aside = int(spec.has_flat_intercept)
    table = summary.centred if aside else summary.raw
    rounding = _rounding(summary, table)
    reduced = reduce_to_rank(table[:, aside:size], table[:, size:], rounding[aside:size])

    prior_mean, transform = _prior_coordinates(spec, units, aside)
    left, values, right = svd(reduced.matrix @ transform, spec.is_latent[aside:])
    projections = left.T @ (reduced.targets - (reduced.matrix @ prior_mean)[:, None])
    unseen = (0, size - aside - len(values))
    values, projections = np.pad(values, unseen), np.pad(projections, (unseen, (0, 0)))
    matrix = transform @ right
    dual = linalg.solve_triangular(transform.T, right).T
    penalised = np.full(size - aside, float(not isinstance(spec.prior, FlatPrior)))
    origins = np.tile(prior_mean, (len(spec.responses), 1))

    if aside:  # u₀ is the fit's height above ȳ at the mean row.
        means = summary.means[1:size]
        matrix = np.block([[1.0, -means @ matrix], [np.zeros((size - 1, 1)), matrix]])
        dual = np.block([[1.0, means], [np.zeros((size - 1, 1)), dual]])
        origins = np.column_stack([summary.means[size:], origins])
        values = np.append(np.sqrt(summary.total_weight), values)
        projections, penalised = np.pad(projections, ((1, 0), (0, 0))), np.append(0.0, penalised)

    rank = min(aside + len(reduced.matrix), summary.rows)
    floors = np.square(rounding[size:])
    perfect = (reduced.residuals <= floors) & (summary.rows > rank)
    residuals = np.maximum(reduced.residuals, floors) * (summary.rows > rank)
    return tuple(
        Spectrum(
            basis=Basis(origins[k], matrix, dual),
            singular_values=values,
            projections=projections[:, k],
            penalised=penalised,
            residual=float(residuals[k]),
            fits_perfectly=bool(perfect[k]),
            rows=summary.rows,
            rank=rank,
            log_weight_sum=summary.log_weight_sum,
            response_sd=float(units.response_sd[k]),
            noise_unit=float(rounding[size + k] if perfect[k] else units.noise[k]),
            dependent_columns=tuple(int(aside + j) for j in reduced.dependent),
        )
        for k in range(len(spec.responses))
    )


def _prior_coordinates(spec: Spec, units: Units, aside: int) -> tuple[Array, Array]:
    """The prior's mean, and the lower-triangular T. A given prior has τ = 1 in these terms."""
    column_scales = units.columns[aside:]
    size = len(column_scales)
    match spec.prior:
        case GaussianPrior(mean, covariance):
            return mean, np.linalg.cholesky(covariance)
        case IsotropicPrior(precision):
            return np.zeros(size), np.eye(size) / np.sqrt(precision)
        case LearnedPrior() if units.recoding is not None:
            root = units.recoding[aside:, aside:] / column_scales
            return np.zeros(size), np.linalg.qr(root.T, mode="r").T
        case LearnedPrior() | FlatPrior():
            return np.zeros(size), np.diag(1 / column_scales)


def _rounding(summary: Summary, table: Array) -> Array:
    """Each column's rounding error: from storing its values, and from factorising them."""
    growth = np.sqrt(summary.rows) + table.shape[1]
    stored, factorised = np.linalg.norm(summary.raw, axis=0), np.linalg.norm(table, axis=0)
    return EPSILON * (2 * stored + 4 * growth * factorised)
