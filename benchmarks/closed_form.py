"""How long does the closed form take from arrays and from a DataFrame, with both scales learned?

The peer is scikit-learn's BayesianRidge, and the limit is one XᵀX, which any method must at least
match in work. The methods take turns, and each one's median is shown. On a busy machine, use
--cpu with OPENBLAS_NUM_THREADS=1.
"""

import argparse
import time
from collections.abc import Callable

import numpy as np
import pandas as pd
from sklearn.linear_model import BayesianRidge

import truepost
from truepost.sklearn import BayesianRegressor

SHAPES = [(1_000_000, 20), (300_000, 100)]


def methods(rows: int, columns: int) -> dict[str, Callable[[], object]]:
    rng = np.random.default_rng(0)
    x = rng.normal(5, 1, (rows, columns))
    y = x @ rng.normal(size=columns) + rng.normal(size=rows)
    collinear = x.copy()
    collinear[:, 0] = x[:, 1] + 1e-3 * x[:, 0]
    frame = pd.DataFrame(x).add_prefix("x").assign(y=y)
    return {
        "XᵀX": lambda: x.T @ x,
        "BayesianRidge": lambda: BayesianRidge().fit(x, y),
        "truepost": lambda: BayesianRegressor().fit(x, y).coef_,
        "truepost, nearly collinear (QR)": lambda: BayesianRegressor().fit(collinear, y).coef_,
        "truepost.fit, from a DataFrame": lambda: truepost.fit("y ~ .", frame).posterior.mean,
    }


def seconds(work: Callable[[], object], cpu: bool) -> float:
    clock = time.process_time if cpu else time.perf_counter
    start = clock()
    work()
    return clock() - start


def main(repeats: int, cpu: bool) -> None:
    for rows, columns in SHAPES:
        each = methods(rows, columns)
        turns = [{name: seconds(work, cpu) for name, work in each.items()} for _ in range(repeats)]
        times = pd.DataFrame(turns).median()
        table = {
            "seconds": times,
            "times the limit": times / times["XᵀX"],
            "times faster than the peer": times["BayesianRidge"] / times,
        }
        print(f"\n{rows:,} x {columns}\n{pd.DataFrame(table).round(3).to_string()}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--cpu", action="store_true", help="count CPU time, not time on the clock")
    main(**vars(parser.parse_args()))
