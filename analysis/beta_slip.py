"""What happens if one writes β = 1/(2σ²), where β = 1/σ² is meant?

NUTS samples the wrong model perfectly, so ArviZ finds nothing. The intervals are too wide, and
only a comparison with the exact posterior says so.
"""

from pathlib import Path
from typing import Any

import arviz as az
import numpy as np
import nutpie
import pandas as pd
import pymc as pm
from matplotlib import pyplot as plt
from scipy import stats
from xarray import DataTree

import truepost
from truepost.report.style import EXACT, GUIDE, SAMPLED, WRONG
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

BETAS = {"β = 1/σ²": 1 / LINE.noise_sd**2, "β = 1/(2σ²)": 1 / (2 * LINE.noise_sd**2)}
DATA_SETS, NEW_ROWS = 300, 100
LEVELS = np.arange(0, 101, 5) / 100


def coverage(beta: float, seed: int) -> np.ndarray:
    """The share of new rows inside the central interval of each of LEVELS."""
    rng, needed = np.random.default_rng(seed), []
    for _ in range(DATA_SETS):
        new = LINE.draw(rng, NEW_ROWS)
        below = fit_line(LINE.draw(rng), beta).predict(new).cdf(new["y"])
        needed.append(np.abs(2 * below - 1))
    return (np.ravel(needed)[:, None] <= LEVELS).mean(axis=0)


def fit_line(data: pd.DataFrame, beta: float) -> truepost.Fit:
    return truepost.fit("y ~ x", data, prior_precision=LINE.prior_precision, noise_precision=beta)


def sample(data: pd.DataFrame, seed: int) -> list[DataTree]:
    """NUTS under each of BETAS. The model is compiled once."""
    x, y = data["x"].to_numpy(), data["y"].to_numpy()
    with pm.Model(coords={"feature": ["Intercept", "x"]}) as model:
        w = pm.Normal("w", mu=0, tau=LINE.prior_precision, dims="feature")
        pm.Normal("y", mu=w[0] + w[1] * x, tau=pm.Data("beta", 1.0), observed=y)
    compiled: Any = nutpie.compile_pymc_model(model)
    return [
        nutpie.sample(
            compiled.with_data(beta=beta),
            draws=2000,
            chains=4,
            adaptation="low_rank",
            seed=seed + i,
            progress_bar=False,
        )
        for i, beta in enumerate(BETAS.values())
    ]


def main(
    out: Out = Path("out"), seed: Seed = 0, false_alarm_rate: FalseAlarmRate = 0.01
) -> truepost.Verdict:
    data = LINE.draw(seed)
    exact = LINE.fit("y ~ x", data).posterior
    edges = exact.mean[1] + exact.sd[1] * np.linspace(-5, 5, 31)

    figure, (left, right) = plt.subplots(1, 2, figsize=(8, 3.5))
    traces, verdicts = sample(data, seed), []
    for (name, beta), trace, colour in zip(BETAS.items(), traces, (SAMPLED, WRONG), strict=True):
        verdict = truepost.check(trace, exact, false_alarm_rate=false_alarm_rate)
        covered = coverage(beta, seed)
        verdicts.append(verdict)
        complains = az.diagnose(trace, show_diagnostics=False)
        print(f"With {name}")
        show_table(
            {
                "ArviZ": ["finds a problem" if complains else "passes"],
                "R-hat": verdict.mixing.largest_rhat,
                "ESS": round(verdict.mixing.least_ess),
                "divergences": verdict.mixing.divergences,
                "90% interval covers": f"{np.interp(0.9, LEVELS, covered):.1%}",
            }
        )
        print(verdict, end="\n\n")

        draws = trace["posterior"]["w"].sel(feature="x").to_numpy().ravel()
        label = f"{name}: R-hat {verdict.mixing.largest_rhat:.3f}, {verdict.status}"
        left.stairs(
            np.histogram(draws, edges, density=True)[0], edges, color=colour, lw=1.4, label=label
        )
        right.plot(100 * LEVELS, 100 * covered, color=colour)

    fine = np.linspace(edges[0], edges[-1], 200)
    density = stats.norm.pdf(fine, exact.mean[1], exact.sd[1])
    left.plot(fine, density, color=EXACT, lw=1, label="exact posterior")
    left.set(title="NUTS's draws of the slope", xlabel="slope w₁", ylabel="density")
    right.plot([0, 100], [0, 100], color=GUIDE, ls="--", lw=1)
    right.set(title=f"Intervals for new rows, over {DATA_SETS} data sets")
    right.set(xlabel="stated probability (%)", ylabel="measured coverage (%)")
    shared_legend(figure)
    save_figure(figure, out / "beta_slip.png")
    return verdicts[0]  # The slip's is meant to disagree.


if __name__ == "__main__":
    run(main)
