"""A prediction at new rows, split by the law of total variance.

    Var[y] = Var[E(y | parameters)] + E[Var(y | parameters)]
             epistemic                aleatoric

More data would remove the first part, but not the second.
"""

from abc import ABC, abstractmethod
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from truepost.arrays import Array
from truepost.notebook import predictions_html


def tail_of(probability: Any) -> float:
    """The probability on each side of a central interval."""
    if not isinstance(probability, Real) or not 0 < float(probability) < 1:
        raise ValueError(
            f"An interval's probability lies between 0 and 1, such as 0.9, not {probability!r}."
        )
    return (1 - float(probability)) / 2


class Prediction(ABC):
    """Every array has one value for each row."""

    @property
    @abstractmethod
    def mean(self) -> Array: ...

    @property
    @abstractmethod
    def epistemic_variance(self) -> Array: ...

    @property
    @abstractmethod
    def aleatoric_variance(self) -> Array: ...

    @property
    def variance(self) -> Array:
        return self.epistemic_variance + self.aleatoric_variance

    def interval(self, probability: float = 0.9, *, noise: bool = True) -> tuple[Array, Array]:
        """The central interval of a new observation or, with `noise=False`, of its mean.

        The bounds are quantiles of the true mixture, not of a Gaussian with the same variance.
        """
        return self._bounds(tail_of(probability), noise)

    def to_frame(self, interval: float = 0.9) -> pd.DataFrame:
        """The mean, the sd and its two parts, and the central interval of a new observation."""
        lower, upper = self.interval(interval)
        epistemic, aleatoric = self.epistemic_variance, self.aleatoric_variance
        columns = {
            "mean": self.mean,
            "sd": np.sqrt(epistemic + aleatoric),
            "epistemic_sd": np.sqrt(epistemic),
            "aleatoric_sd": np.sqrt(aleatoric),
            "lower": lower,
            "upper": upper,
        }
        return pd.DataFrame({name: np.ravel(values) for name, values in columns.items()})

    def __repr__(self) -> str:
        return (
            f"Prediction(mean={self.mean}, epistemic_variance={self.epistemic_variance}, "
            f"aleatoric_variance={self.aleatoric_variance})"
        )

    def _repr_html_(self) -> str:
        return predictions_html({"": self})

    @abstractmethod
    def _bounds(self, tail: float, noise: bool) -> tuple[Array, Array]:
        """The quantiles that leave `tail` below and above."""
