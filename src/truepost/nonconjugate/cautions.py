"""How a sampled solution is criticised: for separation, for its priors, and by leaving rows out."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import optimize

from truepost.analytic.cautions import (
    MOST_DRAWN_EFFECTS,
    conflicts,
    of_its_solver,
    why_not_to_sample,
)
from truepost.analytic.loo import LeaveOneOut, LeftOut, leave_one_out
from truepost.analytic.scales import Scales
from truepost.analytic.solution import NO_ROWS, Solution
from truepost.analytic.whole_groups import rough_log_evidence
from truepost.arrays import Array, spread_out
from truepost.model import Model
from truepost.model.smooth import Smooth
from truepost.nonconjugate.solution import SampledSolution
from truepost.posterior.cubature import Rule
from truepost.posterior.gaussians import Gaussians
from truepost.spec import Rows
from truepost.wording import listed

# Rows that are not separated show as much in a sample of this many, unless a level is rare.
_FIRST_ROWS = 1000
# One of very many rows hardly moves the posterior, so some of the nodes will do to leave it out.
_MOST_TERMS, _FEWEST_NODES = 40_000_000, 400
# A prior this many times as wide says next to nothing, and still keeps separated weights finite.
_VAGUE = 1e8


def require_posterior(solution: Solution, rows: Rows) -> None:
    """Refuse rows that let a scale sink, or weights with a flat prior grow, without end."""
    model = solution.model
    if not len(rows):
        raise ValueError(f"A {model.family.name} fit needs some rows, and the table has none.")
    if solution.noise_is_rounding:
        raise ValueError("The terms fit the rows perfectly, which leaves no scale: give noise_sd.")
    if not (found := _separating(model, rows, np.flatnonzero(model.is_flat))):
        return
    if found == ["Intercept"]:
        raise ValueError(
            f"{model.features.responses[0]} is at its limit in every row, so nothing bounds the "
            'intercept: give it a prior, as in priors={"Intercept": (0, 2.5)}.'
        )
    raise ValueError(
        f"Under a flat prior there is no posterior, because {_separated_by(found)}: use the "
        "default prior, or give a mean and an sd."
    )


@of_its_solver.register
def _cautions(solution: SampledSolution) -> list[str | None]:
    return [*conflicts(solution, _with_and_without, _VAGUE), _separation(solution)]


def _with_and_without(solution: SampledSolution, scales: Scales) -> list[Gaussians]:
    both = solution, replace(solution, scales=scales)
    return [each.conditional.near_its_peak() for each in both]


def _separation(solution: SampledSolution) -> str | None:
    model, rows = solution.model, solution.units.rows
    assert rows is not None
    in_smooths = [
        j for prior in model.weight_priors if isinstance(prior, Smooth) for j in prior.columns
    ]
    if not (found := _separating(model, rows, np.delete(np.arange(len(model.owners)), in_smooths))):
        return None
    return (
        f"Only the prior keeps the weights finite, because {_separated_by(found)}. Their signs can "
        "be trusted, but not their sizes."
    )


@rough_log_evidence.register
def _rough_log_evidence(solution: SampledSolution) -> float:
    assert solution.units.rows is not None
    require_posterior(solution, solution.units.rows)
    assert solution.integral.log_integral is not None
    return solution.integral.log_integral


@why_not_to_sample.register
def _why_not_to_sample(solution: SampledSolution) -> str | None:
    if solution.units.rows is None:
        return NO_ROWS
    if (count := sum(len(each.labels) for each in solution.variables[1:])) > MOST_DRAWN_EFFECTS:
        return f"A trace can take at most {MOST_DRAWN_EFFECTS:,} effects, and this has {count:,}."
    return None


@leave_one_out.register
def _leave_one_out(solution: SampledSolution, rows: Rows, sides: str = "both") -> LeaveOneOut:
    """Dividing the nodes' weights by a row's likelihood takes that row out.

    A count's PIT value is drawn evenly from its step of the CDF, so that it is uniform under the
    model (Dunn and Smyth, 1996). What leaving a row out costs its density stands for its leverage.
    """
    prediction, family, y = solution.predict(rows), solution.model.family, rows.y[:, 0]
    within = np.random.default_rng(solution.seed).random(len(y)) * (not family.has_scale)

    @np.errstate(all="ignore")
    def left_out(rule: Rule, some: np.ndarray) -> Array:
        eta = prediction.at_nodes(rule.nodes, some)[0] + rows.offsets[some]
        given = prediction.given(rule.nodes, some)
        terms = family.log_density(y[some], eta, given)
        cdf = family.cdf(y[some], eta, given) - within[some] * (densities := np.exp(terms))
        found = LeftOut(rule.weights, terms, terms, cdf, np.ones(eta.shape), np.isfinite(terms))
        found = found.smoothed()
        found[2] = np.clip(np.log(rule.weights @ densities) - found[0], 0, 1)
        return found

    weights = solution.posterior.scales.weights
    nodes = spread_out(len(weights), max(_MOST_TERMS // len(rows), _FEWEST_NODES))
    every = Rule(nodes, weights[nodes] / weights[nodes].sum())
    log_densities, pit, leverages, pareto_k = every.apply(left_out, np.arange(len(rows)))
    return LeaveOneOut(log_densities, pit, leverages, True, pareto_k)


def _separated_by(names: Sequence[str]) -> str:
    names = [name for name in names if name != "Intercept"] or names
    return f"some rows' outcomes are told perfectly by {listed(names)} (separation)"


def _separating(model: Model, rows: Rows, columns: np.ndarray) -> list[str]:
    """Name columns whose weights can grow without end, and leave no row less likely."""
    signs = model.family.link.extremes(rows.y[:, 0], rows.weights)
    if not (signs.any() and len(columns)):
        return []
    design = rows.design[:, columns]
    if model.features.has_intercept and columns[0] == 0:
        design[:, 1:] -= design[:, 1:].mean(axis=0)
    design /= np.where((sizes := np.abs(design).max(axis=0)) > 0, sizes, 1)
    some = spread_out(len(rows), _FIRST_ROWS)
    will_do = len(some) < len(rows) and np.linalg.matrix_rank(design[some]) == len(columns)
    if will_do and not _direction(design[some], signs[some]).any():
        return []
    distinct = np.unique(np.column_stack([design, signs]), axis=0)
    found = _direction(distinct[:, :-1], distinct[:, -1])
    return [model.features.names[j] for j in columns[found]]


def _direction(design: Array, signs: Array) -> np.ndarray:
    """Say which columns the shortest such direction moves, by a linear program (Konis, 2007)."""
    moves = np.hstack([design, -design]) * np.where(signs, signs, 1)[:, None]
    free = signs != 0
    found = optimize.linprog(
        np.ones(moves.shape[1]),
        A_ub=-np.vstack([moves[free], moves[free].sum(axis=0)]),
        b_ub=np.append(np.zeros(free.sum()), -max(free.sum(), 1)),
        A_eq=moves[~free],
        b_eq=np.zeros((~free).sum()),
    )
    if not found.success:
        return np.zeros(design.shape[1], dtype=bool)
    return found.x.reshape(2, -1).sum(axis=0) > 1e-6 * found.x.max()
