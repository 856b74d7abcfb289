"""The posteriors and the predictions of several responses, each of which is fitted on its own."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from truepost.arrays import Array
from truepost.labels import Labels, align
from truepost.notebook import as_html, predictions_html
from truepost.posterior.linear import LinearPrediction
from truepost.posterior.parts import Method
from truepost.posterior.posterior import Posterior
from truepost.posterior.prediction import Prediction
from truepost.posterior.trace import as_trace, shape_of_trace

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True, eq=False)
class Posteriors:
    """The independent posteriors of several outputs. As in a trace, the output comes last."""

    outputs: Mapping[str, Posterior]

    def _repr_html_(self) -> str:
        return as_html(self.summary(), f"Posteriors, by {self.method}")

    def __getitem__(self, output: str) -> Posterior:
        return self.outputs[output]

    @property
    def method(self) -> Method:
        return next(iter(self.outputs.values())).method

    @property
    def standard_error(self) -> float:
        return max(part.standard_error for part in self.outputs.values())

    @property
    def mean(self) -> Array:
        return np.stack([part.mean for part in self.outputs.values()], axis=-1)

    @property
    def sd(self) -> Array:
        return np.stack([part.sd for part in self.outputs.values()], axis=-1)

    @property
    def covariance(self) -> Array:
        return np.stack([part.covariance for part in self.outputs.values()], axis=-1)

    @property
    def map(self) -> Array:
        return np.stack([part.map for part in self.outputs.values()], axis=-1)

    def draws(
        self, size: int | tuple[int, ...], seed: int | np.random.Generator | None = None
    ) -> dict[str, Array]:
        rng = np.random.default_rng(seed)
        each = [part.draws(size, rng) for part in self.outputs.values()]
        return {name: np.stack([draws[name] for draws in each], axis=-1) for name in each[0]}

    def to_arviz(
        self, draws: int = 1000, chains: int = 4, seed: int | np.random.Generator | None = None
    ) -> "xr.DataTree":
        found, last = self.draws(shape_of_trace(chains, draws), seed), ("output", [*self.outputs])
        first = next(iter(self.outputs.values()))
        variables = first.variables + first.scale_variables
        return as_trace(found, {each.name: [*each.axes, last] for each in variables})

    def summary(self, interval: float = 0.9) -> pd.DataFrame:
        tables = {output: part.summary(interval) for output, part in self.outputs.items()}
        return pd.concat(tables, names=["output", None])


@dataclass(frozen=True, eq=False)
class Predictions:
    """The predictions of several outputs. Every array of numbers is (rows, outputs).

    Labelled observations have the outputs' names on their columns, or else `column_labels`.
    """

    outputs: Mapping[str, LinearPrediction]
    column_labels: Labels = None

    def _repr_html_(self) -> str:
        return predictions_html(self.outputs)

    def __getitem__(self, output: str) -> LinearPrediction:
        return self.outputs[output]

    @property
    def extrapolating(self) -> NDArray[np.bool_]:
        """One flag for each row, since the outputs share their features."""
        return next(iter(self.outputs.values())).extrapolating

    @property
    def new_group(self) -> NDArray[np.bool_]:
        return next(iter(self.outputs.values())).new_group

    @property
    def mean(self) -> Array:
        return self._stack(lambda part, _: part.mean)

    @property
    def epistemic_variance(self) -> Array:
        return self._stack(lambda part, _: part.epistemic_variance)

    @property
    def aleatoric_variance(self) -> Array:
        return self._stack(lambda part, _: part.aleatoric_variance)

    @property
    def variance(self) -> Array:
        return self._stack(lambda part, _: part.variance)

    def interval(self, probability: float = 0.9, *, noise: bool = True) -> tuple[Array, Array]:
        lower, upper = self._stack(lambda part, _: part.interval(probability, noise=noise))
        return lower, upper

    def draws(
        self, size: int, seed: int | np.random.Generator | None = None, *, noise: bool = True
    ) -> Array:
        rng = np.random.default_rng(seed)
        return self._stack(lambda part, _: part.draws(size, rng, noise=noise))

    def to_frame(self, interval: float = 0.9) -> pd.DataFrame:
        """Each output's columns, as in "y1_mean", and then the rows' flags."""
        parts = self.outputs.items()
        each = [Prediction.to_frame(part, interval).add_prefix(f"{name}_") for name, part in parts]
        return next(iter(self.outputs.values())).labelled(pd.concat(each, axis=1))

    def log_density(self, y: ArrayLike) -> Array:
        values = self._one_per_output(y)
        return self._stack(lambda part, k: part.log_density(values[:, k]))

    def cdf(self, y: ArrayLike) -> Array:
        values = self._one_per_output(y)
        return self._stack(lambda part, k: part.cdf(values[:, k]))

    def _stack(self, compute: Callable[[LinearPrediction, int], ArrayLike]) -> Array:
        parts = [compute(part, k) for k, part in enumerate(self.outputs.values())]
        return np.stack(parts, axis=-1)

    def _one_per_output(self, y: ArrayLike) -> Array:
        rows = next(iter(self.outputs.values())).row_labels
        columns = list(self.outputs) if self.column_labels is None else self.column_labels
        values = np.asarray(align(y, [rows, columns], "y", "the predictions"), dtype=float)
        if values.ndim != 2 or values.shape[1] != len(self.outputs):
            raise ValueError(f"y needs one column for each of {', '.join(self.outputs)}.")
        return values
