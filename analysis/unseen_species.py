"""Does a network notice a species that it has never seen?

A network with 20 hidden units is trained in six ways to tell two species of penguin apart by four
measurements, and is then shown all three. The AUROC is the chance that a bird of the unseen
species gets more entropy than a held-out bird of the other two. Below 0.5, the network is surer of
the strangers.

The data are the Palmer penguins, collected by Kristen Gorman at Palmer Station LTER.
"""

from pathlib import Path

from matplotlib import pyplot as plt

from truepost.report.style import DATA, EPISTEMIC, GUIDE
from truepost.studies import Out, Seed, Small, run, save_figure, shared_legend
from truepost.studies.classifiers import DETECTORS, detections_of, draw_estimates, run_penguins
from truepost.studies.classify.penguins import SPECIES

MARKS = {"entropy": (-0.14, DATA), "epistemic": (0.14, EPISTEMIC)}


def main(out: Out = Path("out"), seed: Seed = 0, small: Small = False) -> None:
    trial = run_penguins("species", seed, small)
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
