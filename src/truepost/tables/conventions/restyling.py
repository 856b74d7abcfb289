"""Numbers that are copied to the output are written as a program would write them."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pyarrow as pa

from truepost.tables.cells import ArrowColumn, has, is_text, pc, trimmed
from truepost.tables.conventions.detection import TextColumns
from truepost.tables.conventions.numbers import plain_numbers
from truepost.tables.conventions.reading import NeededColumn, read
from truepost.tables.kinds import Convention


def number_styles(table: TextColumns, needed: Iterable[NeededColumn]) -> dict[int, Convention]:
    """Find the columns of numbers that a program would not take as they stand.

    One that is not needed counts only if it is all numbers with decimal commas, in a file
    where commas do not separate fields.
    """
    used, styles = {column.position: column.convention for column in needed}, {}
    for position, examples in table.examples.items():
        text = examples.text
        if (how := used.get(position)) and how.kind == "numbers":
            numbers, _ = read(text, how)
            plain = plain_numbers(text.filter(present := ~np.isnan(numbers)))
            if plain is None or (plain != numbers[present]).any():
                styles[position] = how
        elif not how and table.delimiter not in (",", None) and has(text, ",").any():
            with suppress(ValueError):  # It is ambiguous, and nothing depends on it.
                how = table.convention(position, "numbers")
                if how.decimal == "," and not how.unit and not read(text, how)[1].any():
                    styles[position] = how
    return styles


def plainly(column: ArrowColumn, style: Convention | None) -> ArrowColumn:
    """Leave the cells as they were, unless they are numbers in a `style` of their own."""
    if not is_text(column):
        return column
    text = trimmed(column)
    if style is None:
        return text
    numbers, bad = read(text, style)
    return pc.if_else(bad, text, pa.array(numbers, from_pandas=True).cast(text.type))
