"""What a trace holds beside NUTS's draws, so that ArviZ's plots and diagnostics run on it."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from truepost.analytic.prior import Source, log_prior, prior_draws
from truepost.arrays import Array
from truepost.mcmc.plain import draw_groups
from truepost.mcmc.predictive import MEANS, labelled, predictive_groups
from truepost.spec import Rows

PRIOR_DRAWS = 500
_INTERCEPT = (
    "The default prior on the intercept is flat, and cannot be drawn from. In each draw it is set "
    "so that the mean at the mean row, in a typical group, is the mean of the fitted responses."
)
_POSITION = "position"
# ArviZ and the trace have dimensions of these names.
_TAKEN = {"chain", "draw", "row", "output", "prob", "plot_axis", "ci_bound", _POSITION}


def other_groups(
    sources: Sequence[Source],
    rows: Rows | None,
    predictors: pd.DataFrame | None,
    posterior: xr.Dataset,
    seed: int,
) -> dict[str, xr.Dataset]:
    """`sources` has one for each output, and `predictors` holds the numeric ones at the `rows`."""
    spec, rng = sources[0].spec, np.random.default_rng(seed)
    groups = {"log_prior": _log_prior(sources, posterior)}
    if rows is None or not len(rows):
        return groups
    if spec.has_evidence:
        draws = by_output([prior_draws(source, PRIOR_DRAWS, rng) for source in sources])
        draws |= draw_groups(spec, rows, PRIOR_DRAWS, rng) if spec.groupings else {}
        groups["prior"] = labelled(spec, {name: values[None] for name, values in draws.items()})
    groups |= predictive_groups(spec, rows, posterior, rng, groups.get("prior"))
    for name in ("prior", "prior_predictive") * (spec.has_evidence and spec.has_default_intercept):
        groups[name].attrs["intercept"] = _INTERCEPT
    x = _predictors(predictors, groups["observed_data"]["row"].to_numpy())
    return groups | {"constant_data": x, f"{MEANS}_constant_data": x}


def by_output(each: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
    """With the outputs on a last axis, if there are several."""
    if len(each) == 1:
        return dict(each[0])
    return {name: np.stack([own[name] for own in each], axis=-1) for name in each[0]}


def _log_prior(sources: Sequence[Source], posterior: xr.Dataset) -> xr.Dataset:
    dims = ("chain", "draw", *["output"] * (len(sources) > 1))
    outputs = [posterior.isel(output=k, missing_dims="ignore") for k in range(len(sources))]
    draws = ({str(name): own[name].to_numpy() for name in own.data_vars} for own in outputs)
    parts = by_output([*map(log_prior, sources, draws)])
    coords = {dim: posterior[dim] for dim in dims}
    return xr.Dataset({name: (dims, values) for name, values in parts.items()}, coords)


def _predictors(table: pd.DataFrame | None, chosen: np.ndarray) -> xr.Dataset:
    """The last is the row's position, so that a formula without numbers has an axis too."""
    columns = {}
    for label, values in () if table is None else table.iloc[chosen].items():
        name = str(label).replace("/", "\N{DIVISION SLASH}")  # A slash would part it into a path.
        while name in _TAKEN or name in columns or not name.strip("."):
            name += "_"
        columns[name] = ("row", values.to_numpy(dtype=float))
    return xr.Dataset(columns | {_POSITION: ("row", chosen.astype(float))}, {"row": chosen})
