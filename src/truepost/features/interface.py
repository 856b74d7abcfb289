"""What every basis answers, and the types that its settings and its saved fields are held to.

msgspec checks the types, whether a formula or a saved fit gives the values. The type of a setting
ends with the words that an error uses for it.
"""

import sys
from typing import Annotated, ClassVar

import msgspec
from msgspec import Meta

from truepost.arrays import Array
from truepost.features.limits import MAX_COLUMNS, MAX_DEGREE

type Finite = Annotated[float, Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
type Positive = Annotated[float, Meta(gt=0, le=sys.float_info.max)]
type Count = Annotated[int, Meta(ge=1, le=MAX_COLUMNS)]
type Some[T] = Annotated[tuple[T, ...], Meta(min_length=1, max_length=MAX_COLUMNS)]

A_COUNT = f"a whole number from 1 to the limit of {MAX_COLUMNS:,}"
_TO_THE_LIMIT = f"to the limit of {MAX_DEGREE}"
Degree = Annotated[int, Meta(ge=1, le=MAX_DEGREE), f"a whole number from 1 {_TO_THE_LIMIT}"]
SplineDegree = Annotated[int, Meta(ge=0, le=MAX_DEGREE), f"a whole number from 0 {_TO_THE_LIMIT}"]


class TermBasis(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """All that a call took from the data. Its fields are what a saved fit holds.

    A basis of numbers is called with its inputs, and gives its columns.
    """

    is_local: ClassVar[bool] = False  # Its columns are bumps of one height, so they share a scale.

    @property
    def numbering(self) -> range | None:
        """The numbers in its columns' names, or None if its one column has the call's name."""
        return None

    @property
    def redundant(self) -> int | None:
        """The column to leave out beside a constant, or None if the columns do not sum to one."""
        return None

    @property
    def is_line(self) -> bool:
        """Whether the basis is a single column of the form a + bx."""
        return not self.is_local and len(self.suffixes(reduced=False)) == 1

    def slopes(self, x: Array, directions: Array) -> Array | None:
        """Differentiate its columns at each row of x, in that row's direction.

        Both arguments are (rows, inputs). The result is None if it moves only in steps.
        """
        return None

    def suffixes(self, *, reduced: bool) -> list[str]:
        """List the endings of its columns' names. If `reduced`, one column will be left out."""
        return [""] if self.numbering is None else [f"[{number}]" for number in self.numbering]
