"""A link says how the terms' sum η sets a row's mean, and so which values the response can have.

Every method takes the rows' weights too, which under the logit are their numbers of trials.
"""

from typing import Literal

import numpy as np
from scipy import special

from truepost.arrays import Array

type LinkName = Literal["identity", "log", "logit"]


class Link:
    """The identity, under which η is the mean itself, and the base of the other links."""

    name: LinkName = "identity"
    # What an impossible value should have been, what η's inverse is, and what exp(η) is.
    rule = undone = exponential = ""

    def mean(self, eta: Array, weights: Array) -> Array:
        return eta

    def per_unit(self, y: Array, weights: Array, offsets: Array) -> Array:
        """Give y as it would be for one trial, or for an exposure of 1."""
        return y / weights

    def linearised(self, y: Array, weights: Array) -> Array:
        """Give each row's own rough η. Only starts and the placing of a basis rest on it."""
        return y

    def is_possible(self, y: Array, weights: Array) -> np.ndarray:
        return np.ones(y.shape, dtype=bool)

    def extremes(self, y: Array, weights: Array) -> Array:
        """Give 1 where y is likeliest at η = ∞, −1 where it is likeliest at −∞, and else 0."""
        return np.zeros(y.shape)


class Log(Link):
    """The link of counts, whose mean is exp(η)."""

    name = "log"
    rule = "a count, which is a whole number from 0 up"
    undone = exponential = "rate"

    def mean(self, eta: Array, weights: Array) -> Array:
        return np.exp(eta)

    def per_unit(self, y: Array, weights: Array, offsets: Array) -> Array:
        return y * np.exp(-offsets)

    def linearised(self, y: Array, weights: Array) -> Array:
        return np.log(y + 0.5)

    def is_possible(self, y: Array, weights: Array) -> np.ndarray:
        return (y >= 0) & (y % 1 == 0)

    def extremes(self, y: Array, weights: Array) -> Array:
        return -1.0 * (y == 0)


class Logit(Link):
    """The link of successes in some trials, each of which has the log odds η."""

    name = "logit"
    rule = "0 or 1 or, with trials, a whole number of successes up to a whole number of those"
    undone, exponential = "probability", "odds"

    def mean(self, eta: Array, weights: Array) -> Array:
        return weights * special.expit(eta)

    def linearised(self, y: Array, weights: Array) -> Array:
        return np.log((y + 0.5) / (weights - y + 0.5))

    def is_possible(self, y: Array, weights: Array) -> np.ndarray:
        return (y >= 0) & (y <= weights) & (y % 1 == 0) & (weights % 1 == 0)

    def extremes(self, y: Array, weights: Array) -> Array:
        return 1.0 * (y == weights) - (y == 0)


IDENTITY, LOG, LOGIT = Link(), Log(), Logit()
LINKS = {link.name: link for link in (IDENTITY, LOG, LOGIT)}
