"""Undo what Bambi does to its draws after sampling, so that they are its PyMC model's again.

It samples an intercept at the predictors' means and reports it at 0. It drops the offsets that a
group's effects were sampled as.
"""

import sys
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph.traversal import ancestors

from truepost.arrays import Array
from truepost.graph.reading import shapes_of, variable_of
from truepost.verdict.draws import Draws
from truepost.verdict.matching import find

_CENTRED = (
    "Bambi samples {} at the predictors' means and then shifts it, so it was shifted back: the "
    "values here are not those of Bambi's summary."
)


def is_model(value: Any) -> bool:
    return "bambi" in sys.modules and isinstance(value, sys.modules["bambi"].Model)


def built(model: Any) -> pm.Model:
    if not model.built:
        model.build()
    return model.backend.model


def as_sampled(draws: Draws, spec: Any) -> tuple[Draws, tuple[str, ...]]:
    """The draws, and a note if they now differ from the user's."""
    from bambi.utils import get_aliased_name  # pyright: ignore[reportMissingImports]

    if draws.made_by not in (None, "bambi"):  # They come straight from the PyMC model.
        return draws, ()
    model, changed, shifted = spec.backend.model, {}, []
    shapes = shapes_of(model)

    def held(name: str, shape: tuple[int, ...]) -> Array | None:
        variable = variable_of(model, name, shape)
        elements = find(draws, (variable,))[0]
        if len(elements) < len(variable.labels):
            return None
        values = np.stack([elements[label] for label in variable.labels], axis=-1)
        return values.reshape(*values.shape[:2], *shape)

    for part in spec.backend.distributional_components.values():
        if (design := part.design_matrix_without_intercept) is None:
            continue
        name = get_aliased_name(part.component.intercept_term)
        if (intercept := held(name, shapes[name])) is None:
            continue
        terms = list(map(get_aliased_name, part.component.common_terms.values()))
        weights = [held(term, shapes[term]) if term in shapes else None for term in terms]
        if any(each is None for each in weights):
            raise ValueError(
                f"Bambi's {name} can be checked only beside draws of all its terms: "
                f"{', '.join(terms)}. Include them, or leave it out."
            )
        by_column = (*intercept.shape[:2], -1, *intercept.shape[2:])
        joined = np.concatenate([np.reshape(each, by_column) for each in weights], axis=2)  # type: ignore[arg-type]
        changed[name] = intercept + np.tensordot(joined, design.mean(axis=0), (2, 0))
        shifted.append(name)

    for effect in (str(each.name) for each in model.deterministics):
        if (name := f"{effect}_offset") in draws or name not in shapes:
            continue
        # The sd is found in the graph, since an alias can give it any name.
        parents = ancestors([model[effect]], model.free_RVs)
        if len(others := [x.name for x in parents if x in model.free_RVs and x.name != name]) != 1:
            continue
        sd = str(others[0])
        effects, sds = held(effect, shapes[name]), held(sd, shapes[sd])
        if effects is not None and sds is not None:
            changed[name] = effects / np.expand_dims(
                sds, tuple(range(2, 2 + effects.ndim - sds.ndim))
            )

    arrays = {name: _labelled(model, name, values) for name, values in changed.items()}
    notes = (_CENTRED.format(" and ".join(shifted)),) if shifted else ()
    return replace(draws, variables={**draws.variables, **arrays}, made_by=None), notes


def _labelled(model: pm.Model, name: str, values: Array) -> xr.DataArray:
    dims = model.named_vars_to_dims.get(name) or [f"{name}_dim_{i}" for i in range(values.ndim - 2)]
    return xr.DataArray(values, dims=["chain", "draw", *dims])
