"""Which part of a prediction's variance do more rows remove?

The variance at x is 1/β + φᵀΣφ. The second, epistemic part falls as 1/N. The first, aleatoric part
stays, and where σ is learned it settles on the true noise.
"""

from itertools import pairwise
from pathlib import Path

import numpy as np
from matplotlib import pyplot as plt

import truepost
from truepost.report.style import ALEATORIC, EPISTEMIC, EXACT, GUIDE
from truepost.studies import (
    LINE,
    Out,
    Seed,
    mark_sampled,
    run,
    sample_each,
    save_figure,
    shared_legend,
    show_table,
)

SIZES = np.unique(np.geomspace(3, 30_000, 33).round().astype(int))
SAMPLED_AT, X = slice(None, None, 16), 3.0
NOISE = {"σ given": LINE.noise_sd, "σ learned": None}


def main(out: Out = Path("out"), seed: Seed = 0) -> list[truepost.Verdict]:
    data, verdicts = LINE.draw(seed, rows=SIZES[-1]), []
    figure, panels = plt.subplots(1, 2, figsize=(8, 3.6), sharey=True)
    for axes, (title, noise_sd) in zip(panels, NOISE.items(), strict=True):
        first = data.iloc[: SIZES[0]]
        fits = [
            truepost.fit("y ~ x", first, prior_precision=LINE.prior_precision, noise_sd=noise_sd)
        ]
        for start, stop in pairwise(SIZES):
            fits.append(fits[-1].update(data.iloc[start:stop]))
        predictions = [fit.predict({"x": [X]}) for fit in fits]
        epistemic = np.concatenate([p.epistemic_variance for p in predictions])
        aleatoric = np.concatenate([p.aleatoric_variance for p in predictions])

        print(f"At x = {X:g}, with {title}")
        weights, checked = sample_each(fits[SAMPLED_AT], seed)
        sampled = [np.var(w @ [1, X]) for w in weights]
        verdicts += checked
        show_table(
            {
                "rows": SIZES[SAMPLED_AT],
                "aleatoric": aleatoric[SAMPLED_AT],
                "epistemic": epistemic[SAMPLED_AT],
                "by NUTS": sampled,
                "epistemic × N": (epistemic * SIZES)[SAMPLED_AT],
            }
        )

        # For x ~ U(0, 2), with mean 1 and variance 1/3.
        asymptote = LINE.noise_sd**2 * (1 + 3 * (X - 1) ** 2) / SIZES
        axes.loglog(SIZES, asymptote, color=GUIDE, ls="--", lw=1, label="∝ 1/N")
        axes.loglog(SIZES, epistemic + aleatoric, color=EXACT, lw=1, label="total")
        axes.loglog(SIZES, aleatoric, color=ALEATORIC, label="aleatoric")
        axes.loglog(SIZES, epistemic, color=EPISTEMIC, label="epistemic")
        mark_sampled(axes, SIZES[SAMPLED_AT], sampled)
        axes.set(title=title, xlabel="rows, N")
    panels[0].set_ylabel(f"predictive variance at x = {X:g}")
    shared_legend(figure)
    save_figure(figure, out / "split_by_rows.png")
    return verdicts


if __name__ == "__main__":
    run(main)
