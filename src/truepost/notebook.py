"""How results look in a notebook. A user's text stays text: it is neither HTML nor mathematics."""

from collections.abc import Iterable, Mapping
from html import escape
from typing import Any

import pandas as pd

_MOST_ROWS, _MOST_COLUMNS = 40, 20
# MathJax 2 and 3 leave the dollar signs alone inside these classes.
_NOT_MATHEMATICS = "tex2jax_ignore mathjax_ignore"


def as_html(table: pd.DataFrame, title: str = "", notes: Iterable[str] = ()) -> str:
    """Show a table under a title and above notes. A long or wide one loses its middle."""
    heading = f"<p><strong>{escape(title)}</strong></p>" if title else ""
    cells = table.to_html(
        escape=True, border=0, max_rows=_MOST_ROWS, max_cols=_MOST_COLUMNS, na_rep="–"
    )
    remarks = "".join(f"<p>{escape(note)}</p>" for note in notes)
    return f'<div class="{_NOT_MATHEMATICS}">{heading}{cells}{remarks}</div>'


def predictions_html(outputs: Mapping[str, Any]) -> str:
    """Show predictions, given by their responses' names. Intervals would take too long."""
    columns = {
        f"{name}_{key}" if name else key: values.ravel()
        for name, part in outputs.items()
        for key, values in (
            ("mean", part.mean),
            ("sd", part.variance**0.5),
            ("epistemic_sd", part.epistemic_variance**0.5),
            ("aleatoric_sd", part.aleatoric_variance**0.5),
        )
    }
    index = getattr(next(iter(outputs.values())), "row_labels", None)
    return as_html(pd.DataFrame(columns, index=index), "Predictions")
