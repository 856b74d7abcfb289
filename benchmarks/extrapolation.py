"""How often `extrapolating` flags rows that are drawn like the fitted rows, and rows that are not.

It prints the percentage of new rows that are flagged by their range, and by their leverage alone.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd

import truepost

FITS, NEW_ROWS, SIZES = 50, 1000, (30, 200, 2000)

type Draw = Callable[[np.random.Generator, int], pd.DataFrame]


def gaussian(columns: int, correlation: float = 0.0) -> Draw:
    covariance = correlation + (1 - correlation) * np.eye(columns)
    return lambda rng, n: pd.DataFrame(
        rng.multivariate_normal(np.zeros(columns), covariance, n)
    ).add_prefix("x")


def skewed(rng: np.random.Generator, n: int) -> pd.DataFrame:
    return gaussian(3, 0.5)(rng, n).map(np.exp)


def uniform(rng: np.random.Generator, n: int) -> pd.DataFrame:
    return pd.DataFrame({"x": rng.uniform(size=n)})


def grouped(rng: np.random.Generator, n: int) -> pd.DataFrame:
    return uniform(rng, n).assign(g=np.where(np.arange(n) % 20, "usual", "rare"))


CASES: list[tuple[str, str, Draw, Draw | None]] = [
    ("1 Gaussian predictor", ".", gaussian(1), None),
    ("5 Gaussian, correlation 0.9", ".", gaussian(5, 0.9), None),
    ("20 independent Gaussian", ".", gaussian(20), None),
    ("3 log-normal", ".", skewed, None),
    ("`poly(x, 10)`, uniform x", "poly(x, 10)", uniform, None),
    ("`g*x`, one level in 5% of rows", "g*x", grouped, None),
    ("unlike: correlation 0.9 turns to −0.9", ".", gaussian(2, 0.9), gaussian(2, -0.9)),
]


def rates(terms: str, old: Draw, new: Draw, rows: int) -> str:
    rng, by_range, by_leverage = np.random.default_rng(0), [], []
    for _ in range(FITS):
        fit = truepost.fit(f"y ~ {terms}", old(rng, rows).assign(y=0), prior_sd=1, noise_sd=1)
        later = new(rng, NEW_ROWS)
        inside = np.all([later[x].between(*span) for x, span in fit.state.ranges.items()], axis=0)
        by_range.append(np.mean(~inside))
        by_leverage.append(np.mean(fit.predict(later).extrapolating & inside))
    return f"{100 * np.mean(by_range):.1f} + {100 * np.mean(by_leverage):.1f}"


if __name__ == "__main__":
    print("| predictors |", " | ".join(f"{rows:,} rows" for rows in SIZES), "|")
    for name, terms, old, new in CASES:
        print(f"| {name} |", " | ".join(rates(terms, old, new or old, n) for n in SIZES), "|")
