"""How much CPU time do `derive` and its summary take, and how large is the error estimate?"""

import sys
import time

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import truepost
from truepost.integrate.lattice import Lattice

RNG = np.random.default_rng(0)


def hierarchy(groups: int, spread: float, centred: bool = True) -> None:
    group = np.arange(5 * groups) % groups
    y = RNG.normal(0, spread, groups)[group] + RNG.normal(size=len(group))
    mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
    if centred:
        theta = pm.Normal("theta", mu, tau, shape=groups)
    else:
        theta = pm.Deterministic("theta", mu + tau * pm.Normal("z", shape=groups))
    pm.Normal("y", pt.take(theta, group), pm.HalfNormal("sigma"), observed=y)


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
    "499 groups, centred": lambda: hierarchy(499, 1),
    "499 groups, non-centred": lambda: hierarchy(499, 1, centred=False),
    "random walk, 500 steps": lambda: random_walk(500),
    "regression, 2000 rows x 500": lambda: regression(2000, 500),
    "Gaussian process, 30 points": lambda: process(30),
    "499 groups that do not differ, centred": lambda: hierarchy(499, 0),
}


def main(wanted: list[str]) -> None:
    print("| model | scalars | nodes | error estimate | CPU seconds |\n|---|---|---|---|---|")
    for name, build in CASES.items():
        with pm.Model() as model:
            build()
        if wanted and not any(word in name for word in wanted):
            continue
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


if __name__ == "__main__":
    main(sys.argv[1:])
