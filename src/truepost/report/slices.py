"""Paths through the predictors: one varies, and the others stay at a typical row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from truepost.analytic.state import State
from truepost.arrays import Array
from truepost.report.subject import Output, Subject
from truepost.spec import Rows

_POINTS = 161
_RANKING_POINTS = 9
# Without rows there is no range, and a prior is drawn over this one.
DEFAULT_RANGE = (-1.0, 1.0)


@dataclass(frozen=True, eq=False)
class Slice:
    """`path` has a row for each of `values`: numbers, or levels where there is no `span`.

    `name` is None for a model without predictors. `row_values` and `moved` belong to the drawn
    rows, moved onto this path.
    """

    name: str | None
    values: np.ndarray
    path: Rows
    span: tuple[float, float] | None = None
    row_values: np.ndarray | None = None
    moved: Rows | None = None

    @property
    def inside(self) -> np.ndarray:
        """Whether each of the path's points lies within the data. If none does, all count."""
        if self.span is None:
            return np.ones(len(self.values), dtype=bool)
        within = (self.span[0] <= self.values) & (self.values <= self.span[1])
        return within | ~within.any()


@dataclass(frozen=True, eq=False)
class Slicer:
    """Makes slices that go past each end of the data by the share `reach` of their range.

    `held` gives values to use in place of typical ones, and `spans` ranges in place of the data's.
    """

    subject: Subject
    reach: float = 0.25
    held: Mapping[str, Any] = field(default_factory=dict)
    spans: Mapping[str, tuple[float, float]] = field(default_factory=dict)

    @cached_property
    def typical(self) -> Mapping[str, Any]:
        """Each predictor's median or commonest level; without rows, its midpoint or first level."""
        subject, typical = self.subject, {}
        for name in subject.state.predictors:
            levels = self._levels.get(name)
            if subject.table is None:
                typical[name] = levels[0] if levels else sum(self._span(name)) / 2
            elif levels:
                typical[name] = subject.table[name].value_counts().idxmax()
            else:  # A value that occurs, so that the formula is defined there.
                typical[name] = np.quantile(
                    subject.table[name].to_numpy(float), 0.5, method="lower"
                )
        return {**typical, **self.held}

    @property
    def typical_rule(self) -> str:
        has_rows = self.subject.table is not None
        return "median or commonest level" if has_rows else "midpoint or first level"

    def slices(self, output: Output, most: int, without: str | None = None) -> list[Slice]:
        """A slice along each predictor, or along the `most` that move the prediction furthest."""
        names = list(self.typical)
        if not names:
            path = _rows(self.subject.state, pd.DataFrame(index=[0]))
            drawn = self.subject.rows and self.subject.rows[self.subject.drawn_rows]
            at = np.full(len(self.subject.drawn_rows), "all")
            return [Slice(None, np.array(["all"]), path, None, at, drawn)]
        if len(names) > most:
            mean = output.posterior.mean
            moves = [np.ptp(part @ mean) if len(part) else -1 for part in self._coarse_designs]
            ranked = [i for i in np.argsort(moves)[::-1] if names[i] != without]
            names = [names[i] for i in sorted(ranked[:most])]
        return self.along(names)

    def along(self, names: Sequence[str]) -> list[Slice]:
        return [found for found in map(self._slice, names) if len(found.values)]

    def _slice(self, name: str) -> Slice:
        table, values = self.subject.table, self._grid(name, _POINTS, self.reach)
        path = _rows(self.subject.state, self._frame({name: values}))
        defined = ~np.isnan(path.design[:, 0])
        span = None if name in self._levels else self._span(name)
        at = None if table is None else table[name].to_numpy()[self.subject.drawn_rows]
        moved = None if at is None else _rows(self.subject.state, self._frame({name: at}))
        return Slice(name, values[defined], path[defined], span, at, moved)

    @cached_property
    def _coarse_designs(self) -> list[Array]:
        grids = {name: self._grid(name, _RANKING_POINTS, 0) for name in self.typical}
        design = _rows(self.subject.state, self._frame(grids)).design
        parts = np.split(design, np.cumsum([len(grid) for grid in grids.values()])[:-1])
        return [part[~np.isnan(part[:, 0])] for part in parts]

    @cached_property
    def _levels(self) -> Mapping[str, tuple[Any, ...]]:
        return self.subject.state.levels

    def _span(self, name: str) -> tuple[float, float]:
        return self.spans.get(name) or self.subject.state.spans.get(name, DEFAULT_RANGE)

    def _grid(self, name: str, points: int, reach: float) -> np.ndarray:
        if name in self._levels:
            return np.array(self._levels[name], dtype=object)
        low, high = self._span(name)
        margin = reach * (high - low or abs(high) or 1) * (name in self.subject.state.spans)
        return np.union1d(np.linspace(low - margin, high + margin, points), [low, high])

    def _frame(self, paths: Mapping[str, np.ndarray]) -> pd.DataFrame:
        """A table that holds the paths one after another, with typical values elsewhere."""
        count = sum(map(len, paths.values()))
        columns = {
            name: np.full(count, value, dtype=object if name in self._levels else float)
            for name, value in self.typical.items()
        }
        start = 0
        for name, values in paths.items():
            columns[name][start : start + len(values)] = values
            start += len(values)
        return pd.DataFrame(columns).infer_objects()


def with_weight(rows: Rows, weight: float) -> Rows:
    return replace(rows, weights=np.full(len(rows), weight))


def _rows(state: State, frame: pd.DataFrame) -> Rows:
    design, size = _designs(state, frame), len(state.features.names)
    return Rows.to_predict(design[:, :size], None, design[:, size:] if state.noise else None)


def _designs(state: State, frame: pd.DataFrame) -> Array:
    """[Φ | Ψ], with NaN in the rows where a formula is not defined, as log(x) is not below zero."""
    try:
        noise = [state.noise.design(frame)] if state.noise else []
        return np.hstack([state.features.design(frame), *noise])
    except ValueError:
        if len(frame) == 1:
            return np.full((1, sum(len(each.names) for each in state.all_features)), np.nan)
        half = len(frame) // 2
        return np.vstack([_designs(state, frame[:half]), _designs(state, frame[half:])])
