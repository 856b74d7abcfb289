"""A posterior that came from a PyMC model, and so can predict that model's observations."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from truepost.arrays import Array
from truepost.graph.observations import Observations
from truepost.integrate.sampled import ImportanceSample
from truepost.posterior import Nodes, Posterior, Prediction

# A Deterministic's variance is given only if its relative error is below this.
_LARGEST_ERROR = 0.25


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ModelPosterior(Posterior):
    """What `derive` and `reference` give.

    `dependents` works out the Deterministics among the scales from draws of the variables.
    """

    observations: Observations
    dependents: Callable[[dict[str, Array]], dict[str, Array]] | None = None
    derived: bool = field(default=True)

    @property
    def finest_scales(self) -> Nodes:
        return self.scales.unthinned if isinstance(self.scales, ImportanceSample) else self.scales

    def scale_moments(self, name: str) -> tuple[float, float]:
        """Give a scale's mean and sd, or NaN where they rest on a few points, as near a pole."""
        (mean, sd), sample = super().scale_moments(name), self.scales
        i = sample.names.index(name)
        if isinstance(sample, ImportanceSample) and sample.scalars[i].dependent and 0 < sd < np.inf:
            shares = sample.point_weights * ((sample.points[:, i] - mean) / sd) ** 2
            if np.linalg.norm(shares) > _LARGEST_ERROR:
                return np.nan, np.nan
        return mean, sd

    def predict(self, name: str, data: Mapping[str, ArrayLike] | None = None) -> Prediction:
        """Predict the observed variable `name`, at the new values of `pm.Data` in `data`."""
        return self.observations.predict(name, {} if data is None else data, self)

    def draws(
        self, size: int | tuple[int, ...], seed: int | np.random.Generator | None = None
    ) -> dict[str, Array]:
        draws = super().draws(size, seed)
        return draws | self.dependents(draws) if self.dependents else draws
