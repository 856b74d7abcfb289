"""How often do the default 90% intervals hold a new observation?

Each simulated data set has standard normal predictors x, a category g of four levels, fresh normal
weights on the formula's own columns, and Gaussian noise. Its coverage is the true probability of
its intervals, averaged over 20 new rows.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from scipy import special

import truepost
from truepost.features import Features, Formula

# The rows, and the number of numeric predictors or the right side of a formula.
MODELS = [(6, 1), (6, 12), (20, 100), (50, 5), (12, "g"), (20, "g * x0"), (50, "g * x0 * x1")]
# The sd of the signal over the sd of the noise.
RATIOS = [0.3, 1, 3]
_NEW_ROWS = 20


def coverage(rows: int, terms: int | str, ratio: float, rng: np.random.Generator) -> float:
    total, numeric = rows + _NEW_ROWS, isinstance(terms, int)
    columns = terms if isinstance(terms, int) else 2
    frame = pd.DataFrame(rng.normal(size=(total, columns))).add_prefix("x")
    if not numeric:  # The levels are unequal, and each has a fitted row.
        frame["g"] = [*"abcd", *rng.choice([*"abcd"], total - 4, p=[0.4, 0.3, 0.2, 0.1])]
    formula = f"y ~ {'.' if numeric else terms}"
    frame["y"] = 0.0
    design = Features.freeze(Formula.parse(formula, frame.columns), frame).design(frame)[:, 1:]
    truth = 5 + design @ rng.normal(0, ratio / np.sqrt(design.var(axis=0).sum()), design.shape[1])
    frame["y"] = truth + rng.normal(size=total)
    with warnings.catch_warnings(action="ignore", category=truepost.FitWarning):
        lower, upper = truepost.fit(formula, frame[:rows]).predict(frame[rows:]).interval(0.9)
    return float(np.mean(special.ndtr(upper - truth[rows:]) - special.ndtr(lower - truth[rows:])))


def main(data_sets: int) -> None:
    rng = np.random.default_rng(0)
    print(f"| rows | predictors | {' | '.join(f'signal/noise {ratio}' for ratio in RATIOS)} |")
    print("|---" * (2 + len(RATIOS)) + "|")
    for rows, terms in MODELS:
        cells = []
        for ratio in RATIOS:
            each = [100 * coverage(rows, terms, ratio, rng) for _ in range(data_sets)]
            cells.append(f"{np.mean(each):.1f} ± {np.std(each) / np.sqrt(data_sets):.1f}")
        shown = terms if isinstance(terms, int) else f"`{terms}`"
        print(f"| {rows} | {shown} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-sets", type=int, default=100)
    main(**vars(parser.parse_args()))
