"""Is a Gaussian prior times a Gaussian likelihood Gaussian again?

From w ~ N(m, S) and y | w ~ N(Aw + b, V), the rule says that w | y has precision S⁻¹ + AᵀV⁻¹A.
Here the two densities are multiplied on a grid, with no algebra, and compared with it.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
from matplotlib import pyplot as plt
from scipy import stats
from xarray import DataTree

import truepost
from shared.nuts import draw_ellipses, weights_in
from truepost.report.style import EPISTEMIC, GUIDE, tint
from truepost.studies import (
    LINE,
    FalseAlarmRate,
    Out,
    Seed,
    run,
    save_figure,
    shared_legend,
    show_table,
)

PRIOR_MEAN, PRIOR_COVARIANCE = np.array([0.4, 0.2]), np.array([[0.3, 0.1], [0.1, 0.2]])
MATRIX, OFFSET = np.array([[1.0, 0.2], [1.0, 1.0], [1.0, 1.8]]), 0.1
NOISE_COVARIANCE = 0.2 * 0.5 ** np.abs(np.arange(3)[:, None] - np.arange(3))
OBSERVED = np.array([-0.3, 0.4, 0.9])
OUTPUTS = ["y", "y2", "y3"]


def sample(data: pd.DataFrame, seed: int) -> DataTree:
    """NUTS on a matrix of weights, with a column for each output."""
    phi, y = np.vander(data["x"], 2, increasing=True), data[OUTPUTS].to_numpy()
    nuts = {"adaptation": "low_rank"}
    with pm.Model(coords={"feature": ["Intercept", "x"], "output": OUTPUTS}):
        w = pm.Normal("w", mu=0, tau=LINE.prior_precision, dims=("feature", "output"))
        pm.Normal("y", mu=phi @ w, sigma=LINE.noise_sd, observed=y)
        return pm.sample(
            2000, chains=4, nuts_sampler="nutpie", nuts=nuts, random_seed=seed, quiet=True
        )


def main(
    out: Out = Path("out"), seed: Seed = 0, false_alarm_rate: FalseAlarmRate = 0.01
) -> truepost.Verdict:
    rule = truepost.condition(
        PRIOR_MEAN, PRIOR_COVARIANCE, MATRIX, NOISE_COVARIANCE, OBSERVED, OFFSET
    )
    w0, w1 = np.meshgrid(*[np.linspace(-2.5, 2.5, 301)] * 2)
    w = np.stack([w0, w1], axis=-1)
    prior = stats.multivariate_normal(PRIOR_MEAN, PRIOR_COVARIANCE).pdf(w)  # type: ignore[arg-type]
    noise = stats.multivariate_normal(cov=NOISE_COVARIANCE)  # type: ignore[arg-type]
    product = prior * noise.pdf(OBSERVED - OFFSET - w @ MATRIX.T)
    points, mass = w.reshape(-1, 2), product.ravel() / product.sum()
    upper = np.triu_indices(2)
    show_table(
        {
            "": ["mean of w₀", "mean of w₁", "variance of w₀", "covariance", "variance of w₁"],
            "grid": [*mass @ points, *np.cov(points.T, aweights=mass, ddof=0)[upper]],
            "rule": [*rule.mean, *rule.covariance[upper]],
        }
    )

    data = LINE.draw(seed, rows=8)
    rng = np.random.default_rng([seed, 1])
    data["y2"] = rng.normal(0.7 + 0.3 * data["x"], LINE.noise_sd)
    data["y3"] = rng.normal(0.1 - 0.5 * data["x"], LINE.noise_sd)
    several, trace = LINE.fit(f"{' + '.join(OUTPUTS)} ~ x", data), sample(data, seed)
    verdict = truepost.check(trace, several.posterior, false_alarm_rate=false_alarm_rate)
    print(verdict, end="\n\n")

    figure, (left, right) = plt.subplots(1, 2, figsize=(8, 3.7), sharex=True, sharey=True)
    # A Gaussian in two dimensions holds a share q where it is above 1 − q of its peak.
    fills = [tint(EPISTEMIC, 0.2), tint(EPISTEMIC, 0.45)]
    left.contourf(w0, w1, product / product.max(), [0.05, 0.5, 1], colors=fills)
    left.fill([], [], color=fills[1], label="prior × likelihood, on a grid")
    left.contour(
        w0, w1, prior / prior.max(), [0.05, 0.5], colors=GUIDE, linestyles="--", linewidths=1
    )
    left.plot([], [], color=GUIDE, ls="--", lw=1, label="prior")
    draw_ellipses(left, rule.mean, rule.covariance, np.empty((0, 2)))
    left.set(title="The general rule, with correlated noise", xlim=(-1.2, 1.9), ylim=(-1, 1.4))

    for k, posterior in enumerate(several.posteriors.values()):
        draw_ellipses(right, posterior.mean, posterior.covariance, weights_in(trace)[..., k])
        right.annotate(f"output {k + 1}", tuple(posterior.mean + np.array([-0.3, 0.33])))
    right.set(title="Three outputs: three means, one covariance", ylabel="")
    shared_legend(figure)
    save_figure(figure, out / "conjugacy.png")
    return verdict


if __name__ == "__main__":
    run(main)
