"""What is lost by predicting with the MAP weights alone?

The plug-in N(φᵀw_MAP, σ²) has the same width everywhere. The predictive distribution adds the
weights' own uncertainty. Each one's coverage is measured over many data sets from the true line.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
from matplotlib import pyplot as plt
from scipy import stats
from xarray import DataTree

import truepost
from shared.nuts import draw_prediction, weights_in
from truepost.report.style import BEYOND_FILL, EXACT, GUIDE, WRONG
from truepost.studies import (
    LINE,
    FalseAlarmRate,
    Out,
    Seed,
    run,
    save_figure,
    shared_legend,
    show_table,
)

DATA_SETS, X = 500, LINE.grid(81)


def intervals(fit: truepost.Fit) -> np.ndarray:
    """90% intervals along X: (predictive or plug-in, lower or upper, x)."""
    w0, w1 = fit.posterior.map
    plug_in = stats.norm.interval(0.9, w0 + w1 * X, LINE.noise_sd)
    return np.array([fit.predict({"x": X}).interval(0.9), plug_in])


def coverage(fit: truepost.Fit) -> np.ndarray:
    """The chance that a new observation falls in each interval: (predictive or plug-in, x)."""
    below = stats.norm.cdf(intervals(fit), LINE.truth(X), LINE.noise_sd)
    return below[:, 1] - below[:, 0]


def sample(data: pd.DataFrame, seed: int) -> DataTree:
    x, y = data["x"].to_numpy(), data["y"].to_numpy()
    nuts = {"adaptation": "low_rank"}
    with pm.Model(coords={"feature": ["Intercept", "x"]}):
        w = pm.Normal("w", mu=0, tau=LINE.prior_precision, dims="feature")
        pm.Normal("y", mu=w[0] + w[1] * x, sigma=LINE.noise_sd, observed=y)
        return pm.sample(
            2000, chains=4, nuts_sampler="nutpie", nuts=nuts, random_seed=seed, quiet=True
        )


def main(
    out: Out = Path("out"), seed: Seed = 0, false_alarm_rate: FalseAlarmRate = 0.01
) -> truepost.Verdict:
    rng = np.random.default_rng(seed)
    tables = [LINE.draw(rng) for _ in range(DATA_SETS)]
    fits, trace = [LINE.fit("y ~ x", data) for data in tables], sample(tables[0], seed)
    verdict = truepost.check(trace, fits[0].posterior, false_alarm_rate=false_alarm_rate)
    print(verdict, end="\n\n")

    covered, (low, high) = np.array([coverage(fit) for fit in fits]), LINE.spans[0]
    inside = (low <= X) & (high >= X)
    regions = {"inside the data": inside, "outside": ~inside, f"at x = {X[-1]:g}": X[-1] == X}
    each = np.array([covered[..., where].mean(axis=-1) for where in regions.values()])
    mean, error = each.mean(axis=1), stats.sem(each, axis=1)
    print(f"Coverage of 90% intervals over {DATA_SETS} data sets, with its standard error")
    show_table(
        {
            "": list(regions),
            "predictive": [
                f"{m:.1%} ± {e:.2%}" for m, e in zip(mean[:, 0], error[:, 0], strict=True)
            ],
            "plug-in": [f"{m:.1%} ± {e:.2%}" for m, e in zip(mean[:, 1], error[:, 1], strict=True)],
        }
    )

    figure, (left, right) = plt.subplots(1, 2, figsize=(8, 3.9))
    near = np.abs(X - 1) <= 5
    draw_prediction(left, fits[0], X[near], weights_in(trace))
    left.plot(
        X[near], intervals(fits[0])[1].T[near], color=WRONG, lw=1, label=["90% plug-in at MAP", "_"]
    )
    left.plot(X[near], LINE.truth(X[near]), color=EXACT, ls=":", lw=1, label="truth")
    left.set(title="One data set")

    right.axvspan(low, high, color=BEYOND_FILL)
    right.annotate("data", ((low + high) / 2, 3), ha="center")
    right.axhline(90, color=GUIDE, ls="--", lw=1)
    for name, colour, curve in zip(
        ("predictive", "plug-in"), (EXACT, WRONG), covered.mean(0), strict=True
    ):
        right.plot(X, 100 * curve, color=colour)
        right.annotate(
            name,
            (X[-1], 100 * curve[-1]),
            (0, -13),
            textcoords="offset points",
            ha="right",
            color=colour,
        )
    right.set(title=f"Mean of {DATA_SETS} data sets", xlabel="x", ylim=(0, 100))
    right.set_ylabel("coverage of the 90% interval (%)")
    shared_legend(figure, columns=4)
    save_figure(figure, out / "plug_in.png")
    return verdict


if __name__ == "__main__":
    run(main)
