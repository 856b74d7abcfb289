"""The Nyström features φ(x) = L⁻¹k(Z, x) of a gp term, where Z are centres and LLᵀ = k(Z, Z).

φ(x)ᵀφ(z) equals k(x, z) where x or z is a centre. Elsewhere 1 − |φ(x)|² is the share of the prior
variance at x that the centres cannot express: 0 at a centre, and 1 far from them all.

An error here is a clause, which the caller completes with the term's name.
"""

from functools import cached_property
from typing import Annotated, Any, ClassVar, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from truepost.arrays import Array, blocks
from truepost.features.gp.stationary import ORDERS, Kernel
from truepost.features.interface import A_COUNT, Count, Finite, Positive, Some, TermBasis
from truepost.features.limits import MAX_INPUTS, MAX_LENGTH_SCALES_APART
from truepost.features.nodes import Node, Placed
from truepost.wording import counted

# Added to the diagonal of k(Z, Z). It keeps |φ|² below 1 through rounding, whatever the centres.
_JITTER = 1e-10
# A centre that adds less than this would give a column of mostly rounding error.
_SMALLEST_PIVOT = 1e-8
_BATCH, _NEARLY_LARGEST = 200, 0.5
_WIDEST_ROOT, _MOST_ROOT_VALUES = 2000, 50_000_000

_Centres = Annotated[Count | Some[float | Some[float]] | None, f"{A_COUNT}, or a list of points"]
_Lengths = Annotated[Positive | Some[Positive] | None, "a positive number, or a list of those"]


class Wish(NamedTuple):
    """What the user fixed for one term. `centres` is the most for each curve, or their points."""

    kernel: str | None
    length_scales: Array | None
    centres: int | Array | None


def gp(
    *inputs: Node,
    centres: _Centres = None,
    kernel: Any = None,
    length_scale: _Lengths = None,
    by: Any = None,
) -> Wish:
    """Check that the settings suit the inputs. The parser makes `by` the call's last argument."""
    if (count := len(inputs)) > MAX_INPUTS:
        raise ValueError(f"the inputs are more than the limit of {MAX_INPUTS}")
    if kernel is not None:
        _require_kernel(kernel)
    if isinstance(length_scale, tuple) and len(length_scale) != count:
        raise ValueError("length_scale must be one number, or list one for each input")
    lengths = None if length_scale is None else np.full(count, length_scale)
    if not isinstance(centres, tuple):
        return Wish(kernel, lengths, centres)
    if any(np.size(centre) != count for centre in centres):
        raise ValueError(
            "each centre needs a number for each input, as in gp(a, b, centres=[[0, 0], [1, 2]]), "
            "and a date counts as days since 1970-01-01"
        )
    return Wish(kernel, lengths, np.vstack(centres))


class KernelBasis(TermBasis, frozen=True, dict=True):
    """Each centre has a value for each input, measured from `origins`.

    Under `by`, the last input is the code of a level, and has no length scale.
    """

    kernel: str
    length_scales: Some[Positive]
    origins: Some[Finite]
    centres: Some[Some[Finite]]
    is_local: ClassVar[bool] = True

    def __post_init__(self) -> None:
        _require_kernel(self.kernel)
        if any(len(centre) != len(self.origins) for centre in self.centres):
            raise ValueError("each centre needs a number for each input")
        if len(set(self.centres)) < len(self.centres):
            raise ValueError("a centre is listed twice; remove one")
        require_within_reach(self._centres, self._kernel.length_scales)

    @property
    def numbering(self) -> range:
        return range(1, len(self.centres) + 1)

    def __call__(self, *inputs: Array) -> Array:
        x = np.column_stack(inputs) - self.origins
        features = np.empty((len(x), len(self.centres)))
        for part in blocks(len(x), len(self.centres)):
            features[part] = _solve(self._root, self._kernel(x[part], self._centres))
        return features

    def slopes(self, x: Array, directions: Array) -> Array:
        x, parts = x - self.origins, blocks(len(x), self._centres.size)
        slopes = (self._kernel.slopes(x[part], self._centres, directions[part]) for part in parts)
        return np.vstack([_solve(self._root, each) for each in slopes])

    def prior_covariance(self, x: Array, directions: Array | None) -> Array:
        """Give the prior covariance of the curve's values at x or, with `directions`, its slopes.

        It is in units of the term's own variance.
        """
        kernel, x = self._kernel, x - self.origins
        return kernel(x, x) if directions is None else kernel.among_slopes(x, directions)

    def unexpressed_root(self, x: Array, known: NDArray[np.bool_]) -> Array:
        """Find a square root of k(x, x) − φφᵀ, the covariance that the features leave out.

        x holds the `known` rows of a table, whose other rows get zeros. Of very many points that
        are far apart, the root may hold only a part.
        """
        most = min(_MOST_ROOT_VALUES // max(len(x), 1), _WIDEST_ROOT)
        _, found = _pivoted(self._kernel, x - self.origins, self(*x.T), most, 0)
        root = np.zeros((len(known), found.shape[1]))
        root[known] = found
        return root

    def note(self, call: Placed) -> str:
        """Tell the user what was chosen for this term, and is now taken as known."""
        origin = "as given" if "length_scale" in call.options else "point estimates"
        note = (
            f"The length scales of {call.label} ({self.kernel} kernel, "
            f"{counted(len(self.centres), 'centre')}) are {origin}, so the intervals, the evidence "
            "and leave-one-out take them as known."
        )
        if call.by:
            note += (
                " The levels share them and one sd. Each curve holds part of its level's height, "
                "so compare levels by their contrasts, not by a coefficient."
            )
        return note

    @cached_property
    def _kernel(self) -> Kernel:
        return Kernel(self.kernel, np.array(self.length_scales))

    @cached_property
    def _centres(self) -> Array:
        return np.array(self.centres)

    @cached_property
    def _root(self) -> Array:
        """The Cholesky factor L."""
        gram = self._kernel(self._centres, self._centres)
        gram[np.diag_indices(len(gram))] += _JITTER
        return linalg.cholesky(gram.T, lower=True, overwrite_a=True)


def require_within_reach(points: Array, length_scales: Array) -> None:
    """Refuse inputs so many length scales from their origin that neighbours would coincide."""
    if (np.abs(points[:, : len(length_scales)]) / MAX_LENGTH_SCALES_APART > length_scales).any():
        raise ValueError(
            f"an input's values lie more than the limit of {MAX_LENGTH_SCALES_APART:g} length "
            "scales apart; look for a wild value, or give a longer length_scale"
        )


def _require_kernel(name: object) -> None:
    if name not in ORDERS:
        raise ValueError(f"kernel must be one of {', '.join(map(repr, ORDERS))}")


def choose_centres(kernel: Kernel, x: Array, most: int, tolerance: float) -> Array:
    """Choose `most` rows of x as centres, or fewer if 1 − |φ|² is within `tolerance` on all."""
    return x[_pivoted(kernel, x, x[:, :0], most, tolerance)[0]]


def _pivoted(
    kernel: Kernel, x: Array, known: Array, most: int, tolerance: float
) -> tuple[list[int], Array]:
    """Go on with a Cholesky factorisation of k(x, x) from its `known` columns.

    It takes next the row that is worst expressed or, to work in matrix products, a batch of rows
    that are nearly the worst. It gives the rows that it took, and the new columns.
    """
    most, tolerance, start = min(most, len(x)), max(tolerance, _SMALLEST_PIVOT), known.shape[1]
    features, left = np.empty((len(x), start + most), order="F"), 1 - np.square(known).sum(axis=1)
    features[:, :start] = known
    chosen: list[int] = []
    while len(chosen) < most and (not start + len(chosen) or left.max() > tolerance):
        done, threshold = features[:, : start + len(chosen)], _NEARLY_LARGEST * left.max()
        batch = np.flatnonzero(left > threshold)[:_BATCH]
        remainder = kernel(x[batch], x[batch]) - done[batch] @ done[batch].T
        tilt = 1 + 1e-3 * np.linspace(1, 0, len(batch))  # A tie goes to the earlier row.
        remainder *= np.outer(tilt, tilt)
        _, order, rank, _ = cast(Any, linalg.lapack).dpstrf(remainder, threshold)
        taken = batch[order[:rank] - 1][: most - len(chosen)]
        cross = kernel(x, x[taken]) - done @ done[taken].T
        new = _solve(linalg.cholesky(cross[taken], lower=True), cross)
        features[:, done.shape[1] : done.shape[1] + len(taken)] = new
        left -= np.square(new).sum(axis=1)
        chosen.extend(taken)
    return chosen, features[:, start : start + len(chosen)]


def _solve(root: Array, rows: Array) -> Array:
    """Multiply each row by L⁻¹, where L is the `root`."""
    return linalg.solve_triangular(root, rows.T, lower=True, check_finite=False).T
