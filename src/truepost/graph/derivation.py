"""From a PyMC model to its exact posterior: prove the structure, then integrate the scalars."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from truepost.arrays import Array
from truepost.graph.bambi import as_pymc
from truepost.graph.distributions import support
from truepost.graph.guard import confirm
from truepost.graph.limits import MOST_HELD_MOMENTS, NoPosterior, UnsupportedModel
from truepost.graph.observations import Observations
from truepost.graph.propriety import (
    require_above_rounding,
    require_determined_block,
    require_falling_tails,
    require_noise_above_rounding,
)
from truepost.graph.reading import choose_block, read, variable_of
from truepost.graph.reported import Reported, choose_reported
from truepost.graph.result import ModelPosterior
from truepost.graph.rules import in_words
from truepost.graph.starts import prior_draws
from truepost.graph.system import System
from truepost.integrate import Effort, IntegrationError, integrate
from truepost.integrate.errors import EndlessTail
from truepost.integrate.lattice import Lattice
from truepost.integrate.search import Region, search
from truepost.posterior import Variable
from truepost.posterior.parts import Assembled
from truepost.posterior.scale import Intervals, LogDensity, Scale, on_free_values

# By the number of scalars. It is the error of a lattice with twice the step, so it is cautious.
_TOLERANCES = (0.0, 1e-9, 1e-7, 1e-4)
_TOLERANCE_IF_COSTLY = 2e-5
# In sds. A nearly Gaussian peak then meets those looser tolerances with no halving.
_STEP = 0.45
_NANOSECONDS = {"search": 3e9, "refinement": 10e9, "ample": 60e9, "all": 600e9}
_MOST_REFINED_NODES = 300_000
# No lattice has fewer nodes than this along each axis.
_FEWEST_ALONG_AN_AXIS = 30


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
    model = as_pymc(model)
    reading = read(model)
    supports = {
        name: support(each.rv, model.rvs_to_transforms[each.rv], reading.translate)[:2]
        for name, each in reading.unknowns.items()
        if not each.is_tied
    }
    system = System(reading, choose_block(reading))
    scalars = tuple(variable_of(model, name, shape) for name, shape in system.scalars.items())
    scales = [scale for variable in scalars for scale in _scales(variable, supports)]
    affordable = _affordable(system, len(scales))
    chart, density = Intervals(tuple(scales)), on_free_values(system.log_density, scales)
    bounded = [bool(np.isfinite([scale.lower, scale.upper]).any()) for scale in scales]
    starts = _starts(system, chart, density, bounded)
    if not reading.normalised:
        plain = np.full((1, len(scales)), 0.3)
        require_determined_block(system, chart.values(np.vstack([plain, starts[:1]])))
    observations = Observations(model, system.scalars, system)
    of_scales = Assembled(chart, density, starts.copy, work=system.cost)

    @lru_cache(maxsize=1)  # The last lattice's moments are the answer's.
    def posterior_on(lattice: Lattice) -> ModelPosterior:
        reported, omitted = choose_reported(system, len(lattice.weights))
        variables = tuple(variable_of(model, name, each.shape) for name, each in reported.items())
        conditional = replace(of_scales, given=Reported(system, list(reported.values())).given)
        known = {"scalars": scalars, "omitted": omitted, "observations": observations}
        return ModelPosterior(variables, conditional, lattice, None, **known)

    tolerance = _TOLERANCES[len(scales)]
    if affordable["refinement"] < 20_000:
        tolerance = max(tolerance, _TOLERANCE_IF_COSTLY)

    def axes_to_refine(lattice: Lattice) -> list[int]:
        posterior = posterior_on(lattice)
        nodes = min(affordable["refinement"], MOST_HELD_MOMENTS // (1 + len(posterior.labels)))
        return lattice.axes_to_refine(posterior, min(nodes, _MOST_REFINED_NODES))

    effort = Effort(tolerance, _STEP, affordable["ample"], affordable["all"], axes_to_refine)
    try:
        lattice, log_total = integrate(of_scales, effort=effort)
    except IntegrationError as error:
        if len(starts) and not isinstance(error, EndlessTail):
            require_above_rounding(system, chart.values(starts[:1]))
        improper = isinstance(error, EndlessTail) and not reading.normalised
        refusal = NoPosterior if improper else UnsupportedModel
        raise refusal(f"The model cannot be integrated: {error}.") from error
    assert isinstance(lattice, Lattice)
    if log_total is None or not np.isfinite(log_total):
        raise UnsupportedModel("The model's density is zero or undefined: check its data.")
    require_noise_above_rounding(system, lattice)
    if not reading.normalised:
        centre, widths = np.reshape([(a.centre, a.width) for a in lattice.axes], (-1, 2)).T
        require_falling_tails(density, centre, widths, lattice.names, bounded)
    evidence = log_total if reading.normalised else None
    posterior = posterior_on(lattice)
    confirm(system, posterior)
    return replace(posterior, log_evidence=evidence, known=posterior.at_nodes)


def _affordable(system: System, scalars: int) -> dict[str, int]:
    """Count the evaluations of the density that each task has the time and the memory for."""
    most = 2**scalars * MOST_HELD_MOMENTS // max(system.size, 1)
    affordable = {task: min(int(time / system.cost), most) for task, time in _NANOSECONDS.items()}
    if scalars and affordable["all"] < _FEWEST_ALONG_AN_AXIS**scalars:
        raise UnsupportedModel(
            f"With {system.size:,} Gaussian values, the integral over {in_words(system.scalars)} "
            "would take too long: fix one at a known value with pm.do, or check a smaller version "
            "of the model."
        )
    return affordable


def _scales(variable: Variable, supports: Mapping[str, tuple[Any, Any]]) -> Iterator[Scale]:
    """Give each element of a variable as a scale, with the bounds that it has in `supports`."""
    if variable.name not in supports:
        raise UnsupportedModel(f"The ZeroSumNormal {variable.name} must enter the model affinely.")
    bounds = (np.broadcast_to(end, variable.shape).flat for end in supports[variable.name])
    for label, lower, upper in zip(variable.labels, *bounds, strict=True):
        yield Scale(label, float(lower), float(upper))


def _starts(system: System, chart: Intervals, density: LogDensity, bounded: list[bool]) -> Array:
    """Search for modes, and give the free values of the scalars at each."""
    if not chart.scalars:
        return np.empty((1, 0))
    sizes = {name: int(np.prod(shape)) for name, shape in system.scalars.items()}
    model = system.reading.model
    draws = prior_draws(model, sizes, dict.fromkeys(model.free_RVs), seed=0)
    region = Region(np.zeros(len(bounded)), chart.free(draws), np.array(bounded))
    budget = int(_NANOSECONDS["search"] / system.cost)
    return search(density, region, budget, np.random.default_rng(0))[0]
