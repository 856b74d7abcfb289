"""A model's other Deterministics, worked out at every point of its importance sample."""

from dataclasses import replace
from functools import partial

import numpy as np
from pytensor.graph.traversal import ancestors

from truepost.arrays import Array, blocks
from truepost.graph.evaluation import split
from truepost.graph.expressions import is_random
from truepost.graph.limits import MOST_MOMENTS, MOST_REPORTED_VALUES
from truepost.graph.reading import variable_of
from truepost.graph.result import ModelPosterior
from truepost.graph.space import OnPoints, Space
from truepost.integrate.sampled import FINE_SCORES, ImportanceSample, quantile_table
from truepost.posterior import Posterior, Variable
from truepost.posterior.scale import Scale

# A Deterministic that is NaN in more of the posterior than this has no quantiles.
_MOST_UNDEFINED = 1e-4


def with_dependents(
    posterior: ModelPosterior,
    space: Space,
    rng: np.random.Generator,
    undefined: tuple[str, ...] = (),
) -> ModelPosterior:
    """Add the Deterministics that are not Gaussian to the scales, and tabulate their quantiles.

    Those named in `undefined` are left out. They are found to be NaN on a first try.
    """
    sample, done = posterior.scales, {variable.name for variable in posterior.variables}
    assert isinstance(sample, ImportanceSample)
    room = min(MOST_REPORTED_VALUES, MOST_MOMENTS // len(sample.points))
    wanted, omitted = _choose(space, done | {*undefined}, room)
    omitted |= dict.fromkeys(undefined, "it is NaN in part of the posterior")
    nodes, points, dependents = sample.nodes, sample.points, None
    if wanted:
        outputs = [space.model[each.name] for each in wanted]
        used = {each.name for each in ancestors(outputs, space.model.basic_RVs)}
        block = posterior if used & done else None
        inputs = [*space.variables, *(block.variables if block else ())]
        function = space.function(outputs, {each.name: each.shape for each in inputs})
        points, nodes = (_extended(each, function, block, rng) for each in (points, nodes))
        shares = sample.point_weights @ np.isnan(points[:, len(sample.scalars) :])
        each_share = split({each.name: each.shape for each in wanted}, shares)
        if found := [name for name, x in each_share.items() if (x > _MOST_UNDEFINED).any()]:
            return with_dependents(posterior, space, rng, (*undefined, *found))
        # A correlation's diagonal is constant but for rounding.
        constant = np.ptp(points, axis=0) < 1e-14 * np.abs(points[0])
        points[:, constant] = nodes[:, constant] = np.median(points[:, constant], axis=0)
        dependents = partial(_from_draws, function, inputs, wanted)

    added = [Scale(label, -np.inf, dependent=True) for each in wanted for label in each.labels]
    with np.errstate(invalid="ignore"):
        knots = quantile_table(points, sample.point_weights, FINE_SCORES)
    sample = replace(sample, scalars=(*sample.scalars, *added), nodes=nodes, points=points)
    return replace(
        posterior,
        scales=replace(sample, knots=knots, scores=FINE_SCORES),
        scalars=(*space.variables, *wanted),
        omitted=omitted,
        dependents=dependents,
    )


def _extended(
    theta: Array, function: OnPoints, block: Posterior | None, rng: np.random.Generator
) -> Array:
    """Put the function's values beside θ. A function that needs the block takes a draw of it."""
    parts = []
    for some in blocks(len(theta), len(block.labels) if block else 1):
        inputs = theta[some]
        if block:
            gaussians = block.given(inputs)
            white = rng.standard_normal((len(inputs), gaussians.normals))
            inputs = np.hstack([inputs, gaussians.colour(white)])
        parts.append(function(inputs))
    return np.hstack([theta, np.vstack(parts)])


def _choose(space: Space, done: set[str], room: int) -> tuple[list[Variable], dict[str, str]]:
    """Choose the smallest Deterministics that there is room for, and say why others are out."""
    model, omitted, fixed = space.model, {}, []
    for each in (each for each in model.deterministics if each.name not in done):
        if is_random([each], model.basic_RVs):
            omitted[each.name] = "it depends on random numbers that are not the model's variables"
        else:
            fixed.append(each)
    shapes = space.shapes_of(fixed) if fixed else {}
    for name in sorted(shapes, key=lambda name: np.prod(shapes[name])):
        if (size := int(np.prod(shapes[name]))) > max(room, 20):
            omitted[name] = f"its {size:,} values are too many"
        room -= size
    return [variable_of(model, *each) for each in shapes.items() if each[0] not in omitted], omitted


def _from_draws(
    function: OnPoints, inputs: list[Variable], outputs: list[Variable], draws: dict[str, Array]
) -> dict[str, Array]:
    first = draws[inputs[0].name]
    leading = first.shape[: first.ndim - len(inputs[0].shape)]
    table = np.hstack([draws[each.name].reshape(-1, len(each.labels)) for each in inputs])
    return split({each.name: each.shape for each in outputs}, function(table).reshape(*leading, -1))
