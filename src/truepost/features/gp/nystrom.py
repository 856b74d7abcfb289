"""Nyström features φ(x) = L⁻¹k(Z, x), where Z are centres and LLᵀ = k(Z, Z).

φ(x)ᵀφ(z) equals k(x, z) where x or z is a centre. Elsewhere 1 − |φ(x)|² is the share of the prior
variance at x that the centres cannot express: 0 at a centre, and 1 far from them all.
"""

from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from truepost.arrays import Array, blocks
from truepost.features.gp.stationary import Kernel

# Added to the diagonal of k(Z, Z). It keeps |φ|² below 1 through rounding, whatever the centres.
JITTER = 1e-10
# A centre that adds less than this would give a column of mostly rounding error.
SMALLEST_PIVOT = 1e-8

_BATCH = 200
_WIDEST_ROOT, _MOST_ROOT_VALUES = 2000, 50_000_000
_NEARLY_LARGEST = 0.5


class Nystrom:
    """The features φ of one kernel and its centres. Each method takes points as the rows of x."""

    def __init__(self, kernel: Kernel, centres: Array) -> None:
        gram = kernel(centres, centres)
        gram[np.diag_indices(len(centres))] += JITTER
        self.kernel, self.centres = kernel, centres
        self._factor = linalg.cholesky(gram.T, lower=True, overwrite_a=True)

    def __call__(self, x: Array) -> Array:
        features = np.empty((len(x), len(self.centres)))
        for part in blocks(len(x), len(self.centres)):
            features[part] = _solve(self._factor, self.kernel(x[part], self.centres))
        return features

    def slopes(self, x: Array, directions: Array) -> Array:
        """Differentiate φ at each point, in that point's own direction."""
        parts = blocks(len(x), self.centres.size)
        slopes = (self.kernel.slopes(x[part], self.centres, directions[part]) for part in parts)
        return np.vstack([_solve(self._factor, each) for each in slopes])

    def unexpressed_root(self, x: Array) -> Array:
        """Find a square root of k(x, x) − φφᵀ, the covariance that the features leave out.

        Of very many points that are far apart, it may hold only a part.
        """
        most = min(_MOST_ROOT_VALUES // len(x), _WIDEST_ROOT)
        return _pivoted(self.kernel, x, self(x), most, 0)[1]


def choose_centres(kernel: Kernel, x: Array, most: int, tolerance: float) -> NDArray[np.intp]:
    """Choose `most` rows of x as centres, or fewer if 1 − |φ|² is within `tolerance` on all."""
    return _pivoted(kernel, x, x[:, :0], most, tolerance)[0]


def _pivoted(
    kernel: Kernel, x: Array, known: Array, most: int, tolerance: float
) -> tuple[NDArray[np.intp], Array]:
    """Go on with a Cholesky factorisation of k(x, x) from its `known` columns.

    It takes next the row that is worst expressed or, to work in matrix products, a batch of rows
    that are nearly the worst. It gives the rows that it took, and the new columns.
    """
    most, tolerance, start = min(most, len(x)), max(tolerance, SMALLEST_PIVOT), known.shape[1]
    features, left = np.empty((len(x), start + most), order="F"), 1 - np.square(known).sum(axis=1)
    features[:, :start] = known
    chosen: list[int] = []
    while len(chosen) < most and (not start + len(chosen) or left.max() > tolerance):
        done, threshold = features[:, : start + len(chosen)], _NEARLY_LARGEST * left.max()
        batch = np.flatnonzero(left > threshold)[:_BATCH]
        remainder = kernel(x[batch], x[batch]) - done[batch] @ done[batch].T
        taken = batch[_pivots(remainder, threshold)][: most - len(chosen)]
        cross = kernel(x, x[taken]) - done @ done[taken].T
        new = _solve(linalg.cholesky(cross[taken], lower=True), cross)
        features[:, done.shape[1] : done.shape[1] + len(taken)] = new
        left -= np.square(new).sum(axis=1)
        chosen.extend(taken)
    return np.array(chosen, dtype=np.intp), features[:, start : start + len(chosen)]


def _pivots(matrix: Array, threshold: float) -> NDArray[np.intp]:
    """List the pivots above `threshold` in order. A tie goes to the earlier row, not to chance."""
    tilt = 1 + 1e-3 * np.linspace(1, 0, len(matrix))
    _, order, rank, _ = cast(Any, linalg.lapack).dpstrf(matrix * np.outer(tilt, tilt), threshold)
    return order[:rank] - 1


def _solve(factor: Array, rows: Array) -> Array:
    """Multiply each row by L⁻¹, where L is the `factor`."""
    return linalg.solve_triangular(factor, rows.T, lower=True, check_finite=False).T
