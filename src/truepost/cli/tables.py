"""Open a table for some formulas or for a saved fit, and say what was detected in it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from truepost.cli.terminal import note, progress_bar
from truepost.tables.options import TableOptions

if TYPE_CHECKING:
    import pandas as pd

    from truepost.analytic.state import State
    from truepost.tables.files import Contents, Files
    from truepost.tables.kinds import Conventions, Need
    from truepost.tables.parts import Parts, ProgressBar

# What is held in memory where every row is needed. Values are rows times the columns that are read.
MAX_HELD_ROWS, MAX_HELD_VALUES = 5_000_000, 50_000_000


@contextmanager
def open_for_formulas(
    paths: Sequence[Path],
    formulas: Sequence[str],
    table_options: TableOptions,
    model: Mapping[str, Any] | None = None,
    *,
    scheduler: str | None = None,
    held_for: str | None = None,
) -> Iterator[Parts]:
    """Open the columns that the `formulas` and the options of the `model` mention.

    `held_for` names an option that needs every row in memory, and so limits their number.
    """
    from truepost.features import Formula
    from truepost.tables.files import open_files

    model = model or {}
    noise, weights = model.get("noise"), model.get("se", model.get("weights", model.get("trials")))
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


def load_for_formulas(path: Path, formulas: Sequence[str], options: TableOptions) -> pd.DataFrame:
    """Read all that `open_for_formulas` opens into one frame, which is indexed by line."""
    with open_for_formulas([path], formulas, options) as parts:
        return parts.held()


def _needs_of_formulas(
    files: Files, formulas: Sequence[str], noise: str | None, weights: str | None
) -> tuple[dict[str, Need], list[str]]:
    """Say what each needed column must hold, and list those only removed, as in `y ~ . - id`."""
    from truepost.features import Formula, needs_of, parse_noise
    from truepost.features.nodes import ColumnNode
    from truepost.tables.names import folded, listing

    def parse(names: Sequence[str]) -> list[Formula]:
        # A column with no name mostly holds row numbers, which `.` must not take for a predictor.
        parsed = [Formula.parse(text, filter(None, names), weights) for text in formulas]
        if noise is not None:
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
    for node in (each.responses[0] for each in parsed):
        if isinstance(node, ColumnNode):
            needs[node.name] = "response"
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
    paths: Sequence[Path],
    state: State,
    table_options: TableOptions,
    *,
    to_copy: bool = False,
    bar: ProgressBar = progress_bar,
    scheduler: str | None = None,
) -> Iterator[tuple[Contents, Conventions]]:
    """Scan a fit's columns, and decide how to read them as the kinds that it froze.

    A table that is opened `to_copy`, with results beside its rows, has its responses left unread.
    """
    from truepost.tables.files import open_files

    expected = [name for each in state.all_features for name in each.formula.known_columns]
    with open_files(paths, table_options, expected, note, bar, scheduler) as files:
        needs = _needs_of_fit(state, files, responses=not to_copy)
        contents = files.scan(needs, state.conventions, to_copy=to_copy)
        yield contents, contents.conventions(state.levels)


def _needs_of_fit(state: State, files: Files, *, responses: bool) -> dict[str, Need]:
    """Say what each of a fit's columns must hold in a later table.

    The predictors must be there. The weights, the ids and any `responses` are read if they are.
    """
    from truepost.tables.names import find_columns

    formulas, weights = [each.formula for each in state.all_features], state.weights_column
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
    for each in state.all_features:
        needs = each.needs | needs
    return {name: needs.get(name, "numbers") for name in found}
