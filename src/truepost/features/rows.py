"""From a typed table to the arrays of a fit or of a prediction."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truepost.arrays import Array
from truepost.features.columns import ColumnReader
from truepost.features.feature_map import Features
from truepost.features.nodes import columns_of
from truepost.features.series import series_rows
from truepost.features.sketches import Span
from truepost.spec import LARGEST_VALUE, GroupRows, Id, Rows, SeriesRows
from truepost.tables.codes import Tails, is_code, require_no_codes
from truepost.tables.frames import Weights, require_some_row, select, without_gaps
from truepost.tables.names import listing, match_columns

_NEW, _UNKNOWN = "\0new", "\0unknown"  # ids that no table has


def complete_table(
    frame: pd.DataFrame, columns: Sequence[str], weights: Weights
) -> tuple[ColumnReader, Array]:
    """Drop the incomplete rows, as `complete_rows` does, but without copying the others.

    The result may share the frame's memory, so a fit keeps it only once it is `detached`.
    """
    table = ColumnReader(select(frame, columns), columns)
    kept, precisions, gaps = without_gaps(
        frame, columns, weights, {*filter(table.is_finite, columns)}
    )
    require_some_row(len(frame), len(kept), gaps)
    return table if len(kept) == len(frame) else ColumnReader(kept, columns), precisions


def detached(features: Features, table: ColumnReader, design: Array) -> pd.DataFrame:
    """Copy the table, so that the user's later edits cannot reach it.

    Columns that the design already holds as they are share its memory, and are not copied again.
    """
    copied = {j: n for j, n in features.verbatim.items() if table.columns[n].dtype == np.float64}
    shared = pd.DataFrame(design, table.frame.index, copy=False).iloc[:, list(copied)]
    shared.columns = list(copied.values())
    others = table.frame.drop(columns=shared.columns).copy()
    return pd.concat([others, shared], axis=1).reindex(columns=table.frame.columns)


def spans(
    features: Features, table: ColumnReader, earlier: Mapping[str, tuple[float, float]]
) -> dict[str, tuple[float, float]]:
    """Give the range of each numeric predictor, over these rows and the earlier ones."""
    ranges = dict(earlier)
    for name in features.numeric_columns if table.rows else ():
        extent = table.extent(name)
        span = Span(*earlier.get(name, ())) + Span(extent.low, extent.high)
        ranges[name] = (span.low, span.high)
    return ranges


def tails_of(features: Features, table: ColumnReader) -> dict[str, Tails]:
    """Take the ends of each column of numbers, among which any code for "missing" is found."""
    names = [name for name, need in features.needs.items() if need == "numbers" and table.rows]
    levels = features.levels
    extents = {name: table.extent(name) for name in names if name not in levels}
    return {name: Tails.of(table.columns[name], e.low, e.high) for name, e in extents.items()}


def rows_to_predict(
    features: Features,
    frame: pd.DataFrame,
    ranges: Mapping[str, tuple[float, float]],
    design_of: Callable[[pd.DataFrame], Array] | None = None,
) -> tuple[Array, NDArray[np.bool_]]:
    """Give Φ, with NaN where a predictor is missing, and which rows leave a predictor's range.

    `design_of` stands in for the features' own `design`.
    """
    table = select(frame, features.formula.predictor_columns, features.formula.known_columns)
    known = table.notna().all(axis=1).to_numpy()
    design = np.full((len(frame), len(features.names)), np.nan)
    outside = np.zeros(len(frame), dtype=bool)
    if known.any():
        table = features.with_days(table.loc[known])
        _require_no_codes(features, table, ranges)
        design[known] = (design_of or features.design)(table)
        for name, (low, high) in ranges.items():
            values = table[name].to_numpy(dtype=float)
            outside[known] |= (values < low) | (values > high)
    return design, outside


def offset_to_predict(features: Features, frame: pd.DataFrame) -> Array:
    """Give each new row's offset, or NaN where a column that it reads has no value."""
    table = select(frame, columns_of(features.formula.offsets), features.formula.known_columns)
    known, offset = table.notna().all(axis=1).to_numpy(), np.full(len(frame), np.nan)
    offset[known] = features.offset(table.loc[known])
    return offset


def _require_no_codes(
    features: Features, table: pd.DataFrame, ranges: Mapping[str, tuple[float, float]]
) -> None:
    """One may well ask for a prediction at -10 or 99, so only the plainest codes are refused."""
    for name in ranges:
        if name not in features.dates and table[name].dtype.kind in "fiu":
            values = table[name].to_numpy(dtype=float)
            for end in filter(is_code, {values.min(), values.max()}):
                require_no_codes({name: Tails.of(table[name][values == end], end, end)}, ranges)


def ids_to_predict(
    features: Features, frame: pd.DataFrame, new_group: bool
) -> tuple[tuple[GroupRows, ...], SeriesRows | None, NDArray[np.bool_]]:
    """Give the rows' groups and series, and which rows lack no input. The others get a new id.

    With `new_group`, a column of ids that the table lacks stands for one new group or series.
    """
    formula = features.formula
    found = match_columns(formula.known_columns, list(frame.columns))
    if (absent := [name for name in formula.id_columns if not found[name]]) and not new_group:
        raise ValueError(
            f"The table has no column {listing(absent)} to say which group a row is in. Add it or, "
            "to predict for a new group, give --new-group, or new_group=True in Python."
        )
    frame = frame.assign(**dict.fromkeys(absent, _NEW))
    table = select(frame, formula.input_columns, formula.known_columns)
    known = table.notna().all(axis=1).to_numpy()
    table = features.with_days(table.loc[known])

    def filled(values: np.ndarray, elsewhere: float) -> Any:
        whole = np.full((len(frame), *values.shape[1:]), elsewhere, values.dtype)
        whole[known] = values
        return whole

    def ids(own: GroupRows | SeriesRows, by: Sequence[str]) -> tuple[Any, tuple[Id, ...]]:
        unknown = [(_UNKNOWN,) * len(by)] if by else []
        return filled(own.codes, len(own.levels) if by else 0), (*own.levels, *unknown)

    each = zip(features.group_rows(table), features.groups, strict=True)
    groups = tuple(GroupRows(*ids(own, term.by), filled(own.slopes, 0)) for own, term in each)
    if not (term := formula.series):
        return groups, None, known
    series = series_rows(term, features.evaluator(table, formula.input_columns))
    return groups, SeriesRows(*ids(series, term.by), filled(series.times, np.nan)), known


def as_rows(features: Features, table: pd.DataFrame | ColumnReader, weights: Array) -> Rows:
    table = ColumnReader.of(table, features.formula.columns)
    groups, series = features.group_rows(table), features.series_rows(table)
    design, response = features.design(table), features.explained(table, weights)
    rows = Rows(design, response, weights, None, groups, series)
    if features.formula.offsets or features.link.rule:
        rows = replace(rows, offset=features.offset(table), observed=features.response(table))
    known = {j: table.extent(name).size for j, name in features.verbatim.items()}
    _require_moderate(features.names, rows.design, known)
    _require_moderate(features.responses, rows.response, {})
    for each, own in zip(features.groups, groups, strict=True):
        _require_moderate(each.grouping.effects, each.grouping.design(own), {})
    return rows


def _require_moderate(names: Sequence[str], values: Array, known: Mapping[int, float]) -> None:
    """Refuse columns too large to be squared. `known` has the greatest size of some of them."""
    sizes = [
        known[j] if j in known else max(x.max(initial=0), -x.min(initial=0))
        for j, x in enumerate(values.T)
    ]
    if max(sizes) > LARGEST_VALUE:
        raise ValueError(
            f"{names[int(np.argmax(sizes))]} reaches {max(sizes):.3g}, and values beyond "
            "1e100 cannot be squared and summed: rescale it."
        )
