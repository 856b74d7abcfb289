"""The rows from which gp terms are placed, with what the rest of the model reads from them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truepost.arrays import Array
from truepost.features.contrasts import recoding
from truepost.features.gp.evidence import SearchRows
from truepost.features.ids import read_ids, series_rows
from truepost.features.rows import as_rows

if TYPE_CHECKING:
    from truepost.features.feature_map import Features

MOST_CANDIDATES = 10_000
# A sample takes this many rows of a group together, or the whole group if it is smaller.
_RUN = 10


class Rest(NamedTuple):
    """The model without its gp terms, and its table. `Features.freeze` explains the fields."""

    features: "Features"
    frame: pd.DataFrame
    weights: Array
    noise_features: "Features | None"
    se: bool
    noise_sd: float | None
    prior_sd: float | None
    noise_corr: float | None


def search_rows(rest: Rest, curves: Sequence[Array]) -> SearchRows:
    """Gather what each part of the model reads from a sample, scaled as its prior sees it.

    `curves` holds each gp term's inputs and codes, for every row of the table.
    """
    features, table = rest.features, rest.features.reader(rest.frame)
    series = features.formula.series and series_rows(features.formula.series, table)
    chosen = _candidates(curves, [read_ids(table, each.by)[0] for each in features.groups])
    frame, weights = rest.frame.iloc[chosen], rest.weights[chosen]
    rows = as_rows(features, features.reader(frame), weights)
    design, is_flat = rows.design, features.has_intercept and rest.prior_sd is None
    if rest.prior_sd is None and design.size:
        factors, scale_groups = features.contrasts
        if factors:
            design = design @ recoding(factors, np.average(design, 0, weights))
        design = _standardised(design, weights, scale_groups, centre=is_flat)
    effects = []
    for each, own in zip(features.groups, rows.groups, strict=True):
        # The search takes a group's effects as independent. They are nearest to that if a slope
        # that may be correlated with the intercept is centred.
        with_intercept = each.grouping.terms[0][1:] if each.grouping.has_intercept else ()
        for j, column in enumerate(each.grouping.design(own).T):
            column = _standardised(column[:, None], weights, [0], centre=j in with_intercept)
            effects.append(np.column_stack([column, own.codes]))
    # A curve could pass only for a positive correlation in time, so the search knows no other.
    times, may_be_positive = [], rest.noise_corr is None or rest.noise_corr > 0
    if series and may_be_positive and (series.before >= 0).any():
        gap = np.median((series.times - series.times[series.before])[series.before >= 0])
        steps = (series.times[chosen] - series.times.min()) / gap
        times = [np.column_stack([steps, series.codes[chosen].astype(float)])]
    smooths, varying = features.smooths.values(), rest.noise_features
    noise = as_rows(varying, varying.reader(frame), weights).design if varying else design[:, :0]
    return SearchRows(
        curves=[x[chosen] for x in curves],
        smooths=[np.pad(design[:, own], ((0, 0), (0, 1))) for own in smooths],
        effects=effects,
        series=times,
        flat=np.ones((len(frame), int(is_flat))),
        linear=np.delete(design, [*range(is_flat), *(j for own in smooths for j in own)], axis=1),
        noise_columns=_standardised(noise, weights, range(noise.shape[1]), centre=True),
        known_variances=np.outer(rest.se / weights, np.ones(len(features.responses))),
        responses=rows.response,
        weights=weights,
    )


def shuffled_without_copies(sample: SearchRows) -> SearchRows:
    """Put the rows in a seeded order that does not depend on the one they came in.

    Rows with the same predictors and groups count once if their responses are all the same too. If
    those differ, the rows are replicates, which tell the noise.
    """
    columns = [*sample.curves, sample.linear, sample.noise_columns, *sample.series]
    columns = np.hstack([*columns, *sample.smooths, *sample.effects])
    _, twin = np.unique(columns, return_inverse=True, axis=0)
    # The other predictors only break ties, since they depend on how levels are named. The mean
    # height of a row's curve does not, so it comes before them.
    y, inputs = pd.Series(sample.responses[:, 0]), np.hstack([x[:, :-1] for x in sample.curves])
    heights = [y.groupby(x[:, -1]).transform("mean") for x in sample.curves]
    order = np.lexsort([twin, *heights, sample.weights, *sample.responses.T, *inputs.T[::-1]])
    first = order[np.unique(twin[order], return_index=True)[1]]
    differs = (sample.responses != sample.responses[first[twin]]).any(axis=1)
    kept = order[np.isin(order, first) | np.isin(twin[order], twin[differs])]
    groupings = [effect[:, -1].astype(np.intp) for effect in sample.effects]
    return sample.take(_with_groups_together(np.random.default_rng(0).permutation(kept), groupings))


def centred(columns: Array, weights: Array) -> Array:
    """Subtract each column's weighted mean, so that a constant column becomes exactly 0."""
    shifted = columns - columns[0]
    return shifted - np.average(shifted, 0, weights)


def _standardised(columns: Array, weights: Array, groups: Sequence[int], *, centre: bool) -> Array:
    """Scale the columns to a mean square of 1, which is pooled over those in one of `groups`."""
    if not columns.size:
        return columns
    columns = centred(columns, weights) if centre else columns
    _, group = np.unique(groups, return_inverse=True)
    squares = np.bincount(group, np.average(columns**2, 0, weights)) / np.bincount(group)
    return columns / np.sqrt(np.where(squares > 0, squares, 1))[group]


def _candidates(curves: Sequence[Array], groupings: Sequence[NDArray[np.intp]]) -> NDArray[np.intp]:
    """Take every row or, of a long table, a seeded sample and the extremes of each input."""
    if (rows := len(curves[0])) <= MOST_CANDIDATES:
        return np.arange(rows)
    size = rows if groupings else MOST_CANDIDATES
    drawn = _with_groups_together(np.random.default_rng(0).choice(rows, size, False), groupings)
    extremes = [find(x[:, :-1], axis=0) for x in curves for find in (np.argmin, np.argmax)]
    return np.unique(np.concatenate([drawn[:MOST_CANDIDATES], *extremes]))


def _with_groups_together(
    rows: NDArray[np.intp], groupings: Sequence[NDArray[np.intp]]
) -> NDArray[np.intp]:
    """Reorder shuffled rows so that those of one group come in runs.

    The first rows are a sample. Of many small groups, a random one would hold a row each, and
    could not tell their effects from noise. The runs follow the grouping that has the most groups
    of two rows or more. A large group is cut into many runs, so that no sample is all one group.
    """
    if not groupings:
        return rows
    codes = max((each[rows] for each in groupings), key=lambda c: np.sum(np.bincount(c) > 1))
    runs = pd.Series(rows).groupby(codes).cumcount() // _RUN
    return rows[np.argsort(runs.groupby([codes, runs], sort=False).ngroup(), kind="stable")]
