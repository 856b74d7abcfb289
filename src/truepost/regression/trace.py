"""What a trace holds beside NUTS's draws, so that ArviZ's plots and diagnostics run on it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from truepost.analytic.prior import log_prior, prior_draws
from truepost.analytic.series import Neighbours, correlated
from truepost.analytic.solution import Solution
from truepost.arrays import Array, spread_out
from truepost.model.default import Intercept
from truepost.model.family import Given
from truepost.model.sheet import NamedDraws
from truepost.spec import OBSERVED, WEIGHTS, Rows, storable
from truepost.verdict.draws import Draws

PRIOR_DRAWS = 500
# Some groups hold a value for each draw and row, so beyond this they cover a random sample.
MOST_ROWS = 1000
# The rows' means stay out of the posterior, whose summaries and plots they would flood.
MEANS, MEAN = "predictions", "mu"
# Under its usual name, ArviZ would give a sample's leave-one-out total as the whole table's.
SAMPLED_LOG_LIKELIHOOD = "log_likelihood_subsample"
_INTERCEPT = (
    "The default prior on the intercept is flat, and cannot be drawn from. In each draw it is set "
    "so that the mean at the mean row, in a typical group, is the mean of the fitted responses."
)
_POSITION = "position"
# ArviZ and the trace have dimensions of these names.
_TAKEN = {"chain", "draw", "row", "output", "prob", "plot_axis", "ci_bound", _POSITION}


def by_output(each: Sequence[NamedDraws]) -> dict[str, Array]:
    """Join the outputs' arrays on a last axis, if there are several."""
    if len(each) == 1:
        return dict(each[0])
    return {name: np.stack([own[name] for own in each], axis=-1) for name in each[0]}


def labelled(solution: Solution, draws: Sequence[NamedDraws], chains: int) -> xr.Dataset:
    """Label the outputs' draws. Each array is a variable of the model, a scalar, or goes by row."""
    responses, arrays = solution.model.features.responses, {}
    known = {each.name: each.axes for each in solution.variables + solution.scales.variables}
    for name, values in by_output(draws).items():
        values = values.reshape(chains, -1, *values.shape[1:])
        axes = [("chain", range(chains)), ("draw", range(values.shape[1]))]
        if draws[0][name].ndim > 1:
            axes += known.get(name, [("row", range(values.shape[2]))])
        axes += [("output", responses)] if responses[1:] else []
        arrays[name] = xr.DataArray(values, {dim: list(labels) for dim, labels in axes})
    return xr.Dataset(arrays)


def other_groups(
    solutions: Sequence[Solution],
    rows: Rows | None,
    predictors: pd.DataFrame | None,
    draws: Sequence[NamedDraws],
    chains: int,
    seed: int,
) -> dict[str, xr.Dataset]:
    """Make the groups of a trace other than its posterior and the sampler's statistics.

    There are `draws` for each of the `solutions`. `predictors` holds the rows' numeric columns.
    """
    first, rng = solutions[0], np.random.default_rng(seed)
    groups = {"log_prior": labelled(first, [*map(log_prior, solutions, draws)], chains)}
    if rows is None or not len(rows):
        return groups
    groups |= predictive_groups(solutions, rows, draws, chains, rng)
    if first.model.has_evidence:
        prior = [prior_draws(each, PRIOR_DRAWS, rng) for each in solutions]
        replicated = predictive_groups(solutions, rows, prior, 1, rng)["posterior_predictive"]
        groups |= {"prior": labelled(first, prior, 1), "prior_predictive": replicated}
        if any(isinstance(each, Intercept) for each in first.model.priors):
            groups["prior"].attrs["intercept"] = replicated.attrs["intercept"] = _INTERCEPT
    x = _predictors(predictors, groups["observed_data"]["row"].to_numpy())
    return groups | {"constant_data": x, f"{MEANS}_constant_data": x}


def with_predictive_groups(
    solutions: Sequence[Solution], rows: Rows | None, trace: xr.DataTree
) -> xr.DataTree | None:
    """The predictive groups of anyone's draws, or None without the rows, a scale or an effect."""
    if rows is None:
        return None
    if isinstance(trace, xr.DataTree) and "observed_data" in trace:
        observed = trace["observed_data"]
        if observed.attrs.get("rows_in_fit") == len(rows) and OBSERVED in observed:
            return trace
    first, given = solutions[0], Draws.of(trace)
    variables, responses = first.variables + first.scales.variables, first.model.features.responses
    if not all(variable.name in given for variable in variables[1:]):
        return None
    draws, chains = [], 0
    for response in responses:
        own = given.of_output(response, responses, variables) if responses[1:] else given
        draws.append({each.name: own.values(each).reshape(-1, *each.shape) for each in variables})
        chains = len(own.variables[WEIGHTS])
    groups = predictive_groups(solutions, rows, draws, chains, np.random.default_rng(0))
    return xr.DataTree.from_dict(groups)


def predictive_groups(
    solutions: Sequence[Solution],
    rows: Rows,
    draws: Sequence[NamedDraws],
    chains: int,
    rng: np.random.Generator,
) -> dict[str, xr.Dataset]:
    """The groups that have a value for each row. Their `row` coordinate gives its position."""
    chosen, first = spread_out(len(rows), MOST_ROWS), solutions[0]
    each = [_at_rows(*own, rows, chosen, rng) for own in zip(solutions, draws, strict=True)]
    found = labelled(first, each, chains).assign_coords(row=chosen)
    like = found[MEAN].isel(chain=0, draw=0, drop=True)
    pointwise = "log_likelihood" if len(chosen) == len(rows) else SAMPLED_LOG_LIKELIHOOD
    groups = {
        "observed_data": {OBSERVED: like.copy(data=rows.y[chosen].reshape(like.shape))},
        "posterior_predictive": {OBSERVED: found[OBSERVED]},
        pointwise: {OBSERVED: found["log_likelihood"]},
        MEANS: {MEAN: found[MEAN]},
    }
    attrs = {"rows_in_fit": len(rows), "rows_kept": len(chosen)}
    return {name: xr.Dataset(arrays, attrs=dict(attrs)) for name, arrays in groups.items()}


@np.errstate(over="ignore", invalid="ignore")  # A draw from the prior may be absurd.
def _at_rows(
    solution: Solution, draws: NamedDraws, every: Rows, chosen: np.ndarray, rng: np.random.Generator
) -> NamedDraws:
    """For each draw and chosen row: the mean, a new observation, and the real one's log likelihood.

    Where the noise is correlated, that likelihood is given the other rows, as leave-one-out needs.
    """
    model, point = solution.model, solution.scales.at(solution.theta_of(draws))

    def moments(rows: Rows) -> tuple[Array, Array, Array]:
        """The terms' sum, the residual and the variance of the noise."""
        mean = draws[WEIGHTS] @ rows.design.T + rows.offsets
        groupings = zip(model.groupings, rows.groups, solution.variables[1:], strict=False)
        for each, own, variable in groupings:
            for j, column in enumerate(each.grouping.design(own).T):
                mean += draws[variable.name][:, own.codes, j] * column
        weights = rows.weights if rows.weighted else np.ones(1)  # These arrays are large.
        variance = model.noise.variances(model.noise.log_sds(point.noise, rows), weights)
        return mean, rows.y[:, solution.output] - mean, variance

    rows = every[chosen]
    eta, _, variance = moments(rows)
    family, given, new = model.family, Given(variance, point.shape[:, None], rows.weights), eta
    if model.features.kernels:
        unexpressed = np.square(solution.curve_sds(point)) @ model.unexpressed(rows.design).T
        new = new + np.sqrt(unexpressed) * rng.standard_normal(eta.shape)
    if model.correlation:
        white = correlated(rows, model.correlation, point.rho, rng.standard_normal(eta.shape))
        new = new + np.sqrt(variance) * white
    else:
        new = family.draws(new, given, rng)
    mean = family.link.mean(eta, rows.weights)
    if (neighbours := Neighbours.among(every, model.correlation, "both")[chosen]).rows:
        weights, left = neighbours.coefficients(point.rho)
        for weight, (_, other, size) in zip(weights, map(moments, neighbours.rows), strict=True):
            eta = eta + weight * np.sqrt(variance / size) * other
        given = given._replace(square=variance * left)
    log_likelihood = family.log_density(rows.y[:, solution.output], eta, given)
    return {MEAN: mean, OBSERVED: new, "log_likelihood": log_likelihood}


def _predictors(table: pd.DataFrame | None, chosen: np.ndarray) -> xr.Dataset:
    """Give the chosen rows' numeric predictors and position, so that a plot always has an axis."""
    columns = {}
    for label, values in () if table is None else table.iloc[chosen].items():
        name = storable(str(label))
        while name in _TAKEN or name in columns or not name.strip("."):
            name += "_"
        columns[name] = ("row", values.to_numpy(dtype=float))
    return xr.Dataset(columns | {_POSITION: ("row", chosen.astype(float))}, {"row": chosen})
