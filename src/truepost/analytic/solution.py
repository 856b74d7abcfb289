"""One output's regression, solved. Each kind of noise says only what differs."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from truepost.arrays import Array
from truepost.posterior import LinearPrediction, Posterior, Variable
from truepost.posterior.linear import Product, RowVariances
from truepost.spec import NOISE_FEATURE, NOISE_WEIGHTS, PRIOR_SD, WEIGHTS, Rows, Spec


@dataclass(frozen=True, eq=False)
class Solution(ABC):
    spec: Spec

    @cached_property
    @abstractmethod
    def posterior(self) -> Posterior: ...

    @abstractmethod
    def noise_variances(self, rows: Rows) -> RowVariances: ...

    @property
    def noise_is_rounding(self) -> bool:
        """Whether a learned σ has sunk to the level of rounding, after a perfect fit."""
        return False

    def predict(self, rows: Rows) -> LinearPrediction:
        return LinearPrediction(
            self.posterior,
            rows.design,
            self.noise_variances(rows),
            self.unexpressed_variances(rows),
            self._outlier_log_density(rows),
        )

    def unexpressed_variances(self, rows: Rows) -> RowVariances:
        by_node = self.latent_variance(self.posterior.scales.nodes)
        return Product(by_node, self.spec.unexpressed(rows.design))

    def latent_variance(self, theta: Array) -> Array:
        """τ², (K,), or 0 without a latent term."""
        if not self.spec.latent:
            return np.zeros(len(theta))
        if given := self.spec.prior_sd:
            return np.full(len(theta), given**2)
        names = [label for variable in scale_variables(self.spec) for label in variable.labels]
        return np.square(theta[:, names.index(PRIOR_SD)])

    def _outlier_log_density(self, rows: Rows) -> Callable[[int, float], float] | None:
        return None


def weight_variable(spec: Spec) -> Variable:
    return Variable(WEIGHTS, (spec.features,), ("feature",))


def scale_variables(spec: Spec) -> tuple[Variable, ...]:
    """θ, as a trace names it."""
    gamma = Variable(NOISE_WEIGHTS, (spec.noise_features,), (NOISE_FEATURE,))
    return tuple(gamma if name == gamma.name else Variable(name) for name in spec.learned_scales)
