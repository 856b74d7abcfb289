"""Ways to get a `Fit`: from a formula and a table, or from a file."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from numpy.typing import ArrayLike

from truepost.analytic.state import Ends, State
from truepost.features import Formula
from truepost.features.columns import kind_held
from truepost.features.nodes import ColumnNode
from truepost.io.saved import model_file, read_fit
from truepost.labels import align, align_covariance
from truepost.mcmc.run import Run
from truepost.model import Model, choices
from truepost.model.noise import ConstantNoise, NoNoise
from truepost.model.noise_formula import NoiseFormula
from truepost.model.whole import AnyFamily
from truepost.regression.priors import Priors, named_priors
from truepost.regression.result import Fit, announced
from truepost.regression.summarised import as_source, summarise, summarise_with_noise
from truepost.tables.frames import (
    TableLike,
    Weights,
    as_frame,
    chosen_weights,
    is_dask,
    select,
    trials_by_row,
)
from truepost.tables.parts import Parts

if TYPE_CHECKING:
    import xarray as xr


def fit(
    formula: str,
    data: TableLike,
    *,
    family: str | None = None,
    trials: Weights = None,
    family_shape: float | None = None,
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
    noise_corr: float | None = None,
    seed: int | None = None,
    trace: xr.DataTree | None = None,
    **unknown: Any,
) -> Fit:
    """Find the posterior of y = Φw + Zb + ε, or of another family, by integration.

    Only where no integral can be trusted does it run NUTS instead, and then it warns.

    Args:
        formula: The response and the terms, as in "y ~ x + gp(t) + (1 + x | g)".
        data: A DataFrame, a dict of columns, or an Arrow, Polars or Dask table.
        family: "gaussian", "bernoulli", "binomial", "poisson", "negativebinomial" or "t". By
            default it is Gaussian, or Bernoulli for a response of booleans or of two labels.
        trials: Each row's number of trials in a binomial fit: a column, an array or a number.
        family_shape: The t's degrees of freedom, or the negative binomial's shape, to hold.
        prior_precision: α, for the prior N(0, α⁻¹I) on all the weights. 0 is a flat prior.
        prior_sd: The same prior, by its sd 1/√α.
        prior_mean: The mean of a Gaussian prior on all the weights, which is 0 by default.
        prior_covariance: That prior's covariance.
        priors: Independent priors for coefficients or whole terms, in the data's units, as in
            {"wt": (-5, 0.5), "treat": "flat"}. The other weights keep their marginal.
        shrink: Whether the default prior shrinks the weights by a learned scale, which predicts
            better from many columns. With None it does only where fewer than two degrees of freedom
            are left. Otherwise the default prior is too weak to move an estimate.
        noise_sd: σ, if it is known.
        noise_precision: The same as β = 1/σ².
        weights: The rows' precisions, as a column's name or an array. A row of weight 2 has half
            the noise variance, but is still one row, and a row of weight 0 is dropped.
        se: Each row's known noise sd, in the same form.
        group_sds: The groups' sds and correlations to hold, as in {"sd(1|g)": 2.5}.
        noise: A formula, such as "~ rbf(x, 6)", in whose features log σ is linear. With `se`, its
            variance adds to the squared standard errors.
        noise_corr: The ρ to hold, where the formula has ar(time) or ar(time, by=id).
        seed: The seed of any importance sample, and of the fit's own `trace`.
        trace: Draws of this model. The posterior then rests on their values of the learned scales.

    Labelled input, such as a Series, is paired by its labels.

    >>> result = fit("y ~ x", {"x": [-1, 0, 1], "y": [0, 1, 5]}, prior_precision=1, noise_sd=1)
    >>> result.posterior.mean.round(3)
    array([1.5  , 1.667])
    """
    if unknown:
        raise ValueError(f"fit has no option {', '.join(unknown)}: see help(truepost.fit).")
    others = {"trials": trials, "weights": weights, "se": se, "noise": noise, "noise_sd": noise_sd}
    others["noise_precision"] = noise_precision
    noise_sd, run = choices.choose_noise_sd(noise_sd, noise_precision), Run.of(seed)
    weights = weights if trials is None else trials_by_row(data, trials)
    if noise_sd is not None and (se is not None or noise is not None):
        other = "se" if noise is None else "a noise formula"
        raise ValueError(f"Give either {other} or the noise's sd, not both.")
    noise_sd = 1.0 if se is not None and noise is None else noise_sd
    data, weights = _as_column(data, weights)
    data, se = _as_column(data, se, may_add=True)
    weights, noise_corr = chosen_weights(data, weights, se), choices.choose_noise_corr(noise_corr)
    alpha = choices.choose_precision(
        prior_sd, prior_precision, prior_covariance=prior_covariance, shrink=shrink
    )
    source = as_source(data)
    parsed = Formula.parse(formula, list(source.columns), weights)
    chosen = _family(parsed, source, family, family_shape, others)
    if parsed.series or noise is not None or not chosen.is_conjugate:  # These keep every row.
        source = source.held() if isinstance(source, Parts) else as_frame(source)
    given: dict[str, Any] = {"noise_sd": noise_sd, "noise_corr": noise_corr, "link": chosen.link}
    given["prior_sd"] = alpha**-0.5 if alpha else None
    if noise is None:
        found = summarise(parsed, source, weights, **given)
    else:
        found = summarise_with_noise(parsed, noise, source, weights, se=se is not None, **given)

    features, against = found.features, "the formula's weights"
    on_weights = choices.choose_priors(
        features,
        precision=alpha,
        mean=align(prior_mean, [features.names], "prior_mean", against),
        covariance=align_covariance(prior_covariance, features.names, "prior_covariance", against),
        shrink=shrink,
        named=named_priors(features, priors),
        smooths=features.smooths,
    )
    own = NoiseFormula(se is not None) if found.noise else ConstantNoise(se is not None, noise_sd)
    model = Model(
        features,
        on_weights
        + choices.choose_groupings([each.grouping for each in features.groups], group_sds),
        own if chosen.has_scale else NoNoise(),
        found.noise and found.noise.features,
        choices.choose_correlation(features, found.rows.series, noise_corr),
        chosen,
    )
    state = State(
        model=model,
        summary=found.summary,
        ranges=found.ranges,
        weighted=weights is not None,
        weights_column=weights if isinstance(weights, str) else None,
        dropped_rows=found.dropped_rows,
        noise=found.noise,
        census=found.census,
        seed=1 if seed is None else seed,  # The commands' default, so that both give one answer.
    )
    rows = state.located(found.rows)
    state = replace(state, ends=Ends.of(rows)) if model.correlation else state
    return announced(Fit.of(state, found.table, rows, found.sum_over_rows, run, trace))


def load(path: str | Path) -> Fit:
    """Read a saved fit, of any release.

    Args:
        path: Its model.json, or the folder that holds it.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fit("y ~ 1", {"y": [1, 2, 6]}, noise_sd=1).save(folder)
    ...     load(folder).posterior.mean
    array([3.])
    """
    state, warnings = read_fit(path)
    try:
        return Fit.of(state, remarks=warnings)
    except (ValueError, LookupError, TypeError) as error:
        raise ValueError(f"{model_file(path)} is damaged: {error}") from None


def _family(
    parsed: Formula, source: Any, name: str | None, shape: float | None, options: dict[str, Any]
) -> AnyFamily:
    """Choose the family by its name or else by the response, and check the `options` against it."""
    response, kind = parsed.responses[0], None
    if name is None and isinstance(response, ColumnNode) and not is_dask(source):
        template = source.template if isinstance(source, Parts) else source
        kind = kind_held(response.name, select(template, [response.name]).iloc[:, 0])
    if name is None:  # Booleans or labels can only be yes or no.
        name = "bernoulli" if kind in ("booleans", "text", "categories") else "gaussian"
    family = choices.choose_family(name, shape, options | {"ar": parsed.series})
    if len(parsed.responses) > 1:
        family.require_conjugate("More than one response")
    return family


def _as_column(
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
