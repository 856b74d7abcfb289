"""The prior itself, for a trace: its log density at the draws, and draws of its own.

Arrays have (chain, draw) or (draw,) in front. They are one output's, by a trace's names.
"""

from collections.abc import Mapping

import numpy as np

from truepost.analytic.constant_noise import ConstantNoise
from truepost.analytic.groups.solution import Grouped
from truepost.analytic.noise_formula import NoiseFormula
from truepost.analytic.spectrum import Spectrum
from truepost.arrays import Array
from truepost.spec import NOISE_SD, NOISE_WEIGHTS, PRIOR_SD, WEIGHTS

type Source = ConstantNoise | NoiseFormula | Grouped

NAMED, SCALES = "named_weights", "scales"


def log_prior(source: Source, draws: Mapping[str, Array]) -> dict[str, Array]:
    """Parts that add up to it: the shrunk weights given τ, the named, all of θ, and the effects.

    A flat prior adds nothing, so `WEIGHTS` is always there but may be 0.
    """
    spec, spectrum, shape = source.spec, _spectrum(source), draws[WEIGHTS].shape[:2]
    flat = {name: np.concatenate(values) for name, values in draws.items()}
    w, penalised = flat[WEIGHTS], spectrum.penalised > 0
    tau = flat.get(PRIOR_SD, np.ones(len(w)))[:, None]
    jacobian = np.linalg.slogdet(spectrum.basis.dual[penalised][:, spec.is_shrunk])[1]
    parts = {WEIGHTS: _log_normal(spectrum.basis.coordinates(w)[:, penalised], tau) + jacobian}
    at, means, sds = spec.normal_priors
    if len(at):
        parts[NAMED] = _log_normal(w[:, at] - means, sds)
    theta = np.column_stack([w[:, :0], *(flat[name] for name in spec.learned_scales)])
    match source:
        case Grouped():
            scales = source.conditional.scales
            parts[SCALES] = scales.log_prior(scales.free(theta), of_values=True)
            parts |= _of_effects(source, theta, flat)
        case NoiseFormula():
            parts[SCALES] = source.log_prior(theta)
        case ConstantNoise():
            parts[SCALES] = source.log_prior(*source.noise_and_prior_sd(theta))
    if not spec.learned_scales:
        del parts[SCALES]
    return {name: values.reshape(shape) for name, values in parts.items()}


def prior_draws(source: Source, count: int, rng: np.random.Generator) -> dict[str, Array]:
    """Of all but the groups. A default intercept is set so that the mean row predicts ȳ."""
    spec, spectrum, draws = source.spec, _spectrum(source), {}
    if PRIOR_SD in spec.learned_scales:
        draws[PRIOR_SD] = spectrum.response_sd * np.abs(rng.standard_cauchy(count))
    if NOISE_SD in spec.learned_scales:
        draws[NOISE_SD] = spectrum.noise_unit * rng.standard_exponential(count)
    if isinstance(source, NoiseFormula):
        c = rng.standard_normal((count, len(spec.noise_features)))
        c[:, 0] = np.log(rng.standard_exponential(count))
        draws[NOISE_WEIGHTS] = source.noise_weights(c)
    sds = draws.get(PRIOR_SD, np.ones(count))[:, None] * spectrum.penalised
    w = spectrum.basis.values(sds * rng.standard_normal(sds.shape))
    at, means, sds = spec.normal_priors
    w[:, at] = rng.normal(means, sds, (count, len(at)))
    if spec.has_default_intercept:
        w[:, 0] -= spectrum.basis.coordinates(w)[:, 0]
    return {WEIGHTS: w, **draws}


def _spectrum(source: Source) -> Spectrum:
    if isinstance(source, ConstantNoise):
        return source.spectrum
    return (source.pooled if isinstance(source, Grouped) else source.constant).spectrum


def _of_effects(source: Grouped, theta: Array, draws: Mapping[str, Array]) -> dict[str, Array]:
    """Given θ. Centring the slopes has a Jacobian of 1."""
    points, parts = source.conditional.points(theta), {}
    codings = source.conditional.scales.to_user
    for grouping, to_user, roots in zip(source.spec.groupings, codings, points.roots, strict=True):
        if not (at := [j for block in grouping.blocks for j in block]):
            continue
        roots = roots[:, at][..., at] * points.noise_sd[:, None, None]
        white = (np.linalg.inv(roots) @ np.linalg.inv(to_user)[at]) @ draws[grouping.variable].mT
        log_det = len(grouping.levels) * np.linalg.slogdet(roots)[1]
        parts[grouping.variable] = _log_normal(white.reshape(len(white), -1), 1.0) - log_det
    return parts


def _log_normal(offsets: Array, sds: Array | float) -> Array:
    return -(np.square(offsets / sds) / 2 + np.log(np.sqrt(2 * np.pi) * sds)).sum(axis=1)
