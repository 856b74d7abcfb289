"""Choose kernels and length scales by the evidence of the whole model.

The evidence costs the cube of the rows, so the search starts on a few rows, and each optimum starts
the search on twice as many. Kernels that fall behind are dropped on the way.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from truepost.arrays import Array
from truepost.features.gp.basis import Wish
from truepost.features.gp.evidence import (
    Hyperparameters,
    Marginal,
    Quadratic,
    SearchRows,
    log_evidence,
)
from truepost.features.gp.sample import Rest, centred
from truepost.features.gp.stationary import ORDERS, Kernel
from truepost.spec import WEAK_SD
from truepost.threads import blas_threads_for

# Rows, and the most steps on them: the kernels compete in the first stages, and the last is for
# the winner alone.
_HEATS, _FINAL = ((250, 40), (500, 20), (1000, 20)), (2000, 10)
# These are in units of log evidence.
_WORTH_A_STEP, _OUT_OF_THE_RUNNING = 0.1, 15.0
_COST_OF_ROUGHNESS = 1.0  # for each place down `ORDERS`, since a rougher kernel needs more centres
_LENGTH_PRIOR_SD, _LONGEST_STEP = 2.0, 1.5  # in log scale
_SCOUT = "gaussian"
# Over sd(y). Under a wider prior, the response is as small as what rounding leaves of the kernel.
_WIDEST_PRIOR = 1_000
# A given σ or τ is taken to be within this factor of sd(y), which keeps the search finite.
_WIDEST_RATIO = 1e12


class _Contender(NamedTuple):
    """One entry in the race between kernels. `name` is that of each term that was given none."""

    name: str
    at: Hyperparameters
    score: float = -np.inf


class Search:
    """The search for one model's kernels, on rows in random order. `run` gives its result.

    It holds the `rows` with each response in units of its own sd, where the scales start, and which
    hyperparameters are free.
    """

    def __init__(self, rows: SearchRows, wishes: Sequence[Wish], rest: Rest) -> None:
        prior_sd, noise_sd = rest.prior_sd, rest.noise_sd
        self.rows, typical, unit = _in_own_units(rows, rest)
        y, linear = self.rows.responses, self.rows.linear
        fitted = linear @ (linear.T @ (typical[:, None] * y)) / typical.sum()
        unexplained = _root_mean_square(y - fitted if prior_sd is None else y, typical)
        unexplained = np.where(unexplained > 1 / _WIDEST_RATIO, unexplained, 1.0)
        smooth_sd = unexplained if prior_sd is None else _clipped(prior_sd / unit)
        group_sd, mean_weight = np.minimum(unexplained, 1), 1 if rest.se else rows.weights.mean()
        sigma = 0.3 * group_sd if noise_sd is None else _clipped(noise_sd / unit / mean_weight**0.5)

        # The scales come in five runs: the smooths' sds, the groups', σ, the rest of γ, the memory.
        smooths, slopes = len(wishes) + len(self.rows.smooths), self.rows.noise_columns.shape[1] - 1
        runs = [smooths, len(rows.effects), 1, slopes, len(rows.series)]
        starts = [smooth_sd, group_sd, sigma, np.ones(len(unit)), np.ones(len(unit))]
        self._scales = np.repeat(np.log(starts), runs, axis=0).T
        self._linear_sd = WEAK_SD * _root_mean_square(y, typical) if prior_sd is None else smooth_sd
        self._smooth_units = np.outer(unexplained, np.ones(smooths))  # of the priors on their sds
        self._learns_smooths, self._wishes = prior_sd is None, wishes
        self._spreads = [_spread(x[:, :-1]) for x in rows.curves]
        own = np.repeat([prior_sd is None, True, noise_sd is None, True, True], runs)
        shared = np.repeat([w.length_scales is None for w in wishes], list(map(len, self._spreads)))
        self._free = np.append(shared, np.tile(own, len(unit)))

    def run(self) -> Hyperparameters:
        """Find the best kernel, and a local maximum of the evidence times the priors under it."""
        names = [_SCOUT] if all(wish.kernel for wish in self._wishes) else list(ORDERS)
        usual = self._start(self.rows)
        field = [_Contender(name, usual) for name in names]
        # Each response needs a factorisation of its own, so more responses get fewer rows.
        share, seen = len(self._scales) ** (-1 / 3), 0
        self._find_smooth_units(self.rows.take(slice(round(share * _HEATS[0][0]))))
        for size, steps in (*_HEATS, _FINAL):
            rows = self.rows.take(slice(round(share * size)))
            if len(rows.weights) == seen:
                break
            if (size, steps) == _FINAL:
                return self._climb(rows, field[0], steps).at
            seen, field = len(rows.weights), self._race(rows, field, steps)
            # From long length scales, fast wiggles look like noise. So try from short ones too.
            short = self._start(rows, short=True)
            pairs = zip(usual.kernels, short.kernels, strict=True)
            if any(np.log(a.length_scales[0] / b.length_scales[0]) > 2 for a, b in pairs):
                scout = self._climb(rows, _Contender(_SCOUT, short), steps)
                if scout.score > field[0].score + _COST_OF_ROUGHNESS:
                    field = self._race(rows, [_Contender(name, scout.at) for name in names], steps)
        return field[0].at

    def _start(self, rows: SearchRows, *, short: bool = False) -> Hyperparameters:
        """Start length scales at about the distance between any two rows, or between neighbours."""
        kernels = []
        for x, wish, spread in zip(rows.curves, self._wishes, self._spreads, strict=True):
            inputs, on_a_curve = len(spread), len(x) / len(np.unique(x[:, -1]))
            length = min(np.sqrt(inputs), 8 * on_a_curve ** (-1 / inputs) if short else np.inf)
            given = wish.length_scales
            kernels.append(Kernel(_SCOUT, length * spread if given is None else given))
        return Hyperparameters(kernels, self._scales, self._linear_sd)

    def _find_smooth_units(self, rows: SearchRows) -> None:
        """Set the unit of each smooth's prior to what all the other parts leave, by a trial fit.

        A longer length scale with a larger sd fits almost as well. So in a unit that large group
        effects or a few noisy rows had swollen, the prior alone would stretch the length scales.
        """
        is_alone = self._scales.shape[1] - len(rows.series) == 2  # One curve and σ are all.
        if is_alone or not self._learns_smooths:
            return
        at = self._climb(rows, _Contender(_SCOUT, self._start(rows)), _HEATS[0][1]).at
        grams = [kernel(x, x) for kernel, x in zip(at.kernels, rows.curves, strict=True)]
        for response, units in enumerate(self._smooth_units):
            marginal = Marginal(rows, at, response, grams)
            left, noise = marginal.partial_residuals()[:, : len(units)], marginal.noise.diagonal()
            weights = 1 / np.maximum(noise, np.median(noise))
            size = _root_mean_square(centred(left, weights) if rows.flat.size else left, weights)
            units[size > 0] = size[size > 0]

    def _race(self, rows: SearchRows, field: list[_Contender], steps: int) -> list[_Contender]:
        """Let each contender climb, and give those that are still in the running, best first."""
        field = sorted((self._climb(rows, each, steps) for each in field), key=lambda c: -c.score)
        return [each for each in field if each.score >= field[0].score - _OUT_OF_THE_RUNNING]

    def _climb(self, rows: SearchRows, start: _Contender, steps: int) -> _Contender:
        """Take Newton steps in whatever is not given, and damp them after one that fails."""
        pairs = zip(self._wishes, start.at.kernels, strict=True)
        kernels = [Kernel(wish.kernel or start.name, k.length_scales) for wish, k in pairs]
        at, free = start.at._replace(kernels=kernels), self._free
        here, damping = self._log_posterior(rows, at), 0.0
        for _ in range(steps):
            gradient, curvature = here.gradient[free], here.curvature[np.ix_(free, free)]
            step = np.zeros(len(free))
            step[free] = np.linalg.lstsq(curvature + damping * np.eye(len(gradient)), gradient)[0]
            if here.gradient @ step / 2 < _WORTH_A_STEP:
                break
            step *= min(1, _LONGEST_STEP / np.abs(step).max())
            there = self._log_posterior(rows, trial := at.moved_by(step))
            if there.value > here.value:
                at, here, damping = trial, _corrected(there, here, step), damping / 4
            else:
                damping = 4 * damping + 2 * (step @ here.curvature @ step) / (step @ step)
        roughness = list(ORDERS).index(start.name)
        return _Contender(start.name, at, here.value - _COST_OF_ROUGHNESS * roughness)

    def _log_posterior(self, rows: SearchRows, at: Hyperparameters) -> Quadratic:
        """Add the log priors of the hyperparameters to the log evidence.

        A smooth's sd is half-Cauchy, a group effect's sd and σ are exponential, and the rest of γ
        is normal. Each length scale has a wide log-normal prior about its usual start, which
        matters only where the evidence is flat, and the noise's memory has one about a gap.
        """
        pairs = zip(at.kernels, self._start(rows).kernels, strict=True)
        ratios = np.hstack([own.length_scales / usual.length_scales for own, usual in pairs])
        priors = [_normal(np.log(ratios), _LENGTH_PRIOR_SD)]
        for scales, units in zip(at.scales, self._smooth_units, strict=True):
            log_sds, gamma, log_memory = rows.split(scales)
            priors += [
                _half_cauchy(log_sds[: len(units)] - np.log(units)),
                _exponential(np.append(log_sds[len(units) :], gamma[0])),
                _normal(gamma[1:], 1.0),
                _normal(log_memory, _LENGTH_PRIOR_SD),
            ]
        values, slopes, bends = np.hstack(priors)
        with blas_threads_for(len(rows.weights)):
            value, gradient, curvature = log_evidence(rows, at)
        return Quadratic(value + values.sum(), gradient + slopes, curvature + np.diag(bends))


def _in_own_units(rows: SearchRows, rest: Rest) -> tuple[SearchRows, Array, Array]:
    """Put each response in units of its own sd, and the columns as their priors see them.

    With the new rows come the row weights by which sizes are judged, and each response's unit.
    """
    weights, ones, is_flat = rows.weights, np.ones(len(rows.weights)), bool(rows.flat.size)
    # A few very precise studies must not set the unit.
    typical = np.minimum(weights, np.median(weights)) if rest.se else weights
    deviations = centred(rows.responses, typical)
    unit = _root_mean_square(deviations, typical)
    unit = np.where(unit > 0, unit, rest.prior_sd or rest.noise_sd or 1.0)
    if rest.prior_sd and rest.prior_sd > _WIDEST_PRIOR * max(unit.min(), rest.noise_sd or 0):
        raise ValueError(
            f"The prior sd is also the sd of a gp term's curve, and {rest.prior_sd:g} is more than "
            f"the limit of {_WIDEST_PRIOR:,} times the response's; give a smaller one, or none."
        )
    linear, smooths = rows.linear, rows.smooths
    if rest.prior_sd is None:
        linear = _orthogonal(centred(linear, typical) if is_flat else linear, typical)
        if linear.size and len(weights) - is_flat - linear.shape[1] < 2:
            # With so few degrees of freedom left, a fit learns one sd for the ordinary columns.
            linear, smooths = linear[:, :0], [*smooths, np.pad(rows.linear, ((0, 0), (0, 1)))]
    scaled = rows._replace(
        smooths=smooths,
        linear=linear,
        noise_columns=np.column_stack([ones, _orthogonal(centred(rows.noise_columns, ones), ones)]),
        known_variances=rows.known_variances / unit**2,
        responses=(deviations if is_flat else rows.responses) / unit,
        # On top of known variances, the learned part of the noise is not weighted.
        weights=ones if rest.se else weights / weights.mean(),
    )
    return scaled, typical, unit


def _corrected(new: Quadratic, old: Quadratic, step: Array) -> Quadratic:
    """Give `new` the curvature along `step` that the two gradients show, by one BFGS update."""
    seen, expected = old.gradient - new.gradient, new.curvature @ step
    if seen @ step < 0.1 * expected @ step:
        return new
    update = np.outer(seen, seen) / (seen @ step) - np.outer(expected, expected) / (expected @ step)
    return new._replace(curvature=new.curvature + update)


# Each prior gives three rows: its log density, that one's slope, and the slope's rate of fall.


def _normal(x: Array, sd: float) -> Array:
    return np.array([-((x / sd) ** 2) / 2, -x / sd**2, np.full(len(x), sd**-2)])


def _half_cauchy(log_sd: Array) -> Array:
    share = special.expit(2 * log_sd)  # sd² / (1 + sd²)
    return np.array([log_sd - np.logaddexp(0, 2 * log_sd), 1 - 2 * share, 4 * share * (1 - share)])


def _exponential(log_sd: Array) -> Array:
    sd = np.exp(log_sd)
    return np.array([log_sd - sd, 1 - sd, sd])


def _clipped(ratio: Array) -> Array:
    return np.clip(ratio, 1 / _WIDEST_RATIO, _WIDEST_RATIO)


def _orthogonal(columns: Array, weights: Array) -> Array:
    """Find orthogonal columns of mean square 1 that span the same as these."""
    roots = np.sqrt(weights / weights.sum())[:, None]
    return linalg.orth(roots * columns) / roots


def _root_mean_square(columns: Array, weights: Array) -> Array:
    return np.sqrt(np.average(columns**2, 0, weights))


def _spread(x: Array) -> Array:
    """Estimate each column's standard deviation in a way that a few wild values do not move."""
    return np.array([np.ptp(np.quantile(np.unique(column), [0.1, 0.9])) / 2.56 for column in x.T])
