"""A line whose noise is unknown, under the conjugate Normal-inverse-gamma prior.

    σ² ~ InverseGamma(a, b)
    w ~ N(0, σ²/λ · I)
    y ~ N(w₀ + w₁x, σ²)

Each weight's posterior is a Student t, and that of σ² is inverse gamma. NUTS is checked
against them. With few rows the t's tails are much heavier than a Gaussian's.
"""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats
from typer import Option

import truepost
from truepost.report import write_check_report
from truepost.studies import LINE, FalseAlarmRate, NoiseSd, Out, RowCount, Seed, announce, run

DATA = LINE.draw()
A, B, RIDGE = 2.0, 0.1, 0.08  # λ = α/β for the lecture's line.


def build(data: pd.DataFrame = DATA, ridge: float = RIDGE) -> pm.Model:
    x, y = data["x"].to_numpy(), data["y"].to_numpy()
    phi = np.column_stack([np.ones_like(x), x])

    with pm.Model(coords={"feature": ["Intercept", "x"], "row": data.index}) as model:
        variance = pm.InverseGamma("noise_variance", alpha=A, beta=B)
        w = pm.Normal("w", mu=0, sigma=(variance / ridge) ** 0.5, dims="feature")
        pm.Normal("y", mu=phi @ w, sigma=variance**0.5, observed=y, dims="row")
    return model


def closed_form(data: pd.DataFrame, ridge: float) -> dict[str, Any]:
    """Given σ², w is N(m, σ²V), where m and V are the posterior's moments at σ = 1."""
    at_unit_noise = truepost.fit("y ~ x", data, prior_precision=ridge, noise_sd=1)
    m, root_v = at_unit_noise.posterior.mean, at_unit_noise.posterior.sd
    residuals = data["y"].to_numpy() - at_unit_noise.predict(data).mean
    a, b = A + len(data) / 2, B + (residuals @ residuals + ridge * m @ m) / 2
    return {
        "w": stats.t(2 * a, loc=m, scale=np.sqrt(b / a) * root_v),
        "noise_variance": stats.invgamma(a, scale=b),
    }


def main(
    out: Out = Path("out/unknown_noise"),
    seed: Seed = 0,
    rows: RowCount = LINE.rows,
    noise_sd: NoiseSd = LINE.noise_sd,
    ridge: Annotated[float, Option(min=1e-6, max=1e6, help="The prior's lambda.")] = RIDGE,
    false_alarm_rate: FalseAlarmRate = 0.01,
) -> truepost.Verdict:
    data = LINE.draw(seed, rows, noise_sd)
    exact = closed_form(data, ridge)

    # The intercept and slope are correlated. Low-rank adaptation learns that.
    nuts = {"adaptation": "low_rank"}
    with build(data, ridge):
        trace = pm.sample(
            3000, chains=4, nuts_sampler="nutpie", nuts=nuts, random_seed=seed, quiet=True
        )

    verdict = truepost.check(trace, exact, false_alarm_rate=false_alarm_rate)
    write_check_report(out / "report.html", trace, exact, verdict, "A line with unknown noise")
    return announce(verdict, out / "report.html")


if __name__ == "__main__":
    run(main)
