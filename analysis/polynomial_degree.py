"""Which degree of polynomial suits 15 noisy points from sin 2πx?

By maximum likelihood a rising degree underfits, fits and then overfits. The posterior does not
overfit, and its evidence and exact leave-one-out density choose a degree with no data held out.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
from matplotlib import pyplot as plt
from numpy.polynomial.polynomial import polyval, polyvander
from xarray import DataTree

import truepost
from shared.nuts import check_each, draw_prediction, weights_in
from truepost.report.style import EXACT, GUIDE, SERIES, WRONG
from truepost.studies import (
    SINE,
    FalseAlarmRate,
    Out,
    Seed,
    run,
    save_figure,
    shared_legend,
    show_table,
)

DEGREES, DRAWN, DATA_SETS, X = range(11), (1, 3, 10), 50, SINE.grid(201)
CRITERIA = {"log evidence": SERIES[3], "leave-one-out": SERIES[1]}
ERRORS = {
    "ML, own rows": (WRONG, "--"),
    "ML, new rows": (WRONG, "-"),
    "Bayes, new rows": (EXACT, "-"),
}


def fit_degree(data: pd.DataFrame, degree: int) -> truepost.Fit:
    return SINE.fit(f"y ~ poly(x, {degree}, raw=True)" if degree else "y ~ 1", data)


def score(fit: truepost.Fit) -> dict[str, float | None]:
    """Root mean square errors, and the two criteria."""
    least, left_out = fit.maximum_likelihood(), fit.leave_one_out

    def on_new_rows(weights: np.ndarray) -> float:
        return np.sqrt(np.mean((polyval(X, weights) - SINE.truth(X)) ** 2) + SINE.noise_sd**2)

    return {
        "ML, own rows": float(np.sqrt(least.noise_variance)),
        "ML, new rows": on_new_rows(least.weights),
        "Bayes, new rows": on_new_rows(fit.posterior.mean),
        "log evidence": fit.log_evidence,
        "leave-one-out": left_out["y"].total if left_out else None,
    }


def sample(phi: np.ndarray, y: np.ndarray, seed: int) -> DataTree:
    """With Φ as data, every basis makes the same graph, and PyTensor compiles it only once."""
    nuts = {"adaptation": "low_rank"}
    with pm.Model():
        features = pm.Data("features", phi, dims=("row", "feature"))
        w = pm.Normal("w", mu=0, tau=SINE.prior_precision, dims="feature")
        pm.Normal("y", mu=features @ w, sigma=SINE.noise_sd, observed=y)
        return pm.sample(
            2000, chains=4, nuts_sampler="nutpie", nuts=nuts, random_seed=seed, quiet=True
        )


def main(
    out: Out = Path("out"), seed: Seed = 0, false_alarm_rate: FalseAlarmRate = 0.01
) -> list[truepost.Verdict]:
    rng = np.random.default_rng(seed)
    tables = [SINE.draw(rng) for _ in range(DATA_SETS)]
    fits = [fit_degree(tables[0], degree) for degree in DRAWN]
    x, y = tables[0]["x"].to_numpy(), tables[0]["y"].to_numpy()
    traces = [sample(polyvander(x, degree), y, seed) for degree in DRAWN]
    verdicts = check_each(traces, fits, false_alarm_rate)
    weights = [weights_in(trace) for trace in traces]

    scores = pd.DataFrame(
        {"data set": i, "degree": degree, **score(fit_degree(data, degree))}
        for i, data in enumerate(tables)
        for degree in DEGREES
    ).pivot(index="data set", columns="degree")
    medians = {name: np.median(scores[name], axis=0) for name in (*ERRORS, *CRITERIA)}
    chosen = {
        n: np.bincount(scores[n].to_numpy().argmax(1), minlength=len(DEGREES)) for n in CRITERIA
    }
    print(f"Medians over {DATA_SETS} data sets. The first three are root mean square errors.")
    show_table({"degree": DEGREES, **medians})
    print("How often each criterion chooses each degree")
    show_table({"degree": DEGREES, **chosen})

    figure = plt.figure(figsize=(9, 6))
    halves = figure.add_gridspec(2, height_ratios=(1.1, 1))
    upper, lower = figure.add_subfigure(halves[0]), figure.add_subfigure(halves[1])
    for axes, degree, fit, draws in zip(
        upper.subplots(1, 3, sharey=True), DRAWN, fits, weights, strict=True
    ):
        draw_prediction(axes, fit, X, draws)
        curve = polyval(X, fit.maximum_likelihood().weights)
        axes.plot(X, curve, color=WRONG, lw=1.2, label="maximum likelihood (ML)")
        axes.plot(X, SINE.truth(X), color=EXACT, ls=":", lw=1, label="truth")
        axes.set(title=f"Degree {degree}", ylim=(-2, 2))
        axes.label_outer()
    shared_legend(upper, columns=4)

    errors, criteria, choices = lower.subplots(1, 3)
    for name, (colour, dashes) in ERRORS.items():
        errors.plot(DEGREES, medians[name], dashes, color=colour, label=name)
    errors.axhline(SINE.noise_sd, color=GUIDE, lw=1, zorder=0, label="noise sd")
    errors.set(title="Median error", ylabel="root mean square error", ylim=(0, 1.3))
    for shift, (name, colour) in zip((-0.2, 0.2), CRITERIA.items(), strict=True):
        criteria.plot(DEGREES, medians[name], "o-", ms=3, color=colour, label=name)
        choices.bar(np.add(DEGREES, shift), chosen[name], 0.4, color=colour, label=name)
    criteria.set(title="Median criterion", ylabel="log density", ylim=(-42, 5))
    choices.set(title="The degree chosen", ylabel=f"data sets, of {DATA_SETS}")
    for axes in (errors, criteria, choices):
        axes.set(xlabel="degree", xticks=DEGREES)
        axes.legend()
    save_figure(figure, out / "polynomial_degree.png")
    return verdicts


if __name__ == "__main__":
    run(main)
