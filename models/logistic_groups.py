"""Logistic regression whose intercept differs from group to group: y ~ x + (1 | g).

    w ~ N(0, α⁻¹I)    s ~ Exponential(1)
    b[g] ~ N(0, s²)
    y ~ Bernoulli(sigmoid(w₀ + w₁x + b[g]))

Nothing is Gaussian here. PyMC samples every effect. truepost integrates each one out by quadrature,
and importance-samples the three values that are left. Laplace's approximation, which is lme4's
default, takes each effect for a Gaussian, and a few yes/no rows leave it far from one.
"""

from pathlib import Path
from typing import Annotated, Any

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
from scipy import special
from typer import Option

import truepost
from truepost.arrays import Array
from truepost.studies import FalseAlarmRate, Out, PriorPrecision, Seed, run, show_table

GroupCount = Annotated[int, Option(min=20, max=300, help="How many groups to simulate.")]
ALPHA, ROWS_IN_A_GROUP = 0.1, 3


def simulate(seed: int = 0, groups: int = 100) -> pd.DataFrame:
    """Groups of three rows, with s = 2."""
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(groups), ROWS_IN_A_GROUP)
    x, b = rng.normal(size=len(g)), rng.normal(0, 2, groups)
    return pd.DataFrame({"g": g, "x": x, "y": rng.binomial(1, special.expit(x - 1 + b[g]))})


DATA = simulate()


def build(data: pd.DataFrame = DATA, alpha: float = ALPHA) -> pm.Model:
    x, y = data["x"].to_numpy(), data["y"].to_numpy()
    g, levels = pd.factorize(data["g"], sort=True)

    with pm.Model(coords={"feature": ["Intercept", "x"], "g": levels, "row": data.index}) as model:
        w: Any = pm.Normal("w", mu=0, tau=alpha, dims="feature")  # tau is a precision
        s: Any = pm.Exponential("sd(1|g)", 1)  # named as a fit names it
        b: Any = s * pm.Normal("z", dims="g")
        pm.Bernoulli("y", logit_p=w[0] + w[1] * x + b[g], observed=y, dims="row")
    return model


def laplace_log_density(data: pd.DataFrame, alpha: float, points: Array) -> Array:
    """Give the log posterior at some (w₀, w₁, s), with a Gaussian in place of each effect."""
    x, y = (data[name].to_numpy().reshape(-1, ROWS_IN_A_GROUP) for name in "xy")
    w0, w1, s = points.T[..., None]
    fixed, b = w0[..., None] + w1[..., None] * x, np.zeros((len(points), len(x)))
    curvature = np.ones_like(b)
    for _ in range(15):  # Newton's method finds each effect's mode.
        p = special.expit(fixed + b[..., None])
        curvature = (p * (1 - p)).sum(axis=2) + s**-2
        b += np.clip(((y - p).sum(axis=2) - b / s**2) / curvature, -2, 2)
    likelihood = special.log_expit((2 * y - 1) * (fixed + b[..., None])).sum(axis=2)
    groups = likelihood - (b / s) ** 2 / 2 - np.log(s**2 * curvature) / 2
    return groups.sum(axis=1) - (alpha * (w0**2 + w1**2) / 2 + s)[:, 0]


def laplace_means(data: pd.DataFrame, alpha: float, mean: Array, sd: Array) -> Array:
    """Give the means under that approximation, from a grid about the true `mean` and `sd`."""
    steps = np.linspace(-6, 6, 17)
    points = mean + sd * np.stack(np.meshgrid(steps, steps, steps), axis=-1).reshape(-1, 3)
    points = points[points[:, 2] > 0]
    return special.softmax(laplace_log_density(data, alpha, points)) @ points


def main(
    out: Out = Path("out/logistic_groups"),
    seed: Seed = 0,
    groups: GroupCount = 100,
    prior_precision: PriorPrecision = ALPHA,
    false_alarm_rate: FalseAlarmRate = 0.01,
) -> truepost.Verdict:
    data = simulate(seed, groups)

    # Sample. So many draws keep R-hat from passing 1.01 by chance.
    with build(data, prior_precision):
        trace = pm.sample(3000, chains=4, nuts_sampler="nutpie", random_seed=seed, quiet=True)
    sampled: Any = az.summary(trace, ["w", "sd(1|g)"], round_to="none")
    print(sampled[["ess_bulk", "ess_tail", "r_hat"]].round(2), end="\n\n")

    # The same posterior with no Markov chain, and Laplace's approximation of it.
    fit = truepost.fit(
        "y ~ x + (1 | g)", data, family="bernoulli", prior_precision=prior_precision, seed=seed
    )
    reference = fit.posterior.summary()
    mean, sd = reference[["mean", "sd"]].to_numpy().T
    laplace = laplace_means(data, prior_precision, mean, sd)
    print(f"Posterior means. The reference's error is {fit.posterior.standard_error:.2g} sd")
    show_table(
        {
            "": reference.index,
            "NUTS": sampled["mean"].to_numpy(),
            "reference": mean,
            "Laplace": laplace,
            "its error, in sds": (laplace - mean) / sd,
        }
    )

    # Are NUTS's differences only Monte Carlo error?
    verdict = truepost.check(trace, fit.posterior, false_alarm_rate=false_alarm_rate)
    fit.report(out / "report.html", trace, verdict)
    print(f"{verdict}\nWrote {out / 'report.html'}")
    return verdict


if __name__ == "__main__":
    run(main)
