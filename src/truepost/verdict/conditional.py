"""The check where the scales have no exact distribution: the weights given each draw's own scales.

Whatever the scales are, right weights whitened by them are independent standard normals. That says
nothing of the scales, so those are held to every usual diagnostic instead.
"""

from typing import Protocol, runtime_checkable

import numpy as np
import pandas as pd
from scipy import special, stats

from truepost.arrays import Array, blocks
from truepost.posterior import Posterior, Variable
from truepost.verdict import batteries
from truepost.verdict.draws import Draws
from truepost.verdict.scored import Evidence

WEIGHTS_ONLY = (
    "The verdict covers the weights only, given each draw's noise. The noise parameters and any "
    "prior sd have no exact answer: they are only required to mix and never to diverge."
)


@runtime_checkable
class KnownByDraws(Protocol):
    """Scales with no exact distribution, whose nodes are a sampler's `draws`."""

    @property
    def draws(self) -> Array: ...


def given_each_draw(draws: Draws, posterior: Posterior) -> Evidence:
    """The exact means and variances are those given the scales, averaged over these draws."""
    names = posterior.scales.names
    if not posterior.variables or not all(name in draws for name in names):
        wanted = [each.name for each in posterior.variables + posterior.scale_variables]
        raise ValueError(
            "Varying noise is checked by the weights given each draw's noise, so the draws need "
            f"some weights and all of {', '.join(wanted[len(posterior.variables) :])}."
        )
    weights = np.concatenate([draws.values(each) for each in posterior.variables], axis=-1)
    scales = np.concatenate([draws.values(Variable(name)) for name in names], axis=-1)
    matrix = np.vstack([np.eye(weights.shape[-1]), *posterior.probes.values()])
    labels, values = (*posterior.labels, *posterior.probes), weights @ matrix.T
    means, variances, whitened = _condition(posterior, weights, scales, matrix)

    # What the noise adds to a weight's spread cannot be tested, so it is taken out of the draws.
    mean, variance = means.mean(axis=(0, 1)), variances.mean(axis=(0, 1))

    def moment(order: int) -> Array:
        normal = stats.norm.moment(order)
        return normal * np.mean((variances / variance) ** (order / 2), axis=(0, 1))

    table = batteries.raw_moments(labels, values - means + mean, mean, np.sqrt(variance), moment)
    flat = scales.reshape(-1, len(names))
    ranks = special.ndtri(stats.rankdata(flat, axis=0) / (len(flat) + 1)).reshape(scales.shape)
    roles = ["parameter"] * len(posterior.labels) + ["prediction"] * len(posterior.probes)
    return Evidence(
        labels=(*labels, *names),
        roles=(*roles, *["scale"] * len(names)),
        values=np.concatenate([values, scales], axis=-1),
        scores=np.concatenate([(values - means) / np.sqrt(variances), ranks], axis=-1),
        whitened=whitened,
        independent=True,
        comparisons=table,
        correlation=pd.DataFrame(),
        unscored=names,
    )


def _condition(posterior: Posterior, weights: Array, scales: Array, matrix: Array) -> list[Array]:
    """Given each draw's scales: the means and variances of `matrix` @ w, and w whitened."""
    flat_weights, flat_scales, parts = np.concatenate(weights), np.concatenate(scales), []
    for some in blocks(len(flat_scales), matrix.size):
        try:
            with np.errstate(over="raise", divide="raise", invalid="raise"):
                gaussians = posterior.given(flat_scales[some])
        except (FloatingPointError, np.linalg.LinAlgError):
            raise ValueError(
                "Some draws have a noise or prior sd too extreme to condition on. Are they on "
                "another scale, or did the sampler fail?"
            ) from None
        parts.append((*gaussians.project(matrix), gaussians.whiten(flat_weights[some])))
    joined = map(np.concatenate, zip(*parts, strict=True))
    return [each.reshape(*weights.shape[:2], -1) for each in joined]
