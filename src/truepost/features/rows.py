"""From a typed table to the arrays of a fit or of a prediction."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truepost.arrays import Array
from truepost.features.columns import ColumnReader
from truepost.features.evaluator import Evaluator
from truepost.features.ids import read_ids, series_rows
from truepost.spec import LARGEST_VALUE, GroupRows, Id, Rows, SeriesRows
from truepost.tables.names import listing, match_columns

if TYPE_CHECKING:  # `Features.freeze` needs `as_rows` to place a gp term.
    from truepost.features.feature_map import Features

# Under a link, an offset beyond this is no logarithm: it would stand for an exposure of 5e21.
_LARGEST_OFFSET = 50
_NEW, _UNKNOWN = "\0new", "\0unknown"  # ids that no table has


def as_rows(features: Features, table: ColumnReader, weights: Array) -> Rows:
    """Evaluate all that a fit reads from complete rows, and refuse values that it cannot take."""
    rows = inputs_of(features, table, weights)
    y = Evaluator(table, features.states).responses(features.formula.responses)
    explained = _explained(features, table, y, weights, rows.offset)
    sizes = {j: table.extent(name).size for j, name in features.verbatim.items()}
    require_moderate(features.names, rows.design, sizes)
    require_moderate(features.responses, explained)
    for each, own in zip(features.groups, rows.groups, strict=True):
        require_moderate(each.grouping.effects, each.grouping.design(own))
    return replace(rows, response=explained, observed=None if explained is y else y)


def inputs_of(features: Features, table: ColumnReader, weights: Array) -> Rows:
    """Evaluate all but the response, from rows that lack no input."""
    part, formula = Evaluator(table, features.states), features.formula
    design = part.design(features.blocks)
    offset = np.sum([*map(part.numbers, formula.offsets)], 0) if formula.offsets else None
    groups = [
        GroupRows(*read_ids(table, own.by), part.design(own.blocks)) for own in features.groups
    ]
    series = formula.series and series_rows(formula.series, table)
    return Rows(design, design[:, :0], weights, None, tuple(groups), series, offset=offset)


def _explained(
    features: Features, table: ColumnReader, y: Array, weights: Array, offset: Array | None
) -> Array:
    """Give what the terms explain: the responses on the link's scale, less any offset."""
    link = features.link
    if not (possible := link.is_possible(y[:, 0], weights)).all():
        i = int(possible.argmin())
        trials = "" if weights[i] == 1 else f" of {weights[i]:.15g} trials"
        raise ValueError(
            f"{features.responses[0]} is {y[i, 0]:.15g}{trials} at {table.place(i)}, but must be "
            f"{link.rule}: correct that row, or choose another family."
        )
    if link.rule and offset is not None and (huge := abs(offset) > _LARGEST_OFFSET).any():
        i = int(huge.argmax())
        raise ValueError(
            f"The offset is {offset[i]:.6g} at {table.place(i)}, which is too large to add to "
            f"the log {link.exponential}: write an exposure as offset(log(exposure))."
        )
    y = link.linearised(y, weights[:, None])
    return y if offset is None else y - offset[:, None]


def require_moderate(
    names: Sequence[str], values: Array, sizes: Mapping[int, float] | None = None
) -> None:
    """Refuse columns too large to be squared. `sizes` has those that are measured already."""
    for j, x in enumerate(values.T):
        size = sizes[j] if sizes and j in sizes else max(x.max(initial=0), -x.min(initial=0))
        if size > LARGEST_VALUE:
            raise ValueError(
                f"{names[j]} reaches {size:.3g}, and values beyond 1e100 cannot be squared and "
                "summed: rescale it."
            )


def with_new_ids(features: Features, frame: pd.DataFrame, new_group: bool) -> pd.DataFrame:
    """With `new_group`, let a column of ids that the table lacks stand for one new id."""
    formula = features.formula
    if new_group and not (formula.groups or (formula.series and formula.series.by)):
        raise ValueError("The formula has no group term, so there is no new group to predict.")
    found = match_columns(formula.known_columns, list(frame.columns))
    if (absent := [name for name in formula.id_columns if not found[name]]) and not new_group:
        raise ValueError(
            f"The table has no column {listing(absent)} to say which group a row is in. Add it or, "
            "to predict for a new group, give --new-group, or new_group=True in Python."
        )
    return frame.assign(**dict.fromkeys(absent, _NEW))


def with_gaps(features: Features, rows: Rows, known: NDArray[np.bool_]) -> Rows:
    """Spread the `known` rows among others, which have NaN for their values and a new id."""

    def ids(own: GroupRows | SeriesRows, by: Sequence[str]) -> tuple[Any, tuple[Id, ...]]:
        unknown = [(_UNKNOWN,) * len(by)] if by else []
        return _filled(own.codes, known, len(own.levels) if by else 0), (*own.levels, *unknown)

    each = zip(rows.groups, features.groups, strict=True)
    groups = tuple(GroupRows(*ids(own, f.by), _filled(own.slopes, known, 0)) for own, f in each)
    if (series := rows.series) and (term := features.formula.series):
        series = SeriesRows(*ids(series, term.by), _filled(series.times, known))
    arrays = {name: own for name, own in vars(rows).items() if isinstance(own, np.ndarray)}
    filled = {name: _filled(own, known) for name, own in arrays.items()}
    return replace(rows, groups=groups, series=series, **filled)


def _filled(values: np.ndarray, known: NDArray[np.bool_], elsewhere: float = np.nan) -> Any:
    """Spread the `values` of the known rows over all the rows."""
    whole = np.full((len(known), *values.shape[1:]), elsewhere, values.dtype)
    whole[known] = values
    return whole
