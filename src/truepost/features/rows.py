"""From a typed table to the arrays of a fit or of a prediction."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truepost.arrays import Array
from truepost.features.feature_map import Features
from truepost.features.sketches import Span
from truepost.spec import LARGEST_VALUE, Rows
from truepost.tables.frames import select


def spans(
    features: Features, table: pd.DataFrame, earlier: Mapping[str, tuple[float, float]]
) -> dict[str, tuple[float, float]]:
    """The range of each numeric predictor, over these rows and the earlier ones."""
    ranges = dict(earlier)
    for name in features.numeric_columns if len(table) else ():
        span = Span(*earlier.get(name, ())) + Span.of(table[name].to_numpy(dtype=float))
        ranges[name] = (span.low, span.high)
    return ranges


def rows_to_predict(
    features: Features,
    frame: pd.DataFrame,
    ranges: Mapping[str, tuple[float, float]],
    design_of: Callable[[pd.DataFrame], Array] | None = None,
) -> tuple[Array, NDArray[np.bool_]]:
    """Φ, with NaN where a predictor is missing, and which rows leave a predictor's range.

    `design_of` stands in for the features' own `design`.
    """
    table = select(frame, features.formula.predictor_columns, features.formula.known_columns)
    known = table.notna().all(axis=1).to_numpy()
    design = np.full((len(frame), len(features.names)), np.nan)
    outside = np.zeros(len(frame), dtype=bool)
    if known.any():
        table = features.with_days(table.loc[known])
        design[known] = (design_of or features.design)(table)
        for name, (low, high) in ranges.items():
            values = table[name].to_numpy(dtype=float)
            outside[known] |= (values < low) | (values > high)
    return design, outside


def as_rows(features: Features, table: pd.DataFrame, weights: Array) -> Rows:
    rows = Rows(features.design(table), features.response(table), weights)
    for names, values in ((features.names, rows.design), (features.responses, rows.response)):
        sizes = np.maximum(values.max(axis=0, initial=0), -values.min(axis=0, initial=0))
        if sizes.max() > LARGEST_VALUE:
            raise ValueError(
                f"{names[int(sizes.argmax())]} reaches {sizes.max():.3g}, and values beyond "
                "1e100 cannot be squared and summed: rescale it."
            )
    return rows
