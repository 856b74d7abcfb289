"""Integrate over up to about 50 values by importance sampling.

Points come from a `Proposal` around every mode, and each is weighted by the posterior's density
over the proposal's. The errors are those of independent points, which the even spread of Sobol's
only improves on. The sample is refused unless its weights and its replicates bear them out.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import special

from truepost.arrays import Array
from truepost.integrate.effort import Effort
from truepost.integrate.errors import IntegrationError
from truepost.integrate.modes import Mode, root_at
from truepost.integrate.proposal import Proposal, adapt, best_blend, effective_size, weighted
from truepost.integrate.ridges import ridge_proposals
from truepost.integrate.sampled import ImportanceSample, Modes, quantile_table
from truepost.integrate.thinning import thin
from truepost.posterior import Conditional
from truepost.posterior.posterior import NEGLIGIBLE
from truepost.posterior.scale import Intervals, LogDensity

MOST_VALUES, MOST_MODES = 50, 24
# These are errors of a mean of θ, in posterior sds.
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
# A far node lies where the log density has fallen this far.
_FALL = 32.0
# These distances are in the mode's widths.
_DISTANCES = 4 * 1.2 ** np.arange(120)
_VERY_FAR = np.array([1e4, 1e6])


def importance_sample(
    conditional: Conditional,
    modes: list[Mode],
    effort: Effort,
    rng: np.random.Generator,
    keep: Callable[[Array], Array] | None,
) -> tuple[ImportanceSample, float]:
    """Normalise the density of θ, and give the log of its integral. `integrate` explains `keep`."""
    chart, log_density = conditional.chart, conditional.log_density
    far, far_weights = _far_nodes(conditional, modes[0])
    try:
        first = _around_modes(log_density, modes)
        blend = _fitted(first, log_density, effort.points, rng)
        free, log_weights, size = _sample(log_density, blend, effort.points, rng)
    except np.linalg.LinAlgError as error:
        raise IntegrationError("it is too narrow in some direction for double precision") from error

    weights = special.softmax(log_weights)
    free, weights = free[weights > NEGLIGIBLE], weights[weights > NEGLIGIBLE]
    points = chart.values(free)
    sds = [each.light_tailed and (each.lower, each.upper) == (0, np.inf) for each in chart.scalars]
    others = keep(free) if keep else points[:, sds] ** 2
    tries = (thin(free, others, weights, more * effort.nodes, rng) for more in (1, 2, 4, 8))
    if (thinned := next(filter(None, tries), None)) is None:
        raise IntegrationError("a few nodes cannot stand for so irregular a posterior")
    node_weights = thinned.fewest() if effort.fewest_nodes else thinned.weights
    nodes, used = points[thinned.chosen], node_weights > 0
    shares = np.bincount(first.nearest(free), weights, len(first.shares))
    sample = ImportanceSample(
        method="importance sampling",
        scalars=chart.scalars,
        chart=chart,
        nodes=np.vstack([chart.values(first.warp.origin[None]), nodes[used], far]),
        # The first node is the mode, which is there only to be asked for.
        weights=np.concatenate([[NEGLIGIBLE], node_weights[used], far_weights]),
        far_count=len(far),
        knots=quantile_table(Intervals(chart.scalars).free(points), weights),
        points=points,
        point_weights=weights,
        effective_size=size,
        error=thinned.error(conditional.given(nodes), node_weights, size),
        modes=Modes(shares, first.nearest),
    )
    return sample, float(np.logaddexp.reduce(log_weights) - np.log(len(log_weights)))


def pareto_smoothed(log_weights: Array) -> tuple[Array, float]:
    """Smooth the tail of the log weights, and give its shape k too (Vehtari et al., 2024)."""
    from arviz_stats.base import array_stats

    try:
        with np.errstate(all="ignore"):
            smoothed, k = array_stats.psislw(-log_weights)
    except ValueError:  # A chain that stuck can leave a tail of equal weights.
        return special.log_softmax(log_weights), np.inf
    return smoothed, float(k)


def _around_modes(log_density: LogDensity, modes: list[Mode]) -> Proposal:
    """Make the first proposal, with a Student t at every mode that holds any mass."""
    roots = np.array([root_at(log_density, mode) for mode in modes])
    masses = np.array([mode.height for mode in modes]) + np.linalg.slogdet(roots)[1]
    kept = np.argsort(-masses)[: np.sum(masses > masses.max() - _IRRELEVANT)]
    if len(kept) > MOST_MODES:
        raise IntegrationError(f"it has more than {MOST_MODES} modes, or a long curved ridge")
    return Proposal.around(masses[kept], np.array([modes[i].at for i in kept]), roots[kept])


def _fitted(
    first: Proposal, log_density: LogDensity, budget: int, rng: np.random.Generator
) -> list[Proposal]:
    """Choose the proposals to draw from: the first one refitted, and any that follow ridges."""
    most = _PILOT // (4 if first.centres.shape[1] <= 4 else 1)
    pilot = 2 ** int(np.log2(np.clip(budget / 16, 1024, most)))

    @np.errstate(invalid="ignore")  # On a plateau, all of a ridge's points can be impossible.
    def will_do(proposal: Proposal) -> bool:
        points, log_weights = weighted([proposal], log_density, pilot // 2, rng)
        return effective_size(points, special.softmax(log_weights)) > _NEARLY_GAUSSIAN * len(points)

    start = first.sliced(log_density) if len(first.shares) == 1 else first
    found = [adapt(start, log_density, pilot, budget // 2, rng)]
    if will_do(start):
        return found
    # A proposal that fits badly can be far too wide, but its heaviest points are near the mass.
    points, log_weights = weighted(found, log_density, pilot, rng)
    rough = points[np.argsort(-log_weights)[: pilot // 16]]
    for ridge in ridge_proposals(log_density, rough, budget // 2, rng):
        found.append(ridge)
        if will_do(ridge):
            break
    return best_blend(found, log_density, pilot // 2, rng) if found[1:] else found


def _sample(
    log_density: LogDensity, blend: Sequence[Proposal], budget: int, rng: np.random.Generator
) -> tuple[Array, Array, float]:
    """Draw until the error is small. Give the points, their log weights and effective size."""
    batch = 2 ** int(np.log2(np.clip(budget / 16, 512, _PILOT // 2)))
    ample = max(budget * 2 // 3 // batch, _FEWEST_REPLICATES)
    most = min(2 * ample, _MOST_REPLICATES)
    points, log_weights, size = np.empty((0, blend[0].centres.shape[1])), np.empty(0), 0.0
    for count in range(1, most + 1):
        more = weighted(blend, log_density, batch, rng)
        points, log_weights = np.vstack([points, more[0]]), np.append(log_weights, more[1])
        size = effective_size(points, special.softmax(log_weights))
        hopeless = count >= 8 and size * most / count < LARGEST_ERROR**-2 / 2
        wanted = AIMED_ERROR if count < ample else LARGEST_ERROR
        if (size >= wanted**-2 and count >= _FEWEST_REPLICATES) or hopeless:
            break
    if not size >= LARGEST_ERROR**-2:
        raise IntegrationError(f"its error stayed at {size**-0.5:.2g} sd, above {LARGEST_ERROR}")
    # Weights that are nearly even have no tail for a Pareto distribution to fit.
    if size < len(points) / 4 and not (k := pareto_smoothed(log_weights)[1]) <= LARGEST_K:
        raise IntegrationError(f"its weights have a Pareto k of {k:.2g}, above {LARGEST_K}")
    _require_alike(points, special.softmax(log_weights), len(points) // batch, size)
    return points, log_weights, size


def _require_alike(points: Array, weights: Array, replicates: int, size: float) -> None:
    """Refuse a sample whose batches, which are independent, scatter more than its error allows."""
    offsets = points - weights @ points
    parts = weights[:, None] * offsets / np.sqrt(weights @ offsets**2)
    totals = parts.reshape(replicates, -1, points.shape[1]).sum(axis=1)
    scatter = np.square(totals).sum(axis=0).max() * replicates * size
    if scatter > special.chdtri(replicates - 1, 1 / (_RARITY * points.shape[1])):
        raise IntegrationError("its independent replicates differ by more than its error allows")


def _far_nodes(conditional: Conditional, mode: Mode) -> tuple[Array, Array]:
    """Find values of θ in the tails of the scalars that may be heavy-tailed, and their weights.

    No point falls there, but a moment may still be growing. So a node stands on each side of each
    axis, where the density has all but vanished. As on a lattice, a moment that owes much to those
    nodes is infinite.
    """
    chart, rays = conditional.chart, np.vstack([np.diag(mode.widths), -np.diag(mode.widths)])
    distances, falls = np.zeros((2, len(rays)))
    for distance in _DISTANCES:
        if len(going := np.flatnonzero(falls < _FALL)):
            distances[going] = distance
            falls[going] = mode.height - conditional.log_density(mode.at + distance * rays[going])
    _require_fourth_moments(conditional.log_density, mode.at, rays, distances)
    with np.errstate(all="ignore"):
        nodes = chart.values(mode.at + distances[:, None] * rays)
    weights = np.exp(-np.maximum(falls, 0)) * distances
    heavy = [not scalar.light_tailed for scalar in chart.scalars]
    moved = (nodes != chart.values(mode.at[None]))[:, heavy].any(axis=1)
    kept = moved & (weights > 0) & np.isfinite(nodes).all(axis=1)
    return nodes[kept], weights[kept]


def _require_fourth_moments(of_free: LogDensity, mode: Array, rays: Array, reach: Array) -> None:
    """Refuse tails with no fourth moment, on which the error of an sd rests.

    Over m axes, the density must fall faster than r^−(m + 4). That is tried along the diagonal of
    the m axes with the longest tails, for each m.
    """
    size = len(mode)
    longer = np.arange(size) + size * reach.reshape(2, size).argmax(axis=0)
    diagonals = np.cumsum(rays[longer[np.argsort(-reach[longer])]], axis=0)
    near, far = (of_free(mode + distance * diagonals) for distance in _VERY_FAR)
    with np.errstate(invalid="ignore"):
        powers = (near - far) / np.log(_VERY_FAR[1] / _VERY_FAR[0])
    if (powers < np.arange(1, size + 1) + 4.01).any():
        raise IntegrationError("a tail is so heavy that no sample can measure the sds")
