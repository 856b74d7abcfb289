"""Turn draws into series whose law is known, under a posterior or under known marginals.

A posterior has values x that are Gaussian given its scales θ. Every array of draws is
(chain, draw, quantity).
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special

from truepost.arrays import Array, Matrix, blocks
from truepost.integrate.sampled import ImportanceSample
from truepost.posterior import Posterior, Posteriors, Variable
from truepost.posterior.mixture import Mixture
from truepost.spec import NOISE_SD
from truepost.verdict import statistics
from truepost.verdict.difference import few_enough_to_pair
from truepost.verdict.draws import Draws, require_same_counts
from truepost.verdict.matching import Reference, says_nothing_more
from truepost.verdict.statistics import NORMAL, ORDERS, TOGETHER, Evidence, compare, count_of

# The scales' CDFs are good to about this, which is a score of 6.
_SMALLEST_PROBABILITY = 1e-9
_PROJECTIONS = 50
# The draws of effects that are judged take about this many nanoseconds, of which an effect's ESS
# takes this many for each draw. But a chain keeps at least this many draws.
_WORK, _WORK_OF_AN_EFFECT, _FEWEST_DRAWS = 3e9, 1500, 25


def gather(draws: Draws, reference: Reference) -> list[Evidence]:
    """Test draws that are under the reference's own names, and give each output's evidence."""
    if isinstance(reference, Posterior):
        return [_against_posterior(draws, reference, "")]
    if not isinstance(reference, Posteriors):
        return [_against_marginals(draws, reference)]
    names, parts = [*reference.outputs], []
    for name, own in reference.outputs.items():
        some = draws.of_output(name, names, (own.whole or own).variables + own.scale_variables)
        parts.append(_against_posterior(some, own, f"{name}: "))
    return parts


def _against_marginals(draws: Draws, marginals: Mapping[str, Any]) -> Evidence:
    """Test draws by frozen SciPy distributions, which say nothing of the joint distribution."""
    if not marginals:
        raise ValueError("The dict of SciPy's frozen distributions is empty.")
    evidence, levels = Evidence(), np.linspace(-7.5, 7.5, 301)
    for name, known in marginals.items():
        if not all(hasattr(known, x) for x in ("cdf", "pdf", "ppf", "mean", "std", "support")):
            raise ValueError(f"The reference for {name} is not a frozen, continuous distribution.")
        shape = np.shape(known.ppf(0.5))
        variable = Variable(name, tuple(tuple(map(str, range(size))) for size in shape))
        labels, values = variable.labels, draws.values(variable)
        lowers, uppers = (np.broadcast_to(end, shape).ravel() for end in known.support())
        for i in np.flatnonzero(((values < lowers) | (values > uppers)).any(axis=(0, 1))):
            raise _outside(labels[i], lowers.item(i), uppers.item(i))
        uniform = known.cdf(values.reshape(values.shape[:2] + shape)).reshape(values.shape)
        evidence.add_scores(dict.fromkeys(labels, "parameter"), values, _normal_scores(uniform))
        # The moments are integrals over the normal score, out to where quantiles lose their digits.
        nodes = known.ppf(special.ndtr(levels).reshape(-1, *[1] * len(shape)))
        nodes = nodes.reshape(len(levels), -1)
        moments = _moments(Mixture(special.softmax(-(levels**2) / 2), nodes, 0 * nodes))
        mean, sd = np.ravel(known.mean()), np.ravel(known.std())
        evidence.add("raw", statistics.moment_tests(labels, values, mean, sd, moments))
    require_same_counts(evidence.values)
    return evidence


def _against_posterior(draws: Draws, posterior: Posterior, prefix: str) -> Evidence:
    """Test the values and any scales in the draws and, if all of θ is there, what needs that."""
    evidence, nodes, whole = Evidence(posterior, prefix), posterior.scales, posterior.whole
    has_effects = whole and all(each.name in draws for each in whole.variables)
    scales = [x for x in (*map(Variable, nodes.names), *posterior.scalars) if x.name in draws]
    drawn = draws.elements([*(whole if whole and has_effects else posterior).variables, *scales])
    for scale in nodes.scalars:
        if scale.name in drawn and not np.isfinite(scale.free(drawn[scale.name])).all():
            raise _outside(scale.name, scale.lower, scale.upper)
    theta, found = None, [name for name in nodes.names if name in drawn]
    if all(name in drawn or says_nothing_more(nodes, name) for name in nodes.names):
        theta = np.tile(nodes.mode, (*next(iter(drawn.values())).shape, 1))
        for name in found:
            theta[..., nodes.names.index(name)] = drawn[name]
    if not nodes.effective_size and (theta is None or not posterior.variables):
        wanted = ", ".join(each.name for each in posterior.scale_variables)
        raise ValueError(
            "A fit that rests on given draws is checked by the weights given each draw's scales, "
            f"so the draws need some weights and all of {wanted}."
        )
    if posterior.variables:
        _test_values(evidence, posterior, _stacked(drawn, posterior.labels), theta)
    if found:
        _test_scales(evidence, posterior, found, _stacked(drawn, found))
    if theta is not None and whole and has_effects:
        _test_effects(evidence, whole, _stacked(drawn, whole.labels), theta)
    if theta is not None and nodes.names:
        _test_scales_jointly(evidence, posterior, theta)
    return evidence


def _test_values(evidence: Evidence, posterior: Posterior, x: Array, theta: Array | None) -> None:
    """Test the values and the predictions that the probes make, one at a time and jointly."""
    roles = dict.fromkeys(posterior.labels, "parameter")
    roles |= dict.fromkeys(posterior.probes, "prediction")
    probes = np.reshape([*posterior.probes.values()], (-1, x.shape[-1]))
    matrix: Any = sparse.vstack([sparse.eye_array(x.shape[-1]), sparse.csr_array(probes)], "csr")
    values, marginals = np.dstack([x, x @ probes.T]), posterior.marginals(matrix)
    mean, sd = matrix @ posterior.mean, np.append(posterior.sd, _sds(posterior, probes))
    if theta is None or posterior.is_exact:
        scores = _mixture_scores(marginals, posterior.is_smooth(matrix), values)
        evidence.add_scores(roles, values, scores)
        _test_values_jointly(evidence, posterior, x, theta)
    else:  # Sampled nodes have an error, but given each draw's own θ the values have none.
        means, variances, whitened = _given_each_draw(posterior, x, theta, matrix)
        sds = np.where((variances > 0).all(axis=(0, 1)), np.sqrt(variances), np.nan)
        evidence.add_scores(roles, values, (values - means) / sds, on_nodes=False)
        evidence.whitened.append(whitened)
        if not posterior.scales.effective_size:  # Only their moments given these draws are known.
            mean, sd = means.mean(axis=(0, 1)), np.sqrt(variances.mean(axis=(0, 1)))
            values, flat = values - means + mean, np.concatenate(variances)
            marginals = Mixture(np.full(len(flat), 1 / len(flat)), 0 * flat, flat)

    table = statistics.moment_tests(list(roles), values, mean, sd, _moments(marginals))
    # By the law of total variance, the variance of φᵀw over the draws is the epistemic part. No
    # draw shows what the weights leave unexpressed, so that goes on both sides.
    rows, sides = table.index[len(table) - len(probes) :], ["exact", "sampled"]
    unexpressed = [posterior.probe_variances.get(label, 0.0) for label in posterior.probes]
    table.loc[rows, sides] = table.loc[rows, sides].pow(2).add(unexpressed, axis=0)
    table.loc[rows, "statistic"] = "epistemic variance"
    evidence.add("raw", table)


def _test_values_jointly(
    evidence: Evidence, posterior: Posterior, x: Array, theta: Array | None
) -> None:
    """Whiten each draw given its θ or, without that, test the marginals of many combinations."""
    if theta is not None:
        # The first draw's Gaussian decides which values are whitened, so it must exist too.
        _require_finite((first := posterior.given(theta[0, :1])).means)
        gaussians = posterior.given(np.concatenate(theta)) if theta.size else first
        whitened = _require_finite(gaussians.whiten(np.concatenate(x)))
        evidence.whitened.append(_in_chains(whitened, len(x)))
        return
    if len(some := few_enough_to_pair(posterior.labels)) < x.shape[-1]:
        posterior, x = posterior.select(some), _stacked(evidence.values, some)
    typical, sd = posterior.given(posterior.scales.mode[None]), x.std(axis=(0, 1))
    step = np.where(sd > 0, sd, 1.0)
    whitening = (typical.whiten(typical.means + np.diag(step)) / step[:, None]).T
    if len(whitening) > 1:
        mixed = statistics.directions(_PROJECTIONS, len(whitening)) @ whitening
        matrix = np.vstack([whitening, mixed])
        if (smooth := posterior.is_smooth(matrix)).any():
            scores = _mixture_scores(posterior.marginals(matrix), smooth, x @ matrix.T)
            evidence.add("joint", statistics.score_tests(TOGETHER, scores[..., smooth]))


def _test_scales(evidence: Evidence, posterior: Posterior, names: list[str], values: Array) -> None:
    """Test the normal scores, moments and median of each of these scales."""
    nodes, roles = posterior.finest_scales, dict.fromkeys(names, "scale")
    if not nodes.effective_size:  # Nothing can judge these, but they must still mix.
        evidence.add_scores(roles, values, np.full_like(values, np.nan))
        return
    uniform = np.dstack([nodes.cdf(name, values[..., i]) for i, name in enumerate(names)])
    evidence.add_scores(roles, values, _normal_scores(uniform))
    evidence.add("raw", _power_tests(posterior, names, values, 1))
    medians = np.array([nodes.quantile(name, 0.5) for name in names])
    table = compare(names, "median", values > medians, statistics.frequency(0.5))
    evidence.add("raw", table.assign(exact=medians, sampled=np.median(values, axis=(0, 1))))
    if NOISE_SD in names:  # The mean of σ² is the aleatoric part.
        table = _power_tests(posterior, [NOISE_SD], values[..., [names.index(NOISE_SD)]], 2)
        evidence.add("raw", table.iloc[:1].assign(statistic="aleatoric variance"))


@np.errstate(all="ignore")
def _power_tests(posterior: Posterior, names: list[str], values: Array, power: int) -> pd.DataFrame:
    """Test the mean and sd of a power of some scales."""
    nodes = posterior.finest_scales
    columns = [nodes.names.index(name) for name in names]
    at_nodes = nodes.nodes[:, columns] ** power
    centred = at_nodes - nodes.weights @ at_nodes
    mean, sd = nodes.expect(at_nodes), np.sqrt(nodes.expect(centred**2))
    # Without nodes far out in a tail, nothing says how heavy it is, and a moment's test needs that.
    known = np.array([nodes.scalars[i].light_tailed for i in columns])
    known |= posterior.is_exact or nodes.far_weights.any()
    moments = [np.where(known, nodes.expect((centred / sd) ** n), np.inf) for n in ORDERS]
    if power == 1:  # The posterior may know more of which moments do not exist.
        mean, sd = np.transpose([posterior.scale_moments(name) for name in names])
    return statistics.moment_tests(names, values**power, mean, sd, moments)


def _test_scales_jointly(evidence: Evidence, posterior: Posterior, theta: Array) -> None:
    nodes, flat, conditional = posterior.scales, np.concatenate(theta), posterior.conditional
    # Otherwise an impossible θ has already shown in the values' Gaussians, or in its own support.
    if not (posterior.variables or posterior.values_are_sampled):
        _require_finite(conditional.log_density(conditional.chart.free(flat)))
    if posterior.is_exact:
        evidence.whitened.append(_in_chains(_normal_scores(nodes.to_uniform(flat)), len(theta)))
    elif isinstance(nodes, ImportanceSample):
        scores = _in_chains(_normal_scores(nodes.to_uniform(flat)), len(theta))
        evidence.add("joint", statistics.score_tests(TOGETHER, scores))
        evidence.unvisited = nodes.unvisited(flat)


def _test_effects(evidence: Evidence, whole: Posterior, x: Array, theta: Array) -> None:
    """Test each of the groups' effects by its Gaussian given the draw's own θ.

    There may be thousands, and each draw takes a factorisation. So where that is costly, only
    evenly spaced draws are judged. Their tests are kept apart from the weights', which say how well
    the chains mixed and how small an error would be seen.
    """
    (chains, length, size), first = x.shape, len(whole.variables[0].labels)
    affordable = _WORK / (whole.conditional.node_work + _WORK_OF_AN_EFFECT * size) / chains
    step = max(1, length // max(int(affordable), _FEWEST_DRAWS))
    x, effects = x[:, ::step], sparse.eye_array(size - first, size, k=first, format="csr")
    means, variances, whitened = _given_each_draw(whole, x, theta[:, ::step], effects)
    offsets, count = x[..., first:] - means, count_of(x)
    # An effect that is switched off is exactly 0, and any other value is far out.
    scores = np.divide(offsets, variances**0.5, out=1e6 * np.sign(offsets), where=variances > 0)
    judged = variances.any(axis=(0, 1)) | scores.any(axis=(0, 1))
    labels, scores = np.array(whole.labels[first:])[judged].tolist(), scores[..., judged]
    squares = statistics.squares(scores) * count / (count - 1)
    spreads = compare(labels, "variance", squares, statistics.mean_square(1), count)
    evidence.add("other", compare(labels, "mean", scores, NORMAL, count), on_nodes=False)
    evidence.add("other", spreads, on_nodes=False)
    evidence.add("joint", statistics.norm_test(whitened, count), on_nodes=False)


@np.errstate(all="ignore")
def _given_each_draw(posterior: Posterior, x: Array, theta: Array, matrix: Matrix) -> list[Array]:
    """Given each draw's θ, find the means and variances of `matrix` @ x, and whiten the draw."""
    flat, theta, parts = np.concatenate(x), np.concatenate(theta), []
    for some in blocks(len(flat), posterior.at_nodes.width):
        gaussians = posterior.given(theta[some]).held()
        parts.append((*gaussians.project(matrix), gaussians.whiten(flat[some])))
    joined = (_require_finite(np.concatenate(each)) for each in zip(*parts, strict=True))
    return [_in_chains(each, len(x)) for each in joined]


def _mixture_scores(marginals: Mixture, smooth: np.ndarray, values: Array) -> Array:
    """Score the values whose CDF is `smooth`: exactly at some of them, and by lines between."""
    count, scores = count_of(values), np.full_like(values, np.nan)
    limit = -special.ndtri(0.5 / count)
    levels = special.ndtr(np.linspace(-limit, limit, max(64, int(np.sqrt(count)))))
    ranks = np.unique(np.round(levels * (count - 1)).astype(int))
    for i in np.flatnonzero(smooth).tolist():
        knots = np.sort(values[..., i], axis=None)[ranks]
        exact = _normal_scores(marginals[[i]].cdf(knots[:, None]))
        scores[..., i] = np.interp(values[..., i], knots, exact[:, 0])
    return scores


@np.errstate(all="ignore")
def _moments(mixture: Mixture) -> list[Array]:
    """Give the standardised moments that `moment_tests` needs."""
    unit = np.sqrt(mixture.central_moment(2))
    standard = Mixture(mixture.weights, mixture.means / unit, mixture.variances / unit**2)
    return [standard.central_moment(order) for order in ORDERS]


def _sds(posterior: Posterior, probes: Array) -> Array:
    """Give the probes' sds, if possible without a covariance, which may be very large."""
    if not len(probes):
        return np.empty(0)
    means, variances = posterior.at_nodes.project(probes)
    total = posterior.scales.expect((means - posterior.scales.weights @ means) ** 2 + variances)
    # Rounding can make one look infinite, and only the covariance's root can tell.
    return np.sqrt(total if np.isfinite(total).all() else posterior.variance_of(probes))


def _normal_scores(uniform: Array) -> Array:
    return special.ndtri(np.clip(uniform, _SMALLEST_PROBABILITY, 1 - _SMALLEST_PROBABILITY))


def _stacked(elements: Mapping[str, Array], labels: Iterable[str]) -> Array:
    return np.dstack([elements[label] for label in labels])


def _in_chains(flat: Array, chains: int) -> Array:
    return flat.reshape(chains, len(flat) // chains, flat.shape[1])


def _require_finite(results: Array) -> Array:
    """Pass on what was worked out from the draws of θ, unless some of those were impossible."""
    if not np.isfinite(results).all():
        raise ValueError(
            "Some draws have an sd or another value that is impossible, or too extreme to "
            "condition on. Are they on another scale, or did the sampler fail?"
        )
    return results


def _outside(name: str, lower: float, upper: float) -> ValueError:
    return ValueError(
        f"Some draws of {name} lie outside its support, {lower:g} to {upper:g}. Are they on a "
        "transformed scale?"
    )
