"""From the user's data to a summary of its rows.

A table in memory keeps every row, and so does a short file. A long table, from files or from Dask,
is read in `Parts` as often as its formula needs, and keeps only a sample.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd

from truepost.analytic.state import NoiseInputs
from truepost.arrays import Array, blocks
from truepost.features import Features, Formula, needs_of, parse_noise
from truepost.features.calls import QUANTITIES, place
from truepost.features.census import Census
from truepost.features.columns import ColumnReader
from truepost.features.nodes import placed_in
from truepost.features.rows import as_rows
from truepost.spec import Rows, SumOverRows
from truepost.summaries.summary import Summary
from truepost.tables.cluster import dask_parts, require_meant_as_text
from truepost.tables.codes import Tails, require_no_codes
from truepost.tables.frames import TableLike, Weights, as_frame, complete_rows, is_dask
from truepost.tables.parts import Parts, Tally, plus
from truepost.tables.passes import Passes
from truepost.threads import blas_threads_for, one_blas_thread

type Ranges = Mapping[str, tuple[float, float]]

# The most values of Φ that a short file may fill before it is treated as a long one.
HELD_DESIGN = 20_000_000
# Under a noise formula, every value of θ reads every row. The columns are those of both formulas.
MOST_NOISE_COLUMNS, MOST_NOISE_CELLS = 200, 1_000_000


@dataclass(frozen=True, eq=False)
class Summarised:
    """A table's frozen features and its summary, with what was counted on the way.

    `table` and `rows` hold every row or, where there are too many, a random sample of them.
    `sum_over_rows(f)` reads every row again, and adds up f(some rows) over the parts.
    """

    features: Features
    summary: Summary
    ranges: Ranges
    census: Census
    dropped_rows: int
    table: pd.DataFrame
    rows: Rows
    sum_over_rows: SumOverRows
    noise: NoiseInputs | None = None


def as_source(data: TableLike) -> Any:
    """Leave a table that comes in parts as it is, and make any other a DataFrame."""
    return data if isinstance(data, Parts) or is_dask(data) else as_frame(data)


@one_blas_thread()
def summarise(
    formula: Formula,
    source: Any,
    weights: Weights,
    features: Features | None = None,
    usual: Ranges | None = None,
    **options: Any,
) -> Summarised:
    """Summarise the rows, under these `features` or else under ones that they are to freeze.

    The `options` go to `Features.freeze`. `usual` says where the values of any earlier rows lay,
    which helps to tell a code for "missing".
    """
    is_long = is_dask(source) or (isinstance(source, Parts) and not source.is_short)
    if not is_long:
        frame = source.held() if isinstance(source, Parts) else source
        table, precisions = ColumnReader.complete(frame, formula.columns, weights)
        features = features or Features.freeze(formula, table.frame, weights=precisions, **options)
        if frame is source or table.rows * len(features.names) <= HELD_DESIGN:
            return _held(features, table, precisions, len(frame) - table.rows, usual or {})
    parts = dask_parts(source, formula.columns, weights) if is_dask(source) else (source, weights)
    passes = Passes(*parts, formula.columns)
    if features is None:
        features = _frozen_in_passes(formula, passes, options)
        bare = [name for name, need in needs_of([formula]).items() if need == "anything"]
        if is_dask(source):
            require_meant_as_text(source, {k: v for k, v in features.levels.items() if k in bare})
    return _streamed(features, passes, usual or {})


def summarise_with_noise(
    formula: Formula, noise: str, frame: pd.DataFrame, weights: Weights, **options: Any
) -> Summarised:
    """Summarise the rows for the mean's formula, and again for that of the `noise`."""
    of_noise = parse_noise(noise, formula, list(frame.columns), weights)
    columns = list(dict.fromkeys([*formula.columns, *of_noise.predictor_columns]))
    table, precisions = complete_rows(frame, columns, weights)
    _require_few_cells(len(table), len(formula.terms) + len(of_noise.terms))
    with one_blas_thread():
        own = Features.freeze(of_noise, table, weights=precisions)
        features = Features.freeze(
            formula, table, weights=precisions, noise_features=own, **options
        )
    _require_few_cells(len(table), len(features.names) + len(own.names))
    mean = summarise(formula, table, precisions, features)
    spread = summarise(of_noise, table, None, own)
    for found in (spread, mean):  # Each has a copy of its columns, with days for dates.
        table[found.table.columns] = found.table
    return replace(
        mean,
        dropped_rows=len(frame) - len(table),
        table=table,
        rows=replace(mean.rows, noise_design=spread.rows.design),
        noise=NoiseInputs(own, spread.summary, spread.ranges),
    )


def _require_few_cells(rows: int, columns: int) -> None:
    if columns > MOST_NOISE_COLUMNS or rows * columns > MOST_NOISE_CELLS:
        raise ValueError(
            f"Varying noise takes at most {MOST_NOISE_COLUMNS} columns in its two formulas and "
            f"{MOST_NOISE_CELLS:,} rows × columns, and this has {rows:,} rows and at least "
            f"{columns} columns: use fewer columns, or a sample of the rows."
        )


def _held(
    features: Features, table: ColumnReader, precisions: Array, dropped: int, usual: Ranges
) -> Summarised:
    """Summarise a table in memory, and keep all its rows."""
    if (frame := features.with_days(table.frame)) is not table.frame:
        table = features.reader(frame)
    rows = as_rows(features, table, precisions)
    counted = _checked(_counts(features, table), usual)
    with blas_threads_for(len(features.names)):
        summary = Summary.of(rows)
    own = _detached(features, table, rows.design)
    return Summarised(features, summary, *counted, dropped, own, rows, rows.sum_over)


def _detached(features: Features, table: ColumnReader, design: Array) -> pd.DataFrame:
    """Copy the table, so that the user's later edits cannot reach it.

    Columns that the design already holds as they are share its memory, and are not copied again.
    """
    copied = {j: n for j, n in features.verbatim.items() if table.columns[n].dtype == np.float64}
    shared = pd.DataFrame(design, table.frame.index, copy=False).iloc[:, list(copied)]
    shared.columns = list(copied.values())
    others = table.frame.drop(columns=shared.columns).copy()
    return pd.concat([others, shared], axis=1).reindex(columns=table.frame.columns)


def _streamed(features: Features, passes: Passes, usual: Ranges) -> Summarised:
    """Summarise a long table in one pass, and keep a sample of its rows."""
    width = len(features.names)

    def read(table: pd.DataFrame) -> ColumnReader:
        return features.reader(features.with_days(table))

    def over_rows(of: Callable[[Rows], Any], table: pd.DataFrame, weights: Array) -> Any:
        # A block with fewer rows than columns would cost more to add than to summarise.
        parts = blocks(len(table), min(width, 500_000 // width))
        return reduce(plus, (of(as_rows(features, read(table.iloc[k]), weights[k])) for k in parts))

    def of_part(table: pd.DataFrame, weights: Array) -> Tally:
        summary = over_rows(Summary.of, table, weights)
        return Tally(_counts(features, read(table)), summary=summary)

    def again(of: Callable[[Rows], Any]) -> Any:
        return passes.add_up(partial(over_rows, of), "Reading the rows again")

    found = passes.add_up(of_part, "Summarising the rows")
    counted, (sample, weights) = _checked(found, usual), passes.sample(width)
    rows = as_rows(features, table := read(sample), weights)
    return Summarised(
        features, found["summary"], *counted, passes.dropped_rows, table.frame, rows, again
    )


def _counts(features: Features, table: ColumnReader) -> Tally:
    """Take the predictors' spans, the census, and the ends of each column of numbers."""
    spans, tails = Tally(), Tally()
    needs = features.needs if table.rows else {}  # A part with no rows has no extent.
    for name, need in needs.items():
        if name in features.numeric_columns:
            spans[name] = table.extent(name)
        if need == "numbers" and name not in features.levels:
            extent = table.extent(name)
            tails[name] = Tails.of(table.columns[name], extent.low, extent.high)
    return Tally(spans=spans, tails=tails, census=Census.of(features, table))


def _checked(counts: Tally, usual: Ranges) -> tuple[Ranges, Census]:
    """Refuse any code for "missing" in the `_counts` of a whole table, and give the rest."""
    require_no_codes(counts["tails"], usual)
    return {name: (span.low, span.high) for name, span in counts["spans"].items()}, counts["census"]


def _frozen_in_passes(formula: Formula, passes: Passes, options: Mapping[str, Any]) -> Features:
    def add_up(of: Callable[[pd.DataFrame], Tally]) -> Tally:
        return passes.add_up(lambda table, _: of(table), "Placing levels, centres and knots")

    table, precisions, placed = passes.template, None, place(formula, passes.template, add_up)
    is_typed = all(dtype.kind in QUANTITIES for dtype in table.dtypes)
    if placed_in(formula.factors, ["gp"]) or not is_typed:  # Then freezing needs to see some rows.
        table, precisions = passes.sample()
    return Features.freeze(formula, table, weights=precisions, placed=placed, **options)
