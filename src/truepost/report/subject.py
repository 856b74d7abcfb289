"""What a report or a plot is about, and which of its rows and responses are drawn."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from truepost.analytic.solution import Solution
from truepost.arrays import Array, spread_out
from truepost.features.links import LOG
from truepost.posterior import LinearPrediction
from truepost.spec import Rows

if TYPE_CHECKING:
    from truepost.regression import Fit
    from truepost.regression.judgement import Judgement

# More points than this would hide each other, and the bands under them.
MOST_POINTS = 1000
# Tables cover every output, but figures only so many.
_MOST_DRAWN_OUTPUTS = 4


@dataclass(frozen=True, eq=False)
class Output:
    """One response, and its place among the fit's."""

    name: str
    index: int
    solution: Solution


class Subject:
    """A fit as its figures see it, with the data that any `trace` replicates as its `predictive`.

    `table` and `rows` are None where it has no rows or kept none, and are a random sample of a
    table that was too long to hold. `drawn` holds the positions of the rows that figures show.
    """

    def __init__(self, fit: Fit, trace: Any = None) -> None:
        self.fit, self.state, self.model = fit, fit.state, fit.model
        self.row_count = fit.state.summary.rows
        self.table, self.rows = (fit.table, fit.rows) if self.row_count else (None, None)
        self.outputs = [Output(y, each.output, each) for y, each in fit.by_response.items()]
        self.drawn_outputs = self.outputs[:_MOST_DRAWN_OUTPUTS]
        self.predictive = None
        # A count's PIT is partly random, so it has no sampled check.
        if trace is not None and self.rows and fit.model.family.has_scale:
            self.predictive = fit.replicated(trace)
        self.drawn = spread_out(len(self.rows or ()), MOST_POINTS)
        if self.predictive is not None:
            self.drawn = np.asarray(self.predictive["observed_data/row"])

    @property
    def kernel_weights(self) -> dict[str, str]:
        """A short name for each weight of a gp term, by its far longer label in the check."""
        names = {}
        for output in self.outputs:
            labels = np.array(output.solution.posterior.labels)[self.model.is_latent]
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

    @cached_property
    def drawn_rows(self) -> Rows:
        assert self.rows is not None
        return self.rows[self.drawn]

    @cached_property
    def drawn_predictions(self) -> tuple[LinearPrediction, ...]:
        """Each output's predictions at the drawn rows."""
        return tuple(output.solution.predict(self.drawn_rows) for output in self.outputs)

    def judgement(self, output: Output) -> Judgement:
        """Give an output's judgement of fit, which needs the rows."""
        assert self.fit.adequacy is not None
        return self.fit.adequacy[output.name]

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
