"""Predictions whose noise differs from row to row, and stays put beyond the data.

exp(ψᵀγ) would grow without limit along a line, and sooner along a polynomial. The data say nothing
for that, so two rules hold it. A predictor outside its fitted range counts as at the nearer end.
And in each draw, no row is noisier than the noisiest fitted row or quieter than the quietest.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truepost.analytic.extrapolation import Hull
from truepost.analytic.summary import Summary
from truepost.arrays import Array, blocks
from truepost.features import Features
from truepost.features.rows import rows_to_predict
from truepost.posterior import Prediction
from truepost.posterior.cubature import Rule
from truepost.posterior.mixture import Mixture
from truepost.tables.frames import select


@dataclass(frozen=True, eq=False)
class Noise:
    """σ as a function of the predictors, in each of K draws.

    `summary` is of [Ψ | y], and `ranges` spans the numeric predictors. `draws` holds γ, (K, Q), and
    `limits` the least and greatest log σ among the fitted rows, (K, 2).
    """

    features: Features
    summary: Summary
    ranges: Mapping[str, tuple[float, float]]
    draws: Array
    limits: Array

    def design(self, frame: pd.DataFrame) -> tuple[Array, NDArray[np.bool_]]:
        """Ψ with the predictors held to their ranges, and which rows are beyond the data."""
        design, outside = rows_to_predict(self.features, frame, self.ranges)
        if outside.any():
            formula = self.features.formula
            table = select(frame.loc[outside], formula.predictor_columns, formula.known_columns)
            design[outside] = self.features.design(self.held(self.features.with_days(table)))
        return design, outside | self._hull.excludes(design)

    def held(self, table: pd.DataFrame) -> pd.DataFrame:
        """The table, which has days for dates, with each predictor held to its range."""
        held = table.copy(deep=False)
        for name, (low, high) in self.ranges.items():
            held[name] = np.clip(table[name].to_numpy(dtype=float), low, high)
        return held

    def sds(self, design: Array) -> Array:
        """σ in each draw at each row of Ψ, (K, rows)."""
        return np.exp(np.clip(self.draws @ design.T, self.limits[:, :1], self.limits[:, 1:]))

    @property
    def extremes(self) -> tuple[float, float]:
        """The posterior medians of the least and greatest σ among the fitted rows."""
        low, high = np.exp(np.median(self.limits, axis=0))
        return float(low), float(high)

    @cached_property
    def _hull(self) -> Hull:
        return Hull.of(self.summary, self.features.sources, self.features.levels)


@dataclass(frozen=True, eq=False, repr=False)
class VaryingPrediction(Prediction):
    """A mixture with a Gaussian for each draw of the noise. `noise_design` holds the rows of Ψ.

    The inherited `noise_variance` is 0, since no part of the noise is the same in every row.
    """

    noise: Noise = field(kw_only=True)
    noise_design: Array = field(kw_only=True)

    @property
    def aleatoric_variance(self) -> Array:
        parts = blocks(len(self.design), len(self.noise.draws))
        means = [np.square(self.noise.sds(self.noise_design[part])).mean(axis=0) for part in parts]
        return np.concatenate(means) / self.row_weights

    def _mixture(self, rule: Rule, rows: np.ndarray, noise: bool = True) -> Mixture:
        mixture = super()._mixture(rule, rows, noise=False)
        if not noise:
            return mixture
        added = self.noise.sds(self.noise_design[rows])[rule.nodes] ** 2 / self.row_weights[rows]
        return Mixture(mixture.weights, mixture.means, mixture.variances + added)
