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
from truepost.spec import NOISE_SD
from truepost.verdict import batteries
from truepost.verdict.draws import Draws
from truepost.verdict.quantities import Scored, join, named, normal_scores, prefixed
from truepost.verdict.statistics import by_rank
from truepost.verdict.values import of_values

__all__ = ["Reference", "Scored", "score"]

type Reference = Posterior | Posteriors | Mapping[str, Any]


def score(draws: Draws, reference: Reference) -> Scored:
    if isinstance(reference, Posterior):
        return _of_posterior(draws, reference)
    if isinstance(reference, Posteriors):
        names, parts = [*reference.outputs], reference.outputs.items()
        each = (
            (k, score(draws.of_output(k, names, p.variables + p.scale_variables), p))
            for k, p in parts
        )
        return join([prefixed(f"{name}: ", scored) for name, scored in each])
    if isinstance(reference, Mapping) and reference:
        return join([_of_marginal(draws, name, known) for name, known in reference.items()])
    raise ValueError(
        "Check draws against a Posterior, such as fit.posterior, or against a dict of SciPy's "
        f"frozen distributions, not a {type(reference).__name__}."
    )


def _of_posterior(draws: Draws, posterior: Posterior) -> Scored:
    nodes = posterior.scales
    arrays = [draws.values(variable) for variable in posterior.variables]
    found = {name: draws.values(Variable(name)) for name in nodes.names if name in draws}
    values = np.concatenate(arrays or [next(iter(found.values()))[..., :0]], axis=-1)
    for scale in nodes.scalars:
        if scale.name in found and not np.isfinite(scale.free(found[scale.name])).all():
            raise _outside(scale.name, scale.lower, scale.upper)
    theta = _theta(posterior, found, values)
    if not nodes.effective_size and (theta is None or not arrays):
        wanted = ", ".join(each.name for each in posterior.scale_variables)
        raise ValueError(
            "Varying noise is checked by the weights given each draw's noise, so the draws need "
            f"some weights and all of {wanted}."
        )
    parts = [of_values(posterior, values, theta)] if arrays else []
    if found and nodes.effective_size:
        parts.append(_of_scales(posterior, found))
    else:
        parts += [_ranked(name, column) for name, column in found.items()]
    scored = join(parts)
    if theta is not None and nodes.names:
        joint = normal_scores(nodes.to_uniform(np.concatenate(theta))).reshape(
            *values.shape[:2], -1
        )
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
    return np.dstack([values[..., :0], *(found.get(name, absent) for name in nodes.names)])


def _outside(name: str, lower: float, upper: float) -> ValueError:
    return ValueError(
        f"Some draws of {name} lie outside its support, {lower:g} to {upper:g}. Are they on a "
        "transformed scale?"
    )


def _ranked(name: str, values: Array) -> Scored:
    """A scale that nothing can judge must still mix."""
    scored = named((name,), "scale", values, by_rank(values), pd.DataFrame())
    return replace(scored, unscored=(name,))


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
    scores = normal_scores(np.dstack([scales.cdf(*each) for each in found.items()]))
    return named(names, "scale", values, scores, pd.concat(tables))


def _of_marginal(draws: Draws, name: str, known: Any) -> Scored:
    """A frozen SciPy distribution, which may have array parameters, says nothing of the joint."""
    if not all(
        hasattr(known, method) for method in ("cdf", "pdf", "ppf", "mean", "std", "support")
    ):
        raise ValueError(f"The reference for {name} is not a frozen, continuous distribution.")
    shape = np.shape(known.ppf(0.5))
    variable = Variable(name, tuple(tuple(map(str, range(size))) for size in shape))
    values = draws.values(variable)
    lowers, uppers = (np.broadcast_to(end, shape).ravel() for end in known.support())
    for i in np.flatnonzero(((values < lowers) | (values > uppers)).any(axis=(0, 1))):
        raise _outside(variable.labels[i], lowers[i], uppers[i])
    uniform = known.cdf(values.reshape(values.shape[:2] + shape)).reshape(values.shape)
    mean, sd = np.ravel(known.mean()), np.ravel(known.std())
    # Moments by quadrature over the normal score, out to where the quantiles lose their digits.
    score = np.linspace(-7.5, 7.5, 301)
    weights = np.exp(-(score**2) / 2) / np.exp(-(score**2) / 2).sum()
    nodes = known.ppf(special.ndtr(score).reshape(-1, *[1] * len(shape))).reshape(len(score), -1)
    comparisons = batteries.raw_moments(
        variable.labels, values, mean, sd, lambda n: weights @ ((nodes - mean) / sd) ** n
    )
    return named(variable.labels, "parameter", values, normal_scores(uniform), comparisons)
