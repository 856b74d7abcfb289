"""How often does the judgement of fit object to a right model, and how often to a wrong one?

    python benchmarks/adequacy.py [--runs 200] [--seed 0]

Each run simulates a table, fits it in closed form, and asks for its `adequacy`. The stated
false-alarm rate is 1%.
"""

import argparse
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import signal, stats

import truepost
from truepost.arrays import Array

type Response = Callable[[pd.DataFrame, np.random.Generator], Any]


@dataclass(frozen=True)
class Case:
    """The table has `columns` Gaussian predictors x0, x1, … and a category g of four levels.

    Its column `id` takes twelve values in turn, as when twelve series are sorted by time.
    """

    name: str
    rows: int
    formula: str
    response: Response
    columns: int = 1
    options: dict[str, float] = field(default_factory=dict)


def noise(table: pd.DataFrame, rng: np.random.Generator) -> Array:
    return rng.standard_normal(len(table))


def line(table: pd.DataFrame, rng: np.random.Generator) -> Any:
    return table["x0"] + noise(table, rng)


def groups(table: pd.DataFrame, rng: np.random.Generator) -> Any:
    return line(table, rng) + (table["g"] == "a")


def many(table: pd.DataFrame, rng: np.random.Generator) -> Array:
    x = table.filter(like="x").to_numpy()
    return x @ rng.normal(0, 0.3, x.shape[1]) + noise(table, rng)


def series(table: pd.DataFrame, rng: np.random.Generator, memory: float = 0.0) -> Any:
    """Each id has an effect of its own, and noise that is AR(1) with this correlation."""
    steps = noise(table, rng).reshape(-1, 12)
    own = signal.lfilter([1], [1, -memory], steps, axis=0) + rng.standard_normal(12)
    return table["x0"] + own.ravel()


def bad_batch(table: pd.DataFrame, rng: np.random.Generator) -> Any:
    return line(table, rng) + 15 * (table["x0"].rank(pct=True) > 0.8)


GIVEN = {"prior_sd": 0.3, "noise_sd": 1.0}
RIGHT = [
    Case("a line", 12, "y ~ x0", line),
    Case("a line", 30, "y ~ x0", line),
    Case("a line and a category", 300, "y ~ x0 + g", groups),
    Case("a line and a category", 3000, "y ~ x0 + g", groups),
    Case("a spline", 133, "y ~ bs(x0, df=12)", lambda t, rng: np.sin(2 * t.x0) + noise(t, rng)),
    Case("30 predictors", 60, "y ~ . - g - id", many, 30),
    Case("30 predictors, scales given", 40, "y ~ . - g - id", many, 30, GIVEN),
    Case("60 predictors", 30, "y ~ . - g - id", many, 60),
    Case("interleaved groups", 120, "y ~ x0 + (1 | id)", series),
    Case("interleaved levels", 120, "y ~ x0 + C(id)", series),
]
WRONG = [
    Case("a missed curve", 100, "y ~ x0", lambda t, rng: line(t, rng) + 0.7 * t.x0**2),
    Case("noise sd exp(x / 2)", 200, "y ~ x0", lambda t, rng: np.exp(t.x0 / 2) * noise(t, rng)),
    Case("a level twice as noisy", 300, "y ~ g", lambda t, rng: (1 + (t.g == "a")) * noise(t, rng)),
    Case("Student-t(3) noise", 300, "y ~ x0", lambda t, rng: rng.standard_t(3, len(t))),
    Case("skewed noise", 100, "y ~ x0", lambda t, rng: rng.exponential(size=len(t))),
    Case("a noise sd given 30% low", 100, "y ~ x0", line, options={"noise_sd": 0.7}),
    Case("AR(1) of 0.6 within groups", 240, "y ~ x0 + (1 | id)", partial(series, memory=0.6)),
    Case("a fifth of the rows 15 sd off", 25, "y ~ x0", bad_batch),
]


def objects(case: Case, rng: np.random.Generator) -> bool | None:
    """Whether one simulated fit is judged not to fit, or None if it is not judged."""
    table = pd.DataFrame(rng.standard_normal((case.rows, case.columns))).add_prefix("x")
    table["g"] = rng.choice(list("abcd"), case.rows)
    table["id"] = np.arange(case.rows) % 12
    table["y"] = case.response(table, rng)
    options: Any = case.options
    judged = truepost.fit(case.formula, table, **options).adequacy
    fits = judged["y"].fits if judged else None
    return None if fits is None else not fits


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure the judgement of fit by simulation.")
    parser.add_argument("--runs", type=int, default=200, help="for each right model")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng = np.random.default_rng(arguments.seed)
    warnings.simplefilter("ignore", truepost.FitWarning)
    for title, cases, runs in (
        ("right model", RIGHT, arguments.runs),
        ("wrong model", WRONG, max(arguments.runs // 4, 1)),
    ):
        print(f"\n| {title} | rows | objections | 95% interval |\n|---|---|---|---|")
        for case in cases:
            results = [r for r in (objects(case, rng) for _ in range(runs)) if r is not None]
            low, high = stats.binomtest(sum(results), len(results)).proportion_ci()
            count = f"{sum(results)} of {len(results)}"
            print(f"| {case.name} | {case.rows} | {count} | {low:.1%} to {high:.1%} |", flush=True)


if __name__ == "__main__":
    main()
