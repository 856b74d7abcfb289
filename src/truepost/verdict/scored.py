"""Draws, scored against a reference: the quantities that the tests take."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

from truepost.arrays import Array, blocks
from truepost.integrate.sampled import ImportanceSample
from truepost.posterior import Posterior, Posteriors, Variable
from truepost.posterior.mixture import Mixture
from truepost.spec import NOISE_SD
from truepost.verdict import batteries
from truepost.verdict.draws import Draws
from truepost.verdict.statistics import by_rank

type Reference = Posterior | Posteriors | Mapping[str, Any]

_PROJECTIONS = 50
# The scales' CDFs are good to about this, which is a score of 6.
_SMALLEST_PROBABILITY = 1e-9


@dataclass(frozen=True, eq=False)
class Scored:
    """Arrays are (chain, draw, quantity).

    `values` and `scores` belong to the named quantities, whose `roles` are parameter, scale or
    prediction. Of the further scores, those in `whitened` should be independent, and those in
    `projected` need not be. `comparisons` tests statistics in the user's units. `correlation` is
    the exact one among the parameters, where it is known. The quantities in `unscored` have no
    known CDF, so their scores are only standardised values, which serve for an ESS but not a test.

    The reference is worth `reference_size` independent draws. That enters every test but those of
    `whitened` and of the quantities in `conditional`, whose scores are given each draw's own θ.
    `unvisited` is the largest share of the mass in a mode that no draw is near.
    """

    labels: tuple[str, ...]
    roles: tuple[str, ...]
    values: Array
    scores: Array
    whitened: Array
    projected: Array
    comparisons: pd.DataFrame
    correlation: pd.DataFrame
    unscored: tuple[str, ...] = ()
    reference_size: float = np.inf
    conditional: tuple[str, ...] = ()
    unvisited: float = 0.0

    @property
    def directions(self) -> list[str]:
        """Names for the whitened scores, and then for the projected ones."""
        count = self.whitened.shape[-1] + self.projected.shape[-1]
        return [f"direction {i + 1}" for i in range(count)]


def score(draws: Draws, reference: Reference) -> Scored:
    if isinstance(reference, Posterior):
        return _of_posterior(draws, reference)
    if isinstance(reference, Posteriors):
        parts = reference.outputs.items()
        return _join(
            [_prefixed(f"{k}: ", score(draws.of_output(k, reference), p)) for k, p in parts]
        )
    if isinstance(reference, Mapping) and reference:
        return _join([_of_marginal(draws, name, known) for name, known in reference.items()])
    raise ValueError(
        "Check draws against a Posterior, such as fit.posterior, or against a dict of SciPy's "
        f"frozen distributions, not a {type(reference).__name__}."
    )


def _of_posterior(draws: Draws, posterior: Posterior) -> Scored:
    nodes = posterior.scales
    arrays = [draws.values(variable) for variable in posterior.variables]
    found = {name: draws.values(Variable(name)) for name in nodes.names if name in draws}
    values = np.concatenate(arrays or [next(iter(found.values()))[..., :0]], axis=-1)
    theta = _theta(posterior, found, values)
    if not nodes.effective_size and (theta is None or not arrays):
        wanted = ", ".join(each.name for each in posterior.scale_variables)
        raise ValueError(
            "Varying noise is checked by the weights given each draw's noise, so the draws need "
            f"some weights and all of {wanted}."
        )
    parts = [_of_values(posterior, values, theta)] if arrays else []
    if found and nodes.effective_size:
        parts.append(_of_scales(posterior, found))
    else:
        parts += [_ranked(name, column) for name, column in found.items()]
    scored = _join(parts)
    if theta is not None and nodes.names:
        joint = _normal(nodes.to_uniform(np.concatenate(theta))).reshape(*values.shape[:2], -1)
        kind = "whitened" if posterior.is_exact else "projected"
        scored = replace(scored, **{kind: np.dstack([getattr(scored, kind), joint])})
    if posterior.is_exact or not nodes.effective_size:
        return scored
    size = min(nodes.effective_size, posterior.standard_error**-2)
    if theta is not None and isinstance(nodes, ImportanceSample):
        scored = replace(scored, unvisited=nodes.unvisited(np.concatenate(theta)))
    return replace(scored, reference_size=size)


def _theta(posterior: Posterior, found: Mapping[str, Array], values: Array) -> Array | None:
    """(chain, draw, S), or None if the draws lack any of it that matters."""
    nodes = posterior.scales
    if not all(scale.name in found or scale.dependent for scale in nodes.scalars):
        return None
    absent = np.zeros((*values.shape[:2], 1))
    theta = np.dstack([values[..., :0], *(found.get(name, absent) for name in nodes.names)])
    for scale, column in zip(nodes.scalars, np.moveaxis(theta, -1, 0), strict=True):
        if not np.isfinite(scale.free(column)).all():
            raise ValueError(
                f"Some draws of {scale.name} lie outside its support, {scale.lower:g} to "
                f"{scale.upper:g}. Are they on a transformed scale?"
            )
    return theta


def _of_values(posterior: Posterior, values: Array, theta: Array | None) -> Scored:
    """The Gaussian values, and any predictions from them."""
    labels, size = (*posterior.labels, *posterior.probes), values.shape[-1]
    matrix = np.vstack([np.eye(size), *posterior.probes.values()])
    roles = ("parameter",) * size + ("prediction",) * len(posterior.probes)
    if theta is None:
        scored = _of_combinations(posterior, values, labels, matrix)
        scored = replace(scored, projected=_scores_of_projections(posterior, values))
    elif posterior.is_exact:
        flat = np.concatenate(theta)
        white = posterior.given(flat if flat.size else flat[:1]).whiten(np.concatenate(values))
        scored = _of_combinations(posterior, values, labels, matrix)
        scored = replace(scored, whitened=white.reshape(*values.shape[:2], -1))
    else:
        scored = _given_each_draw(posterior, values, np.concatenate(theta), labels, matrix)
    with np.errstate(invalid="ignore"):
        correlation = posterior.covariance / np.outer(posterior.sd, posterior.sd)
    return replace(
        scored,
        roles=roles,
        comparisons=_with_epistemic_variances(posterior, scored.comparisons),
        correlation=pd.DataFrame(
            correlation, index=list(labels[:size]), columns=list(labels[:size])
        ),
    )


def _given_each_draw(
    posterior: Posterior, weights: Array, theta: Array, labels: tuple[str, ...], matrix: Array
) -> Scored:
    """Sampled nodes have an error, but given each draw's own θ the Gaussian values have none."""
    values = weights @ matrix.T
    means, variances, whitened = _condition(posterior, weights, theta, matrix)
    uncertain = (variances > 0).all(axis=(0, 1))  # The others are functions of θ.
    if posterior.scales.effective_size:
        table = _raw_moments(posterior, values, labels, matrix)
    else:  # All that is known is their means and variances given θ, averaged over these draws.
        mean, variance = means.mean(axis=(0, 1)), variances.mean(axis=(0, 1))

        def moment(order: int) -> Array:
            normal = stats.norm.moment(order)
            return normal * np.mean((variances / variance) ** (order / 2), axis=(0, 1))

        table = batteries.raw_moments(labels, values - means + mean, mean, variance**0.5, moment)
    with np.errstate(all="ignore"):
        scores = np.where(uncertain, (values - means) / np.sqrt(variances), by_rank(values))
    return replace(
        _named(labels, "parameter", values, scores, table),
        whitened=whitened,
        conditional=labels,
        unscored=tuple(np.array(labels)[~uncertain]),
    )


def _condition(posterior: Posterior, weights: Array, theta: Array, matrix: Array) -> list[Array]:
    """Given each draw's θ: the means and variances of `matrix` @ w, and w whitened."""
    flat, parts = np.concatenate(weights), []
    for some in blocks(len(theta), matrix.size):
        if not np.isfinite(posterior.conditional.log_density(theta[some])).all():
            raise ValueError(
                "Some draws have an sd or another value that is impossible, or too extreme to "
                "condition on. Are they on another scale, or did the sampler fail?"
            )
        gaussians = posterior.given(theta[some])
        parts.append((*gaussians.project(matrix), gaussians.whiten(flat[some])))
    joined = map(np.concatenate, zip(*parts, strict=True))
    return [each.reshape(*weights.shape[:2], -1) for each in joined]


def _ranked(name: str, values: Array) -> Scored:
    """A scale that nothing can judge must still mix."""
    scored = _named((name,), "scale", values, by_rank(values), pd.DataFrame())
    return replace(scored, unscored=(name,))


def _of_combinations(
    posterior: Posterior, draws: Array, labels: tuple[str, ...], matrix: Array
) -> Scored:
    values, smooth = draws @ matrix.T, posterior.is_smooth(matrix)
    marginals = posterior.marginals(matrix)
    scores = (values - matrix @ posterior.mean) / np.sqrt(marginals.central_moment(2))
    if smooth.any():
        scores[..., smooth] = _scores(marginals[smooth], values[..., smooth])
    scored = _named(
        labels, "parameter", values, scores, _raw_moments(posterior, values, labels, matrix)
    )
    return replace(scored, unscored=tuple(np.array(labels)[~smooth]))


def _raw_moments(
    posterior: Posterior, values: Array, labels: tuple[str, ...], matrix: Array
) -> pd.DataFrame:
    marginals, sd = posterior.marginals(matrix), np.sqrt(posterior.variance_of(matrix))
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


def _of_scales(posterior: Posterior, found: Mapping[str, Array]) -> Scored:
    scales, names, values = posterior.finest_scales, tuple(found), np.dstack([*found.values()])
    columns = [scales.names.index(name) for name in names]
    # Without nodes far out in a tail, nothing says how heavy it is, and a moment's test needs that.
    known = posterior.is_exact or scales.far_weights.any()
    heavy = np.array([not (known or scales.scalars[i].light_tailed) for i in columns])

    @np.errstate(all="ignore")
    def moments(chosen: list[int], power: int) -> pd.DataFrame:
        nodes = scales.nodes[:, np.take(columns, chosen)] ** power
        centred = nodes - scales.weights @ nodes
        mean, sd = scales.expect(nodes), np.sqrt(scales.expect(centred**2))
        for k in np.flatnonzero(heavy[chosen] & (power == 1)):
            mean[k], sd[k] = posterior.scale_moments(names[chosen[k]])

        def moment(n: int) -> Array:
            return np.where(heavy[chosen], np.inf, scales.expect((centred / sd) ** n))

        subjects = [names[k] for k in chosen]
        return batteries.raw_moments(subjects, values[..., chosen] ** power, mean, sd, moment)

    medians = np.array([scales.quantile(name, 0.5) for name in names])
    table = batteries.frequency(names, "median", values > medians, 0.5)
    tables = [
        moments([*range(len(names))], 1),
        table.assign(exact=medians, sampled=np.median(values, axis=(0, 1))),
    ]
    if NOISE_SD in names:  # The mean of σ² is the aleatoric part.
        squared = moments([names.index(NOISE_SD)], 2)
        tables.append(squared.iloc[:1].assign(statistic="aleatoric variance"))
    scores = _normal(np.dstack([scales.cdf(*each) for each in found.items()]))
    return _named(names, "scale", values, scores, pd.concat(tables))


def _of_marginal(draws: Draws, name: str, known: Any) -> Scored:
    """A frozen SciPy distribution, which may have array parameters, says nothing of the joint."""
    if not all(hasattr(known, method) for method in ("cdf", "pdf", "ppf", "mean", "std")):
        raise ValueError(f"The reference for {name} is not a frozen, continuous distribution.")
    shape = np.shape(known.ppf(0.5))
    variable = Variable(name, tuple(tuple(map(str, range(size))) for size in shape))
    values = draws.values(variable)
    uniform = known.cdf(values.reshape(values.shape[:2] + shape)).reshape(values.shape)
    mean, sd = np.ravel(known.mean()), np.ravel(known.std())
    # Moments by quadrature over the normal score, out to where the quantiles lose their digits.
    score = np.linspace(-7.5, 7.5, 301)
    weights = np.exp(-(score**2) / 2) / np.exp(-(score**2) / 2).sum()
    nodes = known.ppf(special.ndtr(score).reshape(-1, *[1] * len(shape))).reshape(len(score), -1)
    comparisons = batteries.raw_moments(
        variable.labels, values, mean, sd, lambda n: weights @ ((nodes - mean) / sd) ** n
    )
    return _named(variable.labels, "parameter", values, _normal(uniform), comparisons)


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
    exact = _normal(np.hstack([marginals[part].cdf(knots[:, part]) for part in parts]))
    columns = [np.interp(*column) for column in zip(flat.T, knots.T, exact.T, strict=True)]
    return np.column_stack(columns).reshape(values.shape)


def _normal(uniform: Array) -> Array:
    return special.ndtri(np.clip(uniform, _SMALLEST_PROBABILITY, 1 - _SMALLEST_PROBABILITY))


def _named(
    labels: tuple[str, ...], role: str, values: Array, scores: Array, comparisons: pd.DataFrame
) -> Scored:
    roles = (role,) * len(labels)
    none = scores[..., :0]
    return Scored(labels, roles, values, scores, none, none, comparisons, pd.DataFrame())


def _prefixed(prefix: str, scored: Scored) -> Scored:
    return replace(
        scored,
        labels=tuple(prefix + label for label in scored.labels),
        comparisons=scored.comparisons.assign(quantity=lambda table: prefix + table["quantity"]),
        correlation=scored.correlation.add_prefix(prefix, 0).add_prefix(prefix, 1),
        unscored=tuple(prefix + label for label in scored.unscored),
        conditional=tuple(prefix + label for label in scored.conditional),
    )


def _join(parts: Sequence[Scored]) -> Scored:
    if len({part.values.shape[:2] for part in parts}) > 1:
        raise ValueError("Every variable must have the same numbers of chains and draws.")
    return Scored(
        labels=tuple(label for part in parts for label in part.labels),
        roles=tuple(role for part in parts for role in part.roles),
        values=np.concatenate([part.values for part in parts], axis=-1),
        scores=np.concatenate([part.scores for part in parts], axis=-1),
        whitened=np.concatenate([part.whitened for part in parts], axis=-1),
        projected=np.concatenate([part.projected for part in parts], axis=-1),
        comparisons=pd.concat([part.comparisons for part in parts], ignore_index=True),
        correlation=pd.concat([part.correlation for part in parts]),
        unscored=tuple(label for part in parts for label in part.unscored),
        reference_size=min(part.reference_size for part in parts),
        conditional=tuple(label for part in parts for label in part.conditional),
        unvisited=max(part.unvisited for part in parts),
    )
