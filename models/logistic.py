"""Logistic regression on the practical's two blobs, and on more predictors that are only noise.

    w ~ N(0, α⁻¹I)
    y ~ Bernoulli(sigmoid(w₀ + w₁x₁ + w₂x₂ + …))

There is no closed form. With two predictors the weights are integrated exactly, and with more they
are importance-sampled. That reference comes from the model's graph, so the verdict tests the
sampler alone.
"""

from pathlib import Path
from typing import Annotated

import arviz as az
import numpy as np
import pymc as pm
from scipy import special
from typer import Option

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
    show_table,
)
from truepost.studies.classify.simulated import blobs

ROWS, BLOB_SD, ALPHA = 100, 2.0, 0.05
X, Y = blobs(ROWS, BLOB_SD, np.random.default_rng(0))
NEW_STEPS = np.array([-3.0, -1, 0, 1, 3])  # along x₁ = x₂, with the other predictors at 0

Predictors = Annotated[int, Option(min=2, max=40, help="The first two tell the classes apart.")]


def features(x: Array) -> Array:
    return np.column_stack([np.ones(len(x)), x])


def build(x: Array = X, y: Array = Y, alpha: float = ALPHA) -> pm.Model:
    names = ["Intercept", *(f"x{i + 1}" for i in range(x.shape[1]))]

    with pm.Model(coords={"feature": names}) as model:
        w = pm.Normal("w", mu=0, tau=alpha, dims="feature")
        pm.Bernoulli("y", logit_p=pm.Data("phi", features(x)) @ w, observed=y)
    return model


def main(
    out: Out = Path("out/logistic"),
    seed: Seed = 0,
    rows: RowCount = ROWS,
    predictors: Predictors = 6,
    prior_precision: PriorPrecision = ALPHA,
    noise_sd: NoiseSd = BLOB_SD,
    false_alarm_rate: FalseAlarmRate = 0.01,
) -> truepost.Verdict:
    rng = np.random.default_rng(seed)
    x, y = blobs(rows, noise_sd, rng)
    x = np.column_stack([x, rng.normal(size=(rows, predictors - 2))])
    model = build(x, y, prior_precision)

    # Sample. So many draws keep R-hat from passing 1.01 by chance.
    with model:
        trace = pm.sample(4000, chains=4, nuts_sampler="nutpie", random_seed=seed, quiet=True)
    print(az.summary(trace, kind="diagnostics"), end="\n\n")
    az.diagnose(trace)

    # For each draw of w, simulate the labels again. Do they come as often as the model says?
    with model:
        simulated = pm.sample_posterior_predictive(trace, random_seed=seed, progressbar=False)
    az.plot_ppc_pava(simulated).savefig(out / "predictive_check.png")
    print(f"\nWrote {out / 'predictive_check.png'}\n")

    # Given w, a new label has the mean p and the variance p(1 − p).
    new_phi = features(np.outer(NEW_STEPS, np.arange(predictors) < 2))
    p = special.expit(new_phi @ az.extract(trace, var_names="w").to_numpy())

    # The same quantities without a Markov chain.
    reference = truepost.reference(model, seed=seed)
    new = reference.predict("y", {"phi": new_phi})
    print(f"A new y, beside a reference by {reference.method}")
    show_table(
        {
            "x₁ = x₂": NEW_STEPS,
            "mean, NUTS": p.mean(axis=1),
            "mean, reference": new.mean,
            "epistemic, NUTS": p.var(axis=1),
            "epistemic, reference": new.epistemic_variance,
            "aleatoric, NUTS": (p * (1 - p)).mean(axis=1),
            "aleatoric, reference": new.aleatoric_variance,
        }
    )

    # Are the differences only Monte Carlo error?
    verdict = truepost.check(trace, reference, false_alarm_rate=false_alarm_rate)
    write_check_report(out / "report.html", trace, reference, verdict, "Logistic regression")
    return announce(verdict, out / "report.html")


if __name__ == "__main__":
    run(main)
