"""How well does the default `y ~ gp(x1, x2, ...)` predict six UCI data sets?

The 20 splits of each, 90% for training, are those of Hernández-Lobato and Adams (2015).
TRUEPOST_REFERENCE_DATA must name a folder with uci/NAME/data.csv, which has the response last, and
uci/NAME/test_splits.json, which lists each split's test rows from 0.

Each split's scores are appended to the --out file, and a split found there is not run again.
"""

import argparse
import json
import os
import time
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import truepost

# Test log-likelihood of deep ensembles (Lakshminarayanan et al. 2017), from arXiv:2405.09536.
DEEP_ENSEMBLES = {
    "concrete": -3.06,
    "energy": -1.38,
    "yacht": -1.18,
    "wine-quality-red": -0.94,
    "power-plant": -2.79,
    "kin8nm": 1.20,
}
SPLITS = 20


def score(data: pd.DataFrame, test_rows: list[int]) -> dict[str, float | str | None]:
    *inputs, response = data.columns
    train, test = data.drop(index=test_rows), data.loc[test_rows]
    start = time.process_time()
    fit = truepost.fit(f"{response} ~ gp({', '.join(inputs)})", train)
    seconds = time.process_time() - start

    prediction, y = fit.predict(test[inputs]), test[response].to_numpy()
    log_density, (lower, upper) = prediction.log_density(y), prediction.interval(0.9)
    repeats = pd.MultiIndex.from_frame(test[inputs]).isin(pd.MultiIndex.from_frame(train[inputs]))
    (state,) = fit.features.to_json()["states"].values()
    return {
        "log_likelihood": float(log_density.mean()),
        "rmse": float(np.sqrt(np.mean((y - prediction.mean) ** 2))),
        "coverage": 100 * float(np.mean((lower <= y) & (y <= upper))),
        "seconds": seconds,
        "kernel": state["kernel"],
        "centres": len(state["centres"]),
        "noise_sd": float(np.sqrt(prediction.aleatoric_variance.mean())),
        "repeats": 100 * float(repeats.mean()),
        "on_repeats": float(log_density[repeats].mean()) if repeats.any() else None,
        "on_new_rows": float(log_density[~repeats].mean()),
    }


def show(results: pd.DataFrame) -> None:
    """Means over the splits, each with its standard error."""

    def cell(values: pd.Series, form: str) -> str:
        return f"{values.mean():{form}} ± {values.sem():{form}}"

    by_name = [(name, results[results["name"] == name]) for name in DEEP_ENSEMBLES]
    print("| data | splits | log-likelihood | deep ensembles | RMSE | 90% coverage ", end="")
    print("| CPU seconds (most) | centres | kernels |\n" + "|---" * 9 + "|")
    for name, of in by_name:
        if len(of):
            kernels = ", ".join(f"{k} ×{n}" for k, n in of["kernel"].value_counts().items())
            print(
                f"| {name} | {len(of)} | {cell(of['log_likelihood'], '.3f')} "
                f"| {DEEP_ENSEMBLES[name]:.2f} "
                f"| {cell(of['rmse'], '.4f' if of['rmse'].mean() < 0.1 else '.3f')} "
                f"| {cell(of['coverage'], '.1f')} "
                f"| {of['seconds'].mean():.1f} ({of['seconds'].max():.1f}) "
                f"| {of['centres'].mean():.0f} | {kernels} |"
            )
    print(
        "\n| data | test rows that repeat a training row's inputs | log-likelihood on them ", end=""
    )
    print("| on the rest | noise sd |\n" + "|---" * 5 + "|")
    for name, of in by_name:
        if of["repeats"].mean() > 1:
            print(
                f"| {name} | {of['repeats'].mean():.0f}% | {cell(of['on_repeats'], '.3f')} "
                f"| {cell(of['on_new_rows'], '.3f')} | {cell(of['noise_sd'], '.3f')} |"
            )


def main(folder: Path, out: Path, names: list[str], splits: int) -> None:
    out.parent.mkdir(parents=True, exist_ok=True)
    results = list(map(json.loads, out.read_text().splitlines())) if out.exists() else []
    done = {(result["name"], result["split"]) for result in results}
    # Split by split, so that a run that is cut short has some of every data set.
    for split, name in ((s, n) for s in range(splits) for n in names if (n, s) not in done):
        data = pd.read_csv(folder / name / "data.csv")
        test_rows = json.loads((folder / name / "test_splits.json").read_text())[split]
        results.append({"name": name, "split": split} | score(data, test_rows))
        with out.open("a") as file:
            print(json.dumps(results[-1]), file=file)
    show(pd.DataFrame(results))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("out/uci.jsonl"))
    parser.add_argument("--names", nargs="+", choices=DEEP_ENSEMBLES, default=list(DEEP_ENSEMBLES))
    parser.add_argument("--splits", type=int, choices=range(1, SPLITS + 1), default=SPLITS)
    options = parser.parse_args()
    uci = Path(os.environ.get("TRUEPOST_REFERENCE_DATA", "")) / "uci"
    if not uci.is_dir():
        parser.error("set TRUEPOST_REFERENCE_DATA to a folder that holds uci/")
    with threadpool_limits(1):
        main(uci, **vars(options))
