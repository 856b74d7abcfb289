"""Algebra on very many tiny matrices. Their own two axes come first, so NumPy's loops are long."""

import numpy as np

from truepost.arrays import Array


def times(left: Array, right: Array) -> Array:
    """Multiply stacks of matrices, whose rows and columns are the first two axes."""
    total = np.multiply(left[:, 0, None], right[0], order="C")
    for j in range(1, len(right)):
        total += left[:, j, None] * right[j]
    return total


def transposed(matrices: Array) -> Array:
    return matrices.swapaxes(0, 1)


def for_each_level(matrices: Array) -> Array:
    """Arrange (K, q, q) matrices as (q, q, K, 1), which serves any number of levels."""
    return matrices.transpose(1, 2, 0)[..., None]


def inverse_root(matrices: Array) -> tuple[Array, Array]:
    """For each M, an upper triangle C with CCᵀ = (I + M)⁻¹, and log |I + M|. It overwrites M."""
    root, log_det = np.zeros_like(matrices), 0.0
    for j in range(len(matrices)):
        pivot, root[j, j] = 1 + matrices[j, j], 1
        if j + 1 < len(matrices):
            scaled = matrices[j, j + 1 :] / pivot
            matrices[j + 1 :, j + 1 :] -= matrices[j + 1 :, j, None] * scaled
            root[:, j + 1 :] -= root[:, j, None] * scaled
        root[: j + 1, j] /= np.sqrt(pivot)
        log_det = log_det + np.log(pivot)
    return root, np.asarray(log_det)
