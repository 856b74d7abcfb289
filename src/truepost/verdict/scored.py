"""Draws, scored against a posterior's values and scales, or against known marginals."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from truepost.arrays import Array
from truepost.integrate.sampled import ImportanceSample
from truepost.posterior import Posterior, Posteriors, Variable
from truepost.posterior.mixture import Mixture
from truepost.spec import NOISE_SD
from truepost.verdict import batteries
from truepost.verdict.draws import Draws
from truepost.verdict.effects import effect_tests
from truepost.verdict.matching import Reference, says_nothing_more
from truepost.verdict.quantities import Scored, join, normal_scores, one_at_a_time
from truepost.verdict.statistics import by_rank
from truepost.verdict.values import of_values, require_finite


def score(draws: Draws, reference: Reference) -> Scored:
    """Score draws that are under the reference's own names."""
    if isinstance(reference, Posterior):
        return _of_posterior(draws, reference, "")
    if isinstance(reference, Posteriors):
        names, each = [*reference.outputs], []
        for name, own in reference.outputs.items():
            some = draws.of_output(name, names, (own.whole or own).variables + own.scale_variables)
            each.append(_of_posterior(some, own, f"{name}: "))
        return join(each)
    if not reference:
        raise ValueError("The dict of SciPy's frozen distributions is empty.")
    return join([_of_marginal(draws, name, known) for name, known in reference.items()])


def _of_posterior(draws: Draws, posterior: Posterior, prefix: str) -> Scored:
    """Score the Gaussian values and the scales in the draws, and θ jointly if all is there."""
    nodes = posterior.scales
    arrays = [draws.values(variable) for variable in posterior.variables]
    found = {name: draws.values(Variable(name)) for name in nodes.names if name in draws}
    for each in (each for each in posterior.scalars if each.name in draws):  # Such as γ, whole.
        found |= zip(each.labels, np.dsplit(draws.values(each), len(each.labels)), strict=True)
    for scale in nodes.scalars:
        if scale.name in found and not np.isfinite(scale.free(found[scale.name])).all():
            raise _outside(scale.name, scale.lower, scale.upper)
    leading, theta = [*arrays, *found.values()][0].shape[:2], None
    if all(name in found or says_nothing_more(nodes, name) for name in nodes.names):
        theta = np.tile(nodes.mode, (leading[0] * leading[1], 1))
        for name, column in found.items():
            theta[:, nodes.names.index(name)] = column.ravel()
    if not nodes.effective_size and (theta is None or not arrays):
        wanted = ", ".join(each.name for each in posterior.scale_variables)
        raise ValueError(
            "A fit that rests on given draws is checked by the weights given each draw's scales, "
            f"so the draws need some weights and all of {wanted}."
        )
    parts = [of_values(posterior, np.dstack(arrays), theta, prefix)] if arrays else []
    parts += [_of_scales(posterior, found, prefix)] if found else []
    scored = replace(join(parts), posteriors={prefix: posterior})
    whole = posterior.whole
    if whole and theta is not None and all(each.name in draws for each in whole.variables):
        x = np.dstack([draws.values(variable) for variable in whole.variables])
        more = effect_tests(whole, x, theta.reshape(*leading, len(nodes.names)), prefix)
        scored = replace(scored, tests=pd.concat([scored.tests, more.assign(on_nodes=False)]))
    if theta is None or not nodes.names:
        return scored
    # Otherwise an impossible θ has already shown in the values' Gaussians, or in its own support.
    if not (arrays or posterior.values_are_sampled):
        require_finite(posterior.conditional.log_density(posterior.conditional.chart.free(theta)))
    joint = np.stack(np.split(normal_scores(nodes.to_uniform(theta)), leading[0]))
    if posterior.is_exact:
        return replace(scored, whitened=np.dstack([scored.whitened, joint]))
    unvisited = nodes.unvisited(theta) if isinstance(nodes, ImportanceSample) else 0.0
    return replace(scored, projected=joint, unvisited=unvisited)


def _of_scales(posterior: Posterior, found: Mapping[str, Array], prefix: str) -> Scored:
    """Test the moments, median and normal scores of each scale that was `found` in the draws."""
    scales, names, values = posterior.finest_scales, list(found), np.dstack([*found.values()])
    labels = [prefix + name for name in names]
    roles = dict.fromkeys(labels, "scale")
    if not scales.effective_size:  # Nothing can judge these, but they must still mix.
        return one_at_a_time(roles, values, by_rank(values), pd.DataFrame(), has_cdf=False)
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

        subjects = [labels[k] for k in chosen]
        return batteries.raw_moments(subjects, values[..., chosen] ** power, mean, sd, moment)

    medians = np.array([scales.quantile(name, 0.5) for name in names])
    table = batteries.frequency(labels, "median", values > medians, 0.5)
    tables = [
        moments([*range(len(names))], 1),
        table.assign(exact=medians, sampled=np.median(values, axis=(0, 1))),
    ]
    if NOISE_SD in names:  # The mean of σ² is the aleatoric part.
        squared = moments([names.index(NOISE_SD)], 2)
        tables.append(squared.iloc[:1].assign(statistic="aleatoric variance"))
    scores = normal_scores(np.dstack([scales.cdf(*each) for each in found.items()]))
    return one_at_a_time(roles, values, scores, pd.concat(tables))


def _of_marginal(draws: Draws, name: str, known: Any) -> Scored:
    """Score draws by a frozen SciPy distribution, which says nothing of the joint distribution."""
    if not all(hasattr(known, each) for each in ("cdf", "pdf", "ppf", "mean", "std", "support")):
        raise ValueError(f"The reference for {name} is not a frozen, continuous distribution.")
    shape = np.shape(known.ppf(0.5))
    variable = Variable(name, tuple(tuple(map(str, range(size))) for size in shape))
    labels, values = variable.labels, draws.values(variable)
    lowers, uppers = (np.broadcast_to(end, shape).ravel() for end in known.support())
    if len(outside := np.flatnonzero(((values < lowers) | (values > uppers)).any(axis=(0, 1)))):
        raise _outside(labels[first := outside[0]], lowers.item(first), uppers.item(first))
    uniform = known.cdf(values.reshape(values.shape[:2] + shape)).reshape(values.shape)
    # Moments by quadrature over the normal score, out to where the quantiles lose their digits.
    score = np.linspace(-7.5, 7.5, 301)
    nodes = known.ppf(special.ndtr(score).reshape(-1, *[1] * len(shape))).reshape(len(score), -1)
    moment = batteries.moments_of(Mixture(special.softmax(-(score**2) / 2), nodes, 0 * nodes))
    raw = batteries.raw_moments(
        labels, values, np.ravel(known.mean()), np.ravel(known.std()), moment
    )
    return one_at_a_time(dict.fromkeys(labels, "parameter"), values, normal_scores(uniform), raw)


def _outside(name: str, lower: Any, upper: Any) -> ValueError:
    return ValueError(
        f"Some draws of {name} lie outside its support, {lower:g} to {upper:g}. Are they on a "
        "transformed scale?"
    )
