"""The prior itself, for a trace: its log density at the draws, and draws of its own.

Arrays are one output's, by a trace's names, with the draws on their first axis.
"""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from truepost.analytic.solution import Solution
from truepost.arrays import Array
from truepost.spec import WEIGHTS

SCALES = "scales"


def log_prior(solution: Solution, draws: Mapping[str, Array]) -> dict[str, Array]:
    """Give the log prior at some draws, in parts that add up to it.

    The parts are the weights given θ, those with priors by name, θ, and each grouping's effects. A
    flat prior adds nothing, so `WEIGHTS` is always there but may be 0.
    """
    model, spectrum, scales = solution.model, solution.spectrum, solution.scales
    own, count, effects = spectrum.coordinates, len(draws[WEIGHTS]), solution.variables[1:]
    free = scales.free(solution.theta_of(draws))
    point, u = scales(free), own.of(draws[WEIGHTS])
    parts: dict[str, Array] = defaultdict(lambda: np.zeros(count), {WEIGHTS: np.zeros(count)})
    for k, prior in enumerate(model.weight_priors):
        if not prior.is_flat:
            at = spectrum.owners == k
            jacobian = np.linalg.slogdet(own.matrix[list(prior.columns)][:, at])[1]
            parts[prior.log_prior_name] += _log_normal(u[:, at], point.sds[:, [k]]) - jacobian
    if scales.scalars:
        # The default intercept's constant density is counted here, as it is in the evidence.
        flat = solution.log_flat_density
        parts[SCALES] = scales.log_prior(free) - scales.log_jacobian(free) + flat
    for group, root, variable in zip(solution.groups, point.roots, effects, strict=True):
        # Centring the slopes has a Jacobian of 1.
        if (active := group.prior.active) and variable.name in draws:
            drawn = draws[variable.name][..., active]
            white = np.linalg.solve(group.to_user[active] @ root, drawn.mT)
            volume = variable.shape[0] * np.linalg.slogdet(root)[1]
            parts[variable.name] = _log_normal(white.reshape(count, -1), np.ones(1)) - volume
    return dict(parts)


def prior_draws(solution: Solution, count: int, rng: np.random.Generator) -> dict[str, Array]:
    """Draw θ and x. A default intercept is set so that the mean row predicts the mean of y."""
    spectrum, free = solution.spectrum, solution.scales.draw(count, rng)
    point = solution.scales(free)
    sds = np.nan_to_num(point.sds[:, spectrum.owners], posinf=0)
    x = [spectrum.coordinates.values(sds * rng.standard_normal(sds.shape))]
    for group, root in zip(solution.groups, point.roots, strict=True):
        white = rng.standard_normal((count, *group.places.T.shape))
        x.append((white @ (group.to_user @ root).mT).reshape(count, -1))
    return solution.by_name(np.hstack(x), solution.scales.values(free))


def _log_normal(values: Array, sds: Array) -> Array:
    return -(np.square(values / sds) / 2 + np.log(np.sqrt(2 * np.pi) * sds)).sum(axis=1)
