"""Does a network notice a species that it has never seen?

A network with 20 hidden units is trained in six ways to tell two species of penguin apart by four
measurements, and is then shown all three. The AUROC is the chance that a bird of the unseen
species gets more entropy than a held-out bird of the other two. Below 0.5, the network is surer of
the strangers.

The data are the Palmer penguins, collected by Kristen Gorman at Palmer Station LTER.
"""

from pathlib import Path

import numpy as np
import pymc as pm
from matplotlib import pyplot as plt

from classify.methods import FULL, SMALL, beside_nuts
from classify.networks import in_numpy, tanh_network
from classify.penguins import SPECIES, Trial, leave_each_species_out, read_birds
from classify.showing import DETECTORS, detections_of, draw_estimates, show_scores
from truepost.report.style import DATA, EPISTEMIC, GUIDE
from truepost.studies import Out, Seed, Small, run, save_figure, shared_legend
from truepost.studies.classify.mixing import judge_mixing

HIDDEN, ALPHA = 20, 1.0
MARKS = {"entropy": (-0.14, DATA), "epistemic": (0.14, EPISTEMIC)}


def main(out: Out = Path("out"), seed: Seed = 0, small: Small = False) -> None:
    rng, effort = np.random.default_rng(seed), SMALL if small else FULL
    splits = leave_each_species_out(read_birds(), "species", rng, one_fold=small)
    fits = []
    for split in splits:
        with tanh_network(split.x, split.y, HIDDEN, ALPHA) as model, in_numpy():
            trace = pm.sample(chains=4, random_seed=rng, quiet=True, **effort.nuts)
        fits.append(beside_nuts(model, trace, split.new_x, effort, rng))
    print(judge_mixing([fit.mixing for fit in fits]), end="\n\n")
    trial = Trial.of(splits, fits, seed)
    show_scores(trial)

    figure, panels = plt.subplots(1, len(SPECIES), figsize=(9.5, 3.2), sharey=True)
    for axes, name in zip(panels, SPECIES, strict=True):
        axes.axvline(0.5, color=GUIDE, ls="--", lw=1, label="guessing")
        for by, words in DETECTORS.items():
            shift, colour = MARKS[by]
            draw_estimates(axes, detections_of(trial, by, name), shift, color=colour, label=words)
        axes.set(title=f"{name} left out", xlabel="AUROC ± 2 standard errors", xlim=(0, 1.03))
    shared_legend(figure)
    save_figure(figure, out / "unseen_species.png")


if __name__ == "__main__":
    run(main)
