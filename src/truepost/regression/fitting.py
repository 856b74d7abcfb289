"""Ways to get a `Fit`: from a formula and a table, or from a file."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from numpy.typing import ArrayLike

from truepost.analytic.state import NoiseState, State
from truepost.analytic.varying_noise import VaryingNoise
from truepost.choices import choose_held, choose_noise_sd, choose_prior
from truepost.features import Features, Formula, parse_noise
from truepost.io.saved import read_fit
from truepost.labels import align, align_covariance
from truepost.mcmc.run import Progress, Run
from truepost.regression.noise import (
    condition_on_noise,
    integrate_noise,
    require_even_enough,
    require_size,
)
from truepost.regression.priors import Priors, named_priors
from truepost.regression.result import Fit, announced
from truepost.regression.summarised import Summarised, summarise, summarise_more
from truepost.spec import IsotropicPrior
from truepost.tables.frames import (
    TableLike,
    Weights,
    aligned_weights,
    as_frame,
    chosen_weights,
    complete_rows,
    is_dask,
)
from truepost.tables.parts import Parts

if TYPE_CHECKING:
    import xarray as xr


def fit(
    formula: str,
    data: TableLike,
    *,
    prior_precision: float | None = None,
    prior_sd: float | None = None,
    prior_mean: ArrayLike | None = None,
    prior_covariance: ArrayLike | None = None,
    priors: Priors = None,
    shrink: bool | None = None,
    noise_sd: float | None = None,
    noise_precision: float | None = None,
    weights: Weights = None,
    se: Weights = None,
    group_sds: Mapping[str, float] | None = None,
    noise: str | None = None,
    seed: int | None = None,
    **unknown: Any,
) -> Fit:
    """The posterior of y = Φw + ε, ε ~ N(0, σ²), with no Markov chain.

    The prior on w is N(0, α⁻¹I) for a `prior_precision` α (0 is flat) or a `prior_sd`, and any
    Gaussian for a `prior_mean` and `prior_covariance`. The default is too weak to move an estimate.
    `shrink=True` shrinks the weights by a learned scale instead, which predicts better from many
    columns. With None, that happens only where fewer than two degrees of freedom are left.

    σ is `noise_sd`, or 1/√β for a `noise_precision` β, or else is learned. `weights`, a column's
    name or an array, are precisions: a row of weight 2 has half the noise variance, but is still
    one row. A row of weight 0 is dropped. Labelled input, such as a Series, is paired by its
    labels.

    `priors` gives coefficients or whole terms their own independent priors, in the data's units, as
    in {"wt": (-5, 0.5), "treat": "flat"} for N(−5, 0.5²) and flat. The others keep their marginal.

    `se`, a column's name or an array, gives each row's known noise sd instead.

    Group terms such as (1 + x | g) add effects for each group. Their sds and correlations are
    learned, but for any that `group_sds` holds, as in {"sd(1|g)": 2.5, "corr(1,x|g)": 0}.

    A `noise` formula, such as "~ rbf(x, 6)", makes log σ linear in features of its own. Their
    weights are integrated by importance sampling, from `seed`, or by NUTS where they are too many.
    """
    if unknown:
        raise ValueError(f"fit has no option {', '.join(unknown)}: see help(truepost.fit).")
    noise_sd = choose_noise_sd(noise_sd, noise_precision)
    if se is not None:
        if noise_sd is not None or noise is not None:
            raise ValueError("se gives each row's noise, so it takes no noise sd or noise formula.")
        noise_sd = 1.0
    (data, weights), prior = _by_name(data, weights), (prior_mean, prior_covariance)
    data, se = _by_name(data, se, may_add=True)
    weights = chosen_weights(data, weights, se)
    options = _Options(
        prior_sd,
        prior_precision,
        *prior,
        noise_sd,
        weights,
        group_sds,
        se is not None,
        priors,
        shrink,
    )
    if noise is not None:
        if noise_sd is not None:
            raise ValueError("Give either a noise formula or the noise's sd, not both.")
        return announced(_with_noise(formula, data, noise, options, Run.of(seed), seed, None))
    if seed is not None:
        raise ValueError("Without a noise formula, fit draws nothing: give the seed to sample().")
    found = summarise(formula, data, weights, noise_sd=noise_sd, prior_sd=options.given_prior_sd)
    state = options.state(found)
    return announced(Fit.of(state, found.sum_over_rows, table=found.table, rows=found.rows))


def fit_varying(
    formula: str,
    data: TableLike,
    noise: str,
    *,
    prior_precision: float | None = None,
    prior_sd: float | None = None,
    prior_mean: ArrayLike | None = None,
    prior_covariance: ArrayLike | None = None,
    priors: Priors = None,
    shrink: bool | None = None,
    weights: Weights = None,
    seed: int | None = None,
    draws: int = 1000,
    tune: int | None = None,
    chains: int = 4,
    plain: bool = False,
    progress: Progress | None = None,
    trace: xr.DataTree | None = None,
) -> Fit:
    """`fit` with a noise formula, and with the options of `Fit.sample` for its own `trace`.

    Given a `trace` of this model, the posterior rests on those draws of the noise instead.
    """
    weights = aligned_weights(data, weights)
    given = prior_sd, prior_precision, prior_mean, prior_covariance
    options = _Options(*given, None, weights, priors=priors, shrink=shrink)
    run = Run.of(seed, draws, tune, chains, plain, progress)
    result = _with_noise(formula, data, noise, options, run, seed, trace)
    _ = result.warnings  # A trace that cannot be checked is an error now, not on saving.
    return result


def load(path: str | Path) -> Fit:
    """Read a fit from its model.json, or from the folder that holds it."""
    state, warnings = read_fit(path)
    return Fit.of(state, remarks=warnings)


def _by_name(
    data: TableLike, given: Weights, *, may_add: bool = False
) -> tuple[TableLike, Weights]:
    """A Series that is one of the table's columns stands for its name, which new rows may have too.

    One that has only the name, as 1 / frame["variance"] does, is not that column.
    """
    if not (isinstance(given, pd.Series) and isinstance(name := given.name, str)):
        return data, given
    if isinstance(data, Parts) or is_dask(data):
        return data, given
    frame = as_frame(data)
    if name in frame.columns:
        return data, name if given.equals(frame[name]) else given
    if may_add and given.index.equals(frame.index):
        return frame.assign(**{name: given.array}), name
    return data, given


@dataclass(frozen=True, eq=False)
class _Options:
    prior_sd: float | None
    prior_precision: float | None
    prior_mean: ArrayLike | None
    prior_covariance: ArrayLike | None
    noise_sd: float | None
    weights: Weights
    group_sds: Mapping[str, float] | None = None
    se: bool = False
    priors: Priors = None
    shrink: bool | None = None

    @property
    def given_prior_sd(self) -> float | None:
        given = choose_prior(0, self.prior_sd, self.prior_precision)
        return given.precision**-0.5 if isinstance(given, IsotropicPrior) else None

    def state(self, found: Summarised) -> State:
        names, against = found.features.names, "the formula's weights"
        mean = align(self.prior_mean, [names], "prior_mean", against)
        covariance = align_covariance(self.prior_covariance, names, "prior_covariance", against)
        given = self.prior_sd, self.prior_precision, mean, covariance, self.shrink
        return State(
            features=found.features,
            prior=choose_prior(len(found.features.names), *given),
            noise_sd=self.noise_sd,
            summary=found.summary,
            ranges=found.ranges,
            census=found.census,
            weighted=self.weights is not None,
            weights_column=self.weights if isinstance(self.weights, str) else None,
            dropped_rows=found.dropped_rows,
            groups=found.groups and replace(found.groups, unweighted=None),
            held=choose_held([each.grouping for each in found.features.groups], self.group_sds),
            se=self.se,
            named=named_priors(found.features, self.priors),
        )


def _with_noise(
    formula: str,
    data: TableLike,
    noise: str,
    options: _Options,
    run: Run,
    seed: int | None,
    trace: xr.DataTree | None,
) -> Fit:
    frame = as_frame(data)
    of_mean = Formula.parse(formula, list(frame.columns), options.weights)
    of_noise = parse_noise(noise, of_mean, list(frame.columns), options.weights)
    columns = list(dict.fromkeys([*of_mean.columns, *of_noise.predictor_columns]))
    table, weights = complete_rows(frame, columns, options.weights)
    require_size(len(table), len(of_mean.terms) + len(of_noise.terms))
    features = Features.freeze(of_mean, table, weights=weights, prior_sd=options.given_prior_sd)
    noise_features = Features.freeze(of_noise, table, weights=weights)
    require_size(len(table), len(features.names) + len(noise_features.names))

    mean = summarise_more(features, table, weights, {})
    spread = summarise_more(noise_features, table, None, {})
    state = replace(
        options.state(mean),
        dropped_rows=len(frame) - len(table),
        noise=NoiseState(noise_features, spread.summary, spread.ranges),
    )
    rows = replace(mean.rows, noise_design=spread.rows.design)
    for found in (spread, mean):  # Each has days for its own dates.
        table[found.table.columns] = found.table
    conditional = condition_on_noise(state, rows, table)
    predictors = state.numbers_in(table)
    components, trace, remarks = integrate_noise(conditional, predictors, trace, run, seed or 0)
    solution = VaryingNoise(state.spec, components, conditional)
    require_even_enough(solution.typical_log_sds, table)
    return Fit(replace(state, components=components), (solution,), table, rows, run, trace, remarks)
