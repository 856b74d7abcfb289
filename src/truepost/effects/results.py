"""A table of results, which shows what it assumed."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from truepost.notebook import as_html

_MOST_COLUMNS = 20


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
