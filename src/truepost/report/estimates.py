"""The summary's numbers as text, for the page's table and for `print(fit)`."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from truepost.posterior.prediction import tail_of
from truepost.report.page import fixed, number

_MOST_ROWS = 100


def percentages(interval: float) -> tuple[str, str]:
    """Head the two ends of a central interval, as "5%" and "95%"."""
    tail = tail_of(interval)
    return f"{100 * tail:g}%", f"{100 * (1 - tail):g}%"


def written(table: pd.DataFrame) -> pd.DataFrame:
    """Write each row's numbers down to about a hundredth of the width of its interval."""
    steps = (table["upper"] - table["lower"]) / 10
    cells = {name: [*map(number, table[name], steps)] for name in table if name != "p_positive"}
    cells["p_positive"] = ["" if np.isnan(x) else fixed(x, 3) for x in table["p_positive"]]
    return pd.DataFrame(cells, index=table.index)


def as_text(table: pd.DataFrame, title: str, warnings: Iterable[str]) -> str:
    """Lay out a summary between a title and its notes, with numbers that a program can read."""
    cells = written(table).replace({"\N{MINUS SIGN}": "-", ",": ""}, regex=True)
    notes = [*table.attrs["notes"], *(f"Warning: {text}" for text in warnings)]
    return "\n".join([title, cells.to_string(max_rows=_MOST_ROWS), *notes])
