"""How does the posterior of a line change as rows arrive one at a time?

Each posterior is the prior for the next row, and the last equals one fit to all the rows.
"""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import nutpie
import pandas as pd
import pymc as pm
from matplotlib import pyplot as plt
from scipy import stats
from xarray import DataTree

import truepost
from shared.nuts import check_each, draw_ellipses, weights_in
from truepost.report.style import GUIDE, SAMPLED, WRONG, draw_data, tint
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

SHOWN, LINES = (0, 1, 2, 20), 8
TRUE_WEIGHTS, REACH = (-0.3, 0.5), 1.9


def sample(tables: list[pd.DataFrame], seed: int) -> list[DataTree]:
    """NUTS on each table. The model is compiled once."""
    with pm.Model(coords={"feature": ["Intercept", "x"]}) as model:
        x, y = pm.Data("x", tables[-1]["x"]), pm.Data("y", tables[-1]["y"])
        w = pm.Normal("w", mu=0, tau=LINE.prior_precision, dims="feature")
        pm.Normal("likelihood", mu=w[0] + w[1] * x, sigma=LINE.noise_sd, observed=y)
    compiled: Any = nutpie.compile_pymc_model(model)
    return [
        nutpie.sample(
            compiled.with_data(x=data["x"], y=data["y"]),
            draws=2000,
            chains=4,
            adaptation="low_rank",
            seed=seed + i,
            progress_bar=False,
        )
        for i, data in enumerate(tables)
    ]


def main(
    out: Out = Path("out"), seed: Seed = 0, false_alarm_rate: FalseAlarmRate = 0.01
) -> list[truepost.Verdict]:
    data = LINE.draw(seed, rows=SHOWN[-1])
    fits = [LINE.fit("y ~ x", data.iloc[:0])]
    # One row cannot settle two weights, which is the point here and needs no warning.
    with warnings.catch_warnings(action="ignore", category=truepost.FitWarning):
        for i in range(len(data)):
            fits.append(fits[-1].update(data.iloc[[i]]))
    traces = sample([data.iloc[:n] for n in SHOWN], seed)
    verdicts = check_each(traces, [fits[n] for n in SHOWN], false_alarm_rate)
    weights = [weights_in(trace) for trace in traces]

    table = np.array([[*fits[n].posterior.mean, *fits[n].posterior.sd] for n in SHOWN])
    show_table(
        {"rows": SHOWN, **dict(zip(["w₀", "w₁", "sd of w₀", "sd of w₁"], table.T, strict=True))}
    )
    last, batch = fits[-1].posterior, LINE.fit("y ~ x", data).posterior
    gap = max(abs(last.mean - batch.mean).max(), abs(last.covariance - batch.covariance).max())
    print(f"Row by row against one batch: no mean or covariance differs by more than {gap:.1g}.")

    figure, panels = plt.subplots(3, len(SHOWN), figsize=(8, 6.3), sharex="row", sharey="row")
    w0, w1 = np.meshgrid(*[np.linspace(-REACH, REACH, 150)] * 2)
    ends, shades = np.array([0, 2]), [tint(GUIDE, s) for s in (0.25, 0.5, 0.8)]
    for n, draws, (top, middle, bottom) in zip(SHOWN, weights, panels.T, strict=True):
        top.set(title=f"{n} row{'s' * (n != 1)}", xlabel="intercept w₀")
        if n:
            x, y = data.iloc[n - 1]
            likelihood = stats.norm.pdf(y, w0 + w1 * x, LINE.noise_sd)
            top.contourf(w0, w1, likelihood / likelihood.max(), [0.05, 0.3, 0.7, 1], colors=shades)

        draw_ellipses(middle, fits[n].posterior.mean, fits[n].posterior.covariance, draws)
        for axes in (top, middle):
            axes.plot(*TRUE_WEIGHTS, "+", color=WRONG, ms=6, mew=1.3, label="true weights")
            axes.set(xlim=(-REACH, REACH), ylim=(-REACH, REACH), ylabel="")

        for intercept, slope in draws[:: len(draws) // LINES]:
            bottom.plot(
                ends, intercept + slope * ends, color=SAMPLED, lw=0.8, zorder=1, label="NUTS lines"
            )
        draw_data(bottom, data["x"][:n], data["y"][:n])
        bottom.set(xlabel="x", xlim=(0, 2), ylim=(-1.6, 1.6))

    names = "Likelihood of the newest row\nslope w₁", "Posterior\nslope w₁", "Sampled lines\ny"
    for axes, name in zip(panels[:, 0], names, strict=True):
        axes.set_ylabel(name)
    shared_legend(figure)
    save_figure(figure, out / "sequential_updating.png")
    return verdicts


if __name__ == "__main__":
    run(main)
