"""From rows to each kernel term's length scales and centres, in the inputs' own units."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import linalg

from truepost.arrays import Array
from truepost.features.gp.evidence import RandomColumns, SearchRows
from truepost.features.gp.nystrom import choose_centres
from truepost.features.gp.search import SearchSettings, most_likely_hyperparameters
from truepost.features.gp.stationary import Kernel
from truepost.spec import WEAK_SD

MOST_CANDIDATES = 10_000
# A sample takes this many rows of a group together, or the whole group if it is smaller.
_RUN = 10
# However weak the signal seems, the centres express all but this share of the prior variance.
_LOOSEST_TOLERANCE = 1e-3
# In columns. Copies then make up at most a fifth of the degrees of freedom that are left for σ.
_COST_OF_A_COPY = 4
# Over sd(y). Under a wider prior, the response is as small as what rounding leaves of the kernel.
_WIDEST_PRIOR = 1_000
# A given σ or τ is taken to be within this factor of sd(y), which keeps the search finite.
_WIDEST_RATIO = 1e12


@dataclass(frozen=True, eq=False)
class Wish:
    """What the user fixed for one term.

    `centres` is the most to take for each curve, or their positions. `curves` has a row for each
    curve, which holds the code of its level under `by`, and otherwise nothing.
    """

    kernel: str | None = None
    length_scales: Array | None = None
    centres: int | Array | None = None
    curves: Array = field(default_factory=lambda: np.empty((1, 0)))

    def on_every_curve(self, x: Array) -> Array:
        """Repeat these values of the inputs for each curve, with its code."""
        return np.hstack([np.tile(x, (len(self.curves), 1)), self.curves.repeat(len(x), axis=0)])


def candidate_rows(inputs: Sequence[Array], effects: Sequence[RandomColumns]) -> NDArray[np.intp]:
    """Take every row or, of a long table, a seeded sample and the extremes of each input."""
    rows = len(inputs[0])
    if rows <= MOST_CANDIDATES:
        return np.arange(rows)
    drawn = np.random.default_rng(0).choice(
        rows, rows if effects else MOST_CANDIDATES, replace=False
    )
    drawn = _with_groups_together(drawn, effects)[:MOST_CANDIDATES]
    extremes = [find(x, axis=0) for x in inputs for find in (np.argmin, np.argmax)]
    return np.unique(np.concatenate([drawn, *extremes]))


def place(
    sample: SearchRows,
    wishes: Sequence[Wish],
    *,
    is_whole: bool,
    total_weight: float,
    prior_sd: float | None,
    noise_sd: float | None,
    room: int,
) -> list[tuple[Kernel, Array]]:
    """Choose each term's kernel and centres, with at most `room` centres in all.

    The inputs are measured from an origin among them. `total_weight` is that of all the rows, of
    which `sample` is a part unless it `is_whole`.
    """
    distinct = _shuffled_without_copies(sample)
    kernels, noise_to_signal = _choose_kernels(distinct, wishes, prior_sd, noise_sd)
    # Then the variance left unexpressed, summed over all the rows, is less than one row's noise.
    tolerances = np.minimum(noise_to_signal / (total_weight or 1), _LOOSEST_TOLERANCE)

    def chosen(k: int, most: int, tolerance: float) -> Array:
        x, curves = distinct.points[k], len(wishes[k].curves)
        if is_whole and len(np.unique(distinct.levels[k], axis=0)) == curves:
            return x[choose_centres(kernels[k], x, max(most, curves), tolerance)]
        # A level may have few rows here or none, so every curve gets centres from all the rows.
        x, most = distinct.inputs[k], max(most // curves, 1)
        return wishes[k].on_every_curve(x[choose_centres(kernels[k], x, most, tolerance)])

    centres: dict[int, Array] = {}
    for k, wish in enumerate(wishes):
        if isinstance(wish.centres, np.ndarray):
            centres[k] = wish.on_every_curve(wish.centres)
        elif wish.centres:
            centres[k] = chosen(k, wish.centres * len(wish.curves), 0)
    if (copies := len(sample) - len(distinct)) and noise_sd is None:
        # With a column for each distinct row the fit could be perfect, and copies would then pass
        # for proof that there is no noise. So each copy costs columns, down to half of them.
        others = sample.linear.shape[1] + sample.flat_intercept
        others += sum(each.columns.shape[1] for each in sample.smooths)
        room = min(room, max(len(distinct) - _COST_OF_A_COPY * copies, len(distinct) // 2) - others)
    # Terms with few inputs and curves need few centres, so they go first and leave the rest.
    waiting = [k for k in range(len(wishes)) if k not in centres]
    for k in sorted(waiting, key=lambda k: (sample.inputs[k].shape[1], len(wishes[k].curves))):
        most = (room - sum(map(len, centres.values()))) // (len(wishes) - len(centres))
        centres[k] = chosen(k, most, tolerances[k])
    return [(kernel, centres[k]) for k, kernel in enumerate(kernels)]


def standardised(columns: Array, weights: Array, groups: Sequence[int], *, centre: bool) -> Array:
    """Scale the columns to a mean square of 1, which is pooled over those in one of `groups`."""
    if not columns.size:
        return columns
    if centre:
        columns = _centred(columns, weights)
    _, group = np.unique(groups, return_inverse=True)
    squares = np.bincount(group, np.average(columns**2, 0, weights)) / np.bincount(group)
    return columns / np.sqrt(np.where(squares > 0, squares, 1))[group]


def _choose_kernels(
    sample: SearchRows, wishes: Sequence[Wish], prior_sd: float | None, noise_sd: float | None
) -> tuple[list[Kernel], Array]:
    """Find each term's kernel, and the noise variance of a row of weight 1 over the term's own.

    Of several responses, the one with the least noise counts.
    """
    if all(w.kernel and w.length_scales is not None and w.centres is not None for w in wishes):
        kernels = [Kernel(str(w.kernel), np.asarray(w.length_scales)) for w in wishes]
        return kernels, np.zeros(len(wishes))
    units = [
        _spread(x) if wish.length_scales is None else wish.length_scales
        for x, wish in zip(sample.inputs, wishes, strict=True)
    ]
    inputs = tuple(x / unit for x, unit in zip(sample.inputs, units, strict=True))
    rows, settings = _without_units(replace(sample, inputs=inputs), wishes, prior_sd, noise_sd)
    best = most_likely_hyperparameters(rows, settings)

    pairs = zip(best.kernels, units, strict=True)
    kernels = [Kernel(kernel.name, kernel.length_scales * unit) for kernel, unit in pairs]
    noise = sample.weights.sum() / (1 / rows.noise_variances(best.gamma)).sum(axis=0)
    return kernels, (noise[:, None] / np.exp(2 * best.log_sds[:, : len(wishes)])).min(axis=0)


def _without_units(
    sample: SearchRows, wishes: Sequence[Wish], prior_sd: float | None, noise_sd: float | None
) -> tuple[SearchRows, SearchSettings]:
    """State the model as the search wants it, with each response in units of its own sd."""
    weights, flat = sample.weights, sample.flat_intercept
    # A few very precise studies must not set the unit.
    has_known = sample.known_variances.any()
    typical = np.minimum(weights, np.median(weights)) if has_known else weights
    centred = _centred(sample.responses, typical)
    y_unit = _root_mean_square(centred, typical)
    y_unit = np.where(y_unit > 0, y_unit, prior_sd or noise_sd or 1.0)
    if prior_sd and prior_sd > _WIDEST_PRIOR * max(y_unit.min(), noise_sd or 0):
        raise ValueError(
            f"The prior sd is also the sd of a gp term's curve, and {prior_sd:g} is more than the "
            f"limit of {_WIDEST_PRIOR:,} times the response's; give a smaller one, or none."
        )

    def relative(sd: float | None, unit: Array) -> Array | None:
        return None if sd is None else np.clip(sd / unit, 1 / _WIDEST_RATIO, _WIDEST_RATIO)

    y = left = (centred if flat else sample.responses) / y_unit
    linear, smooths = sample.linear, sample.smooths
    if prior_sd is None:
        linear = _orthogonal(_centred(linear, typical) if flat else linear, typical)
        if linear.size and len(y) - flat - linear.shape[1] < 2:
            # With so few degrees of freedom left, a fit learns one sd for the ordinary columns.
            smooths += (RandomColumns(sample.linear, np.zeros(len(y), np.intp)),)
            linear = linear[:, :0]
        left = y - linear @ (linear.T @ (typical[:, None] * y)) / typical.sum()
    unexplained, smooth_sd = _root_mean_square(left, typical), relative(prior_sd, y_unit)
    unexplained = np.where(unexplained > 1 / _WIDEST_RATIO, unexplained, 1.0)
    weak_sd = WEAK_SD * _root_mean_square(y, typical)
    # On top of known variances, the learned part of the noise is not weighted.
    noise_unit = y_unit * np.sqrt(1 if has_known else weights.mean())
    ones = np.ones(len(y))
    noise_columns = _orthogonal(_centred(sample.noise_columns, ones), ones)
    rows = replace(
        sample,
        smooths=smooths,
        linear=linear,
        noise_columns=np.column_stack([ones, noise_columns]),
        known_variances=sample.known_variances / y_unit**2,
        responses=y,
        weights=ones if has_known else weights / weights.mean(),
    )
    return rows, SearchSettings(
        kernels=tuple(wish.kernel for wish in wishes),
        unit_lengths=tuple(wish.length_scales is not None for wish in wishes),
        linear_sd=weak_sd if smooth_sd is None else smooth_sd,
        unexplained=unexplained,
        smooth_units=np.outer(unexplained, np.ones(len(wishes) + len(smooths))),
        smooth_sd=smooth_sd,
        noise_sd=relative(noise_sd, noise_unit),
    )


def _shuffled_without_copies(sample: SearchRows) -> SearchRows:
    """Put the rows in a seeded order that does not depend on the one they came in.

    Rows with the same predictors and groups count once if their responses are all the same too. If
    those differ, the rows are replicates, which tell the noise.
    """
    columns = [*sample.points, sample.linear, sample.noise_columns]
    columns += [] if sample.series is None else [sample.series]
    for each in (*sample.smooths, *sample.group_effects):
        columns += [each.columns, each.codes]
    _, twin = np.unique(np.column_stack(columns), return_inverse=True, axis=0)
    # The other predictors only break ties, since they depend on how levels are named. The mean
    # height of a row's curve does not, so it comes before them.
    y = pd.Series(sample.responses[:, 0])
    heights = [y.groupby(codes).transform("mean") for codes in np.hstack(sample.levels).T]
    keys = [twin, *heights, sample.weights, *sample.responses.T, *np.hstack(sample.inputs).T[::-1]]
    order = np.lexsort(keys)
    first = order[np.unique(twin[order], return_index=True)[1]]
    differs = (sample.responses != sample.responses[first[twin]]).any(axis=1)
    kept = order[np.isin(order, first) | np.isin(twin[order], twin[differs])]
    shuffled = np.random.default_rng(0).permutation(kept)
    return sample[_with_groups_together(shuffled, sample.group_effects)]


def _with_groups_together(
    rows: NDArray[np.intp], effects: Sequence[RandomColumns]
) -> NDArray[np.intp]:
    """Reorder shuffled rows so that those of one group come in runs.

    The first rows are a sample. Of many small groups, a random one would hold a row each, and
    could not tell their effects from noise. The runs follow the grouping that has the most groups
    of two rows or more. A large group is cut into many runs, so that no sample is all one group.
    """
    if not effects:
        return rows
    codes = max((each.codes[rows] for each in effects), key=lambda c: np.sum(np.bincount(c) > 1))
    runs = pd.Series(rows).groupby(codes).cumcount() // _RUN
    return rows[np.argsort(runs.groupby([codes, runs], sort=False).ngroup(), kind="stable")]


def _orthogonal(columns: Array, weights: Array) -> Array:
    """Find orthogonal columns of mean square 1 that span the same as these."""
    roots = np.sqrt(weights / weights.sum())[:, None]
    return linalg.orth(roots * columns) / roots


def _root_mean_square(columns: Array, weights: Array) -> Array:
    return np.sqrt(np.average(columns**2, 0, weights))


def _centred(columns: Array, weights: Array) -> Array:
    shifted = columns - columns[0]  # so that a constant column becomes exactly 0
    return shifted - np.average(shifted, 0, weights)


def _spread(x: Array) -> Array:
    """Estimate each column's standard deviation in a way that a few wild values do not move."""
    return np.array([np.ptp(np.quantile(np.unique(column), [0.1, 0.9])) / 2.56 for column in x.T])
