"""What every command that reads a table shares: its options, and saying what was detected."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from truepost.io.options import TableOptions

if TYPE_CHECKING:
    import pandas as pd

    from truepost.regression import Fit

Data = Annotated[
    Path,
    Argument(metavar="DATA", help="A CSV, TSV, xlsx or Parquet file, or - for standard input."),
]

_OPTIONS = {
    "sheet": (str, "NAME", "The sheet of a workbook, by name or number."),
    "encoding": (str, "NAME", "The text encoding, such as cp1251."),
    "delimiter": (str, "CHAR", "What separates fields: a character, tab or space."),
    "header_line": (int, "N", "The line that holds the column names."),
    "decimal": (str, "MARK", "The decimal mark: . or ,"),
    "date_order": (str, "ORDER", "How to read 03/04/25: dmy, mdy or ymd."),
    "missing": (list[str], "TEXT", "One more spelling of a missing value. Can be repeated."),
}


def reads_table(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the reader's options, and pass them on as its `table_options` argument."""

    @functools.wraps(command)
    def with_options(**arguments: Any) -> None:
        given = {name: arguments.pop(name) for name in _OPTIONS}
        given["missing"] = tuple(given["missing"] or ())
        command(**arguments, table_options=TableOptions(**given))

    own = inspect.signature(command, eval_str=True).parameters.values()
    added = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[kind | None, Option(metavar=metavar, help=text)],
        )
        for name, (kind, metavar, text) in _OPTIONS.items()
    ]
    parameters = [*(parameter for parameter in own if parameter.name != "table_options"), *added]
    # Typer reads a command's options from these two.
    vars(with_options)["__signature__"] = inspect.Signature(parameters)
    with_options.__annotations__ = {each.name: each.annotation for each in parameters}
    return with_options


def load_for_formulas(
    path: Path, formulas: Sequence[str], table_options: TableOptions, weights: str | None = None
) -> pd.DataFrame:
    """The table for fitting these formulas, indexed by line."""
    from truepost.io.tables import read_table

    return read_table(path)


def load_for_fit(path: Path, fit: Fit, table_options: TableOptions) -> pd.DataFrame:
    """The table's columns, as the kinds that the fit froze, indexed by line."""
    from truepost.io.tables import read_table

    return read_table(path)
