"""Does it pay to choose where to measure?

On the lecture's problem with nine bumps, σ and α are known, so the epistemic variance depends only
on where the rows are. `plan` takes the row that removes the most of it, one after another. It is
set beside rows at random and rows evenly spaced, from no data and from data on one half alone.
"""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import pyplot as plt

import truepost
from truepost.arrays import Array
from truepost.report.style import DATA, EPISTEMIC, GUIDE, SERIES, tint
from truepost.studies import (
    SINUSOID,
    Out,
    Seed,
    Small,
    run,
    save_figure,
    shared_legend,
    show_table,
)

FORMULA = "y ~ 0 + rbf(x, 9, lower_bound=0, upper_bound=1)"
CANDIDATES = pd.DataFrame({"x": np.linspace(0, 1, 201)})
SIZES = np.array([1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 15, 18, 22, 27, 33, 40, 50])
PRINTED = np.isin(SIZES, [5, 10, 22, 50])


def variance_left(fit: truepost.Fit, x: Array) -> float:
    """The mean epistemic variance over the candidates after measuring at x. Any y will do."""
    with warnings.catch_warnings(action="ignore", category=truepost.FitWarning):  # about those y
        updated = fit.update({"x": x, "y": 0 * x})
    return float(updated.predict(CANDIDATES).epistemic_variance.mean())


def main(out: Out = Path("out"), seed: Seed = 0, small: Small = False) -> None:
    rng, repeats = np.random.default_rng(seed), 10 if small else 100
    data = SINUSOID.draw(rng)
    starts = {"from no rows": data.iloc[:0], "from the rows below x = 0.5": data.query("x < 0.5")}
    figure, panels = plt.subplots(2, 2, figsize=(8, 5.6), sharey="row", height_ratios=[3, 2])
    for (above, below), (title, rows) in zip(panels.T, starts.items(), strict=True):
        fit = SINUSOID.fit(FORMULA, rows)
        chosen = fit.plan(CANDIDATES, SIZES[-1])["x"].to_numpy()
        planned = np.array([variance_left(fit, chosen[:n]) for n in SIZES])
        # The middles of n equal stretches. Unlike the others, this must know n beforehand.
        even = np.array([variance_left(fit, (np.arange(n) + 0.5) / n) for n in SIZES])
        draws = rng.uniform(size=(repeats, SIZES[-1]))
        random = [[variance_left(fit, x[:n]) for n in SIZES] for x in draws]
        low, middle, high = np.quantile(random, [0.05, 0.5, 0.95], axis=0)

        print(f"Mean epistemic variance, {title} ({len(rows)} rows)")
        columns = {"new rows": SIZES, "planned": planned, "even": even, "random, median": middle}
        show_table({name: values[PRINTED] for name, values in columns.items()})

        above.fill_between(SIZES, low, high, color=tint(GUIDE, 0.3), lw=0)
        above.loglog(SIZES, middle, color=DATA, lw=1, label="random: median and 90% of runs")
        above.loglog(SIZES, even, color=SERIES[1], label="evenly spaced")
        above.loglog(SIZES, planned, color=EPISTEMIC, label="planned")
        above.set(title=title, xlabel="new rows")
        below.plot(chosen, np.arange(1, len(chosen) + 1), "o", color=EPISTEMIC, ms=3)
        below.plot(rows["x"], np.full(len(rows), -2), "|", color=DATA, label="rows at the start")
        below.set(xlabel="x")
    panels[0, 0].set_ylabel("mean epistemic variance on [0, 1]")
    panels[1, 0].set_ylabel("place in the plan")
    shared_legend(figure)
    save_figure(figure, out / "what_to_measure_next.png")


if __name__ == "__main__":
    run(main)
