"""What a column holds, what a caller can ask it to hold, and how a file writes it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from truepost.tables.options import TableOptions

# Categories are labels by their type, as in a pandas categorical, whatever they look like.
type ColumnKind = Literal["numbers", "dates", "booleans", "text", "categories"]
# A quantity is a number or a date. A category is text, numbers or booleans, whichever fits.
# An id is a label, however much it looks like a number. A response is numbers, or two labels.
type Need = Literal[
    "id", "anything", "category", "text", "booleans", "quantity", "dates", "numbers", "response"
]
type Level = str | bool | int | float

MAX_LEVELS = 2_000


@dataclass(frozen=True)
class Convention:
    """How a column is written. A fit saves it, to settle what a later table leaves in doubt.

    `kind` is None if the file gives the type; `decimal` and `date_order`, if nothing showed them.
    `missing` is in lower case. `levels` are those of a fit, which are never missing.
    """

    kind: ColumnKind | None = None
    missing: tuple[str, ...] = ()
    decimal: str | None = None
    unit: str = ""
    date_order: str | None = None
    levels: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        TableOptions(decimal=self.decimal, date_order=self.date_order)  # checks a saved one


type Conventions = Mapping[str, Convention]


def completed(earlier: Conventions, later: Conventions) -> Conventions:
    """Keep the `earlier` conventions, and fill in from a `later` table what they left open."""
    return {
        name: replace(
            how,
            missing=tuple(sorted({*how.missing, *more.missing})),
            decimal=how.decimal or more.decimal,
            unit=how.unit or more.unit,
            date_order=how.date_order or more.date_order,
        )
        for name, how in earlier.items()
        for more in [later.get(name, how)]
    }
