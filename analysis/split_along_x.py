"""Where is a line most sure of itself?

Its epistemic variance is a parabola in x, least at Σxᵢ / (N + α/β). With two clusters of data that
point lies in the gap between them, where there are no data at all.
"""

from pathlib import Path
from typing import Any

import numpy as np
import nutpie
import pandas as pd
import pymc as pm
from matplotlib import pyplot as plt
from scipy import optimize
from xarray import DataTree

import truepost
from shared.nuts import check_each, draw_prediction, draw_variances, weights_in
from truepost.report.style import DATA, GUIDE
from truepost.studies import (
    GAP,
    LINE,
    FalseAlarmRate,
    Out,
    Seed,
    run,
    save_figure,
    shared_legend,
    show_table,
)

PROBLEMS = {"One cluster": LINE, "Two clusters": GAP}


def least_variance(fit: truepost.Fit) -> tuple[float, float]:
    """Where the epistemic variance is least, and its value there, by search."""
    at = optimize.brent(lambda x: fit.predict({"x": [x]}).epistemic_variance[0])
    return float(at), fit.predict({"x": [at]}).epistemic_variance[0]  # type: ignore[arg-type]


def sample(tables: list[pd.DataFrame], seed: int) -> list[DataTree]:
    """NUTS on each table, with the α and σ that both problems have. The model is compiled once."""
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
    tables = [problem.draw(seed) for problem in PROBLEMS.values()]
    fits = [p.fit("y ~ x", data) for p, data in zip(PROBLEMS.values(), tables, strict=True)]
    traces = sample(tables, seed)
    verdicts = check_each(traces, fits, false_alarm_rate)
    weights = [weights_in(trace) for trace in traces]

    figure, panels = plt.subplots(2, 2, figsize=(8, 5.6), sharey="row")
    rows = []
    for i, (title, problem) in enumerate(PROBLEMS.items()):
        fit, data, (top, bottom) = fits[i], tables[i], panels[:, i]
        ridge = problem.prior_precision * problem.noise_sd**2
        formula = data["x"].sum() / (len(data) + ridge)
        at, least = least_variance(fit)
        at_data = fit.predict(data).epistemic_variance.min()
        rows.append((title, at, formula, least, at_data))

        draw_prediction(top, fit, np.linspace(-4, 4, 161), weights[i])
        draw_variances(bottom, fit, problem.grid(), weights[i])
        bottom.plot(data["x"], [8e-4] * len(data), "|", color=DATA)
        bottom.axvline(formula, color=GUIDE, ls="--", lw=1, label="Σxᵢ / (N + α/β)")
        top.set(title=title)
    names = "data", "least at x", "Σxᵢ / (N + α/β)", "variance there", "least at any row"
    show_table(dict(zip(names, zip(*rows, strict=True), strict=True)))
    shared_legend(figure, columns=4)
    save_figure(figure, out / "split_along_x.png")
    return verdicts


if __name__ == "__main__":
    run(main)
