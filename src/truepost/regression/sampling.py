"""Hand a model to NUTS, and make a trace of its draws.

The plain model is sampled as it is written. Otherwise NUTS draws θ, and each draw's x then comes
from its exact Gaussian. That shares the fit's algebra, so the density of those draws is compared
with the plain model's.
"""

import gc
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.random import Generator

from truepost.analytic.gaussian import GaussianSolution
from truepost.analytic.solution import Solution
from truepost.arrays import EPSILON, Array
from truepost.integrate import find_peak
from truepost.mcmc import plain
from truepost.mcmc.collapsed import Target, sample_collapsed
from truepost.mcmc.nuts import sample_density, sample_model
from truepost.mcmc.run import Run
from truepost.model.sheet import NamedDraws
from truepost.posterior import Conditional
from truepost.regression.trace import by_output, labelled, other_groups
from truepost.spec import FREE, WEIGHTS, Rows

_COMPARED_DRAWS, _ROUGH_DRAWS = 8, 2000
# A trace of the usual length takes 32 kB for each effect.
MOST_TRACED_EFFECTS = 500

# Each output's draws, the groups that the sampler adds to the trace, and the posterior's attrs.
type _DrawsWithGroups = tuple[Sequence[NamedDraws], dict[str, xr.Dataset], dict[str, Any]]


class DensityMismatch(RuntimeError):
    """The fast sampler and the plain model disagree. This is a fault in truepost."""


def sample(
    solutions: Sequence[Solution],
    rows: Rows | None,
    predictors: pd.DataFrame | None,
    run: Run,
    is_integrated: bool = True,
) -> xr.DataTree:
    """Run NUTS on the model of these solutions, one for each output, and give the whole trace.

    The plain model needs every one of the `rows`. `predictors` holds their numeric columns.
    Where θ `is_integrated`, the fast sampler takes its units from that integral.
    """
    first = solutions[0]
    # Under another family, nothing is Gaussian to collapse.
    gaussian = [each for each in solutions if isinstance(each, GaussianSolution)]
    if gaussian and not run.plain:
        draws, groups, attrs = _sample_fast(gaussian, rows, run, is_integrated)
    else:
        draws, groups, attrs = _sample_plain(solutions, rows, run)
    posterior = labelled(first, draws, run.chains)
    posterior.attrs = {**attrs, "sampler": "nutpie", "seed": run.seed, "tuning_steps": run.tune}
    # The rows' means and likelihoods cannot be worked out without the effects.
    rows = rows if first.variables[-1].name in posterior else None
    groups |= other_groups(solutions, rows, predictors, draws, run.chains, run.seed)
    return xr.DataTree.from_dict({"posterior": posterior} | groups)


def _sample_plain(solutions: Sequence[Solution], rows: Any, run: Run) -> _DrawsWithGroups:
    first, sheet = solutions[0], plain.written(solutions[0].model, rows)
    raw = sample_model(sheet.model, run, sheet.starts)
    found, groups = raw["posterior"].dataset, {"sample_stats": raw["sample_stats"].to_dataset()}
    if not first.model.family.is_conjugate:
        groups[FREE] = raw["posterior"].to_dataset()[[each.name for each in sheet.model.free_RVs]]
    names = [variable.name for variable in first.variables + first.scales.variables]
    outputs = (found.isel(output=each.output, missing_dims="ignore") for each in solutions)
    draws = [{name: np.concatenate(own[name].to_numpy()) for name in names} for own in outputs]
    return draws, groups, {"model": "plain"}


def _sample_fast(
    solutions: Sequence[GaussianSolution], rows: Rows | None, run: Run, is_integrated: bool
) -> _DrawsWithGroups:
    first, rng, count = solutions[0], np.random.default_rng(run.seed), run.chains * run.draws
    free = normals = np.empty((len(solutions), count, 0))
    if first.scales.scalars:
        targets = [_target(each, is_integrated, rng) for each in solutions]
        free, stats = sample_collapsed(targets, run)
    else:  # With no θ to draw, NUTS draws the weights' standard normals.
        size = len(solutions) * len(first.spectrum.owners)
        points, stats = sample_density(lambda x: (float(-x @ x / 2), -x), size, run)
        normals = np.hsplit(points, len(solutions))
    effects = sum(len(variable.labels) for variable in first.variables[1:])
    compared = np.linspace(0, count - 1, _COMPARED_DRAWS, dtype=int)
    draws, few, log_density = [], [], np.zeros(_COMPARED_DRAWS)
    for solution, at, z in zip(solutions, free, normals, strict=True):
        if run.all_effects or effects <= MOST_TRACED_EFFECTS:
            own, density = solution.complete(at, z, rng)
            whole, density = {name: each[compared] for name, each in own.items()}, density[compared]
        else:  # Only the weights are drawn, and the effects just where they are compared.
            theta = solution.scales.values(at)
            given = _cheapest(solution, is_integrated).given(theta if theta.size else theta[:1])
            white = rng.standard_normal((count, given.normals))
            white[:, : z.shape[1]] = z
            own = solution.by_name(given.colour(white), theta)
            whole, density = solution.complete(at[compared], z[compared], rng)
        draws.append(own)
        few.append(whole)
        log_density += density
    attrs: dict[str, Any] = {"model": "fast"}
    if rows is not None and len(rows) == first.summary.rows:
        attrs["log_density_gap"] = _compare_with_plain(solutions, rows, few, log_density)
    return draws, {"sample_stats": stats}, attrs


def _cheapest(solution: Solution, is_integrated: bool) -> Conditional:
    """The conditional that was integrated, which may be cheaper, or else the exact one."""
    return solution.integral.conditional if is_integrated else solution.conditional


def _target(solution: Solution, is_integrated: bool, rng: Generator) -> Target:
    """The density of θ, and rough draws of it, which only tell NUTS in what units to move."""
    conditional = _cheapest(solution, is_integrated)
    shape = _ROUGH_DRAWS, len(solution.scales.scalars)
    if is_integrated:
        rough = solution.scales.free(solution.integral.nodes.from_uniform(rng.uniform(size=shape)))
    else:
        mode, root = find_peak(conditional.log_density, conditional.starts()[:1])
        rough = mode + rng.standard_normal(shape) @ root.T
    return Target(conditional.log_density, conditional.work, rough[np.isfinite(rough).all(axis=1)])


def _compare_with_plain(
    solutions: Sequence[Solution], rows: Rows, few: Sequence[NamedDraws], sampled: Array
) -> float:
    """How far the density of the draws is from the plain model's plus a constant."""
    with ExitStack() as later:
        if gc.isenabled():  # Building a graph sets off searches for garbage through all of PyMC.
            gc.disable()
            later.callback(gc.enable)
        row_wise = plain.log_densities(solutions[0].model, rows, by_output(few))
    gap, size = float(np.ptp(row_wise - sampled)), np.abs(row_wise).max()
    misfit = 1 + np.sqrt(size / max(len(rows), 1))
    magnified = sum(_magnification(*each, rows) for each in zip(solutions, few, strict=True))
    if not gap <= 1e-7 + 100 * EPSILON * (size + misfit * magnified):
        raise DensityMismatch(
            f"The fast sampler's log density differs from the plain model's by {gap:.3g} between "
            "draws, so neither it nor the closed form can be trusted for these data."
        )
    return gap


def _magnification(solution: Solution, draws: NamedDraws, rows: Rows) -> float:
    """By how many times the rounding of one float the log density of these draws is uncertain."""
    theta, y = solution.theta_of(draws), rows.response[:, solution.output]
    point = solution.scales.at(theta)
    sds = np.sqrt(solution.model.noise.at(point.noise, rows).min(axis=0))
    # A residual, in noise sds, is uncertain by the rounding of the terms that make it up.
    w = np.abs(draws[WEIGHTS]).max(axis=0)
    total = np.linalg.norm((np.abs(rows.design) @ w + np.abs(y)) / sds)
    # So is a weight's distance from its prior mean, and so is a log σ.
    own = solution.spectrum
    total += (np.abs(own.coordinates.dual) @ w / point.sds[:, own.owners].min(axis=0)).sum()
    if rows.noise_design is not None:
        total += np.linalg.norm(np.abs(rows.noise_design) @ np.abs(point.noise).max(axis=0))
    if rows.groups or solution.needs_rows:  # Cross-products keep the digits of squares only.
        total += np.square((y - y.mean()) / sds).sum()
    # A correlation near ±1, as of an intercept far from the data, has lost digits too.
    bounded = np.array([each.upper == 1 for each in solution.scales.scalars], dtype=bool)
    return float(total + len(rows) / (1 - np.abs(theta[:, bounded]).max(initial=0)))
