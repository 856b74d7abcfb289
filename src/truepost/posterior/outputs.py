"""The posteriors and the predictions of several responses, each of which is fitted on its own."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from operator import attrgetter
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from truepost.arrays import Array
from truepost.labels import Labels, align
from truepost.notebook import as_html, predictions_html
from truepost.posterior.linear import LinearPrediction
from truepost.posterior.posterior import Posterior
from truepost.posterior.prediction import Prediction

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True, eq=False)
class _ByOutput[Part]:
    """A result for each response. As in a trace, the outputs are on every array's last axis."""

    outputs: Mapping[str, Part]

    def __getitem__(self, output: str) -> Part:
        return self.outputs[output]

    @property
    def first(self) -> Part:
        return next(iter(self.outputs.values()))

    def stacked(self, of: Callable[[Part], ArrayLike]) -> Array:
        """Join what a function gives for each output."""
        return np.stack([of(part) for part in self.outputs.values()], axis=-1)


def _of_each(name: str) -> property:
    """Make the property that joins the outputs' arrays of this name."""
    return property(lambda self: self.stacked(attrgetter(name)))


def _of_any(name: str) -> property:
    """Make the property that all the outputs have alike."""
    return property(attrgetter(f"first.{name}"))


class Posteriors(_ByOutput[Posterior]):
    """The independent posteriors of several outputs, with the members of a `Posterior`."""

    mean = _of_each("mean")
    sd = _of_each("sd")
    covariance = _of_each("covariance")
    map = _of_each("map")
    method = _of_any("method")

    def _repr_html_(self) -> str:
        return as_html(self.summary(), f"Posteriors, by {self.method}")

    @property
    def standard_error(self) -> float:
        return max(part.standard_error for part in self.outputs.values())

    def draws(
        self, size: int | tuple[int, ...], seed: int | np.random.Generator | None = None
    ) -> dict[str, Array]:
        rng = np.random.default_rng(seed)
        each = [part.draws(size, rng) for part in self.outputs.values()]
        return {name: np.stack([draws[name] for draws in each], axis=-1) for name in each[0]}

    def to_arviz(
        self, draws: int = 1000, chains: int = 4, seed: int | np.random.Generator | None = None
    ) -> "xr.DataTree":
        import xarray as xr

        rng, outputs = np.random.default_rng(seed), xr.DataArray([*self.outputs], dims="output")
        each = [part.to_arviz(draws, chains, rng)["posterior"] for part in self.outputs.values()]
        joined = xr.concat([tree.to_dataset() for tree in each], outputs).transpose(..., "output")
        return xr.DataTree.from_dict({"posterior": joined})

    def summary(self, interval: float = 0.9) -> pd.DataFrame:
        tables = {output: part.summary(interval) for output, part in self.outputs.items()}
        return pd.concat(tables, names=["output", None])


@dataclass(frozen=True, eq=False)
class Predictions(_ByOutput[LinearPrediction]):
    """The predictions of several outputs, with the members of a `Prediction`.

    Labelled observations have the outputs' names on their columns, or else `column_labels`.
    """

    column_labels: Labels = None

    mean = _of_each("mean")
    median = _of_each("median")
    variance = _of_each("variance")
    epistemic_variance = _of_each("epistemic_variance")
    aleatoric_variance = _of_each("aleatoric_variance")
    extrapolating = _of_any("extrapolating")
    new_group = _of_any("new_group")

    def _repr_html_(self) -> str:
        return predictions_html(self.outputs)

    def interval(self, probability: float = 0.9, *, noise: bool = True) -> tuple[Array, Array]:
        lower, upper = self.stacked(lambda part: part.interval(probability, noise=noise))
        return lower, upper

    def draws(
        self, size: int, seed: int | np.random.Generator | None = None, *, noise: bool = True
    ) -> Array:
        rng = np.random.default_rng(seed)
        return self.stacked(lambda part: part.draws(size, rng, noise=noise))

    def to_frame(self, interval: float = 0.9) -> pd.DataFrame:
        """Each output's columns, as in "y1_mean", and then the rows' flags."""
        parts = self.outputs.items()
        each = [Prediction.to_frame(part, interval).add_prefix(f"{name}_") for name, part in parts]
        return self.first.labelled(pd.concat(each, axis=1))

    def log_density(self, y: ArrayLike) -> Array:
        return self._by_column(LinearPrediction.log_density, y)

    def cdf(self, y: ArrayLike) -> Array:
        return self._by_column(LinearPrediction.cdf, y)

    def _by_column(self, of: Callable[[LinearPrediction, Array], Array], y: ArrayLike) -> Array:
        columns = list(self.outputs) if self.column_labels is None else self.column_labels
        y = np.asarray(align(y, [self.first.row_labels, columns], "y", "the predictions"), float)
        if y.ndim != 2 or y.shape[1] != len(self.outputs):
            raise ValueError(f"y needs one column for each of {', '.join(self.outputs)}.")
        return np.column_stack([*map(of, self.outputs.values(), y.T)])
