"""Classify the Palmer penguins by four measurements, with each species left out in turn.

The birds are dealt into two folds. A network trains on one fold's birds of two species, and
predicts every bird of the other fold. So for each species left out, each bird is predicted once,
by a network that never saw it. Arrays here are (species left out, bird).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Literal

import numpy as np
import pandas as pd
from numpy.random import Generator

from classify.methods import METHODS, Fitted
from classify.metrics import Estimate, Reliability, auroc
from truepost.arrays import Array
from truepost.studies.classify.belief import Belief

SPECIES = ("Adelie", "Chinstrap", "Gentoo")
MEASUREMENTS = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]


def read_birds() -> pd.DataFrame:
    """The birds whose sex and measurements are all recorded. It says how many that leaves out."""
    with (resources.files("truepost") / "data" / "penguins.csv").open("rb") as file:
        everyone = pd.read_csv(file)
    birds = everyone.dropna()
    print(f"{len(birds)} birds, without {len(everyone) - len(birds)} that have missing values.")
    return birds


@dataclass(frozen=True, eq=False)
class Split:
    """Birds to train on, and new ones to predict. `seen` marks the new birds of a species kept."""

    x: Array
    y: Array
    new_x: Array
    new_y: Array
    seen: np.ndarray


def leave_each_species_out(
    birds: pd.DataFrame, target: Literal["sex", "species"], rng: Generator, *, one_fold: bool
) -> list[Split]:
    """A split for each species left out, and within that for each fold predicted."""
    measured, kind = birds[MEASUREMENTS].to_numpy(float), birds[target].to_numpy()
    folds, splits = rng.permutation(len(birds)) % 2, []
    for name in SPECIES:
        seen = (birds["species"] != name).to_numpy()
        y = (kind == max(kind[seen])).astype(float)
        for fold in range(1 if one_fold else 2):
            train, new = seen & (folds != fold), folds == fold
            x = (measured - measured[train].mean(axis=0)) / measured[train].std(axis=0)
            splits.append(Split(x[train], y[train], x[new], y[new], seen[new]))
    return splits


@dataclass(frozen=True, eq=False)
class Trial:
    """`seen` is false for the birds of the species left out, and their `y` is not used."""

    beliefs: dict[str, Belief]
    y: Array
    seen: np.ndarray
    seed: int

    @classmethod
    def of(cls, splits: Sequence[Split], fits: Sequence[Fitted], seed: int) -> "Trial":
        """From the predictions for each split's new birds. The seed is the bootstrap's."""

        def join(parts: list[np.ndarray]) -> np.ndarray:
            return np.concatenate(parts).reshape(len(SPECIES), -1)

        beliefs = {
            method: Belief(
                join([fit.beliefs[method].log_odds for fit in fits]),
                join([fit.beliefs[method].aleatoric for fit in fits]),
            )
            for method in METHODS
        }
        return cls(beliefs, join([s.new_y for s in splits]), join([s.seen for s in splits]), seed)

    def on_seen(self, method: str, birds: np.ndarray | None = None) -> tuple[Belief, Array]:
        """The predictions and labels of some birds, or of all, where their species was seen."""
        birds = np.arange(self.y.shape[1]) if birds is None else birds
        left_out, which = np.nonzero(self.seen[:, birds])
        return self.beliefs[method][left_out, birds[which]], self.y[left_out, birds[which]]

    def score(self, method: str, of: Callable[[Belief, Array], float]) -> Estimate:
        """A score on the seen species. A bird's predictions are resampled together."""
        return self._estimate(lambda birds: of(*self.on_seen(method, birds)))

    def detection(
        self, method: str, by: Literal["entropy", "epistemic"], left_out: str
    ) -> Estimate:
        """The AUROC for telling the species left out from the other two."""
        i = SPECIES.index(left_out)
        score, unseen = getattr(self.beliefs[method], by)[i], ~self.seen[i]
        return self._estimate(lambda birds: auroc(score[birds], unseen[birds]))

    def _estimate(self, score: Callable[[np.ndarray], float]) -> Estimate:
        return Estimate.of(score, self.y.shape[1], self.seed)


# Scores of held-out predictions, given the labels.
SCORES: dict[str, Callable[[Belief, Array], float]] = {
    "error rate": lambda belief, y: 1 - float(belief.is_right(y).mean()),
    "log loss": lambda belief, y: float(belief.log_loss(y).mean()),
    "ECE": lambda belief, y: Reliability.of(belief.confidence, belief.is_right(y)).error,
    "failure AUROC": lambda belief, y: auroc(-abs(belief.log_odds), ~belief.is_right(y)),
}
