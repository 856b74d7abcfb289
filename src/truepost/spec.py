"""What a regression is: yᵢ ~ N(φᵢᵀw, σᵢ² / row weight), a prior on w, and one σ or log σᵢ = ψᵢᵀγ.

These values only describe. The algebra and the PyMC models each read them in their own way.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from truepost.arrays import Array

# The names of the variables in every trace, and of the quantities in every posterior.
WEIGHTS, NOISE_SD, PRIOR_SD, OBSERVED = "w", "noise_sd", "prior_sd", "y"
NOISE_WEIGHTS, NOISE_FEATURE = "noise_weights", "noise_feature"  # γ, and its dimension

# The prior sd of the change in log σ over the range of a column of Ψ. So 95% of the prior lets one
# column change σ by up to a factor of 19. Scaling by the column's sd instead would let a rare
# level's noise be almost anything.
NOISE_PRIOR_SD = 1.5

# Squares of such numbers, and sums of them, still fit in a float.
LARGEST_VALUE = 1e100


@dataclass(frozen=True)
class LearnedPrior:
    """A flat intercept, and N(0, τ²) on centred, scaled columns with τ ~ half-Cauchy(sd(y))."""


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


type Prior = LearnedPrior | FlatPrior | IsotropicPrior | GaussianPrior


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


@dataclass(frozen=True)
class Spec:
    """A model without its data.

    The intercept, if any, is feature 0. The learned prior is on the columns that result from
    recoding the `factors`, and those with the same entry in `scale_groups` share one scale. Where
    `noise_sd` is None, σ ~ Exponential with mean sd(y).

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

    def __post_init__(self) -> None:
        if self.latent and not isinstance(self.prior, LearnedPrior | IsotropicPrior):
            raise ValueError(
                "A gp term takes the kernel's sd from the prior, so the prior cannot be flat or a "
                "covariance matrix: give a prior sd, or use the default prior."
            )

    def with_constant_noise(self) -> "Spec":
        return replace(self, noise_features=(), noise_groups=(), noise_factors=())

    @property
    def is_latent(self) -> NDArray[np.bool_]:
        """For each feature."""
        return np.isin(np.arange(len(self.features)), [j for term in self.latent for j in term])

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
        learned = {noise: self.noise_sd is None, PRIOR_SD: isinstance(self.prior, LearnedPrior)}
        return tuple(name for name, is_learned in learned.items() if is_learned)

    @property
    def has_flat_intercept(self) -> bool:
        return self.has_intercept and isinstance(self.prior, LearnedPrior | FlatPrior)

    @property
    def has_proper_prior(self) -> bool:
        if isinstance(self.prior, LearnedPrior):
            return not self.has_intercept
        return not isinstance(self.prior, FlatPrior)


@dataclass(frozen=True, eq=False)
class Rows:
    """Data as arrays: Φ is (N, M), y is (N, outputs), and the weights, precisions, are (N,).

    Ψ is (N, Q), where the noise varies.
    """

    design: Array
    response: Array
    weights: Array
    noise_design: Array | None = None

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
        return Rows(self.design[index], self.response[index], self.weights[index], noise_design)

    @cached_property
    def weighted(self) -> bool:
        return bool((self.weights != 1).any())

    def sum_over(self, of: "Callable[[Rows], Any]") -> Any:
        """The `SumOverRows` of rows that are all in memory."""
        return of(self)


# Reads every row again, and adds up a function's results on the parts.
type SumOverRows = Callable[[Callable[[Rows], Any]], Any]


def choose_noise_sd(sd: float | None, precision: float | None) -> float | None:
    """σ from either way to give it (β = 1/σ²), or None where it is to be learned."""
    _at_most_one(noise_sd=sd, noise_precision=precision)
    if precision is not None:
        return 1 / math.sqrt(_positive("noise precision", precision))
    return None if sd is None else _positive("noise sd", sd)


def choose_prior(
    size: int,
    sd: float | None = None,
    precision: float | None = None,
    mean: ArrayLike | None = None,
    covariance: ArrayLike | None = None,
) -> Prior:
    """The prior on `size` weights that the user's options describe."""
    _at_most_one(prior_sd=sd, prior_precision=precision, prior_covariance=covariance)
    if covariance is not None:
        return _gaussian_prior(size, np.zeros(size) if mean is None else mean, covariance)
    if mean is not None:
        raise ValueError("A prior_mean needs a prior_covariance to go with it.")
    if sd is not None:
        return IsotropicPrior(_positive("prior sd", sd) ** -2)
    if precision is None:
        return LearnedPrior()
    if precision == 0:
        return FlatPrior()
    return IsotropicPrior(_positive("prior precision", precision))


def _gaussian_prior(size: int, mean: ArrayLike, covariance: ArrayLike) -> GaussianPrior:
    centre, matrix = np.array(mean, dtype=float), np.array(covariance, dtype=float)
    if centre.shape != (size,) or matrix.shape != (size, size):
        raise ValueError(
            f"The formula has {size} weights, so prior_mean must have shape ({size},) and "
            f"prior_covariance ({size}, {size}), not {centre.shape} and {matrix.shape}."
        )
    if not (np.isfinite(centre).all() and np.isfinite(matrix).all()):
        raise ValueError("The prior_mean and prior_covariance must be finite.")
    sd = np.sqrt(np.abs(np.diag(matrix)))
    if (np.abs(matrix - matrix.T) > 1e-9 * np.outer(sd, sd)).any():
        raise ValueError("The prior_covariance must be symmetric.")
    try:
        np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        raise ValueError("The prior_covariance must be positive definite.") from None
    return GaussianPrior(centre, matrix)


def _at_most_one(**options: object) -> None:
    given = [name for name, value in options.items() if value is not None]
    if len(given) > 1:
        raise ValueError(f"Give either {given[0]} or {given[1]}, not both.")


def _positive(what: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"The {what} must be a positive, finite number, not {value!r}.")
    if not 1 / LARGEST_VALUE <= float(value) <= LARGEST_VALUE:
        raise ValueError(f"The {what} must lie between 1e-100 and 1e100, not {value!r}.")
    return float(value)
