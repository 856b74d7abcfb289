"""Leave out whole groups of rows: each group's joint density, given all the other rows.

    log p(y of the group | the rest) = log p(y) − log p(y of the rest)

Both evidences are integrals over θ, so this assumes nothing of how a group's rows are related. The
features, and the default priors' units, stay at their values on all the rows. The convention for
a flat prior's density cancels.
"""

from dataclasses import replace
from functools import singledispatch

import numpy as np

from truepost.analytic.solution import Solution
from truepost.arrays import Array
from truepost.integrate import Effort, IntegrationError, integrate
from truepost.integrate.effort import FEWEST_POINTS
from truepost.spec import Rows
from truepost.summaries.summary import Summary

MOST_GROUPS = 500
# The refits of one response may take about this many nanoseconds.
_MOST_WORK = 3e11
# Only the integral is wanted, so it needs few digits and few nodes.
_TOLERANCE, _NODES = 1e-4, 50


def require_affordable(solution: Solution, groups: int) -> None:
    """Refuse to leave out so many groups if their refits would take more than a few minutes."""
    if solution.integral.log_integral is None:  # It rests on draws, and will not be refitted.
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
    if (log_integral := solution.integral.log_integral) is None:
        return np.full(codes.max() + 1, np.nan)
    rests = [_log_evidence(solution, rows[codes != code]) for code in range(codes.max() + 1)]
    return log_integral + solution.conditional.set_aside - np.array(rests)


def _log_evidence(solution: Solution, rows: Rows) -> float:
    try:
        rest = solution.on(Summary.of(rows))
        if rest.noise_is_rounding:
            return np.nan
        return rough_log_evidence(replace(rest, units=replace(solution.units, rows=rows)))
    except (IntegrationError, ValueError):
        return np.nan


@singledispatch
def rough_log_evidence(solution: Solution) -> float:
    """Integrate for the evidence alone. Another kind of solution registers its own way."""
    conditional = solution.conditional
    effort = replace(Effort.of(conditional), tolerance=_TOLERANCE, nodes=_NODES)
    log_integral = integrate(conditional, solution.seed, effort=effort)[1]
    assert log_integral is not None
    return log_integral + conditional.set_aside
