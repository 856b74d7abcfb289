"""Which part of a prediction's variance do more rows remove?

The variance at x is 1/β + φᵀΣφ. The second, epistemic part falls as 1/N. The first, aleatoric part
stays, and where σ is learned it settles on the true noise.
"""

from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import nutpie
import pandas as pd
import pymc as pm
from matplotlib import pyplot as plt
from xarray import DataTree

import truepost
from shared.nuts import check_each, mark_sampled, weights_in
from truepost.report.style import ALEATORIC, EPISTEMIC, EXACT, GUIDE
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

SIZES = np.unique(np.geomspace(3, 30_000, 33).round().astype(int))
SAMPLED_AT, X = slice(6, None, 10), 3.0
NOISE = {"σ given": LINE.noise_sd, "σ learned": None}


def sample(tables: list[pd.DataFrame], noise_sd: float | None, seed: int) -> list[DataTree]:
    """NUTS on each table. A σ that is not given has the default prior, whose mean is sd(y)."""
    with pm.Model(coords={"feature": ["Intercept", "x"]}) as model:
        x, y = pm.Data("x", tables[-1]["x"]), pm.Data("y", tables[-1]["y"])
        sigma = noise_sd or pm.Exponential("noise_sd", scale=pm.math.std(y))
        w = pm.Normal("w", mu=0, tau=LINE.prior_precision, dims="feature")
        pm.Normal("likelihood", mu=w[0] + w[1] * x, sigma=sigma, observed=y)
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
    data, verdicts = LINE.draw(seed, rows=SIZES[-1]), []
    figure, panels = plt.subplots(1, 2, figsize=(8, 3.6), sharey=True)
    for axes, (title, noise_sd) in zip(panels, NOISE.items(), strict=True):
        first = data.iloc[: SIZES[0]]
        fits = [
            truepost.fit("y ~ x", first, prior_precision=LINE.prior_precision, noise_sd=noise_sd)
        ]
        for start, stop in pairwise(SIZES):
            fits.append(fits[-1].update(data.iloc[start:stop]))
        predictions = [fit.predict({"x": [X]}) for fit in fits]
        epistemic = np.concatenate([p.epistemic_variance for p in predictions])
        aleatoric = np.concatenate([p.aleatoric_variance for p in predictions])

        print(f"At x = {X:g}, with {title}")
        traces = sample([data.iloc[:n] for n in SIZES[SAMPLED_AT]], noise_sd, seed)
        verdicts += check_each(traces, fits[SAMPLED_AT], false_alarm_rate / len(NOISE))
        sampled = [np.var(weights_in(trace) @ [1, X]) for trace in traces]
        show_table(
            {
                "rows": SIZES[SAMPLED_AT],
                "aleatoric": aleatoric[SAMPLED_AT],
                "epistemic": epistemic[SAMPLED_AT],
                "by NUTS": sampled,
                "epistemic × N": (epistemic * SIZES)[SAMPLED_AT],
            }
        )

        # For x ~ U(0, 2), with mean 1 and variance 1/3.
        asymptote = LINE.noise_sd**2 * (1 + 3 * (X - 1) ** 2) / SIZES
        axes.loglog(SIZES, asymptote, color=GUIDE, ls="--", lw=1, label="∝ 1/N")
        axes.loglog(SIZES, epistemic + aleatoric, color=EXACT, lw=1, label="total")
        axes.loglog(SIZES, aleatoric, color=ALEATORIC, label="aleatoric")
        axes.loglog(SIZES, epistemic, color=EPISTEMIC, label="epistemic")
        mark_sampled(axes, SIZES[SAMPLED_AT], sampled)
        axes.set(title=title, xlabel="rows, N")
    panels[0].set_ylabel(f"predictive variance at x = {X:g}")
    shared_legend(figure)
    save_figure(figure, out / "split_by_rows.png")
    return verdicts


if __name__ == "__main__":
    run(main)
