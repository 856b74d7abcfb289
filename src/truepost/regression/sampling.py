"""Assemble a trace: hand a model to NUTS, and return its draws in the user's units."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import xarray as xr

from truepost.analytic.constant_noise import ConstantNoise
from truepost.analytic.groups.solution import Grouped
from truepost.analytic.noise_formula import NoiseFormula
from truepost.arrays import EPSILON, Array
from truepost.mcmc import fast, plain, whitened
from truepost.mcmc.collapsed import sample_collapsed
from truepost.mcmc.compiled import sample_compressed
from truepost.mcmc.nuts import POINT, sample_density, sample_model
from truepost.mcmc.predictive import labelled, predictive_groups
from truepost.mcmc.run import Run
from truepost.spec import NOISE_SD, NOISE_WEIGHTS, PRIOR_SD, WEIGHTS, Rows, Spec

_COMPARED_DRAWS, _ROUGH_DRAWS = 8, 2000


class DensityMismatch(RuntimeError):
    """The fast model and the plain one are not the same model. This is a fault in truepost."""


def sample_plain(spec: Spec, rows: Rows, run: Run) -> xr.DataTree:
    raw = sample_model(plain.plain_model(spec, rows), run)
    draws = {name: raw["posterior"][name].to_numpy() for name in spec.drawn}
    return _trace(spec, rows, draws, raw, run, {"model": "plain"})


@contextmanager
def _collecting_later() -> Iterator[None]:
    """Building a graph sets off searches for garbage through all of PyMC: a fifth of a fast run."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()


@_collecting_later()
def sample_constant_noise(
    solutions: Sequence[ConstantNoise], rows: Rows | None, run: Run
) -> xr.DataTree:
    spec = solutions[0].spec
    outputs, raw = sample_compressed([*map(compress, solutions)], spec.learned_scales, run)
    for solution, output in zip(solutions, outputs, strict=True):
        output[WEIGHTS] = solution.spectrum.basis.values(output[fast.COORDINATES])
    draws = {
        name: np.stack([output[name] for output in outputs], axis=-1)
        for name in (*spec.learned_scales, WEIGHTS)
    }
    if len(solutions) == 1:
        draws = {name: values[..., 0] for name, values in draws.items()}
    attrs: dict[str, object] = {"model": "fast"}
    if rows is not None and len(rows) == solutions[0].spectrum.rows:
        jacobian = sum(output[fast.LOG_JACOBIAN] for output in outputs)
        log_density = raw["sample_stats"]["logp"].to_numpy() - jacobian
        attrs["log_density_gap"] = _compare_with_plain(spec, rows, draws, log_density)
    return _trace(spec, rows, draws, raw, run, attrs)


def sample_noise_formula(formula: NoiseFormula, run: Run) -> xr.DataTree:
    spec, spectrum, (x, y) = formula.spec, formula.constant.spectrum, formula.rotated
    learned = PRIOR_SD in spec.learned_scales
    unit, size = spectrum.response_sd if learned else 1.0, len(spec.noise_features)
    data = whitened.Standardised(
        design=x * (unit / spectrum.noise_unit),
        response=y / spectrum.noise_unit,
        penalised=spectrum.penalised,
        noise_design=formula.standard_design,
        noise_start=formula.standard_weights(formula.peaks[:, :size])[0],
        noise_steps=formula.standard_steps,
        prior_sd_start=formula.peaks[0, size:] / unit,
        prior_sd_step=np.diag(formula.steps)[size:],
    )
    raw = whitened.sample_whitened(data, run)
    found = {name: values.to_numpy() for name, values in raw["posterior"].data_vars.items()}
    draws = {
        WEIGHTS: spectrum.basis.values(unit * found[fast.COORDINATES]),
        NOISE_WEIGHTS: formula.noise_weights(found[whitened.NOISE_COORDINATES]),
    } | ({PRIOR_SD: unit * found[PRIOR_SD][..., 0]} if learned else {})
    log_density = raw["sample_stats"]["logp"].to_numpy() - found[fast.LOG_JACOBIAN][..., 0]
    gap = _compare_with_plain(spec, formula.rows, draws, log_density)
    return _trace(spec, formula.rows, draws, raw, run, {"model": "fast", "log_density_gap": gap})


def sample_groups(solution: Grouped, rows: Rows | None, run: Run) -> xr.DataTree:
    """NUTS draws θ, and each draw's weights and effects then come exactly from their Gaussian."""
    spec, conditional, rng = solution.spec, solution.conditional, np.random.default_rng(run.seed)
    shape, names = (run.chains, run.draws), spec.learned_scales
    if names:
        rough = solution.nodes.from_uniform(rng.uniform(size=(_ROUGH_DRAWS, len(names))))
        free, raw = sample_collapsed(conditional.of_free, conditional.scales.free(rough), run)
        free, leading = np.concatenate(free), np.empty((np.prod(shape), 0))
    else:  # With no scale to draw, it draws the weights' standard normals.
        raw = sample_density(lambda x: (float(-x @ x / 2), -x), len(spec.features), run)
        free, leading = np.empty((np.prod(shape), 0)), np.concatenate(raw["posterior"][POINT].data)
    draws, log_density = solution.complete(free, leading, rng)
    draws = {name: values.reshape(shape + values.shape[1:]) for name, values in draws.items()}
    attrs: dict[str, object] = {"model": "fast"}
    if rows is not None and len(rows) == solution.pooled.spectrum.rows:
        # Cross-products keep the digits of the squares, not those of the residuals.
        noise = np.min(draws.get(NOISE_SD, spec.noise_sd or 1.0)) / np.sqrt(rows.weights.max())
        blur = EPSILON * len(rows) * (rows.response.std() / noise) ** 2
        # A correlation near ±1, as of an intercept far from the data, has lost digits too.
        near = [1 - np.abs(draws[each.name]).max() for each in solution.nodes.scalars if each.lower]
        blur += EPSILON * len(rows) / min(near, default=1.0)
        gap = _compare_with_plain(spec, rows, draws, log_density.reshape(shape), blur)
        attrs["log_density_gap"] = gap
    return _trace(spec, rows, draws, raw, run, attrs)


def compress(solution: ConstantNoise) -> fast.Compressed:
    """The scales' modes and widths only tell NUTS where to start and in what units to step."""
    spectrum, (scales, _) = solution.spectrum, solution.integral
    noise_sd, prior_sd = solution.noise_and_prior_sd(scales.mode[None])
    widths = {axis.scale.name: axis.width for axis in scales.axes}
    return fast.Compressed(
        singular_values=spectrum.singular_values,
        projections=spectrum.projections,
        penalised=spectrum.penalised,
        residual=spectrum.residual,
        rows=float(spectrum.rows),
        noise_sd_unit=spectrum.noise_unit,
        noise_sd_start=noise_sd[0],
        noise_sd_step=widths.get(NOISE_SD, 0.0),
        prior_sd_unit=spectrum.response_sd,
        prior_sd_start=prior_sd[0],
        prior_sd_step=widths.get(PRIOR_SD, 0.0),
    )


def _compare_with_plain(
    spec: Spec, rows: Rows, draws: dict[str, Array], sampled: Array, blur: float = 0.0
) -> float:
    """How far the density that NUTS saw is from the row-wise one plus a constant.

    A fast model shares its coordinates with the algebra, so the check cannot see a fault there.
    """
    at = np.unravel_index(
        np.linspace(0, sampled.size - 1, _COMPARED_DRAWS, dtype=int), sampled.shape
    )
    few = {name: values[at] for name, values in draws.items()}
    row_wise = plain.log_densities(spec, rows, few)
    gap = float(np.ptp(row_wise - sampled[at]))

    # Each row's residual, in noise sds, is uncertain by the rounding of the terms that make it up.
    w = np.abs(few[WEIGHTS]).max(axis=0).reshape(len(spec.features), -1)
    terms = (np.abs(rows.design) @ w + np.abs(rows.response)) * np.sqrt(rows.weights)[:, None]
    if rows.noise_design is None:
        terms /= spec.noise_sd or few[NOISE_SD].min(axis=0)
    else:  # So is its log σ.
        gamma, psi = few[NOISE_WEIGHTS], rows.noise_design
        terms = terms[:, 0] / np.exp(gamma @ psi.T).min(axis=0) + abs(psi) @ abs(gamma).max(axis=0)
    misfit = 1 + np.sqrt(np.abs(row_wise).max() / max(len(rows), 1))
    rounding = EPSILON * (np.linalg.norm(terms) * misfit + np.abs(row_wise).max())
    if not gap <= 1e-7 + 100 * (rounding + blur):
        raise DensityMismatch(
            f"The fast model's log density differs from the plain model's by {gap:.3g} between "
            "draws, so neither it nor the closed form can be trusted for these data."
        )
    return gap


def _trace(
    spec: Spec,
    rows: Rows | None,
    draws: dict[str, Array],
    raw: xr.DataTree,
    run: Run,
    attrs: dict[str, object],
) -> xr.DataTree:
    posterior = labelled(spec, draws)
    posterior.attrs = {**attrs, "sampler": "nutpie", "seed": run.seed, "tuning_steps": run.tune}
    groups = {"posterior": posterior, "sample_stats": raw["sample_stats"].to_dataset()}
    if rows is not None and len(rows):
        groups |= predictive_groups(spec, rows, posterior, np.random.default_rng(run.seed))
    return xr.DataTree.from_dict(groups)
