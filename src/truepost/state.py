"""What a fit remembers: enough to predict, update and sample, without the rows."""

from collections.abc import Mapping
from dataclasses import dataclass

from truepost.analytic.refinement import Refined
from truepost.analytic.summary import Summary
from truepost.features import Features
from truepost.spec import Prior, Spec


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
