"""Where does the posterior meet the older answers?

As α → 0 its mean tends to maximum likelihood. With no rows it is the prior. Its mode, the MAP
estimate, is ridge regression with λ = α/β.
"""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import nutpie
import pandas as pd
import pymc as pm
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from scipy import optimize
from xarray import DataTree

import truepost
from shared.nuts import check_each, draw_ellipses, mark_sampled, weights_in
from truepost.report.style import EXACT, GUIDE, WRONG
from truepost.studies import LINE, FalseAlarmRate, Out, Seed, run, save_figure, show_table

SAMPLED_ALPHAS, STRONG_ALPHA = (0.01, 1, 100, 10_000), 100


def fit_line(data: pd.DataFrame, alpha: float) -> truepost.Fit:
    with warnings.catch_warnings(action="ignore", category=truepost.FitWarning):
        # A large α dominates the data, which is the point here.
        return truepost.fit("y ~ x", data, prior_precision=alpha, noise_sd=LINE.noise_sd)


def weak_prior(axes: Axes, data: pd.DataFrame, sampled: list[np.ndarray]) -> None:
    alphas = np.logspace(-3, 5, 49)
    means = np.array([fit_line(data, alpha).posterior.mean for alpha in alphas])
    most_likely = fit_line(data, 1).maximum_likelihood().weights
    distance = np.linalg.norm(means - most_likely, axis=1)
    show_table({"α": alphas[::12], "distance to maximum likelihood": distance[::12]})

    axes.semilogx(alphas, means, color=EXACT, label=["exact mean", "_"])
    axes.hlines(most_likely, 1e-3, 1e5, color=WRONG, ls="--", lw=1, label="maximum likelihood")
    mark_sampled(axes, np.repeat(SAMPLED_ALPHAS, 2), np.mean(sampled, axis=1).ravel())
    for name, value in zip(("w₀", "w₁"), most_likely, strict=True):
        axes.annotate(name, (1e-3, value), (0, 4), textcoords="offset points")
    axes.set(title="α → 0: maximum likelihood", xlabel="prior precision α", ylabel="weight")
    axes.margins(y=0.1)


def no_rows(axes: Axes, fit: truepost.Fit, weights: np.ndarray) -> None:
    prior_sd = LINE.prior_precision**-0.5
    show_table({"prior sd": prior_sd, "with no rows": fit.posterior.sd, "NUTS": weights.std(0)})
    draw_ellipses(axes, fit.posterior.mean, fit.posterior.covariance, weights)
    radius = prior_sd * np.sqrt(-2 * np.log(0.05))
    angle = np.linspace(0, 2 * np.pi, 25)
    axes.plot(
        *radius * np.array([np.cos(angle), np.sin(angle)]),
        "o",
        color=GUIDE,
        ms=4,
        label="the prior's 95%",
    )
    axes.set(title="No rows: the prior", xlim=(-2.4, 2.4), ylim=(-2.4, 2.4))


def ridge(axes: Axes, data: pd.DataFrame) -> None:
    x, y = data["x"].to_numpy(), data["y"].to_numpy()
    penalty = STRONG_ALPHA * LINE.noise_sd**2

    def loss(w: np.ndarray) -> np.ndarray:
        return ((y - w[..., :1] - w[..., 1:] * x) ** 2).sum(-1) + penalty * (w**2).sum(-1)

    fit, least = fit_line(data, STRONG_ALPHA), optimize.minimize(loss, np.zeros(2))
    show_table({f"ridge, λ = {penalty:g}": least.x, f"MAP, α = {STRONG_ALPHA}": fit.posterior.map})

    w0, w1 = np.meshgrid(np.linspace(-0.5, 0.3, 80), np.linspace(0, 0.8, 80))
    levels = least.fun + 0.08 * np.arange(1, 7) ** 2
    axes.contour(w0, w1, loss(np.stack([w0, w1], -1)), levels, colors=GUIDE, linewidths=0.7)
    axes.plot(*least.x, "o", color=GUIDE, ms=10, label="least ridge loss")
    axes.plot(*fit.posterior.map, "o", color=EXACT, ms=4, label="MAP")
    axes.plot(*fit.maximum_likelihood().weights, "o", color=WRONG, ms=4, label="maximum likelihood")
    axes.set(title="MAP: ridge with λ = α/β", xlabel="intercept w₀", ylabel="slope w₁")


def sample(tables: list[pd.DataFrame], alphas: list[float], seed: int) -> list[DataTree]:
    """NUTS on each table, under its own α. The model is compiled once."""
    with pm.Model(coords={"feature": ["Intercept", "x"]}) as model:
        x, y = pm.Data("x", tables[-1]["x"]), pm.Data("y", tables[-1]["y"])
        w = pm.Normal("w", mu=0, tau=pm.Data("alpha", 1.0), dims="feature")
        pm.Normal("likelihood", mu=w[0] + w[1] * x, sigma=LINE.noise_sd, observed=y)
    compiled: Any = nutpie.compile_pymc_model(model)
    return [
        nutpie.sample(
            compiled.with_data(x=data["x"], y=data["y"], alpha=alpha),
            draws=2000,
            chains=4,
            adaptation="low_rank",
            seed=seed + i,
            progress_bar=False,
        )
        for i, (data, alpha) in enumerate(zip(tables, alphas, strict=True))
    ]


def main(
    out: Out = Path("out"), seed: Seed = 0, false_alarm_rate: FalseAlarmRate = 0.01
) -> list[truepost.Verdict]:
    data = LINE.draw(seed)
    tables = [data.iloc[:0], *[data] * len(SAMPLED_ALPHAS)]
    alphas = [LINE.prior_precision, *SAMPLED_ALPHAS]
    fits, traces = list(map(fit_line, tables, alphas)), sample(tables, alphas, seed)
    verdicts = check_each(traces, fits, false_alarm_rate)
    from_prior, *by_alpha = map(weights_in, traces)

    figure, (left, middle, right) = plt.subplots(1, 3, figsize=(9, 3.8))
    weak_prior(left, data, by_alpha)
    no_rows(middle, fits[0], from_prior)
    ridge(right, data)
    for axes in figure.axes:
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.2))
    save_figure(figure, out / "limits.png")
    return verdicts


if __name__ == "__main__":
    run(main)
