"""From the user's data to a summary of its rows.

A table in memory keeps every row. One that comes in `Parts`, from files or from Dask, is read as
often as its formula needs, and keeps only a sample.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd

from truepost.analytic.summary import Summary
from truepost.arrays import Array
from truepost.features import Features, Formula
from truepost.features.placing import freeze_in_passes, needs_rows
from truepost.features.rows import as_rows, spans
from truepost.regression.passes import Passes, Ranges, over_design, summarised, weights_of
from truepost.spec import Rows, SumOverRows
from truepost.tables.cluster import dask_parts
from truepost.tables.frames import Table, Weights, as_frame, complete_rows, is_dask
from truepost.tables.parts import Parts, Tally

type Freeze = Callable[[Formula, pd.DataFrame, Array], Features]
type Spans = Mapping[str, tuple[float, float]]

# The most values of Φ that a short file may fill before it is treated as a long one.
HELD_DESIGN = 20_000_000


@dataclass(frozen=True, eq=False)
class Gathered:
    """`table` and `rows` hold every row or, where there are too many, a random sample of them.

    `sum_over_rows(f)` reads every row again, and adds up f(some rows) over the parts.
    """

    features: Features
    summary: Summary
    ranges: Spans
    dropped_rows: int
    table: pd.DataFrame
    rows: Rows
    sum_over_rows: SumOverRows


def gather(formula: str, data: Table, weights: Weights, freeze: Freeze) -> Gathered:
    """`freeze` places the formula's features from complete rows and their weights."""
    source: Any = data if isinstance(data, Parts) or is_dask(data) else as_frame(data)
    parsed = Formula.parse(formula, list(source.columns))
    if (frame := _in_memory(source)) is not None:
        table, precisions = complete_rows(frame, columns_of(parsed), weights)
        features = freeze(parsed, table, precisions)
        if not _too_wide(source, features, table):
            return _held(features, table, precisions, len(frame), {})
        return _streamed(features, _passes(source, parsed, weights), {})
    passes = _passes(source, parsed, weights)
    if not needs_rows(parsed, passes.template):
        return _streamed(freeze(parsed, *weights_of(passes.template)), passes, {})

    def add_up(of: Callable[[pd.DataFrame], Tally]) -> Tally:
        return passes.add_up(of, "Placing levels, centres and knots") or Tally()

    def freeze_on_sample(extra: Sequence[pd.DataFrame]) -> Features:
        return freeze(parsed, *weights_of(passes.sample(extra=extra)))

    return _streamed(freeze_in_passes(parsed, add_up, freeze_on_sample), passes, {})


def gather_more(features: Features, data: Table, weights: Weights, ranges: Spans) -> Gathered:
    """Under features that are already frozen. The result's ranges include these `ranges`."""
    source: Any = data if isinstance(data, Parts) or is_dask(data) else as_frame(data)
    if (frame := _in_memory(source)) is None or _too_wide(source, features, frame):
        return _streamed(features, _passes(source, features.formula, weights), ranges)
    table, precisions = complete_rows(frame, columns_of(features.formula), weights)
    return _held(features, table, precisions, len(frame), ranges)


def columns_of(formula: Formula) -> tuple[str, ...]:
    return (*formula.response_columns, *formula.predictor_columns)


def _in_memory(source: Any) -> pd.DataFrame | None:
    if isinstance(source, Parts):
        return source.held() if source.is_short else None
    return None if is_dask(source) else source


def _too_wide(source: Any, features: Features, table: pd.DataFrame) -> bool:
    return isinstance(source, Parts) and len(table) * len(features.names) > HELD_DESIGN


def _passes(source: Any, formula: Formula, weights: Weights) -> Passes:
    if is_dask(source):
        source, weights = dask_parts(source, columns_of(formula), weights)
    return Passes(source, columns_of(formula), weights)


def _held(
    features: Features, table: pd.DataFrame, precisions: Array, offered: int, ranges: Spans
) -> Gathered:
    table = features.with_days(table)
    rows = as_rows(features, table, precisions)
    return Gathered(
        features=features,
        summary=Summary.of(rows),
        ranges=spans(features, table, ranges),
        dropped_rows=offered - len(table),
        table=table,
        rows=rows,
        sum_over_rows=rows.sum_over,
    )


def _streamed(features: Features, passes: Passes, ranges: Spans) -> Gathered:
    found = passes.add_up(partial(summarised, features), "Summarising the rows")
    table, precisions = weights_of(passes.sample(len(features.names)))
    if found is None:
        return _held(features, table, precisions, 0, ranges)
    table = features.with_days(table)
    return Gathered(
        features=features,
        summary=found["summary"],
        ranges=(Ranges(dict(ranges)) + found["ranges"]).spans,
        dropped_rows=passes.dropped_rows,
        table=table,
        rows=as_rows(features, table, precisions),
        sum_over_rows=partial(_again, features, passes),
    )


def _again(features: Features, passes: Passes, of: Callable[[Rows], Any]) -> Any:
    return passes.add_up(partial(over_design, features, of), "Reading the rows again")
