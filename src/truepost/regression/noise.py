"""Which noise formulas can be fitted, and which kind of `Nodes` integrates one."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from truepost.analytic.cautions import why_not_to_sample
from truepost.analytic.constant_noise import solve
from truepost.analytic.noise_formula import NoiseFormula
from truepost.analytic.solution import scale_variables
from truepost.analytic.state import State
from truepost.analytic.varying_noise import Components
from truepost.arrays import Array
from truepost.integrate import IntegrationError
from truepost.mcmc.run import Run
from truepost.spec import Rows
from truepost.tables.frames import row_name

if TYPE_CHECKING:
    import xarray as xr

# Every value of θ reads every row. The columns are those of both formulas.
MOST_COLUMNS, MOST_CELLS = 200, 1_000_000
# Beyond this ratio of noise sds, the precision of the weights has too few digits left for NUTS.
_WIDEST_RATIO = 1e6


def require_size(rows: int, columns: int) -> None:
    if columns > MOST_COLUMNS or rows * columns > MOST_CELLS:
        raise ValueError(
            f"Varying noise takes at most {MOST_COLUMNS} columns in its two formulas and "
            f"{MOST_CELLS:,} rows × columns, and this has {rows:,} rows and at least {columns} "
            "columns: use fewer columns, or a sample of the rows."
        )


def condition_on_noise(state: State, rows: Rows, table: pd.DataFrame) -> NoiseFormula:
    spec = state.spec
    if state.summary.rows < 2 or not np.ptp(rows.response):
        raise ValueError(f"{spec.responses[0]} does not vary, so it has no noise to model.")
    formula = NoiseFormula(spec, rows, solve(state.summary, spec.with_constant_noise())[0])
    groups, varies = np.array(spec.noise_groups), np.ptp(formula.noise_design, axis=0) > 0
    for j, name in enumerate(spec.noise_features[1:], start=1):
        if not (varies[groups == groups[j]].any() and formula.ranges[j]):
            raise ValueError(f"In the noise formula: {name} is the same in every row; remove it.")
    if formula.constant.noise_is_rounding:
        raise ValueError("The mean fits the data perfectly, so there is no noise to model.")
    if reason := why_not_to_sample(formula.constant):
        raise ValueError(reason)
    require_even_enough(formula.noise_design @ formula.peaks[0, : len(groups)], table)
    return formula


def require_even_enough(log_sds: Array, table: pd.DataFrame) -> None:
    if np.ptp(log_sds) > np.log(_WIDEST_RATIO):
        raise ValueError(
            f"The noise at {row_name(table, int(log_sds.argmin()))} is under a millionth of the "
            "largest, as where the mean fits some rows perfectly: leave those out, give row "
            "weights, or use a simpler noise formula."
        )


def integrate_noise(
    formula: NoiseFormula, predictors: pd.DataFrame, trace: xr.DataTree | None, run: Run, seed: int
) -> tuple[Components, xr.DataTree | None, tuple[str, ...]]:
    """The posterior's components, the draws that they rest on if any, and any warning."""
    remarks = ()
    if trace is None:
        try:
            return Components.by_importance(formula, seed), None, ()
        except IntegrationError as reason:
            remarks = (
                f"The noise is known only by NUTS's draws: importance sampling cannot do, since "
                f"{reason}.",
            )
        from truepost.regression import sampling

        trace = sampling.sample([formula], formula.rows, predictors, run)
    from truepost.verdict.draws import Draws

    draws = Draws.of(trace)
    theta = np.dstack([draws.values(variable) for variable in scale_variables(formula.spec)])
    return Components.at_draws(formula, np.concatenate(theta)), trace, remarks
