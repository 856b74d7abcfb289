"""The groups of a trace that follow from its draws: data, log-likelihood and predictive draws."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from truepost.arrays import Array
from truepost.spec import (
    NOISE_FEATURE,
    NOISE_SD,
    NOISE_WEIGHTS,
    OBSERVED,
    PRIOR_SD,
    WEIGHTS,
    Rows,
    Spec,
)

# These groups hold a value for each draw and row, so beyond this they cover a random sample.
MOST_ROWS = 1000
# The rows' means stay out of the posterior, whose summaries and plots they would flood.
MEANS, MEAN = "predictions", "mu"
# Under its usual name, ArviZ would give a sample's leave-one-out total as the whole table's.
SAMPLED_LOG_LIKELIHOOD = "log_likelihood_subsample"


def labelled(spec: Spec, draws: Mapping[str, Array]) -> xr.Dataset:
    """Label draws of w (chain, draw, feature) and the scales, with outputs last where several."""
    outputs = ("output",) if len(spec.responses) > 1 else ()
    chains, length = draws[WEIGHTS].shape[:2]
    dims: dict[str, tuple[str, ...]] = {WEIGHTS: ("feature", *outputs)}
    dims |= dict.fromkeys(spec.learned_scales, outputs)
    coords = {"chain": range(chains), "draw": range(length), "feature": list(spec.features)}
    if spec.noise_features:
        dims[NOISE_WEIGHTS], coords[NOISE_FEATURE] = (NOISE_FEATURE,), list(spec.noise_features)
    for grouping in spec.groupings:
        dims[grouping.variable] = tuple(grouping.coords)
        coords |= grouping.coords
    return xr.Dataset(
        {name: (("chain", "draw", *rest), draws[name]) for name, rest in dims.items()},
        coords=coords | {name: list(spec.responses) for name in outputs},
    )


def predictive_groups(
    spec: Spec,
    rows: Rows,
    posterior: xr.Dataset,
    rng: np.random.Generator,
    prior: xr.Dataset | None = None,
) -> dict[str, xr.Dataset]:
    """The `row` coordinate of each group gives positions among `rows`."""
    chosen = np.arange(len(rows))
    if len(rows) > MOST_ROWS:
        chosen = np.sort(rng.choice(len(rows), MOST_ROWS, replace=False))
    coords = {"row": chosen, "output": list(spec.responses)}
    observed = xr.DataArray(rows.response[chosen], coords)
    if len(spec.responses) == 1:
        observed = observed.squeeze("output", drop=True)
    design = xr.DataArray(rows.design[chosen], {"row": chosen, "feature": list(spec.features)})
    weights = xr.DataArray(rows.weights[chosen], {"row": chosen})

    def likelihood(draws: xr.Dataset) -> tuple[xr.DataArray, xr.DataArray]:
        mean = xr.dot(draws[WEIGHTS], design, dim="feature", optimize=True)
        for grouping, own in zip(spec.groupings, rows[chosen].groups, strict=True):
            effects = draws[grouping.variable].to_numpy()
            for j, column in enumerate(grouping.design(own).T):
                mean += effects[:, :, own.codes, j] * column
        sd: Any = draws.get(NOISE_SD, spec.noise_sd)
        if rows.noise_design is not None:
            sd = mean.copy(data=np.exp(draws[NOISE_WEIGHTS].data @ rows.noise_design[chosen].T))
        sd = sd / weights**0.5 if rows.weighted else sd
        return mean.transpose("chain", "draw", "row", ...), sd

    # These arrays are large, so each is made once and then changed in place.
    def replicate(draws: xr.Dataset, mean: xr.DataArray, sd: xr.DataArray) -> xr.DataArray:
        if spec.latent:
            unexpressed = weights.copy(data=spec.unexpressed(design.to_numpy()))
            sd = (sd**2 + draws.get(PRIOR_SD, spec.prior_sd) ** 2 * unexpressed) ** 0.5  # type: ignore[operator]
        y = mean.copy(data=rng.standard_normal(mean.shape))
        y *= sd
        y += mean
        return y

    def log_likelihood(mean: xr.DataArray, sd: xr.DataArray) -> xr.DataArray:
        result = mean - observed
        result /= sd
        result *= result
        result *= -0.5
        result -= np.log(sd) + np.log(2 * np.pi) / 2
        return result

    mean, sd = likelihood(posterior)
    pointwise = "log_likelihood" if len(chosen) == len(rows) else SAMPLED_LOG_LIKELIHOOD
    groups = {
        "observed_data": observed,
        "posterior_predictive": replicate(posterior, mean, sd),
        pointwise: log_likelihood(mean, sd),
    }
    if prior is not None:
        groups["prior_predictive"] = replicate(prior, *likelihood(prior))
    attrs = {"rows_in_fit": len(rows), "rows_kept": len(chosen)}
    found = {name: xr.Dataset({OBSERVED: y}, attrs=attrs) for name, y in groups.items()}
    return found | {MEANS: xr.Dataset({MEAN: mean}, attrs=attrs)}
