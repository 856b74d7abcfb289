"""From the user's data to a summary of its rows.

A table in memory keeps every row. One that comes in `Parts`, from files or from Dask, is read as
often as its formula needs, and keeps only a sample.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import pandas as pd

from truepost.analytic.state import NoiseInputs
from truepost.arrays import Array, blocks
from truepost.features import Features, Formula, needs_of, parse_noise
from truepost.features.census import Census
from truepost.features.columns import ColumnReader
from truepost.features.evaluator import Evaluator
from truepost.features.links import IDENTITY, Link
from truepost.features.nodes import ColumnNode
from truepost.features.placement import needs_sample, place
from truepost.features.rows import as_rows, complete_table, detached, spans, tails_of
from truepost.features.series import require_distinct_times, series_rows
from truepost.features.sketches import Span
from truepost.regression.passes import Passes
from truepost.spec import Rows, SumOverRows
from truepost.summaries.summary import Summary
from truepost.tables.cluster import dask_parts, require_meant_as_text
from truepost.tables.codes import require_no_codes
from truepost.tables.frames import TableLike, Weights, as_frame, complete_rows, is_dask, row_name
from truepost.tables.held import kind_held
from truepost.tables.parts import Parts, Tally, plus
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


@one_blas_thread()
def summarise(
    formula: str,
    data: TableLike,
    weights: Weights,
    *,
    noise_sd: float | None = None,
    prior_sd: float | None = None,
    noise: str | None = None,
    se: bool = False,
    link: Link = IDENTITY,
    held: bool = False,
    noise_corr: float | None = None,
) -> Summarised:
    """Freeze features from these data, and summarise the rows. `Features.freeze` explains the sds.

    Every row stays in memory if it is to be `held`, and under a `noise` formula or an ar term.
    """
    source = as_source(data)
    parsed = Formula.parse(formula, list(source.columns), weights)
    freeze = partial(Features.freeze, parsed, noise_sd=noise_sd, prior_sd=prior_sd, link=link)
    if parsed.series or held:
        source = source.held() if isinstance(source, Parts) else as_frame(source)
    if parsed.series:
        freeze = partial(_with_distinct_times, parsed, freeze, noise_corr=noise_corr)
    if noise is not None:
        return _with_noise(parsed, noise, as_frame(source), weights, partial(freeze, se=se))
    if (frame := _in_memory(source)) is None:
        passes = _passes(source, parsed, weights)
        features = _frozen_in_passes(parsed, passes, freeze)
        if is_dask(source):
            bare = [name for name, need in needs_of([parsed]).items() if need == "anything"]
            require_meant_as_text(source, {k: v for k, v in features.levels.items() if k in bare})
        return _streamed(features, passes, {})
    table, precisions = complete_table(frame, parsed.columns, weights)
    features = freeze(table.frame, weights=precisions)
    if _too_wide(source, features, table.frame):
        return _streamed(features, _passes(source, parsed, weights), {})
    return _held(features, table, precisions, len(frame), {})


def as_source(data: TableLike) -> Any:
    """Leave a table that comes in parts as it is, and make any other a DataFrame."""
    return data if isinstance(data, Parts) or is_dask(data) else as_frame(data)


def has_outcomes(formula: Formula, template: pd.DataFrame) -> bool:
    """Whether the response is a column of booleans or of labels, and so can only be yes or no."""
    response = formula.responses[0]
    if not isinstance(response, ColumnNode):
        return False
    column = ColumnReader(template, [response.name]).columns[response.name]
    return kind_held(response.name, column) in ("booleans", "text", "categories")


@one_blas_thread()
def summarise_more(
    features: Features,
    data: TableLike,
    weights: Weights,
    ranges: Ranges,
    usual: Ranges | None = None,
) -> Summarised:
    """Summarise rows under frozen features. The result's ranges include these `ranges`.

    `usual` says where the earlier responses mostly lie, which helps to tell a code for "missing".
    """
    source = as_source(data)
    if (frame := _in_memory(source)) is None or _too_wide(source, features, frame):
        return _streamed(features, _passes(source, features.formula, weights), ranges, usual)
    table, precisions = complete_table(frame, features.formula.columns, weights)
    return _held(features, table, precisions, len(frame), ranges, usual)


def _with_distinct_times(
    formula: Formula, freeze: Callable[..., Features], table: pd.DataFrame, **options: Any
) -> Features:
    assert formula.series is not None
    series = series_rows(formula.series, Evaluator(ColumnReader(table, formula.columns), {}))
    shown = table[formula.series.time.name]
    require_distinct_times(formula.series, series, shown, partial(row_name, table))
    return freeze(table, **options)


def _with_noise(
    formula: Formula, noise: str, frame: pd.DataFrame, weights: Weights, freeze: partial[Features]
) -> Summarised:
    of_noise = parse_noise(noise, formula, list(frame.columns), weights)
    columns = list(dict.fromkeys([*formula.columns, *of_noise.predictor_columns]))
    table, precisions = complete_rows(frame, columns, weights)
    _require_few_cells(len(table), len(formula.terms) + len(of_noise.terms))
    noise_features = Features.freeze(of_noise, table, weights=precisions)
    features = freeze(table, weights=precisions, noise_features=noise_features)
    _require_few_cells(len(table), len(features.names) + len(noise_features.names))
    mean = summarise_more(features, table, precisions, {})
    spread = summarise_more(noise_features, table, None, {})
    for found in (spread, mean):  # Each has days for its own dates.
        table[found.table.columns] = found.table
    return replace(
        mean,
        dropped_rows=len(frame) - len(table),
        table=table,
        rows=replace(mean.rows, noise_design=spread.rows.design),
        noise=NoiseInputs(noise_features, spread.summary, spread.ranges),
    )


def _require_few_cells(rows: int, columns: int) -> None:
    if columns > MOST_NOISE_COLUMNS or rows * columns > MOST_NOISE_CELLS:
        raise ValueError(
            f"Varying noise takes at most {MOST_NOISE_COLUMNS} columns in its two formulas and "
            f"{MOST_NOISE_CELLS:,} rows × columns, and this has {rows:,} rows and at least "
            f"{columns} columns: use fewer columns, or a sample of the rows."
        )


def _in_memory(source: Any) -> pd.DataFrame | None:
    if isinstance(source, Parts):
        return source.held() if source.is_short else None
    return None if is_dask(source) else source


def _too_wide(source: Any, features: Features, table: pd.DataFrame) -> bool:
    return isinstance(source, Parts) and len(table) * len(features.names) > HELD_DESIGN


def _passes(source: Any, formula: Formula, weights: Weights) -> Passes:
    if is_dask(source):
        source, weights = dask_parts(source, formula.columns, weights)
    return Passes(source, formula.columns, weights)


def _frozen_in_passes(formula: Formula, passes: Passes, freeze: partial[Features]) -> Features:
    def add_up(of: Callable[[pd.DataFrame], Tally]) -> Tally:
        return passes.add_up(lambda table, _: of(table), "Placing levels, centres and knots")

    placed = place(formula, passes.template, add_up)
    if not needs_sample(formula, passes.template):
        return freeze(passes.template, placed=placed)
    table, precisions = passes.sample()
    return freeze(table, weights=precisions, placed=placed)


def _held(
    features: Features,
    table: ColumnReader,
    precisions: Array,
    offered: int,
    ranges: Ranges,
    usual: Ranges | None = None,
) -> Summarised:
    if (frame := features.with_days(table.frame)) is not table.frame:
        table = ColumnReader(frame, features.formula.columns)
    rows = as_rows(features, table, precisions)
    require_no_codes(tails_of(features, table), {**(usual or {}), **ranges})
    with blas_threads_for(len(features.names)):
        summary = Summary.of(rows)
    return Summarised(
        features=features,
        summary=summary,
        ranges=spans(features, table, ranges),
        census=Census.of(features, table),
        dropped_rows=offered - table.rows,
        table=detached(features, table, rows.design),
        rows=rows,
        sum_over_rows=rows.sum_over,
    )


def _streamed(
    features: Features, passes: Passes, ranges: Ranges, usual: Ranges | None = None
) -> Summarised:
    found = passes.add_up(partial(_summary_and_spans, features), "Summarising the rows")
    require_no_codes(found["tails"], {**(usual or {}), **ranges})
    merged = Tally({name: Span(*ends) for name, ends in ranges.items()}) + found["spans"]
    table, precisions = passes.sample(len(features.names))
    table = features.with_days(table)
    return Summarised(
        features=features,
        summary=found["summary"],
        ranges={name: (span.low, span.high) for name, span in merged.items()},
        census=found["census"],
        dropped_rows=passes.dropped_rows,
        table=table,
        rows=as_rows(features, table, precisions),
        sum_over_rows=partial(_again, features, passes),
    )


def _summary_and_spans(features: Features, table: pd.DataFrame, precisions: Array) -> Tally:
    found = _over_design(features, Summary.of, table, precisions)
    columns = ColumnReader(features.with_days(table), features.formula.columns)
    ranges = Tally({name: Span(*ends) for name, ends in spans(features, columns, {}).items()})
    tails = Tally(tails_of(features, columns))
    return Tally(summary=found, spans=ranges, tails=tails, census=Census.of(features, columns))


def _again(features: Features, passes: Passes, of: Callable[[Rows], Any]) -> Any:
    return passes.add_up(partial(_over_design, features, of), "Reading the rows again")


def _over_design(
    features: Features, of: Callable[[Rows], Any], table: pd.DataFrame, precisions: Array
) -> Any:
    table, width = features.with_days(table), len(features.names)
    # A block with fewer rows than columns would cost more to add than to summarise.
    parts = blocks(len(table), min(width, 500_000 // width))
    return reduce(plus, (of(as_rows(features, table.iloc[k], precisions[k])) for k in parts))
