"""Peak memory and time of fit, update and predict as a table grows tenfold.

    python benchmarks/streaming.py [ROWS]

Each command runs in a process of its own, on ROWS (1e6 by default) and on ten times as many. The
files are written to the temporary folder, and take about 2 GB at the default size.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FORMULA = "y ~ x1 + x2 + x3 + x4 + site"
CHUNK = 100_000


def write_table(path: Path, rows: int) -> None:
    """The site `late` occurs only in the last ten rows."""
    import numpy as np
    import pyarrow as pa
    from pyarrow import csv, parquet

    rng, writer = np.random.default_rng(0), None
    for start in range(0, rows, CHUNK):
        x = rng.normal(size=(4, min(CHUNK, rows - start))).round(5)
        site = rng.integers(0, 3, x.shape[1])
        site[np.arange(start, start + len(site)) >= rows - 10] = 3
        y = 1 + np.array([0.5, -1, 2, 0]) @ x + site + rng.normal(size=len(site))
        columns = {f"x{i}": column for i, column in enumerate(x, 1)}
        columns["site"] = np.array(["east", "north", "south", "late"])[site]
        table = pa.table(columns | {"y": y.round(5)})
        if writer is None:
            kind = csv.CSVWriter if path.suffix == ".csv" else parquet.ParquetWriter
            writer = kind(path, table.schema)
        writer.write_table(table)
    if writer:
        writer.close()


def measure(*arguments: object) -> tuple[float, float, float]:
    """Peak resident megabytes, CPU seconds and wall seconds."""
    command, started = [sys.executable, *map(str, arguments)], time.perf_counter()
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            output.seek(0)
            raise SystemExit(f"{' '.join(command)} failed:\n{output.read()}")
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return megabytes, usage.ru_utime + usage.ru_stime, time.perf_counter() - started


def run_commands(suffix: str, rows: int) -> dict[str, tuple[float, float, float]]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        data, fit = folder / f"table{suffix}", folder / "fit"
        # In another process, since a child's peak starts from the size of its parent.
        measure(__file__, rows, data)
        commands = {
            "fit": (data, FORMULA, "--out", fit, "--no-mcmc", "--no-report"),
            "update": (fit, data, "--out", folder / "updated"),
            "predict": (fit, data, "--out", folder / "predictions.csv"),
        }
        return {verb: measure("-m", "truepost", verb, *rest) for verb, rest in commands.items()}


def main(rows: int) -> None:
    print(f"From {rows:,} to {10 * rows:,} rows\n")
    print("| command | format | peak MB | CPU seconds | wall seconds |\n|---|---|---|---|---|")
    for suffix, label in ((".csv", "CSV"), (".parquet", "Parquet")):
        small, large = run_commands(suffix, rows), run_commands(suffix, 10 * rows)
        for verb in small:
            pairs = zip(small[verb], large[verb], (0, 1, 1), strict=True)
            cells = (f"{a:.{digits}f} to {b:.{digits}f} (×{b / a:.2f})" for a, b, digits in pairs)
            print(f"| `{verb}` | {label} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    count = int(float(sys.argv[1])) if len(sys.argv) > 1 else 10**6
    if len(sys.argv) > 2:
        write_table(Path(sys.argv[2]), count)
    else:
        main(count)
