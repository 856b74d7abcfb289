"""Factorisations that stay accurate when columns differ in size by many orders."""

from typing import Any, NamedTuple, cast

import numpy as np
from scipy import linalg

from truepost.arrays import Array

# The ordinary SVD loses as many digits as the columns' sizes span. Allow it three.
_GRADED = 1e3
# Beyond this many columns, pivoting takes long enough to be worth avoiding.
_WIDE = 300
_LAPACK: Any = linalg.lapack


class Reduced(NamedTuple):
    """The least-squares problem ‖targets − matrix·w‖² + residuals, with as many rows as its rank.

    `dependent` lists the columns that take part in a linear dependence.
    """

    matrix: Array
    targets: Array
    residuals: Array
    dependent: tuple[int, ...]


def reduce_to_rank(matrix: Array, targets: Array, rounding: Array) -> Reduced:
    """Drop the directions that lie within each column's `rounding` error of zero."""
    unit = np.where(rounding > 0, rounding, 1.0)
    if (size := len(unit)) > _WIDE:
        r = np.linalg.qr(np.hstack([matrix, targets]), mode="r")
        inverse, is_singular = _LAPACK.dtrtri(r[:size, :size] / unit)
        # No singular value is smaller than one over the inverse's norm.
        if not is_singular and np.linalg.norm(inverse) < 1:
            return Reduced(r[:size, :size], r[:size, size:], (r[size:, size:] ** 2).sum(axis=0), ())
    q, r, order = cast(Any, linalg.qr(matrix / unit, pivoting=True))
    rank = int((np.abs(np.diag(r)) > 1).sum())
    rotated = q.T @ targets
    # How much of each kept column goes into each dropped one, in rounding errors.
    shares = linalg.solve_triangular(r[:rank, :rank], r[:rank, rank:])
    shares *= np.linalg.norm(r[:rank, :rank], axis=0)[:, None]
    real = np.abs(shares) > 1e-6 * np.abs(shares).max(axis=0, initial=1e6)
    dependent = tuple(sorted([*order[:rank][real.any(axis=1)], *order[rank:]]))
    residuals = np.square(rotated[rank:]).sum(axis=0)
    return Reduced(r[:rank, np.argsort(order)] * unit, rotated[:rank], residuals, dependent)


def svd(matrix: Array, is_latent: np.ndarray | bool = False) -> tuple[Array, Array, Array]:
    """The square U and V, and the d, with matrix = U diag(d) Vᵀ. d has min(rows, columns) values.

    A raw polynomial's small singular values lie far below the rounding error of its largest, yet
    the data determine them. Jacobi's method finds them (Drmač and Veselić, 2008). It is slow,
    and not needed for a column that `is_latent`, whose prior swamps a small one.
    """
    if len(matrix) > (width := matrix.shape[1]):
        q, r = np.linalg.qr(matrix, mode="complete")
        left, values, right = svd(r[:width], is_latent)
        q[:, :width] = q[:, :width] @ left
        return q, values, right
    sizes = np.linalg.norm(matrix, axis=0)
    matter = (sizes > 0) & ~np.asarray(is_latent)
    smallest = min(sizes[matter].min(initial=np.inf), sizes[~matter].max(initial=0) or np.inf)
    if sizes.max(initial=0) > _GRADED * smallest:
        # It takes the transpose. joba=2 is for scaled rows and columns, and jobu=1 the full basis.
        values, right, left, work, _, failed = _LAPACK.dgejsv(
            matrix.T, joba=2, jobu=1, jobv=0, jobr=0, jobt=0, jobp=0
        )
        if failed:
            raise ArithmeticError("The singular value decomposition did not converge.")
        return left, values * (work[0] / work[1]), right
    left, values, right_transposed = np.linalg.svd(matrix)
    return left, values, right_transposed.T
