"""A model's other Deterministics, worked out at every point of its importance sample."""

from dataclasses import replace
from functools import partial

import numpy as np
from pytensor.graph.traversal import ancestors

from truepost.arrays import Array, blocks
from truepost.graph.distributions import is_distribution
from truepost.graph.evaluation import split
from truepost.graph.limits import MOST_MOMENTS, MOST_REPORTED_VALUES
from truepost.graph.reading import variable_of
from truepost.graph.result import ModelPosterior
from truepost.graph.space import OnPoints, Space
from truepost.integrate.sampled import FINE_SCORES, ImportanceSample, quantile_table
from truepost.posterior import Variable
from truepost.posterior.scale import Scale


def with_dependents(
    posterior: ModelPosterior, space: Space, rng: np.random.Generator
) -> ModelPosterior:
    """One that is not affine in the Gaussian block takes a draw of the block at each point."""
    sample, model = posterior.scales, space.model
    assert isinstance(sample, ImportanceSample)
    done = {variable.name for variable in posterior.variables}
    wanted, omitted = _choose(
        space, done, min(MOST_REPORTED_VALUES, MOST_MOMENTS // len(sample.points))
    )
    nodes, points, dependents = sample.nodes, sample.points, None
    if wanted:
        outputs = [model[each.name] for each in wanted]
        needs_block = any(
            x.name in done for x in ancestors(outputs, model.basic_RVs) if x in model.free_RVs
        )
        inputs = [*space.variables, *(posterior.variables if needs_block else ())]
        function = space.function(outputs, {x.name: x.shape for x in inputs})

        def extended(theta: Array) -> Array:
            parts = [np.empty((len(theta), 0))]
            if needs_block:
                parts = [
                    posterior.given(theta[some]).colour(
                        rng.standard_normal((len(theta[some]), len(posterior.labels)))
                    )
                    for some in blocks(len(theta), len(posterior.labels))
                ]
            return np.hstack([theta, function(np.hstack([theta, np.vstack(parts)]))])

        points, nodes = extended(points), extended(nodes)
        constant = np.ptp(points, axis=0) < 1e-14 * np.abs(
            points[0]
        )  # As a correlation's diagonal is.
        points[:, constant] = nodes[:, constant] = np.median(points[:, constant], axis=0)
        dependents = partial(_from_draws, function, inputs, wanted)

    scalars = [Scale(label, -np.inf, dependent=True) for each in wanted for label in each.labels]
    with np.errstate(invalid="ignore"):
        knots = quantile_table(points, sample.point_weights, FINE_SCORES)
    scales = replace(
        sample,
        scalars=(*sample.scalars, *scalars),
        nodes=nodes,
        points=points,
        knots=knots,
        scores=FINE_SCORES,
    )
    return replace(
        posterior,
        scales=scales,
        scalars=(*space.variables, *wanted),
        omitted=omitted,
        dependents=dependents,
    )


def _choose(space: Space, done: set[str], room: int) -> tuple[list[Variable], dict[str, str]]:
    """The smallest first, as far as there is room, and why each other one is left out."""
    model, omitted, fixed = space.model, {}, []
    for each in (each for each in model.deterministics if each.name not in done):
        if any(
            is_distribution(x) and x not in model.basic_RVs
            for x in ancestors([each], model.basic_RVs)
        ):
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
