"""A line whose height differs from group to group: y ~ x + (1 | g).

    w ~ N(0, α⁻¹I)    σ, s ~ Exponential, with the mean sd(y)
    b[g] ~ N(0, s²)
    y ~ N(w₀ + w₁x + b[g], σ²)

PyMC samples every effect, as s times a standard normal. Given σ and s the model is Gaussian, so
truepost integrates over those two alone. Then it says whether the two answers agree.
"""

from pathlib import Path
from typing import Annotated, Any

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
from typer import Option

import truepost
from truepost.studies import FalseAlarmRate, Out, PriorPrecision, Seed, run, show_table

GroupCount = Annotated[int, Option(min=3, max=500, help="How many groups to simulate.")]
ALPHA = 0.1


def simulate(seed: int = 0, groups: int = 12) -> pd.DataFrame:
    """Groups of 1, 2, 4 and 8 rows in turn, with s = 1 and σ = 1."""
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(groups), 2 ** (np.arange(groups) % 4))
    x, b = rng.normal(size=len(g)), rng.normal(size=groups)
    return pd.DataFrame({"g": g, "x": x, "y": 1 + 0.5 * x + b[g] + rng.normal(size=len(g))})


DATA = simulate()


def build(data: pd.DataFrame = DATA, alpha: float = ALPHA) -> pm.Model:
    x, y = data["x"].to_numpy(), data["y"].to_numpy()
    g, levels = pd.factorize(data["g"], sort=True)

    with pm.Model(coords={"feature": ["Intercept", "x"], "g": levels, "row": data.index}) as model:
        w: Any = pm.Normal("w", mu=0, tau=alpha, dims="feature")  # tau is a precision
        sigma = pm.Exponential("noise_sd", scale=y.std())
        s: Any = pm.Exponential("sd(1|g)", scale=y.std())  # named as a fit names it
        b: Any = pm.Deterministic("b", s * pm.Normal("z", dims="g"), dims="g")
        pm.Normal("y", mu=w[0] + w[1] * x + b[g], sigma=sigma, observed=y, dims="row")
    return model


def main(
    out: Out = Path("out/groups"),
    seed: Seed = 0,
    groups: GroupCount = 12,
    prior_precision: PriorPrecision = ALPHA,
    false_alarm_rate: FalseAlarmRate = 0.01,
) -> truepost.Verdict:
    data = simulate(seed, groups)
    model = build(data, prior_precision)

    # Sample. Where s is large the data pin each z, which takes short steps.
    with model:
        trace = pm.sample(
            4000, chains=4, nuts_sampler="nutpie", target_accept=0.95, random_seed=seed, quiet=True
        )
    print(az.summary(trace, ["w", "noise_sd", "sd(1|g)"], kind="diagnostics"), end="\n\n")
    az.diagnose(trace)

    # Predict the mean at x = 0 in each group, and in a new one, which draws an effect of its own.
    with model:
        intercept = model["w"][0]
        pm.Deterministic("known", intercept + model["b"], dims="g")
        pm.Normal("new", mu=intercept, sigma=model["sd(1|g)"])
        simulated = pm.sample_posterior_predictive(
            trace, var_names=["y", "known", "new"], random_seed=seed, progressbar=False
        )
    az.plot_ppc_dist(simulated, var_names="y", kind="ecdf").savefig(out / "predictive_check.png")
    print(f"\nWrote {out / 'predictive_check.png'}\n")

    # The same quantities with no Markov chain.
    fit = truepost.fit("y ~ x + (1 | g)", data, prior_precision=prior_precision)
    exact = fit.predict(pd.DataFrame({"g": range(groups + 1), "x": 0.0}))
    found = az.extract(simulated, "posterior_predictive", var_names=["known", "new"])
    draws = np.vstack([found["known"], found["new"]])
    print("Each group's mean at x = 0")
    show_table(
        {
            "group": [*range(groups), "new"],
            "rows": [*np.bincount(data["g"]), 0],
            "mean, NUTS": draws.mean(axis=1),
            "mean, exact": exact.mean,
            "epistemic, NUTS": draws.var(axis=1),
            "epistemic, exact": exact.epistemic_variance,
        }
    )

    # Are the differences only Monte Carlo error?
    verdict = truepost.check(trace, fit.posterior, false_alarm_rate=false_alarm_rate)
    fit.report(out / "report.html", trace, verdict)
    print(f"{verdict}\nWrote {out / 'report.html'}")
    return verdict


if __name__ == "__main__":
    run(main)
