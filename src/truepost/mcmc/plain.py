"""The regression as one would write it in PyMC: a prior, and a likelihood with a term a row.

Each part writes its own piece, and this puts them together. It shares no algebra with the closed
form, down to the default priors' contrasts, means and sds.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from truepost.arrays import Array
from truepost.model import Model
from truepost.model.given import ByName, Flat
from truepost.model.sheet import CENTRED_INTERCEPT, LOG_JACOBIAN, LinkSheet, Sheet
from truepost.spec import WEIGHTS, Rows


def plain_model(model: Model, rows: Rows) -> pm.Model:
    """Write y ~ family(Φw + Zb + offset) in PyMC. Its dimensions are row, feature and output."""
    return _written(model, rows).model


def starts(model: Model, rows: Rows, written: pm.Model) -> dict[str, Array]:
    """Under a link, start the weights near 0. A weight of 1 on a large column would trap a chain.

    nutpie refuses a start where a gradient is 0, so they are not exactly that.
    """
    if model.family.has_scale:
        return {}
    small, found = 0.1 / max(np.abs(rows.design).max(initial=0), 1), {}
    for name in (str(each.name) for each in written.free_RVs):
        labels = [
            written.coords[str(dim)] or () for dim in written.named_vars_to_dims.get(name, ())
        ]
        if len(labels) == 1 and set(labels[0]) <= set(model.features.names):
            found[name] = np.full(len(labels[0]), small)
    return found


def log_densities(model: Model, rows: Rows, draws: Mapping[str, Array]) -> Array:
    """The plain model's log density of a trace's variables, at a few draws of them."""
    sheet = _written(model, rows)
    if sheet.outputs:
        draws = {name: np.moveaxis(values, -1, 1) for name, values in draws.items()}
    found, jacobian = dict(draws), np.zeros(len(draws[WEIGHTS]))
    for inverse in sheet.inverses:
        found |= inverse(draws)
        jacobian += found.pop(LOG_JACOBIAN, 0 * jacobian).reshape(len(jacobian), -1).sum(axis=1)
    values = {}
    for variable in sheet.model.free_RVs:
        value: Any = found[str(variable.name)]
        if transform := sheet.model.rvs_to_transforms[variable]:
            value = transform.forward(pt.as_tensor(value), *variable.owner.inputs).eval(
                mode="FAST_COMPILE"
            )
        values[str(sheet.model.rvs_to_values[variable].name)] = value
    # For a few evaluations, NumPy is quicker than compiling.
    evaluate = sheet.model.compile_fn(sheet.model.logp(jacobian=False), mode="FAST_COMPILE")
    each = ({name: own[i] for name, own in values.items()} for i in range(len(jacobian)))
    return jacobian + [evaluate(point) for point in each]


def _written(model: Model, rows: Rows) -> Sheet:
    features, noise, priors = model.features, model.noise, model.weight_priors
    several = len(features.responses) > 1
    coords = {"feature": features.names} | ({"output": features.responses} if several else {})
    has_names = len(priors) > 1 and any(isinstance(prior, ByName | Flat) for prior in priors)
    known_noise = 1.0 if noise.se else noise.known_sd or 0.0
    with pm.Model(coords=coords) as written:
        sheet = (Sheet if model.family.has_scale else LinkSheet)(
            written, rows, features, model.noise_features, known_noise, noise.se, has_names
        )
        dims = ("row", *(sheet.outputs or ()))
        design: Any = pm.Data("design", rows.design, dims=("row", "feature"))
        row_weights = pm.Data("row_weights", rows.weights, dims="row")
        response = pm.Data("response", rows.y if several else rows.y[:, 0], dims=dims)

        mean: Any = pt.dot(_weights(sheet, model), design.T)
        if rows.offset is not None:
            mean += pm.Data("offset", rows.offset, dims="row")
        for position, grouping in enumerate(model.groupings):
            mean += grouping.plain(sheet, position)
        sd = noise.plain(sheet, row_weights)
        sd = pt.atleast_2d(sd) if several else sd
        if model.correlation and rows.series:
            residuals: Any = response.T - mean  # type: ignore[union-attr]
            carried, sd = model.correlation.plain(rows.series, residuals, sd, sheet.outputs)
            mean += carried
        model.family.plain(mean.T, sd.T, row_weights, observed=response, dims=dims)
    return sheet


def _weights(sheet: Sheet, model: Model) -> Any:
    """Write w, with any outputs first, from each prior's variable and the directions it moves."""
    variables, parts = zip(*(prior.plain(sheet) for prior in model.weight_priors), strict=True)
    if WEIGHTS in sheet.model.named_vars:
        return sheet.model[WEIGHTS]
    directions, origin = (
        np.hstack(parts),
        np.zeros((len(model.features.responses), len(model.owners))),
    )
    if CENTRED_INTERCEPT in sheet.model.named_vars:
        directions[0] -= sheet.mean(sheet.rows.design)[1:] @ directions[1:]
        origin[:, 0] = sheet.mean(sheet.rows.response)
    origin, pieces = (
        sheet.each(origin),
        np.split(directions, np.cumsum([p.shape[1] for p in parts[:-1]]), 1),
    )
    names = [variable.name or CENTRED_INTERCEPT for variable in variables]
    sheet.inverses.append(partial(_variables, origin, pieces, names))
    w = origin + sum(pt.dot(v, own.T) for v, own in zip(variables, pieces, strict=True) if own.size)
    return sheet.report(WEIGHTS, w, "feature")


def _variables(
    origin: Array, pieces: list[Array], names: list[str], draws: Mapping[str, Array]
) -> dict[str, Array]:
    """The priors' own variables, at draws of w."""
    found = np.linalg.solve(np.hstack(pieces), (draws[WEIGHTS] - origin)[..., None])[..., 0]
    parts = np.split(found, np.cumsum([own.shape[1] for own in pieces[:-1]]), axis=-1)
    each = zip(names, parts, strict=True)
    return {
        name: own[..., 0] if name == CENTRED_INTERCEPT else own for name, own in each if own.size
    }
