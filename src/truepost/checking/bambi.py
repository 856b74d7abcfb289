"""Recover the free variables that Bambi leaves out of its draws.

It reports an intercept at 0 in place of the one that it sampled, and a group's effects in place of
their offsets. Each reported value is a + b·v, for one sampled value v and functions a and b of the
other variables, so v can be worked back from it.
"""

from dataclasses import replace

import numpy as np
import pymc as pm
import xarray as xr

from truepost.checking.free_draws import FreeDraws
from truepost.graph.bambi import CENTRED, ROWS
from truepost.verdict.draws import Draws


def as_sampled(draws: Draws, model: pm.Model) -> Draws:
    """Add the free variables that Bambi left out, if the model is one of Bambi's."""
    if ROWS not in model.coords:
        return draws
    variables = dict(draws.variables)
    # PyMC's own sampler gives the centred intercept under Bambi's name.
    from_backend = draws.made_by not in (None, "bambi")
    for name in [*variables] if from_backend else ():
        if CENTRED.format(name) in model.named_vars.keys() - variables.keys():
            variables[CENTRED.format(name)] = variables.pop(name)

    free = FreeDraws(replace(draws, variables=variables), model)
    for reported in model.deterministics:
        name = str(reported.name)
        for sampled in {CENTRED.format(name), f"{name}_offset"} & free.shapes.keys():
            shape = free.shapes[sampled]
            at_0, at_1 = (free.evaluate(reported, {sampled: np.full(shape, v)}) for v in (0.0, 1.0))
            found = {sampled: (free.of(name, shape) - at_0) / (at_1 - at_0)}
            found[name] = at_0 + (at_1 - at_0) * free.of(sampled, shape)
            for each, values in found.items():
                if np.isfinite(values).all() and np.isnan(free.of(each, shape)).all():
                    dims = model.named_vars_to_dims.get(each) or ()
                    values = values.reshape(*free.leading, *shape)
                    variables[each] = xr.DataArray(values, dims=["chain", "draw", *dims])
    return replace(draws, variables=variables)
