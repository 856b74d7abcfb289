"""Scales that have no exact distribution, and are known only by a sampler's draws of them.

A `Posterior` over such scales is still exact given them, so that much of it can be checked.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from truepost.arrays import Array
from truepost.posterior.scales import Axis, Scale, Scales


@dataclass(frozen=True, eq=False)
class SampledScales(Scales):
    """The nodes are (K, S) `draws` of equal weight. The axes only name them."""

    draws: Array

    @classmethod
    def of(cls, scales: tuple[Scale, ...], draws: Array) -> Self:
        axes = tuple(Axis(scale, centre=0, width=1, reach=1, step=1) for scale in scales)
        return cls(axes, np.full(len(draws), 1 / len(draws)), np.nan, draws)

    @cached_property
    def nodes(self) -> Array:
        return self.draws

    @cached_property
    def weights(self) -> Array:
        return self.mass

    @cached_property
    def far_weights(self) -> Array:
        return np.zeros(len(self.draws))

    @property
    def mode(self) -> Array:
        """The draw whose ranks are nearest the middle."""
        ranks = self.draws.argsort(axis=0).argsort(axis=0)
        return self.draws[np.square(ranks - len(ranks) / 2).sum(axis=1).argmin()]

    def graininess(self, means: Array, variances: Array, halvings: int = 0) -> Array:
        """Draws have Monte Carlo error, but no steps."""
        return np.zeros((len(self.axes), means.shape[1]))

    def cdf(self, name: str, values: ArrayLike) -> Array:
        ordered = np.sort(self._column(name))
        return np.searchsorted(ordered, np.asarray(values), side="right") / len(ordered)

    def quantile(self, name: str, probabilities: ArrayLike) -> Array:
        return np.asarray(np.quantile(self._column(name), np.asarray(probabilities, dtype=float)))

    def from_uniform(self, uniform: Array) -> Array:
        return self.draws[(uniform[:, 0] * len(self.draws)).astype(int)]

    def density(self, name: str, values: ArrayLike) -> Array:
        raise ValueError(f"{name} is known only by its draws, so it has no exact density.")

    def to_uniform(self, values: Array) -> Array:
        raise ValueError("These scales are known only by their draws, so they have no exact CDF.")

    def _column(self, name: str) -> Array:
        return self.draws[:, self.names.index(name)]
