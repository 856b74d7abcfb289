"""Does epistemic variance always grow away from the data?

It does for a polynomial. With Gaussian bumps it falls to 0, because far from their centres every
feature is 0 and no weight matters: the model is most certain where it knows least.

The features of a gp term fall to 0 as well. But they stand for a kernel whose prior variance is the
same everywhere, so the part that they no longer carry is known, and is added back.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from xarray import DataTree

import truepost
from shared.nuts import check_each, draw_variances, mark_sampled, weights_in
from truepost.arrays import Array
from truepost.report.style import EPISTEMIC, EXACT, draw_bands, draw_data, shade_beyond
from truepost.studies import (
    SINUSOID,
    FalseAlarmRate,
    Out,
    Seed,
    run,
    save_figure,
    shared_legend,
    show_table,
)

FORMULAS = {
    "Polynomial of degree 10": "y ~ poly(x, 10, raw=True)",
    "9 Gaussian bumps": "y ~ 0 + rbf(x, 9, lower_bound=0, upper_bound=1)",
    "The remedy: gp(x)": "y ~ 0 + gp(x)",
}
PRINTED = np.array([-1, -0.5, 0.5, 1, 1.2, 1.5, 2])
MARKED = np.linspace(-0.75, 1.75, 11)


def draw_fit(axes: Axes, fit: truepost.Fit, x: Array, weights: Array, seed: int) -> None:
    """The bands, and the curve's 90% interval in NUTS's draws, with what no weight carries."""
    along, at = fit.predict({"x": x}), fit.predict({"x": MARKED})
    assert isinstance(along, truepost.Prediction)
    assert isinstance(at, truepost.Prediction)
    draw_bands(axes, x, along)
    curves = np.random.default_rng(seed).normal(weights @ at.matrix.T, at.unexpressed_variance**0.5)
    mark_sampled(axes, np.tile(MARKED, 2), np.quantile(curves, [0.05, 0.95], axis=0).ravel())
    axes.plot(x, SINUSOID.truth(x), color=EXACT, ls=":", lw=1, label="truth")


def sample(phi: np.ndarray, y: np.ndarray, seed: int) -> DataTree:
    """With Φ as data, every basis makes the same graph, and PyTensor compiles it only once."""
    nuts = {"adaptation": "low_rank"}
    with pm.Model():
        features = pm.Data("features", phi, dims=("row", "feature"))
        w = pm.Normal("w", mu=0, tau=SINUSOID.prior_precision, dims="feature")
        pm.Normal("y", mu=features @ w, sigma=SINUSOID.noise_sd, observed=y)
        return pm.sample(
            2000, chains=4, nuts_sampler="nutpie", nuts=nuts, random_seed=seed, quiet=True
        )


def main(
    out: Out = Path("out"), seed: Seed = 0, false_alarm_rate: FalseAlarmRate = 0.01
) -> list[truepost.Verdict]:
    data, x = SINUSOID.draw(seed), SINUSOID.grid()
    fits = [SINUSOID.fit(formula, data) for formula in FORMULAS.values()]
    traces = [sample(fit.features.design(data), data["y"].to_numpy(), seed) for fit in fits]
    verdicts = check_each(traces, fits, false_alarm_rate)
    weights = [weights_in(trace) for trace in traces]

    figure, panels = plt.subplots(2, 3, figsize=(9.6, 5.8), sharex=True, sharey="row")
    for title, fit, draws, (top, bottom) in zip(FORMULAS, fits, weights, panels.T, strict=True):
        at = fit.predict({"x": PRINTED})
        print(title, *fit.features.notes, sep="\n")
        show_table(
            {
                "x": PRINTED,
                "epistemic sd": np.sqrt(at.epistemic_variance),
                "error of the mean": at.mean - SINUSOID.truth(PRINTED),
            }
        )
        draw_fit(top, fit, x, draws, seed)
        draw_data(top, data["x"], data["y"])
        top.set(title=title, ylabel="y", ylim=(-8, 8))
        draw_variances(bottom, fit, x, draws)
        if fit.features.kernels:
            carried = fit.posteriors["y"].variance_of(fit.features.design(pd.DataFrame({"x": x})))
            bottom.plot(x, carried, color=EPISTEMIC, ls="--", lw=1, label="of which in the weights")
        bottom.set_ylim(1e-8, 1e8)
        for axes in (top, bottom):
            shade_beyond(axes, *SINUSOID.spans[0])
            axes.label_outer()
    shared_legend(figure)
    save_figure(figure, out / "rbf_collapse.png")
    return verdicts


if __name__ == "__main__":
    run(main)
