"""What a fit remembers: enough to predict and, under constant noise, to update and sample."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truepost.analytic.extrapolation import Hull
from truepost.analytic.groups.summary import GroupSummary
from truepost.analytic.precision.refinement import Refined
from truepost.analytic.spectrum import rank_of
from truepost.analytic.summary import Summary
from truepost.analytic.varying_noise import Components
from truepost.arrays import Array
from truepost.features import Features
from truepost.features.census import Census
from truepost.features.ids import located
from truepost.features.rows import groups_to_predict, rows_to_predict
from truepost.spec import (
    DefaultPrior,
    Factor,
    GivenPrior,
    LearnedPrior,
    NamedPrior,
    Prior,
    Rows,
    Spec,
    WeakPrior,
)
from truepost.tables.frames import Weights, row_weights, weights_to_predict
from truepost.tables.kinds import Conventions, Level

_MOST_UNEXPRESSED = 0.5


@dataclass(frozen=True, eq=False)
class NoiseState:
    """Of a noise formula. `summary` is of [Ψ | y], and `ranges` spans the numeric predictors.

    The data say nothing of the noise beyond those, so there it is that at the nearer end.
    """

    features: Features
    summary: Summary
    ranges: Mapping[str, tuple[float, float]]

    @property
    def formula(self) -> str:
        """As the user wrote it, without the response on its left."""
        formula = self.features.formula
        return formula.text.removeprefix(formula.responses[0].label).strip()

    def design(self, table: pd.DataFrame) -> Array:
        """Ψ, from a table that has days for dates."""
        held = table.copy(deep=False)
        for name, (low, high) in self.ranges.items():
            held[name] = np.clip(table[name].to_numpy(dtype=float), low, high)
        return self.features.design(held)

    def to_predict(self, frame: pd.DataFrame) -> tuple[Array, NDArray[np.bool_]]:
        """Ψ, with NaN where a predictor is missing, and which rows are beyond the data."""
        design, outside = rows_to_predict(self.features, frame, self.ranges, self.design)
        return design, outside | self._hull.excludes(design)

    @cached_property
    def _hull(self) -> Hull:
        return Hull.of(self.summary, self.features.sources, self.features.levels)


@dataclass(frozen=True, eq=False)
class State:
    """`ranges` spans each numeric predictor. `weights_column` is None if an array gave weights.

    `refined` holds, for each output, the digits that the summary lost and the rows gave back. Under
    a `noise` formula no summary gives the posterior, so its `components` are kept.

    A fit that was saved without `contrasts` keeps its default priors on the design's own columns.

    `groups` summarises the group terms, some of whose sds and correlations may be `held`. With `se`
    the weights came from known standard errors, and σ is 1.
    """

    features: Features
    prior: DefaultPrior | GivenPrior
    noise_sd: float | None
    summary: Summary
    ranges: Mapping[str, tuple[float, float]]
    weighted: bool
    weights_column: str | None
    dropped_rows: int
    refined: tuple[Refined, ...] | None = None
    noise: NoiseState | None = None
    components: Components | None = None
    conventions: Conventions | None = None  # how its files were written, if it had any
    contrasts: bool = True
    census: Census | None = None  # None if it was saved without one
    groups: GroupSummary | None = None
    held: Mapping[str, float] = field(default_factory=dict)
    se: bool = False
    named: tuple[NamedPrior, ...] = ()

    @cached_property
    def spec(self) -> Spec:
        features, noise = self.features, self.noise
        factors, groups = self._coding(features, isinstance(self.prior, DefaultPrior))
        noise_factors, noise_groups = self._coding(noise.features, True) if noise else ((), ())
        each = zip(features.groups, self.groups.levels if self.groups else (), strict=True)
        groupings = (replace(own.grouping, levels=ids, held=self.held) for own, ids in each)
        return Spec(
            features=features.names,
            responses=features.responses,
            has_intercept=features.has_intercept,
            scale_groups=groups,
            prior=self._default_prior(self.prior.shrink)
            if isinstance(self.prior, DefaultPrior)
            else self.prior,
            noise_sd=self.noise_sd,
            latent=features.kernels,
            noise_features=noise.features.names if noise else (),
            noise_groups=noise_groups,
            factors=factors,
            noise_factors=noise_factors,
            groupings=tuple(groupings),
            named=self.named,
            se=self.se,
            unweighted_unit=bool(self.groups and self.groups.unweighted),
        )

    def _default_prior(self, shrink: bool | None) -> Prior:
        features, summary = self.features, self.summary
        if features.smooths:
            if shrink is False:
                raise ValueError(
                    "A gp or rbf term takes its scale from the shrinking prior, so shrinkage "
                    "cannot be turned off: give the other terms flat priors by name."
                )
            return LearnedPrior()
        size = len(features.names)
        if shrink is None and summary.rows < size + 2:
            unnamed = set(range(features.has_intercept, size)) - {p.feature for p in self.named}
            shrink = (
                bool(unnamed) and summary.rows - rank_of(summary, size, features.has_intercept) < 2
            )
        if shrink:
            return LearnedPrior()
        if not (self.se and self.groups and summary.rows):
            return WeakPrior()
        variance = np.square(summary.centred[:, -1]).sum() / summary.total_weight
        return WeakPrior(
            max(self.groups.study_unit(f, variance) for f in range(len(features.groups)))
        )

    def _coding(
        self, features: Features, has_default_prior: bool
    ) -> tuple[tuple[Factor, ...], tuple[int, ...]]:
        recoded = self.contrasts and has_default_prior
        return features.contrasts if recoded else ((), features.scale_groups)

    @property
    def all_features(self) -> tuple[Features, ...]:
        """Of the mean, and of any noise formula. The next four properties cover both."""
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
        """The numeric predictors, from a table that has days for dates."""
        return table.loc[:, [name for name in self.predictors if name in self.spans]]

    def located(self, rows: Rows) -> Rows:
        """With their groups numbered as in the fit, and any new ones after those."""
        known = self.groups.levels if self.groups else ()
        return replace(rows, groups=tuple(map(located, rows.groups, known)))

    def to_predict(
        self, frame: pd.DataFrame, weights: Weights, new_group: bool = False
    ) -> tuple[Rows, Callable[[], NDArray[np.bool_]]]:
        """The rows, with NaN where a predictor is missing, and a way to flag extrapolation."""
        design, outside = rows_to_predict(self.features, frame, self.ranges)
        noise_design, groups = None, ()
        if self.groups:
            groups, known = groups_to_predict(self.features, frame, new_group)
            design[~known], outside = np.nan, outside & known
        elif new_group:
            raise ValueError("The formula has no group term, so there is no new group to predict.")
        if self.noise:
            noise_design, beyond = self.noise.to_predict(frame)
            design[np.isnan(noise_design[:, 0])] = np.nan
            outside = (outside | beyond) & ~np.isnan(design[:, 0])
        taken = [name for each in self.all_features for name in each.formula.known_columns]
        weights = weights_to_predict(frame, weights, self.weights_column, taken)
        precisions = np.where(np.isnan(design[:, 0]), np.nan, row_weights(frame, weights, taken))
        if self.se and weights is None:  # The true value is predicted, which has no noise.
            precisions *= np.inf
        rows = replace(Rows.to_predict(design, precisions, noise_design), groups=groups)
        return self.located(rows), partial(self._extrapolating, design, outside)

    def _extrapolating(self, design: Array, outside: NDArray[np.bool_]) -> NDArray[np.bool_]:
        unexpressed = self.spec.unexpressed(design) > _MOST_UNEXPRESSED
        return outside | self._hull.excludes(design) | unexpressed

    @cached_property
    def _hull(self) -> Hull:
        columns = zip(self.features.sources, self.spec.is_latent, strict=True)
        sources = [frozenset() if is_latent else source for source, is_latent in columns]
        return Hull.of(self.summary, sources, self.features.levels)
