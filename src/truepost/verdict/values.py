"""Draws of a posterior's Gaussian values, scored one at a time and jointly."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special

from truepost.arrays import Array, blocks
from truepost.posterior import Posterior
from truepost.posterior.mixture import Mixture
from truepost.verdict import batteries
from truepost.verdict.matching import few_enough_to_pair
from truepost.verdict.quantities import Scored, normal_scores, one_at_a_time
from truepost.verdict.statistics import by_rank

_PROJECTIONS = 50


def of_values(posterior: Posterior, draws: Array, theta: Array | None, prefix: str) -> Scored:
    """Score the (chain, draw, M) values, and the predictions that the posterior's probes make.

    `theta` has each draw's own scales in a row, or is None if the draws lack some of them.
    """
    flat, shape = np.concatenate(draws), (*draws.shape[:2], -1)
    roles = {prefix + label: "parameter" for label in posterior.labels}
    roles |= {prefix + label: "prediction" for label in posterior.probes}
    probes = np.reshape([*posterior.probes.values()], (-1, flat.shape[1]))
    matrix: Any = sparse.vstack([sparse.eye_array(flat.shape[1]), sparse.csr_array(probes)], "csr")
    values, mean = (flat @ matrix.T).reshape(shape), matrix @ posterior.mean
    whitened, projected, judged = flat[:, :0], flat[:, :0], values

    if theta is None or posterior.is_exact:
        marginals, has_cdf = posterior.marginals(matrix), posterior.is_smooth(matrix)
        scores = (values - mean) / np.sqrt(marginals.central_moment(2))
        scores[..., has_cdf] = _scores(marginals[has_cdf], values[..., has_cdf])
        if theta is None:
            projected = _scores_of_projections(posterior, flat)
        else:
            # The first draw's Gaussian decides which values are whitened, so it must exist too.
            require_finite((first := posterior.given(theta[:1])).means)
            whitened = require_finite(
                (posterior.given(theta) if theta.size else first).whiten(flat)
            )
    else:  # Sampled nodes have an error, but given each draw's own θ the values have none.
        means, variances, whitened = _given_each_draw(posterior, flat, theta, matrix)
        has_cdf, offsets = (variances > 0).all(axis=0), values - means.reshape(shape)
        with np.errstate(all="ignore"):
            scores = np.where(has_cdf, offsets / np.sqrt(variances).reshape(shape), by_rank(values))
        if posterior.scales.effective_size:
            marginals = posterior.marginals(matrix)
        else:  # All that is known is their means and variances given θ, averaged over these draws.
            mean = means.mean(axis=0)
            judged = offsets + mean
            marginals = Mixture(np.full(len(flat), 1 / len(flat)), 0 * means, variances)

    sd = np.sqrt(marginals.central_moment(2))
    if posterior.scales.effective_size:  # Only the posterior itself knows which are infinite.
        sd = np.append(posterior.sd, np.sqrt(_variances(posterior, probes)))
    raw = batteries.raw_moments(list(roles), judged, mean, sd, batteries.moments_of(marginals))
    raw = _with_epistemic_variances(posterior, raw, prefix)
    scored = one_at_a_time(roles, values, scores, raw, has_cdf, on_nodes=theta is None)
    whitened, projected = (np.stack(np.split(each, len(draws))) for each in (whitened, projected))
    return replace(scored, whitened=whitened, projected=projected)


def _variances(posterior: Posterior, probes: Array) -> Array:
    """Give the probes' variances, if possible without a covariance, which may be very large."""
    if not len(probes):
        return np.empty(0)
    means, variances = posterior.at_nodes.project(probes)
    total = posterior.scales.expect((means - posterior.scales.weights @ means) ** 2 + variances)
    # Rounding can make one look infinite, and only the covariance's root can tell.
    return total if np.isfinite(total).all() else posterior.variance_of(probes)


def _given_each_draw(posterior: Posterior, draws: Array, theta: Array, matrix: Any) -> list[Array]:
    """Given each draw's θ, find the means and variances of `matrix` @ x, and whiten the draw."""
    parts = []
    for some in blocks(len(theta), matrix.size):
        with np.errstate(all="ignore"):
            gaussians = posterior.given(theta[some])
            parts.append((*gaussians.project(matrix), gaussians.whiten(draws[some])))
    return [require_finite(np.concatenate(each)) for each in zip(*parts, strict=True)]


def require_finite(results: Array) -> Array:
    """Pass on what was worked out from the draws of θ, unless some of those were impossible."""
    if not np.isfinite(results).all():
        raise ValueError(
            "Some draws have an sd or another value that is impossible, or too extreme to "
            "condition on. Are they on another scale, or did the sampler fail?"
        )
    return results


def _with_epistemic_variances(posterior: Posterior, raw: pd.DataFrame, prefix: str) -> pd.DataFrame:
    """By the law of total variance, the variance of φᵀw over the draws is the epistemic part."""
    table = raw.reset_index(drop=True)
    for label in posterior.probes:
        variance = (table["statistic"] == "sd") & (table["quantity"] == prefix + label)
        table.loc[variance, ["exact", "sampled"]] **= 2
        # No draw of the weights shows the unexpressed variance, so it goes on both sides.
        table.loc[variance, ["exact", "sampled"]] += posterior.probe_variances.get(label, 0.0)
        table.loc[variance, "statistic"] = "epistemic variance"
    return table


def _scores_of_projections(posterior: Posterior, draws: Array) -> Array:
    """Without the scales, the joint is tested through the marginals of many combinations."""
    labels = posterior.labels
    if len(positions := few_enough_to_pair(labels)) < len(labels):
        posterior, draws = posterior.select([labels[i] for i in positions]), draws[:, positions]
    typical, sd = posterior.given(posterior.scales.mode[None]), draws.std(axis=0)
    step = np.where(sd > 0, sd, 1.0)
    whitening = (typical.whiten(typical.means + np.diag(step)) / step[:, None]).T
    if len(whitening) < 2:
        return draws[:, :0]
    matrix = np.vstack([whitening, batteries.directions(_PROJECTIONS, len(whitening)) @ whitening])
    matrix = matrix[posterior.is_smooth(matrix)]
    return _scores(posterior.marginals(matrix), draws @ matrix.T) if len(matrix) else draws[:, :0]


def _scores(marginals: Mixture, values: Array) -> Array:
    """Give the normal scores. They are exact at some order statistics, and interpolated between."""
    if not values.size:
        return values
    flat = values.reshape(-1, values.shape[-1])
    limit = -special.ndtri(0.5 / len(flat))
    levels = special.ndtr(np.linspace(-limit, limit, max(64, int(np.sqrt(len(flat))))))
    ranks = np.unique(np.round(levels * (len(flat) - 1)).astype(int))
    knots = np.sort(flat, axis=0)[ranks]
    parts = blocks(flat.shape[1], len(ranks) * len(marginals.weights))
    exact = normal_scores(np.hstack([marginals[part].cdf(knots[:, part]) for part in parts]))
    columns = [np.interp(*column) for column in zip(flat.T, knots.T, exact.T, strict=True)]
    return np.column_stack(columns).reshape(values.shape)
