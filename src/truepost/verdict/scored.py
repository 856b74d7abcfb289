"""Draws, scored against a reference: the quantities that the tests take."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

from truepost.arrays import Array, blocks
from truepost.posterior import Posterior, Posteriors, Variable
from truepost.posterior.mixture import Mixture
from truepost.spec import NOISE_SD
from truepost.verdict import batteries
from truepost.verdict.draws import Draws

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

    The reference for the scales and for `projected` is worth `reference_size` independent draws.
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

    @property
    def scales(self) -> list[str]:
        return [name for name, role in zip(self.labels, self.roles, strict=True) if role == "scale"]

    @property
    def directions(self) -> list[str]:
        """Names for the whitened scores, and then for the projected ones."""
        count = self.whitened.shape[-1] + self.projected.shape[-1]
        return [f"direction {i + 1}" for i in range(count)]


def score(draws: Draws, reference: Reference) -> Scored:
    if isinstance(reference, Posterior):
        return (_of_posterior if reference.is_exact else _given_each_draw)(draws, reference)
    if isinstance(reference, Posteriors):
        return _join(
            [
                _prefixed(
                    f"{output}: ", _of_posterior(draws.of_output(output, reference), posterior)
                )
                for output, posterior in reference.outputs.items()
            ]
        )
    if isinstance(reference, Mapping) and reference:
        return _join([_of_marginal(draws, name, known) for name, known in reference.items()])
    raise ValueError(
        "Check draws against a Posterior, such as fit.posterior, or against a dict of SciPy's "
        f"frozen distributions, not a {type(reference).__name__}."
    )


def _of_posterior(draws: Draws, posterior: Posterior) -> Scored:
    arrays = [draws.values(variable) for variable in posterior.variables]
    found = {n: draws.values(Variable(n)) for n in posterior.scales.names if n in draws}
    values = np.concatenate(arrays or [next(iter(found.values()))[..., :0]], axis=-1)
    whitened = projected = values[..., :0]
    if len(found) == len(posterior.scales.names):
        scales = np.concatenate([values[..., :0], *found.values()], axis=-1)
        whitened = _whiten(posterior, values, scales)
    elif arrays:
        projected = _scores_of_projections(posterior, values)
    of_scales = [_of_scale(posterior, name, scale) for name, scale in found.items()]
    if not arrays:
        return replace(_join(of_scales), whitened=whitened)

    parameters = _of_combinations(posterior, values, posterior.labels, np.eye(values.shape[-1]))
    with np.errstate(invalid="ignore"):
        correlation = posterior.covariance / np.outer(posterior.sd, posterior.sd)
    labels = list(posterior.labels)
    parts = [
        replace(
            parameters,
            whitened=whitened,
            projected=projected,
            correlation=pd.DataFrame(correlation, index=labels, columns=labels),
        ),
        *of_scales,
    ]
    if posterior.probes:
        matrix = np.array(list(posterior.probes.values()))
        parts.append(_of_predictions(posterior, values, tuple(posterior.probes), matrix))
    return _join(parts)


def _given_each_draw(draws: Draws, posterior: Posterior) -> Scored:
    """Sampled nodes have an error, but given each draw's own θ the weights have none.

    Their means and variances here are those given θ, averaged over these draws.
    """
    nodes = posterior.scales
    if not posterior.variables or not all(name in draws for name in nodes.names):
        wanted = ", ".join(each.name for each in posterior.scale_variables)
        raise ValueError(
            "Varying noise is checked by the weights given each draw's noise, so the draws need "
            f"some weights and all of {wanted}."
        )
    weights = np.concatenate([draws.values(each) for each in posterior.variables], axis=-1)
    scales = {name: draws.values(Variable(name)) for name in nodes.names}
    theta = np.concatenate(np.dstack(list(scales.values())))
    _require_support(posterior, theta)
    matrix = np.vstack([np.eye(weights.shape[-1]), *posterior.probes.values()])
    labels, values = (*posterior.labels, *posterior.probes), weights @ matrix.T
    means, variances, whitened = _condition(posterior, weights, theta, matrix)
    mean, variance = means.mean(axis=(0, 1)), variances.mean(axis=(0, 1))

    def moment(order: int) -> Array:
        normal = stats.norm.moment(order)
        return normal * np.mean((variances / variance) ** (order / 2), axis=(0, 1))

    table = batteries.raw_moments(labels, values - means + mean, mean, np.sqrt(variance), moment)
    of_weights = replace(
        _named(labels, "parameter", values, (values - means) / np.sqrt(variances), table),
        roles=("parameter",) * len(posterior.labels) + ("prediction",) * len(posterior.probes),
        whitened=whitened,
        projected=_normal(nodes.to_uniform(theta)).reshape(*values.shape[:2], -1),
    )
    of_scales = [
        _of_scale(posterior, name, column) if nodes.effective_size else _ranked(name, column)
        for name, column in scales.items()
    ]
    return replace(_join([of_weights, *of_scales]), reference_size=nodes.effective_size or np.inf)


def _condition(posterior: Posterior, weights: Array, theta: Array, matrix: Array) -> list[Array]:
    """Given each draw's θ: the means and variances of `matrix` @ w, and w whitened."""
    flat, parts = np.concatenate(weights), []
    for some in blocks(len(theta), matrix.size):
        if not np.isfinite(posterior.conditional.log_density(theta[some])).all():
            raise ValueError(
                "Some draws have a noise or prior sd too extreme to condition on. Are they on "
                "another scale, or did the sampler fail?"
            )
        gaussians = posterior.given(theta[some])
        parts.append((*gaussians.project(matrix), gaussians.whiten(flat[some])))
    joined = map(np.concatenate, zip(*parts, strict=True))
    return [each.reshape(*weights.shape[:2], -1) for each in joined]


def _ranked(name: str, values: Array) -> Scored:
    """A scale that nothing can judge must still mix."""
    scores = special.ndtri(stats.rankdata(values) / (values.size + 1)).reshape(values.shape)
    return replace(_named((name,), "scale", values, scores, pd.DataFrame()), unscored=(name,))


def _of_combinations(
    posterior: Posterior, draws: Array, labels: tuple[str, ...], matrix: Array
) -> Scored:
    values, marginals = draws @ matrix.T, posterior.marginals(matrix)
    sd = np.sqrt(posterior.variance_of(matrix))
    unit = np.sqrt(marginals.central_moment(2))
    standard = Mixture(marginals.weights, marginals.means / unit, marginals.variances / unit**2)
    mean = matrix @ posterior.mean
    comparisons = batteries.raw_moments(labels, values, mean, sd, standard.central_moment)
    scores, smooth = (values - mean) / unit, posterior.is_smooth(matrix)
    if smooth.any():
        scores[..., smooth] = _scores(marginals[smooth], values[..., smooth])
    unscored = tuple(label for label, exact in zip(labels, smooth, strict=True) if not exact)
    return replace(_named(labels, "parameter", values, scores, comparisons), unscored=unscored)


def _of_predictions(
    posterior: Posterior, draws: Array, labels: tuple[str, ...], matrix: Array
) -> Scored:
    """By the law of total variance, the variance of φᵀw over the draws is the epistemic part."""
    scored = _of_combinations(posterior, draws, labels, matrix)
    table = scored.comparisons.reset_index(drop=True)
    table.loc[table["statistic"] == "sd", ["exact", "sampled"]] **= 2
    # No draw of the weights shows the unexpressed variance, so it goes on both sides.
    for label, added in posterior.probe_variances.items():
        variance = (table["statistic"] == "sd") & (table["quantity"] == label)
        table.loc[variance, ["exact", "sampled"]] += added
    table["statistic"] = table["statistic"].replace("sd", "epistemic variance")
    return replace(scored, roles=("prediction",) * len(labels), comparisons=table)


def _of_scale(posterior: Posterior, name: str, values: Array) -> Scored:
    scales, i = posterior.scales, posterior.scales.names.index(name)
    # Sampled nodes cannot say how heavy a tail is, and a test of moments depends on that.
    heavy = not (posterior.is_exact or scales.scalars[i].light_tailed)

    def moments(power: int) -> pd.DataFrame:
        nodes = scales.nodes[:, [i]] ** power
        centred = nodes - scales.weights @ nodes
        mean, sd = scales.expect(nodes), np.sqrt(scales.expect(centred**2))
        if heavy:
            mean, sd = np.array(posterior.scale_moments(name))[:, None]

        def moment(n: int) -> Array:
            return np.full(1, np.inf) if heavy else scales.expect((centred / sd) ** n)

        return batteries.raw_moments([name], values**power, mean, sd, moment)

    tables = [moments(1), _median(name, values, float(scales.quantile(name, 0.5)))]
    if name == NOISE_SD:  # The mean of σ² is the aleatoric part.
        tables.append(moments(2).iloc[:1].assign(statistic="aleatoric variance"))
    return _named((name,), "scale", values, _normal(scales.cdf(name, values)), pd.concat(tables))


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


def _median(name: str, values: Array, median: float) -> pd.DataFrame:
    table = batteries.frequency([name], "median", values > median, 0.5)
    return table.assign(exact=median, sampled=np.median(values))


def _whiten(posterior: Posterior, values: Array, scales: Array) -> Array:
    """The weights given each draw's own scales, and the scales by successive conditional CDFs."""
    count = values.shape[0] * values.shape[1]
    flat_values, flat_scales = (a.reshape(count, a.shape[-1]) for a in (values, scales))
    _require_support(posterior, flat_scales)
    white = posterior.given(flat_scales if flat_scales.size else flat_scales[:1]).whiten(
        flat_values
    )
    scores = np.hstack([white, _normal(posterior.scales.to_uniform(flat_scales))])
    return scores.reshape(*values.shape[:2], -1)


def _require_support(posterior: Posterior, theta: Array) -> None:
    for scale, column in zip(posterior.scales.scalars, theta.T, strict=True):
        if not np.isfinite(scale.free(column)).all():
            raise ValueError(
                f"Some draws of {scale.name} lie outside its support, {scale.lower:g} to "
                f"{scale.upper:g}. Are they on a transformed scale?"
            )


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
    )
