"""The regression in coordinates where it falls apart into M problems of one weight each.

Write w = origin + T·v, so that the prior on v is N(0, τ²I) or flat, and take the SVD
R·T = U diag(d) Vᵀ of the summary. In u = Vᵀv, with z the response rotated by Uᵀ,

    ‖y − Φw‖² = residual + Σⱼ (zⱼ − dⱼuⱼ)²

and the prior is unchanged. Each uⱼ then has precision λⱼ = dⱼ²/σ² + 1/τ² and mean dⱼzⱼ / (σ²λⱼ).
This is Σ⁻¹ = αI + βΦᵀΦ and μ = βΣΦᵀy (Bishop 3.53, 3.54) at O(M) for each σ and τ.

A weight with a prior by name is flat here. A Normal prior then observes it, as `PriorRows`.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import linalg

from truepost.analytic.factorise import Reduced, reduce_to_rank, svd
from truepost.analytic.prior_rows import Narrowed, PriorRows
from truepost.analytic.summary import Summary
from truepost.arrays import EPSILON, Array
from truepost.features.contrasts import recoding
from truepost.posterior.gaussians import Basis, SharedBasisGaussians
from truepost.spec import (
    WEAK_PRIOR_SD,
    FlatPrior,
    GaussianPrior,
    IsotropicPrior,
    LearnedPrior,
    Spec,
    WeakPrior,
)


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
    intercept_unit: float
    noise_unit: float
    dependent_columns: tuple[int, ...]
    prior_rows: PriorRows

    @property
    def tail_index(self) -> float:
        """τ's density falls as its prior's, τ⁻², times τ⁻¹ for each penalised direction seen."""
        return 1 + float(self.penalised @ (self.singular_values > 0))

    def given(self, noise_sd: Array, prior_sd: Array) -> SharedBasisGaussians | Narrowed:
        """The posterior of the weights at K values of each scale."""
        before = self.diagonal(noise_sd, prior_sd)
        return self.prior_rows.condition(before) if self.has_shared_rows else before

    @property
    def has_shared_rows(self) -> bool:
        """Whether some prior row bears on coordinates that the data or τ bear on too."""
        return len(self.prior_rows) > self.prior_rows.alone

    def diagonal(self, noise_sd: Array, prior_sd: Array) -> SharedBasisGaussians:
        """The posterior without those rows."""
        signal = self.singular_values / noise_sd[:, None]
        alone = (self.penalised == 0) & (self.singular_values == 0)
        root_precision = np.hypot(signal, self.penalised / prior_sd[:, None] + alone)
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
        flat = ~proper & (self.singular_values > 0)
        total = (
            -(self.rows - flat.sum()) * np.log(np.sqrt(2 * np.pi) * noise_sd)
            - 0.5 * (squares / noise_sd**2 + np.log(inflation).sum(axis=1) - self.log_weight_sum)
            - np.log(self.singular_values[flat]).sum()
        )
        if self.prior_rows:
            total += self.prior_rows.log_likelihood(self.diagonal(noise_sd, prior_sd))
        return total


@dataclass(frozen=True, eq=False)
class Units:
    """What the default prior reads from the data: each column's scale, and each output's sd(y).

    The columns are those of Φ·`recoding`, or of Φ itself where that is None. A default intercept
    has the density 1/`intercept`. Each output's prior has the root that `prior_coordinates` gives,
    times its `stretch`. Under the weak prior, the columns of Φ·`orthogonal` are orthogonal.
    """

    recoding: Array | None
    columns: Array
    response_sd: Array
    noise: Array
    intercept: Array
    stretch: Array
    orthogonal: Array | None = None

    @classmethod
    def of(cls, summary: Summary, spec: Spec) -> "Units":
        size, root_weight = len(spec.features), np.sqrt(summary.total_weight) or 1.0
        tables, rounding = (summary.centred, summary.raw), _rounding(summary, summary.centred)
        spread, magnitude = (np.linalg.norm(r, axis=0) for r in tables)
        matrix = None
        if spec.factors and spec.has_default_prior:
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
        units = cls(
            recoding=matrix,
            columns=np.where((columns > 0) & ~spec.is_latent, columns, 1.0),
            response_sd=spread[size:] / root_weight,
            noise=spread[size:] / np.sqrt(max(summary.rows, 1)),
            intercept=spread[size:] / root_weight,
            stretch=np.ones(len(spec.responses)),
        )
        if not isinstance(spec.prior, WeakPrior):
            return units
        known = (spec.noise_sd or 0.0) * np.sqrt(summary.rows) / root_weight
        about = (spread if spec.has_intercept else magnitude)[size:] / root_weight
        return replace(
            units,
            intercept=np.maximum(units.response_sd, known),
            stretch=WEAK_PRIOR_SD * np.maximum(about, max(known, spec.prior.least_unit)),
            orthogonal=units._orthogonalising(summary, spec),
        )

    def scaled(self, aside: int) -> Array:
        """The weights that one unit of each recoded, scaled column stands for."""
        recoding = np.eye(len(self.columns)) if self.recoding is None else self.recoding
        return recoding[aside:, aside:] / self.columns[aside:]

    def _orthogonalising(self, summary: Summary, spec: Spec) -> Array:
        root = self.scaled(int(spec.has_intercept))
        columns = _reduced(summary, len(spec.features), spec.has_intercept).matrix
        _, values, right = svd(columns @ root / (np.sqrt(summary.total_weight) or 1.0))
        return root @ right / np.pad(values, (0, len(root) - len(values)), constant_values=1)


def rank_of(summary: Summary, size: int, has_intercept: bool) -> int:
    """The rank of a design with `size` columns."""
    return min(has_intercept + len(_reduced(summary, size, has_intercept).matrix), summary.rows)


def _reduced(summary: Summary, size: int, centred: bool) -> Reduced:
    table, aside = summary.centred if centred else summary.raw, int(centred)
    rounding = _rounding(summary, table)[aside:size]
    return reduce_to_rank(table[:, aside:size], table[:, size:], rounding)


def decompose(summary: Summary, spec: Spec, units: Units) -> tuple[Spectrum, ...]:
    """One spectrum for each output, from one SVD."""
    size, root_weight = len(spec.features), np.sqrt(summary.total_weight)
    # A flat intercept is independent of the centred columns, so it is set aside as u₀.
    aside = int(spec.has_flat_intercept)
    rounding = _rounding(summary, summary.centred if aside else summary.raw)
    reduced = _reduced(summary, size, spec.has_flat_intercept)

    if (named := spec.is_named[aside:]).any():
        found = _around_named(reduced, named, rounding[aside:size], root_weight or 1.0, spec, units)
    else:
        found = _Coordinates.of(reduced.matrix, reduced.targets, spec, units)
    if aside:  # u₀ is the fit's height above ȳ at the mean row.
        found = found.with_flat(np.eye(1), np.array([root_weight]), summary.means[None, 1:])

    rank = min(aside + len(reduced.matrix), summary.rows)
    floors = np.square(rounding[size:])
    perfect = (reduced.residuals <= floors) & (summary.rows > rank)
    residuals = np.maximum(reduced.residuals, floors) * (summary.rows > rank)
    stretches = units.stretch[:, None] ** found.penalised
    bases = (
        Basis(origin, found.matrix * stretch, found.dual / stretch[:, None])
        for origin, stretch in zip(found.origins, stretches, strict=True)
    )
    priors = (PriorRows.of(spec, each, found.penalised == 0, found.values > 0) for each in bases)
    return tuple(
        Spectrum(
            basis=basis,
            singular_values=found.values * stretches[k],
            projections=found.projections[:, k],
            penalised=found.penalised,
            residual=float(residuals[k]),
            fits_perfectly=bool(perfect[k]),
            rows=summary.rows,
            rank=rank,
            log_weight_sum=summary.log_weight_sum,
            response_sd=float(units.response_sd[k]),
            intercept_unit=float(units.intercept[k]),
            noise_unit=float(rounding[size + k] if perfect[k] else units.noise[k]),
            dependent_columns=tuple(int(aside + j) for j in reduced.dependent),
            prior_rows=prior_rows,
        )
        for k, (prior_rows, basis) in enumerate(priors)
    )


def unsettled(summary: Summary, spec: Spec) -> list[int]:
    """The features with flat priors whose weights the rows do not determine."""
    flat = np.flatnonzero(spec.is_flat)
    if not summary.rows:
        return flat.tolist()
    aside = int(spec.has_intercept and spec.is_flat[0])
    table, flat = summary.centred if aside else summary.raw, flat[aside:]
    reduced = reduce_to_rank(table[:, flat], table[:, :0], _rounding(summary, table)[flat])
    return flat[list(reduced.dependent)].tolist()


def prior_coordinates(spec: Spec, units: Units) -> tuple[Array, Array]:
    """The mean and the lower-triangular T of the weights that are neither named nor set aside.

    A given prior has τ = 1 in these terms. The marginal prior of some weights is their rows of T.
    """
    aside = int(spec.has_flat_intercept)
    column_scales, kept = units.columns[aside:], ~spec.is_named[aside:]
    size = int(kept.sum())
    match spec.prior:
        case GaussianPrior(mean, covariance):
            return mean[kept], np.linalg.cholesky(covariance[np.ix_(kept, kept)])
        case IsotropicPrior(precision):
            return np.zeros(size), np.eye(size) / np.sqrt(precision)
        case WeakPrior():
            assert units.orthogonal is not None
            return np.zeros(size), np.linalg.qr(units.orthogonal[kept].T, mode="r").T
        case LearnedPrior() if units.recoding is not None:
            return np.zeros(size), np.linalg.qr(units.scaled(aside)[kept].T, mode="r").T
        case LearnedPrior() | FlatPrior():
            return np.zeros(size), np.diag(1 / column_scales[kept])


@dataclass(frozen=True, eq=False)
class _Coordinates:
    """u for some of the weights. `origins` and `projections` cover every output."""

    origins: Array
    matrix: Array
    dual: Array
    values: Array
    projections: Array
    penalised: Array

    @classmethod
    def of(cls, columns: Array, targets: Array, spec: Spec, units: Units) -> Self:
        prior_mean, transform = prior_coordinates(spec, units)
        latent = spec.is_latent[~spec.is_named]
        left, values, right = svd(columns @ transform, latent[len(latent) - len(transform) :])
        projections = left.T @ (targets - (columns @ prior_mean)[:, None])
        unseen = (0, len(transform) - len(values))
        return cls(
            origins=np.tile(prior_mean, (targets.shape[1], 1)),
            matrix=transform @ right,
            dual=linalg.solve_triangular(transform.T, right).T,
            values=np.pad(values, unseen),
            projections=np.pad(projections, (unseen, (0, 0))),
            penalised=np.full(len(transform), float(not isinstance(spec.prior, FlatPrior))),
        )

    def with_flat(self, own: Array, values: Array, explained: Array) -> "_Coordinates":
        """With flat weights in front, which are `own` @ u where the others are 0.

        `explained` holds the least-squares weights of their columns for the others and for y.
        """
        slopes, heights = np.hsplit(explained, [len(self.matrix)])
        corner, inverse = np.zeros(slopes.T.shape), np.linalg.inv(own)
        return _Coordinates(
            origins=np.hstack([heights.T - self.origins @ slopes.T, self.origins]),
            matrix=np.block([[own, -slopes @ self.matrix], [corner, self.matrix]]),
            dual=np.block([[inverse, inverse @ slopes], [corner, self.dual]]),
            values=np.append(values, self.values),
            projections=np.pad(self.projections, ((len(own), 0), (0, 0))),
            penalised=np.pad(self.penalised, (len(own), 0)),
        )


def _around_named(
    reduced: Reduced, named: np.ndarray, rounding: Array, norm: float, spec: Spec, units: Units
) -> _Coordinates:
    """As centring sets an intercept aside, so regressing the others on the named columns does."""
    unit = np.where(rounding > 0, rounding, EPSILON)[named]
    left, values, right = np.linalg.svd(reduced.matrix[:, named] / unit)
    rank = max(int((values > 1).sum()), len(left) - int((~named).sum()))
    seen = np.arange(len(unit)) < rank
    # Each seen coordinate gets a column of the intercept's `norm`, and so the units of y.
    lengths = np.append(norm / values[:rank], np.full(len(unit) - rank, EPSILON))
    own = right.T / unit[:, None] * lengths
    others = left.T @ np.hstack([reduced.matrix[:, ~named], reduced.targets])
    columns, targets = np.hsplit(others[rank:], [int((~named).sum())])
    found = _Coordinates.of(columns, targets, spec, units)
    # y's part in these columns stays among the projections, and not in the origin.
    shared, heights = np.hsplit(others[:rank], [columns.shape[1]])
    explained = own[:, seen] @ np.hstack([shared, 0 * heights]) / norm
    found = found.with_flat(own, np.where(seen, norm, 0.0), explained)
    found.projections[:rank] = heights
    back = np.argsort(np.argsort(~named, kind="stable"))
    return replace(
        found, origins=found.origins[:, back], matrix=found.matrix[back], dual=found.dual[:, back]
    )


def _rounding(summary: Summary, table: Array) -> Array:
    """Each column's rounding error: from storing its values, and from factorising them."""
    growth = np.sqrt(summary.rows) + table.shape[1]
    stored, factorised = np.linalg.norm(summary.raw, axis=0), np.linalg.norm(table, axis=0)
    return EPSILON * (2 * stored + 4 * growth * factorised)
