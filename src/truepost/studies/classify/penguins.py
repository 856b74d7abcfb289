"""Classify the Palmer penguins by four measurements, with each species left out in turn.

The birds are dealt into two folds. A network trains on one fold's birds of two species, and
predicts every bird of the other fold. So for each species left out, each bird is predicted once,
by a network that never saw it. Arrays here are (species left out, bird).
"""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import resources
from itertools import product
from typing import Literal

import numpy as np
import pandas as pd

from truepost.arrays import Array
from truepost.studies.classify.belief import Belief
from truepost.studies.classify.methods import METHODS, Effort, fit_all
from truepost.studies.classify.metrics import Estimate, Reliability, auroc
from truepost.studies.classify.networks import Joint, TanhNetwork
from truepost.studies.classify.sampling import Mixing

SPECIES = ("Adelie", "Chinstrap", "Gentoo")
MEASUREMENTS = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]
NETWORK, PRIOR_PRECISION = TanhNetwork(len(MEASUREMENTS), hidden=20), 1.0


def read_birds() -> pd.DataFrame:
    """All 344, of which some have no recorded sex or measurements."""
    with (resources.files("truepost") / "data" / "penguins.csv").open("rb") as file:
        return pd.read_csv(file)


@dataclass(frozen=True, eq=False)
class Trial:
    """`seen` is false for the birds of the species left out, and their `y` is not used."""

    beliefs: dict[str, Belief]
    y: Array
    seen: np.ndarray
    mixing: list[Mixing]
    seed: int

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


def leave_each_species_out(
    birds: pd.DataFrame, target: Literal["sex", "species"], effort: Effort, seed: int
) -> Trial:
    """Six fits by every method. `birds` must have no missing values."""
    measured, kind = birds[MEASUREMENTS].to_numpy(float), birds[target].to_numpy()
    seen = np.array([birds["species"] != name for name in SPECIES])
    y = np.array([kind == max(kind[kept]) for kept in seen], dtype=float)
    rng = np.random.default_rng(seed)
    folds = rng.permutation(len(birds)) % 2

    results, mixing = {method: np.empty((2, *y.shape)) for method in METHODS}, []
    for i, fold in product(range(len(SPECIES)), range(2)):
        train, test = seen[i] & (folds != fold), folds == fold
        x = (measured - measured[train].mean(axis=0)) / measured[train].std(axis=0)
        joint = Joint(NETWORK, x[train], y[i, train], PRIOR_PRECISION)
        fitted = fit_all(joint, x[test], effort, int(rng.integers(2**32)))
        mixing.append(fitted.mixing)
        for method, belief in fitted.beliefs.items():
            results[method][:, i, test] = belief.log_odds, belief.aleatoric
    beliefs = {method: Belief(both[0], both[1]) for method, both in results.items()}
    return Trial(beliefs, y, seen, mixing, seed)


# Scores of held-out predictions, given the labels.
SCORES: dict[str, Callable[[Belief, Array], float]] = {
    "error rate": lambda belief, y: 1 - float(belief.is_right(y).mean()),
    "log loss": lambda belief, y: float(belief.log_loss(y).mean()),
    "ECE": lambda belief, y: Reliability.of(belief.confidence, belief.is_right(y)).error,
    "failure AUROC": lambda belief, y: auroc(-abs(belief.log_odds), ~belief.is_right(y)),
}
