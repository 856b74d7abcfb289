"""Where the search for a model's modes should look: at PyMC's first point, and over the prior."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_expression

from truepost.arrays import Array
from truepost.graph.distributions import is_normalised

_DRAWS = 200


def hints(
    model: pm.Model, sizes: Mapping[str, int], transforms: Mapping[Any, Any], seed: int
) -> tuple[Array, Array]:
    """PyMC's (1, S) initial point and (K, S) draws from the prior, after these transforms.

    `sizes` names the variables, with how many values each has. The points only guide a search, so
    they are NaN where the prior is improper or PyMC cannot make them.
    """
    rvs, given = [model[name] for name in sizes], model.rvs_to_initial_values
    drawn = {rv: "prior" if is_normalised(rv) else own for rv, own in given.items()}
    proper = np.repeat([is_normalised(rv) for rv in rvs], list(sizes.values()))
    first, draws = np.full((1, len(proper)), np.nan), np.full((_DRAWS, len(proper)), np.nan)
    errors = NotImplementedError, RuntimeError, ValueError, TypeError
    for points, strategies in ((first, given), (draws, drawn)):
        with suppress(*errors), warnings.catch_warnings(action="ignore"):
            draw = _compiled(model, rvs, transforms, strategies, seed)
            points[:] = [draw() for _ in points]
    return first, np.where(proper, draws, np.nan)


def _compiled(
    model: pm.Model, rvs: Sequence[Any], transforms: Any, strategies: Any, seed: int
) -> Any:
    points = make_initial_point_expression(
        free_rvs=model.free_RVs,
        rvs_to_transforms=transforms,
        initval_strategies=strategies,
        return_transformed=True,
    )
    joined = pt.concatenate([points[model.free_RVs.index(rv)].ravel() for rv in rvs])
    return pm.compile([], joined, random_seed=seed, mode="FAST_COMPILE")
