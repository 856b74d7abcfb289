"""A prediction along one predictor, while the others stay at a typical row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy import sparse

from truepost.analytic.state import State
from truepost.arrays import Array
from truepost.features.links import LOGIT
from truepost.posterior import LinearPrediction
from truepost.report import style
from truepost.report.axis import MOST_NAMED_LEVELS, XAxis
from truepost.report.subject import Output, Subject
from truepost.spec import Rows

_POINTS, _RANKING_POINTS, _REACH = 161, 9, 0.25
# Beyond the data a polynomial's band is soon off any scale that shows the data.
_MOST_MARGIN = 0.4


@dataclass(frozen=True, eq=False)
class Curve:
    """One output along the predictor `name`, which is empty if the model has none.

    It goes past each end of the data by the share `reach` of their range. A curve for one level of
    another column has only that level's `own` rows, given as a mask. Either that column is `held`
    at the level, or `group` gives the position of a grouping and of the level in it.
    """

    subject: Subject
    output: Output
    name: str
    reach: float = _REACH
    own: np.ndarray | None = None
    held: Mapping[str, Any] = field(default_factory=dict)
    group: tuple[int, int] | None = None

    @cached_property
    def levels(self) -> tuple[Any, ...]:
        """The predictor's levels. A number has none."""
        return self.subject.state.levels.get(self.name, ()) if self.name else ("all",)

    @cached_property
    def span(self) -> tuple[float, float]:
        """A number's range among the curve's own rows or, if they have no range, among all."""
        x = np.empty(0) if self.own is None else self._column[self.own].astype(float)
        return (x.min(), x.max()) if len(x) and np.ptp(x) else self.subject.span(self.name)

    def grid(self, points: int, reach: float) -> np.ndarray:
        """Give all the levels, or about so many evenly spaced numbers."""
        if self.levels:
            return np.array(self.levels, dtype=object)
        low, high = self.span
        margin = reach * (high - low or abs(high) or 1) if self.subject.row_count else 0
        return np.union1d(np.linspace(low - margin, high + margin, points), [low, high])

    @cached_property
    def _defined(self) -> tuple[np.ndarray, Rows]:
        x = self.grid(_POINTS, self.reach)
        path = _rows_along(self.subject, {self.name: x}, self.held)
        defined = ~np.isnan(path.design[:, 0])
        return x[defined], path[defined]

    @property
    def x(self) -> np.ndarray:
        """The predictor's values along the curve, but for those where the formula is undefined."""
        return self._defined[0]

    @property
    def path(self) -> Rows:
        """A row of typical weight for each value in `x`."""
        return self._defined[1]

    @property
    def inside(self) -> np.ndarray:
        """Whether each value in `x` lies within the data. If none does, all count."""
        if self.levels:
            return np.ones(len(self.x), dtype=bool)
        within = (self.span[0] <= self.x) & (self.x <= self.span[1])
        return within | ~within.any()

    @cached_property
    def prediction(self) -> LinearPrediction:
        """The prediction along the path. For a group it is that of the mean alone."""
        solution = self.output.solution
        return (
            solution.expected(self._eta(self.path)) if self.group else solution.predict(self.path)
        )

    def moved(self) -> tuple[np.ndarray, Rows]:
        """Give the drawn rows' values of the predictor, and those rows moved onto the path."""
        x = self._column[self.subject.drawn]
        return x, _rows_along(self.subject, {self.name: x}, self.held)

    def points(self) -> tuple[np.ndarray, Array]:
        """Give the x and y of the curve's own drawn rows, each moved there with its residual.

        A count has no residual that could be moved, so it is only given per trial or exposure.
        """
        subject = self.subject
        if subject.rows is None:
            return np.empty(0), np.empty(0)
        (x, moved), rows = self.moved(), subject.drawn_rows
        own = slice(None) if self.own is None else self.own[subject.drawn]
        if subject.model.family.has_scale:
            return x[own], subject.residuals(self.output)[own] + self._eta(moved[own]).location
        y = subject.model.family.link.per_unit(rows.y[:, 0], rows.weights, rows.offsets)
        return x[own], y[own]

    def x_axis(self, axes: Axes) -> XAxis:
        """Put the predictor on the axes. Levels too many to name are sorted by their prediction."""
        if not self.levels:
            axes.set_xlim(self.x.min(), self.x.max())
            return XAxis.of_numbers(axes, self.name, self.x, self.name in self.subject.state.dates)
        many = len(self.x) > MOST_NAMED_LEVELS
        levels = self.x[np.argsort(self.prediction.location)] if many else self.x
        return XAxis.of_levels(axes, self.name, list(levels))

    def shade(self, axes: Axes, label: str = "beyond the data") -> None:
        """Shade the axes where the curve has no data under it."""
        if not self.levels:
            style.shade_beyond(axes, *self.span, label)

    def draw(self, axes: Axes, probability: float = 0.9) -> None:
        """Draw the mean, the bands and the points."""
        along, (x, y) = self.x_axis(axes), self.points()
        bounds = along.prediction(self.x, self.prediction, probability, self.subject.shows_noise)
        if len(y):
            along.points(x, y)
        self.shade(axes)
        self.set_y_axis(axes, [*bounds[:, self.inside], y])

    def set_y_axis(self, axes: Axes, seen: Sequence[Array]) -> None:
        """Say what the height is, and keep the axis from going far past what must be `seen`."""
        state, name = self.subject.state, self.output.name
        if state.model.family.link is LOGIT:
            event = 1 if state.features.event is None else state.features.event
            name = f"{name} per trial" if state.weighted else f"P({name} = {event})"
        axes.set_ylabel(style.literal(name, 26))
        y = np.concatenate(seen)
        y = y[np.isfinite(y)]
        if (margin := _MOST_MARGIN * np.ptp(y)) > 0:
            axes.set_ylim(*np.clip(axes.get_ylim(), y.min() - margin, y.max() + margin))

    @property
    def _column(self) -> np.ndarray:
        table = self.subject.table
        if table is None:
            return np.empty(0)
        return table[self.name].to_numpy() if self.name else np.full(len(table), "all")

    def _eta(self, rows: Rows) -> LinearPrediction:
        """Give the posterior of the terms' sum at these rows, with the effects of any `group`."""
        solution, matrix = self.output.solution, rows.design
        if self.group:
            (f, level), names = self.group, solution.model.features.names
            grouping = solution.model.groupings[f].grouping
            slopes = [names.index(slope) for slope in grouping.effects[grouping.has_intercept :]]
            ones = np.ones((len(rows), int(grouping.has_intercept)))
            effects = solution.effects(f, np.array([level])).matrix
            ordinary = sparse.csr_array(matrix) @ sparse.eye_array(len(names), effects.shape[1])
            matrix = ordinary + sparse.csr_array(np.hstack([ones, matrix[:, slopes]])) @ effects
        return solution.combinations(matrix, solution.model.unexpressed(rows.design))


def strongest(
    subject: Subject, output: Output, names: Sequence[str], most: int, reach: float = _REACH
) -> list[Curve]:
    """Give a curve along each of these predictors, or along the `most` that move it furthest."""
    curves = [Curve(subject, output, name, reach) for name in names or [""]]
    if len(curves) > most:
        grids = {curve.name: curve.grid(_RANKING_POINTS, 0) for curve in curves}
        means = pd.Series(_rows_along(subject, grids, {}).design @ output.solution.posterior.mean)
        along = means.groupby([name for name, grid in grids.items() for _ in grid], sort=False)
        chosen = (along.max() - along.min()).nlargest(most).index
        curves = [curve for curve in curves if curve.name in chosen]
    return [curve for curve in curves if len(curve.x)]


def _rows_along(subject: Subject, paths: Mapping[str, Any], held: Mapping[str, Any]) -> Rows:
    """Make rows that follow one predictor's path after another's, and are typical elsewhere."""
    state, count, start = subject.state, sum(map(len, paths.values())), 0
    typical, levels = {**subject.typical, **held}, state.levels
    columns = {
        name: np.full(count, value, dtype=object if name in levels else float)
        for name, value in typical.items()
    }
    for name, values in paths.items():
        if name:  # A model without predictors has no column to set.
            columns[name][start : start + len(values)] = values
        start += len(values)
    designs = _designs(state, pd.DataFrame(columns, index=range(count)).infer_objects())
    design, noise_design = np.hsplit(designs, [len(state.features.names)])
    weights = np.full(count, subject.typical_weight)
    return Rows.to_predict(design, weights, noise_design if state.noise else None)


def _designs(state: State, frame: pd.DataFrame) -> Array:
    """Give [Φ | Ψ], with NaN in the rows where a formula is undefined, as log(x) is below zero."""
    try:
        noise = [state.noise.design(frame)] if state.noise else []
        return np.hstack([state.features.design(frame), *noise])
    except ValueError:
        if len(frame) == 1:
            return np.full((1, sum(len(each.names) for each in state.all_features)), np.nan)
        half = len(frame) // 2
        return np.vstack([_designs(state, frame[:half]), _designs(state, frame[half:])])
