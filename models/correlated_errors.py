"""A trend whose noise is correlated in time: y ~ t + ar(t).

    w ~ N(0, α⁻¹I)    σ ~ Exponential, with the mean sd(y)    ρ ~ Uniform(−1, 1)
    y = w₀ + w₁t + ε,   where each ε has the sd σ, and neighbours have the correlation ρ

Neighbouring rows then say much the same thing. A model that takes them as independent counts each
as new, and so reports far too little epistemic variance. PyMC samples both models here, and
truepost says whether its draws have the exact answers.
"""

from pathlib import Path
from typing import Annotated, Any

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
from matplotlib import pyplot as plt
from typer import Option

import truepost
from truepost.report import style
from truepost.studies import (
    FalseAlarmRate,
    Out,
    PriorPrecision,
    Seed,
    run,
    save_figure,
    shared_legend,
    show_table,
)

Correlation = Annotated[float, Option(min=-0.9, max=0.9, help="The true ρ.")]
ALPHA, ROWS, STEP = 0.1, 150, 0.02


def simulate(seed: int = 0, rho: float = 0.7) -> pd.DataFrame:
    """A line with a slope of 1, and noise with σ = 1."""
    noise, t = np.random.default_rng(seed).normal(size=ROWS), STEP * np.arange(ROWS)
    for i in range(1, ROWS):
        noise[i] = rho * noise[i - 1] + np.sqrt(1 - rho**2) * noise[i]
    return pd.DataFrame({"t": t, "y": t + noise})


DATA = simulate()


def build(data: pd.DataFrame = DATA, alpha: float = ALPHA, correlated: bool = True) -> pm.Model:
    t, y = data["t"].to_numpy(), data["y"].to_numpy()
    follows = np.arange(len(y)) > 0  # The first row has none before it.

    with pm.Model(coords={"feature": ["Intercept", "t"], "row": data.index}) as model:
        w: Any = pm.Normal("w", mu=0, tau=alpha, dims="feature")  # tau is a precision
        sigma: Any = pm.Exponential("noise_sd", scale=y.std())
        rho: Any = follows * (pm.Uniform("noise_corr", -1, 1) if correlated else 0.0)
        line, before = w[0] + w[1] * t, np.maximum(np.arange(len(y)) - 1, 0)
        # Each row, given the one before it.
        mean, sd = line + rho * (y - line)[before], sigma * (1 - rho**2) ** 0.5
        pm.Normal("y", mu=mean, sigma=sd, observed=y, dims="row")
    return model


def main(
    out: Out = Path("out/correlated_errors"),
    seed: Seed = 0,
    rho: Correlation = 0.7,
    prior_precision: PriorPrecision = ALPHA,
    false_alarm_rate: FalseAlarmRate = 0.01,
) -> list[truepost.Verdict]:
    data, formulas, traces = simulate(seed, rho), ["y ~ t", "y ~ t + ar(t)"], []
    for correlated in (False, True):
        with build(data, prior_precision, correlated):
            traces.append(
                pm.sample(2000, chains=4, nuts_sampler="nutpie", random_seed=seed, quiet=True)
            )
        print(az.summary(traces[-1]), end="\n\n")

    # The same posteriors with no Markov chain.
    fits = [truepost.fit(each, data, prior_precision=prior_precision) for each in formulas]
    verdicts = [
        truepost.check(trace, fit.posterior, false_alarm_rate=false_alarm_rate / 2)
        for trace, fit in zip(traces, fits, strict=True)
    ]
    print(*verdicts, "", sep="\n")
    at = [fit.predict({"t": [1.5]}) for fit in fits]
    print("The variance of the line at t = 1.5, and that of the noise")
    show_table(
        {
            "formula": formulas,
            "epistemic, NUTS": [np.var(each.posterior.w.values @ [1, 1.5]) for each in traces],
            "epistemic, exact": [each.epistemic_variance[0] for each in at],
            "aleatoric, exact": [each.aleatoric_variance[0] for each in at],
        }
    )

    # Past the last row, a prediction under ar is a forecast from that row's residual.
    t = STEP * np.arange(ROWS + 30)
    figure, panels = plt.subplots(1, 2, sharey=True, figsize=(8, 3.4))
    for axes, formula, fit in zip(panels, formulas, fits, strict=True):
        prediction: Any = fit.predict({"t": t})
        style.draw_bands(axes, t, prediction)
        style.draw_data(axes, data["t"], data["y"])
        axes.plot(t, t, "--", color=style.WRONG, lw=1, label="true line")
        axes.set(title=formula, xlabel="t")
    panels[0].set_ylabel("y")
    shared_legend(figure)
    save_figure(figure, out / "bands.png")
    fits[1].report(out / "report.html", traces[1], verdicts[1])
    print(f"Wrote {out / 'report.html'}")
    return verdicts


if __name__ == "__main__":
    run(main)
