"""The plain text in which each part writes its own lines of the model's equation."""

from collections.abc import Sequence
from typing import NamedTuple

from truepost.model.units import Columns
from truepost.spec import LINK_REACH
from truepost.wording import listed

# This stands between two statements on one line.
AND = ",\N{EM SPACE}"
RECODED = "for sum-to-zero contrasts and centred products"
_MOST_NAMED = 4


class EquationLine(NamedTuple):
    """One line of the model's equation, as a report shows it.

    The `pieces` alternate between mathematics and a user's names, and start with mathematics. The
    `gloss` explains them in words. A part that adds more than weights to a row's mean says what in
    `summand`, whose pieces alternate likewise.
    """

    pieces: tuple[str, ...]
    gloss: str = ""
    summand: tuple[str, ...] = ()


class EquationContext(NamedTuple):
    """What a part may need to know of the whole model, to write its lines."""

    features: Columns
    noise_features: Columns | None
    weighted: bool
    has_link: bool = False

    def weights(self, columns: Sequence[int]) -> str:
        """Name the weights of some columns, to follow "a prior on"."""
        names = self.features.names
        some = listed((names[j] for j in columns), _MOST_NAMED)
        return "every weight" if len(columns) == len(names) else some

    @property
    def reach(self) -> str:
        """Say what the unit u of the weak prior is."""
        fixed = LINK_REACH if self.features.has_intercept else 1
        return f"u = {fixed:g}" if self.has_link else "u is the spread of y"

    @property
    def noise_variance(self) -> str:
        return "σ² / row weight" if self.weighted else "σ²"

    @property
    def noise_unit(self) -> str:
        return "sd(y) √(mean row weight)" if self.weighted else "sd(y)"
