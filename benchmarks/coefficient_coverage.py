"""How often do the 90% intervals of coefficients and contrasts hold a fixed truth?

The truth is the same in every data set of a cell, as it is for someone who repeats an experiment.
The noise has sd 1. The second table is of a meta-analysis's pooled effect.
"""

import argparse
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

import truepost

# A formula, a table, a coefficient and its true value. A category's coefficient is a contrast.
type Case = tuple[str, pd.DataFrame, str, float]

STUDIES, HETEROGENEITIES = (2, 3, 5, 10), (0, 1, 2)


def trial(rng: np.random.Generator, treatment: float, others: float) -> Case:
    """60 rows, half of them treated, and ten covariates with one effect each."""
    table = pd.DataFrame(rng.normal(size=(60, 10))).add_prefix("x")
    y = others * table.sum(axis=1) + treatment * (np.arange(60) % 2)
    table = table.assign(treated=np.arange(60) % 2, y=rng.normal(y))
    return "y ~ .", table, "treated", treatment


def collinear(rng: np.random.Generator) -> Case:
    """30 rows of two columns with the correlation 0.99, whose large effects cancel."""
    a, b = rng.multivariate_normal([0, 0], [[1, 0.99], [0.99, 1]], 30).T
    table = pd.DataFrame({"a": a, "b": b, "y": rng.normal(3 * a - 3 * b)})
    return "y ~ a + b", table, "a", 3


def latin_square(rng: np.random.Generator) -> Case:
    """Four rows, columns and treatments, of which only one treatment differs."""
    row, column = np.divmod(np.arange(16), 4)
    kind = (row + column) % 4
    table = pd.DataFrame({"row": row, "column": column, "kind": np.array([*"abcd"])[kind]})
    table["y"] = rng.normal(2.0 * (kind == 3))
    return "y ~ kind + C(row) + C(column)", table, "kind[T.d]", 2


def groups(rng: np.random.Generator, whole_groups: bool) -> Case:
    """12 groups of 6 rows with effects of sd 1, and five null covariates."""
    g = np.arange(72) // 6
    treated = (g if whole_groups else np.arange(72)) % 2
    table = pd.DataFrame(rng.normal(size=(72, 5))).add_prefix("x").assign(g=g, treated=treated)
    table["y"] = rng.normal(0.8 * treated + rng.normal(size=12)[g])
    return "y ~ . + (1 | g)", table, "treated", 0.8


def pooled_coverage(rng: np.random.Generator, count: int, spread: float, precise: bool) -> float:
    """The chance that the interval holds the pooled effect, given the studies' differences.

    The interval moves with any shift of all the studies, and their best weighted mean is Gaussian
    whatever their differences. The standard errors lie between 0.7 and 1.4, but for a precise 0.05.
    """
    se = np.exp(rng.uniform(-0.35, 0.35, count))
    se[: int(precise)] = 0.05
    sds = np.hypot(se, spread)
    table = pd.DataFrame({"study": range(count), "se": se, "y": rng.normal(0, sds)})
    summary = truepost.fit("y ~ 1 + (1 | study)", table, se="se").posterior.summary()
    ends = summary[["q5", "q95"]].to_numpy()[0] - np.average(table["y"], weights=sds**-2)
    return float(np.ptp(special.ndtr(ends * np.linalg.norm(1 / sds))))


CASES: dict[str, Callable[[np.random.Generator], Case]] = {
    "one effect among ten nulls": partial(trial, treatment=0.8, others=0),
    "all null": partial(trial, treatment=0, others=0),
    "all large": partial(trial, treatment=3, others=3),
    "collinear columns": collinear,
    "a contrast in a Latin square": latin_square,
    "a treatment within groups": partial(groups, whole_groups=False),
    "a treatment of whole groups": partial(groups, whole_groups=True),
}


def repeat(
    case: Callable[[np.random.Generator], Case], data_sets: int, shrink: bool | None = None
) -> str:
    """The mean estimate and the coverage, as two cells of a table."""
    rng, means, held = np.random.default_rng(0), [], []
    for _ in range(data_sets):
        formula, table, name, truth = case(rng)
        summary = truepost.fit(formula, table, shrink=shrink).posterior.summary()
        mean, lower, upper = summary.loc[[f"w[{name}]"], ["mean", "q5", "q95"]].to_numpy()[0]
        means.append(mean)
        held.append(lower <= truth <= upper)
    return f"{np.mean(means):.2f} | {percentage(held)}"


def percentage(shares: list[float]) -> str:
    return f"{100 * np.mean(shares):.1f} ± {100 * np.std(shares) / np.sqrt(len(shares)):.1f}"


def main(data_sets: int) -> None:
    warnings.simplefilter("ignore", truepost.FitWarning)
    print("| design | truth | mean estimate | covered | with `shrink=True` | covered |")
    print("|---" * 6 + "|")
    for name, case in CASES.items():
        formula, _, _, truth = case(np.random.default_rng(0))
        if "|" in formula:
            cells = f"{repeat(case, data_sets // 3)} | |"
        else:
            cells = f"{repeat(case, data_sets)} | {repeat(case, data_sets // 10, shrink=True)}"
        print(f"| {name} | {truth:g} | {cells} |", flush=True)

    headings = " | ".join(f"heterogeneity {sd}" for sd in HETEROGENEITIES)
    print(f"\n| studies | {headings} | 2, with one precise study |")
    print("|---" * (2 + len(HETEROGENEITIES)) + "|")
    rng, settings = np.random.default_rng(0), [*((sd, False) for sd in HETEROGENEITIES), (2, True)]
    for count in STUDIES:
        each = (
            percentage([pooled_coverage(rng, count, *setting) for _ in range(data_sets // 10)])
            for setting in settings
        )
        print(f"| {count} | {' | '.join(each)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-sets", type=int, default=600, help="slower cells take a share")
    main(**vars(parser.parse_args()))
