"""The lecture's classifier: one layer of tanh units, trained on x in [−3, 2].

    a, b, v, c ~ N(0, α⁻¹I)
    y ~ Bernoulli(sigmoid(tanh(xa + b)·v + c))

Its 61 weights are beyond a reference posterior, so the script gives no verdict and exits with 0. It
says whether the chains agree. It judges that on the predictions, since swapping two hidden units
or flipping one's signs changes the weights and no prediction.
"""

from pathlib import Path

import numpy as np
import pymc as pm
from matplotlib import pyplot as plt
from scipy import special

from truepost.arrays import Array
from truepost.report.style import SAMPLED, SAMPLED_FILL, draw_data, shade_beyond
from truepost.studies import (
    Out,
    PriorPrecision,
    RowCount,
    Seed,
    Small,
    run,
    save_figure,
    shared_legend,
    show_table,
)
from truepost.studies.classifiers import draw_entropy
from truepost.studies.classify.belief import Belief
from truepost.studies.classify.mixing import Mixing, judge_mixing
from truepost.studies.classify.simulated import SPAN, span

ROWS, HIDDEN, ALPHA = 40, 20, 1.0
X, Y = span(ROWS, np.random.default_rng(0))
GRID = np.linspace(-10, 10, 101)


def build(x: Array = X, y: Array = Y, alpha: float = ALPHA) -> pm.Model:
    with pm.Model(coords={"unit": range(HIDDEN)}) as model:
        a = pm.Normal("a", mu=0, tau=alpha, dims="unit")
        b = pm.Normal("b", mu=0, tau=alpha, dims="unit")
        v = pm.Normal("v", mu=0, tau=alpha, dims="unit")
        c = pm.Normal("c", mu=0, tau=alpha)
        pm.Bernoulli("y", logit_p=pm.math.tanh(x * a + b) @ v + c, observed=y)
        pm.Deterministic("logit", pm.math.tanh(GRID[:, None] * a + b) @ v + c)
    return model


def main(
    out: Out = Path("out/tanh_network"),
    seed: Seed = 0,
    rows: RowCount = ROWS,
    prior_precision: PriorPrecision = ALPHA,
    small: Small = False,
) -> None:
    x, y = span(rows, np.random.default_rng(seed))
    draws = 50 if small else 2000
    with build(x, y, prior_precision):
        trace = pm.sample(draws, chains=4, nuts_sampler="nutpie", random_seed=seed, quiet=True)

    weights = np.dstack([trace["posterior"][name] for name in "abvc"])
    logits = trace["posterior"]["logit"].to_numpy()
    belief = Belief.of(logits)
    some = belief[::10]
    split = {"aleatoric bits": some.aleatoric, "epistemic bits": some.epistemic}
    show_table({"x": GRID[::10], "P(y = 1)": some.probability} | split)
    print(judge_mixing([Mixing.of(logits, trace)]))
    print(f"The weights, which need not mix: {Mixing.of(weights, trace)}.")

    figure, (left, right) = plt.subplots(1, 2, figsize=(8, 3.2))
    band = special.expit(np.quantile(logits, [0.05, 0.95], axis=(0, 1)))
    left.fill_between(GRID, *band, color=SAMPLED_FILL, lw=0, label="90% of the draws")
    left.plot(GRID, belief.probability, color=SAMPLED, label="their mean")
    draw_data(left, x, y)
    left.set(xlabel="x", ylabel="P(y = 1)", xlim=(GRID[0], GRID[-1]))
    draw_entropy(right, GRID, belief)
    for axes in (left, right):
        shade_beyond(axes, *SPAN)
    shared_legend(figure)
    save_figure(figure, out / "tanh_network.png")


if __name__ == "__main__":
    run(main)
