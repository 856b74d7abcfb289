"""How many effective draws a second does NUTS give, from a table in memory to a trace?

Each method runs 4 chains of 1,000 draws in a process of its own, with its default tuning. The time
includes building and compiling the model, but not imports. A short run beforehand fills PyTensor's
cache on disk for each, unless --cold gives each an empty one. The ESS is the lowest of the bulk
and sd ESS of any weight or of σ.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import import_module
from multiprocessing import get_context
from typing import Any

import numpy as np
import pandas as pd

COLUMNS = [f"x{j}" for j in range(20)]
FORMULA = f"y ~ {' + '.join(COLUMNS)}"
# What the methods would otherwise import on first use, inside the time.
LATE_IMPORTS = ["pytensor.link.numba.dispatch"]

# Each does its imports, and returns the work to time: (table, options) -> the draws that count.
type Work = Callable[..., Any]


def with_truepost() -> Work:
    import truepost.regression
    import truepost.regression.sampling

    def work(frame: pd.DataFrame, **options: Any) -> Any:
        trace = truepost.regression.fit(FORMULA, frame).sample(seed=1, **options)
        return trace["posterior"].to_dataset()[["w", "noise_sd"]]

    return work


def with_pymc(adaptation: Any) -> Work:
    import nutpie
    import pymc as pm

    def work(frame: pd.DataFrame, **options: Any) -> Any:
        x, y = frame[COLUMNS].to_numpy(), frame["y"].to_numpy()
        with pm.Model() as model:
            w: Any = pm.Normal("w", 0, pm.HalfCauchy("prior_sd", y.std()), shape=len(COLUMNS))
            mean = pm.Flat("intercept") + x @ w
            pm.Normal("y", mean, pm.Exponential("noise_sd", scale=y.std()), observed=y)
        compiled = nutpie.compile_pymc_model(model, freeze_model=True)
        trace: Any = nutpie.sample(
            compiled, chains=4, seed=1, adaptation=adaptation, progress_bar=False, **options
        )
        return trace["posterior"].to_dataset()[["intercept", "w", "noise_sd"]]

    return work


def with_bambi() -> Work:
    import bambi

    def work(frame: pd.DataFrame, **options: Any) -> Any:
        trace: Any = bambi.Model(FORMULA, frame).fit(
            inference_method="nutpie", chains=4, random_seed=1, progressbar=False, **options
        )
        return trace["posterior"].to_dataset()[["Intercept", *COLUMNS, "sigma"]]

    return work


METHODS = {
    "truepost": with_truepost,
    "PyMC, diagonal": partial(with_pymc, "diag"),
    "PyMC, low-rank": partial(with_pymc, "low_rank"),
    "Bambi": with_bambi,
}


def measure(method: str, rows: int, **options: Any) -> dict[str, float]:
    import arviz as az

    for module in LATE_IMPORTS:
        import_module(module)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, len(COLUMNS)))
    y = x @ rng.normal(size=len(COLUMNS)) + rng.normal(size=rows)
    frame, work = pd.DataFrame(x, columns=COLUMNS).assign(y=y), METHODS[method]()
    start = time.perf_counter()
    draws = work(frame, **options)
    seconds = time.perf_counter() - start
    both: Any = [az.ess(draws, method=kind) for kind in ("bulk", "sd")]
    ess = min(float(values.min()) for each in both for values in each.values())
    return {"seconds": seconds, "ESS": ess, "ESS a second": ess / seconds}


def in_new_process(method: str, rows: int, cold: bool, **options: Any) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as empty:
        if cold:
            os.environ["PYTENSOR_FLAGS"] = f"base_compiledir={empty}"
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            return pool.submit(measure, method, rows, **options).result()


def main(rows: list[int], methods: list[str], cold: bool) -> None:
    # The chains run in parallel, so BLAS threads would only slow the peers.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    for count in rows:
        for method in [] if cold else methods:
            in_new_process(method, count, cold, draws=4, tune=4)
        table = pd.DataFrame({name: in_new_process(name, count, cold) for name in methods}).T
        table["truepost's ratio"] = table["ESS a second"]["truepost"] / table["ESS a second"]
        print(f"\n{count:,} x {len(COLUMNS)}\n{table.round(1).to_string()}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 300_000])
    parser.add_argument("--peers", nargs="+", choices=[*METHODS][1:], default=[*METHODS][1:])
    parser.add_argument("--cold", action="store_true", help="compile everything anew")
    given = parser.parse_args()
    main(given.rows, ["truepost", *given.peers], given.cold)
