"""The reference posterior: exact where it can be, and otherwise an importance sample.

Whatever is proved Gaussian is integrated out, and the rest is sampled in PyMC's unconstrained
coordinates. It never sees the draws that it will judge.
"""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from truepost.graph import guards
from truepost.graph.block import Block, find_block
from truepost.graph.derivation import derive
from truepost.graph.evaluation import Program
from truepost.graph.limits import MOST_MOMENTS, NoPosterior, UnsupportedModel
from truepost.graph.reading import ModelGraph, as_graph
from truepost.graph.reported import Reported, choose_reported
from truepost.graph.result import ModelPosterior, with_dependents
from truepost.graph.space import Space
from truepost.graph.system import System
from truepost.integrate import Effort, IntegrationError, integrate
from truepost.integrate.effort import FEWEST_POINTS, MOST_POINTS
from truepost.integrate.importance import LARGEST_ERROR, MOST_VALUES
from truepost.integrate.sampled import ImportanceSample
from truepost.integrate.search import search
from truepost.posterior.parts import Assembled

_NANOSECONDS = {"search": 8e9, "sample": 40e9, "nodes": 5e9, "all": 300e9}
_COST_OF_A_CALL = 10_000
_FEWEST_NODES, _MOST_NODES = 2000, 20_000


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
    affordable = {task: int(allowed / cost) for task, allowed in _NANOSECONDS.items()}
    if affordable["all"] < FEWEST_POINTS + 1000 * size:
        raise UnsupportedModel("The model's density takes too long to be importance-sampled.")

    density = partial(space.log_density, of_theta=system.log_density if system.size else None)
    rng = np.random.default_rng(seed)
    peaks, widths, starts = search(density, space.region(seed), affordable["search"], rng)
    guards.require_solvable(system, space, peaks)
    if not len(peaks):
        raise NoPosterior("The model's density is zero or undefined: check its data.")
    guards.require_proper(space, density, peaks[0], widths)

    nodes, values = MOST_POINTS, {}
    if system.size:  # Each node then has a Gaussian to be worked out and held, so they are fewer.
        nodes = min(affordable["nodes"], MOST_MOMENTS // (10 * system.size))
        nodes = int(np.clip(nodes, _FEWEST_NODES, _MOST_NODES))
        affine = choose_reported(system, nodes)[0]
        values = {name: x for name, x in affine.items() if x.depends & system.block.keys()}
    reported = Reported(system, values)
    conditional = Assembled(space, density, peaks.copy, reported.given, cost)
    points = int(np.clip(affordable["sample"], FEWEST_POINTS, MOST_POINTS))
    sample, log_total = _trusted(conditional, seed, Effort(points=points, nodes=nodes))
    sample = replace(sample, modes=sample.modes and replace(sample.modes, starts=starts))
    parts = reported.variables, conditional, sample, log_total if graph.normalised else None
    posterior = ModelPosterior(*parts, scalars=space.variables, system=system)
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
    return System(graph, Block(graph.translate))


def _trusted(conditional: Assembled, seed: int, effort: Effort) -> tuple[ImportanceSample, Any]:
    """Give the importance sample and the log of its integral, or refuse it."""
    try:
        sample, log_total = integrate(conditional, seed, effort=effort)
        if sample.error > LARGEST_ERROR:
            raise IntegrationError(
                f"its error stayed at {sample.error:.2g} sd, above {LARGEST_ERROR}"
            )
    except IntegrationError as reason:
        raise UnsupportedModel(f"Importance sampling cannot be trusted here: {reason}.") from reason
    assert isinstance(sample, ImportanceSample)
    return sample, log_total
