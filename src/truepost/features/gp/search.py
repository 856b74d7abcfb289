"""Choose kernels and length scales by the evidence of the whole model.

The evidence costs the cube of the rows, so the search starts on a few rows, and each optimum starts
the search on twice as many. Kernels that fall behind are dropped on the way. The rows must be in
random order, with inputs and responses of about unit spread.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from truepost.arrays import Array
from truepost.features.gp.evidence import (
    Hyperparameters,
    Quadratic,
    SearchRows,
    log_evidence,
    partial_residuals,
)
from truepost.features.gp.stationary import ORDERS, Kernel
from truepost.threads import blas_threads_for

# Rows, and the most steps on them: the kernels compete in the first stages, and the last is for
# the winner alone.
_HEATS, _FINAL = ((250, 40), (500, 20), (1000, 20)), (2000, 10)
# These are in units of log evidence.
_WORTH_A_STEP, _OUT_OF_THE_RUNNING = 0.1, 15.0
_COST_OF_ROUGHNESS = 1.0  # for each place down `ORDERS`, since a rougher kernel needs more centres
_LENGTH_PRIOR_SD, _LONGEST_STEP = 2.0, 1.5  # in log scale
_SCOUT = "gaussian"


@dataclass(frozen=True)
class SearchSettings:
    """What the search takes as known. Each array has a value for each response."""

    kernels: tuple[str | None, ...]  # each term's name, or None to choose it
    unit_lengths: tuple[bool, ...]  # whether each term's length scales are held at 1
    linear_sd: Array  # the prior sd of the ordinary columns
    unexplained: Array  # the root mean square of what those leave of the response
    smooth_units: Array  # the scale of the prior on each gp and rbf term's sd, in a row
    smooth_sd: Array | None  # the sd of every gp and rbf term, or None to learn each
    noise_sd: Array | None


@dataclass(frozen=True)
class _Contender:
    """One entry in the race between kernels. `name` is that of each term that was given none."""

    name: str
    at: Hyperparameters
    score: float = -np.inf


def most_likely_hyperparameters(sample: SearchRows, given: SearchSettings) -> Hyperparameters:
    """Find the best kernel, and a local maximum of the evidence times the priors under it."""
    names = list(ORDERS) if None in given.kernels else [_SCOUT]
    field = [_start(sample, given, name) for name in names]
    # Each response needs a factorisation of its own, so more responses get fewer rows.
    share, seen = sample.responses.shape[1] ** (-1 / 3), 0
    given = _with_own_units(sample[: round(share * _HEATS[0][0])], given)
    for stage in (*_HEATS, _FINAL):
        rows, steps = sample[: round(share * stage[0])], stage[1]
        if len(rows) == seen:
            break
        if stage == _FINAL:
            return _climb(rows, given, field[0], steps).at
        field = _ranked([_climb(rows, given, contender, steps) for contender in field])
        # From long length scales, fast wiggles look like noise. So try from short ones too.
        short = _start(rows, given, _SCOUT, short=True)
        if (short.at.vector < _start(rows, given, _SCOUT).at.vector - 2).any():
            scout = _climb(rows, given, short, steps)
            if scout.score > field[0].score + _COST_OF_ROUGHNESS:
                restarts = [_renamed(scout, given, name) for name in names]
                field = _ranked([_climb(rows, given, contender, steps) for contender in restarts])
        seen = len(rows)
    return field[0].at


def _with_own_units(rows: SearchRows, given: SearchSettings) -> SearchSettings:
    """Set the unit of each smooth's prior to what all the other parts leave, by a trial fit.

    A longer length scale with a larger sd fits almost as well. So in a unit that large group
    effects or a few noisy rows had swollen, the prior alone would stretch the length scales.
    """
    parts = len(rows.inputs) + len(rows.smooths) + len(rows.group_effects)
    if given.smooth_sd is not None or parts == rows.noise_columns.shape[1] == 1:
        return given
    at = _climb(rows, given, _start(rows, given, _SCOUT), _HEATS[0][1]).at
    units = given.smooth_units.copy()
    for response, noise in enumerate(rows.noise_variances(at.gamma).T):
        left = partial_residuals(rows, at, response)[:, : units.shape[1]]
        weights = 1 / np.maximum(noise, np.median(noise))
        left -= rows.flat_intercept * np.average(left, 0, weights)
        size = np.sqrt(np.average(left**2, 0, weights))
        units[response, size > 0] = size[size > 0]
    return replace(given, smooth_units=units)


def _ranked(field: Sequence[_Contender]) -> list[_Contender]:
    best = max(contender.score for contender in field)
    running = [contender for contender in field if contender.score >= best - _OUT_OF_THE_RUNNING]
    return sorted(running, key=lambda contender: -contender.score)


def _start(
    rows: SearchRows, given: SearchSettings, name: str, *, short: bool = False
) -> _Contender:
    """Start length scales at about the distance between any two rows, or between neighbours."""
    kernels = []
    each = zip(rows.inputs, rows.levels, given.kernels, given.unit_lengths, strict=True)
    for x, codes, kernel, is_unit in each:
        inputs, on_a_curve = x.shape[1], len(x) / max(len(np.unique(codes)), 1)
        length = min(np.sqrt(inputs), 8 * on_a_curve ** (-1 / inputs) if short else np.inf)
        kernels.append(Kernel(kernel or name, np.full(inputs, 1.0 if is_unit else length)))
    left = np.minimum(given.unexplained, 1)
    smooth_sd = given.unexplained if given.smooth_sd is None else given.smooth_sd
    sds = [smooth_sd] * (len(kernels) + len(rows.smooths)) + [left] * len(rows.group_effects)
    gamma = np.zeros((len(left), rows.noise_columns.shape[1]))
    gamma[:, 0] = np.log(0.3 * left if given.noise_sd is None else given.noise_sd)
    log_memory = np.zeros((len(left), int(rows.series is not None)))
    at = Hyperparameters(tuple(kernels), np.log(sds).T, gamma, log_memory, given.linear_sd)
    return _Contender(name, at)


def _renamed(contender: _Contender, given: SearchSettings, name: str) -> _Contender:
    pairs = zip(contender.at.kernels, given.kernels, strict=True)
    kernels = tuple(replace(kernel, name=fixed or name) for kernel, fixed in pairs)
    return _Contender(name, replace(contender.at, kernels=kernels))


def _climb(rows: SearchRows, given: SearchSettings, start: _Contender, steps: int) -> _Contender:
    """Take Newton steps in whatever is not given, and damp them after one that fails."""
    at = start.at
    own = np.repeat(
        [given.smooth_sd is None, True, given.noise_sd is None],
        [len(at.kernels) + len(rows.smooths), len(rows.group_effects), at.gamma.shape[1]],
    )
    own = np.pad(own, (0, at.log_memory.shape[1]), constant_values=True)
    lengths = np.repeat(np.logical_not(given.unit_lengths), [x.shape[1] for x in rows.inputs])
    free = np.append(lengths, np.tile(own, len(at.gamma)))
    here, damping = _log_posterior(rows, given, at), 0.0
    for _ in range(steps):
        gradient, curvature = here.gradient[free], here.curvature[np.ix_(free, free)]
        step = np.zeros(len(free))
        step[free] = np.linalg.lstsq(curvature + damping * np.eye(len(gradient)), gradient)[0]
        if here.gradient @ step / 2 < _WORTH_A_STEP:
            break
        step *= min(1, _LONGEST_STEP / np.abs(step).max())
        trial = at.moved_to(at.vector + step)
        there = _log_posterior(rows, given, trial)
        if there.value > here.value:
            at, here, damping = trial, _corrected(there, here, step), damping / 4
        else:
            damping = 4 * damping + 2 * (step @ here.curvature @ step) / (step @ step)
    roughness = list(ORDERS).index(start.name)
    return _Contender(start.name, at, here.value - _COST_OF_ROUGHNESS * roughness)


def _corrected(new: Quadratic, old: Quadratic, step: Array) -> Quadratic:
    """Give `new` the curvature along `step` that the two gradients show, by one BFGS update."""
    seen, expected = old.gradient - new.gradient, new.curvature @ step
    if seen @ step < 0.1 * expected @ step:
        return new
    update = np.outer(seen, seen) / (seen @ step) - np.outer(expected, expected) / (expected @ step)
    return replace(new, curvature=new.curvature + update)


def _log_posterior(rows: SearchRows, given: SearchSettings, at: Hyperparameters) -> Quadratic:
    """Add the log priors of the hyperparameters to the log evidence.

    A smooth's sd is half-Cauchy, a group effect's sd and σ are exponential, and the
    rest of γ is normal. Each length scale has a wide log-normal prior about the distance between
    rows, which matters only where the evidence is flat, and the noise's memory has one about a gap.
    """
    priors = [
        _normal(np.log(kernel.length_scales), np.log(x.shape[1]) / 2, _LENGTH_PRIOR_SD)
        for kernel, x in zip(at.kernels, rows.inputs, strict=True)
    ]
    smooths = len(at.kernels) + len(rows.smooths)
    each = zip(at.log_sds, at.gamma, at.log_memory, given.smooth_units, strict=True)
    for log_sds, gamma, log_memory, units in each:
        priors += [
            _half_cauchy(log_sds[:smooths] - np.log(units)),
            _exponential(np.append(log_sds[smooths:], gamma[0])),
            _normal(gamma[1:], 0.0, 1.0),
            _normal(log_memory, 0.0, _LENGTH_PRIOR_SD),
        ]
    values, slopes, bends = np.hstack(priors)
    with blas_threads_for(len(rows)):
        evidence = log_evidence(rows, at)
    return Quadratic(
        evidence.value + values.sum(),
        evidence.gradient + slopes,
        evidence.curvature + np.diag(bends),
    )


# Each prior gives three rows: its log density, that one's slope, and the slope's rate of fall.


def _normal(x: Array, mean: float, sd: float) -> Array:
    z = (x - mean) / sd
    return np.array([-(z**2) / 2, -z / sd, np.full(len(z), sd**-2)])


def _half_cauchy(log_sd: Array) -> Array:
    share = special.expit(2 * log_sd)  # sd² / (1 + sd²)
    return np.array([log_sd - np.logaddexp(0, 2 * log_sd), 1 - 2 * share, 4 * share * (1 - share)])


def _exponential(log_sd: Array) -> Array:
    sd = np.exp(log_sd)
    return np.array([log_sd - sd, 1 - sd, sd])
