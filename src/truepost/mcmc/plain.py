"""The regression as one would write it in PyMC: a prior, and a likelihood with a term a row.

It shares no algebra with the closed form, down to the means and sds of the default prior.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from truepost.arrays import EPSILON, Array, blocks
from truepost.spec import (
    NOISE_FEATURE,
    NOISE_PRIOR_SD,
    NOISE_SD,
    NOISE_WEIGHTS,
    OBSERVED,
    PRIOR_SD,
    WEIGHTS,
    FlatPrior,
    GaussianPrior,
    IsotropicPrior,
    LearnedPrior,
    Rows,
    Spec,
)


def plain_model(spec: Spec, rows: Rows) -> pm.Model:
    """y ~ N(Φw, σ² / row weight), with dimensions row, feature and, for several, output."""
    outputs = ("output",) if len(spec.responses) > 1 else ()
    y = _response(rows)
    coords = {"feature": spec.features} | dict.fromkeys(outputs, spec.responses)
    with pm.Model(coords=coords) as model:
        design = pm.Data("design", rows.design, dims=("row", "feature"))
        row_weights: Any = pm.Data("row_weights", rows.weights, dims="row")
        response = pm.Data("response", y, dims=("row", *outputs))

        w = _weights(model, spec, rows, outputs)
        noise_sd = _noise_sd(model, spec, rows, outputs)
        mean = pt.dot(design, w)
        sd = noise_sd / pt.sqrt(row_weights[:, None] if outputs else row_weights)
        pm.Normal(OBSERVED, mu=mean, sigma=sd, observed=response, dims=("row", *outputs))
    return model


def log_densities(spec: Spec, rows: Rows, draws: Mapping[str, Array]) -> Array:
    """The plain model's log density of w, τ and either σ or γ, at each of a few draws."""
    model, w = plain_model(spec, rows), draws[WEIGHTS]
    height = np.tensordot(w, _mean(rows.design, rows.weights), (1, 0)) if len(rows) else 0.0
    values = {f"{name}_log__": np.log(draws[name]) for name in {NOISE_SD, PRIOR_SD} & {*draws}} | {
        WEIGHTS: w,
        "w_by_output": np.moveaxis(w, 1, -1),
        "slopes": w[:, 1:],
        "centred_intercept": height - (_mean(_response(rows), rows.weights) if len(rows) else 0.0),
    }
    if rows.noise_design is not None:
        values["typical_noise_sd_log__"] = draws[NOISE_WEIGHTS] @ rows.noise_design.mean(axis=0)
        values["noise_slopes"] = draws[NOISE_WEIGHTS][:, 1:]
    # For a few evaluations, NumPy is quicker than compiling.
    evaluate = model.compile_fn(model.logp(jacobian=False), mode="FAST_COMPILE")
    names = [str(value.name) for value in model.value_vars]
    return np.array([evaluate({name: values[name][i] for name in names}) for i in range(len(w))])


def _weights(model: pm.Model, spec: Spec, rows: Rows, outputs: tuple[str, ...]) -> Any:
    dims = ("feature", *outputs)
    match spec.prior:
        case IsotropicPrior(precision):
            return pm.Normal(WEIGHTS, mu=0, tau=precision, dims=dims)
        case FlatPrior():
            return pm.Flat(WEIGHTS, dims=dims)
        case GaussianPrior(mean, covariance) if not outputs:
            return pm.MvNormal(WEIGHTS, mu=mean, cov=covariance, dims=dims)
        case GaussianPrior(mean, covariance):
            by_output = pm.MvNormal("w_by_output", mu=mean, cov=covariance, dims=dims[::-1])
            return pm.Deterministic(WEIGHTS, by_output.T, dims=dims)
        case LearnedPrior():
            y = _response(rows)
            prior_sd = pm.HalfCauchy(PRIOR_SD, beta=_sd(y, rows.weights), dims=outputs or None)
            scales = _column_scales(spec, rows)
            sd = prior_sd / (scales[:, None] if outputs else scales)
            if not spec.has_intercept:
                return pm.Normal(WEIGHTS, mu=0, sigma=sd, dims=dims)
            # The fit's height above ȳ at the mean row, which the slopes do not affect.
            intercept = _mean(y, rows.weights) + pm.Flat("centred_intercept", dims=outputs or None)
            if len(spec.features) == 1:
                return pm.Deterministic(WEIGHTS, intercept[None], dims=dims)
            model.add_coord("slope", spec.features[1:])
            slopes = pm.Normal("slopes", mu=0, sigma=sd[1:], dims=("slope", *outputs))
            intercept -= pt.dot(_mean(rows.design, rows.weights)[1:], slopes)
            return pm.Deterministic(WEIGHTS, pt.concatenate([intercept[None], slopes]), dims=dims)


def _noise_sd(model: pm.Model, spec: Spec, rows: Rows, outputs: tuple[str, ...]) -> Any:
    if spec.noise_sd is not None:
        return spec.noise_sd
    # σ belongs to a row of weight 1, so its unit grows with the weights.
    unit = _sd(_response(rows), rows.weights) * np.sqrt(rows.weights.mean())
    if (psi := rows.noise_design) is None:
        return pm.Exponential(NOISE_SD, scale=unit, dims=outputs or None)

    typical: Any = pt.log(pm.Exponential("typical_noise_sd", scale=unit))  # at the mean row
    gamma = typical[None]
    if len(spec.noise_features) > 1:
        groups, ranges = np.array(spec.noise_groups[1:]), np.ptp(psi[:, 1:], axis=0)
        sds = [NOISE_PRIOR_SD / ranges[groups == group].max() for group in groups]
        model.add_coord("noise_slope", spec.noise_features[1:])
        slopes = pm.Normal("noise_slopes", mu=0, sigma=np.array(sds), dims="noise_slope")
        gamma = pt.concatenate([gamma - pt.dot(psi[:, 1:].mean(axis=0), slopes), slopes])
    model.add_coord(NOISE_FEATURE, spec.noise_features)
    noise_design = pm.Data("noise_design", psi, dims=("row", NOISE_FEATURE))
    return pt.exp(pt.dot(noise_design, pm.Deterministic(NOISE_WEIGHTS, gamma, dims=NOISE_FEATURE)))


def _column_scales(spec: Spec, rows: Rows) -> Array:
    """Each column's sd, or its root mean square where it is constant or there is no intercept."""
    squares = _root_mean_square(rows.design, rows.weights) ** 2
    variances = _sd(rows.design, rows.weights) ** 2 * spec.has_intercept
    variances[variances <= (2 * EPSILON) ** 2 * squares] = 0
    groups = np.array(spec.scale_groups)
    pooled = [variances[groups == g].mean() or squares[groups == g].mean() or 1 for g in groups]
    return np.where(spec.is_latent, 1.0, np.sqrt(pooled))


def _response(rows: Rows) -> Array:
    return rows.response if rows.response.shape[1] > 1 else rows.response[:, 0]


def _mean(values: Array, weights: Array) -> Array:
    return (
        values[0]
        + sum(w @ part for w, part in _offsets(values, values[0], weights)) / weights.sum()
    )


def _sd(values: Array, weights: Array) -> Array:
    return _root_mean_square(values, weights, _mean(values, weights))


def _root_mean_square(values: Array, weights: Array, about: Array | float = 0.0) -> Array:
    return np.sqrt(sum(w @ part**2 for w, part in _offsets(values, about, weights)) / weights.sum())


def _offsets(values: Array, origin: Array | float, weights: Array) -> Iterator[tuple[Array, Array]]:
    """By blocks small enough to stay in the processor's cache."""
    parts = blocks(len(values), 20 * values[:1].size)
    return ((weights[part], values[part] - origin) for part in parts)
