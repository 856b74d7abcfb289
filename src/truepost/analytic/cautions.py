"""What a user should know about a solution before trusting it."""

from collections.abc import Callable, Iterator
from itertools import combinations

import numpy as np
from scipy import special

from truepost.analytic.refusals import dependence
from truepost.analytic.scales import Scales
from truepost.analytic.solution import Solution
from truepost.arrays import Array
from truepost.integrate import IntegrationError
from truepost.integrate.lattice import Lattice
from truepost.integrate.sampled import ImportanceSample
from truepost.posterior.gaussians import Gaussians
from truepost.wording import listed

_CONFLICT_PROBABILITY = 0.005
# The share of the noise variance that a gp term's centres may leave out.
_MOST_LEFT_OUT = 0.5
_VALLEY_DEPTH, _LEAST_MODE_MASS = 0.05, 0.005


def cautions(solution: Solution) -> list[str]:
    """All the warnings that need no rows."""
    found = (
        _undetermined(solution),
        _separate_modes(solution),
        beyond_the_centres(solution),
        *_alike_groupings(solution),
        *solution.cautions(),
    )
    return [message for message in found if message]


def _undetermined(solution: Solution) -> str | None:
    model, rows = solution.model, solution.summary.rows
    # A gp term is meant to leave its finest features to the prior.
    columns = np.flatnonzero(~model.is_latent).tolist()
    if not rows or solution.spectrum.rank == len(model.owners):
        return None
    if rows < len(columns):
        cause = f"there are more columns ({len(columns)}) than rows ({rows})"
    elif not (cause := dependence(model, solution.units, columns)):
        return None
    message = f"The prior alone sets some combinations of the weights, because {cause}."
    if np.isinf(solution.posterior.sd).any():
        message += " Their variance is infinite: read the intervals instead."
    return message


@np.errstate(all="ignore")
def conflicts(
    solution: Solution, both: Callable[[Scales], list[Gaussians]], vague: float
) -> Iterator[str]:
    """Set each prior that the user gave beside the answer that the data give without it.

    `both` gives the Gaussian of the weights' coordinates, first as it is and then under other
    scales, in which that prior's sd is `vague` times as large.
    """
    spectrum, scales, freedom = solution.spectrum, solution.scales, 1e9
    if scales.learns_noise:
        freedom = 0 if spectrum.fits_perfectly else solution.summary.rows - spectrum.rank
    for k, prior in enumerate(solution.model.weight_priors):
        seen = (spectrum.owners == k) & (spectrum.singular_values > 0)
        if prior.warns_if == "never" or not (freedom and seen.any()):
            continue
        sd = solution.points.sds[0, k]
        try:
            within, without = both(scales.with_sd(k, vague * sd))
        except IntegrationError:
            continue
        if prior.warns_if == "it dominates":
            pull = without.whiten(within.means)[0]
            set_by_prior = max(1.0, within.variances[0, seen].sum() / sd**2)
            if (distance := pull @ pull) > special.chdtri(set_by_prior, _CONFLICT_PROBABILITY):
                yield (
                    f"The prior dominates the data: it holds the weights {np.sqrt(distance):.3g} "
                    "standard errors from where the data alone put them. Widen it, centre the "
                    "predictors, or use the default prior."
                )
            continue
        mean, root = without.means[0, seen] / sd, without.root(np.ones(1), np.ones(1))[seen] / sd
        axes, lengths, _ = np.linalg.svd(np.nan_to_num(root), full_matrices=False)
        distance = np.square(mean @ axes / np.hypot(1, lengths)).sum()
        if special.fdtrc(seen.sum(), freedom, distance / seen.sum()) < _CONFLICT_PROBABILITY:
            names = listed(solution.model.features.names[j] for j in prior.columns)
            yield (
                f"The prior for {names} conflicts with the data: the two lie "
                f"{np.sqrt(distance):.3g} sds apart. Check its units and the coding, or widen it."
            )


def _separate_modes(solution: Solution) -> str | None:
    """Whether θ has a valley that a sampler would rarely cross, with mass on both sides."""
    nodes, what, share = solution.posterior.scales, "posterior", 0.0
    if isinstance(nodes, Lattice):
        for i, name in reversed([*enumerate(nodes.names)]):
            mass = np.moveaxis(nodes.mass, i, 0).reshape(nodes.mass.shape[i], -1).sum(axis=1)
            if found := _mass_before_a_valley(mass):
                what, share = name.replace("_", " "), found
    elif isinstance(nodes, ImportanceSample) and nodes.modes and len(nodes.modes.shares) > 1:
        free, shares = nodes.chart.free(nodes.points), nodes.modes.shares
        log_density = solution.posterior.conditional.log_density
        nearest, heights = nodes.modes.nearest(free), nodes.point_weights
        first, *others = (
            np.average(free[nearest == k], 0, heights[nearest == k])
            for k in np.argsort(-shares)[: np.sum(shares > _LEAST_MODE_MASS)]
        )
        ways = (log_density(np.linspace(first, x, 11)) for x in others)
        if any(way.min() < min(way[0], way[-1]) + np.log(_VALLEY_DEPTH) for way in ways):
            share = float(shares.max())
    if not share:
        return None
    return (
        f"The {what} has separate modes, with {share:.0%} and {1 - share:.0%} of the probability: "
        "some of the data can be read as noise or as signal. The fit counts both, but NUTS may "
        "find only one. A more flexible mean may suit all the rows."
    )


def _mass_before_a_valley(mass: Array) -> float:
    rim = np.minimum(np.maximum.accumulate(mass), np.maximum.accumulate(mass[::-1])[::-1])
    below = np.cumsum(mass)
    valley = (mass < _VALLEY_DEPTH * rim) & (np.minimum(below, 1 - below) > _LEAST_MODE_MASS)
    return float(below[valley][0]) if valley.any() else 0.0


def beyond_the_centres(solution: Solution) -> str | None:
    """Whether much of what passes for noise is a curve that a gp term's centres cannot express."""
    kernels, summary = solution.model.features.kernels, solution.summary
    if not kernels or not summary.rows or solution.noise_is_rounding:
        return None
    squares = np.square(summary.raw).sum(axis=0)
    point = solution.scales.at(solution.posterior.scales.mode[None])
    unexpressed = [summary.total_weight - squares[[*term]].sum() for term in kernels]
    noise = solution.posterior.scales.weights @ solution.mean_noise
    ratio = np.square(solution.curve_sds(point)[0]) @ unexpressed / summary.rows / noise
    if ratio <= _MOST_LEFT_OUT:
        return None
    return (
        f"The gp centres do not cover the rows: they leave out {ratio:,.1f} times the noise "
        "variance, which passes for noise and bends the fit. Fit again on all the rows, and "
        "allow more centres."
    )


def _alike_groupings(solution: Solution) -> Iterator[str]:
    sums, each = solution.summary.levels, [own.grouping for own in solution.model.groupings]
    for a, b in combinations(range(len(each)), 2):
        assert sums is not None
        coincide = sums.parents(a, b) is not None and sums.parents(b, a) is not None
        if coincide and {*each[a].effects} & {*each[b].effects}:
            yield (
                f"{each[a].name} and {each[b].name} divide the rows into the same groups, so only "
                "the prior shares the variance between them: remove one."
            )
