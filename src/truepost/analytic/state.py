"""What a fit remembers: enough to predict, update and sample, without the rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from truepost.analytic.extrapolation import Hull
from truepost.analytic.precision.refinement import Refined
from truepost.analytic.summary import Summary
from truepost.arrays import Array
from truepost.features import Features
from truepost.spec import Prior, Spec

_MOST_UNEXPRESSED = 0.5


@dataclass(frozen=True, eq=False)
class State:
    """`ranges` spans each numeric predictor. `weights_column` is None if an array gave weights.

    `refined` holds, for each output, the digits that the summary lost and the rows gave back.
    """

    features: Features
    prior: Prior
    noise_sd: float | None
    summary: Summary
    ranges: Mapping[str, tuple[float, float]]
    weighted: bool
    weights_column: str | None
    dropped_rows: int
    refined: tuple[Refined, ...] | None = None

    @property
    def spec(self) -> Spec:
        features = self.features
        return Spec(
            features=features.names,
            responses=features.responses,
            has_intercept=features.has_intercept,
            scale_groups=features.scale_groups,
            prior=self.prior,
            noise_sd=self.noise_sd,
            kernels=features.kernels,
        )

    def is_unlike_the_rows(self, design: Array) -> NDArray[np.bool_]:
        """Whether each row of Φ has too high a leverage, or is far from a gp term's centres."""
        return self._hull.excludes(design) | (self.spec.unexpressed(design) > _MOST_UNEXPRESSED)

    @cached_property
    def _hull(self) -> Hull:
        columns = zip(self.features.sources, self.spec.is_kernel, strict=True)
        sources = [frozenset() if is_kernel else source for source, is_kernel in columns]
        return Hull.of(self.summary, sources, self.features.levels)
