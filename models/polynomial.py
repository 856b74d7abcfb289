"""A polynomial through a sinusoid. It is curved in x but linear in w, so the closed form holds.

    w ~ N(0, α⁻¹I)
    y ~ N(w₀ + w₁x + w₂x² + …, σ²)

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

DATA, DEGREE = SINUSOID.draw(), 10


def build(
    data: pd.DataFrame = DATA,
    alpha: float = SINUSOID.prior_precision,
    sigma: float = SINUSOID.noise_sd,
    degree: int = DEGREE,
) -> pm.Model:
    x, y = data["x"].to_numpy(), data["y"].to_numpy()
    powers = np.arange(degree + 1)
    phi = x[:, None] ** powers

    with pm.Model(coords={"power": powers, "row": data.index}) as model:
        w = pm.Normal("w", mu=0, tau=alpha, dims="power")  # tau is a precision
        pm.Normal("y", mu=phi @ w, sigma=sigma, observed=y, dims="row")
    return model


def main(
    out: Out = Path("out/polynomial"),
    seed: Seed = 0,
    rows: RowCount = SINUSOID.rows,
    prior_precision: PriorPrecision = SINUSOID.prior_precision,
    noise_sd: NoiseSd = SINUSOID.noise_sd,
    degree: Annotated[int, Option(min=1, max=30, help="The highest power of x.")] = DEGREE,
) -> truepost.Verdict:
    data = SINUSOID.draw(seed, rows, noise_sd)
    formula = f"y ~ poly(x, {degree}, raw=True)"
    exact = truepost.fit(formula, data, prior_precision=prior_precision, noise_sd=noise_sd)

    # The powers of x are nearly collinear. Low-rank adaptation learns the weights' correlations.
    nuts = {"adaptation": "low_rank"}
    with build(data, prior_precision, noise_sd, degree):
        trace = pm.sample(chains=4, nuts_sampler="nutpie", nuts=nuts, random_seed=seed, quiet=True)

    verdict = truepost.check(trace, exact.posterior)
    exact.report(out / "report.html", trace, verdict)
    return announce(verdict, out / "report.html")


if __name__ == "__main__":
    run(main)
