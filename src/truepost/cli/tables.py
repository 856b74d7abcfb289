"""Open a table for some formulas or for a saved fit, and say what was detected in it."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from truepost.cli.terminal import note, progress_bar
from truepost.tables.options import TableOptions

if TYPE_CHECKING:
    import pandas as pd

    from truepost.analytic.state import State
    from truepost.features import Formula
    from truepost.tables.files import Contents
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
    from truepost.features import Formula, needs_of, parse_noise
    from truepost.features.nodes import ColumnNode
    from truepost.tables.files import open_files

    model = model or {}
    noise, weights = model.get("noise"), model.get("se", model.get("weights", model.get("trials")))

    def parse(columns: Sequence[str]) -> list[Formula]:
        # A column with no name mostly holds row numbers, which `.` must not take for a predictor.
        named = list(filter(None, columns))
        parsed = [Formula.parse(text, named, weights) for text in formulas]
        return parsed if noise is None else [*parsed, parse_noise(noise, parsed[0], named, weights)]

    def needs_in(columns: Sequence[str]) -> dict[str, Need]:
        needs = needs_of(parsed := parse(columns))
        for node in (each.responses[0] for each in parsed):
            if isinstance(node, ColumnNode):  # It may hold two labels, in place of numbers.
                needs[node.name] = "response"
        if weights is not None:
            needs[weights] = "numbers"
        return needs

    expected = [name for text in (*formulas, noise or "") for name in Formula.names_in(text)]
    expected += filter(None, [weights])
    with open_files(paths, table_options, expected, note, progress_bar, scheduler) as files:
        needs = needs_in(files.names)
        most = min(MAX_HELD_ROWS, MAX_HELD_VALUES // len(needs)) if held_for else math.inf
        contents = files.scan(needs_in, most_rows=most)
        if contents.rows > most:
            raise ValueError(
                f"{held_for} needs every row in memory, and the table has more than the limit of "
                f"{most:,} rows for {len(needs)} columns; give it a part of the rows."
            )
        if not contents.rows:
            raise ValueError("The table has column names but no rows; export it again.")
        if "" in files.names:
            files.say(f"left out column {files.names.index('') + 1}, which has no name")
        # A column that is only removed, as in `y ~ . - id`, is known by name but never read.
        known = dict.fromkeys(name for each in parse(files.names) for name in each.known_columns)
        yield contents.parts(contents.conventions(), [name for name in known if name not in needs])


def load_for_formulas(path: Path, formulas: Sequence[str], options: TableOptions) -> pd.DataFrame:
    """Read all that `open_for_formulas` opens into one frame, which is indexed by line."""
    with open_for_formulas([path], formulas, options) as parts:
        return parts.held()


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

    The predictors must be there. The weights, the ids and the responses are read if they are,
    though not the responses of a table that is opened `to_copy`, with results beside its rows.
    """
    from truepost.tables.files import open_files
    from truepost.tables.names import find_columns, match_columns

    formulas, weights = [each.formula for each in state.all_features], state.weights_column
    ids, expected = formulas[0].id_columns, [name for f in formulas for name in f.known_columns]
    predictors = [name for each in formulas for name in each.input_columns if name not in ids]
    optional = [] if to_copy else [*formulas[0].response_columns]
    optional += [*ids, *filter(None, [weights and str(weights)])]
    needs = ChainMap(*(each.needs for each in state.all_features))

    def needs_in(columns: Sequence[str]) -> dict[str, Need]:
        # The y of `y ~ Y` must not stand in for a missing Y.
        found = find_columns(predictors, filter(None, columns), [*optional, *expected])
        matches = match_columns([*found, *optional, *expected], columns)
        return {name: needs.get(name, "numbers") for name in (*found, *optional) if matches[name]}

    with open_files(paths, table_options, expected, note, bar, scheduler) as files:
        contents = files.scan(needs_in, state.conventions, to_copy=to_copy)
        yield contents, contents.conventions(state.levels)
