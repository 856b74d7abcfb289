"""The simulated data sets of the lecture and its practical: y = f(x) + ε with ε ~ N(0, σ²)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from truepost.arrays import Array
from truepost.regression import Fit, fit


@dataclass(frozen=True)
class Problem:
    """A true function, the `spans` of x in which it is observed, and the lecture's σ and α."""

    truth: Callable[[Array], Array]
    spans: tuple[tuple[float, float], ...]
    rows: int
    noise_sd: float
    prior_precision: float
    shown: tuple[float, float]

    def draw(
        self,
        seed: int | np.random.Generator = 0,
        rows: int | None = None,
        noise_sd: float | None = None,
    ) -> pd.DataFrame:
        """Simulate columns x and y. The rows take the spans in turn, and are uniform in them."""
        rng, rows = np.random.default_rng(seed), self.rows if rows is None else rows
        x = rng.uniform(*np.resize(self.spans, (rows, 2)).T)
        noise = rng.normal(0, self.noise_sd if noise_sd is None else noise_sd, rows)
        return pd.DataFrame({"x": x, "y": self.truth(x) + noise})

    def fit(self, formula: str, data: pd.DataFrame) -> Fit:
        """The exact posterior, with this problem's σ and α."""
        return fit(formula, data, prior_precision=self.prior_precision, noise_sd=self.noise_sd)

    def grid(self, points: int = 401) -> Array:
        """Evenly spaced x over the range that the lecture shows."""
        return np.linspace(*self.shown, points)


def _line(x: Array) -> Array:
    return -0.3 + 0.5 * x


def _sine(x: Array) -> Array:
    return np.sin(2 * np.pi * x)


def _sinusoid(x: Array) -> Array:
    return x + _sine(x)


LINE = Problem(_line, ((0, 2),), rows=25, noise_sd=0.2, prior_precision=2, shown=(-10, 10))
GAP = Problem(_line, ((-3, -1), (1, 3)), rows=20, noise_sd=0.2, prior_precision=2, shown=(-12, 12))
SINUSOID = Problem(_sinusoid, ((0, 1),), rows=50, noise_sd=0.2, prior_precision=0.05, shown=(-1, 2))
# Few enough rows to overfit. A cubic needs weights of about 30 here, and the prior allows them.
SINE = Problem(_sine, ((0, 1),), rows=15, noise_sd=0.2, prior_precision=0.001, shown=(0, 1))
