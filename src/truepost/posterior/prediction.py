"""A prediction at new rows, split by the law of total variance.

    Var[y] = Var[E(y | parameters)] + E[Var(y | parameters)]
             epistemic                aleatoric

More data would remove the first part, but not the second.
"""

from abc import ABC, abstractmethod
from numbers import Integral, Real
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


def require_count(name: str, count: Any) -> int:
    """Give back a user's number of draws or of chains, if it is one."""
    if isinstance(count, bool) or not isinstance(count, Integral) or int(count) < 1:
        raise ValueError(f"{name} must be a whole number from 1 up, not {count!r}.")
    return int(count)


class Prediction(ABC):
    """A prediction at some rows. Every array has one value for each row."""

    @property
    @abstractmethod
    def mean(self) -> Array:
        """The mean of a new observation."""

    @property
    @abstractmethod
    def epistemic_variance(self) -> Array:
        """The uncertainty about that mean, which more data would remove."""

    @property
    @abstractmethod
    def aleatoric_variance(self) -> Array:
        """The variance of the noise, which more data would not remove."""

    @property
    def location(self) -> Array:
        """The mean or, where noise has tails too heavy for one, the centre that stands for it."""
        return self.mean

    @property
    def variance(self) -> Array:
        """The variance of a new observation, which is the sum of the two parts."""
        return self.epistemic_variance + self.aleatoric_variance

    def interval(self, probability: float = 0.9, *, noise: bool = True) -> tuple[Array, Array]:
        """Give the lower and upper bounds of each row's central interval.

        The bounds are quantiles of the true mixture, not of a Gaussian with the same variance.

        Args:
            probability: The probability inside the interval.
            noise: Whether it is the interval of a new observation. If not, it is that of the mean.

        >>> import truepost
        >>> new = truepost.fit("y ~ 1", {"y": [1, 2, 4, 5]}, noise_sd=2).predict()
        >>> lower, upper = new.interval(0.95, noise=False)
        >>> print(lower[0].round(2), upper[0].round(2))
        1.04 4.96
        """
        return self._bounds(tail_of(probability), noise)

    def to_frame(self, interval: float = 0.9) -> pd.DataFrame:
        """Tabulate the mean, the sd and its two parts, and the interval of a new observation.

        Args:
            interval: The probability between `lower` and `upper`.

        >>> import truepost
        >>> new = truepost.fit("y ~ 1", {"y": [1, 2, 4, 5]}, noise_sd=2).predict()
        >>> new.to_frame()[["mean", "epistemic_sd", "aleatoric_sd"]].head(1).round(3)
           mean  epistemic_sd  aleatoric_sd
        0   3.0           1.0           2.0
        """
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
