"""A posterior that came from a PyMC model, and so has its observations and its Deterministics.

Those that are affine in the block are Gaussian given θ, as the block is. An importance sample gives
the others too, as *dependents*: they are worked out at each point, and join the scales.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from pytensor.compile import Mode
from pytensor.graph import ancestors

from truepost.arrays import Array, blocks
from truepost.graph import limits
from truepost.graph.block import require_no_vast_matrix
from truepost.graph.evaluation import split
from truepost.graph.expressions import Expression, is_random
from truepost.graph.forms import Algebra
from truepost.graph.prediction import predict
from truepost.graph.reading import OnPoints, Shapes
from truepost.graph.rules import obstacle_to_affine
from truepost.graph.system import System
from truepost.integrate.sampled import FINE_SCORES, ImportanceSample, quantile_table
from truepost.posterior import Conditional, Nodes, Posterior, Prediction
from truepost.posterior.scale import Scale

# These say, by name, why Deterministics are left out.
type Reasons = dict[str, str]
# These are the values that are Gaussian given θ, by name.
type Values = dict[str, Expression]

# A Deterministic may have this many terms in the levels, or else four for each of its values.
_MOST_TERMS = 1_000_000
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


def assemble(
    system: System, values: Values, conditional: Conditional, nodes: Nodes
) -> ModelPosterior:
    """Make the posterior of some Gaussian values, which are those that the `conditional` gives."""
    variables = system.graph.variables({name: each.shape for name, each in values.items()})
    scalars = system.graph.variables(system.scalars)
    return ModelPosterior(variables, conditional, nodes, None, scalars=scalars, system=system)


def choose_reported(system: System, nodes: int) -> tuple[Values, Reasons]:
    """Choose the Gaussian variables and exact Deterministics, and say why others are left out."""
    model, exact, omitted = system.graph.model, {}, {}
    for each in model.deterministics:
        try:
            if system.size > limits.MOST_SHARED_VALUES:
                require_no_vast_matrix([each])
            value = system.translate(each, each.name)
            if obstacle := obstacle_to_affine([value], frozenset(system.block), "it"):
                omitted[each.name] = obstacle.reason
            else:
                exact[each.name] = value
        except limits.UnsupportedModel as error:
            omitted[each.name] = str(error).rstrip(".")
    with_levels = min(system.size + 2 * len(system.levels), limits.MOST_HELD_MOMENTS // nodes)
    room = max(_room_for(nodes), with_levels) - system.size
    for name, value in sorted(exact.items(), key=lambda pair: pair[1].size):
        if value.size > max(room, 20):
            omitted[name] = f"its {value.size:,} values are too many"
        elif len(system.levels) and _has_too_many_terms(value, system):
            omitted[name] = "each of its values depends on too many others"
        else:
            room -= value.size
    block = {name: system.translate.known[model[name]] for name in system.block}
    return block | {name: each for name, each in exact.items() if name not in omitted}, omitted


def _room_for(nodes: int) -> int:
    """Count the values that a summary has room for, if each needs its moments at so many nodes."""
    return min(limits.MOST_REPORTED_VALUES, limits.MOST_MOMENTS // nodes)


def _has_too_many_terms(value: Expression, system: System) -> bool:
    """Tell whether a value is too dense, as when thousands of levels are centred on their mean."""
    algebra = Algebra(system.block)
    try:
        columns = algebra.form(value).indices
    except limits.UnsupportedModel:
        return True
    terms = np.count_nonzero(system.level[algebra.positions][columns] >= 0)
    return bool(terms > max(_MOST_TERMS, 4 * value.size))


def with_dependents(
    posterior: ModelPosterior, rng: np.random.Generator, omitted: Reasons
) -> ModelPosterior:
    """Add the dependents that are not `omitted` to the scales, and tabulate all their quantiles."""
    graph, sample = posterior.system.graph, posterior.scales
    assert isinstance(sample, ImportanceSample)
    wanted, omitted = _dependents(posterior, omitted, _room_for(len(sample.points)))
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


def _dependents(posterior: ModelPosterior, omitted: Reasons, room: int) -> tuple[Shapes, Reasons]:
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
