"""Three responses that share their features: one column of weights for each output k.

    wₖ ~ N(0, α⁻¹I)
    yₖ ~ N(w₀ₖ + w₁ₖx, σ²)

The columns' posteriors are independent, and all have the same covariance. NUTS samples the whole
matrix, and the draws are checked against the closed form.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm

import truepost
from truepost.studies import (
    LINE,
    FalseAlarmRate,
    NoiseSd,
    Out,
    PriorPrecision,
    RowCount,
    Seed,
    announce,
    run,
)

TRUE_LINES = {"y1": (-0.3, 0.5), "y2": (1.0, -0.8), "y3": (0.2, 0.0)}
OUTPUTS = list(TRUE_LINES)


def simulate(seed: int = 0, rows: int = LINE.rows, sigma: float = LINE.noise_sd) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 2, rows)
    responses = {name: rng.normal(w0 + w1 * x, sigma) for name, (w0, w1) in TRUE_LINES.items()}
    return pd.DataFrame({"x": x, **responses})


DATA = simulate()


def build(
    data: pd.DataFrame = DATA, alpha: float = LINE.prior_precision, sigma: float = LINE.noise_sd
) -> pm.Model:
    x, y = data["x"].to_numpy(), data[OUTPUTS].to_numpy()
    phi = np.column_stack([np.ones_like(x), x])

    coords = {"feature": ["Intercept", "x"], "output": OUTPUTS, "row": data.index}
    with pm.Model(coords=coords) as model:
        w = pm.Normal("w", mu=0, tau=alpha, dims=("feature", "output"))  # tau is a precision
        pm.Normal("y", mu=phi @ w, sigma=sigma, observed=y, dims=("row", "output"))
    return model


def main(
    out: Out = Path("out/multi_output"),
    seed: Seed = 0,
    rows: RowCount = LINE.rows,
    prior_precision: PriorPrecision = LINE.prior_precision,
    noise_sd: NoiseSd = LINE.noise_sd,
    false_alarm_rate: FalseAlarmRate = 0.01,
) -> truepost.Verdict:
    data = simulate(seed, rows, noise_sd)
    formula = f"{' + '.join(OUTPUTS)} ~ x"
    exact = truepost.fit(formula, data, prior_precision=prior_precision, noise_sd=noise_sd)

    # Intercepts and slopes are correlated. Low-rank adaptation learns that.
    nuts = {"adaptation": "low_rank"}
    with build(data, prior_precision, noise_sd):
        trace = pm.sample(
            2000, chains=4, nuts_sampler="nutpie", nuts=nuts, random_seed=seed, quiet=True
        )

    verdict = truepost.check(trace, exact.posterior, false_alarm_rate=false_alarm_rate)
    exact.report(out / "report.html", trace, verdict)
    return announce(verdict, out / "report.html")


if __name__ == "__main__":
    run(main)
