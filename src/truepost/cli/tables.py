"""What every command that reads a table shares: its options, and saying what was detected."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from truepost.cli.folder import interruptible
from truepost.cli.terminal import note, progress_bar
from truepost.tables.options import TableOptions

if TYPE_CHECKING:
    import pandas as pd

    from truepost.features import Features
    from truepost.regression import Fit
    from truepost.tables.files import Files
    from truepost.tables.kinds import Need
    from truepost.tables.parts import Parts

DATA_HELP = "CSV, TSV, xlsx or Parquet files, a folder or pattern of them, or - for standard input."
Data = Annotated[list[Path], Argument(metavar="DATA", help=DATA_HELP)]

# What is held in memory where every row is needed. Values are rows times the columns that are read.
MAX_HELD_ROWS, MAX_HELD_VALUES = 5_000_000, 50_000_000

_OPTIONS = {
    "sheet": (str, "NAME", "The sheet of a workbook, by name or number."),
    "encoding": (str, "NAME", "The text encoding, such as cp1251."),
    "delimiter": (str, "CHAR", "What separates fields: a character, tab or space."),
    "header_line": (int, "N", "The line that holds the column names."),
    "decimal": (str, "MARK", "The decimal mark: . or ,"),
    "date_order": (str, "ORDER", "How to read 03/04/25: dmy, mdy or ymd."),
    "missing": (list[str], "TEXT", "What means missing, in place of NA and the like. Repeatable."),
    "real": (list[float], "NUMBER", "A true value that looks like a code, as -999. Repeatable."),
}


def reads_table(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the reader's options, and pass them on as its `table_options` argument."""

    @functools.wraps(command)
    def with_options(**arguments: Any) -> None:
        given = {name: arguments.pop(name) for name in _OPTIONS}
        given |= {name: tuple(given[name] or ()) for name in ("missing", "real")}
        with interruptible():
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


@contextmanager
def open_for_formulas(
    paths: Sequence[Path],
    formulas: Sequence[str],
    table_options: TableOptions,
    weights: str | None = None,
    *,
    noise: str | None = None,
    scheduler: str | None = None,
    held_for: str | None = None,
) -> Iterator[Parts]:
    """Open the columns that the `formulas`, the `noise` formula and the `weights` mention.

    `held_for` names an option that needs every row in memory, and so limits their number.
    """
    from truepost.features import Formula
    from truepost.tables.files import open_files

    expected = [name for text in (*formulas, noise or "") for name in Formula.names_in(text)]
    expected += filter(None, [weights])
    with open_files(paths, table_options, expected, note, progress_bar, scheduler) as files:
        needs, removed = _needs_of_formulas(files, formulas, noise, weights)
        most = min(MAX_HELD_ROWS, MAX_HELD_VALUES // len(needs)) if held_for else math.inf
        contents = files.scan(needs, most_rows=most)
        if contents.rows > most:
            raise ValueError(
                f"{held_for} needs every row in memory, and the table has more than the limit of "
                f"{most:,} rows for {len(needs)} columns; give it a part of the rows."
            )
        if not contents.rows:
            raise ValueError("The table has column names but no rows; export it again.")
        if "" in files.names:
            files.say(f"left out column {files.names.index('') + 1}, which has no name")
        yield contents.parts(contents.conventions(), removed)


def load_for_formulas(
    paths: Path | Sequence[Path],
    formulas: Sequence[str],
    table_options: TableOptions,
    weights: str | None = None,
    held_for: str = "This",
) -> pd.DataFrame:
    """Read all that `open_for_formulas` opens into one frame, which is indexed by line."""
    paths = [paths] if isinstance(paths, Path) else paths
    with open_for_formulas(paths, formulas, table_options, weights, held_for=held_for) as parts:
        return parts.held()


def _needs_of_formulas(
    files: Files, formulas: Sequence[str], noise: str | None, weights: str | None
) -> tuple[dict[str, Need], list[str]]:
    """Say what each needed column must hold, and list those only removed, as in `y ~ . - id`."""
    from truepost.features import Formula, needs_of
    from truepost.tables.names import folded, listing

    def parse(names: Sequence[str]) -> list[Formula]:
        # A column with no name mostly holds row numbers, which `.` must not take for a predictor.
        parsed = [Formula.parse(text, filter(None, names), weights) for text in formulas]
        if noise is not None:
            from truepost.features import parse_noise

            parsed.append(parse_noise(noise, parsed[0], list(filter(None, names)), weights))
        return parsed

    def require_same_dot(names: Sequence[str]) -> None:
        known = set(map(folded, needs))
        if others := [name for name in needs_of(parse(names)) if folded(name) not in known]:
            raise ValueError(
                f"The . would take {listing(others)}, which the first file does not have; "
                "list the predictors."
            )

    parsed = parse(files.names)
    needs = needs_of(parsed)
    if weights is not None:
        needs[weights] = "numbers"
    files.require_of_each(require_same_dot)
    for name in [name for name in needs if name not in files.names]:
        spellings = [other for other in needs if folded(other) == folded(name)]
        if len(spellings) > sum(folded(column) == folded(name) for column in files.names) > 0:
            raise ValueError(
                f"{' and '.join(map(repr, spellings))} are one column; spell it one way."
            )
    known = dict.fromkeys(name for formula in parsed for name in formula.known_columns)
    return needs, [name for name in known if name not in needs]


@contextmanager
def open_for_fit(
    paths: Sequence[Path], fit: Fit, table_options: TableOptions, scheduler: str | None = None
) -> Iterator[Parts]:
    """Open a fit's columns, as the kinds that it froze. Responses and weights may be absent."""
    from truepost.tables.files import open_files

    expected = fit.features.formula.known_columns
    with open_files(paths, table_options, expected, note, progress_bar, scheduler) as files:
        needs = needs_of_fit([fit.features], fit.state.weights_column, files, responses=True)
        contents = files.scan(needs, fit.state.conventions)
        yield contents.parts(contents.conventions(fit.features.levels))


def needs_of_fit(
    features: Sequence[Features], weights: str | None, files: Files, *, responses: bool
) -> dict[str, Need]:
    """Say what each of a fit's columns must hold in a later table.

    The predictors must be there. The weights, the ids and any `responses` are read if they are.
    """
    from truepost.tables.names import find_columns

    formulas = [each.formula for each in features]
    ids = formulas[0].id_columns
    predictors = [name for each in formulas for name in each.input_columns if name not in ids]
    optional = [*formulas[0].response_columns] if responses else []
    optional += [*ids, *filter(None, [weights and str(weights)])]
    # The y of `y ~ Y` must not stand in for a missing Y.
    unread = {name for each in formulas for name in each.known_columns} - {*predictors, *optional}

    def present(columns: Sequence[str]) -> dict[str, int]:
        return find_columns(predictors, [n for n in columns if n and n not in unread], optional)

    def require_no_more(columns: Sequence[str]) -> None:
        if more := [name for name in present(columns) if name not in found]:
            raise ValueError(f"There is a column {more[0]!r}, which the first file lacks; add it.")

    found = present(files.names)
    files.require_of_each(require_no_more)
    needs: dict[str, Need] = {}
    for each in features:
        needs = each.needs | needs
    return {name: needs.get(name, "numbers") for name in found}
