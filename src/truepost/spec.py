"""What a regression is: y = Φw + ε with ε ~ N(0, σ² / row weight), and a prior on w.

These values only describe. The closed form and the PyMC models each read them in their own way.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from truepost.arrays import Array

# The names of the variables in every trace, and of the quantities in every posterior.
WEIGHTS, NOISE_SD, PRIOR_SD, OBSERVED = "w", "noise_sd", "prior_sd", "y"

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


@dataclass(frozen=True)
class Spec:
    """A model without its data.

    The intercept, if any, is feature 0. Features with the same entry in `scale_groups` share one
    scale under the learned prior. Where `noise_sd` is None, σ ~ Exponential with mean sd(y).
    `kernels` holds the columns of each gp term, which the learned prior does not scale.
    """

    features: tuple[str, ...]
    responses: tuple[str, ...]
    has_intercept: bool
    scale_groups: tuple[int, ...]
    prior: Prior
    noise_sd: float | None
    kernels: tuple[range, ...] = ()

    def __post_init__(self) -> None:
        if self.kernels and not isinstance(self.prior, LearnedPrior | IsotropicPrior):
            raise ValueError(
                "A gp term takes the kernel's sd from the prior, so the prior cannot be flat or a "
                "covariance matrix: give a prior sd, or use the default prior."
            )

    @property
    def is_kernel(self) -> NDArray[np.bool_]:
        """For each feature."""
        return np.isin(np.arange(len(self.features)), [j for term in self.kernels for j in term])

    @property
    def prior_sd(self) -> float | None:
        """The τ of an isotropic prior."""
        return self.prior.precision**-0.5 if isinstance(self.prior, IsotropicPrior) else None

    def unexpressed(self, design: Array) -> Array:
        """The prior variance at each row that the gp terms' centres cannot express, over τ².

        A kernel has k(x, x) = 1, of which its features account for |φ|².
        """
        parts = (np.square(design[:, term.start : term.stop]).sum(axis=1) for term in self.kernels)
        return sum((np.maximum(1 - part, 0) for part in parts), np.zeros(len(design)))

    @cached_property
    def learned_scales(self) -> tuple[str, ...]:
        learned = {NOISE_SD: self.noise_sd is None, PRIOR_SD: isinstance(self.prior, LearnedPrior)}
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
    """Data as arrays: Φ is (N, M), y is (N, outputs), and the weights, precisions, are (N,)."""

    design: Array
    response: Array
    weights: Array

    def __len__(self) -> int:
        return len(self.design)

    def __getitem__(self, index: Any) -> "Rows":
        return Rows(self.design[index], self.response[index], self.weights[index])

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
