"""The plain text in which each part writes its own lines of the model's equation."""

from collections.abc import Sequence
from typing import NamedTuple

from truepost.model.units import Columns
from truepost.wording import listed

# This stands between two statements on one line.
AND = ",\N{EM SPACE}"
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
    def noise_variance(self) -> str:
        return "σ² / row weight" if self.weighted else "σ²"

    @property
    def noise_unit(self) -> str:
        return "sd(y) √(mean row weight)" if self.weighted else "sd(y)"


def in_contrasts(symbol: str, recoded: str, factors: object) -> tuple[str, str]:
    """Give the symbol of the weights that a prior is on, with a gloss if `factors` recode them."""
    gloss = f"; {recoded} is {symbol} for sum-to-zero contrasts and centred products"
    return (recoded, gloss) if factors else (symbol, "")
