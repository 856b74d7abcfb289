"""A straight line with known noise: the lecture's first model.

    w ~ N(0, α⁻¹I)
    y ~ N(w₀ + w₁x, σ²)

NUTS samples it, and the draws are checked against the closed form.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm

import truepost
from truepost.studies import LINE, NoiseSd, Out, PriorPrecision, RowCount, Seed, announce, run

DATA = LINE.draw()


def build(
    data: pd.DataFrame = DATA, alpha: float = LINE.prior_precision, sigma: float = LINE.noise_sd
) -> pm.Model:
    x, y = data["x"].to_numpy(), data["y"].to_numpy()
    phi = np.column_stack([np.ones_like(x), x])

    with pm.Model(coords={"feature": ["Intercept", "x"], "row": data.index}) as model:
        w = pm.Normal("w", mu=0, tau=alpha, dims="feature")  # tau is a precision
        pm.Normal("y", mu=phi @ w, sigma=sigma, observed=y, dims="row")
    return model


def main(
    out: Out = Path("out/line"),
    seed: Seed = 0,
    rows: RowCount = LINE.rows,
    prior_precision: PriorPrecision = LINE.prior_precision,
    noise_sd: NoiseSd = LINE.noise_sd,
) -> truepost.Verdict:
    data = LINE.draw(seed, rows, noise_sd)
    exact = truepost.fit("y ~ x", data, prior_precision=prior_precision, noise_sd=noise_sd)

    with build(data, prior_precision, noise_sd):
        trace = pm.sample(chains=4, nuts_sampler="nutpie", random_seed=seed, quiet=True)

    verdict = truepost.check(trace, exact.posterior)
    exact.report(out / "report.html", trace, verdict)
    return announce(verdict, out / "report.html")


if __name__ == "__main__":
    run(main)
