"""A Bambi model as a PyMC model whose names mean what they do in Bambi's own summary.

Bambi samples each intercept at the predictors' means, and moves it to 0 afterwards under the same
name. Here the sampled one is called `Intercept_centered`, and `Intercept` is a Deterministic.
"""

import sys
from typing import Any

import pymc as pm
import pytensor.tensor as pt

# Bambi's name for the dimension of the rows.
ROWS = "__obs__"
CENTRED = "{}_centered"


def is_model(value: Any) -> bool:
    """Tell whether this is a PyMC or a Bambi model. Bambi is optional, so it is not imported."""
    return isinstance(value, pm.Model | getattr(sys.modules.get("bambi"), "Model", pm.Model))


def as_pymc(model: Any) -> pm.Model:
    """Give a PyMC model as it is, or copy a Bambi model's and add the intercepts it reports."""
    if not is_model(model):
        raise ValueError(f"Give a PyMC or a Bambi model, not {type(model)}.")
    if isinstance(model, pm.Model):
        return model
    if not model.built:
        model.build()
    copy = _copy(model.backend.model)
    # Bambi's `predict` overwrites these in a trace with their values at other rows.
    for each in row_by_row(copy):
        copy.deterministics.remove(each)
    for part in model.backend.distributional_components.values():
        if (design := part.design_matrix_without_intercept) is not None:
            terms = part.component.intercept_term, *part.component.common_terms.values()
            intercept, *weights = (copy[term.alias or term.name] for term in terms)
            by_column = [each.reshape((-1, *intercept.shape)) for each in weights]
            _report_at_zero(copy, intercept, pt.dot(design.mean(axis=0), pt.concatenate(by_column)))
    return copy


def row_by_row(model: pm.Model) -> list[Any]:
    """List the Deterministics that Bambi made with a value for each row, such as `mu`."""
    dims = model.named_vars_to_dims
    return [each for each in model.deterministics if ROWS in dims.get(each.name, ())]


def _copy(model: Any) -> pm.Model:
    """PyMC refuses to copy a model that has initial values, so they are carried over by hand."""
    initial = dict(model.rvs_to_initial_values)
    model.rvs_to_initial_values.update(dict.fromkeys(initial))
    try:
        copy = model.copy()
    finally:
        model.rvs_to_initial_values.update(initial)
    copy.rvs_to_initial_values.update({copy[rv.name]: value for rv, value in initial.items()})
    return copy


def _report_at_zero(model: pm.Model, intercept: Any, shift: Any) -> None:
    """Rename the sampled intercept, and give its name to the intercept less `shift`."""
    name, value = intercept.name, model.rvs_to_values[intercept]
    dims = model.named_vars_to_dims.pop(name, None)
    del model.named_vars[name]
    intercept.name = CENTRED.format(name)
    value.name = value.name.replace(name, intercept.name, 1)
    model.add_named_variable(intercept, dims)
    pm.Deterministic(name, intercept - shift, model, dims)
