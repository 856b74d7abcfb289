"""Does it matter whether the noise is the same everywhere?

One curve is fitted twice to data whose noise changes along x: with a constant σ, and with log σ
linear in a few bumps. Both sets of 90% intervals hold about 90% of new rows overall. But those of
constant noise get there by holding every row where it is quiet and too few where it is not.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
from matplotlib import pyplot as plt

import truepost
from truepost.report.style import ALEATORIC, EXACT, GUIDE, draw_bands, draw_data
from truepost.studies import FalseAlarmRate, Out, Seed, run, save_figure, shared_legend, show_table

MEAN, NOISE = "y ~ rbf(x, 9)", "~ rbf(x, 6)"
ROWS, NEW_ROWS = 200, 5000
PARTS = {"quiet (x < 0.25)": (0, 0.25), "noisy (0.45 to 0.75)": (0.45, 0.75), "all": (0, 1)}
EDGES = np.linspace(0, 1, 11)


def true_sd(x: np.ndarray) -> np.ndarray:
    return 0.05 + 0.55 * np.exp(-(((x - 0.6) / 0.2) ** 2))


def simulate(rng: np.random.Generator, rows: int) -> pd.DataFrame:
    x = rng.uniform(0, 1, rows)
    return pd.DataFrame({"x": x, "y": rng.normal(np.sin(2 * np.pi * x), true_sd(x))})


def main(
    out: Out = Path("out"), seed: Seed = 0, false_alarm_rate: FalseAlarmRate = 0.01
) -> truepost.Verdict:
    rng = np.random.default_rng(seed)
    data, new = simulate(rng, ROWS), simulate(rng, NEW_ROWS)
    varying = truepost.fit(MEAN, data, noise=NOISE, seed=seed)
    fits = {"constant noise": truepost.fit(MEAN, data), "varying noise": varying}

    # The weights' width follows the noise, which makes a mild funnel and calls for small steps.
    nuts = {"adaptation": "low_rank", "target_accept": 0.95}
    with varying.to_pymc():
        trace = pm.sample(
            2000, chains=4, nuts_sampler="nutpie", nuts=nuts, random_seed=seed, quiet=True
        )
    verdict = truepost.check(trace, varying.posterior, false_alarm_rate=false_alarm_rate)
    print(verdict, end="\n\n")

    figure, (top, (sds, coverage)) = plt.subplots(2, 2, figsize=(8, 5.6), sharex=True)
    x, new_x, new_y = np.linspace(0, 1, 201), new["x"].to_numpy(), new["y"].to_numpy()
    rows, bins = [], np.digitize(new_x, EDGES[1:-1])
    for (name, fit), axes, colour in zip(fits.items(), top, (GUIDE, ALEATORIC), strict=True):
        along, at_new = fit.predict({"x": x}), fit.predict(new)
        assert isinstance(along, truepost.Prediction)
        assert fit.leave_one_out
        inside = np.abs(at_new.cdf(new_y) - 0.5) < 0.45
        rows.append(
            {
                "model": name,
                "leave-one-out per row": fit.leave_one_out["y"].total / ROWS,
                "log density per new row": at_new.log_density(new_y).mean(),
            }
            | {part: inside[(a <= new_x) & (new_x <= b)].mean() for part, (a, b) in PARTS.items()}
        )
        draw_bands(axes, x, along)
        axes.lines[-1].set_label("mean")
        draw_data(axes, data["x"], data["y"])
        axes.set(title=name.capitalize(), ylabel="y", xlim=(0, 1))
        sds.plot(x, np.sqrt(along.aleatoric_variance), color=colour, label=name)
        held = np.bincount(bins, inside) / np.bincount(bins)
        coverage.plot((EDGES[1:] + EDGES[:-1]) / 2, 100 * held, "o-", color=colour, ms=4)
    top[1].sharey(top[0])
    sds.plot(x, true_sd(x), color=EXACT, ls="--", lw=1, label="what is right")
    sds.set(title="The aleatoric sd", xlabel="x", ylabel="sd", ylim=(0, None))
    coverage.axhline(90, color=EXACT, ls="--", lw=1)
    coverage.set(title="New rows inside their 90% intervals", xlabel="x", ylabel="%")

    print(f"The last three are the shares of {NEW_ROWS:,} new rows inside their 90% intervals.")
    show_table(pd.DataFrame(rows))
    shared_legend(figure, columns=4)
    save_figure(figure, out / "two_kinds_of_noise.png")
    return verdict


if __name__ == "__main__":
    run(main)
