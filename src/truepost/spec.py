"""A table as arrays, and the names that every trace and posterior uses.

These values only describe. The algebra and the PyMC model each read them in their own way.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from truepost.arrays import Array

# The names of the variables in every trace, and of the quantities in every posterior.
WEIGHTS, NOISE_SD, PRIOR_SD, OBSERVED = "w", "noise_sd", "prior_sd", "y"
NOISE_CORR, SHAPE, FREEDOM = "noise_corr", "shape", "nu"
NOISE_WEIGHTS, NOISE_FEATURE = "noise_weights", "noise_feature"  # γ, and its dimension
# The group of a trace that holds the plain model's own variables, which the score identities need.
FREE = "free_variables"

# The weak prior's sd, in units of the response's. With 2.5, a covariate that varies between a few
# groups would be moved by over 0.1 sd.
WEAK_SD = 10.0
# The unit of that prior on a link's scale, beside an intercept. It keeps separated data plausible.
LINK_REACH = 0.25
# Squares of such numbers, and sums of them, still fit in a float.
LARGEST_VALUE = 1e100


@dataclass(frozen=True, eq=False)
class Factor:
    """A category, or a number or basis in an interaction, as positions among the design's columns.

    Row i of `columns` holds its columns, less any reference level, times the column `margins[i]`.
    Where `in_full[i]`, the design has the reference level at that place, and the margin is the sum
    over all the levels.

    The default priors see the factor less the means of the columns `centred_by`, if there are any,
    and a category as orthonormal sum-to-zero contrasts.
    """

    columns: NDArray[np.intp]
    margins: NDArray[np.intp]
    in_full: NDArray[np.bool_]
    centred_by: tuple[int, ...]
    is_category: bool


type Id = tuple[str | int | float, ...]  # of a group: a label from each of its grouping's columns


@dataclass(frozen=True, eq=False)
class GroupRows:
    """Row i belongs to `levels[codes[i]]`. `slopes` is (N, the effects other than an intercept)."""

    codes: NDArray[np.intp]
    levels: tuple[Id, ...]
    slopes: Array

    def __getitem__(self, index: Any) -> "GroupRows":
        return GroupRows(self.codes[index], self.levels, self.slopes[index])


@dataclass(frozen=True, eq=False)
class SeriesRows:
    """Row i belongs to the series `levels[codes[i]]`, at `times[i]`. Dates count in days.

    Rows to predict come with the `ends` of the fitted series, which are the first of the levels.
    """

    codes: NDArray[np.intp]
    levels: tuple[Id, ...]
    times: Array
    ends: "Rows | None" = None

    def __getitem__(self, index: Any) -> "SeriesRows":
        return SeriesRows(self.codes[index], self.levels, self.times[index], self.ends)

    @cached_property
    def order(self) -> NDArray[np.intp]:
        """The rows' positions, by series and then by time."""
        moves = np.diff(self.codes)
        is_sorted = ((moves > 0) | ((moves == 0) & (np.diff(self.times) > 0))).all()
        return np.arange(len(self.codes)) if is_sorted else np.lexsort([self.times, self.codes])

    @cached_property
    def before(self) -> NDArray[np.intp]:
        """The position of the row before each one in its series, or −1."""
        return self._previous_in(self.order)

    @cached_property
    def after(self) -> NDArray[np.intp]:
        """The position of the row after each one in its series, or −1."""
        return self._previous_in(self.order[::-1])

    @property
    def repeats(self) -> NDArray[np.bool_]:
        """Whether each row has the same time as the one before it in its series."""
        return (self.before >= 0) & (self.times == self.times[self.before])

    def _previous_in(self, order: NDArray[np.intp]) -> NDArray[np.intp]:
        previous = np.full(len(order), -1)
        previous[order[1:]] = np.where(np.diff(self.codes[order]) == 0, order[:-1], -1)
        return previous


@dataclass(frozen=True)
class Grouping:
    """The `effects` that each group has. Only those in one of the `terms` are correlated.

    The intercept, if there is one, is effect 0.
    """

    name: str
    effects: tuple[str, ...]
    has_intercept: bool
    terms: tuple[tuple[int, ...], ...]

    def design(self, rows: GroupRows) -> Array:
        """The (N, effects) columns that a group's effects multiply."""
        return np.hstack([np.ones((len(rows.codes), int(self.has_intercept))), rows.slopes])


def storable(name: str) -> str:
    """The name with any slash replaced, since that would part a trace's name into a path."""
    return name.replace("/", "\N{DIVISION SLASH}")


@dataclass(frozen=True, eq=False)
class Rows:
    """Data as arrays: Φ is (N, M), y is (N, outputs), and the weights, precisions, are (N,).

    Ψ is (N, Q), where the noise varies. `groups` has an entry for each grouping, and `series`
    places the rows in time. Rows to predict have `unexpressed_roots`, which say how what each gp
    term leaves out is correlated among them.

    `response` is what the terms explain: y on the link's scale, less any `offset`. Where that is
    not y itself, y is `observed`.
    """

    design: Array
    response: Array
    weights: Array
    noise_design: Array | None = None
    groups: tuple[GroupRows, ...] = ()
    series: SeriesRows | None = None
    unexpressed_roots: tuple[Callable[[], Array], ...] = ()
    offset: Array | None = None
    observed: Array | None = None

    @classmethod
    def to_predict(
        cls, design: Array, weights: Array | None = None, noise_design: Array | None = None
    ) -> "Rows":
        weights = np.ones(len(design)) if weights is None else weights
        return cls(design, design[:, :0], weights, noise_design)

    def __len__(self) -> int:
        return len(self.design)

    def __getitem__(self, index: Any) -> "Rows":
        optional = {name: getattr(self, name) for name in ("noise_design", "offset", "observed")}
        optional = {name: each[index] for name, each in optional.items() if each is not None}
        arrays = self.design[index], self.response[index], self.weights[index]
        groups = tuple(each[index] for each in self.groups)
        return Rows(*arrays, groups=groups, series=self.series and self.series[index], **optional)

    @property
    def y(self) -> Array:
        """The (N, outputs) responses as they were observed."""
        return self.response if self.observed is None else self.observed

    @property
    def offsets(self) -> Array:
        """Each row's offset, which is 0 if the formula has none."""
        return np.broadcast_to(0.0, len(self)) if self.offset is None else self.offset

    @cached_property
    def weighted(self) -> bool:
        return bool((self.weights != 1).any())

    def sum_over(self, of: "Callable[[Rows], Any]") -> Any:
        """The `SumOverRows` of rows that are all in memory."""
        return of(self)


# Reads every row again, and adds up a function's results on the parts.
type SumOverRows = Callable[[Callable[[Rows], Any]], Any]
