"""What every command that reads a table shares: its options, and saying what was detected."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from truepost.cli.terminal import note
from truepost.io.options import TableOptions

if TYPE_CHECKING:
    import pandas as pd

    from truepost.features.kinds import Need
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
    "missing": (list[str], "TEXT", "What means missing, in place of NA and the like. Repeatable."),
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


def reporter(path: Path) -> Callable[[str], None]:
    """A function that prints what was detected in this file."""
    return lambda remark: note(f"{'Input' if str(path) == '-' else path.name}: {remark}")


def load_for_formulas(
    path: Path, formulas: Sequence[str], table_options: TableOptions, weights: str | None = None
) -> pd.DataFrame:
    """The columns that these formulas mention, and the weights, indexed by line."""
    from truepost.features import Formula
    from truepost.features.kinds import needs_of
    from truepost.features.names import folded, match_columns
    from truepost.io.tables import read_cells, to_frame

    say = reporter(path)
    expected = [name for text in formulas for name in Formula.names_in(text)]
    cells = read_cells(path, table_options, [*expected, *filter(None, [weights])], say)
    # A column with no name mostly holds row numbers, which `.` must not take for a predictor.
    parsed = [Formula.parse(text, filter(None, cells.names)) for text in formulas]
    if not len(cells):
        raise ValueError("The table has column names but no rows; export it again.")
    if "" in cells.names:
        say(f"left out column {cells.names.index('') + 1}, which has no name")
    needs = needs_of(parsed)
    if weights is not None:
        needs[weights] = "numbers"
    for name in [name for name in needs if name not in cells.names]:
        spellings = [other for other in needs if folded(other) == folded(name)]
        if len(spellings) > sum(folded(column) == folded(name) for column in cells.names) > 0:
            raise ValueError(
                f"{' and '.join(map(repr, spellings))} are one column; spell it one way."
            )
    frame = to_frame(cells, needs, table_options, say)
    # Parsing `y ~ . - id` again takes the name id, but not its values.
    removed = [name for formula in parsed for name in formula.known_columns if name not in needs]
    for name, positions in match_columns(removed, cells.names).items():
        frame[name] = cells.columns[positions[0]].to_pandas().array
    return frame


def load_for_fit(path: Path, fit: Fit, table_options: TableOptions) -> pd.DataFrame:
    """The fit's columns, as the kinds that it froze. Responses and weights may be absent."""
    from truepost.io.tables import read_cells, to_frame

    say = reporter(path)
    cells = read_cells(path, table_options, fit.features.formula.known_columns, say)
    needs = needs_of_fit(fit, cells.names, responses=True)
    return to_frame(cells, needs, table_options, say, fit.features.levels)


def needs_of_fit(fit: Fit, columns: Sequence[str], *, responses: bool) -> dict[str, Need]:
    """The predictors and, where the table has them, the weights and perhaps the responses."""
    from truepost.features import find_columns

    formula, needs = fit.features.formula, fit.features.needs
    optional = [*formula.response_columns] if responses else []
    optional += filter(None, [fit.state.weights_column])
    # The y of `y ~ Y` must not stand in for a missing Y.
    unread = set(formula.known_columns) - {*formula.predictor_columns, *optional}
    free = [name for name in columns if name and name not in unread]
    found = find_columns(formula.predictor_columns, free, optional)
    return {name: needs.get(name, "numbers") for name in found}
