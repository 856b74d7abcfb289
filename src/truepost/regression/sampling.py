"""Hand a model to NUTS, and make a trace of its draws.

The plain model is sampled as it is written. Otherwise NUTS draws θ, and each draw's x then comes
from its exact Gaussian. That shares the fit's algebra, so the density of those draws is compared
with the plain model's.
"""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from truepost.analytic.solution import Solution
from truepost.arrays import EPSILON, Array
from truepost.integrate import IntegrationError, find_peak
from truepost.mcmc import plain
from truepost.mcmc.collapsed import Target, sample_collapsed
from truepost.mcmc.nuts import POINT, sample_density, sample_model
from truepost.mcmc.run import Run
from truepost.posterior import Conditional
from truepost.regression.trace import NamedDraws, by_output, labelled, other_groups
from truepost.spec import FREE, WEIGHTS, Rows

_COMPARED_DRAWS, _ROUGH_DRAWS = 8, 2000
# A trace of the usual length takes 32 kB for each effect.
MOST_TRACED_EFFECTS = 500


class DensityMismatch(RuntimeError):
    """The fast sampler and the plain model disagree. This is a fault in truepost."""


def sample(
    solutions: Sequence[Solution], rows: Rows | None, predictors: pd.DataFrame | None, run: Run
) -> xr.DataTree:
    """Run NUTS on the model of these solutions, one for each output, and give the whole trace.

    The plain model needs every one of the `rows`. `predictors` holds their numeric columns.
    """
    first, own_groups = solutions[0], {}
    is_plain = run.plain or not first.model.family.is_conjugate  # Nothing is Gaussian to collapse.
    attrs: dict[str, Any] = {"model": "plain" if is_plain else "fast"}
    if is_plain:
        assert rows is not None
        written = plain.plain_model(first.model, rows)
        raw = sample_model(written, run, plain.starts(first.model, rows, written))
        if not first.model.family.is_conjugate:
            own_groups[FREE] = raw["posterior"].to_dataset()[[rv.name for rv in written.free_RVs]]
        names = [variable.name for variable in first.variables + first.scales.variables]
        outputs = (
            raw["posterior"].dataset.isel(output=k, missing_dims="ignore")
            for k in range(len(solutions))
        )
        draws = [{name: np.concatenate(own[name].to_numpy()) for name in names} for own in outputs]
    else:
        draws, few, log_density, raw = _sample_fast(solutions, run)
        if rows is not None and len(rows) == first.summary.rows:
            attrs |= {"log_density_gap": _compare_with_plain(solutions, rows, few, log_density)}
        # The rows' means and likelihoods cannot be worked out without the effects.
        rows = rows if first.variables[-1].name in draws[0] else None
    posterior = labelled(first, by_output(draws), run.chains)
    posterior.attrs = {**attrs, "sampler": "nutpie", "seed": run.seed, "tuning_steps": run.tune}
    groups = {"posterior": posterior, "sample_stats": raw["sample_stats"].to_dataset()} | own_groups
    groups |= other_groups(solutions, rows, predictors, draws, run.chains, run.seed)
    return xr.DataTree.from_dict(groups)


def _sample_fast(
    solutions: Sequence[Solution], run: Run
) -> tuple[list[NamedDraws], list[NamedDraws], Array, xr.DataTree]:
    """Give each output's draws, a few whole ones with their joint log density, and nutpie's trace.

    That density is known up to a constant.
    """
    rng, count = np.random.default_rng(run.seed), run.chains * run.draws
    if solutions[0].scales.scalars:
        free, raw = sample_collapsed([_target(each, rng) for each in solutions], run)
        leading = np.empty((count, 0))
    else:  # With no θ to draw, NUTS draws the weights' standard normals.
        size = len(solutions) * len(solutions[0].spectrum.owners)
        raw = sample_density(lambda x: (float(-x @ x / 2), -x), size, run)
        free, leading = (
            np.empty((len(solutions), count, 0)),
            np.concatenate(raw["posterior"][POINT].data),
        )
    normals = np.split(leading, len(solutions), axis=1)
    effects = sum(len(variable.labels) for variable in solutions[0].variables[1:])
    compared = np.linspace(0, count - 1, _COMPARED_DRAWS, dtype=int)
    draws, few, total = [], [], np.zeros(_COMPARED_DRAWS)
    for solution, at, z in zip(solutions, free, normals, strict=True):
        if run.all_effects or effects <= MOST_TRACED_EFFECTS:
            own, density = solution.complete(at, z, rng)
            whole, density = {name: each[compared] for name, each in own.items()}, density[compared]
        else:
            own = _without_effects(solution, at, z, rng)
            whole, density = solution.complete(at[compared], z[compared], rng)
        draws.append(own)
        few.append(whole)
        total += density
    return draws, few, total, raw


def _without_effects(
    solution: Solution, free: Array, leading: Array, rng: np.random.Generator
) -> NamedDraws:
    """Draw the weights alone for each draw of θ. Any `leading` standard normals are used first."""
    theta = solution.scales.values(free)
    given = _cheapest(solution).given(theta if theta.size else theta[:1])
    white = rng.standard_normal((len(theta), given.normals))
    white[:, : leading.shape[1]] = leading
    return solution.by_name(given.colour(white), theta)


def _cheapest(solution: Solution) -> Conditional:
    """The conditional that was integrated, which may be cheaper, or else the exact one."""
    try:
        return solution.integral.conditional
    except IntegrationError:
        return solution.conditional


def _target(solution: Solution, rng: np.random.Generator) -> Target:
    """The density of θ, and rough draws of it, which only tell NUTS in what units to move."""
    size, conditional = len(solution.scales.scalars), _cheapest(solution)
    work = conditional.work
    try:
        nodes = solution.integral.nodes
    except IntegrationError:
        mode, root = find_peak(conditional.log_density, conditional.starts()[:1])
        rough = mode + rng.standard_normal((_ROUGH_DRAWS, size)) @ root.T
        return Target(conditional.log_density, work, rough)
    rough = solution.scales.free(nodes.from_uniform(rng.uniform(size=(_ROUGH_DRAWS, size))))
    return Target(conditional.log_density, work, rough[np.isfinite(rough).all(axis=1)])


@contextmanager
def _collecting_later() -> Iterator[None]:
    """Put off the searches for garbage through all of PyMC, which building a graph sets off."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()


@_collecting_later()
def _compare_with_plain(
    solutions: Sequence[Solution], rows: Rows, few: Sequence[NamedDraws], sampled: Array
) -> float:
    """How far the density of the draws is from the plain model's plus a constant."""
    row_wise = plain.log_densities(solutions[0].model, rows, by_output(few))
    gap, size = float(np.ptp(row_wise - sampled)), np.abs(row_wise).max()
    misfit = 1 + np.sqrt(size / max(len(rows), 1))
    rounding = size + sum(
        misfit * _magnification(*each, rows) for each in zip(solutions, few, strict=True)
    )
    if not gap <= 1e-7 + 100 * EPSILON * rounding:
        raise DensityMismatch(
            f"The fast sampler's log density differs from the plain model's by {gap:.3g} between "
            "draws, so neither it nor the closed form can be trusted for these data."
        )
    return gap


def _magnification(solution: Solution, draws: NamedDraws, rows: Rows) -> float:
    """By how many times the rounding of one float the log density of these draws is uncertain."""
    theta = solution.theta_of(draws)
    point, noise, y = (
        solution.scales.at(theta),
        solution.model.noise,
        rows.response[:, solution.output],
    )
    sds = np.sqrt(noise.variances(noise.log_sds(point.noise, rows), rows.weights).min(axis=0))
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
