"""From rows to each kernel term's length scales and centres, in the inputs' own units."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from truepost.arrays import Array
from truepost.features.gp.evidence import Sample
from truepost.features.gp.nystrom import choose_centres
from truepost.features.gp.search import Given, most_likely_scales
from truepost.features.gp.stationary import Kernel

MOST_CANDIDATES = 10_000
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
    """What the user fixed for one term. `centres` is the most to take, or their positions."""

    kernel: str | None = None
    length_scales: Array | None = None
    centres: int | Array | None = None


def candidate_rows(inputs: Sequence[Array]) -> NDArray[np.intp]:
    """Every row or, of a long table, a seeded sample and the extremes of each input."""
    rows = len(inputs[0])
    if rows <= MOST_CANDIDATES:
        return np.arange(rows)
    drawn = np.random.default_rng(0).choice(rows, MOST_CANDIDATES, replace=False)
    extremes = [find(x, axis=0) for x in inputs for find in (np.argmin, np.argmax)]
    return np.unique(np.concatenate([drawn, *extremes]))


def place(
    sample: Sample,
    wishes: Sequence[Wish],
    *,
    total_weight: float,
    prior_sd: float | None,
    noise_sd: float | None,
    room: int,
) -> list[tuple[Kernel, Array]]:
    """Each term's kernel and centres, with at most `room` centres in all.

    The inputs are measured from an origin among them. `total_weight` is that of all the rows, of
    which `sample` may be a part.
    """
    distinct = _shuffled_without_copies(sample)
    kernels, noise_to_signal = _choose_kernels(distinct, wishes, prior_sd, noise_sd)
    # Then the variance left unexpressed, summed over all the rows, is less than one row's noise.
    tolerance = min(noise_to_signal**2 / (total_weight or 1), _LOOSEST_TOLERANCE)

    centres = {k: w.centres for k, w in enumerate(wishes) if isinstance(w.centres, np.ndarray)}
    for k, (wish, x) in enumerate(zip(wishes, distinct.inputs, strict=True)):
        if isinstance(wish.centres, int):
            centres[k] = x[choose_centres(kernels[k], x, wish.centres, 0)]
    if (copies := len(sample) - len(distinct)) and noise_sd is None:
        # With a column for each distinct row the fit could be perfect, and copies would then pass
        # for proof that there is no noise. So each copy costs columns, down to half of them.
        others = sample.linear.shape[1] + sample.flat_intercept
        room = min(room, max(len(distinct) - _COST_OF_A_COPY * copies, len(distinct) // 2) - others)
    # Terms with few inputs need few centres, so they go first and leave the rest to the others.
    waiting = [k for k in range(len(wishes)) if k not in centres]
    for k in sorted(waiting, key=lambda k: sample.inputs[k].shape[1]):
        most = (room - sum(map(len, centres.values()))) // (len(wishes) - len(centres))
        x = distinct.inputs[k]
        centres[k] = x[choose_centres(kernels[k], x, max(most, 1), tolerance)]
    return [(kernel, centres[k]) for k, kernel in enumerate(kernels)]


def standardised(columns: Array, weights: Array, groups: Sequence[int], *, centre: bool) -> Array:
    """As the default prior sees them: of unit mean square, pooled over the columns of a group."""
    if not columns.size:
        return columns
    if centre:
        columns = _centred(columns, weights)
    _, group = np.unique(groups, return_inverse=True)
    squares = np.bincount(group, np.average(columns**2, 0, weights)) / np.bincount(group)
    return columns / np.sqrt(np.where(squares > 0, squares, 1))[group]


def _choose_kernels(
    sample: Sample, wishes: Sequence[Wish], prior_sd: float | None, noise_sd: float | None
) -> tuple[list[Kernel], float]:
    """The kernels, and the least σ/τ among the responses."""
    if all(w.kernel and w.length_scales is not None and w.centres is not None for w in wishes):
        return [Kernel(str(w.kernel), np.asarray(w.length_scales)) for w in wishes], 0.0
    units = [
        _spread(x) if wish.length_scales is None else wish.length_scales
        for x, wish in zip(sample.inputs, wishes, strict=True)
    ]
    centred = _centred(sample.responses, sample.weights)
    y_unit = np.sqrt(np.average(centred**2, 0, sample.weights))
    y_unit = np.where(y_unit > 0, y_unit, prior_sd or noise_sd or 1.0)
    mean_weight = float(sample.weights.mean())
    if prior_sd and prior_sd > _WIDEST_PRIOR * max(y_unit.min(), noise_sd or 0):
        raise ValueError(
            f"The prior sd is also the sd of a gp term's curve, and {prior_sd:g} is more than the "
            f"limit of {_WIDEST_PRIOR:,} times the response's; give a smaller one, or none."
        )

    def relative(sd: float | None, unit: Array) -> Array | None:
        return None if sd is None else np.clip(sd / unit, 1 / _WIDEST_RATIO, _WIDEST_RATIO)

    scales = most_likely_scales(
        replace(
            sample,
            inputs=tuple(x / unit for x, unit in zip(sample.inputs, units, strict=True)),
            responses=(centred if sample.flat_intercept else sample.responses) / y_unit,
            weights=sample.weights / mean_weight,
        ),
        Given(
            kernels=tuple(wish.kernel for wish in wishes),
            unit_lengths=tuple(wish.length_scales is not None for wish in wishes),
            prior_sd=relative(prior_sd, y_unit),
            noise_sd=relative(noise_sd, y_unit * np.sqrt(mean_weight)),
        ),
    )
    pairs = zip(scales.kernels, units, strict=True)
    kernels = [Kernel(kernel.name, kernel.length_scales * unit) for kernel, unit in pairs]
    return kernels, float(np.sqrt(mean_weight) * (scales.noise_sd / scales.prior_sd).min())


def _shuffled_without_copies(sample: Sample) -> Sample:
    """The rows in a seeded order that does not depend on the one they came in.

    Rows with the same predictors count once if their responses are all the same too. If those
    differ, the rows are replicates, which tell the noise.
    """
    predictors = np.hstack([*sample.inputs, sample.linear])
    order = np.lexsort([sample.weights, *sample.responses.T, *predictors.T[::-1]])

    def as_before(columns: Array) -> NDArray[np.bool_]:
        return (np.diff(columns[order], axis=0, prepend=np.nan) == 0).all(axis=1)

    repeats = as_before(predictors)
    group = np.cumsum(~repeats)
    copies = repeats & ~np.isin(group, group[repeats & ~as_before(sample.responses)])
    return sample[np.random.default_rng(0).permutation(order[~copies])]


def _centred(columns: Array, weights: Array) -> Array:
    shifted = columns - columns[0]  # so that a constant column becomes exactly 0
    return shifted - np.average(shifted, 0, weights)


def _spread(x: Array) -> Array:
    """About each column's standard deviation, but unmoved by a few wild values."""
    return np.array([np.ptp(np.quantile(np.unique(column), [0.1, 0.9])) / 2.56 for column in x.T])
