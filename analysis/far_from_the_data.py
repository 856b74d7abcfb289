"""How sure is a tanh network far from its data, as a point and as a distribution?

A network with 20 hidden units is trained in six ways on 40 labels with x in [−3, 2]. The figure
shows the first data set, and the table gives means over all of them with standard errors. "Far"
is the mean of x = −10 and x = 10. A gap is the mean difference from NUTS in P(y = 1).
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pymc as pm
from matplotlib import pyplot as plt

from classify.methods import FULL, METHODS, SMALL, Fitted, beside_nuts
from classify.networks import in_numpy, tanh_network
from classify.showing import mean_and_error
from truepost.arrays import Array
from truepost.report.style import EXACT, SAMPLED, draw_data, shade_beyond
from truepost.studies import Out, Seed, Small, run, save_figure, shared_legend, show_table
from truepost.studies.classifiers import draw_entropy
from truepost.studies.classify.belief import Belief
from truepost.studies.classify.mixing import judge_mixing
from truepost.studies.classify.simulated import SPAN, span

ROWS, HIDDEN, ALPHA, DATA_SETS = 40, 20, 1.0, 6
GRID = np.linspace(-10, 10, 161)
INSIDE, FAR = np.clip(GRID, *SPAN) == GRID, [0, -1]

# Each takes a method's belief and NUTS's.
MEASURES: dict[str, Callable[[Belief, Belief], Array]] = {
    "confidence far": lambda own, _: own.confidence[FAR],
    "less NUTS's": lambda own, nuts: (own.confidence - nuts.confidence)[FAR],
    "epistemic bits inside": lambda own, _: own.epistemic[INSIDE],
    "and far": lambda own, _: own.epistemic[FAR],
    "gap inside": lambda own, nuts: abs(own.probability - nuts.probability)[INSIDE],
}


def draw(x: Array, y: Array, fitted: Fitted, path: Path) -> None:
    figure, panels = plt.subplots(2, len(METHODS), figsize=(10.5, 4.2), sharex=True, sharey="row")
    nuts = fitted.beliefs["NUTS"].probability
    for (top, bottom), (method, belief) in zip(panels.T, fitted.beliefs.items(), strict=True):
        top.plot(GRID, nuts, color=SAMPLED, lw=2.5, label="NUTS")
        top.plot(GRID, belief.probability, color=EXACT, lw=1, label="the method")
        draw_data(top, x, y)
        top.set(title=method, ylabel="P(y = 1)")
        draw_entropy(bottom, GRID, belief)
        for axes in (top, bottom):
            shade_beyond(axes, *SPAN)
            axes.set_xticks([-8, *SPAN, 8])
            axes.label_outer()
    shared_legend(figure)
    save_figure(figure, path)


def main(out: Out = Path("out"), seed: Seed = 0, small: Small = False) -> None:
    rng, effort = np.random.default_rng(seed), SMALL if small else FULL
    data = [span(ROWS, rng) for _ in range(2 if small else DATA_SETS)]
    fits = []
    for x, y in data:
        with tanh_network(x, y, HIDDEN, ALPHA) as model, in_numpy():
            trace = pm.sample(chains=4, random_seed=rng, quiet=True, **effort.nuts)
        fits.append(beside_nuts(model, trace, GRID[:, None], effort, rng))
    print(judge_mixing([fit.mixing for fit in fits]), end="\n\n")

    table: dict[str, list[str]] = {"method": list(METHODS)}
    for name, measure in MEASURES.items():
        table[name] = [
            mean_and_error([measure(f.beliefs[method], f.beliefs["NUTS"]).mean() for f in fits])
            for method in METHODS
        ]
    show_table(table)
    noise = [MEASURES["gap inside"](*fit.halves).mean() for fit in fits]
    print(f"The gap inside between two of NUTS's chains and the other two is {np.mean(noise):.3f}.")
    draw(*data[0], fits[0], out / "far_from_the_data.png")


if __name__ == "__main__":
    run(main)
