"""What a regression with varying noise is. These values only describe it.

    yᵢ ~ N(φᵢᵀw, σᵢ² / row weight),    log σᵢ = ψᵢᵀγ

The prior on w is any of the usual ones. At the mean row of Ψ, σ has the prior that constant noise
has, so the noise formula `~ 1` is the usual model. Each other γⱼ is Gaussian: the change in log σ
over the range of its column has an sd of `NOISE_PRIOR_SD`.
"""

from dataclasses import dataclass

import numpy as np

from truepost.arrays import Array
from truepost.spec import Rows, Spec

# The name of γ in a trace, and of its dimension.
NOISE_WEIGHTS, NOISE_FEATURE = "noise_weights", "noise_feature"
# 95% of the prior lets one column change σ by up to a factor of 19.
NOISE_PRIOR_SD = 1.5


@dataclass(frozen=True, eq=False)
class Problem:
    """`spec` is the mean's. Ψ, `noise_design`, is (N, Q), and its first column is the intercept."""

    spec: Spec
    rows: Rows
    noise_names: tuple[str, ...]
    noise_groups: tuple[int, ...]
    noise_design: Array

    @property
    def noise_centre(self) -> Array:
        """The mean row of Ψ, without the intercept."""
        return self.noise_design[:, 1:].mean(axis=0)

    @property
    def noise_slope_sds(self) -> Array:
        """The prior sds of γ₁, γ₂, …. The columns of an rbf or bs term share their widest range.

        Scaling by a column's sd instead would let a rare level's noise be almost anything.
        """
        groups, ranges = np.array(self.noise_groups[1:]), np.ptp(self.noise_design[:, 1:], axis=0)
        return NOISE_PRIOR_SD / np.array([ranges[groups == group].max() for group in groups])
