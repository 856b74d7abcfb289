"""What a report or a plot is about, and which of its rows and responses are drawn."""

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
from truepost.features.links import LOG
from truepost.model import Model
from truepost.posterior import LinearPrediction, Posterior, Posteriors
from truepost.spec import Rows
from truepost.verdict.adequacy import Adequacy

if TYPE_CHECKING:
    import xarray as xr

# More points than this would hide each other, and the bands under them.
MOST_POINTS = 1000
# Tables cover every output, but figures only so many.
_MOST_DRAWN_OUTPUTS = 4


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
    table that was too long to hold. `replicated` gives a trace's `predictive` groups, if it can.
    """

    state: State
    outputs: tuple[Output, ...]
    table: pd.DataFrame | None
    rows: Rows | None
    warnings: tuple[str, ...]
    why_not_to_sample: str | None
    replicated: Callable[[xr.DataTree], xr.DataTree | None]
    predictive: xr.DataTree | None = None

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
    def grouping_names(self) -> list[str]:
        return [each.grouping.name for each in self.model.groupings]

    @property
    def kernel_weights(self) -> dict[str, str]:
        """A short name for each weight of a gp term, by its far longer label in the check."""
        names = {}
        for output in self.outputs:
            labels = np.array(output.posterior.labels)[self.model.is_latent]
            for count, label in enumerate(labels.tolist(), start=1):
                names[self.about(output, label)] = self.about(output, f"kernel weight {count}")
        return names

    def span(self, name: str) -> tuple[float, float]:
        """Give a number's range. Without data there is none, and a prior is drawn from −1 to 1."""
        return self.state.spans.get(name, (-1.0, 1.0))

    @cached_property
    def typical(self) -> dict[str, Any]:
        """Each predictor's median or commonest level; without rows, its midpoint or first level."""
        levels, table, typical = self.state.levels, self.table, {}
        for name in self.state.predictors:
            if table is None:
                typical[name] = levels[name][0] if name in levels else sum(self.span(name)) / 2
            elif name in levels:
                typical[name] = table[name].value_counts().idxmax()
            else:  # This is a value that occurs, so that the formula is defined there.
                typical[name] = np.quantile(table[name].to_numpy(float), 0.5, method="lower")
        return typical

    @property
    def typical_rule(self) -> str:
        return "midpoint or first level" if self.table is None else "median or commonest level"

    @cached_property
    def typical_weight(self) -> float:
        """The rows' median weight. Without the rows it is their mean weight, and 1 with no data."""
        if not self.model.family.has_scale:  # Figures are for one trial.
            return 1.0
        if self.rows is None:
            return self.state.summary.total_weight / self.row_count if self.row_count else 1.0
        return float(np.median(self.rows.weights))

    @property
    def drawn_outputs(self) -> tuple[Output, ...]:
        return self.outputs[:_MOST_DRAWN_OUTPUTS]

    @cached_property
    def drawn(self) -> np.ndarray:
        """The positions among `rows` of those that figures show, which are a trace's if any."""
        if self.predictive is not None:
            return np.asarray(self.predictive["observed_data/row"])
        return spread_out(0 if self.rows is None else len(self.rows), MOST_POINTS)

    @cached_property
    def drawn_rows(self) -> Rows:
        assert self.rows is not None
        return self.rows[self.drawn]

    @cached_property
    def drawn_predictions(self) -> tuple[LinearPrediction, ...]:
        """Each output's predictions at the drawn rows."""
        return tuple(output.solution.predict(self.drawn_rows) for output in self.outputs)

    def residuals(self, output: Output) -> Array:
        """Give the drawn rows' responses, less their predictions."""
        return self.drawn_rows.y[:, output.index] - self.drawn_predictions[output.index].location

    @property
    def shows_noise(self) -> bool:
        """Whether a band of new observations can be set beside the rows' points."""
        family = self.model.family
        return family.has_scale or (family.link is LOG and not self.state.features.formula.offsets)

    def about(self, output: Output, text: str) -> str:
        """Put the output's name before a text, where there are several."""
        return f"{output.name}: {text}" if len(self.outputs) > 1 else text


def fitted_name(state: State) -> str:
    """What Φw is called. It leaves out the groups' effects, which follow their own residuals."""
    family, whose = state.model.family, "a typical group’s" if state.model.groupings else "the"
    return f"{whose} fitted {'value' if family.has_scale else f'log {family.link.exponential}'}"


def some_rows(used: int, count: int) -> str:
    """Say which of `count` rows were used."""
    return f"a random {used:,} of the {count:,} rows" if used < count else "the rows"
