"""What a fit remembers: its model, a summary of its rows, and how its table was read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truepost.analytic.interpolation import StandIn
from truepost.analytic.kept import Kept
from truepost.analytic.refinement import Refined
from truepost.arrays import Array
from truepost.features import Features
from truepost.features.census import Census
from truepost.features.columns import ColumnReader
from truepost.features.ids import located
from truepost.features.rows import as_rows, inputs_of, with_gaps, with_new_ids
from truepost.model import Model
from truepost.spec import GroupRows, Id, Rows, SeriesRows
from truepost.summaries.extrapolation import Hull
from truepost.summaries.summary import Summary
from truepost.tables.codes import require_no_plain_codes
from truepost.tables.frames import Weights, row_weights, select
from truepost.tables.kinds import Conventions, Level
from truepost.tables.names import match_columns

_MOST_UNEXPRESSED = 0.5


@dataclass(frozen=True, eq=False)
class NoiseInputs:
    """What a noise formula read. `summary` is of [Ψ | y], and `ranges` spans its numbers.

    The data say nothing of the noise beyond those, so there it is that at the nearer end.
    """

    features: Features
    summary: Summary
    ranges: Mapping[str, tuple[float, float]]

    @property
    def formula(self) -> str:
        """The formula as the user wrote it, without the response on its left."""
        formula = self.features.formula
        return formula.text.removeprefix(formula.responses[0].label).strip()

    def design(self, table: pd.DataFrame) -> Array:
        """Give the noise's design Ψ, from a table whose dates have been turned into days."""
        held = table.copy(deep=False)
        for name, (low, high) in self.ranges.items():
            held[name] = np.clip(table[name].to_numpy(dtype=float), low, high)
        return self.features.design(held)

    @cached_property
    def hull(self) -> Hull:
        return Hull(self.summary, self.features.sources, self.features.levels)


@dataclass(frozen=True, eq=False)
class Ends:
    """The last row of each series, from which a forecast starts, in the form in which it is saved.

    `codes` and `slopes` have an entry for each grouping.
    """

    ids: tuple[Id, ...]
    times: Array
    design: Array
    response: Array
    weights: Array
    noise_design: Array | None
    codes: tuple[list[int], ...]
    slopes: tuple[Array, ...]

    def __post_init__(self) -> None:
        each = self.times, self.design, self.response, self.weights, *self.codes, *self.slopes
        if any(len(own) != len(self.ids) for own in each):
            raise ValueError("its series' ends do not have a row for each series.")

    @classmethod
    def of(cls, rows: Rows) -> Self:
        assert rows.series is not None
        last = np.flatnonzero(rows.series.after < 0)
        last = last[np.argsort(rows.series.codes[last])]
        ends = rows[last]
        return cls(
            ids=rows.series.levels,
            times=rows.series.times[last],
            design=ends.design,
            response=ends.response,
            weights=ends.weights,
            noise_design=ends.noise_design,
            codes=tuple(each.codes.tolist() for each in ends.groups),
            slopes=tuple(each.slopes for each in ends.groups),
        )

    def continued_by(self, series: SeriesRows) -> SeriesRows:
        """Attach these ends to new rows, whose series are numbered as the `ids` are."""
        each = zip(self.codes, self.slopes, strict=True)
        groups = tuple(GroupRows(np.array(codes, np.intp), (), slopes) for codes, slopes in each)
        own = SeriesRows(np.arange(len(self.ids)), self.ids, self.times)
        ends = Rows(self.design, self.response, self.weights, self.noise_design, groups, own)
        return replace(series, ends=ends)


@dataclass(frozen=True, eq=False)
class State:
    """Everything that a fit saves, from which its posterior can be worked out again.

    That follows from the `model` and the `summary`, but for two things that took the rows: the
    digits that were `refined` from them, and nodes that had to be `kept`. Those have an entry for
    each output. `ranges` spans each numeric predictor. `weights_column` is None if an array gave
    the weights. Where the noise is correlated, forecasts start from the series' `ends`.
    """

    model: Model
    summary: Summary
    ranges: Mapping[str, tuple[float, float]]
    weighted: bool
    weights_column: str | None
    dropped_rows: int
    noise: NoiseInputs | None = None
    census: Census | None = None  # None if it was saved without one
    conventions: Conventions | None = None  # how its files were written, if it had any
    refined: tuple[Refined, ...] | None = None
    kept: tuple[Kept, ...] | None = None
    seed: int = 0  # of any importance sample, so that every load gives one answer
    ends: Ends | None = None
    stand_ins: tuple[StandIn | None, ...] | None = None  # for each output, to save time

    @property
    def features(self) -> Features:
        return cast(Features, self.model.features)

    @property
    def prior(self) -> Any:
        """The model's first prior. If α was given, that is an `Isotropic` with this `precision`."""
        return self.model.priors[0]

    @property
    def noise_sd(self) -> float | None:
        """The noise sd σ, or None if the noise is learned."""
        return self.model.noise.known_sd

    @property
    def se(self) -> bool:
        """Whether the rows' weights came from known standard errors."""
        return self.model.noise.se

    @property
    def all_features(self) -> tuple[Features, ...]:
        """The features of the mean and of any noise formula. The next properties cover both."""
        return (self.features, self.noise.features) if self.noise else (self.features,)

    @property
    def predictors(self) -> tuple[str, ...]:
        each = (features.formula.predictor_columns for features in self.all_features)
        return tuple(dict.fromkeys(name for names in each for name in names))

    @property
    def levels(self) -> dict[str, tuple[Level, ...]]:
        return {k: v for features in self.all_features[::-1] for k, v in features.levels.items()}

    @property
    def dates(self) -> tuple[str, ...]:
        return tuple(name for features in self.all_features for name in features.dates)

    @property
    def spans(self) -> dict[str, tuple[float, float]]:
        return {**self.ranges, **(self.noise.ranges if self.noise else {})}

    def numbers_in(self, table: pd.DataFrame) -> pd.DataFrame:
        """Take the numeric predictors from a table that has days for dates."""
        return table.loc[:, [name for name in self.predictors if name in self.spans]]

    def located(self, rows: Rows) -> Rows:
        """Number the rows' groups and series as in the fit, with any new ones after those.

        A series comes with the ends that it goes on from, once the fit has any.
        """
        known, series = self.summary.levels.ids if self.summary.levels else (), rows.series
        if series and self.ends:
            series = self.ends.continued_by(located(series, self.ends.ids))
        return replace(rows, groups=tuple(map(located, rows.groups, known)), series=series)

    def with_days(self, table: pd.DataFrame) -> pd.DataFrame:
        """Turn the dates of either formula into days since 1970."""
        each = ((features.dates, features.with_days(table)) for features in self.all_features)
        return table.assign(**{name: own[name] for dates, own in each for name in dates})

    def rows_of(self, table: pd.DataFrame, weights: Array) -> Rows:
        """Evaluate the rows of a complete table that has the responses, and days for its dates."""
        rows = self.located(as_rows(self.features, self.features.reader(table), weights))
        return replace(rows, noise_design=self.noise and self.noise.design(table))

    def to_predict(
        self, frame: pd.DataFrame, weights: Weights, new_group: bool = False
    ) -> tuple[Rows, Callable[[], NDArray[np.bool_]]]:
        """Give the rows, with NaN where a predictor is missing, and a way to flag extrapolation."""
        frame = with_new_ids(self.features, frame, new_group)
        formulas = [each.formula for each in self.all_features]
        taken = [name for each in formulas for name in each.known_columns]
        inputs = dict.fromkeys(name for each in formulas for name in each.input_columns)
        table = select(frame, [*inputs], taken)
        known = table.notna().all(axis=1).to_numpy()
        require_no_plain_codes(table := table.loc[known], self.spans)
        if weights is None and (column := self.weights_column):
            is_there = match_columns([column, *taken], list(frame.columns))[column]
            weights = column if is_there else None
        precisions = row_weights(frame, weights, taken)[known]
        if self.se and weights is None:  # The true value is predicted, which has no noise.
            precisions *= np.inf
        table = self.with_days(table)
        rows = inputs_of(self.features, ColumnReader(table, [*inputs]), precisions)
        roots = self.features.unexpressed_roots(table, known)
        noise_design = self.noise and self.noise.design(table)
        rows = replace(rows, noise_design=noise_design, unexpressed_roots=roots)
        rows = self.located(rows if known.all() else with_gaps(self.features, rows, known))
        outside = np.zeros(len(known), dtype=bool)
        for name, (low, high) in self.spans.items():
            outside[known] |= ~table[name].astype(float).between(low, high).to_numpy()
        return rows, partial(self._extrapolating, rows, outside)

    def new_series(self, rows: Rows) -> NDArray[np.bool_] | None:
        """Flag the rows of a series that the fit has not seen. It is None unless ar has a by=."""
        if self.ends is None or rows.series is None or not self.ends.ids[0]:
            return None
        return rows.series.codes >= len(self.ends.ids)

    def _extrapolating(self, rows: Rows, outside: NDArray[np.bool_]) -> NDArray[np.bool_]:
        if self.noise and rows.noise_design is not None:
            outside = outside | self.noise.hull.excludes(rows.noise_design)
        unexpressed = self.model.unexpressed(rows.design).sum(axis=1) > _MOST_UNEXPRESSED
        return outside | self._hull.excludes(rows.design) | unexpressed

    @cached_property
    def _hull(self) -> Hull:
        columns = zip(self.features.sources, self.model.is_latent, strict=True)
        sources = [frozenset() if is_latent else source for source, is_latent in columns]
        return Hull(self.summary, sources, self.features.levels)
