"""Fit 1e8 generated rows on two worker processes, then sample, check and report from the summary.

    python benchmarks/cluster.py [ROWS]

Each worker generates the partitions that it reads, so no file is needed. The true weights are
known, and the last column says how many posterior sds each estimate is from its own.
"""

import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

import truepost

PARTITION = 500_000
SITES = ["east", "north", "south", "late"]
TRUTH = {"Intercept": 1.0, "x1": 0.5, "x2": -1.0, "x3": 2.0, "x4": 0.0} | {
    f"site[T.{site}]": float(effect) for effect, site in enumerate(SITES) if effect
}


def partition(start: int, rows: int) -> pd.DataFrame:
    """The site `late` occurs only in the last hundred rows of all."""
    index = pd.RangeIndex(start, min(start + PARTITION, rows))
    rng = np.random.default_rng(start)
    x = {f"x{i}": rng.normal(size=len(index)) for i in range(1, 5)}
    site = np.where(index >= rows - 100, 3, rng.integers(0, 3, len(index)))
    y = 1 + sum(TRUTH[name] * x[name] for name in x) + site + rng.normal(size=len(index))
    return pd.DataFrame(
        x | {"site": pd.Categorical.from_codes(site, pd.Index(SITES)), "y": y}, index
    )


def usage() -> tuple[float, float]:
    """This process's CPU seconds and peak resident megabytes."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return time.process_time(), peak / (2**20 if sys.platform == "darwin" else 2**10)


@contextmanager
def timed(step: str) -> Iterator[None]:
    wall, cpu = time.perf_counter(), time.process_time()
    yield
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    print(f"{step}: {wall:.1f} s wall, {cpu:.1f} s CPU here, peak {usage()[1]:.0f} MB", flush=True)


def main(rows: int) -> None:
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
    )
    with cluster, Client(cluster) as client:
        data = dd.from_map(partition, range(0, rows, PARTITION), rows=rows, meta=partition(0, 0))
        with timed(f"Closed form of {rows:,} rows in {data.npartitions} partitions"):
            fit = truepost.fit("y ~ x1 + x2 + x3 + x4 + site", data)
        for cpu, peak in cast(dict, client.run(usage)).values():
            print(f"  a worker: {cpu:.1f} s CPU, peak {peak:.0f} MB")
    with timed("NUTS"):
        trace = fit.sample(seed=1)
    with timed("Check"):
        verdict = truepost.check(trace, fit.posterior)
    with timed("Report"), tempfile.TemporaryDirectory() as folder:
        fit.report(Path(folder) / "report.html", trace, verdict)
    print(f"{fit.state.summary.rows:,} rows; NUTS {verdict.status}")
    posterior = fit.posteriors["y"]
    table = pd.DataFrame(
        {"mean": posterior.mean, "sd": np.sqrt(np.diag(posterior.covariance))},
        index=list(fit.features.names),
    ).assign(truth=pd.Series(TRUTH))
    print(table.assign(z=(table["mean"] - table["truth"]) / table["sd"]).to_string())


if __name__ == "__main__":
    main(int(float(sys.argv[1])) if len(sys.argv) > 1 else 10**8)
