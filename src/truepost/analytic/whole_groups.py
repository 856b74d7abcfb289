"""Leave out whole groups of rows: each group's joint density, given all the other rows.

    log p(y of the group | the rest) = log p(y) − log p(y of the rest)

Both evidences are integrals over θ, so this assumes nothing of how a group's rows are related. The
features, and the default priors' units, stay at their values on all the rows. The convention for
a flat prior's density cancels.
"""

from dataclasses import replace

import numpy as np

from truepost.analytic.solution import Solution
from truepost.arrays import Array
from truepost.integrate import IntegrationError
from truepost.integrate.effort import FEWEST_POINTS
from truepost.spec import Rows
from truepost.summaries.summary import Summary

MOST_GROUPS = 500
# The refits of one response may take about this many nanoseconds.
_MOST_WORK = 3e11


def require_affordable(solution: Solution, groups: int) -> None:
    """Refuse to leave out so many groups if their refits would take more than a few minutes."""
    if solution.log_marginal is None:  # It rests on draws, and will not be refitted.
        return
    points = min(30 ** len(solution.conditional.chart.scalars), 2 * FEWEST_POINTS)
    summing = solution.summary.rows * (100 + len(solution.summary.origin) ** 2)
    if groups * (points * solution.conditional.work + summing) > _MOST_WORK:
        raise ValueError(
            f"Refitting without each of {groups:,} groups would take more than the limit of about "
            "five minutes: put them into fewer folds, and leave out the column of folds."
        )


def leave_groups_out(solution: Solution, rows: Rows, codes: np.ndarray) -> Array:
    """Give the log density of each group, where `codes` numbers the solution's own `rows` from 0.

    It is NaN where the other rows leave the posterior improper, or it cannot be integrated.
    """
    if solution.log_marginal is None:
        return np.full(codes.max() + 1, np.nan)
    rests = [_log_marginal(solution, rows[codes != code]) for code in range(codes.max() + 1)]
    return solution.log_marginal - np.array(rests)


def _log_marginal(solution: Solution, rows: Rows) -> float:
    try:
        rest = replace(solution.on(Summary.of(rows)), units=replace(solution.units, rows=rows))
        return np.nan if rest.noise_is_rounding else rest.rough_log_marginal()
    except (IntegrationError, ValueError):
        return np.nan
