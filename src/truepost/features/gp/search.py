"""Choose kernels and length scales by the evidence of a Gaussian process.

The evidence costs the cube of the rows, so the search starts on a few rows, and each optimum starts
the search on twice as many. Kernels that fall behind are dropped on the way. The sample must be in
random order, with inputs and responses of about unit spread.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from truepost.arrays import Array
from truepost.features.gp.evidence import Quadratic, Sample, Scales, log_evidence
from truepost.features.gp.stationary import ORDERS, Kernel

# Rows, and the most steps on them: the kernels compete in the first stages, and the last is for
# the winner alone.
_HEATS, _FINAL = ((250, 40), (500, 20), (1000, 20)), (2000, 10)
# These are in units of log evidence.
_WORTH_A_STEP, _OUT_OF_THE_RUNNING = 0.1, 15.0
_COST_OF_ROUGHNESS = 1.0  # for each place down `ORDERS`, since a rougher kernel needs more centres
_LENGTH_PRIOR_SD, _LONGEST_STEP = 2.0, 1.5  # in log scale
_SCOUT = "gaussian"


@dataclass(frozen=True)
class Given:
    """What is not to be chosen: for each term its kernel, and whether its length scales are 1."""

    kernels: tuple[str | None, ...]
    unit_lengths: tuple[bool, ...]
    prior_sd: Array | None
    noise_sd: Array | None


@dataclass(frozen=True)
class _Contender:
    """`name` is the kernel of each term that was given none."""

    name: str
    scales: Scales
    score: float = -np.inf


def most_likely_scales(sample: Sample, given: Given) -> Scales:
    names = list(ORDERS) if None in given.kernels else [_SCOUT]
    field = [_start(sample, given, name) for name in names]
    # Each response needs a factorisation of its own, so more responses get fewer rows.
    share, seen = sample.responses.shape[1] ** (-1 / 3), 0
    for stage in (*_HEATS, _FINAL):
        rows, steps = sample[: round(share * stage[0])], stage[1]
        if len(rows) == seen:
            break
        if stage == _FINAL:
            return _climb(rows, given, field[0], steps).scales
        field = _ranked([_climb(rows, given, contender, steps) for contender in field])
        # From long length scales, fast wiggles look like noise. So try from short ones too.
        short = _start(rows, given, _SCOUT, short=True)
        if (short.scales.logs < _start(rows, given, _SCOUT).scales.logs - 2).any():
            scout = _climb(rows, given, short, steps)
            if scout.score > field[0].score + _COST_OF_ROUGHNESS:
                restarts = [_renamed(scout, given, name) for name in names]
                field = _ranked([_climb(rows, given, contender, steps) for contender in restarts])
        seen = len(rows)
    return field[0].scales


def _ranked(field: Sequence[_Contender]) -> list[_Contender]:
    best = max(contender.score for contender in field)
    running = [contender for contender in field if contender.score >= best - _OUT_OF_THE_RUNNING]
    return sorted(running, key=lambda contender: -contender.score)


def _start(sample: Sample, given: Given, name: str, *, short: bool = False) -> _Contender:
    """With length scales of about the distance between any two rows, or between neighbours."""
    kernels = []
    for x, kernel, is_unit in zip(sample.inputs, given.kernels, given.unit_lengths, strict=True):
        rows, inputs = x.shape
        length = min(np.sqrt(inputs), 8 * rows ** (-1 / inputs) if short else np.inf)
        kernels.append(Kernel(kernel or name, np.full(inputs, 1.0 if is_unit else length)))
    ones = np.ones(sample.responses.shape[1])
    prior_sd = ones if given.prior_sd is None else given.prior_sd
    noise_sd = 0.3 * ones if given.noise_sd is None else given.noise_sd
    return _Contender(name, Scales(tuple(kernels), prior_sd, noise_sd))


def _renamed(contender: _Contender, given: Given, name: str) -> _Contender:
    pairs = zip(contender.scales.kernels, given.kernels, strict=True)
    kernels = tuple(replace(kernel, name=fixed or name) for kernel, fixed in pairs)
    return _Contender(name, replace(contender.scales, kernels=kernels))


def _climb(sample: Sample, given: Given, start: _Contender, steps: int) -> _Contender:
    """Newton's method in the scales that are not given, damped after a step that fails."""
    scales, outputs = start.scales, sample.responses.shape[1]
    free = np.repeat(
        [*np.logical_not(given.unit_lengths), given.prior_sd is None, given.noise_sd is None],
        [*(x.shape[1] for x in sample.inputs), outputs, outputs],
    )
    here, damping = _log_posterior(sample, scales), 0.0
    for _ in range(steps):
        gradient, curvature = here.gradient[free], here.curvature[np.ix_(free, free)]
        step = np.zeros(len(free))
        step[free] = np.linalg.lstsq(curvature + damping * np.eye(len(gradient)), gradient)[0]
        if here.gradient @ step / 2 < _WORTH_A_STEP:
            break
        step *= min(1, _LONGEST_STEP / np.abs(step).max())
        trial = scales.at(scales.logs + step)
        there = _log_posterior(sample, trial)
        if there.value > here.value:
            scales, here, damping = trial, _corrected(there, here, step), damping / 4
        else:
            damping = 4 * damping + 2 * (step @ here.curvature @ step) / (step @ step)
    roughness = list(ORDERS).index(start.name)
    return _Contender(start.name, scales, here.value - _COST_OF_ROUGHNESS * roughness)


def _corrected(new: Quadratic, old: Quadratic, step: Array) -> Quadratic:
    """`new`, with the curvature along `step` that the two gradients show: one BFGS update."""
    seen, expected = old.gradient - new.gradient, new.curvature @ step
    if seen @ step < 0.1 * expected @ step:
        return new
    update = np.outer(seen, seen) / (seen @ step) - np.outer(expected, expected) / (expected @ step)
    return replace(new, curvature=new.curvature + update)


def _log_posterior(sample: Sample, scales: Scales) -> Quadratic:
    """The evidence times the priors of the log scales.

    τ is half-Cauchy and σ exponential, as in a fit. Each ℓ has a wide log-normal prior about the
    distance between rows, which matters only where the evidence is flat.
    """
    counts = [len(kernel.length_scales) for kernel in scales.kernels]
    z = (scales.logs[: sum(counts)] - np.repeat(np.log(counts) / 2, counts)) / _LENGTH_PRIOR_SD
    log_tau, sigma = np.log(scales.prior_sd), scales.noise_sd
    share = special.expit(2 * log_tau)  # τ² / (1 + τ²)
    values = [-(z**2) / 2, log_tau - np.logaddexp(0, 2 * log_tau), np.log(sigma) - sigma]
    slopes = [-z / _LENGTH_PRIOR_SD, 1 - 2 * share, 1 - sigma]
    bends = [np.full(len(z), _LENGTH_PRIOR_SD**-2), 4 * share * (1 - share), sigma]
    evidence = log_evidence(sample, scales)
    return Quadratic(
        evidence.value + np.concatenate(values).sum(),
        evidence.gradient + np.concatenate(slopes),
        evidence.curvature + np.diag(np.concatenate(bends)),
    )
