"""A line whose noise grows along x.

    w ~ N(0, α⁻¹I)
    σ̄ ~ Exponential with mean sd(y)
    γ₁ ~ N(0, (1.5 / range of x)²)
    y ~ N(w₀ + w₁x, σ(x)²),    log σ(x) = γ₀ + γ₁x,    σ(x̄) = σ̄

This posterior has no closed form. But given γ the weights are exactly Gaussian, which leaves two
values to integrate. truepost does that by importance sampling, and NUTS is checked against it.
"""

from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import pymc as pm
from typer import Option

import truepost
from truepost.studies import LINE, FalseAlarmRate, Out, PriorPrecision, Seed, announce, run

ROWS = 200


def simulate(seed: int = 0, rows: int = ROWS) -> pd.DataFrame:
    """The lecture's line, with an sd that grows from 0.08 to 0.6."""
    data = LINE.draw(seed, rows, noise_sd=1)
    mean = LINE.truth(data["x"].to_numpy())
    return data.assign(y=mean + np.exp(-2.5 + data["x"]) * (data["y"] - mean))


DATA = simulate()


def build(data: pd.DataFrame = DATA, alpha: float = LINE.prior_precision) -> pm.Model:
    x, y = data["x"].to_numpy(), data["y"].to_numpy()
    phi, names = np.column_stack([np.ones_like(x), x]), ["Intercept", "x"]

    with pm.Model(coords={"feature": names, "noise_feature": names, "row": data.index}) as model:
        w = pm.Normal("w", mu=0, tau=alpha, dims="feature")  # tau is a precision
        typical = pm.Exponential("typical_noise_sd", scale=y.std())
        slope = pm.Normal("noise_slope", mu=0, sigma=1.5 / np.ptp(x))
        gamma = pm.math.stack([pm.math.log(typical) - slope * x.mean(), slope])
        pm.Deterministic("noise_weights", gamma, dims="noise_feature")
        pm.Normal("y", mu=phi @ w, sigma=pm.math.exp(phi @ gamma), observed=y, dims="row")
    return model


def main(
    out: Out = Path("out/heteroscedastic"),
    seed: Seed = 0,
    rows: Annotated[int, Option(min=5, max=10_000, help="How many rows to simulate.")] = ROWS,
    prior_precision: PriorPrecision = LINE.prior_precision,
    false_alarm_rate: FalseAlarmRate = 0.01,
) -> truepost.Verdict:
    data = simulate(seed, rows)

    # Intercepts and slopes are correlated. Low-rank adaptation learns that.
    nuts = {"adaptation": "low_rank"}
    with build(data, prior_precision):
        trace = pm.sample(
            2000, chains=4, nuts_sampler="nutpie", nuts=nuts, random_seed=seed, quiet=True
        )

    fit = truepost.fit("y ~ x", data, noise="~ x", prior_precision=prior_precision)
    verdict = truepost.check(trace, fit.posterior, false_alarm_rate=false_alarm_rate)
    fit.report(out / "report.html", trace, verdict)
    return announce(verdict, out / "report.html")


if __name__ == "__main__":
    run(main)
