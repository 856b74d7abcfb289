"""NUTS on a few scales alone, whose density has everything Gaussian integrated out.

That leaves no funnel, however small an sd may be. The gradient is by differences, which can only
cost a little speed: each step is accepted by the density itself.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import xarray as xr
from scipy import special

from truepost.arrays import Array
from truepost.mcmc.nuts import POINT, sample_density
from truepost.mcmc.run import Run

_STEP = 1e-5
# The log of an sd that may be 0 has a wall on one side, where a long step would diverge.
_TARGET_ACCEPT = 0.9
_SCORES = np.linspace(-2.5, 2.5, 11)


@dataclass(frozen=True, eq=False)
class _Straightening:
    """Coordinates in which some rough draws are nearly standard normal. They only save steps.

    With u = root · point, a value is centre + slope · u + bend · √(4 + u²), which can be skewed.
    """

    root: Array
    centre: Array
    slope: Array
    bend: Array

    @classmethod
    def of(cls, rough: Array) -> Self:
        curves = np.column_stack([np.ones_like(_SCORES), _SCORES, np.hypot(2, _SCORES)])
        centre, slope, bend = np.linalg.lstsq(curves, np.quantile(rough, special.ndtr(_SCORES), 0))[
            0
        ]
        scores = special.ndtri((rough.argsort(axis=0).argsort(axis=0) + 0.5) / len(rough))
        root = np.linalg.cholesky(scores.T @ scores / len(rough) + 1e-6 * np.eye(len(slope)))
        return cls(root, centre, slope, np.clip(bend, -0.9 * slope, 0.9 * slope))

    def values(self, points: Array) -> tuple[Array, Array]:
        """With the log Jacobian, up to a constant."""
        u = points @ self.root.T
        curve = np.hypot(2, u)
        jacobian = np.log(self.slope + self.bend * u / curve).sum(axis=-1)
        return self.centre + self.slope * u + self.bend * curve, jacobian


def sample_collapsed(
    log_density: Callable[[Array], Array], rough: Array, run: Run
) -> tuple[Array, xr.DataTree]:
    """(chain, draw, S) draws of a density of (K, S) points, and nutpie's own trace."""
    straight, size = _Straightening.of(rough), rough.shape[1]
    nudges = _STEP * np.eye(size + 1, size, -1)

    def with_gradient(point: Array) -> tuple[float, Array]:
        values, jacobian = straight.values(point + nudges)
        heights = log_density(values) + jacobian
        if not np.isfinite(heights).all():
            return -np.inf, np.zeros(size)
        return float(heights[0]), (heights[1:] - heights[0]) / _STEP

    raw = sample_density(with_gradient, size, run, target_accept=_TARGET_ACCEPT)
    return straight.values(raw["posterior"][POINT].to_numpy())[0], raw
