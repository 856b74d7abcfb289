"""A straight line with known noise, which is the simplest model.

    w ~ N(0, α⁻¹I)
    y ~ N(w₀ + w₁x, σ²)

PyMC samples it, ArviZ diagnoses the draws, and the exact formulas give the same answers
without sampling. Then truepost says whether the two agree.
"""

from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm

import truepost
from truepost import conjugate
from truepost.studies import (
    LINE,
    FalseAlarmRate,
    NoiseSd,
    Out,
    PriorPrecision,
    RowCount,
    Seed,
    run,
    show_table,
)

DATA = LINE.draw()
NEW_X = np.array([-5.0, 0, 1, 2, 10])  # The data lie in [0, 2].


def features(x: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones_like(x), x])


def build(
    data: pd.DataFrame = DATA, alpha: float = LINE.prior_precision, sigma: float = LINE.noise_sd
) -> pm.Model:
    phi, y = features(data["x"].to_numpy()), data["y"].to_numpy()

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
    false_alarm_rate: FalseAlarmRate = 0.01,
) -> truepost.Verdict:
    data = LINE.draw(seed, rows, noise_sd)
    model = build(data, prior_precision, noise_sd)
    phi, new_phi = features(data["x"].to_numpy()), features(NEW_X)

    # Sample. Intercept and slope are correlated, which low-rank adaptation learns.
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
                "feature": model.coords["feature"],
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
    fit = truepost.fit("y ~ x", data, prior_precision=prior_precision, noise_sd=noise_sd)
    verdict = truepost.check(trace, fit.posterior, false_alarm_rate=false_alarm_rate)
    fit.report(out / "report.html", trace, verdict)
    print(f"{verdict}\nWrote {out / 'report.html'}")
    return verdict


if __name__ == "__main__":
    run(main)
