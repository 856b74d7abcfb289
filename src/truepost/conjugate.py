"""Bayesian linear regression as the textbook writes it (Bishop 2006, sections 3.3 and 3.5).

    w ~ N(0, α⁻¹I)
    y ~ N(Φw, β⁻¹I)

Φ (`features`) has a row for each of N observations and a column for each of M weights. α is
`prior_precision`. β is `noise_precision`, 1/σ².

Forming ΦᵀΦ squares Φ's condition number, so nearly collinear features under a weak prior cost
digits here. `truepost.fit` keeps them, and is tested against this module.
"""

from dataclasses import dataclass
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import linalg

type _Array = NDArray[np.float64]

__all__ = ["Gaussian", "Predictive", "log_evidence", "posterior", "predict"]

# At this condition number of Σ⁻¹, rounding leaves about four of sixteen digits.
_WORST_CONDITION = 1e12


@dataclass(frozen=True, eq=False)
class Gaussian:
    """w ~ N(μ, Σ), with a `mean` of shape (M,) and a `covariance` of shape (M, M)."""

    mean: _Array
    covariance: _Array


@dataclass(frozen=True, eq=False)
class Predictive:
    """One value for each new row. A new y is Gaussian, and its variance is the sum of the two."""

    mean: _Array
    epistemic_variance: _Array
    aleatoric_variance: _Array


def posterior(
    features: ArrayLike, y: ArrayLike, *, prior_precision: float, noise_precision: float
) -> Gaussian:
    """Σ⁻¹ = αI + βΦᵀΦ and μ = βΣΦᵀy (Bishop 3.53 and 3.54).

    With no rows this is the prior, and with α = 0 its mean is least squares.

    Args:
        features: Φ, of shape (N, M).
        y: The N observations.
        prior_precision: α, which may be 0.
        noise_precision: β = 1/σ².

    >>> w = posterior([[1, -1], [1, 0], [1, 1]], [0, 1, 5], prior_precision=1, noise_precision=1)
    >>> w.mean.round(3), w.covariance.diagonal().round(3)
    (array([1.5  , 1.667]), array([0.25 , 0.333]))
    """
    phi, y = _rows(features, y)
    alpha = _precision("prior_precision", prior_precision, may_be_zero=True)
    beta = _precision("noise_precision", noise_precision)
    identity = np.eye(phi.shape[1])

    precision = alpha * identity + beta * phi.T @ phi
    factor = _cholesky(precision)  # Solving with it multiplies by Σ.
    covariance = linalg.cho_solve(factor, identity)
    mean = linalg.cho_solve(factor, beta * phi.T @ y)
    return Gaussian(mean, covariance)


def predict(w: Gaussian, new_features: ArrayLike, *, noise_precision: float) -> Predictive:
    """y ~ N(φᵀμ, φᵀΣφ + 1/β) for each row φ of `new_features` (Bishop 3.58 and 3.59).

    Args:
        w: The posterior of the weights.
        new_features: The features of the new rows, of shape (rows, M).
        noise_precision: β = 1/σ².

    >>> w = posterior([[1, -1], [1, 0], [1, 1]], [0, 1, 5], prior_precision=1, noise_precision=1)
    >>> new = predict(w, [[1, 2]], noise_precision=1)
    >>> new.mean.round(3), new.epistemic_variance.round(3), new.aleatoric_variance
    (array([4.833]), array([1.583]), array([1.]))
    """
    phi = _matrix("new_features", new_features)
    beta = _precision("noise_precision", noise_precision)
    if phi.shape[1] != len(w.mean):
        raise ValueError(f"new_features needs shape (rows, {len(w.mean)}), not {phi.shape}.")
    return Predictive(
        mean=phi @ w.mean,
        epistemic_variance=np.sum((phi @ w.covariance) * phi, axis=1),
        aleatoric_variance=np.full(len(phi), 1 / beta),
    )


def log_evidence(
    features: ArrayLike, y: ArrayLike, *, prior_precision: float, noise_precision: float
) -> float:
    """log p(y), with the weights integrated out (Bishop 3.82 and 3.86).

    2 log p(y) = M log α + N log β − β‖y − Φμ‖² − α‖μ‖² + log |Σ| − N log 2π

    Args:
        features: Φ, of shape (N, M).
        y: The N observations.
        prior_precision: α, which must be above 0.
        noise_precision: β = 1/σ².

    >>> round(log_evidence([[1]], [0], prior_precision=1, noise_precision=1), 3)  # N(0; 0, 2)
    -1.266
    """
    phi, y = _rows(features, y)
    alpha, beta = _precision("prior_precision", prior_precision), noise_precision
    w = posterior(phi, y, prior_precision=alpha, noise_precision=beta)

    n, m = phi.shape
    misfit = beta * np.sum((y - phi @ w.mean) ** 2) + alpha * np.sum(w.mean**2)
    log_volume = np.linalg.slogdet(w.covariance).logabsdet
    return float(m * np.log(alpha) + n * np.log(beta / (2 * np.pi)) - misfit + log_volume) / 2


def _cholesky(precision: _Array) -> tuple[_Array, bool]:
    """The factor, and that it is the lower one, as `cho_solve` takes them."""
    scale = np.sqrt(np.diag(precision))  # The features' units cost no digits, so divide them out.
    if not np.isfinite(scale).all():
        raise ValueError("βΦᵀΦ overflows: give the features in larger units.")
    if not scale.all() or np.linalg.cond(precision / np.outer(scale, scale)) > _WORST_CONDITION:
        raise linalg.LinAlgError(
            "αI + βΦᵀΦ is too near singular to invert directly, since the features are "
            "collinear and the prior is weak: raise the prior precision, or use truepost.fit."
        )
    return linalg.cholesky(precision, lower=True), True


def _rows(features: ArrayLike, y: ArrayLike) -> tuple[_Array, _Array]:
    phi, y = _matrix("features", features), _finite("y", y)
    if y.shape != (len(phi),):  # A column would broadcast against Φμ, into an N-by-N misfit.
        raise ValueError(f"y needs shape ({len(phi)},), a value for each row, not {y.shape}.")
    return phi, y


def _matrix(name: str, values: ArrayLike) -> _Array:
    phi = _finite(name, values)
    if phi.ndim != 2 or phi.shape[1] == 0:
        raise ValueError(f"{name} needs shape (rows, weights), not {phi.shape}.")
    return phi


def _finite(name: str, values: ArrayLike) -> _Array:
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must be an array of real numbers, not of dtype {array.dtype}.")
    if np.ma.is_masked(values) or not np.isfinite(array).all():
        raise ValueError(f"{name} has missing or infinite values.")
    return array.astype(float)


def _precision(name: str, value: float, may_be_zero: bool = False) -> float:
    if not isinstance(value, Real) or not 0 <= value < np.inf or (value == 0 and not may_be_zero):
        least = "0 or more" if may_be_zero else "above 0"
        raise ValueError(f"{name} must be one finite number, {least}, not {value!r}.")
    return float(value)
