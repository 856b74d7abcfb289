"""Scores for a classifier's confidence, and their standard errors."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from truepost.arrays import Array

_INNER_EDGES = np.arange(11, 20) / 20
_RESAMPLES = 300


@dataclass(frozen=True, eq=False)
class Reliability:
    """Predictions in ten equal bins of confidence from 1/2 to 1. Empty bins are left out."""

    count: Array
    confidence: Array
    accuracy: Array

    @classmethod
    def of(cls, confidence: Array, right: np.ndarray) -> "Reliability":
        bins = np.searchsorted(_INNER_EDGES, confidence, side="right")
        sums = np.array([np.bincount(bins, values) for values in (None, confidence, right)])
        count, *totals = sums[:, sums[0] > 0]
        return cls(count, *(total / count for total in totals))

    @property
    def error(self) -> float:
        """The expected calibration error (ECE): |accuracy − confidence|, averaged over rows."""
        return float(self.count @ abs(self.accuracy - self.confidence) / self.count.sum())


def errors_if_calibrated(confidence: Array, rng: Generator) -> Array:
    """Draws of the ECE that these confidences would show if they were right: chance is not 0."""
    outcomes = rng.random((_RESAMPLES, len(confidence))) < confidence
    return np.array([Reliability.of(confidence, right).error for right in outcomes])


def auroc(score: Array, positive: np.ndarray) -> float:
    """The chance that a positive outscores a negative, with ties as half. NaN without both."""
    positives, negatives = score[positive], np.sort(score[~positive])
    if not len(positives) or not len(negatives):
        return np.nan
    beaten = negatives.searchsorted(positives, "left") + negatives.searchsorted(positives, "right")
    return float(beaten.sum() / (2 * len(positives) * len(negatives)))


@dataclass(frozen=True, eq=False)
class Estimate:
    """A score, and its values in bootstrap resamples. Those from one seed subtract in pairs."""

    value: float
    resampled: Array

    @classmethod
    def of(cls, score: Callable[[np.ndarray], float], units: int, seed: int) -> "Estimate":
        """`score` takes the positions of the units to use, of which some may repeat."""
        resamples = np.random.default_rng(seed).integers(units, size=(_RESAMPLES, units))
        return cls(score(np.arange(units)), np.array([score(chosen) for chosen in resamples]))

    @property
    def standard_error(self) -> float:
        """The sd of the score over the resamples in which it exists."""
        known = self.resampled[~np.isnan(self.resampled)]
        return float(known.std(ddof=1)) if len(known) > 1 else np.nan

    def __sub__(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value - other.value, self.resampled - other.resampled)

    def __str__(self) -> str:
        return "none" if np.isnan(self.value) else f"{self.value:.3f} ± {self.standard_error:.3f}"
