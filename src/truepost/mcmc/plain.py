"""The regression as one would write it in PyMC: a prior, and a likelihood with a term a row.

Each part writes its own piece, and this puts them together. It shares no algebra with the closed
form, down to the default priors' contrasts, means and sds.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from pymc.logprob import conditional_logp

from truepost.arrays import Array
from truepost.model import Model
from truepost.model.given import ByName, Flat
from truepost.model.sheet import CENTRED_INTERCEPT, LinkSheet, NamedDraws, Sheet
from truepost.spec import OBSERVED, WEIGHTS, Rows


def plain_model(model: Model, rows: Rows) -> pm.Model:
    """Write y ~ family(Φw + Zb + offset) in PyMC. Its dimensions are row, feature and output."""
    return written(model, rows).model


def written(model: Model, rows: Rows) -> Sheet:
    """Have each part write its piece of the plain model, and give the sheet that holds it."""
    has_names = any(isinstance(prior, ByName | Flat) for prior in model.priors)
    with pm.Model(coords={"feature": model.features.names}) as plain:
        sheet = (Sheet if model.family.has_scale else LinkSheet)(plain, model, rows, has_names)
        plain.add_coords(dict.fromkeys(sheet.outputs, model.features.responses))
        dims = ("row", *sheet.outputs)
        design: Any = pm.Data("design", rows.design, dims=("row", "feature"))
        row_weights = pm.Data("row_weights", rows.weights, dims="row")
        response: Any = pm.Data("response", rows.y.reshape(sheet.y.shape), dims=dims)

        for prior in model.weight_priors:
            prior.plain(sheet)
        mean = (plain[WEIGHTS] if WEIGHTS in plain else _weights(sheet)).dot(design.T)
        if rows.offset is not None:
            mean += pm.Data("offset", rows.offset, dims="row")
        for position, grouping in enumerate(model.groupings):
            mean += grouping.plain(sheet, position)
        sd = model.noise.plain(sheet, row_weights)
        sd = sd[None] if sd.ndim < mean.ndim else sd
        if model.correlation and rows.series:
            carried, sd = model.correlation.plain(sheet, rows.series, response.T - mean, sd)
            mean += carried
        model.family.plain(mean.T, sd.T, row_weights, observed=response, dims=dims)
    return sheet


def log_densities(model: Model, rows: Rows, draws: Mapping[str, Array]) -> Array:
    """Give the plain model's log density of a trace's variables, at a few draws of them."""
    sheet, total = written(model, rows), np.zeros(len(draws[WEIGHTS]))
    found = {k: np.moveaxis(each, -1, 1) if sheet.outputs else each for k, each in draws.items()}
    for inverse in sheet.inverses:
        own, jacobian = inverse(found)
        found |= own
        total += jacobian.reshape(len(total), -1).sum(axis=1)
    values: dict[Any, Any] = {rv: rv.type(name=rv.name) for rv in sheet.model.free_RVs}
    terms: Any = conditional_logp(values | {sheet.model[OBSERVED]: sheet.model["response"]})
    logp: Any = sum(term.sum() for term in terms.values())
    # For a few evaluations, NumPy is quicker than compiling.
    evaluate = pytensor.function([*values.values()], logp, mode="FAST_COMPILE")
    return total + np.array([*map(evaluate, *(found[each.name] for each in values.values()))])


def _weights(sheet: Sheet) -> Any:
    """Write w, with any outputs first, from the priors' variables and the directions they move."""
    directions, variables = sheet.directions, {name: sheet.model[name] for name in sheet.directions}
    origin = np.zeros((*sheet.y.shape[1:], len(sheet.features.names)))
    if CENTRED_INTERCEPT in directions:
        origin[..., 0], means = sheet.mean(sheet.y), sheet.mean(sheet.rows.design)
        variables[CENTRED_INTERCEPT] = variables[CENTRED_INTERCEPT][..., None]
        for own in directions.values():
            own[0] -= means[1:] @ own[1:]

    def inverse(draws: NamedDraws) -> tuple[NamedDraws, Array]:
        whole = np.linalg.solve(np.hstack([*directions.values()]), (draws[WEIGHTS] - origin).mT).mT
        ends = np.cumsum([own.shape[1] for own in directions.values()])
        found = dict(zip(directions, np.split(whole, ends[:-1], axis=-1), strict=True))
        if CENTRED_INTERCEPT in found:
            found[CENTRED_INTERCEPT] = found[CENTRED_INTERCEPT][..., 0]
        return found, np.zeros(len(whole))

    sheet.inverses.append(inverse)
    w = origin + sum(variables[name].dot(own.T) for name, own in directions.items())
    return sheet.report(WEIGHTS, w, "feature")
