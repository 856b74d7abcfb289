"""Minimise ‖Ax + b‖² for many matrices whose rows may differ in size by any factor.

As a hierarchy's sd goes to 0, its rows outweigh the data's by 1e20. Householder QR stays accurate
row by row if the rows are sorted and the columns pivoted (Cox and Higham, 1998).
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack

from truepost.arrays import Array

# From this many columns, Cholesky's method is tried first, since it is several times as fast.
_LARGE = 48
# It squares the condition number, and is kept only if that leaves about ten digits.
_LEAST_RECIPROCAL_CONDITION = 3e-5
# A hierarchy or a random walk has a smaller share of nonzero entries than this.
_SPARSE = 0.03
# An exact scaling that makes b too small ever to be chosen as a pivot.
_SHRINK = 2.0**-400


@dataclass(frozen=True, eq=False)
class Solved:
    """‖Ax + b‖² = ‖R·x[order] + c‖² + squares. Each array has a leading axis of K problems."""

    triangle: Array
    order: np.ndarray
    offset: Array
    squares: Array

    @property
    def log_det(self) -> Array:
        return np.log(np.abs(np.diagonal(self.triangle, 0, 1, 2))).sum(axis=1)

    def gaussians(self) -> tuple[Array, Array]:
        """The (K, M) minima, and (K, M, M) square roots of the covariances (AᵀA)⁻¹."""
        roots = np.full_like(self.triangle, np.nan)
        for k, triangle in enumerate(self.triangle if self.triangle.size else ()):
            inverse, singular = lapack.dtrtri(triangle)
            if not singular:
                roots[k, self.order[k]] = inverse
        return -(roots @ self.offset[..., None])[..., 0], roots


def solve(problems: Array) -> Solved:
    """`problems` is (K, rows, M + 1), with b last. A singular one gets NaN squares."""
    count, rows, width = problems.shape
    size = width - 1
    factors, order = np.zeros((count, width, width)), np.tile(np.arange(width), (count, 1))
    if not size or not rows:
        factors[:, -1, -1] = np.linalg.norm(problems[..., -1], axis=1)
        todo = []
    else:
        todo = [k for k in range(count) if size < _LARGE or not _cholesky(problems[k], factors[k])]
    if todo:
        chosen = problems[todo]
        heaviest_first = np.argsort(-np.abs(chosen[..., :-1]).max(axis=2), axis=1, kind="stable")
        chosen = chosen[np.arange(len(todo))[:, None], heaviest_first]
        chosen[..., -1] *= _SHRINK
        for k, problem in zip(todo, chosen, strict=True):
            packed, pivots, *_ = lapack.dgeqp3(problem, lwork=40 * width)
            factors[k, :rows], order[k] = packed[:width], pivots - 1
        factors[todo, :, -1] /= _SHRINK
        factors = np.triu(factors)
    with np.errstate(over="ignore"):
        squares = np.where(order[:, -1] == size, factors[:, -1, -1] ** 2, np.nan)
    order[order[:, -1] != size] = np.arange(width)
    return Solved(factors[:, :-1, :-1], order[:, :-1], factors[:, :-1, -1], squares)


def _cholesky(problem: Array, factor: Array) -> bool:
    """Fill in the triangular factor of [A | b], unless A is too ill-conditioned."""
    nonzero = problem != 0
    if np.count_nonzero(nonzero) < _SPARSE * problem.size:
        starts = np.append(0, np.cumsum(np.count_nonzero(nonzero, axis=1)))
        places = np.flatnonzero(nonzero)
        table = (problem.ravel()[places], places % problem.shape[1], starts)
        rows = sparse.csr_array(table, shape=problem.shape)
        gram = (rows.T @ rows).toarray(order="F")
    else:
        gram = blas.dsyrk(1.0, problem.T)
    norms = np.sqrt(np.diag(gram)[:-1])
    if not (np.isfinite(norms) & (norms > 0)).all():
        return False
    unit, failed = lapack.dpotrf(gram[:-1, :-1] / norms / norms[:, None], overwrite_a=True)
    if failed or lapack.dtrcon(unit)[0] < _LEAST_RECIPROCAL_CONDITION:
        return False
    triangle = unit * norms
    best = np.append(-lapack.dpotrs(triangle, gram[:-1, -1])[0], 1.0)
    residual = problem @ best
    # One step of refinement, and a residual that is summed, not found by subtraction.
    best[:-1] -= lapack.dpotrs(triangle, (residual @ problem)[:-1])[0]
    factor[:-1, :-1], factor[:-1, -1] = triangle, -triangle @ best[:-1]
    factor[-1, -1] = np.linalg.norm(problem @ best)
    return True
