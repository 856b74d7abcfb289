"""What a kind of term provides: a way to place it from the data, and the basis that results."""

import sys
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import msgspec
import pandas as pd

from truepost.arrays import Array
from truepost.features.nodes import Placed

if TYPE_CHECKING:
    from truepost.features.evaluator import Evaluator
    from truepost.features.feature_map import Features

type Finite = Annotated[float, msgspec.Meta(ge=-sys.float_info.max, le=sys.float_info.max)]


class TermBasis(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """All that a call took from the data. Its fields are saved, and it checks them when made.

    A basis of numbers is called with its inputs, and gives its columns.
    """

    is_local: ClassVar[bool] = False  # its columns are bumps of one height, so they share a scale

    @property
    def inputs(self) -> int:
        return 1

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
        return False

    def slopes(self, x: Array, directions: Array) -> Array | None:
        """Differentiate its columns at each row of x, in that row's direction.

        Both arguments are (rows, inputs). The result is None if it moves only in steps.
        """
        return None

    def suffixes(self, *, reduced: bool) -> list[str]:
        """List the endings of its columns' names. If `reduced`, one column will be left out."""
        return [""] if self.numbering is None else [f"[{number}]" for number in self.numbering]


# A placing learns about the rows by yielding a question: a function from a part to a sketch. It is
# sent the sum of the answers over all the parts. So the same code serves a table in memory, which
# is one part, and a long one, which is read once for each round of all the terms' questions.
type Question = Callable[[Evaluator], Any]
type Placing[T] = Generator[Question, Any, T]


@dataclass(frozen=True, eq=False)
class Rest:
    """The rest of the model, and the rows from which to place the terms that depend on it."""

    frame: pd.DataFrame
    weights: Array
    features: "Features"  # of the formula without those terms
    noise_features: "Features | None"  # of the noise formula, if there is one
    se: bool  # whether the weights are 1/se², for known standard errors
    noise_sd: float | None
    prior_sd: float | None
    noise_corr: float | None


@dataclass(frozen=True)
class TermKind:
    """A function of the formula language that takes something from the data.

    A formula may give the arguments of `place`: the input, or *inputs, and then the settings. It
    gives a `Placing` of the `basis`, and its errors are clauses that follow "In bs(x, df=2), ".
    If the term depends on the rest of the model, `place_last` places all its calls together, and
    calls `place` itself.
    """

    place: Callable[..., Any]
    basis: type[TermBasis]
    # Where it cannot stand ("function", "interaction", "response", "noise"), with {} for the call.
    refusals: Mapping[str, str] = field(default_factory=dict)
    variants: Mapping[str, type[TermBasis]] = field(default_factory=dict)  # if a setting is true
    synonyms: Mapping[str, str] = field(default_factory=dict)  # for the names of settings
    words: Mapping[str, str] = field(default_factory=dict)  # that need quotes, with their setting
    usage: str | None = None  # what it takes, if that is not one column and then its settings
    place_last: Callable[[Sequence[Placed], Rest], dict[str, TermBasis]] | None = None

    def require_allowed(self, position: str, label: str) -> None:
        """Refuse the call `label` if this kind cannot stand at that `position` in a formula."""
        if position in self.refusals:
            raise ValueError(self.refusals[position].format(label))

    def basis_of(self, call: Placed) -> type[TermBasis]:
        """Give the type of basis that a call has, which may depend on its settings."""
        chosen = (basis for setting, basis in self.variants.items() if call.options.get(setting))
        return next(chosen, self.basis)
