"""What a formula may say of a gp term, and the basis that is frozen for it.

An error here is a clause, which the caller completes with the term's name.
"""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from truepost.arrays import Array
from truepost.features.gp.nystrom import Nystrom
from truepost.features.gp.placement import Wish
from truepost.features.gp.stationary import ORDERS, Kernel
from truepost.features.interface import Finite, TermBasis
from truepost.features.limits import MAX_COLUMNS
from truepost.features.nodes import Node, Placed
from truepost.features.settings import as_whole
from truepost.tables.names import listing

MAX_INPUTS = 100
MAX_LENGTH_SCALES_APART = 1e15  # beyond that, a float cannot tell neighbours apart


class KernelBasis(TermBasis, frozen=True, dict=True):
    """φ(x) = L⁻¹k(centres, x). Each centre has a value for each input, measured from `origins`."""

    kernel: str
    length_scales: tuple[float, ...]
    origins: tuple[Finite, ...]
    centres: tuple[tuple[float, ...], ...]
    is_local: ClassVar[bool] = True
    has_levels: ClassVar[bool] = False

    def __post_init__(self) -> None:
        _require_inputs(count := self.inputs - self.has_levels)
        _kernel_name(self.kernel)
        length_scales = _length_scales(self.length_scales, count)
        require_within_reach(_listed_centres(self.centres, self.inputs)[:, :count], length_scales)

    @property
    def inputs(self) -> int:
        return len(self.origins)

    @property
    def numbering(self) -> range:
        return range(1, len(self.centres) + 1)

    def __call__(self, *inputs: Array) -> Array:
        return self._features(np.column_stack(inputs) - self.origins)

    def slopes(self, x: Array, directions: Array) -> Array:
        return self._features.slopes(x - self.origins, directions)

    def prior_covariance(self, x: Array, directions: Array | None) -> Array:
        """Give the prior covariance of the curve's values at x or, with `directions`, its slopes.

        It is in units of the term's own variance.
        """
        kernel, x = self._features.kernel, x - self.origins
        return kernel(x, x) if directions is None else kernel.among_slopes(x, directions)

    def unexpressed_root(self, x: Array) -> Array:
        """Find a square root of the covariance among the rows of x that the columns leave out.

        It is in units of the term's own sd. A row with a missing input gets zeros.
        """
        root, known = np.zeros((len(x), 0)), ~np.isnan(x).any(axis=1)
        if known.any():
            found = self._features.unexpressed_root(x[known] - self.origins)
            root = np.zeros((len(x), found.shape[1]))
            root[known] = found
        return root

    def note(self, call: Placed) -> str:
        """Tell the user what was chosen for this term, and is now taken as known."""
        origin = "as given" if "length_scale" in call.options else "point estimates"
        return (
            f"The length scales of {call.label} ({self.kernel} kernel, {len(self.centres):,} "
            f"centre{'s' * (len(self.centres) > 1)}) are {origin}, so the intervals, the evidence "
            "and leave-one-out take them as known."
        )

    @cached_property
    def _features(self) -> Nystrom:
        return Nystrom(Kernel(self.kernel, np.array(self.length_scales)), np.array(self.centres))


class KernelBasisByLevel(KernelBasis, frozen=True):
    """The basis of gp(x, by=g). Its last input is the code of a level, and has no length scale."""

    has_levels: ClassVar[bool] = True

    def note(self, call: Placed) -> str:
        return (
            f"{super().note(call)} The levels share them and one sd. Each curve holds part of its "
            "level's height, so compare levels by their contrasts, not by a coefficient."
        )


def gp(
    *inputs: Node, by: Any = None, centres: Any = None, kernel: Any = None, length_scale: Any = None
) -> Wish:
    """Check the settings that a formula may give, but for `by`, which is checked on the rows."""
    count = len(inputs)
    _require_inputs(count)
    if isinstance(centres, tuple):
        centres = _listed_centres(
            tuple(c if isinstance(c, tuple) else (c,) for c in centres), count
        )
    elif centres is not None:
        centres = as_whole("centres, if it is no list,", centres, 1, MAX_COLUMNS)
    if length_scale is not None:
        each = length_scale if isinstance(length_scale, tuple) else (length_scale,) * count
        length_scale = _length_scales(each, count)
    return Wish(None if kernel is None else _kernel_name(kernel), length_scale, centres)


def require_within_reach(offsets: Array, length_scales: Array) -> None:
    """Refuse inputs so many length scales from their origin that neighbours would coincide."""
    if (np.abs(offsets) / MAX_LENGTH_SCALES_APART > length_scales).any():
        raise ValueError(
            f"an input's values lie more than the limit of {MAX_LENGTH_SCALES_APART:g} length "
            "scales apart; look for a wild value, or give a longer length_scale"
        )


def _require_inputs(count: int) -> None:
    if not 1 <= count <= MAX_INPUTS:
        raise ValueError(f"give from one input to the limit of {MAX_INPUTS}, as in gp(x1, x2)")


def _kernel_name(name: Any) -> str:
    if not isinstance(name, str) or name not in ORDERS:
        raise ValueError(f"kernel must be one of {listing(list(ORDERS))}")
    return name


def _length_scales(values: tuple[Any, ...], inputs: int) -> Array:
    if len(values) != inputs or not _are_numbers(values) or min(values) <= 0:
        raise ValueError("length_scale must be a positive number, or list one for each input")
    return np.array(values, dtype=float)


def _listed_centres(centres: tuple[tuple[Any, ...], ...], inputs: int) -> Array:
    if not 1 <= len(centres) <= MAX_COLUMNS:
        raise ValueError(f"centres must list from 1 to the limit of {MAX_COLUMNS:,} points")
    if not all(len(centre) == inputs and _are_numbers(centre) for centre in centres):
        raise ValueError(
            "each centre needs a number for each input, as in gp(a, b, centres=[[0, 0], [1, 2]]), "
            "and a date counts as days since 1970-01-01"
        )
    if len(set(centres)) < len(centres):
        raise ValueError("a centre is listed twice; remove one")
    return np.array(centres, dtype=float)


def _are_numbers(values: tuple[Any, ...]) -> bool:
    return all(type(value) in (int, float) and abs(value) < 1e300 for value in values)
