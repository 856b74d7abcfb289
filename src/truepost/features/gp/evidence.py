"""The evidence of a Gaussian process, with its gradient and curvature in the log scales.

With the weights integrated out, one response is y ~ N(0, V), or that plus a flat intercept:

    V = τ² (K₁ + K₂ + … + XXᵀ) + σ² W⁻¹

Each K is a kernel term, X holds the other columns and W the row weights. Write P for V⁻¹ with the
intercept projected out, a = Py, and Vᵢ for the derivative of V in the i-th log scale. The gradient
is ½ (aᵀVᵢa − tr PVᵢ). In place of the negative Hessian stands the "average information"
½ (Vᵢa)ᵀP(Vⱼa) of Gilmour, Thompson and Cullis (1995), which is never indefinite and nearly free.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, cast

import numpy as np
from scipy import linalg

from truepost.arrays import Array
from truepost.features.gp.stationary import Kernel

# Added to the kernels' diagonal, so that data without noise can still be factorised.
NUGGET = 1e-9


@dataclass(frozen=True, eq=False)
class Sample:
    """Rows of each kernel's `inputs`, of X (`linear`), of the responses and of their weights."""

    inputs: tuple[Array, ...]
    linear: Array
    responses: Array
    weights: Array
    flat_intercept: bool

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, rows: Any) -> "Sample":
        return replace(
            self,
            inputs=tuple(x[rows] for x in self.inputs),
            linear=self.linear[rows],
            responses=self.responses[rows],
            weights=self.weights[rows],
        )


@dataclass(frozen=True, eq=False)
class Scales:
    """The kernels, and each response's τ and σ."""

    kernels: tuple[Kernel, ...]
    prior_sd: Array
    noise_sd: Array

    @property
    def logs(self) -> Array:
        """Every log ℓ, then every log τ, then every log σ."""
        lengths = [kernel.length_scales for kernel in self.kernels]
        return np.log(np.concatenate([*lengths, self.prior_sd, self.noise_sd]))

    def at(self, logs: Array) -> "Scales":
        ends = np.cumsum([len(kernel.length_scales) for kernel in self.kernels])
        *lengths, rest = np.split(np.exp(logs), ends)
        kernels = (Kernel(old.name, new) for old, new in zip(self.kernels, lengths, strict=True))
        return Scales(tuple(kernels), *np.split(rest, 2))


@dataclass(frozen=True, eq=False)
class Quadratic:
    """A log density at one point, with its gradient and what stands for its negative Hessian."""

    value: float
    gradient: Array
    curvature: Array


def log_evidence(sample: Sample, scales: Scales) -> Quadratic:
    """Summed over the responses, with derivatives in the order of `scales.logs`."""
    pairs = list(zip(scales.kernels, sample.inputs, strict=True))
    matrices, slopes = zip(*(kernel.with_slopes(x) for kernel, x in pairs), strict=True)
    scaled = [x / kernel.length_scales for kernel, x in pairs]
    gram = reduce(np.add, matrices)

    size, outputs = len(scales.logs), sample.responses.shape[1]
    shared = size - 2 * outputs
    value, gradient, curvature = 0.0, np.zeros(size), np.zeros((size, size))
    for k, y in enumerate(sample.responses.T):
        one = _one_response(sample, y, gram, slopes, scaled, scales.prior_sd[k], scales.noise_sd[k])
        own = np.array([*range(shared), shared + k, shared + outputs + k])
        value += one.value
        gradient[own] += one.gradient
        curvature[np.ix_(own, own)] += one.curvature
    return Quadratic(value, gradient, curvature)


def _one_response(
    sample: Sample,
    y: Array,
    gram: Array,
    slopes: Sequence[Array],
    scaled: Sequence[Array],
    prior_sd: float,
    noise_sd: float,
) -> Quadratic:
    noise = noise_sd**2 / sample.weights
    precision = _Precision(sample, gram, prior_sd, noise)
    white = precision.whiten(y[:, None])
    a, p = precision.finish(white)[:, 0], precision.dense()
    freedom = len(sample) - sample.flat_intercept

    moved, traces = [], []  # Vᵢa and tr PVᵢ
    for slope, u in zip(slopes, scaled, strict=True):
        moved.append(prior_sd**2 * _times_squared_gaps(slope, u, a))
        traces.append(prior_sd**2 * _times_squared_gaps(p * slope, u, np.ones_like(a)).sum(axis=0))
    # The derivatives in log τ and log σ add up to 2V, with Va = y and tr PV = `freedom`.
    noise_trace = np.diag(p) @ noise
    moved += [2 * (y - noise * a), 2 * noise * a]
    traces.append(2 * np.array([freedom - noise_trace, noise_trace]))

    moved = precision.whiten(np.column_stack(moved))
    return Quadratic(
        -0.5 * float(np.sum(white**2) + precision.log_determinant + freedom * np.log(2 * np.pi)),
        0.5 * (white[:, 0] @ moved - np.concatenate(traces)),
        0.5 * moved.T @ moved,
    )


def _times_squared_gaps(matrix: Array, u: Array, a: Array) -> Array:
    """Σₘ matrix[n, m] (u[n, j] − u[m, j])² a[m] for each n and j, by expanding the square."""
    first, second = np.split(matrix @ (np.hstack([u, u**2]) * a[:, None]), 2, axis=1)
    return u**2 * (matrix @ a)[:, None] - 2 * u * first + second


class _Precision:
    """P = BᵀB. X is kept out of the Cholesky factor, where a large column would swamp the rest.

    With LLᵀ = V less its X part, Bv is the residual of [L⁻¹v; 0] regressed on [L⁻¹X; I/τ]: a ridge
    regression, in which a flat intercept is one more column, with no penalty.
    """

    def __init__(self, sample: Sample, gram: Array, prior_sd: float, noise: Array) -> None:
        rows, flat, width = len(sample), int(sample.flat_intercept), sample.linear.shape[1]
        covariance = prior_sd**2 * gram
        covariance[np.diag_indices(rows)] += noise + prior_sd**2 * NUGGET
        # The transpose is the same matrix, in the order that LAPACK can overwrite.
        self._root = linalg.cholesky(covariance.T, lower=True, overwrite_a=True, check_finite=False)
        columns = self._solve(np.hstack([np.ones((rows, flat)), prior_sd * sample.linear]))
        self._q, r = np.linalg.qr(np.vstack([columns, np.eye(width, flat + width, flat)]))
        diagonal = np.append(np.diag(self._root), np.diag(r))
        self.log_determinant = 2 * np.log(np.abs(diagonal)).sum()

    def whiten(self, columns: Array) -> Array:
        """B times `columns`."""
        padded = np.pad(self._solve(columns), ((0, len(self._q) - len(columns)), (0, 0)))
        return padded - self._q @ (self._q.T @ padded)

    def finish(self, whitened: Array) -> Array:
        """Pv, from Bv."""
        return self._solve(whitened[: len(self._root)], "T")

    def dense(self) -> Array:
        lower, _ = cast(Any, linalg.lapack).dpotri(self._root, lower=True)
        inverse = lower.T + lower
        np.fill_diagonal(inverse, np.diag(lower))
        explained = self.finish(self._q)
        inverse -= explained @ explained.T
        return inverse

    def _solve(self, columns: Array, trans: Any = "N") -> Array:
        return linalg.solve_triangular(self._root, columns, trans, lower=True, check_finite=False)
