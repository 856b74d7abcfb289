"""The evidence of the whole model, with its gradient and curvature in the hyperparameters.

With all the weights integrated out, one response is y ~ N(0, V), or that plus a flat intercept:

    V = s₁²G₁ + s₂²G₂ + … + R + λ²XXᵀ        Rᵢᵢ = known variance + exp(2ψᵢᵀγ) / row weight

Each G is a variance component with its own sd s: a gp term, an rbf term, or one effect of a
grouping. Ψ holds the columns that the noise depends on, and X the ordinary columns, whose prior sd
λ is fixed. Under an ar term, the noise of two rows of a series has the correlation
exp(−gap / memory).

Write P for V⁻¹ with the intercept projected out, a = Py, and Vᵢ for the derivative of
V in the i-th hyperparameter. The gradient is ½ (aᵀVᵢa − tr PVᵢ). In place of the negative Hessian
stands the "average information" ½ (Vᵢa)ᵀP(Vⱼa) of Gilmour, Thompson and Cullis (1995), which is
never indefinite and nearly free.
"""

import operator
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple, cast

import numpy as np
from scipy import linalg, sparse

from truepost.arrays import Array, Matrix
from truepost.features.gp.stationary import Kernel

# The share that is added to each G's diagonal, so that data without noise can still be factorised.
NUGGET = 1e-9


class SearchRows(NamedTuple):
    """What each part of the model reads from the rows that the evidence is taken of.

    Each variance component is an array of its inputs or columns, and then a column of codes. Rows
    with different codes, which stand for levels or groups, are independent in that component.
    """

    curves: list[Array]  # of each gp term
    smooths: list[Array]  # of the other terms with an sd of their own
    effects: list[Array]  # of each effect of each grouping
    series: list[Array]  # under ar, one array: the time in usual gaps, and the series' code
    flat: Array  # a column of ones if the intercept has a flat prior, and otherwise none
    linear: Array  # X
    noise_columns: Array  # Ψ
    known_variances: Array  # a column for each response
    responses: Array
    weights: Array

    def take(self, rows: Any) -> "SearchRows":
        """Keep these rows of every array."""
        cut = ([x[rows] for x in each] if isinstance(each, list) else each[rows] for each in self)
        return SearchRows._make(cut)

    def split(self, scales: Array) -> list[Array]:
        """Part `Hyperparameters.scales`, or a row of it, into log s, γ and any log memory."""
        components = len(self.curves) + len(self.smooths) + len(self.effects)
        return np.split(scales, [components, components + self.noise_columns.shape[1]], axis=-1)

    def learned_variances(self, scales: Array) -> Array:
        """Find the part of the noise variance that γ sets, for each row and each response."""
        log_sds = self.noise_columns @ self.split(scales)[1].T
        return np.exp(2 * np.clip(log_sds, -100, 100)) / self.weights[:, None]


class Hyperparameters(NamedTuple):
    """The kernels, which the responses share, and a row of `scales` and a λ for each response."""

    kernels: list[Kernel]
    scales: Array  # log s of each curve, smooth and effect, then γ, then any log memory
    linear_sd: Array

    def moved_by(self, step: Array) -> "Hyperparameters":
        """Take a step in every log length scale, and then in one row of `scales` after another."""
        *logs, rest = np.split(step, np.cumsum([len(k.length_scales) for k in self.kernels]))
        pairs = zip(self.kernels, logs, strict=True)
        kernels = [Kernel(k.name, k.length_scales * np.exp(own)) for k, own in pairs]
        return self._replace(kernels=kernels, scales=self.scales + rest.reshape(self.scales.shape))


class Quadratic(NamedTuple):
    """A log density at one point, with its gradient and what stands for its negative Hessian."""

    value: float
    gradient: Array
    curvature: Array


def log_evidence(rows: SearchRows, at: Hyperparameters) -> Quadratic:
    """Sum the log evidence over the responses, with derivatives in the order of a step."""
    grams, slopes = zip(*map(Kernel.with_slopes, at.kernels, rows.curves), strict=True)
    shared = sum(len(kernel.length_scales) for kernel in at.kernels)
    size = shared + at.scales.size
    value, gradient, curvature = 0.0, np.zeros(size), np.zeros((size, size))
    for response, own in enumerate(np.arange(shared, size).reshape(at.scales.shape)):
        one = Marginal(rows, at, response, grams).log_density(slopes)
        places = np.append(np.arange(shared), own)
        value += one.value
        gradient[places] += one.gradient
        curvature[np.ix_(places, places)] += one.curvature
    return Quadratic(value, gradient, curvature)


class Marginal:
    """The distribution of one response, given each gp term's G in `grams`. It holds P as BᵀB.

    X is kept out of the Cholesky factor, where a large column would swamp the rest. With LLᵀ = V
    less its X part, Bv is the residual of [L⁻¹v; 0] regressed on [L⁻¹λX; I]: a ridge regression,
    in which a flat intercept is one more column, with no penalty.
    """

    def __init__(
        self, rows: SearchRows, at: Hyperparameters, response: int, grams: Sequence[Array]
    ) -> None:
        self._rows, self._kernels, self._grams = rows, at.kernels, grams
        log_sds, _, log_memory = rows.split(at.scales[response])
        self._variances, self._memory = np.exp(2 * log_sds), np.exp(log_memory)
        self._learned = rows.learned_variances(at.scales)[:, response]
        variances = self._learned + rows.known_variances[:, response]
        self.noise: Matrix = sparse.diags_array(variances)
        for points in rows.series:
            correlation = Kernel("matern12", self._memory)(points, points)
            self.noise = np.sqrt(np.outer(variances, variances)) * correlation

        covariance = reduce(operator.iadd, (variance * g for variance, g in self._components()))
        np.fill_diagonal(covariance, (1 + NUGGET) * np.diag(covariance))
        covariance = self.noise + covariance
        # The transpose is the same matrix, in the order that LAPACK can overwrite.
        self._root = linalg.cholesky(covariance.T, lower=True, overwrite_a=True, check_finite=False)
        columns = self._solve(np.hstack([rows.flat, at.linear_sd[response] * rows.linear]))
        penalty = np.eye(columns.shape[1])[rows.flat.shape[1] :]
        self._q, self._r = np.linalg.qr(np.vstack([columns, penalty]))
        self._white = self._whiten(rows.responses[:, [response]])[:, 0]
        self._a = self._finish(self._white)

    def partial_residuals(self) -> Array:
        """Find what the rest of the fitted model leaves of the response, for each component.

        Each column is the posterior mean of that component, s²Ga, plus that of the noise.
        """
        fitted = [variance * g @ self._a for variance, g in self._components()]
        return np.column_stack(fitted) + (self.noise @ self._a)[:, None]

    def log_density(self, slopes: Sequence[Array]) -> Quadratic:
        """Give the log evidence and its derivatives, given each kernel's matrix S in `slopes`."""
        rows, noise, a, p = self._rows, self.noise, self._a, self._precision()
        moved, traces = [], []  # Vᵢa and tr PVᵢ
        for k, slope in enumerate(slopes):
            variance, u = self._variances[k], self._kernels[k].scaled(rows.curves[k])
            moved.append(variance * _times_squared_gaps(slope, u, a))
            traces.append(variance * _times_squared_gaps(p * slope, u, np.ones_like(a)).sum(axis=0))
        for variance, g in self._components():
            nugget = NUGGET * np.diag(g)
            moved.append(2 * variance * (g @ a + nugget * a))
            traces.append(2 * variance * (np.vdot(p, g) + np.diag(p) @ nugget))
        # This is how fast each row's log noise sd grows with each element of γ.
        growth = (self._learned / noise.diagonal())[:, None] * rows.noise_columns
        moved.append(growth * (noise @ a)[:, None] + noise @ (growth * a[:, None]))
        traces.append(2 * (noise * p).sum(axis=1) @ growth)
        for points in rows.series:
            slope = noise * np.abs(points[:, :1] - points[:, 0]) / self._memory
            moved.append(slope @ a)
            traces.append(np.vdot(p, slope))

        white, moved = self._white, self._whiten(np.column_stack(moved))
        log_root = np.log(np.abs(np.append(np.diag(self._root), np.diag(self._r)))).sum()
        value = -log_root - (white @ white + (len(a) - rows.flat.shape[1]) * np.log(2 * np.pi)) / 2
        return Quadratic(value, (white @ moved - np.hstack(traces)) / 2, moved.T @ moved / 2)

    def _components(self) -> Iterator[tuple[float, Array]]:
        """Make each s² and G. They come one at a time, since a grouping can have many effects."""
        yield from zip(self._variances, self._grams, strict=False)
        for k, x in enumerate([*self._rows.smooths, *self._rows.effects], len(self._grams)):
            yield self._variances[k], (x[:, :-1] @ x[:, :-1].T) * (x[:, -1:] == x[:, -1])

    def _whiten(self, columns: Array) -> Array:
        """Multiply `columns` by B."""
        padded = np.pad(self._solve(columns), ((0, len(self._q) - len(columns)), (0, 0)))
        return padded - self._q @ (self._q.T @ padded)

    def _finish(self, whitened: Array) -> Array:
        """Turn Bv, which `_whiten` gives, into Pv."""
        return self._solve(whitened[: len(self._root)], "T")

    def _precision(self) -> Array:
        """Form P itself."""
        lower, _ = cast(Any, linalg.lapack).dpotri(self._root, lower=True)
        inverse = np.add(lower.T, lower, order="C")
        np.fill_diagonal(inverse, np.diag(lower))
        explained = self._finish(self._q)
        inverse -= explained @ explained.T
        return inverse

    def _solve(self, columns: Array, trans: Any = "N") -> Array:
        return linalg.solve_triangular(self._root, columns, trans, lower=True, check_finite=False)


def _times_squared_gaps(matrix: Array, u: Array, a: Array) -> Array:
    """Find Σₘ matrix[n, m] (u[n, j] − u[m, j])² a[m] for each n and j, by expanding the square."""
    powers = np.column_stack([np.ones_like(a), u, u**2])
    zeroth, first, second = np.hsplit(matrix @ (powers * a[:, None]), [1, 1 + u.shape[1]])
    return u**2 * zeroth - 2 * u * first + second
