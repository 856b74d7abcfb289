"""From the user's data to a summary of its rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from truepost.analytic.summary import Summary
from truepost.arrays import Array
from truepost.features import Features, Formula
from truepost.frames import Table, Weights, as_frame, as_rows, complete_rows, spans
from truepost.spec import Rows

type Freeze = Callable[[Formula, pd.DataFrame, Array], Features]
type SumOverRows = Callable[[Callable[[Rows], Any]], Any]


@dataclass(frozen=True, eq=False)
class Gathered:
    """`table` and `rows` hold every row or, where there are too many, a random sample of them.

    `sum_over_rows(f)` reads every row again, and adds up f(some rows) over the parts.
    """

    features: Features
    summary: Summary
    ranges: Mapping[str, tuple[float, float]]
    dropped_rows: int
    table: pd.DataFrame
    rows: Rows
    sum_over_rows: SumOverRows


def gather(formula: str, data: Table, weights: Weights, freeze: Freeze) -> Gathered:
    """`freeze` places the formula's features from complete rows and their weights."""
    frame = as_frame(data)
    parsed = Formula.parse(formula, list(frame.columns))
    table, precisions = complete_rows(frame, columns_of(parsed), weights)
    return _gathered(freeze(parsed, table, precisions), table, precisions, len(frame), {})


def gather_more(
    features: Features, data: Table, weights: Weights, ranges: Mapping[str, tuple[float, float]]
) -> Gathered:
    """Under features that are already frozen. The result's ranges include these `ranges`."""
    frame = as_frame(data)
    table, precisions = complete_rows(frame, columns_of(features.formula), weights)
    return _gathered(features, table, precisions, len(frame), ranges)


def columns_of(formula: Formula) -> tuple[str, ...]:
    return (*formula.response_columns, *formula.predictor_columns)


def _gathered(
    features: Features,
    table: pd.DataFrame,
    precisions: Array,
    offered: int,
    ranges: Mapping[str, tuple[float, float]],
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
        sum_over_rows=lambda of: of(rows),
    )
