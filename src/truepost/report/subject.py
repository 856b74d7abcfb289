"""What a report is about, as plain values."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from truepost.analytic.loo import LeaveOneOut
from truepost.analytic.state import State
from truepost.arrays import Array, spread_out
from truepost.posterior import LinearPrediction, Posterior, Posteriors
from truepost.spec import Rows, Spec
from truepost.verdict.adequacy import Adequacy

# More points than this would hide each other, and the bands under them.
MOST_POINTS = 1000
# Tables cover every output, but figures only so many.
MOST_DRAWN_OUTPUTS = 4


@dataclass(frozen=True, eq=False)
class Output:
    """One response. The last two need the rows."""

    name: str
    index: int
    posterior: Posterior
    predict: Callable[[Rows], LinearPrediction]
    adequacy: Adequacy | None
    loo: LeaveOneOut | None


@dataclass(frozen=True, eq=False)
class Model:
    """A fitted regression.

    `table` and `rows` are None where it has no rows or kept none, and are a random sample of a
    table that was too long to hold.
    """

    state: State
    outputs: tuple[Output, ...]
    table: pd.DataFrame | None
    rows: Rows | None
    warnings: tuple[str, ...]
    why_not_to_sample: str | None

    @property
    def spec(self) -> Spec:
        return self.state.spec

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
    def drawn_outputs(self) -> tuple[Output, ...]:
        return self.outputs[:MOST_DRAWN_OUTPUTS]

    @property
    def drawn_rows(self) -> np.ndarray:
        """Positions among `rows`."""
        return spread_out(0 if self.rows is None else len(self.rows), MOST_POINTS)

    @cached_property
    def drawn_predictions(self) -> tuple[LinearPrediction, ...]:
        """At the drawn rows, for each drawn output."""
        assert self.rows is not None
        return tuple(output.predict(self.rows[self.drawn_rows]) for output in self.drawn_outputs)

    @cached_property
    def residuals(self) -> list[Array]:
        """Of the same."""
        assert self.rows is not None
        y = self.rows.response[self.drawn_rows]
        return [y[:, k] - each.mean for k, each in enumerate(self.drawn_predictions)]

    @property
    def omissions(self) -> tuple[str, ...]:
        """What a figure of the rows leaves out."""
        notes = []
        if self.rows is not None and (drawn := len(self.drawn_rows)) < self.row_count:
            notes.append(f"Points are {some_rows(drawn, self.row_count)}.")
        if len(self.outputs) > MOST_DRAWN_OUTPUTS:
            notes.append(
                f"The first {MOST_DRAWN_OUTPUTS} of {len(self.outputs)} outputs are drawn."
            )
        return tuple(notes)

    def about(self, output: Output, text: str) -> str:
        """The text, with the output's name where there are several."""
        return f"{output.name}: {text}" if len(self.outputs) > 1 else text


def fitted_name(state: State) -> str:
    """Of Φw. A small group's effects follow its own residuals, and would bend any test along it."""
    return "a typical group’s fitted value" if state.groups else "the fitted value"


def some_rows(used: int, count: int) -> str:
    return f"a random {used:,} of the {count:,} rows" if used < count else "the rows"
