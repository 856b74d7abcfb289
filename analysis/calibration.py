"""Is a network right as often as it says, and does it know when it is wrong?

A network with 20 hidden units is trained in six ways to tell a penguin's sex from four
measurements, with each species left out in turn. Sex is hard enough to give errors to predict.
ECE is the expected calibration error. The failure AUROC is the chance that a wrong prediction is
less confident than a right one.

The data are the Palmer penguins, collected by Kristen Gorman at Palmer Station LTER.
"""

from pathlib import Path

import numpy as np
import pymc as pm
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from scipy import stats

from classify.methods import FULL, METHODS, SMALL, beside_nuts
from classify.metrics import Reliability, errors_if_calibrated
from classify.networks import in_numpy, tanh_network
from classify.penguins import Trial, leave_each_species_out, read_birds
from classify.showing import draw_estimates, scores_of, show_scores
from truepost.report.style import DATA, GUIDE
from truepost.studies import Out, Seed, Small, run, save_figure, shared_legend, show_table
from truepost.studies.classify.mixing import judge_mixing

HIDDEN, ALPHA = 20, 1.0


def draw_reliability(axes: Axes, bins: Reliability) -> None:
    """Each bin's accuracy, against the range that chance allows a calibrated bin of its size."""
    low, high = np.divide(stats.binom.interval(0.95, bins.count, bins.confidence), bins.count)
    axes.plot([0.5, 1], [0.5, 1], color=GUIDE, lw=1)
    axes.vlines(bins.confidence, low, high, color=GUIDE, lw=3, alpha=0.5, label="95% if calibrated")
    label = "a bin, with area by its count"
    axes.scatter(bins.confidence, bins.accuracy, 3 + bins.count / 6, DATA, zorder=3, label=label)
    axes.set(xlabel="confidence", ylabel="accuracy", xlim=(0.47, 1.05), ylim=(-0.03, 1.06))
    axes.label_outer()


def main(out: Out = Path("out"), seed: Seed = 0, small: Small = False) -> None:
    rng, effort = np.random.default_rng(seed), SMALL if small else FULL
    splits = leave_each_species_out(read_birds(), "sex", rng, one_fold=small)
    fits = []
    for split in splits:
        with tanh_network(split.x, split.y, HIDDEN, ALPHA) as model, in_numpy():
            trace = pm.sample(chains=4, random_seed=rng, quiet=True, **effort.nuts)
        fits.append(beside_nuts(model, trace, split.new_x, effort, rng))
    print(judge_mixing([fit.mixing for fit in fits]), end="\n\n")
    trial = Trial.of(splits, fits, seed)
    show_scores(trial)

    figure, rows = plt.figure(figsize=(10.5, 5.4)), []
    top, bottom = (figure.add_subfigure(place) for place in figure.add_gridspec(2, 1))
    for axes, method in zip(top.subplots(1, len(METHODS), sharey=True), METHODS, strict=True):
        belief, y = trial.on_seen(method)
        right = belief.is_right(y)
        draw_reliability(axes, Reliability.of(belief.confidence, right))
        axes.set_title(method)
        # Outcomes are drawn independently here, though each bird is predicted twice.
        chance = errors_if_calibrated(belief.confidence, rng).mean()
        rows.append((method, belief.confidence.mean(), right.mean(), chance))
    columns = ("method", "mean confidence", "accuracy", "mean ECE if calibrated")
    show_table(dict(zip(columns, zip(*rows, strict=True), strict=True)))
    shared_legend(top)

    names = ("error rate", "log loss", "ECE", "failure AUROC")
    for axes, name in zip(bottom.subplots(1, len(names), sharey=True), names, strict=True):
        draw_estimates(axes, scores_of(trial, name))
        axes.set_xlabel(f"{name} ± 2 standard errors")
    save_figure(figure, out / "calibration.png")


if __name__ == "__main__":
    run(main)
