"""Numbers as text, for the page and for `print(fit)`."""

import math
from collections.abc import Collection, Iterable

import pandas as pd

from truepost.posterior.prediction import tail_of

_MOST_ROWS = 100


def number(value: float | None, resolution: float = math.nan) -> str:
    """Write a number down to the second digit of `resolution`, or else to four digits."""
    if value is None or not math.isfinite(value) or value == 0:
        return fixed(value, 0)
    size, digits = math.floor(math.log10(abs(value))), 4
    if 0 < resolution < math.inf:
        digits = min(max(size - math.floor(math.log10(resolution)) + 2, 2), 16)
    if -5 < size < max(9, digits):
        return fixed(value, max(digits - size - 1, 0))
    return f"{value:.{digits - 1}e}".replace("-", "−")


def fixed(value: float | None, decimals: int) -> str:
    """Write a number with so many decimals, or a dash if there is none."""
    if value is None or math.isnan(value):
        return "–"
    return f"{value:z,.{decimals}f}".replace("-", "−").replace("inf", "∞")


def between(values: Collection[float]) -> str:
    """Write the range of some numbers, for the text that stands in for an image."""
    return f"between {number(min(values))} and {number(max(values))}"


def percentages(interval: float) -> tuple[str, str]:
    """Head the two ends of a central interval, as "5%" and "95%"."""
    tail = tail_of(interval)
    return f"{100 * tail:g}%", f"{100 * (1 - tail):g}%"


def written(table: pd.DataFrame) -> pd.DataFrame:
    """Write each row's numbers down to about a hundredth of the width of its interval."""
    steps = (table["upper"] - table["lower"]) / 10
    cells = {name: [*map(number, table[name], steps)] for name in table if name != "p_positive"}
    cells["p_positive"] = ["" if math.isnan(x) else fixed(x, 3) for x in table["p_positive"]]
    return pd.DataFrame(cells, index=table.index)


def as_text(table: pd.DataFrame, title: str, warnings: Iterable[str]) -> str:
    """Lay out a summary between a title and its notes, with numbers that a program can read."""
    cells = written(table).replace({"\N{MINUS SIGN}": "-", ",": ""}, regex=True)
    notes = [*table.attrs["notes"], *(f"Warning: {text}" for text in warnings)]
    return "\n".join([title, cells.to_string(max_rows=_MOST_ROWS), *notes])
