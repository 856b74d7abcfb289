"""The evidence of the whole model, with its gradient and curvature in the hyperparameters.

With all the weights integrated out, one response is y ~ N(0, V), or that plus a flat intercept:

    V = s₁²G₁ + s₂²G₂ + … + R + λ²XXᵀ        Rᵢᵢ = known variance + exp(2ψᵢᵀγ) / row weight

Each G is a variance component with its own sd s: a kernel term, an rbf term, or one effect of a
grouping. Ψ holds the columns that the noise depends on, and X the ordinary columns, whose prior sd
λ is fixed. Under an ar term, the noise of two rows of a series has the correlation
exp(−gap / memory).

Write P for V⁻¹ with the intercept projected out, a = Py, and Vᵢ for the derivative of
V in the i-th hyperparameter. The gradient is ½ (aᵀVᵢa − tr PVᵢ). In place of the negative Hessian
stands the "average information" ½ (Vᵢa)ᵀP(Vⱼa) of Gilmour, Thompson and Cullis (1995), which is
never indefinite and nearly free.
"""

import itertools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse

from truepost.arrays import Array, Matrix
from truepost.features.gp.stationary import Kernel

# The share that is added to each G's diagonal, so that data without noise can still be factorised.
NUGGET = 1e-9


@dataclass(frozen=True, eq=False)
class RandomColumns:
    """Columns whose weights share one sd. Rows with different `codes` have independent weights.

    An effect of a grouping is one column, and an rbf term is many columns with a single code.
    """

    columns: Array
    codes: NDArray[np.intp]

    def __getitem__(self, rows: Any) -> "RandomColumns":
        return RandomColumns(self.columns[rows], self.codes[rows])

    def covariance(self) -> Array:
        """Form the matrix G, which is the covariance among the rows if the sd is 1."""
        return (self.columns @ self.columns.T) * (self.codes[:, None] == self.codes)


@dataclass(frozen=True, eq=False)
class SearchRows:
    """The rows that the evidence is taken of, with what each part of the model reads from them."""

    inputs: tuple[Array, ...]  # of each kernel term
    levels: tuple[Array, ...]  # of each kernel term: one column of codes under `by`, or else none
    smooths: tuple[RandomColumns, ...]  # the other terms with an sd of their own
    group_effects: tuple[RandomColumns, ...]
    linear: Array  # X
    noise_columns: Array  # Ψ, whose first column is 1 by the time of the search
    known_variances: Array  # a column for each response
    responses: Array
    weights: Array
    flat_intercept: bool
    series: Array | None = None  # under ar, the time in usual gaps and the code of the series

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, rows: Any) -> "SearchRows":
        return replace(
            self,
            inputs=tuple(x[rows] for x in self.inputs),
            levels=tuple(codes[rows] for codes in self.levels),
            smooths=tuple(each[rows] for each in self.smooths),
            group_effects=tuple(each[rows] for each in self.group_effects),
            linear=self.linear[rows],
            noise_columns=self.noise_columns[rows],
            known_variances=self.known_variances[rows],
            responses=self.responses[rows],
            weights=self.weights[rows],
            series=None if self.series is None else self.series[rows],
        )

    @property
    def points(self) -> list[Array]:
        """What each term's kernel reads, which is its inputs and then any level."""
        return [np.hstack(pair) for pair in zip(self.inputs, self.levels, strict=True)]

    def learned_variances(self, gamma: Array) -> Array:
        """Find the part of the noise variance that γ sets, for each row and each response."""
        return np.exp(2 * np.clip(self.noise_columns @ gamma.T, -100, 100)) / self.weights[:, None]

    def noise_variances(self, gamma: Array) -> Array:
        return self.known_variances + self.learned_variances(gamma)

    def noise_covariance(self, at: "Hyperparameters", response: int) -> Matrix:
        """Form the matrix R of one response."""
        variances = self.noise_variances(at.gamma)[:, response]
        if self.series is None:
            return sparse.diags_array(variances)
        correlation = Kernel("matern12", np.exp(at.log_memory[response]))
        return np.sqrt(np.outer(variances, variances)) * correlation(self.series, self.series)


@dataclass(frozen=True, eq=False)
class Hyperparameters:
    """The kernels, which the responses share, and a row of each array for each response."""

    kernels: tuple[Kernel, ...]
    log_sds: Array  # log s of each kernel, then each other smooth, then each group effect
    gamma: Array
    log_memory: Array  # one column under ar, and otherwise none
    linear_sd: Array  # λ, which the search leaves alone

    @property
    def vector(self) -> Array:
        """List every log length scale, and then the values of one response after another."""
        lengths = [np.log(kernel.length_scales) for kernel in self.kernels]
        return np.concatenate([*lengths, *np.hstack([self.log_sds, self.gamma, self.log_memory])])

    def moved_to(self, vector: Array) -> "Hyperparameters":
        """Make a copy that has this `vector`."""
        *logs, rest = np.split(vector, np.cumsum([len(k.length_scales) for k in self.kernels]))
        kernels = (Kernel(k.name, np.exp(new)) for k, new in zip(self.kernels, logs, strict=True))
        ends = np.cumsum([self.log_sds.shape[1], self.gamma.shape[1]])
        log_sds, gamma, log_memory = np.hsplit(rest.reshape(len(self.gamma), -1), ends)
        return Hyperparameters(tuple(kernels), log_sds, gamma, log_memory, self.linear_sd)


@dataclass(frozen=True, eq=False)
class Quadratic:
    """A log density at one point, with its gradient and what stands for its negative Hessian."""

    value: float
    gradient: Array
    curvature: Array


def log_evidence(rows: SearchRows, at: Hyperparameters) -> Quadratic:
    """Sum the log evidence over the responses, with derivatives in the order of `at.vector`."""
    pairs = zip(at.kernels, rows.points, strict=True)
    grams, slopes = zip(*(kernel.with_slopes(x) for kernel, x in pairs), strict=True)
    size, shared = len(at.vector), sum(x.shape[1] for x in rows.inputs)
    value, gradient, curvature = 0.0, np.zeros(size), np.zeros((size, size))
    for response, own in enumerate(np.arange(shared, size).reshape(len(at.gamma), -1)):
        one = _one_response(rows, at, response, grams, slopes)
        places = np.append(np.arange(shared), own)
        value += one.value
        gradient[places] += one.gradient
        curvature[np.ix_(places, places)] += one.curvature
    return Quadratic(value, gradient, curvature)


def partial_residuals(rows: SearchRows, at: Hyperparameters, response: int) -> Array:
    """Find what the rest of the fitted model leaves of a response, for each variance component.

    Each column is the posterior mean of that component, s²Ga, plus that of the noise.
    """
    grams = [kernel(x, x) for kernel, x in zip(at.kernels, rows.points, strict=True)]
    precision = _Precision(rows, at, response, grams)
    a = precision.finish(precision.whiten(rows.responses[:, [response]]))
    fitted = [variance * g @ a for variance, g in _components(rows, at, response, grams)]
    return np.hstack(fitted) + rows.noise_covariance(at, response) @ a


def _components(
    rows: SearchRows, at: Hyperparameters, response: int, grams: Sequence[Array]
) -> Iterator[tuple[float, Array]]:
    """Make each s² and G. They come one at a time, since a grouping can have many effects."""
    others = (each.covariance() for each in (*rows.smooths, *rows.group_effects))
    return zip(np.exp(2 * at.log_sds[response]), itertools.chain(grams, others), strict=True)


def _one_response(
    rows: SearchRows,
    at: Hyperparameters,
    response: int,
    grams: Sequence[Array],
    slopes: Sequence[Array],
) -> Quadratic:
    """Give one response's log evidence, with its derivatives in its own hyperparameters."""
    precision = _Precision(rows, at, response, grams)
    white = precision.whiten(rows.responses[:, [response]])
    a, p = precision.finish(white)[:, 0], precision.dense()

    moved, traces = [], []  # Vᵢa and tr PVᵢ
    variances = np.exp(2 * at.log_sds[response])
    for kernel, x, slope, variance in zip(at.kernels, rows.inputs, slopes, variances, strict=False):
        u = x / kernel.length_scales
        moved.append(variance * _times_squared_gaps(slope, u, a))
        traces.append(variance * _times_squared_gaps(p * slope, u, np.ones_like(a)).sum(axis=0))
    for variance, g in _components(rows, at, response, grams):
        nugget = NUGGET * np.diag(g)
        moved.append(2 * variance * (g @ a + nugget * a))
        traces.append(2 * variance * (np.vdot(p, g) + np.diag(p) @ nugget))
    noise = rows.noise_covariance(at, response)
    learned_share = rows.learned_variances(at.gamma)[:, response] / noise.diagonal()
    growth = learned_share[:, None] * rows.noise_columns  # of each row's log sd, with each γ
    moved.append(growth * (noise @ a)[:, None] + noise @ (growth * a[:, None]))
    traces.append(2 * (noise * p).sum(axis=1) @ growth)
    if rows.series is not None:
        times = rows.series[:, 0] / np.exp(at.log_memory[response])
        slope = noise * np.abs(times[:, None] - times)
        moved.append(slope @ a)
        traces.append(np.vdot(p, slope))

    moved, freedom = precision.whiten(np.column_stack(moved)), len(rows) - rows.flat_intercept
    return Quadratic(
        -0.5 * float(np.sum(white**2) + precision.log_determinant + freedom * np.log(2 * np.pi)),
        0.5 * (white[:, 0] @ moved - np.hstack(traces)),
        0.5 * moved.T @ moved,
    )


def _times_squared_gaps(matrix: Array, u: Array, a: Array) -> Array:
    """Find Σₘ matrix[n, m] (u[n, j] − u[m, j])² a[m] for each n and j, by expanding the square."""
    powers = np.column_stack([np.ones_like(a), u, u**2])
    zeroth, first, second = np.hsplit(matrix @ (powers * a[:, None]), [1, 1 + u.shape[1]])
    return u**2 * zeroth - 2 * u * first + second


class _Precision:
    """The matrix P of one response, held as BᵀB.

    X is kept out of the Cholesky factor, where a large column would swamp the rest. With LLᵀ = V
    less its X part, Bv is the residual of [L⁻¹v; 0] regressed on [L⁻¹λX; I]: a ridge regression,
    in which a flat intercept is one more column, with no penalty.
    """

    def __init__(
        self, rows: SearchRows, at: Hyperparameters, response: int, grams: Sequence[Array]
    ) -> None:
        parts = (variance * g for variance, g in _components(rows, at, response, grams))
        covariance = reduce(operator.iadd, parts)
        np.fill_diagonal(covariance, (1 + NUGGET) * np.diag(covariance))
        covariance = rows.noise_covariance(at, response) + covariance
        linear, flat = at.linear_sd[response] * rows.linear, int(rows.flat_intercept)
        width = linear.shape[1]
        # The transpose is the same matrix, in the order that LAPACK can overwrite.
        self._root = linalg.cholesky(covariance.T, lower=True, overwrite_a=True, check_finite=False)
        columns = self._solve(np.hstack([np.ones((len(rows), flat)), linear]))
        self._q, r = np.linalg.qr(np.vstack([columns, np.eye(width, flat + width, flat)]))
        diagonal = np.append(np.diag(self._root), np.diag(r))
        self.log_determinant = 2 * np.log(np.abs(diagonal)).sum()

    def whiten(self, columns: Array) -> Array:
        """Multiply `columns` by B."""
        padded = np.pad(self._solve(columns), ((0, len(self._q) - len(columns)), (0, 0)))
        return padded - self._q @ (self._q.T @ padded)

    def finish(self, whitened: Array) -> Array:
        """Turn Bv, which `whiten` gives, into Pv."""
        return self._solve(whitened[: len(self._root)], "T")

    def dense(self) -> Array:
        """Form P itself."""
        lower, _ = cast(Any, linalg.lapack).dpotri(self._root, lower=True)
        inverse = np.add(lower.T, lower, order="C")
        np.fill_diagonal(inverse, np.diag(lower))
        explained = self.finish(self._q)
        inverse -= explained @ explained.T
        return inverse

    def _solve(self, columns: Array, trans: Any = "N") -> Array:
        return linalg.solve_triangular(self._root, columns, trans, lower=True, check_finite=False)
