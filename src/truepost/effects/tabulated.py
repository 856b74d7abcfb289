"""A fit's estimates: the one table that Python, the commands and the report all show, the effects
of its groups, and R².
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from truepost.analytic.pooling import Pooling
from truepost.analytic.solution import Solution
from truepost.arrays import Array, blocks
from truepost.effects.results import interval_note, with_notes
from truepost.features import Features
from truepost.features.nodes import label_of, placed_in
from truepost.posterior import Posterior
from truepost.posterior.prediction import tail_of
from truepost.spec import NOISE_WEIGHTS, storable

if TYPE_CHECKING:
    from truepost.regression import Fit

NUMBERS = ["mean", "sd", "lower", "median", "upper", "p_positive"]
_DRAWS, _SOBOL_POINTS = 4000, 2**13
_LOG_NOISE = "log noise sd"

type _Row = tuple[str, str, str | None, *tuple[float, ...]]


def summary(fit: Fit, interval: float = 0.9) -> pd.DataFrame:
    """Tabulate the coefficients, the learned scales and each grouping's share of the variance.

    A gp, rbf or bs term has one row. `print(fit)` shows this table.

    Args:
        interval: The probability between `lower` and `upper`.

    >>> import truepost
    >>> truepost.fit("y ~ 1", {"y": [1, 2, 4, 5]}, noise_sd=2).summary().round(3)
               mean   sd  lower  upper  p_positive
    Intercept   3.0  1.0  1.355  4.645       0.999
    """
    tables = {
        response: estimates(fit.features, solution, interval).set_index("name").rename_axis(None)
        for response, solution in fit.by_response.items()
    }
    first, *others = tables.values()
    table = pd.concat(tables, names=["response", None]) if others else first
    notes = [interval_note(interval), *meanings(fit)]
    return with_notes(table.drop(columns=["kind", "label", "median"]), notes)


def estimates(features: Features, solution: Solution, interval: float = 0.9) -> pd.DataFrame:
    """List one response's coefficients, smooths, scales and shares of the variance.

    Each row has a plain `name`, one of those four as its `kind`, its `label` in the posterior and
    the check if it has one, and the `NUMBERS`. What cannot be negative has no `p_positive`.
    """
    posterior, tail = solution.posterior, tail_of(interval)
    known = posterior.summary(interval)
    numbers = np.column_stack([known, _above_zero(posterior)])
    in_smooths = {j for columns in _curves(features).values() for j in columns}
    rows: list[_Row] = [
        (name, "coefficient", known.index[j], *numbers[j])
        for j, name in enumerate(features.names)
        if j not in in_smooths
    ]
    for term, columns in _curves(features).items():
        if not sd_of_smooth(term, posterior):
            rows.append((term, "smooth", None, *_described(_heights(solution, columns), tail)))
    scales: list[_Row] = [
        (name, "scale", known.index[j], *numbers[j])
        for j, name in enumerate(_scale_names(posterior), len(features.names))
    ]
    for term, own in reversed(_noise_smooths(solution).items()):  # γ comes first in θ.
        weights = posterior.scales.weights
        at = np.random.default_rng(0).choice(len(weights), _DRAWS, p=weights)
        sizes = np.sqrt(np.square(posterior.scales.nodes[at, own]).mean(axis=1))
        scales[own] = [(f"{_LOG_NOISE}: {term}", "scale", None, *_described(sizes, tail))]
    rows += scales
    if groupings := [each.grouping.name for each in solution.model.groupings]:
        share = "I²" if solution.model.noise.se else "share of variance"
        for name, draws in zip(groupings, Pooling(solution).shares().T, strict=True):
            rows.append((f"{share}: {name}", "share", None, *_described(draws, tail)))
    return pd.DataFrame(rows, columns=["name", "kind", "label", *NUMBERS])


def meanings(fit: Fit) -> list[str]:
    """Explain the rows of the summary whose names do not say enough."""
    features, solution = fit.features, fit.solutions[0]
    notes = [
        f"{term} is shown by the learned sd of its {len(columns)} weights."
        if sd_of_smooth(term, solution.posterior)
        else f"{term} is shown by the sd of its curve over the rows."
        for term, columns in _curves(features).items()
    ]
    notes += [
        f"The noise's {term} is shown by the root mean square of its coefficients."
        for term in _noise_smooths(solution)
    ]
    notes += solution.model.family.meanings(features.responses[0], features.event)
    if correlation := solution.model.correlation:
        notes.append(f"noise corr is the correlation at a step of {correlation.step_in_words}.")
    if solution.model.groupings:
        notes.append(
            "I² is a grouping's share of the variance that the terms leave in a typical study."
            if solution.model.noise.se
            else "A share is of the variance that the terms leave: an intraclass correlation."
        )
    return notes


def sd_of_smooth(term: str, posterior: Posterior) -> str | None:
    """Name the scale that a smooth term learns for itself, if it learns one."""
    return name if (name := storable(f"sd({term})")) in posterior.scales.names else None


def group_effects(fit: Fit, grouping: str, interval: float = 0.9) -> pd.DataFrame:
    """Give each level's departures from the ordinary weights, with their central intervals.

    Args:
        grouping: The name after the bar of a group term, such as "g" in (1 | g).
        interval: The probability between `lower` and `upper`.

    >>> import truepost
    >>> rows = {"g": ["a", "a", "b", "b"], "y": [0, 2, 3, 5]}
    >>> result = truepost.fit("y ~ (1 | g)", rows, noise_sd=1, group_sds={"sd(1|g)": 1})
    >>> result.group_effects("g")["mean"].round(3).tolist()
    [-1.0, 1.0]
    """
    names, sums, tables = fit.grouping_names, fit.state.summary.levels, {}
    if grouping not in names or sums is None:
        has = ", ".join(names) or "no group term, such as (1 | g)"
        raise ValueError(f"There are no groups of {grouping!r}; the formula has {has}.")
    k = names.index(grouping)
    ids, (labels, terms) = sums.ids[k], fit.solutions[0].variables[k + 1].coords
    # A level of a:b is its ids, joined by colons. A single id keeps its type.
    levels = labels if len(ids[0]) > 1 else [level for (level,) in ids]
    rows = pd.DataFrame(product(levels, terms), columns=["level", "term"])
    for response, solution in fit.by_response.items():
        found = solution.effects(k)
        sd, (lower, upper) = found.epistemic_variance**0.5, found.interval(interval, noise=False)
        tables[response] = rows.assign(mean=found.mean, sd=sd, lower=lower, upper=upper)
    table = pd.concat(tables, names=["response"]).reset_index("response", drop=len(tables) == 1)
    return table.reset_index(drop=True)


@dataclass(frozen=True)
class RSquared:
    """The posterior mean and sd: numbers, or with several responses an array of them."""

    mean: Any
    sd: Any


def r2(fit: Fit) -> RSquared:
    """Give the posterior `mean` and `sd` of the share of the variance that the fit explains.

    This is Bayesian R² (Gelman, Goodrich, Gabry and Vehtari, 2019),

        R²(w) = Var(Φw) / (Var(Φw) + Var(y − Φw)),

    with both variances over the fitted rows, under their weights. It reads no σ, so it means the
    same whether the noise is given, learned or varying. It is not linear in w, so its moments are
    taken over fixed Sobol points, whose coordinates pick a node and then the weights.

    >>> import truepost
    >>> result = truepost.fit("y ~ x", {"x": [-1, 0, 1], "y": [0, 1, 5]}, noise_sd=0.01)
    >>> round(result.r2().mean, 2)
    0.89
    """
    from scipy.stats import qmc  # slow to import

    fit.model.family.require_conjugate("R²")
    design, responses = np.hsplit(fit.state.summary.centred, [len(fit.features.names)])
    shares = np.empty((len(fit.solutions), _SOBOL_POINTS))
    for k, (name, y) in enumerate(zip(fit.features.responses, responses.T, strict=True)):
        if fit.state.summary.rows < 2 or not y.any():
            raise ValueError(f"{name} does not vary over the fitted rows, so it has no R².")
        posterior = fit.solutions[k].posterior
        weights, gaussians = posterior.scales.weights, posterior.at_nodes
        sobol = qmc.Sobol(1 + gaussians.normals, rng=np.random.default_rng(0))
        points = sobol.random(_SOBOL_POINTS) + 2.0**-31
        nodes = np.searchsorted(np.cumsum(weights)[:-1], points[:, 0])
        for part in blocks(_SOBOL_POINTS, gaussians.normals):
            fitted = gaussians.take(nodes[part]).colour(special.ndtri(points[part, 1:])) @ design.T
            explained, left = np.square(fitted).sum(axis=1), np.square(y - fitted).sum(axis=1)
            shares[k, part] = explained / (explained + left)
    mean, sd = shares.mean(axis=1), shares.std(axis=1)
    return RSquared(mean, sd) if len(mean) > 1 else RSquared(float(mean[0]), float(sd[0]))


def _curves(features: Features) -> dict[str, list[int]]:
    """Give the columns of each smooth and each spline, whose weights say nothing one by one."""
    found = defaultdict(list)
    for block in features.blocks:
        if placed_in(block.term, ("gp", "rbf", "bs")):
            found[label_of(block.term)] += block.columns
    return found


def _noise_smooths(solution: Solution) -> dict[str, slice]:
    """Give the positions in γ of each smooth term of a noise formula."""
    features = solution.model.noise_features
    smooths = features.smooths if isinstance(features, Features) else {}
    return {term: slice(own.start, own.stop) for term, own in smooths.items()}


def _scale_names(posterior: Posterior) -> Iterator[str]:
    """Spell each scalar of θ in words. A name that holds the user's own, as sd(1|g) does, stays."""
    for variable in posterior.scale_variables:
        name = _LOG_NOISE if variable.name == NOISE_WEIGHTS else variable.name
        name = name.replace("_", " ") if name.isidentifier() else name
        yield from [f"{name}: {at}" for labels in variable.coords for at in labels] or [name]


@np.errstate(all="ignore")
def _above_zero(posterior: Posterior) -> Array:
    """Give the probability that each weight, and then each scalar of θ, is positive."""
    nodes, gaussians = posterior.scales, posterior.at_nodes
    at_nodes = np.nan_to_num(special.ndtr(gaussians.means / np.sqrt(gaussians.variances)))
    scalars = [
        1 - nodes.cdf(each.name, [0.0])[0] if each.lower < 0 else np.nan
        for each in nodes.scalars
        if not each.is_value
    ]
    return np.clip(np.append(nodes.weights @ at_nodes, scalars), 0, 1)


def _heights(solution: Solution, columns: list[int]) -> Array:
    """Draw the sd, over the fitted rows, of the curve that these columns make."""
    posterior, rows, rng = solution.posterior, solution.summary, np.random.default_rng(0)
    weights = posterior.scales.weights
    gaussians = posterior.at_nodes.take(rng.choice(len(weights), _DRAWS, p=weights))
    draws = gaussians.colour(rng.standard_normal((_DRAWS, gaussians.normals)))
    lengths = np.linalg.norm(draws[:, columns] @ rows.centred[:, columns].T, axis=1)
    return lengths / (np.sqrt(rows.total_weight) or np.nan)


def _described(draws: Array, tail: float) -> tuple[float, ...]:
    sd = np.std(draws - draws[0])  # It is exactly 0 for a constant.
    return draws.mean(), sd, *np.quantile(draws, [tail, 0.5, 1 - tail]), np.nan
