"""Where is a network unsure of two moons, and is that noise or ignorance?

A network with 50 hidden units is trained in six ways on one data set. Errors and log loss are on
1000 new points, with standard errors over those points. A gap is the mean difference from NUTS in
P(y = 1) over the plane shown, and "far" is that plane's edge.
"""

from pathlib import Path

import numpy as np
import pymc as pm
from matplotlib import pyplot as plt
from matplotlib.colors import LinearSegmentedColormap

from classify.methods import FULL, METHODS, SMALL, beside_nuts
from classify.networks import in_numpy, tanh_network
from classify.showing import draw_classes, mean_and_error
from truepost.arrays import Array
from truepost.report.style import ALEATORIC, EPISTEMIC, SERIES, tint
from truepost.studies import NoiseSd, Out, RowCount, Seed, Small, run, save_figure, show_table
from truepost.studies.classify.belief import Belief
from truepost.studies.classify.mixing import judge_mixing
from truepost.studies.classify.simulated import moons

HIDDEN, ALPHA, NEW_ROWS = 50, 1.0, 1000
REACH = 3.0


def draw(x: Array, y: Array, side: Array, beliefs: dict[str, Belief], path: Path) -> None:
    figure, panels = plt.subplots(3, len(METHODS), figsize=(10.5, 5.4), sharex=True, sharey=True)
    shown = {
        "probability": ("P(y = 1)", [tint(SERIES[1], 0.7), "white", tint(SERIES[2], 0.7)]),
        "aleatoric": ("aleatoric bits", ["white", ALEATORIC]),
        "epistemic": ("epistemic bits", ["white", EPISTEMIC]),
    }
    for row, (quantity, (label, colours)) in zip(panels, shown.items(), strict=True):
        shades = LinearSegmentedColormap.from_list(label, colours)(np.linspace(0, 1, 10))
        for axes, belief in zip(row, beliefs.values(), strict=True):
            values = getattr(belief, quantity).reshape(len(side), -1)
            axes.contourf(side, side, values.clip(1e-9, 1), np.linspace(0, 1, 11), colors=shades)
            draw_classes(axes, x, y, size=1.6)
            axes.set(aspect="equal", xlim=(-REACH, REACH), ylim=(-REACH, REACH))
        figure.colorbar(row[0].collections[0], ax=row, label=label, shrink=0.8, pad=0.01)
    for axes, method in zip(panels[0], beliefs, strict=True):
        axes.set_title(method)
    save_figure(figure, path)


def main(
    out: Out = Path("out"),
    seed: Seed = 0,
    rows: RowCount = 200,
    noise_sd: NoiseSd = 0.15,
    small: Small = False,
) -> None:
    rng, side = np.random.default_rng(seed), np.linspace(-REACH, REACH, 11 if small else 51)
    training, effort = moons(rows, noise_sd, rng), SMALL if small else FULL
    x, y = moons(100 if small else NEW_ROWS, noise_sd, rng)
    plane = np.stack(np.meshgrid(side, side), axis=-1).reshape(-1, 2)

    with tanh_network(*training, HIDDEN, ALPHA) as model, in_numpy():
        trace = pm.sample(chains=4, random_seed=rng, quiet=True, **effort.nuts)
    fitted = beside_nuts(model, trace, np.vstack([x, plane]), effort, rng)
    print(judge_mixing([fitted.mixing]), end="\n\n")

    new = {method: belief[: len(x)] for method, belief in fitted.beliefs.items()}
    around = {method: belief[len(x) :] for method, belief in fitted.beliefs.items()}
    far, nuts = abs(plane).max(axis=1) == REACH, around["NUTS"].probability
    losses = {method: belief.log_loss(y) for method, belief in new.items()}
    show_table(
        {
            "method": METHODS,
            "error rate": [mean_and_error(~belief.is_right(y)) for belief in new.values()],
            "log loss": [mean_and_error(loss) for loss in losses.values()],
            "less NUTS's": [mean_and_error(loss - losses["NUTS"]) for loss in losses.values()],
            "confidence far": [belief.confidence[far].mean() for belief in around.values()],
            "epistemic bits far": [belief.epistemic[far].mean() for belief in around.values()],
            "gap": [abs(belief.probability - nuts).mean() for belief in around.values()],
        }
    )
    first, second = (half[len(x) :].probability for half in fitted.halves)
    noise = abs(first - second).mean()
    print(f"The gap between two of NUTS's chains and the other two is {noise:.3f}.")
    draw(*training, side, around, out / "two_moons.png")


if __name__ == "__main__":
    run(main)
