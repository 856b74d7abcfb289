"""What a user should know about a solution before trusting it."""

from dataclasses import replace
from itertools import combinations

import numpy as np
from scipy import special

from truepost.analytic.constant_noise import ConstantNoise, describe_dependence, resolution
from truepost.analytic.groups.solution import Grouped
from truepost.analytic.noise_formula import NoiseFormula, scalars_of
from truepost.analytic.prior_rows import PriorRows
from truepost.analytic.summary import Summary
from truepost.arrays import Array
from truepost.posterior.scale import on_free_values, unconstrained
from truepost.spec import GaussianPrior, IsotropicPrior

# Rounding draws by this many sds would begin to show in a check.
_COARSEST_RESOLUTION = 0.02
_CONFLICT_PROBABILITY = 0.005
# Of the noise variance.
_MOST_LEFT_OUT = 0.5
_VALLEY_DEPTH, _LEAST_MODE_MASS = 0.05, 0.005
_SEVERAL_NOISES = (
    "The noise has separate modes: the mean can suit some rows or others, and leave the rest to "
    "noise. NUTS may find only one. A more flexible mean would suit them all."
)


def cautions(solution: ConstantNoise, summary: Summary) -> list[str]:
    found = (
        _undetermined(solution),
        _prior_conflict(solution),
        _named_conflict(solution),
        _separate_modes(solution),
        _beyond_the_centres(solution, summary),
        why_not_to_sample(solution),
    )
    return [message for message in found if message]


def noise_cautions(formula: NoiseFormula, summary: Summary) -> list[str]:
    found = [f"With constant noise: {text}" for text in cautions(formula.constant, summary)]
    scalars = scalars_of(formula.spec)
    first, *others = unconstrained(scalars, formula.peaks)
    for other in others:
        way = on_free_values(formula.log_density, scalars)(np.linspace(first, other, 11))
        share, depth = np.exp([way[-1] - way[0], way.min() - way[-1]])
        if share > _LEAST_MODE_MASS and depth < _VALLEY_DEPTH:
            return [*found, _SEVERAL_NOISES]
    return found


def group_cautions(solution: Grouped) -> list[str]:
    found = (
        _undetermined(solution.pooled),
        _pull_of_the_prior(solution),
        *_alike_groupings(solution),
    )
    return [message for message in found if message]


def _alike_groupings(solution: Grouped) -> list[str]:
    groupings = solution.spec.groupings
    return [
        f"{groupings[a].name} and {groupings[b].name} divide the rows into the same groups, so "
        "only the prior shares the variance between them: remove one."
        for a, b in combinations(range(len(groupings)), 2)
        if {*groupings[a].effects} & {*groupings[b].effects} and solution.groups.coincide(a, b)
    ]


def _pull_of_the_prior(solution: Grouped) -> str | None:
    """As `_prior_conflict`, from a flat prior's answer at the likeliest scales."""
    spec, conditional = solution.spec, solution.conditional
    if spec.has_default_prior:
        return None
    spectrum, mode = solution.pooled.spectrum, solution.nodes.mode[None]
    if spectrum.rank < len(spec.features) or spec.latent or not spectrum.penalised.any():
        return None
    point = conditional.points(mode)
    vague = replace(point, prior_sd=1e30 * point.prior_sd)
    (flat,), (root,) = next(conditional.equations.weights(vague, conditional.by))
    (mean,), (narrower,) = next(conditional.equations.weights(point, conditional.by))
    return _dominant(np.linalg.solve(root, flat - mean), np.square(narrower).sum())


def why_not_to_sample(solution: ConstantNoise) -> str | None:
    if solution.noise_is_rounding:
        return (
            "The model fits the data perfectly, so the noise sd stops at the level of rounding "
            "and NUTS cannot run. Give the noise sd if you know it."
        )
    if resolution(solution) > _COARSEST_RESOLUTION:
        return (
            "The posterior is as narrow as the rounding of the weights, so NUTS cannot run and "
            "the sds mean little. Centre the columns, or use a larger noise sd."
        )
    return None


def _undetermined(solution: ConstantNoise) -> str | None:
    spectrum, size = solution.spectrum, len(solution.spec.features)
    # A latent term is meant to leave its finest features to the prior.
    if spectrum.rank == size or spectrum.rows == 0 or solution.spec.latent:
        return None
    if spectrum.rows < size:
        cause = f"there are more columns ({size}) than rows ({spectrum.rows})"
    else:
        cause = describe_dependence(spectrum, solution.spec)
    message = f"The prior alone sets some combinations of the weights, because {cause}."
    if np.isinf(solution.posterior.sd).any():
        message += " Their variance is infinite: read the intervals instead."
    return message


def _beyond_the_centres(solution: ConstantNoise, summary: Summary) -> str | None:
    """Whether much of what passes for noise is a curve that a gp term's centres cannot express."""
    if not solution.spec.latent or not summary.rows:
        return None
    squares, mode = np.square(summary.raw).sum(axis=0), solution.posterior.scales.mode[None]
    unexpressed = sum(
        summary.total_weight - squares[[*term]].sum() for term in solution.spec.latent
    )
    left_out = solution.latent_variance(mode)[0] * unexpressed / summary.rows
    ratio = left_out / solution.noise_and_prior_sd(mode)[0][0] ** 2
    if ratio <= _MOST_LEFT_OUT or solution.noise_is_rounding:
        return None
    return (
        f"The gp centres do not cover the rows: they leave out {ratio:,.1f} times the noise "
        "variance, which passes for noise and bends the fit. Allow more centres or, after an "
        "update, fit again on all the rows."
    )


def _separate_modes(solution: ConstantNoise) -> str | None:
    """Whether a scale has a valley that a sampler would rarely cross, with mass on both sides."""
    scales, _ = solution.integral
    for i, name in enumerate(scales.names):
        mass = np.moveaxis(scales.mass, i, 0).reshape(scales.mass.shape[i], -1).sum(axis=1)
        rim = np.minimum(np.maximum.accumulate(mass), np.maximum.accumulate(mass[::-1])[::-1])
        below = np.cumsum(mass)
        valley = (mass < _VALLEY_DEPTH * rim) & (np.minimum(below, 1 - below) > _LEAST_MODE_MASS)
        if valley.any():
            share = below[valley][0]
            return (
                f"The {name.replace('_', ' ')} has two separate modes, with {share:.0%} and "
                f"{1 - share:.0%} of the probability: some of the data can be read as noise or as "
                "signal. The closed form counts both, but NUTS may find only one."
            )
    return None


def _prior_conflict(solution: ConstantNoise) -> str | None:
    """Whether a given prior holds the weights further from least squares than chance would."""
    spec, spectrum = solution.spec, solution.spectrum
    if not isinstance(spec.prior, IsotropicPrior | GaussianPrior):
        return None
    if spec.noise_sd is not None:
        noise_variance = spec.noise_sd**2
    elif spectrum.rows > spectrum.rank and not spectrum.fits_perfectly:
        # Not the posterior's σ, which grows to absorb the very conflict that we are looking for.
        noise_variance = spectrum.residual / (spectrum.rows - spectrum.rank)
    else:
        return None
    gaussian = spectrum.diagonal(*solution.noise_and_prior_sd(solution.posterior.scales.mode[None]))
    pull = spectrum.projections - spectrum.singular_values * gaussian.centres[0]
    set_by_prior = np.square(gaussian.sds[0]) @ (spectrum.penalised * spectrum.singular_values > 0)
    return _dominant(pull / np.sqrt(noise_variance), set_by_prior)


def _named_conflict(solution: ConstantNoise) -> str | None:
    """Whether the Normal priors by name lie further from the data's answer than chance would."""
    spec, spectrum, rows = solution.spec, solution.spectrum, solution.spectrum.prior_rows
    if not spectrum.has_shared_rows or (spec.noise_sd is None and spectrum.rows <= spectrum.rank):
        return None
    # At the scales without them, since σ grows to absorb a conflict.
    none = PriorRows(rows.matrix[:0], rows.targets[:0])
    without = replace(solution, spectrum=replace(spectrum, prior_rows=none))
    (distance,), _ = rows.misfit(spectrum.diagonal(*without.noise_and_prior_sd(without.starts[:1])))
    count, freedom = len(rows) - rows.alone, 1e9 if spec.noise_sd else spectrum.rows - spectrum.rank
    if special.fdtrc(count, freedom, distance / count) >= _CONFLICT_PROBABILITY:
        return None
    names = ", ".join(spec.features[j] for j in spec.normal_priors[0][:10])
    return (
        f"The prior for {names}{', …' * (len(rows) > 10)} conflicts with the data: the two lie "
        f"{np.sqrt(distance):.3g} sds apart. Check its units and the coding, or widen it."
    )


def _dominant(pull: Array, set_by_prior: float) -> str | None:
    """`pull` is in standard errors, and `set_by_prior` counts the weights that the prior sets."""
    distance = pull @ pull
    if distance <= special.chdtri(max(1.0, set_by_prior), _CONFLICT_PROBABILITY):
        return None
    return (
        f"The prior dominates the data: it holds the weights {np.sqrt(distance):.3g} standard "
        "errors from least squares. Widen it, centre the predictors, or use the default prior."
    )
