"""Gaussian bumps through a sinusoid, with M centres evenly spaced on [0, 1] and a width s = 1/M.

    w ~ N(0, α⁻¹I)
    y ~ N(Σⱼ wⱼ exp(−(x − cⱼ)² / 2s²), σ²)

PyMC samples it, ArviZ diagnoses the draws, and the exact formulas give the same answers
without sampling. Then truepost says whether the two agree.
"""

from pathlib import Path
from typing import Annotated

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
from typer import Option

import truepost
from truepost import conjugate
from truepost.studies import (
    SINUSOID,
    FalseAlarmRate,
    NoiseSd,
    Out,
    PriorPrecision,
    RowCount,
    Seed,
    run,
    show_table,
)

DATA, BUMPS = SINUSOID.draw(), 9
NEW_X = np.array([-0.5, 0.25, 0.5, 1, 1.5])  # The data lie in [0, 1].


def features(x: np.ndarray, bumps: int) -> np.ndarray:
    centres, width = np.linspace(0, 1, bumps), 1 / bumps
    return np.exp(-((x[:, None] - centres) ** 2) / (2 * width**2))


def build(
    data: pd.DataFrame = DATA,
    alpha: float = SINUSOID.prior_precision,
    sigma: float = SINUSOID.noise_sd,
    bumps: int = BUMPS,
) -> pm.Model:
    phi, y = features(data["x"].to_numpy(), bumps), data["y"].to_numpy()

    with pm.Model(coords={"centre": np.linspace(0, 1, bumps), "row": data.index}) as model:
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
    false_alarm_rate: FalseAlarmRate = 0.01,
) -> truepost.Verdict:
    data = SINUSOID.draw(seed, rows, noise_sd)
    model = build(data, prior_precision, noise_sd, bumps)
    phi, new_phi = features(data["x"].to_numpy(), bumps), features(NEW_X, bumps)

    # Sample. Neighbouring bumps overlap. Low-rank adaptation learns their weights' correlations.
    with model:
        nuts = {"adaptation": "low_rank"}
        trace = pm.sample(
            2000, chains=4, nuts_sampler="nutpie", nuts=nuts, random_seed=seed, quiet=True
        )
    print(az.summary(trace, kind="diagnostics"), end="\n\n")
    az.diagnose(trace)

    # Predict. For each draw of w, simulate y again at the data's x, and once at each new x.
    with model:
        model.add_coord("new_x", NEW_X)
        curve = pm.Deterministic("curve", new_phi @ model["w"], dims="new_x")
        pm.Normal("new_y", mu=curve, sigma=noise_sd, dims="new_x")
        simulated = pm.sample_posterior_predictive(
            trace, var_names=["y", "curve", "new_y"], random_seed=seed, progressbar=False
        )
    az.plot_ppc_dist(simulated, var_names="y", kind="ecdf").savefig(out / "predictive_check.png")
    print(f"\nWrote {out / 'predictive_check.png'}\n")

    # The same quantities from the exact formulas.
    alpha, beta = prior_precision, 1 / noise_sd**2
    try:
        w = conjugate.posterior(phi, data["y"], prior_precision=alpha, noise_precision=beta)
    except np.linalg.LinAlgError as too_weak_a_prior:
        print(too_weak_a_prior, end="\n\n")
    else:
        draws = az.extract(trace, var_names="w")
        show_table(
            {
                "centre": model.coords["centre"],
                "mean, NUTS": draws.mean("sample"),
                "mean, exact": w.mean,
                "sd, NUTS": draws.std("sample"),
                "sd, exact": np.sqrt(np.diag(w.covariance)),
            }
        )
        exact = conjugate.predict(w, new_phi, noise_precision=beta)
        new = az.extract(simulated, "posterior_predictive", var_names=["curve", "new_y"])
        print("A new y: its mean, and the two parts of its variance")
        show_table(
            {
                "x": NEW_X,
                "mean, NUTS": new["curve"].mean("sample"),
                "mean, exact": exact.mean,
                "epistemic, NUTS": new["curve"].var("sample"),
                "epistemic, exact": exact.epistemic_variance,
                "aleatoric, NUTS": (new["new_y"] - new["curve"]).var("sample"),
                "aleatoric, exact": exact.aleatoric_variance,
            }
        )

    # Are the differences only Monte Carlo error?
    formula = f"y ~ 0 + rbf(x, {bumps}, lower_bound=0, upper_bound=1)"
    fit = truepost.fit(formula, data, prior_precision=prior_precision, noise_sd=noise_sd)
    verdict = truepost.check(trace, fit.posterior, false_alarm_rate=false_alarm_rate)
    fit.report(out / "report.html", trace, verdict)
    print(f"{verdict}\nWrote {out / 'report.html'}")
    return verdict


if __name__ == "__main__":
    run(main)
