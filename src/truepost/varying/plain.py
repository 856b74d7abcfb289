"""The model as one would write it in PyMC. It shares no algebra with the closed form."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from truepost.arrays import Array
from truepost.mcmc.plain import prior_of_weights
from truepost.spec import OBSERVED, PRIOR_SD, WEIGHTS
from truepost.varying.problem import NOISE_FEATURE, NOISE_WEIGHTS, Problem


def plain_model(problem: Problem) -> pm.Model:
    """y ~ N(Φw, exp(Ψγ)² / row weight), with dimensions row, feature and noise_feature."""
    rows = problem.rows
    coords = {"feature": problem.spec.features, NOISE_FEATURE: problem.noise_names}
    with pm.Model(coords=coords) as model:
        design = pm.Data("design", rows.design, dims=("row", "feature"))
        noise_design = pm.Data("noise_design", problem.noise_design, dims=("row", NOISE_FEATURE))
        row_weights: Any = pm.Data("row_weights", rows.weights, dims="row")
        response = pm.Data("response", rows.response[:, 0], dims="row")

        w = prior_of_weights(model, problem.spec, rows, ())
        gamma = pm.Deterministic(NOISE_WEIGHTS, _noise_weights(model, problem), dims=NOISE_FEATURE)
        noise_sd: Any = pt.exp(pt.dot(noise_design, gamma))
        sd = noise_sd / pt.sqrt(row_weights)
        pm.Normal(OBSERVED, mu=pt.dot(design, w), sigma=sd, observed=response, dims="row")
    return model


def log_densities(problem: Problem, draws: Mapping[str, Array]) -> Array:
    """The plain model's log density of w, log τ and γ at each of a few draws."""
    model, rows, w, gamma = plain_model(problem), problem.rows, draws[WEIGHTS], draws[NOISE_WEIGHTS]
    residuals = w @ rows.design.T - rows.response[:, 0]
    values = {
        WEIGHTS: w,
        "slopes": w[:, 1:],
        "centred_intercept": np.average(residuals, axis=1, weights=rows.weights),
        "typical_noise_sd_log__": gamma[:, 0] + gamma[:, 1:] @ problem.noise_centre,
        "noise_slopes": gamma[:, 1:],
    } | ({f"{PRIOR_SD}_log__": np.log(draws[PRIOR_SD])} if PRIOR_SD in draws else {})
    # For a few evaluations, NumPy is quicker than compiling.
    evaluate = model.compile_fn(model.logp(), mode="FAST_COMPILE")
    names = [str(value.name) for value in model.value_vars]
    return np.array([evaluate({name: values[name][i] for name in names}) for i in range(len(w))])


def _noise_weights(model: pm.Model, problem: Problem) -> Any:
    y, weights = problem.rows.response[:, 0], problem.rows.weights
    # σ belongs to a row of weight 1, so its unit grows with the weights.
    unit = np.sqrt(np.mean(weights * (y - np.average(y, weights=weights)) ** 2))
    intercept: Any = pt.log(pm.Exponential("typical_noise_sd", scale=unit))
    if len(problem.noise_names) == 1:
        return intercept[None]
    model.add_coord("noise_slope", problem.noise_names[1:])
    slopes = pm.Normal("noise_slopes", mu=0, sigma=problem.noise_slope_sds, dims="noise_slope")
    return pt.concatenate([(intercept - pt.dot(problem.noise_centre, slopes))[None], slopes])
