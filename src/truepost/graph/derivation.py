"""From a PyMC model to its posterior: prove a block Gaussian, and integrate the other values, θ.

`derive` integrates up to three of them on a lattice. `reference` importance-samples more, in PyMC's
unconstrained coordinates. Neither sees the draws that it will judge.
"""

from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from truepost.graph import guards
from truepost.graph.block import GaussianBlock, find_block
from truepost.graph.distributions import support
from truepost.graph.evaluation import Program
from truepost.graph.limits import MOST_HELD_MOMENTS, MOST_MOMENTS, NoPosterior, UnsupportedModel
from truepost.graph.reading import ModelGraph, as_graph
from truepost.graph.result import ModelPosterior, assemble, choose_reported, with_dependents
from truepost.graph.space import Space, start_points
from truepost.graph.system import Reported, System
from truepost.integrate import Effort, EndlessTail, IntegrationError, integrate
from truepost.integrate.effort import FEWEST_POINTS, MOST_POINTS
from truepost.integrate.importance import LARGEST_ERROR, MOST_VALUES
from truepost.integrate.lattice import Lattice
from truepost.integrate.sampled import ImportanceSample
from truepost.integrate.search import Region, search
from truepost.posterior.parts import Assembled
from truepost.posterior.scale import Intervals, Scale, on_free_values
from truepost.wording import listed

_MOST_SCALARS = 3
# By the number of scalars. It is the error of a lattice with twice the step, so it is cautious.
_TOLERANCES = (0.0, 1e-9, 1e-7, 1e-4)
_TOLERANCE_IF_COSTLY = 2e-5
# In sds. A nearly Gaussian peak then meets those looser tolerances with no halving.
_STEP = 0.45
# The time allowed for the search, for refining, for an ample lattice and for the largest one.
_NANOSECONDS = 3e9, 10e9, 60e9, 600e9
_MOST_REFINED_NODES = 300_000
# No lattice has fewer nodes than this along each axis.
_FEWEST_ALONG_AN_AXIS = 30
# Each scalar is tried this far into both of its tails, for noise that is lost in rounding.
_TAIL = 1e-4
# The time allowed for a sample's search, for its points, for its nodes' Gaussians, and for it all.
_NANOSECONDS_TO_SAMPLE = 8e9, 40e9, 5e9, 300e9
_COST_OF_A_CALL = 10_000
_FEWEST_NODES, _MOST_NODES = 2000, 20_000


def derive(model: Any) -> ModelPosterior:
    """Find the exact posterior of a model that is Gaussian given at most three other values.

    Its values are the Gaussian variables and the Deterministics that are affine in them, and its
    scales are the other variables. Anything else raises `UnsupportedModel`, and so does a
    posterior that is improper or cannot be integrated.

    Args:
        model: A PyMC or Bambi model. Its `pm.Data` are read at their present values.

    >>> import pymc as pm
    >>> with pm.Model() as model:
    ...     _ = pm.Normal("y", pm.Normal("mu", 0, 1), 1, observed=[1.0, 2.0, 3.0])
    >>> posterior = derive(model)
    >>> posterior.mean.round(6), posterior.sd.round(6)
    (array([1.5]), array([0.5]))
    """
    graph = as_graph(model)
    system = System(graph, find_block(graph, _MOST_SCALARS))
    scales = _scales(system)
    chart, density = Intervals(scales), on_free_values(system.log_density, scales)
    bounded = np.array([np.isfinite([each.lower, each.upper]).any() for each in scales])
    searched, refined, ample, most = _affordable(system, len(scales))
    peaks = np.empty((1, 0))
    if scales:
        untransformed = dict.fromkeys(graph.unknowns)
        draws = start_points(graph, system.scalars, untransformed, seed=0, from_prior=True)
        region = Region(np.zeros(len(scales)), chart.free(draws), bounded)
        peaks = search(density, region, searched, np.random.default_rng(0))[0]
    guards.require_solvable(system, chart, peaks)
    of_scales = Assembled(chart, density, peaks.copy, work=system.cost)

    @lru_cache(maxsize=1)  # The last lattice's moments are the answer's.
    def posterior_on(lattice: Lattice) -> ModelPosterior:
        values, omitted = choose_reported(system, len(lattice.weights))
        conditional = replace(of_scales, given=Reported(system, values.values()).given)
        return replace(assemble(system, values, conditional, lattice), omitted=omitted)

    def axes_to_refine(lattice: Lattice) -> list[int]:
        posterior = posterior_on(lattice)
        nodes = min(refined, MOST_HELD_MOMENTS // (1 + len(posterior.labels)), _MOST_REFINED_NODES)
        return lattice.axes_to_refine(posterior, nodes)

    tolerance = max(_TOLERANCES[len(scales)], _TOLERANCE_IF_COSTLY if refined < 20_000 else 0)
    effort = Effort(tolerance, _STEP, ample, most, axes_to_refine)
    try:
        lattice, log_total = integrate(of_scales, effort=effort)
    except IntegrationError as error:
        improper = isinstance(error, EndlessTail) and not graph.normalised
        refusal = NoPosterior if improper else UnsupportedModel
        raise refusal(f"The model cannot be integrated: {error}.") from error
    assert isinstance(lattice, Lattice)
    if log_total is None or not np.isfinite(log_total):
        raise UnsupportedModel("The model's density is zero or undefined: check its data.")
    for i, name in enumerate(lattice.names):
        theta = np.tile(lattice.mode, (2, 1))
        theta[:, i] = lattice.quantile(name, [_TAIL, 1 - _TAIL])
        guards.require_above_rounding(system, theta)
    if not graph.normalised:
        centre, widths = np.reshape([(a.centre, a.width) for a in lattice.axes], (-1, 2)).T
        names = dict(enumerate(lattice.names))
        guards.require_falling_tails(density, centre, widths, bounded, names)
    guards.confirm(system, posterior := posterior_on(lattice))
    evidence = log_total if graph.normalised else None
    return replace(posterior, log_evidence=evidence, known=posterior.at_nodes)


def reference(model: Any, seed: int = 0) -> ModelPosterior:
    """Find a continuous model's posterior without a Markov chain, or raise `UnsupportedModel`.

    It is that of `derive` where there is one. Otherwise it is importance-sampled, in up to 50
    values besides those that are Gaussian given them, to a `standard_error` of about 0.01.

    Args:
        model: A PyMC or Bambi model. Its `pm.Data` are read at their present values.
        seed: The seed of the importance sample. An exact posterior does not use it.

    >>> import pymc as pm
    >>> with pm.Model() as model:
    ...     exposure = pm.Data("exposure", [1.0, 2.0, 3.0])
    ...     _ = pm.Poisson("y", pm.Gamma("rate", 2, 1) * exposure, observed=[2, 3, 7])
    >>> reference(model).predict("y", {"exposure": [10.0]}).mean.round(4)
    array([20.])
    """
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or seed < 0:
        raise ValueError(f"The seed must be a whole number, 0 or more, not {seed!r}.")
    graph = as_graph(model)
    try:
        return derive(graph)
    except NoPosterior:
        raise
    except UnsupportedModel:
        return importance_sampled(graph, seed)


def importance_sampled(model: Any, seed: int) -> ModelPosterior:
    """Sample the values that are not proved Gaussian, even where `derive` could integrate them."""
    system = _system_of(graph := as_graph(model))
    space = Space(graph, without=system.block)
    if (size := len(space.names)) > MOST_VALUES:
        raise UnsupportedModel(
            f"Too many of the model's {size:,} values cannot be integrated out: at most "
            f"{MOST_VALUES} can be importance-sampled."
        )
    cost = _COST_OF_A_CALL + (system.cost if system.size else own_cost(graph))
    searched, points, nodes, most = (int(time / cost) for time in _NANOSECONDS_TO_SAMPLE)
    if most < FEWEST_POINTS + 1000 * size:
        raise UnsupportedModel("The model's density takes too long to be importance-sampled.")

    density = partial(space.log_density, of_theta=system.log_density if system.size else None)
    rng = np.random.default_rng(seed)
    peaks, widths, starts = search(density, space.region(seed), searched, rng)
    guards.require_solvable(system, space, peaks)
    if not len(peaks):
        raise NoPosterior("The model's density is zero or undefined: check its data.")
    guards.require_proper(space, density, peaks[0], widths)

    values = {}
    if system.size:  # Each node then has a Gaussian to be worked out and held, so they are fewer.
        nodes = min(nodes, MOST_MOMENTS // (10 * system.size))
        nodes = int(np.clip(nodes, _FEWEST_NODES, _MOST_NODES))
        affine = choose_reported(system, nodes)[0]
        values = {name: x for name, x in affine.items() if x.depends & system.block.keys()}
    points = int(np.clip(points, FEWEST_POINTS, MOST_POINTS))
    effort = Effort(points=points, nodes=nodes if system.size else MOST_POINTS)
    reported = Reported(system, values.values())
    conditional = Assembled(space, density, peaks.copy, reported.given, cost)
    try:
        sample, log_total = integrate(conditional, seed, effort=effort)
        if (error := sample.error) > LARGEST_ERROR:
            raise IntegrationError(f"its error stayed at {error:.2g} sd, above {LARGEST_ERROR}")
    except IntegrationError as reason:
        raise UnsupportedModel(f"Importance sampling cannot be trusted here: {reason}.") from reason
    assert isinstance(sample, ImportanceSample)
    sample = replace(sample, modes=sample.modes and replace(sample.modes, starts=starts))
    evidence = log_total if graph.normalised else None
    posterior = replace(assemble(system, values, conditional, sample), log_evidence=evidence)
    if system.size:
        guards.confirm(system, posterior)
    return with_dependents(posterior, rng, omitted={})


def own_cost(graph: ModelGraph) -> float:
    """Count about how many nanoseconds the model's own density takes at one point."""
    rows = sum(graph.translate.known[rv].size for rv in graph.observed)
    least = rows * (30 + sum(graph.sizes.values()) / 2)
    with suppress(UnsupportedModel):  # What cannot be translated cannot be counted.
        return max(least, Program([graph.translate(graph.log_density, "the density")]).work)
    return least


def _system_of(graph: ModelGraph) -> System:
    """Give the system that integrates some values out, or else one with an empty block."""
    with suppress(UnsupportedModel):
        block = find_block(graph, MOST_VALUES)
        if 0 < len(block.names) < len(graph.shapes):
            return System(graph, block)
    return System(graph, GaussianBlock(graph.translate))


def _scales(system: System) -> tuple[Scale, ...]:
    """Give each element of the variables outside the block as a scale, with its bounds."""
    graph, scales = system.graph, []
    for variable in graph.variables(system.scalars):
        rv = graph.model[variable.name]
        bounds = support(rv, graph.model.rvs_to_transforms[rv], graph.translate)
        lower, upper = (np.full(variable.shape, end, float).ravel().tolist() for end in bounds)
        scales += map(Scale, variable.labels, lower, upper)
    return tuple(scales)


def _affordable(system: System, scalars: int) -> list[int]:
    """Count the evaluations of the density that each task has the time and the memory for."""
    held = 2**scalars * MOST_HELD_MOMENTS // max(system.size, 1)
    counts = [min(int(time / system.cost), held) for time in _NANOSECONDS]
    if scalars and counts[-1] < _FEWEST_ALONG_AN_AXIS**scalars:
        raise UnsupportedModel(
            f"With {system.size:,} Gaussian values, the integral over {listed(system.scalars)} "
            "would take too long: fix one at a known value with pm.do, or check a smaller version "
            "of the model."
        )
    return counts
