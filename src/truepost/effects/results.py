"""A table of results, which shows what it assumed."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from truepost.notebook import as_html
from truepost.wording import fixed, number

_MOST_ROWS, _MOST_COLUMNS = 100, 20


class Results(pd.DataFrame):
    """A DataFrame that prints `attrs["notes"]` under itself. What is made from it is plain."""

    def __repr__(self) -> str:
        cells = self.to_string(max_rows=pd.get_option("display.max_rows"), max_cols=_MOST_COLUMNS)
        return "\n".join([cells, *self.attrs.get("notes", ())])

    def _repr_html_(self) -> str:
        return as_html(self, notes=self.attrs.get("notes", ()))


def beside(inputs: pd.DataFrame, results: Mapping[str, Any]) -> pd.DataFrame:
    """Put results beside their inputs. An input with a result's name gets the prefix `input_`."""
    renamed = {}
    for name in results.keys() & set(inputs.columns):
        renamed[name] = name
        while renamed[name] in results or renamed[name] in inputs:
            renamed[name] = f"input_{renamed[name]}"
    return inputs.rename(columns=renamed).assign(**results)


def with_notes(table: pd.DataFrame, notes: Iterable[str]) -> pd.DataFrame:
    results = Results(table)
    results.attrs["notes"] = list(dict.fromkeys(notes))
    return results


def interval_note(interval: float) -> str:
    return f"The intervals hold {100 * float(interval):g}% of the posterior."


def written(table: pd.DataFrame) -> pd.DataFrame:
    """Write each row's numbers down to about a hundredth of the width of its interval."""
    steps = (table["upper"] - table["lower"]) / 10
    cells = {name: [*map(number, table[name], steps)] for name in table if name != "p_positive"}
    cells["p_positive"] = ["" if pd.isna(x) else fixed(x, 3) for x in table["p_positive"]]
    return pd.DataFrame(cells, index=table.index)


def as_text(table: pd.DataFrame, title: str, warnings: Iterable[str]) -> str:
    """Lay out a summary between a title and its notes, with numbers that a program can read."""
    cells = written(table).replace({"\N{MINUS SIGN}": "-", ",": ""}, regex=True)
    notes = [*table.attrs["notes"], *(f"Warning: {text}" for text in warnings)]
    return "\n".join([title, cells.to_string(max_rows=_MOST_ROWS), *notes])
