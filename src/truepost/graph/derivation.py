"""From a PyMC model to its exact posterior: prove the structure, then integrate the scalars."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from truepost.arrays import Array
from truepost.graph import guards
from truepost.graph.block import find_block
from truepost.graph.distributions import support
from truepost.graph.limits import MOST_HELD_MOMENTS, NoPosterior, UnsupportedModel
from truepost.graph.reading import as_graph
from truepost.graph.reported import Reported, choose_reported
from truepost.graph.result import ModelPosterior
from truepost.graph.space import start_points
from truepost.graph.system import System
from truepost.integrate import Effort, IntegrationError, integrate
from truepost.integrate.errors import EndlessTail
from truepost.integrate.lattice import Lattice
from truepost.integrate.search import Region, search
from truepost.posterior.parts import Assembled
from truepost.posterior.scale import Intervals, LogDensity, Scale, on_free_values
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
    peaks = _peaks(system, chart, density, bounded, searched) if scales else np.empty((1, 0))
    guards.require_solvable(system, chart, peaks)
    of_scales = Assembled(chart, density, peaks.copy, work=system.cost)

    @lru_cache(maxsize=1)  # The last lattice's moments are the answer's.
    def posterior_on(lattice: Lattice) -> ModelPosterior:
        values, omitted = choose_reported(system, len(lattice.weights))
        reported = Reported(system, values)
        parts = reported.variables, replace(of_scales, given=reported.given), lattice, None
        scalars = graph.variables(system.scalars)
        return ModelPosterior(*parts, scalars=scalars, omitted=omitted, system=system)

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


def _peaks(
    system: System, chart: Intervals, density: LogDensity, bounded: np.ndarray, budget: int
) -> Array:
    """Search for modes, and give the free values of the scalars at each."""
    model, sizes = system.graph.model, system.graph.sizes
    names = [name for name in system.scalars for _ in range(sizes[name])]
    draws = start_points(model, names, dict.fromkeys(model.free_RVs), 0, from_prior=True)
    region = Region(np.zeros(len(names)), chart.free(draws), bounded)
    return search(density, region, budget, np.random.default_rng(0))[0]
