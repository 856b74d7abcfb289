"""Where the search for a model's modes should look: at PyMC's first point, and over the prior.

`sizes` names the variables that are searched over, with how many coordinates each has.
"""

import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_expression

from truepost.arrays import Array
from truepost.graph.distributions import is_normalised

_DRAWS = 200


def initial_point(
    model: pm.Model, sizes: Mapping[str, int], transforms: Mapping[Any, Any], seed: int
) -> Array:
    """Give PyMC's initial point, after these `transforms`, for the variables in `sizes`."""
    return _points(model, sizes, transforms, model.rvs_to_initial_values, 1, seed)[0]


def prior_draws(
    model: pm.Model, sizes: Mapping[str, int], transforms: Mapping[Any, Any], seed: int
) -> Array:
    """Give (K, S) draws from the prior, after these `transforms`, with NaN where it is improper."""
    given = model.rvs_to_initial_values
    strategies = {rv: "prior" if is_normalised(rv) else own for rv, own in given.items()}
    proper = np.repeat([is_normalised(model[name]) for name in sizes], list(sizes.values()))
    return np.where(proper, _points(model, sizes, transforms, strategies, _DRAWS, seed), np.nan)


def _points(
    model: Any, sizes: Mapping[str, int], transforms: Any, strategies: Any, count: int, seed: int
) -> Array:
    """Make `count` points. They only guide a search, so they are NaN if PyMC cannot make them."""
    errors = NotImplementedError, RuntimeError, ValueError, TypeError
    with suppress(*errors), warnings.catch_warnings(action="ignore"):
        points = make_initial_point_expression(
            free_rvs=model.free_RVs,
            rvs_to_transforms=transforms,
            initval_strategies=strategies,
            return_transformed=True,
        )
        wanted = [points[model.free_RVs.index(model[name])].ravel() for name in sizes]
        draw = pm.compile([], pt.concatenate(wanted), random_seed=seed, mode="FAST_COMPILE")
        return np.reshape([draw() for _ in range(count)], (count, sum(sizes.values())))
    return np.full((count, sum(sizes.values())), np.nan)
