"""What a report is about, as plain values."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from truepost.analytic.loo import LeaveOneOut
from truepost.analytic.solution import Solution
from truepost.analytic.state import State
from truepost.arrays import Array, spread_out
from truepost.features.links import LOG, LOGIT
from truepost.model import Model
from truepost.posterior import LinearPrediction, Posterior, Posteriors
from truepost.spec import Rows
from truepost.verdict.adequacy import Adequacy

if TYPE_CHECKING:
    import xarray as xr

# More points than this would hide each other, and the bands under them.
MOST_POINTS = 1000
# Tables cover every output, but figures only so many.
MOST_DRAWN_OUTPUTS = 4


@dataclass(frozen=True, eq=False)
class Output:
    """One response's results. Without the rows, `adequacy` and `loo` are None."""

    name: str
    index: int
    posterior: Posterior
    solution: Solution
    adequacy: Adequacy | None
    loo: LeaveOneOut | None

    @property
    def judged_pit(self) -> Array:
        """The leave-one-out PIT values: of the whitened rows, where the noise is correlated."""
        assert self.adequacy is not None
        assert self.adequacy.pit is not None
        return self.adequacy.pit


@dataclass(frozen=True, eq=False)
class Subject:
    """A fitted regression.

    `table` and `rows` are None where it has no rows or kept none, and are a random sample of a
    table that was too long to hold. `replicated` gives a trace's predictive groups, if it can.
    """

    state: State
    outputs: tuple[Output, ...]
    table: pd.DataFrame | None
    rows: Rows | None
    warnings: tuple[str, ...]
    why_not_to_sample: str | None
    replicated: Callable[[xr.DataTree], xr.DataTree | None]

    @property
    def model(self) -> Model:
        return self.outputs[0].solution.model

    @property
    def row_count(self) -> int:
        return self.state.summary.rows

    @property
    def posterior(self) -> Posterior | Posteriors:
        each = {output.name: output.posterior for output in self.outputs}
        return Posteriors(each) if len(each) > 1 else self.outputs[0].posterior

    @property
    def is_exact(self) -> bool:
        return self.outputs[0].posterior.is_exact

    @property
    def typical_weight(self) -> float:
        """The rows' median weight. Without the rows it is their mean weight, and 1 with no data."""
        if not self.model.family.has_scale:  # Figures are for one trial.
            return 1.0
        if self.rows is None:
            return self.state.summary.total_weight / self.row_count if self.row_count else 1.0
        return float(np.median(self.rows.weights))

    @property
    def drawn_outputs(self) -> tuple[Output, ...]:
        return self.outputs[:MOST_DRAWN_OUTPUTS]

    @property
    def drawn_rows(self) -> np.ndarray:
        """The positions among `rows` of those that figures show as points."""
        return spread_out(0 if self.rows is None else len(self.rows), MOST_POINTS)

    @cached_property
    def drawn_predictions(self) -> tuple[LinearPrediction, ...]:
        """Each output's predictions at the drawn rows."""
        assert self.rows is not None
        rows = self.rows[self.drawn_rows]
        return tuple(output.solution.predict(rows) for output in self.outputs)

    def residuals(self, output: Output) -> Array:
        """The drawn rows' responses, less their predictions."""
        assert self.rows is not None
        y = self.rows.y[self.drawn_rows, output.index]
        return y - self.drawn_predictions[output.index].location

    def points(self, output: Output, means: Array, some: Any = slice(None)) -> Array:
        """Move `some` of the drawn rows to these means, each with its residual.

        A count has no residual that could be moved, so it is only given per trial or exposure.
        """
        assert self.rows is not None
        if self.model.family.has_scale:
            return self.residuals(output)[some] + means
        rows = self.rows[self.drawn_rows][some]
        return self.model.family.link.per_unit(rows.y[:, 0], rows.weights, rows.offsets)

    @property
    def shows_noise(self) -> bool:
        """Whether a band of new observations can be set beside those points."""
        family = self.model.family
        return family.has_scale or (family.link is LOG and not self.state.features.formula.offsets)

    @property
    def omitted_outputs(self) -> tuple[str, ...]:
        """A note on the outputs that figures leave out, if there are any."""
        note = f"The first {MOST_DRAWN_OUTPUTS} of {len(self.outputs)} outputs are drawn."
        return (note,) * (len(self.outputs) > MOST_DRAWN_OUTPUTS)

    @property
    def omissions(self) -> tuple[str, ...]:
        """Notes on the rows and the outputs that a figure of the rows leaves out."""
        drawn = len(self.drawn_rows)
        note = f"Points are {some_rows(drawn, self.row_count)}."
        return (note,) * (0 < drawn < self.row_count) + self.omitted_outputs

    def axis_name(self, output: Output) -> str:
        """What a curve's height is: the response, or the probability of its event."""
        if self.model.family.link is not LOGIT:
            return output.name
        if self.state.weighted:
            return f"{output.name} per trial"
        event = self.state.features.event
        return f"P({output.name} = {1 if event is None else event})"

    def about(self, output: Output, text: str) -> str:
        """The text, with the output's name where there are several."""
        return f"{output.name}: {text}" if len(self.outputs) > 1 else text


def fitted_name(state: State) -> str:
    """What Φw is called. It leaves out the groups' effects, which follow their own residuals."""
    family, whose = state.model.family, "a typical group’s" if state.model.groupings else "the"
    return f"{whose} fitted {'value' if family.has_scale else f'log {family.link.exponential}'}"


def some_rows(used: int, count: int) -> str:
    return f"a random {used:,} of the {count:,} rows" if used < count else "the rows"
