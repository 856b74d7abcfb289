"""How far are MAP, Laplace, ADVI and NUTS from the exact posterior of a logistic regression?

Two Gaussian blobs overlap in one data set, and in the other a line separates them. The exact
posterior of the three weights is derived from the graph of the model that the methods fit, so
the verdicts test the methods alone.

Errors are the worst over the weights: of a mean in sds, and of an sd as a share. The error in
P(y = 1) is the worst over the plane shown. KL is from the Gaussian to the exact posterior, in
nats. A Gaussian is checked as four chains of independent draws.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from matplotlib import pyplot as plt
from numpy.random import Generator
from scipy import special, stats

import truepost
from classify.approximations import settling_adam
from classify.networks import in_numpy
from classify.showing import draw_classes, mean_and_error
from truepost.arrays import Array
from truepost.posterior import Posterior
from truepost.report.style import EXACT, SAMPLED, SERIES, WRONG
from truepost.studies import Out, RowCount, Seed, Small, run, save_figure, shared_legend, show_table
from truepost.studies.classify.simulated import blobs

ALPHA, CHAINS, DRAWS_A_STEP = 0.05, 4, 20
BLOB_SDS = {"Overlapping classes": 2.0, "Separable classes": 0.8}
COLOURS = {
    "MAP": WRONG,
    "Laplace": SERIES[0],
    "ADVI, mean-field": SERIES[1],
    "ADVI, full-rank": SERIES[3],
    "NUTS": SAMPLED,
}
SIDE = np.linspace(-7, 7, 29)
PLANE = np.stack(np.meshgrid(SIDE, SIDE), axis=-1).reshape(-1, 2)
STEPS = np.linspace(-3, 3, 61)  # along the line x₁ = x₂


def build(x: Array, y: Array, alpha: float = ALPHA) -> pm.Model:
    phi = np.column_stack([np.ones(len(x)), x])

    with pm.Model() as model:
        w = pm.Normal("w", mu=0, tau=alpha, shape=phi.shape[1])
        pm.Bernoulli("y", logit_p=phi @ w, observed=y)
    return model


def fit_gaussians(model: pm.Model, steps: int, seed: int) -> dict[str, Any]:
    """SciPy's Gaussians. Laplace's has the MAP for its mean and the inverse Hessian there."""
    with model, in_numpy():
        mode = pm.find_MAP(
            compute_hessian=True,
            tol=1e-12,
            jitter=False,
            return_inferencedata=True,
            progressbar=False,
        )["fit"]
        moments: dict[str, Any] = {"Laplace": (mode["mean_vector"], mode["covariance_matrix"])}
        for name, method in {"mean-field": "advi", "full-rank": "fullrank_advi"}.items():
            climb = {"obj_optimizer": settling_adam(steps), "obj_n_mc": DRAWS_A_STEP}
            q = pm.fit(steps, method, random_seed=seed, progressbar=False, **climb)
            moments[f"ADVI, {name}"] = q.mean.eval(), q.cov.eval()
    return {name: stats.multivariate_normal(*both) for name, both in moments.items()}


def sample(model: pm.Model, draws: int, rng: Generator) -> xr.DataTree:
    with model, in_numpy():
        return pm.sample(
            draws, tune=1000, chains=CHAINS, nuts_sampler="nutpie", random_seed=rng, quiet=True
        )


def chance(weights: Array, x: Array, shares: Array | None = None) -> Array:
    """P(y = 1) at each x, averaged over (draw, 3) weights."""
    each = (special.expit(weights @ [1, *point]) for point in x)
    return np.array([np.average(p, weights=shares) for p in each])


def approximate(
    model: pm.Model, rng: Generator, small: bool
) -> tuple[dict[str, Array], dict[str, Any]]:
    """Each method's (draw, 3) weights, and the Gaussians behind some of them."""
    steps, draws = (20, 100) if small else (4000, 2000)
    gaussians = fit_gaussians(model, steps, int(rng.integers(2**32)))
    weights = {name: each.rvs(CHAINS * draws, rng) for name, each in gaussians.items()}
    trace = sample(model, draws, rng)
    nuts = trace["posterior"]["w"].to_numpy().reshape(-1, 3)
    print(f"NUTS had {trace['sample_stats']['diverging'].to_numpy().sum()} divergences.")
    return {"MAP": gaussians["Laplace"].mean[None], **weights, "NUTS": nuts}, gaussians


def score(
    model: pm.Model, exact: Posterior, weights: dict[str, Array], gaussians: dict[str, Any]
) -> pd.DataFrame:
    with in_numpy():
        log_joint = model.compile_logp()
    mean, sd = np.transpose([exact.scale_moments(name) for name in exact.scales.names])
    truth, rows = chance(exact.scales.nodes, PLANE, exact.scales.weights), []
    for name, w in weights.items():
        row = {
            "method": name,
            "mean error": np.max(abs(w.mean(axis=0) - mean) / sd),
            "sd error": np.max(abs(w.std(axis=0) / sd - 1)),
            "error in P": np.max(abs(chance(w, PLANE) - truth)),
        }
        if name in gaussians and exact.log_evidence is not None:
            log_q = gaussians[name].logpdf(w)
            log_p = np.array([log_joint({"w": one}) for one in w]) - exact.log_evidence
            row["KL"] = mean_and_error(log_q - log_p)
        if name != "MAP":
            row["verdict"] = truepost.check({"w": w.reshape(CHAINS, -1, 3)}, exact).status
        rows.append(row)
    return pd.DataFrame(rows).fillna("")


def draw(panels: Any, x: Array, y: Array, exact: Posterior, weights: dict[str, Array]) -> None:
    plane, marginal, across = panels
    nodes, shares = exact.scales.nodes, exact.scales.weights
    levels, line = [0.1, 0.5, 0.9], np.column_stack([STEPS, STEPS])
    draw_classes(plane, x, y)
    for surface, colour in (
        (chance(weights["MAP"], PLANE), COLOURS["MAP"]),
        (chance(nodes, PLANE, shares), EXACT),
    ):
        plane.contour(
            SIDE, SIDE, surface.reshape(len(SIDE), -1), levels, colors=colour, linewidths=1
        )
    plane.set(xlabel="x₁", ylabel="x₂", xlim=SIDE[[0, -1]], ylim=SIDE[[0, -1]])

    low, high = exact.scales.quantile("w[1]", [0.001, 0.999])
    w1 = np.linspace(low - (high - low) / 3, high, 200)
    marginal.plot(w1, exact.scales.density("w[1]", w1), color=EXACT, lw=2, label="exact")
    truth = chance(nodes, line, shares)
    across.axhline(0, color=EXACT, lw=2)
    for name, w in weights.items():
        style = {"color": COLOURS[name], "lw": 1.2, "label": name}
        if name == "MAP":
            marginal.axvline(w[0, 1], **style)
        elif name == "NUTS":
            marginal.hist(w[:, 1], 40, density=True, histtype="step", zorder=3, **style)
        else:
            marginal.plot(w1, stats.norm.pdf(w1, w[:, 1].mean(), w[:, 1].std()), **style)
        across.plot(STEPS, chance(w, line) - truth, **style)
    marginal.set(xlabel="w₁", ylabel="density", xlim=w1[[0, -1]])
    across.set(xlabel="x₁ = x₂", ylabel="P(y = 1) less the exact value")


def main(
    out: Out = Path("out"), seed: Seed = 0, rows: RowCount = 100, small: Small = False
) -> None:
    rng, sds = np.random.default_rng(seed), list(BLOB_SDS.items())[: 1 if small else None]
    figure, panels = plt.subplots(len(sds), 3, figsize=(9.5, 3 * len(sds)), squeeze=False)
    for row, (title, sd) in zip(panels, sds, strict=True):
        print(title)
        x, y = blobs(rows, sd, np.random.default_rng(seed))
        model = build(x, y)
        exact, (weights, gaussians) = truepost.derive(model), approximate(model, rng, small)
        print(f"The exact posterior's quadrature error estimate is {exact.scales.error:.1g}.")
        show_table(score(model, exact, weights, gaussians))
        draw(row, x, y, exact, weights)
        row[0].set_title(f"{title}: P = 0.1, 0.5, 0.9")
    shared_legend(figure, columns=4)
    save_figure(figure, out / "logistic_approximations.png")


if __name__ == "__main__":
    run(main)
