"""The predictions that the check tests beside the weights: at the mean row and at extreme ones."""

from dataclasses import replace

import pandas as pd

from truepost.analytic.solution import Solution
from truepost.posterior import Posterior
from truepost.spec import Rows
from truepost.tables.frames import row_name

_CANDIDATES = 1000


def with_probes(solution: Solution, table: pd.DataFrame | None, rows: Rows | None) -> Posterior:
    """Add those predictions to a solution's posterior. Without rows, only the mean row is known."""
    if solution.posterior.values_are_sampled:  # Its check is of θ, and takes no probes.
        return solution.posterior
    mean_row = solution.summary.means[: len(solution.model.features.names)]
    probes, added = {"prediction at the mean row": mean_row}, {}
    if rows is not None and table is not None and len(rows):
        step = -(-len(rows) // _CANDIDATES)
        at = solution.predict(replace(rows[::step], groups=()))
        for i in (at.mean.argmin(), at.mean.argmax(), at.epistemic_variance.argmax()):
            name = f"prediction at {row_name(table, int(i) * step)}"
            probes[name], added[name] = at.matrix[i], float(at.unexpressed_variance[i])
    probes = {name: row for name, row in probes.items() if row.any()}
    return replace(solution.posterior, probes=probes, probe_variances=added)
