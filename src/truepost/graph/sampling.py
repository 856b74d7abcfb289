"""The reference posterior: exact where it can be, and otherwise an importance sample.

Whatever is proved Gaussian is integrated out, and the rest is sampled in PyMC's unconstrained
coordinates. It never sees the draws that it will judge.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm

from truepost.arrays import Array
from truepost.graph.bambi import as_pymc
from truepost.graph.dependents import with_dependents
from truepost.graph.derivation import derive
from truepost.graph.guard import confirm
from truepost.graph.limits import MOST_MOMENTS, NoPosterior, UnsupportedModel
from truepost.graph.observations import Observations
from truepost.graph.propriety import (
    require_above_rounding,
    require_determined_block,
    require_proper,
)
from truepost.graph.reading import choose_block, read, variable_of
from truepost.graph.reported import Reported, choose_reported
from truepost.graph.result import ModelPosterior
from truepost.graph.space import Space
from truepost.graph.system import System
from truepost.integrate import Effort, IntegrationError, integrate
from truepost.integrate.effort import FEWEST_POINTS, MOST_POINTS
from truepost.integrate.importance import LARGEST_ERROR, MOST_VALUES
from truepost.integrate.sampled import ImportanceSample
from truepost.integrate.search import search
from truepost.posterior import Variable
from truepost.posterior.gaussians import Gaussians
from truepost.posterior.parts import Assembled, no_gaussians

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
    model = as_pymc(model)
    try:
        return derive(model)
    except NoPosterior:
        raise
    except UnsupportedModel:
        return importance_sampled(model, seed)


def importance_sampled(model: pm.Model, seed: int) -> ModelPosterior:
    """Sample the values that are not proved Gaussian, even where `derive` could integrate them."""
    try:
        return _sampled(model, _gaussian_block(model), seed)
    except IntegrationError as reason:
        raise UnsupportedModel(f"Importance sampling cannot be trusted here: {reason}.") from reason


def _gaussian_block(model: pm.Model) -> System | None:
    """Give the system that integrates some values out, or None if no block can be proved."""
    try:
        reading = read(model)
        # A variable with tied values has more elements than coordinates.
        block = choose_block(reading, 4 * MOST_VALUES)
        others = [each for name, each in reading.unknowns.items() if name not in block]
        if not block or not others or any(each.is_tied for each in others):
            return None
        return System(reading, block)
    except UnsupportedModel:
        return None


def _cost(space: Space, system: System | None) -> float:
    """Count a point's work in about nanoseconds. Nothing is timed, so every machine agrees."""
    if system:
        return _COST_OF_A_CALL + system.cost
    observed = (space.model.rvs_to_values[rv].size for rv in space.model.observed_RVs)
    rows = sum(int(size.eval(mode="FAST_COMPILE")) for size in observed)
    return _COST_OF_A_CALL + max(rows * (30 + space.size / 2), space.work)


def _sampled(model: pm.Model, system: System | None, seed: int) -> ModelPosterior:
    """Find the modes, refuse what is improper, and sample all that is outside the `system`."""
    space = Space(model, without=system.block if system else ())
    cost = _cost(space, system)
    if space.size > MOST_VALUES:
        raise UnsupportedModel(
            f"The model has {space.size:,} values that could not be integrated out, and at most "
            f"{MOST_VALUES} can be importance-sampled."
        )
    affordable = {task: int(allowed / cost) for task, allowed in _NANOSECONDS.items()}
    if affordable["all"] < FEWEST_POINTS + 1000 * space.size:
        raise UnsupportedModel("The model's density takes too long to be importance-sampled.")

    density = space.on_free_values(system.log_density) if system else space.log_density
    rng = np.random.default_rng(seed)
    region = space.region(seed)
    if system and not space.normalised:
        require_determined_block(system, space.values(region.scattered(3, rng)))
    peaks, widths, starts = search(density, region, affordable["search"], rng)
    if not len(peaks):
        raise NoPosterior(
            "The model's density is zero or undefined wherever it was tried: check its data."
        )
    require_proper(space, density, peaks[0], widths)
    if system:
        require_above_rounding(system, space.values(peaks[:1]))

    given, variables, count = _gaussian_part(system, affordable["nodes"])
    conditional = Assembled(space, density, peaks.copy, given, cost)
    points = int(np.clip(affordable["sample"], FEWEST_POINTS, MOST_POINTS))
    sample, log_total = integrate(conditional, seed, effort=Effort(points=points, nodes=count))
    assert isinstance(sample, ImportanceSample)
    if sample.error > LARGEST_ERROR:
        raise IntegrationError(f"its error stayed at {sample.error:.2g} sd, above {LARGEST_ERROR}")
    posterior = ModelPosterior(
        variables,
        conditional,
        replace(sample, modes=sample.modes and replace(sample.modes, starts=starts)),
        log_total if space.normalised else None,
        scalars=space.variables,
        observations=Observations(model, space.shapes, system),
    )
    if system:
        confirm(system, posterior)
    return with_dependents(posterior, space, rng)


def _gaussian_part(
    system: System | None, nodes: int
) -> tuple[Callable[[Array], Gaussians], tuple[Variable, ...], int]:
    """Give the Gaussians as a function of θ, their variables, and how many nodes can be held."""
    if not system:
        return no_gaussians, (), MOST_POINTS
    count = int(np.clip(min(nodes, MOST_MOMENTS / 10 / system.size), _FEWEST_NODES, _MOST_NODES))
    affine = choose_reported(system, count)[0]
    values = {name: each for name, each in affine.items() if each.depends & set(system.block)}
    model = system.reading.model
    variables = tuple(variable_of(model, name, each.shape) for name, each in values.items())
    return Reported(system, list(values.values())).given, variables, count
