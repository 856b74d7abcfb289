"""A posterior that came from a PyMC model, and so has its observations and its Deterministics.

An importance sample gives more than the Gaussian Deterministics. The others are *dependents*:
they are worked out at each point, and join the scales.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from pytensor.compile import Mode
from pytensor.graph import ancestors

from truepost.arrays import Array, blocks
from truepost.graph.evaluation import split
from truepost.graph.expressions import is_random
from truepost.graph.prediction import predict
from truepost.graph.reading import OnPoints, Shapes
from truepost.graph.reported import room_for
from truepost.graph.system import System
from truepost.integrate.sampled import FINE_SCORES, ImportanceSample, quantile_table
from truepost.posterior import Nodes, Posterior, Prediction
from truepost.posterior.scale import Scale

# These say, by name, why Deterministics are left out.
type Reasons = dict[str, str]

# A dependent's variance is given only if its relative error is below this.
_LARGEST_ERROR = 0.25
# A dependent that is NaN in more of the posterior than this has no quantiles.
_MOST_UNDEFINED = 1e-4
_SHAPES_ONLY = Mode("py", "fast_compile").including(
    "ShapeOpt", "local_track_shape_i", "local_shape_to_shape_i"
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ModelPosterior(Posterior):
    """What `derive` and `reference` give.

    `dependents` works out the Deterministics among the scales from draws of the variables.
    """

    system: System
    dependents: Callable[[dict[str, Array]], dict[str, Array]] | None = None
    derived: bool = True

    @property
    def finest_scales(self) -> Nodes:
        return self.scales.unthinned if isinstance(self.scales, ImportanceSample) else self.scales

    def scale_moments(self, name: str) -> tuple[float, float]:
        """Give a scale's mean and sd, or NaN where they rest on a few points, as near a pole."""
        (mean, sd), sample = super().scale_moments(name), self.scales
        i = sample.names.index(name)
        if isinstance(sample, ImportanceSample) and sample.scalars[i].dependent and 0 < sd < np.inf:
            shares = sample.point_weights * ((sample.points[:, i] - mean) / sd) ** 2
            if np.linalg.norm(shares) > _LARGEST_ERROR:
                return np.nan, np.nan
        return mean, sd

    def predict(self, name: str, data: Mapping[str, ArrayLike] | None = None) -> Prediction:
        """Predict the observed variable `name`, at the new values of `pm.Data` in `data`."""
        return predict(self, self.system, name, {} if data is None else data)

    def draws(
        self, size: int | tuple[int, ...], seed: int | np.random.Generator | None = None
    ) -> dict[str, Array]:
        draws = super().draws(size, seed)
        return draws | self.dependents(draws) if self.dependents else draws


def with_dependents(
    posterior: ModelPosterior, rng: np.random.Generator, omitted: Reasons
) -> ModelPosterior:
    """Add the dependents that are not `omitted` to the scales, and tabulate all their quantiles."""
    graph, sample = posterior.system.graph, posterior.scales
    assert isinstance(sample, ImportanceSample)
    wanted, omitted = _choose(posterior, omitted, room_for(len(sample.points)))
    nodes, points, dependents = sample.nodes, sample.points, None
    if outputs := [graph.model[name] for name in wanted]:
        used = {each.name for each in ancestors(outputs, graph.model.basic_RVs)}
        gaussian = {each.name: each.shape for each in posterior.variables}
        block = posterior if used & gaussian.keys() else None
        inputs = posterior.system.scalars | (gaussian if block else {})
        function = graph.function(outputs, inputs)
        points, nodes = (_extended(each, function, block, rng) for each in (points, nodes))
        shares = split(wanted, sample.point_weights @ np.isnan(points[:, len(sample.scalars) :]))
        if undefined := [name for name, x in shares.items() if (x > _MOST_UNDEFINED).any()]:
            left_out = dict.fromkeys(undefined, "it is NaN in part of the posterior")
            return with_dependents(posterior, rng, omitted | left_out)
        # A correlation's diagonal is constant but for rounding.
        constant = np.ptp(points, axis=0) < 1e-14 * np.abs(points[0])
        points[:, constant] = nodes[:, constant] = np.median(points[:, constant], axis=0)
        dependents = partial(_from_draws, function, inputs, wanted)

    variables = graph.variables(wanted)
    added = [Scale(label, -np.inf, dependent=True) for each in variables for label in each.labels]
    with np.errstate(invalid="ignore"):
        knots = quantile_table(points, sample.point_weights, FINE_SCORES)
    sample = replace(sample, scalars=(*sample.scalars, *added), nodes=nodes, points=points)
    sample = replace(sample, knots=knots, scores=FINE_SCORES)
    posterior = replace(posterior, scales=sample, scalars=posterior.scalars + variables)
    return replace(posterior, omitted=omitted, dependents=dependents)


def _choose(posterior: ModelPosterior, omitted: Reasons, room: int) -> tuple[Shapes, Reasons]:
    """Give the shapes of the smallest dependents that there is room for, and why others are out."""
    graph, omitted, fixed = posterior.system.graph, dict(omitted), []
    done = {*omitted, *(each.name for each in posterior.variables)}
    for each in (each for each in graph.model.deterministics if each.name not in done):
        if is_random([each], graph.model.basic_RVs):
            omitted[each.name] = "it depends on random numbers that are not the model's variables"
        else:
            fixed.append(each)
    if not fixed:
        return {}, omitted
    function = graph.function([each.shape for each in fixed], graph.shapes, _SHAPES_ONLY)
    anywhere = np.full((1, sum(each.size for each in graph.unknowns.values())), 0.5)
    lengths = split({each.name: (each.ndim,) for each in fixed}, function(anywhere)[0].astype(int))
    for name in sorted(lengths, key=lambda name: lengths[name].prod()):
        if (size := lengths[name].prod()) > max(room, 20):
            omitted[name] = f"its {size:,} values are too many"
        room -= size
    return {name: tuple(x.tolist()) for name, x in lengths.items() if name not in omitted}, omitted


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


def _from_draws(
    function: OnPoints, inputs: Shapes, outputs: Shapes, draws: dict[str, Array]
) -> dict[str, Array]:
    name, shape = next(iter(inputs.items()))
    leading = draws[name].shape[: draws[name].ndim - len(shape)]
    table = np.hstack([draws[name].reshape(int(np.prod(leading)), -1) for name in inputs])
    return split(outputs, function(table).reshape(*leading, -1))
