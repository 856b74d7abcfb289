"""Draws of a posterior's Gaussian values, scored one at a time and jointly."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special, stats

from truepost.arrays import Array, blocks
from truepost.posterior import Posterior
from truepost.posterior.mixture import Mixture
from truepost.verdict import batteries
from truepost.verdict.matching import few_enough_to_pair
from truepost.verdict.quantities import Scored, named, normal_scores
from truepost.verdict.statistics import by_rank

_PROJECTIONS = 50


def of_values(posterior: Posterior, values: Array, theta: Array | None) -> Scored:
    """The Gaussian values, and any predictions from them."""
    labels, size = (*posterior.labels, *posterior.probes), values.shape[-1]
    matrix = sparse.vstack([sparse.eye_array(size), sparse.csr_array(_probes(posterior))], "csr")
    positions = few_enough_to_pair(labels[:size])
    some = posterior if len(positions) == size else posterior.select([labels[i] for i in positions])
    roles = ("parameter",) * size + ("prediction",) * len(posterior.probes)
    if theta is None:
        scored = _of_combinations(posterior, values, labels, matrix)
        scored = replace(scored, projected=_scores_of_projections(some, values[..., positions]))
    elif posterior.is_exact:
        flat = np.concatenate(theta)
        white = posterior.given(flat if flat.size else flat[:1]).whiten(np.concatenate(values))
        scored = _of_combinations(posterior, values, labels, matrix)
        scored = replace(scored, whitened=white.reshape(*values.shape[:2], -1))
    else:
        scored = _given_each_draw(posterior, values, np.concatenate(theta), labels, matrix)
    with np.errstate(invalid="ignore"):
        correlation = some.covariance / np.outer(some.sd, some.sd)
    return replace(
        scored,
        roles=roles,
        comparisons=_with_epistemic_variances(posterior, scored.comparisons),
        correlation=pd.DataFrame(correlation, index=list(some.labels), columns=list(some.labels)),
    )


def _probes(posterior: Posterior) -> Array:
    return np.reshape([*posterior.probes.values()], (len(posterior.probes), len(posterior.mean)))


def _combined(draws: Array, matrix: Any) -> Array:
    return (np.concatenate(draws) @ matrix.T).reshape(*draws.shape[:2], -1)


def _given_each_draw(
    posterior: Posterior, weights: Array, theta: Array, labels: tuple[str, ...], matrix: Any
) -> Scored:
    """Sampled nodes have an error, but given each draw's own θ the Gaussian values have none."""
    values = _combined(weights, matrix)
    means, variances, whitened = _condition(posterior, weights, theta, matrix)
    uncertain = (variances > 0).all(axis=(0, 1))  # The others are functions of θ.
    if posterior.scales.effective_size:
        table = _raw_moments(posterior, values, labels, matrix, posterior.marginals(matrix))
    else:  # All that is known is their means and variances given θ, averaged over these draws.
        mean, variance = means.mean(axis=(0, 1)), variances.mean(axis=(0, 1))

        def moment(order: int) -> Array:
            return stats.norm.moment(order) * np.mean(
                (variances / variance) ** (order / 2), axis=(0, 1)
            )

        table = batteries.raw_moments(labels, values - means + mean, mean, variance**0.5, moment)
    with np.errstate(all="ignore"):
        scores = np.where(uncertain, (values - means) / np.sqrt(variances), by_rank(values))
    return replace(
        named(labels, "parameter", values, scores, table),
        whitened=whitened,
        conditional=labels,
        unscored=tuple(np.array(labels)[~uncertain]),
    )


def _condition(posterior: Posterior, weights: Array, theta: Array, matrix: Any) -> list[Array]:
    """Given each draw's θ: the means and variances of `matrix` @ w, and w whitened."""
    flat, parts = np.concatenate(weights), []
    for some in blocks(len(theta), matrix.size):
        free = posterior.conditional.chart.free(theta[some])
        if not np.isfinite(posterior.conditional.log_density(free)).all():
            raise ValueError(
                "Some draws have an sd or another value that is impossible, or too extreme to "
                "condition on. Are they on another scale, or did the sampler fail?"
            )
        gaussians = posterior.given(theta[some])
        parts.append((*gaussians.project(matrix), gaussians.whiten(flat[some])))
    joined = map(np.concatenate, zip(*parts, strict=True))
    return [each.reshape(*weights.shape[:2], -1) for each in joined]


def _of_combinations(
    posterior: Posterior, draws: Array, labels: tuple[str, ...], matrix: Any
) -> Scored:
    values, smooth = _combined(draws, matrix), posterior.is_smooth(matrix)
    marginals = posterior.marginals(matrix)
    scores = (values - matrix @ posterior.mean) / np.sqrt(marginals.central_moment(2))
    if smooth.any():
        scores[..., smooth] = _scores(marginals[smooth], values[..., smooth])
    table = _raw_moments(posterior, values, labels, matrix, marginals)
    scored = named(labels, "parameter", values, scores, table)
    return replace(scored, unscored=tuple(np.array(labels)[~smooth]))


def _raw_moments(
    posterior: Posterior, values: Array, labels: tuple[str, ...], matrix: Any, marginals: Mixture
) -> pd.DataFrame:
    sd = posterior.sd
    if posterior.probes:
        sd = np.append(sd, np.sqrt(posterior.variance_of(_probes(posterior))))
    unit = np.sqrt(marginals.central_moment(2))
    standard = Mixture(marginals.weights, marginals.means / unit, marginals.variances / unit**2)
    mean = matrix @ posterior.mean
    return batteries.raw_moments(labels, values, mean, sd, standard.central_moment)


def _with_epistemic_variances(posterior: Posterior, comparisons: pd.DataFrame) -> pd.DataFrame:
    """By the law of total variance, the variance of φᵀw over the draws is the epistemic part."""
    table = comparisons.reset_index(drop=True)
    for label in posterior.probes:
        variance = (table["statistic"] == "sd") & (table["quantity"] == label)
        table.loc[variance, ["exact", "sampled"]] **= 2
        # No draw of the weights shows the unexpressed variance, so it goes on both sides.
        table.loc[variance, ["exact", "sampled"]] += posterior.probe_variances.get(label, 0.0)
        table.loc[variance, "statistic"] = "epistemic variance"
    return table


def _scores_of_projections(posterior: Posterior, values: Array) -> Array:
    """Without the scales, the joint is tested through the marginals of many combinations."""
    typical, sd = posterior.given(posterior.scales.mode[None]), values.std(axis=(0, 1))
    step = np.where(sd > 0, sd, 1.0)
    whitening = (typical.whiten(typical.means + np.diag(step)) / step[:, None]).T
    if len(whitening) < 2:
        return values[..., :0]
    matrix = np.vstack([whitening, batteries.directions(_PROJECTIONS, len(whitening)) @ whitening])
    matrix = matrix[posterior.is_smooth(matrix)]
    return (
        _scores(posterior.marginals(matrix), values @ matrix.T) if len(matrix) else values[..., :0]
    )


def _scores(marginals: Mixture, values: Array) -> Array:
    """Exact at order statistics that are evenly spaced in score, and interpolated between."""
    flat = values.reshape(-1, values.shape[-1])
    limit = -special.ndtri(0.5 / len(flat))
    levels = special.ndtr(np.linspace(-limit, limit, max(64, int(np.sqrt(len(flat))))))
    ranks = np.unique(np.round(levels * (len(flat) - 1)).astype(int))
    knots = np.sort(flat, axis=0)[ranks]
    parts = blocks(flat.shape[1], len(ranks) * len(marginals.weights))
    exact = normal_scores(np.hstack([marginals[part].cdf(knots[:, part]) for part in parts]))
    columns = [np.interp(*column) for column in zip(flat.T, knots.T, exact.T, strict=True)]
    return np.column_stack(columns).reshape(values.shape)
