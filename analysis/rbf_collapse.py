"""Does epistemic variance always grow away from the data?

It does for a polynomial. With Gaussian bumps it falls to 0, because far from their centres every
feature is 0 and no weight matters: the model is most certain where it knows least.
"""

from pathlib import Path

import numpy as np
from matplotlib import pyplot as plt

import truepost
from truepost.report.style import EXACT, shade_beyond
from truepost.scripts import (
    SINUSOID,
    Out,
    Seed,
    draw_prediction,
    draw_variances,
    run,
    sample_each,
    save_figure,
    shared_legend,
    show_table,
)

FORMULAS = {
    "Polynomial of degree 10": "y ~ poly(x, 10, raw=True)",
    "9 Gaussian bumps": "y ~ 0 + rbf(x, 9, lower_bound=0, upper_bound=1)",
}
PRINTED = np.array([-1, -0.5, 0.5, 1, 1.2, 1.5, 2])


def main(out: Out = Path("out"), seed: Seed = 0) -> list[truepost.Verdict]:
    data, x = SINUSOID.draw(seed), SINUSOID.grid()
    fits = [SINUSOID.fit(formula, data) for formula in FORMULAS.values()]
    weights, verdicts = sample_each(fits, seed)

    figure, panels = plt.subplots(2, 2, figsize=(8, 5.6), sharex=True, sharey="row")
    for title, fit, draws, (top, bottom) in zip(FORMULAS, fits, weights, panels.T, strict=True):
        at = fit.predict({"x": PRINTED})
        print(title)
        show_table(
            {
                "x": PRINTED,
                "epistemic sd": np.sqrt(at.epistemic_variance),
                "error of the mean": at.mean - SINUSOID.truth(PRINTED),
            }
        )
        draw_prediction(top, fit, x, draws)
        top.plot(x, SINUSOID.truth(x), color=EXACT, ls=":", lw=1, label="truth")
        top.set(title=title, xlabel="", ylim=(-3, 4))
        draw_variances(bottom, fit, x, draws)
        bottom.set_ylim(1e-8, 1e8)
        for axes in (top, bottom):
            shade_beyond(axes, *SINUSOID.spans[0])
    shared_legend(figure, columns=4)
    save_figure(figure, out / "rbf_collapse.png")
    return verdicts


if __name__ == "__main__":
    run(main)
