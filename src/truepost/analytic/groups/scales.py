"""θ for a model with groups: its prior, and the coordinates in which it is integrated.

θ holds σ, τ and the groups' sds and correlations, in the user's coding. The coordinates are log σ,
log τ, the log of each sd over σ, and the inverse tanh of each partial correlation, all with the
slopes centred where the prior has them so. Under LKJ(η), the partial correlations are independent
Betas (Lewandowski, Kurowicka and Joe, 2009).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import special

from truepost.analytic.groups.summary import GroupSummary, Sparse, shift
from truepost.analytic.spectrum import Spectrum
from truepost.arrays import EPSILON, Array
from truepost.posterior.scale import Scale
from truepost.spec import LKJ_SHAPE, NOISE_SD, PRIOR_SD, Grouping, Spec

# In sds of a slope's column. Further from 0, the intercept and the slope have a correlation so near
# ±1 that a float cannot hold it.
_FURTHEST_MEAN = 1e5


@dataclass(frozen=True, eq=False)
class Points:
    """K values of θ as the algebra takes them.

    For each grouping, `roots` holds the (K, q, q) Λ for which its centred effects have the
    covariance σ²ΛΛᵀ. τ is 1 where it is not learned.
    """

    noise_sd: Array
    prior_sd: Array
    roots: tuple[Array, ...]

    def __len__(self) -> int:
        return len(self.noise_sd)

    def __getitem__(self, index: Any) -> "Points":
        roots = tuple(root[index] for root in self.roots)
        return Points(self.noise_sd[index], self.prior_sd[index], roots)


@dataclass(frozen=True, eq=False)
class _Block:
    """Some correlated `effects`. `sds` and `correlations` are the places in θ of those learned."""

    grouping: int
    effects: np.ndarray
    means: Array  # of the sds' priors
    held_sds: Array  # NaN where learned
    held_root: Array | None  # Ω's Cholesky factor
    to_user: Array
    sds: list[int]
    correlations: list[int]

    @cached_property
    def learned(self) -> np.ndarray:
        return np.isnan(self.held_sds)

    @cached_property
    def pairs(self) -> tuple[np.ndarray, ...]:
        return np.triu_indices(len(self.effects), 1) if self.correlations else (np.arange(0),) * 2

    def root(self, free: Array, noise_sd: Array) -> Array:
        ratios = self.held_sds / noise_sd[:, None]
        ratios[:, self.learned] = np.exp(free[:, self.sds])
        if self.held_root is not None:
            return ratios[..., None] * self.held_root
        root, left = np.zeros((*ratios.shape, ratios.shape[1])), ratios
        for j, i, at in zip(*self.pairs, self.correlations, strict=True):
            root[:, i, j] = left[:, i] * np.tanh(free[:, at])
            left[:, i] /= np.cosh(free[:, at])
        return root + left[..., None] * np.eye(left.shape[1])

    def log_prior(self, free: Array, noise_sd: Array) -> tuple[Array, Array]:
        """Of the centred sds and correlations, and the log Jacobian that takes it to `free`."""
        log_sds, means = free[:, self.sds] + np.log(noise_sd)[:, None], self.means[self.learned]
        density, jacobian = -(np.exp(log_sds) / means + np.log(means)).sum(1), log_sds.sum(1)
        if self.correlations:
            shapes, constant = self._betas
            left = -2 * np.log(np.cosh(free[:, self.correlations]))  # log(1 − r²)
            density += (LKJ_SHAPE - 1) * left.sum(axis=1) - constant
            jacobian += left @ (shapes - LKJ_SHAPE + 1)
        return density, jacobian

    def values(self, root: Array) -> Array:
        """Its part of θ, from a root of the centred effects' covariance."""
        root = self.to_user @ root
        sds = np.linalg.norm(root, axis=2)
        root /= sds[..., None]
        correlations = np.clip((root @ root.mT)[:, *self.pairs], EPSILON - 1, 1 - EPSILON)
        return np.hstack([sds[:, self.learned], correlations])

    def free(self, theta: Array, noise_sd: Array) -> Array:
        sds = np.tile(self.held_sds, (len(theta), 1))
        sds[:, self.learned] = theta[:, self.sds]
        if not self.correlations:
            return np.log(sds[:, self.learned] / noise_sd[:, None])
        omega = np.tile(np.eye(sds.shape[1]), (len(theta), 1, 1))
        omega[:, *self.pairs] = omega[:, *self.pairs[::-1]] = theta[:, self.correlations]
        values, vectors = np.linalg.eigh(np.nan_to_num(omega))
        possible = (values[:, 0] > -100 * EPSILON) & (sds > 0).all(axis=1)
        root = sds[..., None] * vectors * np.sqrt(np.maximum(values, EPSILON**2))[:, None]
        root = np.linalg.qr((np.linalg.inv(self.to_user) @ root).mT, mode="r").mT
        root *= np.sign(np.diagonal(root, 0, 1, 2))[:, None]
        left = np.sqrt(np.cumsum(root[..., ::-1] ** 2, axis=2))[..., ::-1]
        j, i = self.pairs
        log_ratios = np.log(left[:, self.learned, 0] / noise_sd[:, None])
        free = np.hstack([log_ratios, np.arcsinh(root[:, i, j] / left[:, i, j + 1])])
        return np.where(possible[:, None], free, np.nan)

    @cached_property
    def _betas(self) -> tuple[Array, float]:
        shapes = LKJ_SHAPE + (len(self.effects) - 2 - self.pairs[0]) / 2
        return shapes, float(special.betaln(0.5, shapes).sum())


@dataclass(frozen=True, eq=False)
class GroupScales:
    """A `Chart`. Each grouping's `to_user` takes its centred effects to the user's coding."""

    spec: Spec
    spectrum: Spectrum
    to_user: tuple[Array, ...]
    blocks: tuple[_Block, ...]

    @classmethod
    def of(cls, spec: Spec, spectrum: Spectrum, summary: GroupSummary) -> Self:
        place = {name: i for i, name in enumerate(spec.learned_scales)}
        codings, blocks = [], []
        for f, grouping in enumerate(spec.groupings):
            unit = (
                summary.study_unit(f, spectrum.response_sd**2) if spec.se else spectrum.response_sd
            )
            means, sds = _spreads(grouping, *summary.spreads(f))
            codings.append(to_user := np.eye(len(means)))
            for block in map(list, grouping.blocks):
                if grouping.is_centred(block):
                    _require_near(grouping, block[1:], means / sds)
                    to_user[0, block[1:]] = -means[block[1:]]
                names, omega = grouping.sds(block), grouping.held_correlations(block)
                blocks.append(
                    _Block(
                        grouping=f,
                        effects=np.array(block),
                        means=unit / sds[block],
                        held_sds=np.array([grouping.held.get(name, np.nan) for name in names]),
                        held_root=None if omega is None else np.linalg.cholesky(omega),
                        to_user=to_user[np.ix_(block, block)],
                        sds=[place[name] for name in names if name in place],
                        correlations=[place[n] for n in grouping.correlations(block) if n in place],
                    )
                )
        return cls(spec, spectrum, tuple(codings), tuple(blocks))

    @property
    def scalars(self) -> tuple[Scale, ...]:
        names = self.spec.learned_scales
        scalars = {name: Scale(name, light_tailed=True) for name in names}
        for name in (names[at] for block in self.blocks for at in block.correlations):
            scalars[name] = Scale(name, -1.0, 1.0, light_tailed=True)
        if PRIOR_SD in scalars:
            scalars[PRIOR_SD] = Scale(PRIOR_SD, tail_index=self.spectrum.tail_index)
        return tuple(scalars.values())

    def centred(self, summary: GroupSummary) -> tuple[Sparse, Array]:
        """Its cross-products, for the columns of the centred effects."""
        each = zip(self.spec.groupings, summary.origins, self.to_user, strict=True)
        return summary.recoded(
            [
                shift(origin, 0 * origin)[:, int(not grouping.has_intercept) :] @ to_user
                for grouping, origin, to_user in each
            ]
        )

    def points(self, free: Array) -> Points:
        noise_sd, prior_sd = self._noise_and_prior_sd(np.exp(free[:, : self._ordinary]))
        roots = tuple(np.zeros((len(free), *coding.shape)) for coding in self.to_user)
        for block in self.blocks:
            at = block.effects
            roots[block.grouping][:, at[:, None], at] = block.root(free, noise_sd)
        return Points(noise_sd, prior_sd, roots)

    @np.errstate(all="ignore")
    def values(self, free: Array) -> Array:
        ordinary = np.exp(free[:, : self._ordinary])
        noise_sd, _ = self._noise_and_prior_sd(ordinary)
        roots = (block.root(free, noise_sd) * noise_sd[:, None, None] for block in self.blocks)
        return np.hstack([ordinary, *map(_Block.values, self.blocks, roots)])

    @np.errstate(all="ignore")
    def free(self, theta: Array) -> Array:
        noise_sd, _ = self._noise_and_prior_sd(theta)
        own = (block.free(theta, noise_sd) for block in self.blocks)
        return np.hstack([np.log(theta[:, : self._ordinary]), *own])

    def log_prior(self, free: Array, *, of_values: bool = False) -> Array:
        """The density of the coordinates or, at the same points, of θ itself."""
        spec, unit, logs = self.spec, self.spectrum.response_sd, free[:, : self._ordinary]
        noise_sd, prior_sd = self._noise_and_prior_sd(np.exp(logs))
        total = np.zeros(len(free)) if of_values else logs.sum(axis=1)
        if spec.noise_sd is None:
            total -= np.log(self.spectrum.noise_unit) + noise_sd / self.spectrum.noise_unit
        if PRIOR_SD in spec.learned_scales:
            total -= np.log(np.pi / 2 * unit) + np.log1p((prior_sd / unit) ** 2)
        if spec.has_default_intercept and self.spectrum.intercept_unit:
            total -= np.log(self.spectrum.intercept_unit)  # as without groups
        for block in self.blocks:
            density, jacobian = block.log_prior(free, noise_sd)
            if of_values:  # Centring changes only the intercept's sd, and a covariance's Jacobian.
                root = block.root(free, noise_sd)
                centred, user = (
                    np.linalg.norm(r[:, 0], axis=1) for r in (root, block.to_user @ root)
                )
                jacobian = len(block.effects) * np.log(user / centred)
            total += density + jacobian
        return total

    def start(self, noise_sd: float, prior_sd: float, share: float) -> Array:
        """The coordinates of no correlations, and of sds that are this share of their priors'."""
        given = {NOISE_SD: noise_sd, PRIOR_SD: prior_sd}
        free = np.log([given.get(name, 1.0) for name in self.spec.learned_scales])
        for block in self.blocks:
            free[block.sds] = np.log(share * block.means[block.learned] / noise_sd)
        return free

    @cached_property
    def steps(self) -> Array:
        """Each coordinate's sd, roughly: a value's information on its log sd is 2."""
        counts = np.ones(len(self.scalars))
        counts[: int(self.spec.noise_sd is None)] = self.spectrum.rows
        for block in self.blocks:
            levels = len(self.spec.groupings[block.grouping].levels)
            counts[block.sds], counts[block.correlations] = levels, levels / 2
        return 1 / np.sqrt(1 + 2 * counts)

    @cached_property
    def _ordinary(self) -> int:
        return len({NOISE_SD, PRIOR_SD}.intersection(self.spec.learned_scales))

    def _noise_and_prior_sd(self, theta: Array) -> tuple[Array, Array]:
        spec, ones = self.spec, np.ones(len(theta))
        noise_sd = theta[:, 0] if spec.noise_sd is None else spec.noise_sd * ones
        return noise_sd, theta[:, self._ordinary - 1] if PRIOR_SD in spec.learned_scales else ones


def _spreads(grouping: Grouping, means: Array, sds: Array) -> tuple[Array, Array]:
    """Of each effect's column, from those of the slopes."""
    if grouping.has_intercept:
        means, sds = np.append(1.0, means), np.append(1.0, sds)
    for j in (j for block in grouping.blocks for j in block):
        if sds[j] <= 4 * EPSILON * abs(means[j]):
            raise ValueError(
                f"{grouping.effects[j]} is the same in every row, so it can have no slope by "
                f"{grouping.name}: remove it from the group term."
            )
    return means, np.where(sds > 0, sds, 1.0)


def _require_near(grouping: Grouping, slopes: Sequence[int], offsets: Array) -> None:
    for j in slopes:
        if abs(offsets[j]) > _FURTHEST_MEAN:
            raise ValueError(
                f"{grouping.effects[j]} lies {abs(offsets[j]):.3g} of its sds from 0, too far for "
                f"an intercept there by {grouping.name}: write center({grouping.effects[j]})."
            )
