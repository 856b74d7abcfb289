"""What does a new group add to the epistemic variance, and which rows remove that?

Its effect is a fresh draw from N(0, s²), so its mean starts with the variance v = s² + Var(w₀).
After n rows of its own that is 1 / (1/v + n/σ²), given s and σ. Rows of other groups only tell s
and w₀ better. Here s and σ are learned, and the formula takes their true values.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import pyplot as plt

import truepost
from truepost.arrays import Array
from truepost.report.style import ALEATORIC, DATA, EPISTEMIC, EPISTEMIC_FILL, EXACT, GUIDE, SERIES
from truepost.studies import Out, Seed, Small, run, save_figure, shared_legend, show_table

GROUPS, ROWS_EACH, GROUP_SD, NOISE_SD = 30, 8, 1.0, 2.0
NEW, ITS_MEAN = {"g": [-1]}, 1.5
SIZES = np.array([0, 1, 2, 4, 8, 16, 32, 64, 128])


def variance_by_formula(own_rows: Array) -> Array:
    start = GROUP_SD**2 + (GROUP_SD**2 + NOISE_SD**2 / ROWS_EACH) / GROUPS
    return 1 / (1 / start + own_rows / NOISE_SD**2)


def main(out: Out = Path("out"), seed: Seed = 0, small: Small = False) -> None:
    rng, sizes = np.random.default_rng(seed), SIZES[::2] if small else SIZES
    means = rng.normal(0, GROUP_SD, GROUPS)
    g = np.arange(GROUPS * ROWS_EACH + sizes[-1]) % GROUPS
    others = pd.DataFrame({"g": g, "y": rng.normal(means[g], NOISE_SD)})
    own = pd.DataFrame({"g": NEW["g"][0], "y": rng.normal(ITS_MEAN, NOISE_SD, sizes[-1])})
    fit = truepost.fit("y ~ 1 + (1 | g)", others[: GROUPS * ROWS_EACH])
    from_own, from_others = (
        [(fit.update(rows[:n]) if n else fit).predict(NEW) for n in sizes]
        for rows in (own, others[GROUPS * ROWS_EACH :])
    )
    pooled = np.concatenate([each.mean for each in from_own])
    unpooled = np.array([own["y"][:n].mean() for n in sizes])
    columns = {
        "rows of its own": np.concatenate([each.epistemic_variance for each in from_own]),
        "by the formula": variance_by_formula(sizes),
        "rows of others": np.concatenate([each.epistemic_variance for each in from_others]),
        "aleatoric": np.concatenate([each.aleatoric_variance for each in from_own]),
    }
    known = fit.predict({"g": range(GROUPS)}).epistemic_variance.mean()
    print(f"A known group of {ROWS_EACH} rows has an epistemic variance of {known:.3g}.")
    print("That of a new group, after more rows")
    show_table({"rows": sizes, **columns, "pooled mean": pooled, "own mean": unpooled})

    figure, (left, right) = plt.subplots(1, 2, figsize=(8, 3.8), sharex=True)
    left.plot(sizes, columns["aleatoric"], color=ALEATORIC, label="aleatoric")
    left.plot(sizes, columns["rows of others"], color=EPISTEMIC, ls=":", label="others' rows")
    left.plot(sizes, columns["rows of its own"], "o-", color=EPISTEMIC, ms=3, label="its own rows")
    left.plot(sizes, columns["by the formula"], color=EXACT, lw=0.8, label="1 / (1/v + n/σ²)")
    left.plot(sizes[1:], NOISE_SD**2 / sizes[1:], color=GUIDE, ls="--", lw=1, label="σ²/n")
    left.set(title="the new group's variance", yscale="log", ylabel="variance")

    bounds = np.hstack([each.interval(0.9, noise=False) for each in from_own])
    right.fill_between(sizes, *bounds, color=EPISTEMIC_FILL, lw=0, label="pooled mean, 90%")
    right.plot(sizes, pooled, color=EXACT, lw=1.2)
    right.plot(sizes, unpooled, "o", color=DATA, ms=4, label="its rows' own mean")
    right.axhline(ITS_MEAN, color=SERIES[1], lw=1, label="its true mean")
    right.set(title="its mean, as its own rows arrive", ylabel="y")
    for axes in (left, right):
        axes.set_xscale("symlog", linthresh=1, linscale=0.35)
        axes.set_xticks(sizes, [str(n) for n in sizes])
        axes.set_xticks([], minor=True)
        axes.set(xlabel="new rows, n", xlim=(-0.2, 1.15 * sizes[-1]))
    shared_legend(figure, 4)
    save_figure(figure, out / "partial_pooling.png")


if __name__ == "__main__":
    run(main)
