"""How much CPU time do `derive` and its summary take, and how large is the error estimate?

Words on the command line choose cases. With --check it also times 4 x 1000 draws and their check.
"""

import sys
import time
from typing import Any

import bambi
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

import truepost
from truepost.integrate.lattice import Lattice

RNG = np.random.default_rng(0)


def grouped_rows(groups: int, spread: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Five rows a group, and three predictors."""
    rng = np.random.default_rng(0)
    group, x = np.arange(5 * groups) % groups, rng.normal(size=(5 * groups, 3))
    return group, x, rng.normal(0, spread, groups)[group] + x.sum(1) + rng.normal(size=len(group))


def by_bambi(groups: int) -> pm.Model:
    group, x, y = grouped_rows(groups, 1)
    frame = pd.DataFrame({"y": y, "a": x[:, 0], "b": x[:, 1], "c": x[:, 2], "g": group})
    model: Any = bambi.Model("y ~ a + b + c + (1|g)", frame)
    model.build()
    return model.backend.model


def hierarchy(groups: int, spread: float, centred: bool = True) -> None:
    group, x, y = grouped_rows(groups, spread)
    mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
    if centred:
        theta = pm.Normal("theta", mu, tau, shape=groups)
    else:
        theta = pm.Deterministic("theta", mu + tau * pm.Normal("z", shape=groups))
    mean = pt.take(theta, group) + x @ pm.Normal("w", 0, 5, shape=3)
    pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)


def random_walk(steps: int) -> None:
    start, step = pm.Normal.dist(0, 10), pm.HalfNormal("step")
    level = pm.GaussianRandomWalk("level", sigma=step, init_dist=start, shape=steps)
    y = RNG.normal(0, 0.3, steps).cumsum() + RNG.normal(size=steps)
    pm.Normal("y", level, pm.HalfNormal("sigma"), observed=y)


def regression(rows: int, columns: int) -> None:
    x = RNG.normal(size=(rows, columns))
    w = pm.Normal("w", 0, pm.HalfCauchy("tau", 1), shape=columns)
    y = x @ RNG.normal(size=columns) + RNG.normal(size=rows)
    pm.Normal("y", x @ w, pm.HalfNormal("sigma"), observed=y)


def logistic(rows: int) -> None:
    x = RNG.normal(size=(rows, 3))
    pm.Bernoulli("y", logit_p=x @ pm.Normal("w", 0, 2, shape=3), observed=RNG.random(rows) < 0.5)


def process(points: int) -> None:
    x = np.linspace(0, 10, points)
    kernel = pm.HalfNormal("height") ** 2 * pm.gp.cov.Matern52(1, pm.Gamma("length", 4, 2))
    y = np.sin(x) + RNG.normal(0, 0.2, points)
    pm.gp.Marginal(cov_func=kernel).marginal_likelihood("y", x[:, None], y, pm.HalfNormal("sigma"))


CASES = {
    "8 groups": lambda: hierarchy(8, 1),
    "regression, 100,000 rows x 20": lambda: regression(100_000, 20),
    "logistic regression, 100 rows": lambda: logistic(100),
    "500 groups, centred": lambda: hierarchy(500, 1),
    "5,000 groups, centred": lambda: hierarchy(5000, 1),
    "5,000 groups, non-centred": lambda: hierarchy(5000, 1, centred=False),
    "5,000 groups that do not differ, centred": lambda: hierarchy(5000, 0),
    "5,000 groups that do not differ, non-centred": lambda: hierarchy(5000, 0, centred=False),
    "5,000 groups, from Bambi": lambda: by_bambi(5000),
    "19,000 groups, centred": lambda: hierarchy(19_000, 1),
    "random walk, 500 steps": lambda: random_walk(500),
    "regression, 2000 rows x 500": lambda: regression(2000, 500),
    "Gaussian process, 30 points": lambda: process(30),
}


def time_the_check(exact: truepost.Posterior) -> None:
    start = time.process_time()
    trace = exact.to_arviz(seed=0)
    drawn = time.process_time()
    status = truepost.check(trace, exact).status
    print(f"| its draws | | | | {drawn - start:.1f} |")
    print(f"| their check: {status} | | | | {time.process_time() - drawn:.1f} |", flush=True)


def main(arguments: list[str]) -> None:
    wanted = [word for word in arguments if word != "--check"]
    print("| model | scalars | nodes | error estimate | CPU seconds |\n|---|---|---|---|---|")
    for name, build in CASES.items():
        if wanted and not any(word in name for word in wanted):
            continue
        with pm.Model(model=None) as own:
            model = build() or own
        start = time.process_time()
        exact = truepost.derive(model)
        exact.summary()
        seconds, scales = time.process_time() - start, exact.scales
        assert isinstance(scales, Lattice)
        nodes = np.count_nonzero(scales.mass)
        print(
            f"| {name} | {len(scales.axes)} | {nodes} | {scales.error:.0e} | {seconds:.1f} |",
            flush=True,
        )
        if "--check" in arguments:
            time_the_check(exact)


if __name__ == "__main__":
    main(sys.argv[1:])
