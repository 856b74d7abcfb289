"""What a regression is: yᵢ ~ N(φᵢᵀw, σᵢ² / row weight), a prior on w, and one σ or log σᵢ = ψᵢᵀγ.

Groups add effects of their own to the mean. These values only describe. The algebra and the PyMC
models each read them in their own way.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from truepost.arrays import Array

# The names of the variables in every trace, and of the quantities in every posterior.
WEIGHTS, NOISE_SD, PRIOR_SD, OBSERVED = "w", "noise_sd", "prior_sd", "y"
NOISE_WEIGHTS, NOISE_FEATURE = "noise_weights", "noise_feature"  # γ, and its dimension

# The prior sd of the change in log σ over the range of a column of Ψ. So 95% of the prior lets one
# column change σ by up to a factor of 19. Scaling by the column's sd instead would let a rare
# level's noise be almost anything.
NOISE_PRIOR_SD = 1.5

# The weak prior's sd, in units of the response. It moves a contrast by about 0.01 sd at most, and
# leaves room for the slope within groups to be many times the slope across them.
WEAK_PRIOR_SD = 10.0

# A study with this many times the median standard error is no typical one. A study that lies this
# many of its standard errors from the rest shows that they differ.
VAGUE_STUDY, DISTANT_STUDY = 10.0, 3.0

# The correlations among a group's effects are LKJ with this shape.
LKJ_SHAPE = 2.0

# Normal priors by name, times the design's columns. Each value of σ and τ holds as many numbers.
MOST_PRIOR_CELLS = 10_000

# Squares of such numbers, and sums of them, still fit in a float.
LARGEST_VALUE = 1e100


@dataclass(frozen=True)
class LearnedPrior:
    """A flat intercept, and N(0, τ²) on centred, scaled columns with τ ~ half-Cauchy(sd(y))."""


@dataclass(frozen=True)
class WeakPrior:
    """A flat intercept, and N(0, (10u)²) on orthogonal columns of mean square 1.

    Directions that no row touches have that prior too. u is the largest of sd(y), any known noise's
    usual sd, and `least_unit`. Without an intercept, nothing is centred, y included.
    """

    least_unit: float = 0.0


@dataclass(frozen=True)
class DefaultPrior:
    """The user's choice between the two priors above. With None, the rows decide."""

    shrink: bool | None = None


@dataclass(frozen=True)
class FlatPrior:
    """A constant density: the limit α → 0."""


@dataclass(frozen=True)
class IsotropicPrior:
    """N(0, α⁻¹I) on the raw features, intercept included."""

    precision: float


@dataclass(frozen=True, eq=False)
class GaussianPrior:
    """N(mean, covariance) on the raw features."""

    mean: Array
    covariance: Array


type GivenPrior = FlatPrior | IsotropicPrior | GaussianPrior
type Prior = LearnedPrior | WeakPrior | GivenPrior


@dataclass(frozen=True)
class NamedPrior:
    """N(mean, sd²) on one feature's weight, independent of the others. An infinite sd is flat."""

    feature: int
    mean: float = 0.0
    sd: float = math.inf


@dataclass(frozen=True, eq=False)
class Factor:
    """A category, or a number or basis in an interaction, as positions among the design's columns.

    Row i of `columns` holds its columns, less any reference level, times the column `margins[i]`.
    Where `in_full[i]`, the design has the reference level at that place, and the margin is the sum
    over all the levels.

    The default priors see the factor less the means of the columns `centred_by`, if there are any,
    and a category as orthonormal sum-to-zero contrasts.
    """

    columns: NDArray[np.intp]
    margins: NDArray[np.intp]
    in_full: NDArray[np.bool_]
    centred_by: tuple[int, ...]
    is_category: bool


type Id = tuple[str | int | float, ...]  # of a group: a label from each of its grouping's columns


@dataclass(frozen=True, eq=False)
class GroupRows:
    """Row i belongs to `levels[codes[i]]`. `slopes` is (N, the effects other than an intercept)."""

    codes: NDArray[np.intp]
    levels: tuple[Id, ...]
    slopes: Array

    def __getitem__(self, index: Any) -> "GroupRows":
        return GroupRows(self.codes[index], self.levels, self.slopes[index])


@dataclass(frozen=True, eq=False)
class Grouping:
    """Groups whose `effects` are N(0, DΩD). Only those in one of the `terms` are correlated.

    Each sd in D is Exponential with the mean sd(y) / sd(its column), and Ω is LKJ. `held` fixes
    some of them, by name. The intercept, if any, is effect 0.
    """

    name: str
    effects: tuple[str, ...]
    has_intercept: bool
    terms: tuple[tuple[int, ...], ...]
    levels: tuple[Id, ...] = ()
    held: Mapping[str, float] = field(default_factory=dict)

    @property
    def variable(self) -> str:
        """The name of its effects in a trace. The next property gives their dimensions."""
        return storable(f"b({self.name})")

    @property
    def coords(self) -> dict[str, list[str]]:
        name = storable(self.name).replace(",", ";")  # nutpie splits a dimension at its commas
        labels = [":".join(map(str, level)) for level in self.levels]
        if len(set(labels)) < len(labels):
            labels = [":".join(map(repr, level)) for level in self.levels]
        return {f"{name}_level": labels, f"{name}_term": list(self.effects)}

    @cached_property
    def blocks(self) -> tuple[tuple[int, ...], ...]:
        """The `terms`, without the effects whose sd is held at 0."""
        kept = ([j for j in term if self.held.get(*self.sds([j])) != 0] for term in self.terms)
        return tuple(tuple(block) for block in kept if block)

    @property
    def learned(self) -> tuple[str, ...]:
        names = (name for block in self.blocks for name in self.scales(block))
        return tuple(name for name in names if name not in self.held)

    def sds(self, block: Sequence[int]) -> list[str]:
        return [storable(f"sd({self.effects[j]}|{self.name})") for j in block]

    def correlations(self, block: Sequence[int]) -> list[str]:
        pairs = combinations((self.effects[j] for j in block), 2)
        return [storable(f"corr({a},{b}|{self.name})") for a, b in pairs]

    def scales(self, block: Sequence[int]) -> list[str]:
        return [*self.sds(block), *self.correlations(block)]

    def held_correlations(self, block: Sequence[int]) -> Array | None:
        """Ω, or None if it is learned."""
        if any(name not in self.held for name in self.correlations(block)):
            return None
        upper = np.zeros((len(block),) * 2)
        upper[np.triu_indices(len(block), 1)] = [self.held[n] for n in self.correlations(block)]
        return upper + upper.T + np.eye(len(block))

    def is_centred(self, block: Sequence[int]) -> bool:
        """Whether the block's prior is on centred slopes. A held value is in the user's coding."""
        return self.has_intercept and 0 in block and self.held.keys().isdisjoint(self.scales(block))

    def design(self, rows: GroupRows) -> Array:
        """(N, effects)"""
        return np.hstack([np.ones((len(rows.codes), int(self.has_intercept))), rows.slopes])


def storable(name: str) -> str:
    """A slash would part a trace's name into a path."""
    return name.replace("/", "\N{DIVISION SLASH}")


@dataclass(frozen=True)
class Spec:
    """A model without its data.

    The intercept, if any, is feature 0. The learned prior is on the columns that result from
    recoding the `factors`, and those with the same entry in `scale_groups` share one scale. Where
    `noise_sd` is None, σ ~ Exponential with mean sd(y).

    The `named` weights have priors of their own, and the others keep their marginal under `prior`.

    `latent` holds the columns of each term that stands for a random curve of prior variance τ², as
    a gp term does. They are not scaled, and their weights mean nothing one by one.

    `noise_features` names the columns of Ψ, if the noise varies. The first is the intercept, and σ
    at the mean row has the prior of constant noise, so the noise formula `~ 1` is the usual model.
    Once `noise_factors` are recoded, columns with the same entry in `noise_groups` share their
    widest range.
    """

    features: tuple[str, ...]
    responses: tuple[str, ...]
    has_intercept: bool
    scale_groups: tuple[int, ...]
    prior: Prior
    noise_sd: float | None
    latent: tuple[range, ...] = ()
    noise_features: tuple[str, ...] = ()
    noise_groups: tuple[int, ...] = ()
    factors: tuple[Factor, ...] = ()
    noise_factors: tuple[Factor, ...] = ()
    groupings: tuple[Grouping, ...] = ()
    named: tuple[NamedPrior, ...] = ()
    se: bool = False  # whether the rows' weights came from known standard errors
    unweighted_unit: bool = False  # whether a group's sd is then in units of the plain sd(y)

    def __post_init__(self) -> None:
        if self.latent and not isinstance(self.prior, LearnedPrior | IsotropicPrior):
            raise ValueError(
                "A gp term takes the kernel's sd from the prior, so the prior cannot be flat or a "
                "covariance matrix: give a prior sd, or use the default prior."
            )
        if self.named and (both := self.is_named & self.is_latent).any():
            raise ValueError(
                f"{self.features[both.argmax()]} belongs to a gp term, whose prior is its kernel, "
                "so it cannot have a prior by name."
            )
        if (count := len(self.normal_priors[0])) * len(self.features) > MOST_PRIOR_CELLS:
            raise ValueError(
                f"Normal priors by name × columns may be at most {MOST_PRIOR_CELLS:,}, and this "
                f"has {count:,} × {len(self.features):,}: name fewer, or give a prior_covariance."
            )

    def with_constant_noise(self) -> "Spec":
        return replace(self, noise_features=(), noise_groups=(), noise_factors=())

    @property
    def is_latent(self) -> NDArray[np.bool_]:
        """For each feature."""
        return np.isin(np.arange(len(self.features)), [j for term in self.latent for j in term])

    @property
    def is_named(self) -> NDArray[np.bool_]:
        return np.isin(np.arange(len(self.features)), [each.feature for each in self.named])

    @property
    def is_shrunk(self) -> NDArray[np.bool_]:
        """Whether each weight has its Gaussian from `prior`."""
        shrunk = ~self.is_named & (not isinstance(self.prior, FlatPrior))
        shrunk[: self.has_flat_intercept] = False
        return shrunk

    @property
    def is_flat(self) -> NDArray[np.bool_]:
        flat = ~self.is_shrunk
        flat[self.normal_priors[0]] = False
        return flat

    @cached_property
    def normal_priors(self) -> tuple[NDArray[np.intp], Array, Array]:
        """The features, means and sds of the `named` priors that are not flat."""
        normal = [(each.feature, each.mean, each.sd) for each in self.named if each.sd < math.inf]
        features, means, sds = np.array(normal, dtype=float).reshape(-1, 3).T
        return features.astype(np.intp), means, sds

    @property
    def prior_sd(self) -> float | None:
        """The τ of an isotropic prior."""
        return self.prior.precision**-0.5 if isinstance(self.prior, IsotropicPrior) else None

    def unexpressed(self, design: Array) -> Array:
        """The prior variance at each row that the latent terms' columns cannot express, over τ².

        The whole is 1 for each term, of which its columns account for |φ|².
        """
        parts = (np.square(design[:, term.start : term.stop]).sum(axis=1) for term in self.latent)
        return sum((np.maximum(1 - part, 0) for part in parts), np.zeros(len(design)))

    @cached_property
    def learned_scales(self) -> tuple[str, ...]:
        """The variables that make up θ, in order."""
        noise = NOISE_WEIGHTS if self.noise_features else NOISE_SD
        # Where τ scales nothing, only the plainest model keeps it, as released fits have it.
        idle = (self.groupings or self.named or self.se) and not self.is_shrunk.any()
        tau = isinstance(self.prior, LearnedPrior) and not idle
        own = [noise] * (self.noise_sd is None) + [PRIOR_SD] * tau
        return (*own, *(name for grouping in self.groupings for name in grouping.learned))

    @property
    def drawn(self) -> tuple[str, ...]:
        """The variables of a trace."""
        return (WEIGHTS, *self.learned_scales, *(each.variable for each in self.groupings))

    @property
    def has_default_prior(self) -> bool:
        return isinstance(self.prior, LearnedPrior | WeakPrior)

    @property
    def has_flat_intercept(self) -> bool:
        """Under `prior`, and so before any Normal prior by name multiplies it."""
        return self.has_intercept and (self.has_default_prior or isinstance(self.prior, FlatPrior))

    @property
    def has_default_intercept(self) -> bool:
        """Whether it has the default prior's flat density, which counts as 1/sd(y)."""
        return self.has_intercept and self.has_default_prior and bool(self.is_flat[0])

    @property
    def has_evidence(self) -> bool:
        """Whether the prior is proper, but for a default intercept."""
        return not self.is_flat[self.has_default_intercept :].any()


@dataclass(frozen=True, eq=False)
class Rows:
    """Data as arrays: Φ is (N, M), y is (N, outputs), and the weights, precisions, are (N,).

    Ψ is (N, Q), where the noise varies. `groups` has an entry for each grouping.
    """

    design: Array
    response: Array
    weights: Array
    noise_design: Array | None = None
    groups: tuple[GroupRows, ...] = ()

    @classmethod
    def to_predict(
        cls, design: Array, weights: Array | None = None, noise_design: Array | None = None
    ) -> "Rows":
        weights = np.ones(len(design)) if weights is None else weights
        return cls(design, design[:, :0], weights, noise_design)

    def __len__(self) -> int:
        return len(self.design)

    def __getitem__(self, index: Any) -> "Rows":
        noise_design = None if self.noise_design is None else self.noise_design[index]
        arrays = self.design[index], self.response[index], self.weights[index]
        return Rows(*arrays, noise_design, tuple(each[index] for each in self.groups))

    @cached_property
    def weighted(self) -> bool:
        return bool((self.weights != 1).any())

    def sum_over(self, of: "Callable[[Rows], Any]") -> Any:
        """The `SumOverRows` of rows that are all in memory."""
        return of(self)


# Reads every row again, and adds up a function's results on the parts.
type SumOverRows = Callable[[Callable[[Rows], Any]], Any]
