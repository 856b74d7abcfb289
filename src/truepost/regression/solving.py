"""From a state to its solutions: by an integral where one can be trusted, and else at draws."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import starmap
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from truepost.analytic.gaussian import GaussianSolution
from truepost.analytic.refinement import anchored, refine
from truepost.analytic.solution import Solution
from truepost.analytic.state import State
from truepost.integrate import EndlessTail, IntegrationError
from truepost.mcmc.run import Run
from truepost.nonconjugate import SampledSolution
from truepost.spec import Rows, SumOverRows
from truepost.tables.frames import row_name
from truepost.threads import blas_threads_for, one_blas_thread

if TYPE_CHECKING:
    import xarray as xr


@one_blas_thread()
def solved(
    state: State,
    table: pd.DataFrame | None,
    rows: Rows | None,
    again: SumOverRows | None,
    run: Run,
    trace: xr.DataTree | None,
) -> tuple[State, tuple[Solution, ...], xr.DataTree | None, tuple[str, ...]]:
    """Solve for each response: by an integral over θ, or else at NUTS's draws or a given `trace`.

    It gives the state, the solutions, any draws that they rest on, and any warning. `again` reads
    the rows once more, to win back digits that the summary lost. The state keeps those digits.
    """
    model, remarks = state.model, ()
    solver = GaussianSolution if model.family.is_conjugate else SampledSolution
    with blas_threads_for(len(model.owners)):
        solutions: Any = solver.of_each_output(model, state.summary, rows)
    solutions = tuple(_restored(each, state) for each in solutions)
    if again:
        state = replace(state, refined=refine(solutions, again))
    if state.refined:
        solutions = tuple(starmap(anchored, zip(solutions, state.refined, strict=True)))
    if table is not None:
        for each in solutions:
            each.require_posterior(partial(row_name, table))
    try:
        if trace is None:
            for each in solutions:
                _ = each.posterior  # Asking for it runs the integral over θ, which may fail.
    except IntegrationError as reason:
        if isinstance(reason, EndlessTail) or any(each.why_not_to_sample() for each in solutions):
            raise ValueError(
                f"The learned scales could not be integrated, since {reason}. Use a simpler model, "
                "or hold some of them, as group_sds and noise_sd do."
            ) from None
        from truepost.regression.sampling import sample

        predictors = None if table is None else state.numbers_in(table)
        trace = sample(solutions, rows, predictors, run, is_integrated=False)
        what = "The scales" if model.family.is_conjugate else "The weights and the scales"
        remarks = (f"{what} are known only by NUTS's draws: no integral will do, since {reason}.",)
    if trace is not None:
        solutions = tuple(_at_draws(each, trace) for each in solutions)
    return state, solutions, trace, remarks


def _restored(solution: Solution, state: State) -> Solution:
    """Give a solution its seed, and whatever a saved fit holds for it."""
    k = solution.output
    kept, stand_in = state.kept and state.kept[k], state.stand_ins and state.stand_ins[k]
    return replace(solution, seed=state.seed, kept=kept, stand_in=stand_in)


def _at_draws(solution: Solution, trace: xr.DataTree) -> Solution:
    from truepost.verdict.draws import Draws

    draws, responses = Draws.of(trace), solution.model.features.responses
    if responses[1:]:
        draws = draws.of_output(responses[solution.output], responses, solution.rests_on)
    each = [np.concatenate(draws.values(variable)) for variable in solution.rests_on]
    found = replace(solution, draws=np.hstack(each) if each else None)
    try:
        _ = found.posterior
    except IntegrationError as reason:
        raise ValueError(f"The fit cannot rest on this trace, since {reason}.") from None
    return found
