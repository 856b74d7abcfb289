"""Assemble a trace: hand the model to NUTS, and return its draws in the user's units."""

import secrets
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import xarray as xr
from scipy import linalg

from truepost.arrays import EPSILON, Array
from truepost.mcmc.nuts import Run, sample_model
from truepost.mcmc.predictive import MOST_ROWS
from truepost.regression.sampling import DensityMismatch
from truepost.report.subject import spread_out
from truepost.spec import OBSERVED, PRIOR_SD, WEIGHTS
from truepost.varying import whitened
from truepost.varying.conditional import Conditional
from truepost.varying.plain import log_densities, plain_model
from truepost.varying.problem import NOISE_FEATURE, NOISE_WEIGHTS, Problem

_COMPARED_DRAWS = 8
# Nothing exact stands behind the noise's draws, so the steps are small enough not to diverge.
_TARGET_ACCEPT = 0.9
# Beyond this ratio of noise sds, the precision of the weights has too few digits left.
_WIDEST_RATIO = 1e6


class NoiseCollapse(ValueError):
    """The noise is next to nothing at the row in position `quietest`, so NUTS would crawl."""

    def __init__(self, quietest: int) -> None:
        super().__init__("The noise is next to nothing in some rows.")
        self.quietest = quietest


def sample(
    conditional: Conditional,
    seed: int | None,
    draws: int,
    tune: int | None,
    chains: int,
    plain: bool,
    progress: Callable[[int, int], None] | None,
) -> xr.DataTree:
    seed = secrets.randbelow(2**31) if seed is None else seed
    run = Run(seed, draws, (1000 if plain else 400) if tune is None else tune, chains, progress)
    return _sample_plain(conditional.problem, run) if plain else _sample_fast(conditional, run)


def _sample_plain(problem: Problem, run: Run) -> xr.DataTree:
    raw = sample_model(plain_model(problem), run)
    names = [name for name in (WEIGHTS, NOISE_WEIGHTS, PRIOR_SD) if name in raw["posterior"]]
    draws = {name: raw["posterior"][name].to_numpy() for name in names}
    return _trace(problem, draws, raw, run, {"model": "plain"})


def _sample_fast(conditional: Conditional, run: Run) -> xr.DataTree:
    problem, spectrum = conditional.problem, conditional.constant.spectrum
    learned = PRIOR_SD in problem.spec.learned_scales
    unit = spectrum.response_sd if learned else 1.0
    data, widest = _standardise(conditional, unit), np.log(_WIDEST_RATIO)
    mode = whitened.most_probable_noise(data, widest)
    if np.ptp(log_sds := data.noise_design @ mode) > widest:
        raise NoiseCollapse(int(log_sds.argmin()))
    raw = whitened.sample_whitened(
        replace(data, noise_start=mode), run, target_accept=_TARGET_ACCEPT
    )
    found = {name: values.to_numpy() for name, values in raw["posterior"].data_vars.items()}

    c = found[whitened.NOISE_COORDINATES]
    slopes = c[..., 1:] * problem.noise_slope_sds
    intercept = np.log(spectrum.noise_unit) + c[..., 0] - slopes @ problem.noise_centre
    draws = {
        WEIGHTS: spectrum.basis.values(unit * found[whitened.COORDINATES]),
        NOISE_WEIGHTS: np.concatenate([intercept[..., None], slopes], axis=-1),
    } | ({PRIOR_SD: unit * found[PRIOR_SD][..., 0]} if learned else {})
    log_density = raw["sample_stats"]["logp"].to_numpy() - found[whitened.LOG_JACOBIAN][..., 0]
    gap = _compare_with_plain(problem, draws, log_density)
    return _trace(problem, draws, raw, run, {"model": "fast", "log_density_gap": gap})


def _standardise(conditional: Conditional, prior_unit: float) -> whitened.Standardised:
    """The start is the solution for constant noise."""
    problem, constant, (x, y) = conditional.problem, conditional.constant, conditional.rotated
    spectrum, psi = constant.spectrum, problem.noise_design.copy()
    psi[:, 1:] = (psi[:, 1:] - problem.noise_centre) * problem.noise_slope_sds
    # Each row's Fisher information about its log σ is 2, and the prior's about c is near 1.
    information = np.linalg.cholesky(2 * psi.T @ psi + np.eye(psi.shape[1]))
    scales = constant.posterior.scales
    noise_sd, *prior_sd = scales.mode
    return whitened.Standardised(
        design=x * (prior_unit / spectrum.noise_unit),
        response=y / spectrum.noise_unit,
        penalised=spectrum.penalised,
        noise_design=psi,
        noise_start=np.log(noise_sd / spectrum.noise_unit) * np.eye(psi.shape[1])[0],
        noise_steps=linalg.solve_triangular(information.T, np.eye(psi.shape[1])),
        prior_sd_start=np.array(prior_sd) / prior_unit,
        prior_sd_step=np.array([axis.width for axis in scales.axes[1:]]),
    )


def _compare_with_plain(problem: Problem, draws: dict[str, Array], sampled: Array) -> float:
    """How far the density that NUTS saw is from the plain model's plus a constant.

    The fast model shares its coordinates with the closed form, so the check is blind to them.
    """
    positions = np.linspace(0, sampled.size - 1, _COMPARED_DRAWS, dtype=int)
    at, rows = np.unravel_index(positions, sampled.shape), problem.rows
    few = {name: values[at] for name, values in draws.items()}
    row_wise = log_densities(problem, few)
    gap = float(np.ptp(row_wise - sampled[at]))

    # Each row's residual and log σ are uncertain by the rounding of the terms that make them up.
    sd = np.exp(few[NOISE_WEIGHTS] @ problem.noise_design.T) / np.sqrt(rows.weights)
    terms = (np.abs(few[WEIGHTS]) @ np.abs(rows.design.T) + np.abs(rows.response.T)).max() / sd
    terms += np.abs(few[NOISE_WEIGHTS]) @ np.abs(problem.noise_design.T)
    rounding = EPSILON * (terms.sum(axis=1).max() + np.abs(row_wise).max())
    if not gap <= 1e-7 + 100 * rounding:
        raise DensityMismatch(
            f"The fast model's log density differs from the plain model's by {gap:.3g} between "
            "draws, so neither it nor the closed form can be trusted for these data."
        )
    return gap


def _trace(
    problem: Problem, draws: dict[str, Array], raw: xr.DataTree, run: Run, attrs: dict[str, object]
) -> xr.DataTree:
    dims = {WEIGHTS: ("feature",), NOISE_WEIGHTS: (NOISE_FEATURE,), PRIOR_SD: ()}
    coords = {"chain": range(run.chains), "draw": range(run.draws)}
    posterior = xr.Dataset(
        {name: (("chain", "draw", *dims[name]), values) for name, values in draws.items()},
        coords | {"feature": [*problem.spec.features], NOISE_FEATURE: [*problem.noise_names]},
        {**attrs, "sampler": "nutpie", "seed": run.seed, "tuning_steps": run.tune},
    )
    chosen = spread_out(len(problem.rows), MOST_ROWS)
    rows = problem.rows[chosen]
    y, mean = rows.response[:, 0], draws[WEIGHTS] @ rows.design.T
    sd = np.exp(draws[NOISE_WEIGHTS] @ problem.noise_design[chosen].T) / np.sqrt(rows.weights)
    by_draw = {
        "posterior_predictive": np.random.default_rng(run.seed).normal(mean, sd),
        "log_likelihood": -0.5 * (((y - mean) / sd) ** 2 + np.log(2 * np.pi * sd**2)),
    }
    arrays = {name: xr.DataArray(v, coords | {"row": chosen}) for name, v in by_draw.items()}
    arrays["observed_data"] = xr.DataArray(y, {"row": chosen})
    counts = {"rows_in_fit": len(problem.rows), "rows_kept": len(chosen)}
    groups = {name: xr.Dataset({OBSERVED: array}, attrs=counts) for name, array in arrays.items()}
    stats = raw["sample_stats"].to_dataset()
    return xr.DataTree.from_dict({"posterior": posterior, "sample_stats": stats, **groups})
