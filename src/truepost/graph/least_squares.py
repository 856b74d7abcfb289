"""The Gaussian with the density exp(−½‖Ax + b‖²), for many A and b: its mean, root and integral.

Given θ, every model here is such a problem, with a row for each observation and for each prior.
The rows may differ in size by any factor.

As a hierarchy's sd goes to 0, its rows outweigh the data's by 1e20. Householder QR stays accurate
row by row if the rows are sorted and the columns pivoted (Cox and Higham, 1998). That is slow for a
large matrix, so two quicker methods are tried first, and each is kept only if it proves safe.
"""

# SciPy makes its LAPACK and BLAS functions at import, where pyright cannot see them.
# pyright: reportAttributeAccessIssue=false

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack

from truepost.arrays import Array

# Up to this many columns, pivoted QR is as quick as any other method.
_WIDE = 48
# Cholesky's method squares the condition number. This leaves it at least seven digits.
_LEAST_RECIPROCAL_CONDITION = 3e-5
# A hierarchy or a random walk has a smaller share of nonzero entries than this.
_SPARSE = 0.03
# Pivoting would keep each row of R below its diagonal entry. Errors grow as this ratio does.
_MOST_GROWTH = 1e3
# An exact scaling that makes b too small ever to be chosen as a pivot.
_SHRINK = 2.0**-400

type _Factorisation = tuple[Array, np.ndarray, Array, float]


class Solved(NamedTuple):
    """‖Ax + b‖² = ‖R·x[order] + c‖² + squares. Each array has a leading axis of K problems.

    R is the upper triangle of `triangle`, and what lies below it means nothing.
    """

    triangle: Array
    order: np.ndarray
    offset: Array
    squares: Array

    @property
    def log_det(self) -> Array:
        return np.log(np.abs(np.diagonal(self.triangle, 0, 1, 2))).sum(axis=1)

    def gaussians(self) -> Array:
        """Give (K, M, M + 1) maps from [η, 1] to x: a root of the covariance beside the mean."""
        roots = np.full(self.triangle.shape, np.nan)
        for k, triangle in enumerate(np.triu(self.triangle) if self.triangle.size else ()):
            inverse, singular = lapack.dtrtri(triangle.T, lower=True, overwrite_c=True)
            if not singular:
                roots[k, self.order[k]] = inverse.T
        return np.concatenate([roots, -roots @ self.offset[..., None]], axis=-1)


def solve(problems: Array) -> Solved:
    """Solve (K, rows, M + 1) problems, each with b last. A singular one gets NaN squares."""
    _, rows, width = problems.shape
    if width <= _WIDE or rows < width or not len(problems):
        return Solved(*_pivoted(problems))
    each = [
        _cholesky(problem) or _presorted(problem) or [part[0] for part in _pivoted(problem[None])]
        for problem in problems
    ]
    return Solved(*map(np.array, zip(*each, strict=True)))


def _pivoted(problems: Array) -> tuple[Array, np.ndarray, Array, Array]:
    """Solve by Householder QR, with the heaviest rows first and the columns pivoted."""
    count, rows, width = problems.shape
    factors, order = np.zeros((count, width, width)), np.tile(np.arange(width), (count, 1))
    if width == 1 or not rows:
        factors[:, -1, -1] = np.linalg.norm(problems[..., -1], axis=1)
    else:
        problems = problems[np.arange(count)[:, None], _heaviest_first(problems, axis=-1)]
        problems[..., -1] *= _SHRINK
        for k, problem in enumerate(problems):
            packed, pivots, *_ = lapack.dgeqp3(problem, lwork=40 * width)
            factors[k, :rows], order[k] = packed[:width], pivots - 1
        factors[..., -1] /= _SHRINK
    singular = order[:, -1] != width - 1
    order[singular] = np.arange(width)
    with np.errstate(over="ignore"):
        squares = np.where(singular, np.nan, factors[:, -1, -1] ** 2)
    return factors[:, :-1, :-1], order[:, :-1], factors[:, :-1, -1], squares


def _presorted(problem: Array) -> _Factorisation | None:
    """Solve by QR with the columns sorted once, unless pivoting would have made a difference."""
    order, width = _heaviest_first(problem, axis=0), problem.shape[1]
    columns = problem[_heaviest_first(problem, axis=-1)].T[np.append(order, width - 1)]
    factor = np.triu(lapack.dgeqrt(min(32, width), columns.T, overwrite_a=True)[0][:width])
    triangle = factor[:-1, :-1]
    if (np.abs(triangle).max(axis=1) >= _MOST_GROWTH * np.abs(np.diag(triangle))).any():
        return None
    return triangle, order, factor[:-1, -1], factor[-1, -1] ** 2


def _cholesky(problem: Array) -> _Factorisation | None:
    """Solve by the normal equations, unless A is too ill-conditioned."""
    places = np.flatnonzero(problem != 0)
    if len(places) < _SPARSE * problem.size:
        table = problem.ravel()[places], np.divmod(places, problem.shape[1])
        rows = sparse.csr_array(table, shape=problem.shape)
        products = rows.T @ rows
        gram = products[:-1, :-1].toarray(order="F")
    else:
        rows, gram = problem, np.asfortranarray(blas.dsyrk(1.0, problem.T, lower=True)[:-1, :-1])
    norms = np.sqrt(np.diag(gram))
    lower, failed = lapack.dpotrf(gram, lower=True, overwrite_a=True)
    # A pivot is what cancellation leaves of a column's norm, so it gives an early warning.
    if failed or not (np.diag(lower) > _LEAST_RECIPROCAL_CONDITION * norms).all():
        return None
    if lapack.dtrcon(lower / norms[:, None], norm="I", uplo="L")[0] < _LEAST_RECIPROCAL_CONDITION:
        return None
    best = np.append(np.zeros(len(norms)), 1.0)
    for _ in range(2):  # The second step refines the first.
        best[:-1] -= lapack.dpotrs(lower, ((rows @ best) @ rows)[:-1], lower=True)[0]
    return lower.T, np.arange(len(norms)), -best[:-1] @ lower, np.square(rows @ best).sum()


def _heaviest_first(problems: Array, axis: int) -> np.ndarray:
    """Order A's rows (axis −1) or columns (axis 0) by their largest entries."""
    matrix = problems[..., :-1]
    largest = np.maximum(matrix.max(axis=axis), -matrix.min(axis=axis))
    return np.argsort(-largest, axis=-1, kind="stable")
