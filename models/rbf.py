"""Gaussian bumps through a sinusoid, with M centres evenly spaced on [0, 1] and a width s = 1/M.

    w ~ N(0, α⁻¹I)
    y ~ N(Σⱼ wⱼ exp(−(x − cⱼ)² / 2s²), σ²)

NUTS samples it, and the draws are checked against the closed form.
"""

from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import pymc as pm
from typer import Option

import truepost
from truepost.studies import SINUSOID, NoiseSd, Out, PriorPrecision, RowCount, Seed, announce, run

DATA, BUMPS = SINUSOID.draw(), 9


def build(
    data: pd.DataFrame = DATA,
    alpha: float = SINUSOID.prior_precision,
    sigma: float = SINUSOID.noise_sd,
    bumps: int = BUMPS,
) -> pm.Model:
    x, y = data["x"].to_numpy(), data["y"].to_numpy()
    centres, width = np.linspace(0, 1, bumps), 1 / bumps
    phi = np.exp(-((x[:, None] - centres) ** 2) / (2 * width**2))

    with pm.Model(coords={"centre": centres, "row": data.index}) as model:
        w = pm.Normal("w", mu=0, tau=alpha, dims="centre")  # tau is a precision
        pm.Normal("y", mu=phi @ w, sigma=sigma, observed=y, dims="row")
    return model


def main(
    out: Out = Path("out/rbf"),
    seed: Seed = 0,
    rows: RowCount = SINUSOID.rows,
    prior_precision: PriorPrecision = SINUSOID.prior_precision,
    noise_sd: NoiseSd = SINUSOID.noise_sd,
    bumps: Annotated[int, Option(min=2, max=200, help="The number of centres, M.")] = BUMPS,
) -> truepost.Verdict:
    data = SINUSOID.draw(seed, rows, noise_sd)
    formula = f"y ~ 0 + rbf(x, {bumps}, lower_bound=0, upper_bound=1)"
    exact = truepost.fit(formula, data, prior_precision=prior_precision, noise_sd=noise_sd)

    # Neighbouring bumps overlap. Low-rank adaptation learns their weights' correlations.
    nuts = {"adaptation": "low_rank"}
    with build(data, prior_precision, noise_sd, bumps):
        trace = pm.sample(chains=4, nuts_sampler="nutpie", nuts=nuts, random_seed=seed, quiet=True)

    verdict = truepost.check(trace, exact.posterior)
    exact.report(out / "report.html", trace, verdict)
    return announce(verdict, out / "report.html")


if __name__ == "__main__":
    run(main)
