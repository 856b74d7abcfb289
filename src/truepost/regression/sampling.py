"""Assemble a trace: hand a model to NUTS, and return its draws in the user's units."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
import pandas as pd
import xarray as xr

from truepost.analytic.constant_noise import ConstantNoise
from truepost.analytic.groups.solution import Grouped
from truepost.analytic.noise_formula import NoiseFormula
from truepost.analytic.prior import Source
from truepost.arrays import EPSILON, Array
from truepost.mcmc import fast, plain, whitened
from truepost.mcmc.collapsed import sample_collapsed
from truepost.mcmc.compiled import sample_compressed
from truepost.mcmc.nuts import POINT, sample_density, sample_model
from truepost.mcmc.predictive import labelled
from truepost.mcmc.run import Run
from truepost.regression.trace import by_output, other_groups
from truepost.spec import NOISE_SD, NOISE_WEIGHTS, PRIOR_SD, WEIGHTS, Rows, Spec

_COMPARED_DRAWS, _ROUGH_DRAWS = 8, 2000


class DensityMismatch(RuntimeError):
    """The fast model and the plain one are not the same model. This is a fault in truepost."""


# The draws by name, nutpie's own trace, and what the trace says of how it was made.
type _Sampled = tuple[dict[str, Array], xr.DataTree, dict[str, object]]


def sample(
    sources: Sequence[Source], rows: Rows | None, predictors: pd.DataFrame | None, run: Run
) -> xr.DataTree:
    """`sources` has one for each output. The plain model needs every row."""
    first, spec = sources[0], sources[0].spec
    if run.plain:
        assert rows is not None
        draws, raw, attrs = _sample_plain(spec, rows, run)
    elif isinstance(first, NoiseFormula):
        draws, raw, attrs = _sample_noise_formula(first, run)
    elif isinstance(first, Grouped):
        draws, raw, attrs = _sample_groups(first, rows, run)
    else:
        draws, raw, attrs = _sample_constant_noise(cast(Any, sources), rows, run)
    posterior = labelled(spec, draws)
    posterior.attrs = {**attrs, "sampler": "nutpie", "seed": run.seed, "tuning_steps": run.tune}
    groups = {"posterior": posterior, "sample_stats": raw["sample_stats"].to_dataset()}
    groups |= other_groups(sources, rows, predictors, posterior, run.seed)
    return xr.DataTree.from_dict(groups)


def _sample_plain(spec: Spec, rows: Rows, run: Run) -> _Sampled:
    raw = sample_model(plain.plain_model(spec, rows), run)
    return {name: raw["posterior"][name].to_numpy() for name in spec.drawn}, raw, {"model": "plain"}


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
def _sample_constant_noise(
    solutions: Sequence[ConstantNoise], rows: Rows | None, run: Run
) -> _Sampled:
    spec = solutions[0].spec
    if solutions[0].spectrum.prior_rows:
        found, raw = whitened.sample_whitened([*map(_standardise, solutions)], run)
        outputs = [*map(_in_units, solutions, found)]
    else:
        outputs, raw = sample_compressed([*map(compress, solutions)], spec.learned_scales, run)
    for solution, output in zip(solutions, outputs, strict=True):
        output[WEIGHTS] = solution.spectrum.basis.values(output[fast.COORDINATES])
    draws = by_output([{name: output[name] for name in spec.drawn} for output in outputs])
    attrs: dict[str, object] = {"model": "fast"}
    if rows is not None and len(rows) == solutions[0].spectrum.rows:
        jacobian = sum(output[fast.LOG_JACOBIAN] for output in outputs)
        log_density = raw["sample_stats"]["logp"].to_numpy() - jacobian
        attrs["log_density_gap"] = _compare_with_plain(spec, rows, draws, log_density)
    return draws, raw, attrs


def _sample_noise_formula(formula: NoiseFormula, run: Run) -> _Sampled:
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
        named_rows=spectrum.prior_rows.matrix * unit,
        named_targets=spectrum.prior_rows.targets,
        counts=np.ones(len(y)),
    )
    (found,), raw = whitened.sample_whitened([data], run)
    draws = {
        WEIGHTS: spectrum.basis.values(unit * found[fast.COORDINATES]),
        NOISE_WEIGHTS: formula.noise_weights(found[whitened.NOISE_COORDINATES]),
    } | ({PRIOR_SD: unit * found[PRIOR_SD][..., 0]} if learned else {})
    log_density = raw["sample_stats"]["logp"].to_numpy() - found[fast.LOG_JACOBIAN]
    gap = _compare_with_plain(spec, formula.rows, draws, log_density)
    return draws, raw, {"model": "fast", "log_density_gap": gap}


def _sample_groups(solution: Grouped, rows: Rows | None, run: Run) -> _Sampled:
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
    return draws, raw, attrs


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


def _standardise(solution: ConstantNoise) -> whitened.Standardised:
    """The summary as rows: one for each coordinate, and one that stands for all the residual."""
    data, learned = compress(solution), solution.spec.learned_scales
    prior_rows, size = solution.spectrum.prior_rows, len(data.singular_values)
    noise_unit, unit = _units(solution)
    of_noise, of_prior = (slice(int(name in learned)) for name in (NOISE_SD, PRIOR_SD))
    # With σ given the residual adds a constant, which can be so large as to drown the rest.
    residual = np.sqrt(data.residual) * (NOISE_SD in learned)
    return whitened.Standardised(
        design=np.eye(size + 1, size) * data.singular_values * (unit / noise_unit),
        response=np.append(data.projections, residual) / noise_unit,
        penalised=data.penalised,
        noise_design=np.ones((size + 1, 1))[:, of_noise],
        noise_start=np.log([data.noise_sd_start / noise_unit])[of_noise],
        noise_steps=np.array([[data.noise_sd_step]])[of_noise, of_noise],
        prior_sd_start=np.array([data.prior_sd_start / unit])[of_prior],
        prior_sd_step=np.array([data.prior_sd_step])[of_prior],
        named_rows=prior_rows.matrix * unit,
        named_targets=prior_rows.targets,
        counts=np.append(np.zeros(size), data.rows),
    )


def _units(solution: ConstantNoise) -> tuple[float, float]:
    """Those of σ and of τ in a `Standardised`."""
    spec, spectrum = solution.spec, solution.spectrum
    unit = spectrum.response_sd if PRIOR_SD in spec.learned_scales else 1.0
    return spec.noise_sd or spectrum.noise_unit, unit


def _in_units(solution: ConstantNoise, found: dict[str, Array]) -> dict[str, Array]:
    noise_unit, unit = _units(solution)
    return found | {
        fast.COORDINATES: unit * found[fast.COORDINATES],
        NOISE_SD: noise_unit * np.exp(found[whitened.NOISE_COORDINATES].sum(axis=-1)),
        PRIOR_SD: unit * found[PRIOR_SD].prod(axis=-1),
    }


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
    named, _, sds = spec.normal_priors  # So is a weight's distance from its prior mean.
    sizes = w[named]
    rounding += EPSILON * misfit * (sizes / sds[:, None]).sum()
    if not gap <= 1e-7 + 100 * (rounding + blur):
        raise DensityMismatch(
            f"The fast model's log density differs from the plain model's by {gap:.3g} between "
            "draws, so neither it nor the closed form can be trusted for these data."
        )
    return gap
