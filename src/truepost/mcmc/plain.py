"""The regression as one would write it in PyMC: a prior, and a likelihood with a term a row.

It shares no algebra with the closed form, down to the default prior's contrasts, means and sds.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import linalg

from truepost.arrays import EPSILON, Array, blocks
from truepost.mcmc.plain_groups import free_values, group_effects, unit_of_studies
from truepost.spec import (
    NOISE_FEATURE,
    NOISE_PRIOR_SD,
    NOISE_SD,
    NOISE_WEIGHTS,
    OBSERVED,
    PRIOR_SD,
    WEAK_PRIOR_SD,
    WEIGHTS,
    Factor,
    FlatPrior,
    GaussianPrior,
    IsotropicPrior,
    LearnedPrior,
    Rows,
    Spec,
    WeakPrior,
)

HEIGHT = "centred_intercept"
# The free variables that make up w where some priors are by name. Any outputs come first in them.
NORMAL, FLAT, SHRUNK = "named_weights", "flat_weights", "other_weights"
# Under the weak prior they are those of orthogonal columns, since collinear ones would leave a
# covariance matrix no digits.
ORTHOGONAL = "orthogonal_weights"


def plain_model(spec: Spec, rows: Rows) -> pm.Model:
    """y ~ N(Φw, σ² / row weight), with dimensions row, feature and, for several, output.

    Any groups add their effects to the mean.
    """
    outputs = ("output",) if len(spec.responses) > 1 else ()
    y = _response(rows)
    coords = {"feature": spec.features} | dict.fromkeys(outputs, spec.responses)
    with pm.Model(coords=coords) as model:
        design = pm.Data("design", rows.design, dims=("row", "feature"))
        row_weights: Any = pm.Data("row_weights", rows.weights, dims="row")
        response = pm.Data("response", y, dims=("row", *outputs))

        w = _weights(model, spec, rows, outputs)
        noise_sd = _noise_sd(model, spec, rows, outputs)
        mean: Any = pt.dot(design, w)
        for grouping, own in zip(spec.groupings, rows.groups, strict=True):
            mean += group_effects(model, grouping, own, rows, spec)
        sd = noise_sd / pt.sqrt(row_weights[:, None] if outputs else row_weights)
        pm.Normal(OBSERVED, mu=mean, sigma=sd, observed=response, dims=("row", *outputs))
    return model


def log_densities(spec: Spec, rows: Rows, draws: Mapping[str, Array]) -> Array:
    """The plain model's log density of w, θ and any standardised effects, at a few draws."""
    model, w = plain_model(spec, rows), draws[WEIGHTS]
    height = np.tensordot(w, _mean(rows.design, rows.weights), (1, 0)) if len(rows) else 0.0
    values = {f"{name}_log__": np.log(draws[name]) for name in {NOISE_SD, PRIOR_SD} & {*draws}} | {
        WEIGHTS: w,
        "w_by_output": np.moveaxis(w, 1, -1),
        "slopes": np.moveaxis(w[:, 1:], 1, -1) if spec.factors else w[:, 1:],
        HEIGHT: height - (_mean(_response(rows), rows.weights) if len(rows) else 0.0),
    }
    if spec.named:
        parts = {NORMAL: spec.normal_priors[0], FLAT: _flat(spec), SHRUNK: spec.is_shrunk}
        values |= {name: np.moveaxis(w[:, at], 1, -1) for name, at in parts.items()}
    if isinstance(spec.prior, WeakPrior):
        root = _triangular(_default_root(spec, rows)[spec.is_shrunk])
        own = np.moveaxis(w[:, spec.is_shrunk], 1, -1)
        values[ORTHOGONAL] = np.linalg.solve(root, own[..., None])[..., 0]
    if rows.noise_design is not None:
        values["typical_noise_sd_log__"] = draws[NOISE_WEIGHTS] @ rows.noise_design.mean(axis=0)
        values["noise_slopes"] = draws[NOISE_WEIGHTS][:, 1:]
    jacobian = np.zeros(len(w))
    for grouping, own in zip(spec.groupings, rows.groups, strict=True):
        found, more = free_values(grouping, own, rows, draws)
        jacobian += more
        for variable in (each for each in model.free_RVs if each.name in found):
            value: Any = pt.as_tensor(found[str(variable.name)])
            if transform := model.rvs_to_transforms[variable]:
                value = transform.forward(value)
            values[str(model.rvs_to_values[variable].name)] = value.eval(mode="FAST_COMPILE")
    # For a few evaluations, NumPy is quicker than compiling.
    evaluate = model.compile_fn(model.logp(jacobian=False), mode="FAST_COMPILE")
    names = [str(value.name) for value in model.value_vars]
    return jacobian + [evaluate({name: values[name][i] for name in names}) for i in range(len(w))]


def draw_groups(spec: Spec, rows: Rows, count: int, rng: np.random.Generator) -> dict[str, Array]:
    """The groups' scales and effects, from their prior."""
    model = plain_model(spec, rows)
    names = [name for each in spec.groupings for name in (*each.learned, each.variable)]
    values = pm.draw([model[name] for name in names], count, random_seed=rng, mode="FAST_COMPILE")
    return dict(zip(names, values, strict=True))


def _weights(model: pm.Model, spec: Spec, rows: Rows, outputs: tuple[str, ...]) -> Any:
    dims = ("feature", *outputs)
    if spec.named or isinstance(spec.prior, WeakPrior):
        return pm.Deterministic(WEIGHTS, _by_name(model, spec, rows, outputs).T, dims=dims)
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
            prior_sd = _prior_sd(spec, rows, outputs)
            if not spec.has_intercept:
                if not (spec.factors and outputs):
                    return _shrunk(WEIGHTS, spec, rows, prior_sd, dims)
                by_output = _shrunk("w_by_output", spec, rows, prior_sd, dims)
                return pm.Deterministic(WEIGHTS, by_output, dims=dims)
            # The fit's height above ȳ at the mean row, which the slopes do not affect.
            intercept = _mean(y, rows.weights) + pm.Flat(HEIGHT, dims=outputs or None)
            if len(spec.features) == 1:
                return pm.Deterministic(WEIGHTS, intercept[None], dims=dims)
            model.add_coord("slope", spec.features[1:])
            slopes = _shrunk("slopes", spec, rows, prior_sd, ("slope", *outputs))
            intercept -= pt.dot(_mean(rows.design, rows.weights)[1:], slopes)
            return pm.Deterministic(WEIGHTS, pt.concatenate([intercept[None], slopes]), dims=dims)


def _by_name(model: pm.Model, spec: Spec, rows: Rows, outputs: tuple[str, ...]) -> Any:
    """w, with any outputs first, from a variable for each kind of prior."""

    def dims(name: str, at: np.ndarray) -> tuple[str, ...]:
        model.add_coord(f"{name}_feature", [spec.features[j] for j in at])
        return (*outputs, f"{name}_feature")

    w: Any = pt.zeros((len(spec.responses),) * len(outputs) + (len(spec.features),))
    at, means, sds = spec.normal_priors
    if len(at):
        w = w[..., at].set(pm.Normal(NORMAL, mu=means, sigma=sds, dims=dims(NORMAL, at)))
    if len(at := _flat(spec)):
        w = w[..., at].set(pm.Flat(FLAT, dims=dims(FLAT, at)))
    if len(at := np.flatnonzero(spec.is_shrunk)):
        mean, root = _whole_prior(spec, rows)
        mean, chol = mean[at], _triangular(root[at])
        tau: Any = pt.as_tensor(1.0) if (tau := _prior_sd(spec, rows, outputs)) is None else tau
        if isinstance(spec.prior, WeakPrior):
            rest: Any = pm.Normal(ORTHOGONAL, 0, tau[..., None], dims=dims(ORTHOGONAL, at))
            rest = pm.Deterministic("slopes", rest @ chol.T, dims=dims("slopes", at))
        elif np.tril(chol, -1).any():
            rest = pm.MvNormal(
                SHRUNK, mean, chol=tau[..., None, None] * chol, dims=dims(SHRUNK, at)
            )
        else:
            rest = pm.Normal(SHRUNK, mean, tau[..., None] * np.diag(chol), dims=dims(SHRUNK, at))
        w = w[..., at].set(rest)
    if spec.has_default_intercept:
        height = _mean(_response(rows), rows.weights) + pm.Flat(HEIGHT, dims=outputs or None)
        w = w[..., 0].set(height - pt.dot(w, _mean(rows.design, rows.weights)))
    return w


def _flat(spec: Spec) -> np.ndarray:
    return np.flatnonzero(spec.is_flat)[spec.has_default_intercept :]


def _whole_prior(spec: Spec, rows: Rows) -> tuple[Array, Array]:
    """The mean and a root of the covariance, at τ = 1, that w would have without names."""
    size = len(spec.features)
    match spec.prior:
        case GaussianPrior(mean, covariance):
            return mean, np.linalg.cholesky(covariance)
        case IsotropicPrior(precision):
            return np.zeros(size), np.eye(size) / np.sqrt(precision)
        case _:
            return np.zeros(size), _default_root(spec, rows)


def _prior_sd(spec: Spec, rows: Rows, outputs: tuple[str, ...]) -> Any:
    if isinstance(spec.prior, WeakPrior):
        y, weights = _response(rows), rows.weights
        spread = _sd(y, weights) if spec.has_intercept else _root_mean_square(y, weights)
        known = (spec.noise_sd or 0.0) / np.sqrt(weights.mean())
        studies = [unit_of_studies(own, rows) for own in rows.groups if spec.se]
        return pt.as_tensor(WEAK_PRIOR_SD * np.maximum(spread, max([known, *studies])))
    if PRIOR_SD not in spec.learned_scales:
        return None
    return pm.HalfCauchy(PRIOR_SD, beta=_sd(_response(rows), rows.weights), dims=outputs or None)


def _shrunk(name: str, spec: Spec, rows: Rows, prior_sd: Any, dims: tuple[str, ...]) -> Any:
    """The weights that the default prior shrinks: all but an intercept."""
    first, several = int(spec.has_intercept), len(dims) > 1
    if not spec.factors:
        scales = _column_scales(spec, rows.design, rows.weights)[first:]
        sd = prior_sd / (scales[:, None] if several else scales)
        return pm.Normal(name, mu=0, sigma=sd, dims=dims)
    root = _triangular(_default_root(spec, rows)[first:, first:])
    chol = prior_sd[..., None, None] * root
    return pt.transpose(pm.MvNormal(name, mu=np.zeros(len(root)), chol=chol, dims=dims[::-1]))


def _default_root(spec: Spec, rows: Rows) -> Array:
    effects = _effects(spec.factors, _mean(rows.design, rows.weights))
    sizes = _root_mean_square(rows.design, rows.weights) @ np.abs(effects)
    root = effects / _column_scales(spec, rows.design @ effects, rows.weights, 8 * EPSILON * sizes)
    if isinstance(spec.prior, WeakPrior):
        first = int(spec.has_intercept)
        root[first:, first:] = _orthogonalised(root[first:, first:], rows, first)
    return root


def _orthogonalised(root: Array, rows: Rows, first: int) -> Array:
    """Turn and scale a root, so that its columns of the design are orthonormal or 0."""
    design, shares = rows.design[:, first:], rows.weights / rows.weights.sum()
    centred = design - _mean(design, rows.weights) if first else design
    columns = np.linalg.qr(np.sqrt(shares)[:, None] * centred, mode="r") @ root
    _, spreads, turn = np.linalg.svd(np.pad(columns, ((0, len(root) - len(columns)), (0, 0))))
    root = root @ turn.T
    stored = 2 * _root_mean_square(design, rows.weights) @ np.abs(root)
    rounding = EPSILON * (stored + 8 * (np.sqrt(len(rows)) + len(root)) * np.sqrt(len(root)))
    return root / np.where(spreads > rounding, spreads, 1)


def _effects(factors: Sequence[Factor], means: Array) -> Array:
    """Column j holds the weights that one unit of the j-th contrast or centred product gives."""
    w, means = np.eye(len(means)), means.copy()
    for factor in factors:
        means[factor.margins[factor.in_full]] += means[factor.columns[factor.in_full]].sum(axis=1)
    for factor in factors:
        own = w[factor.columns]
        if factor.is_category:  # An effect for each level, of which the first is the reference.
            levels = linalg.helmert(own.shape[1] + 1).T @ own
            own = w[factor.columns] = levels[:, 1:] - levels[:, :1]
        if factor.centred_by:
            w[factor.margins] -= means[[*factor.centred_by]] @ own
        elif factor.is_category:
            w[factor.margins] -= own.sum(axis=1) / (own.shape[1] + 1)
    for factor in factors:  # With a column for every level, each takes the reference's weight too.
        w[factor.columns[factor.in_full]] += w[factor.margins[factor.in_full], None]
    return w


def _triangular(root: Array) -> Array:
    """The Cholesky factor of root·rootᵀ, without the digits that forming it would lose."""
    lower = np.linalg.qr(root.T, mode="r").T
    return lower * np.sign(np.diag(lower))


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
        model.add_coord("noise_slope", spec.noise_features[1:])
        slopes = _noise_slopes(spec, psi)
        gamma = pt.concatenate([gamma - pt.dot(psi[:, 1:].mean(axis=0), slopes), slopes])
    model.add_coord(NOISE_FEATURE, spec.noise_features)
    noise_design = pm.Data("noise_design", psi, dims=("row", NOISE_FEATURE))
    return pt.exp(pt.dot(noise_design, pm.Deterministic(NOISE_WEIGHTS, gamma, dims=NOISE_FEATURE)))


def _noise_slopes(spec: Spec, psi: Array) -> Any:
    effects = _effects(spec.noise_factors, psi.mean(axis=0))
    groups, ranges = np.array(spec.noise_groups), np.ptp(psi @ effects, axis=0)
    ranges[0] = 1
    for factor in (factor for factor in spec.noise_factors if factor.is_category):
        ranges[factor.columns.T] = 2**0.5 * ranges[factor.margins]
    sds = np.array([NOISE_PRIOR_SD / ranges[groups == group].max() for group in groups[1:]])
    if not spec.noise_factors:
        return pm.Normal("noise_slopes", mu=0, sigma=sds, dims="noise_slope")
    chol = _triangular(effects[1:, 1:] * sds)
    return pm.MvNormal("noise_slopes", mu=np.zeros(len(sds)), chol=chol, dims="noise_slope")


def _column_scales(spec: Spec, design: Array, weights: Array, rounding: Array | float = 0) -> Array:
    """Each column's sd, or its root mean square where it is constant or there is no intercept."""
    squares = _root_mean_square(design, weights) ** 2
    variances = _sd(design, weights) ** 2 * spec.has_intercept
    variances[variances <= (2 * EPSILON) ** 2 * squares + rounding**2] = 0
    squares[squares <= rounding**2] = 0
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
