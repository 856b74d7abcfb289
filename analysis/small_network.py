"""How far is each method from the posterior of a network that is small enough to have a reference?

A network with 3 hidden units has 10 weights, which can be importance-sampled. It is trained in six
ways on 40 labels with x in [−3, 2]. Errors are the largest over [−10, 10]: in P(y = 1), and in the
epistemic bits.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pymc as pm
from matplotlib import pyplot as plt

import truepost
from classify.methods import FULL, METHODS, SMALL, beside_nuts
from classify.networks import in_numpy, logits, tanh_network
from truepost.report.style import EXACT, SAMPLED, draw_data, shade_beyond
from truepost.studies import Out, Seed, Small, run, save_figure, shared_legend, show_table
from truepost.studies.classify.belief import Belief
from truepost.studies.classify.simulated import SPAN, span

ROWS, HIDDEN, ALPHA = 40, 3, 1.0
GRID = np.linspace(-10, 10, 81)


def main(out: Out = Path("out"), seed: Seed = 0, small: Small = False) -> None:
    rng, effort = np.random.default_rng(seed), SMALL if small else FULL
    x, y = span(ROWS, rng)
    model = tanh_network(x, y, 1 if small else HIDDEN, ALPHA)
    with model, in_numpy():
        options: dict[str, Any] = effort.nuts | {"draws": 10 if small else 4000}
        trace = pm.sample(chains=4, random_seed=rng, quiet=True, **options)
    beliefs = beside_nuts(model, trace, GRID[:, None], effort, rng).beliefs

    reference = truepost.reference(model, seed=seed)
    print(truepost.check(trace, reference), end="\n\n")
    weights = reference.to_arviz(draws=100 if small else 10_000, seed=seed)[
        "posterior"
    ].to_dataset()
    right = Belief.of(logits(model, weights, GRID[:, None]))
    show_table(
        {
            "method": METHODS,
            "error in P": [abs(b.probability - right.probability).max() for b in beliefs.values()],
            "error in epistemic bits": [
                abs(b.epistemic - right.epistemic).max() for b in beliefs.values()
            ],
        }
    )

    figure, panels = plt.subplots(2, len(METHODS), figsize=(10.5, 4.2), sharex=True, sharey="row")
    for (top, bottom), (method, belief) in zip(panels.T, beliefs.items(), strict=True):
        for axes, quantity in ((top, "probability"), (bottom, "epistemic")):
            axes.plot(GRID, getattr(belief, quantity), color=SAMPLED, lw=2.5, label="the method")
            axes.plot(GRID, getattr(right, quantity), color=EXACT, lw=1, label="the reference")
            shade_beyond(axes, *SPAN)
        draw_data(top, x, y)
        top.set(title=method, ylabel="P(y = 1)")
        bottom.set(xlabel="x", ylabel="epistemic bits")
        for axes in (top, bottom):
            axes.label_outer()
    shared_legend(figure)
    save_figure(figure, out / "small_network.png")


if __name__ == "__main__":
    run(main)
