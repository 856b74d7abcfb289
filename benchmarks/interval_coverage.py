"""How often do the default 90% intervals hold a new observation?

Each simulated data set has standard normal predictors, fresh standard normal weights and Gaussian
noise. Its coverage is the true probability of its intervals, averaged over 20 new rows.
"""

import argparse

import numpy as np
from scipy import special

from truepost.analytic.constant_noise import solve
from truepost.analytic.summary import Summary
from truepost.spec import LearnedPrior, Rows, Spec

SHAPES = [(6, 1), (6, 3), (6, 12), (12, 3), (20, 100), (50, 5), (50, 100), (500, 5)]
# The sd of the signal over the sd of the noise.
RATIOS = [0.3, 1, 3]


def coverage(rows: int, columns: int, ratio: float, rng: np.random.Generator) -> float:
    design = np.column_stack([np.ones(rows + 20), rng.normal(size=(rows + 20, columns))])
    truth = design @ np.append(5, rng.normal(0, ratio / np.sqrt(columns), columns))
    y = truth[:rows] + rng.normal(size=rows)
    features = range(columns + 1)
    spec = Spec(tuple(map(str, features)), ("y",), True, tuple(features), LearnedPrior(), None)
    (solution,) = solve(Summary.of(Rows(design[:rows], y[:, None], np.ones(rows))), spec)
    lower, upper = solution.predict(Rows.to_predict(design[rows:])).interval(0.9)
    return float(np.mean(special.ndtr(upper - truth[rows:]) - special.ndtr(lower - truth[rows:])))


def main(data_sets: int) -> None:
    rng = np.random.default_rng(0)
    print(f"| rows | predictors | {' | '.join(f'signal/noise {ratio}' for ratio in RATIOS)} |")
    print("|---" * (2 + len(RATIOS)) + "|")
    for rows, columns in SHAPES:
        cells = []
        for ratio in RATIOS:
            each = [100 * coverage(rows, columns, ratio, rng) for _ in range(data_sets)]
            cells.append(f"{np.mean(each):.1f} ± {np.std(each) / np.sqrt(data_sets):.1f}")
        print(f"| {rows} | {columns} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-sets", type=int, default=200)
    main(**vars(parser.parse_args()))
