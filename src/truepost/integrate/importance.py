"""Integrate over up to about 50 values by importance sampling.

Points come from a `Proposal` around every mode, and each is weighted by the posterior's density
over the proposal's. The errors are those of independent points, which the even spread of Sobol's
only improves on. The sample is refused unless its weights and its replicates bear them out.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import special

from truepost.arrays import Array
from truepost.integrate.modes import along, covariance_at, find_modes
from truepost.integrate.proposal import (
    Proposal,
    adapt,
    along_the_axes,
    best_blend,
    effective_size,
    weighted,
)
from truepost.integrate.ridges import ridge_proposals
from truepost.integrate.sampled import ImportanceSample, Modes, quantile_table
from truepost.integrate.thinning import Thinned, thin
from truepost.posterior import Conditional
from truepost.posterior.posterior import NEGLIGIBLE
from truepost.posterior.scale import Chart, LogDensity, unconstrained

MOST_VALUES, MOST_MODES = 50, 24
# Of a mean of θ, in posterior sds.
AIMED_ERROR, LARGEST_ERROR = 0.01, 0.02
# Above this Pareto k, a few weights dominate and the error cannot be estimated.
LARGEST_K = 0.7
_PILOT, _FEWEST_REPLICATES, _MOST_REPLICATES = 8192, 4, 48
# Chance parts the replicates of a sound sample so far in one of this many.
_RARITY = 1e4
# Where Gaussians at the modes, or along a ridge, are this efficient, no other ridge is sought.
_NEARLY_GAUSSIAN = 0.35
# A mode that lies this far below the heaviest, in log mass, is left out.
_IRRELEVANT = 15.0


class ImportanceError(ValueError):
    """The importance sample cannot be trusted. The message is a clause that says why."""


def importance_sample(
    of_free: LogDensity,
    chart: Chart,
    conditional: Conditional,
    free_starts: Array,
    steps: Array,
    node_count: int,
    seed: int,
    budget: int = 300_000,
) -> tuple[ImportanceSample, float]:
    """Normalise the density of θ, and return it with the log of its integral.

    `of_free` is its log in the chart's coordinates, which is worked out about `budget` times at
    most. The search for modes begins at each of the (K, S) `free_starts`. `steps` is a rough square
    root of their covariance, so that the work is done in units of about an sd.
    """
    if len(steps) > MOST_VALUES:
        raise ImportanceError(f"it takes at most {MOST_VALUES} values, not {len(steps)}")
    rng, origin, steps = np.random.default_rng(seed), free_starts[0], along_the_axes(steps)
    log_density = partial(along, of_free, origin, steps)
    first = _around_modes(log_density, np.linalg.solve(steps, (free_starts - origin).T).T)
    most = _PILOT // (4 if len(steps) <= 4 else 1)
    pilot = 2 ** int(np.log2(np.clip(budget / 16, 1024, most)))
    blend = [adapt(first, log_density, pilot, budget // 2, rng)]
    if _efficiency(first, log_density, pilot, rng) < _NEARLY_GAUSSIAN:
        rough = origin + blend[0].draw(pilot, rng) @ steps.T
        for ridge in ridge_proposals(of_free, rough, budget // 2, rng):
            blend.append(_in_steps(ridge, origin, steps))
            if _efficiency(blend[-1], log_density, pilot, rng) > _NEARLY_GAUSSIAN:
                break
    if blend[1:]:
        blend = best_blend(blend, log_density, pilot // 2, rng)
    z, log_weights, size = _sample(log_density, blend, budget, rng)
    log_mean = np.logaddexp.reduce(log_weights) - np.log(len(z))

    weights = special.softmax(log_weights)
    z, weights = z[weights > NEGLIGIBLE], weights[weights > NEGLIGIBLE]
    free = origin + z @ steps.T
    if (thinned := thin(z, free, weights, node_count, rng)) is None:
        raise ImportanceError(f"{node_count} nodes cannot stand for so irregular a posterior")
    points = chart.values(free)
    nearest_mode = partial(_nearest_mode, first, origin, steps)
    sample = ImportanceSample(
        scalars=chart.scalars,
        chart=chart,
        nodes=np.vstack(
            [chart.values(origin + first.centres[:1] @ steps.T), points[thinned.chosen]]
        ),
        weights=np.append(NEGLIGIBLE, thinned.weights),  # The mode is there only to be asked for.
        knots=quantile_table(unconstrained(chart.scalars, points), weights),
        points=points,
        point_weights=weights,
        effective_size=size,
        error=_largest_error(conditional, points, thinned, size),
        modes=Modes(np.bincount(nearest_mode(free), weights, len(first.shares)), nearest_mode),
    )
    return sample, float(log_mean + np.linalg.slogdet(steps)[1])


def pareto_smoothed(log_weights: Array) -> tuple[Array, float]:
    """Normalised log weights with a smoothed tail, and its shape k (Vehtari et al., 2024)."""
    from arviz_stats.base import array_stats

    try:
        with np.errstate(all="ignore"):
            smoothed, k = array_stats.psislw(-log_weights)
    except ValueError:  # A chain that stuck can leave a tail of equal weights.
        return special.log_softmax(log_weights), np.inf
    return smoothed, float(k)


def _around_modes(log_density: LogDensity, starts: Array) -> Proposal:
    """The Laplace approximation at every mode that holds any mass."""
    if not (modes := find_modes(log_density, starts)):
        raise ImportanceError("the density is zero or undefined wherever it was tried")
    shapes = np.array([covariance_at(log_density, mode) for mode in modes])
    masses = np.array([mode.height for mode in modes]) + np.linalg.slogdet(shapes)[1] / 2
    kept = np.argsort(-masses)[: np.sum(masses > masses.max() - _IRRELEVANT)]
    if len(kept) > MOST_MODES:
        raise ImportanceError(f"it has more than {MOST_MODES} modes, or a long curved ridge")
    return Proposal.around(
        masses[kept], np.array([modes[i].at for i in kept]), np.linalg.cholesky(shapes[kept])
    )


def _efficiency(
    proposal: Proposal, log_density: LogDensity, pilot: int, rng: np.random.Generator
) -> float:
    points, log_weights = weighted([proposal], log_density, pilot // 2, rng)
    return effective_size(points, special.softmax(log_weights)) / len(points)


def _in_steps(proposal: Proposal, origin: Array, steps: Array) -> Proposal:
    """The same proposal, for z in origin + steps @ z."""
    inverse = np.linalg.inv(steps)
    return replace(proposal, warp=replace(proposal.warp, origin=-inverse @ origin, root=inverse))


def _nearest_mode(modes: Proposal, origin: Array, steps: Array, free: Array) -> np.ndarray:
    return modes.log_terms(np.linalg.solve(steps, (free - origin).T).T).argmax(axis=0)


def _sample(
    log_density: LogDensity, blend: Sequence[Proposal], budget: int, rng: np.random.Generator
) -> tuple[Array, Array, float]:
    """Points until the error is small enough, their log weights, and their effective size."""
    batch = 2 ** int(np.log2(np.clip(budget / 16, 512, _PILOT // 2)))
    most = int(np.clip(budget * 2 / 3 // batch, _FEWEST_REPLICATES, _MOST_REPLICATES))
    points, log_weights, size = np.empty((0, blend[0].centres.shape[1])), np.empty(0), 0.0
    for count in range(1, most + 1):
        more = weighted(blend, log_density, batch, rng)
        points, log_weights = np.vstack([points, more[0]]), np.append(log_weights, more[1])
        size = effective_size(points, special.softmax(log_weights))
        hopeless = count >= 8 and size * most / count < LARGEST_ERROR**-2 / 2
        if (size >= AIMED_ERROR**-2 and count >= _FEWEST_REPLICATES) or hopeless:
            break
    if not size >= LARGEST_ERROR**-2:
        raise ImportanceError(f"its error stayed at {size**-0.5:.2g} sd, above {LARGEST_ERROR}")
    # Weights that are nearly even have no tail for a Pareto distribution to fit.
    if size < len(points) / 4 and not (k := pareto_smoothed(log_weights)[1]) <= LARGEST_K:
        raise ImportanceError(f"its weights have a Pareto k of {k:.2g}, above {LARGEST_K}")
    _require_alike(points, special.softmax(log_weights), len(points) // batch, size)
    return points, log_weights, size


def _require_alike(points: Array, weights: Array, replicates: int, size: float) -> None:
    """Each batch is an independent replicate, so their means must scatter as the error says."""
    offsets = points - weights @ points
    parts = weights[:, None] * offsets / np.sqrt(weights @ offsets**2)
    totals = parts.reshape(replicates, -1, points.shape[1]).sum(axis=1)
    scatter = np.square(totals).sum(axis=0).max() * replicates * size
    if scatter > special.chdtri(replicates - 1, 1 / (_RARITY * points.shape[1])):
        raise ImportanceError("its independent replicates differ by more than its error allows")


def _largest_error(conditional: Conditional, points: Array, thinned: Thinned, size: float) -> float:
    """The means of θ lose nothing by thinning, but those of the Gaussian values can."""
    gaussians, weights = conditional.given(points[thinned.chosen]), thinned.weights
    means = gaussians.means - weights @ gaussians.means
    variances = weights @ means**2 / size + thinned.added_variance(means)
    spread = gaussians.spread(weights, weights)
    return float(np.sqrt((variances[spread > 0] / spread[spread > 0]).max(initial=1 / size)))
