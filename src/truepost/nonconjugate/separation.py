"""Separation: rows whose outcomes some columns tell perfectly, so that weights can grow freely."""

from collections.abc import Sequence

import numpy as np
from scipy import optimize

from truepost.analytic.solution import Solution
from truepost.arrays import Array, spread_out
from truepost.model import Model
from truepost.spec import Rows
from truepost.wording import listed

# Rows that are not separated show as much in a sample of this many, unless a level is rare.
_FIRST_ROWS = 1000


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


def separation(model: Model, rows: Rows) -> str | None:
    """Warn of ordinary weights that only their prior keeps finite."""
    in_smooths = [j for each in model.weight_priors if each.is_curve for j in each.columns]
    if not (found := _separating(model, rows, np.delete(np.arange(len(model.owners)), in_smooths))):
        return None
    return (
        f"Only the prior keeps the weights finite, because {_separated_by(found)}. Their signs can "
        "be trusted, but not their sizes."
    )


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
