"""From a PyMC model to its exact posterior: prove the structure, then integrate the scalars."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
import pymc as pm

from truepost.arrays import Array
from truepost.graph.expressions import Expression
from truepost.graph.forms import Algebra, stack
from truepost.graph.guard import confirm
from truepost.graph.limits import MOST_REPORTED_VALUES, UnsupportedModel
from truepost.graph.propriety import (
    require_determined_block,
    require_falling_tails,
    require_noise_above_rounding,
)
from truepost.graph.reading import Reading, choose_block, read
from truepost.graph.rules import obstacle_to_affine
from truepost.graph.system import Matrix, System
from truepost.integrate.lattice import Lattice
from truepost.integrate.quadrature import Effort, QuadratureError, integrate
from truepost.integrate.scan import find_starts
from truepost.posterior import Posterior, Variable
from truepost.posterior.gaussians import DenseGaussians
from truepost.posterior.scale import Scale

# By the number of scalars. It is the error of a lattice with twice the step, so it is cautious.
_TOLERANCES = (0.0, 1e-9, 1e-7, 1e-4)
_TOLERANCE_IF_COSTLY = 2e-5
# In sds. A nearly Gaussian peak then meets those looser tolerances with no halving.
_STEP = 0.45
# A kink or a jump converges slowly. Past this error, the answer is refused.
_ACCEPTABLE_ERROR = 1e-3
_NANOSECONDS = {"search": 3e9, "refinement": 10e9, "ample": 60e9, "all": 600e9}
# Of the nodes times the reported values.
_MOST_MOMENTS = 20_000_000
_MOST_REFINED_NODES = 300_000


def derive(model: pm.Model) -> Posterior:
    """The exact posterior of a model that is Gaussian given at most three continuous scalars.

    Its values are the Gaussian variables and the Deterministics that are affine in them, and its
    scales are the other variables. Anything else raises `UnsupportedModel`, and so does a
    posterior that is improper or cannot be integrated.
    """
    reading = read(model)
    system = System(reading, choose_block(reading))
    scalars = tuple(reading.variable(name, shape) for name, shape in system.scalars.items())
    scales = [scale for variable in scalars for scale in _scales(reading, variable)]
    starts = _starts(reading, system, scales)

    @lru_cache(maxsize=1)  # The last lattice's moments are the answer's.
    def posterior_on(lattice: Lattice) -> Posterior:
        reported, omitted = _reported(reading, system, len(lattice.weights))
        variables = tuple(reading.variable(name, each.shape) for name, each in reported.items())
        conditional = _Reported(system, list(reported.values()), lattice.nodes)
        return Posterior(
            variables, conditional, lattice, None, scalars=scalars, omitted=omitted, derived=True
        )

    affordable = {task: int(time / system.cost) for task, time in _NANOSECONDS.items()}
    tolerance = _TOLERANCES[len(scales)]
    if affordable["refinement"] < 20_000:
        tolerance = max(tolerance, _TOLERANCE_IF_COSTLY)

    def axes_to_refine(lattice: Lattice) -> list[int]:
        posterior = posterior_on(lattice)
        nodes = min(affordable["refinement"], _MOST_MOMENTS // (1 + len(posterior.labels)))
        return lattice.axes_to_refine(posterior, min(nodes, _MOST_REFINED_NODES))

    effort = Effort(
        _ACCEPTABLE_ERROR, _STEP, affordable["ample"], affordable["all"], axes_to_refine
    )
    try:
        lattice, log_total = integrate(system.log_density, scales, starts, tolerance, effort)
    except QuadratureError as error:
        raise UnsupportedModel(str(error)) from error
    if not np.isfinite(log_total):
        raise UnsupportedModel("The model's density is zero or undefined: check its data.")
    require_noise_above_rounding(system, lattice)
    if not reading.normalised:
        require_falling_tails(system, lattice)
    evidence = log_total if reading.normalised else None
    posterior = replace(posterior_on(lattice), log_evidence=evidence)
    confirm(reading, system, posterior)
    return posterior


def _scales(reading: Reading, variable: Variable) -> Iterator[Scale]:
    unknown = reading.unknowns[variable.name]
    if unknown.value is not unknown.coordinates:
        raise UnsupportedModel(f"The ZeroSumNormal {variable.name} must enter the model affinely.")
    bounds = (np.broadcast_to(end, variable.shape).flat for end in (unknown.lower, unknown.upper))
    for label, lower, upper in zip(variable.labels, *bounds, strict=True):
        yield Scale(label, float(lower), float(upper))


def _starts(reading: Reading, system: System, scales: list[Scale]) -> Array:
    """Where the modes are. On the way, refuse a block that the model leaves undetermined."""
    starts = np.empty((1, 0))
    if scales:
        draws = [column for name in system.scalars for column in _prior_draws(reading, name).T]
        budget = int(_NANOSECONDS["search"] / system.cost)
        starts = find_starts(system.log_density, scales, draws, budget)
    if not reading.normalised:
        require_determined_block(system, scales, starts)
    return starts


def _prior_draws(reading: Reading, name: str) -> Array:
    """They only guide the search, so a prior that cannot be drawn from gives none."""
    unknown = reading.unknowns[name]
    try:
        with warnings.catch_warnings(action="ignore"):
            draws = pm.draw(unknown.rv, 200, random_seed=0, mode="FAST_COMPILE")
    except (NotImplementedError, RuntimeError, ValueError, TypeError):
        return np.empty((0, unknown.value.size))
    return np.reshape(draws, (200, -1))


def _reported(
    reading: Reading, system: System, nodes: int
) -> tuple[dict[str, Expression], dict[str, str]]:
    """The Gaussian variables and the exact Deterministics, and why each other one is left out."""
    reported = {name: reading.unknowns[name].value for name in system.block}
    room = min(MOST_REPORTED_VALUES, _MOST_MOMENTS // nodes) - system.size
    exact, omitted = {}, {}
    for deterministic in reading.model.deterministics:
        name = str(deterministic.name)
        try:
            exact[name] = reading.translate(deterministic, name)
        except UnsupportedModel as error:
            omitted[name] = str(error).rstrip(".")
    for name in sorted(exact, key=lambda name: exact[name].size):
        if obstacle := obstacle_to_affine([exact[name]], frozenset(system.block), "it"):
            omitted[name] = obstacle.reason
        elif exact[name].size > max(room, 20):
            omitted[name] = f"its {exact[name].size:,} values are too many"
        else:
            room -= exact[name].size
    return reported | {name: each for name, each in exact.items() if name not in omitted}, omitted


class _Reported:
    """The `Conditional` of a graph: the reported values T(s)·x + t(s), given the scalars s."""

    def __init__(self, system: System, values: list[Expression], nodes: Array) -> None:
        algebra = Algebra(system.block)
        form = stack([algebra(each) for each in [Expression(np.zeros(0)), *values]])
        # Most values are simply elements of x, which need no multiplication.
        rows, keys, weights = form.entries()
        plain = (np.diff(form.matrix.indptr)[rows] == 1) & (keys < system.size) & (weights == 1)
        self._plain, self._positions = rows[plain], keys[plain]
        self._mapped = np.setdiff1d(np.arange(len(form)), self._plain)
        self._system, self._matrix = system, Matrix(form.take(self._mapped), algebra)
        self._coefficients, width = algebra.evaluator()
        self._size, self._width = len(form), width + 2 * len(form) * algebra.width
        self._nodes = nodes  # Their moments are costly, so every user shares them.
        self._at_nodes = DenseGaussians(len(nodes), self._size, partial(self._pieces, nodes))

    def log_density(self, scalars: Array) -> Array:
        return self._system.log_density(scalars)

    def given(self, scalars: Array) -> DenseGaussians:
        if scalars is self._nodes:
            return self._at_nodes
        return DenseGaussians(len(scalars), self._size, partial(self._pieces, scalars))

    def _pieces(self, scalars: Array, chosen: np.ndarray) -> Iterator[tuple[Array, Array]]:
        scalars = scalars[chosen]
        for part, solved, _ in self._system.solved(scalars, self._width):
            (mean, root), count = solved.gaussians(), len(solved.squares)
            means, roots = np.empty((count, self._size)), np.empty((count, self._size, len(root.T)))
            means[:, self._plain] = mean[:, self._positions]
            roots[:, self._plain] = root[:, self._positions]
            with np.errstate(all="ignore"):
                maps = self._matrix(self._coefficients(self._system.named(scalars[part]), count))
                means[:, self._mapped] = (maps[..., :-1] @ mean[..., None])[..., 0] + maps[..., -1]
                roots[:, self._mapped] = maps[..., :-1] @ root
            yield means, roots
