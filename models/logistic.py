"""Logistic regression in two dimensions, on the practical's two blobs.

    w ~ N(0, α⁻¹I)
    y ~ Bernoulli(sigmoid(w₀ + w₁x₁ + w₂x₂))

There is no closed form, but three weights can be integrated numerically. That exact posterior is
derived from the model's graph, so the verdict tests the sampler alone.
"""

from pathlib import Path

import numpy as np
import pymc as pm

import truepost
from truepost.arrays import Array
from truepost.report import write_check_report
from truepost.studies import (
    FalseAlarmRate,
    NoiseSd,
    Out,
    PriorPrecision,
    RowCount,
    Seed,
    announce,
    run,
)
from truepost.studies.classify.simulated import blobs

ROWS, BLOB_SD, ALPHA = 100, 2.0, 0.05
X, Y = blobs(ROWS, BLOB_SD, np.random.default_rng(0))


def build(x: Array = X, y: Array = Y, alpha: float = ALPHA) -> pm.Model:
    phi = np.column_stack([np.ones(len(x)), x])

    with pm.Model(coords={"feature": ["Intercept", "x1", "x2"]}) as model:
        w = pm.Normal("w", mu=0, tau=alpha, dims="feature")
        pm.Bernoulli("y", logit_p=phi @ w, observed=y)
    return model


def main(
    out: Out = Path("out/logistic"),
    seed: Seed = 0,
    rows: RowCount = ROWS,
    prior_precision: PriorPrecision = ALPHA,
    noise_sd: NoiseSd = BLOB_SD,
    false_alarm_rate: FalseAlarmRate = 0.01,
) -> truepost.Verdict:
    model = build(*blobs(rows, noise_sd, np.random.default_rng(seed)), prior_precision)
    exact = truepost.derive(model)

    # So many draws keep R-hat from passing 1.01 by chance.
    with model:
        trace = pm.sample(4000, chains=4, nuts_sampler="nutpie", random_seed=seed, quiet=True)

    verdict = truepost.check(trace, exact, false_alarm_rate=false_alarm_rate)
    write_check_report(out / "report.html", trace, exact, verdict, "Logistic regression")
    return announce(verdict, out / "report.html")


if __name__ == "__main__":
    run(main)
