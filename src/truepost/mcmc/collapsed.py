"""The fast sampler: NUTS on θ alone, whose density has everything Gaussian integrated out.

That leaves no funnel, however small an sd may be. The gradient is by differences, which can only
cost a little speed: each step is accepted by the density itself.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import xarray as xr
from scipy import special

from truepost.arrays import Array
from truepost.mcmc.nuts import POINT, sample_density
from truepost.mcmc.run import Run
from truepost.mcmc.tabulated import tabulated
from truepost.posterior.scale import LogDensity

_STEP = 1e-5
# The log of an sd that may be 0 has a wall on one side, where a long step would diverge.
_TARGET_ACCEPT = 0.9
_SCORES = np.linspace(-2.5, 2.5, 11)


class Target(NamedTuple):
    """A density of (K, S) points, the nanoseconds that one takes, and some `rough` draws of it."""

    log_density: LogDensity
    work: float
    rough: Array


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
        quantiles = np.quantile(rough, special.ndtr(_SCORES), axis=0)
        centre, slope, bend = np.linalg.lstsq(curves, quantiles)[0]
        scores = special.ndtri((rough.argsort(axis=0).argsort(axis=0) + 0.5) / len(rough))
        root = np.linalg.cholesky(scores.T @ scores / len(rough) + 1e-6 * np.eye(len(slope)))
        return cls(root, centre, slope, np.clip(bend, -0.9 * slope, 0.9 * slope))

    def values(self, points: Array) -> tuple[Array, Array]:
        """The values at these points, and the log Jacobian up to a constant."""
        u = points @ self.root.T
        curve = np.hypot(2, u)
        jacobian = np.log(self.slope + self.bend * u / curve).sum(axis=-1)
        return self.centre + self.slope * u + self.bend * curve, jacobian

    def log_density(self, of_values: LogDensity, points: Array) -> Array:
        """The log density of these points, from that of their values."""
        values, jacobian = self.values(points)
        return of_values(values) + jacobian


def sample_collapsed(targets: Sequence[Target], run: Run) -> tuple[list[Array], xr.DataTree]:
    """Sample independent targets of one size together.

    It gives each one's (chain × draw, S) draws, and nutpie's own trace.
    """
    straight, size = [_Straightening.of(each.rough) for each in targets], targets[0].rough.shape[1]
    densities = [
        tabulated(partial(own.log_density, target.log_density), size, target.work)
        for own, target in zip(straight, targets, strict=True)
    ]
    nudges = _STEP * np.eye(size + 1, size, -1)

    def with_gradient(point: Array) -> tuple[float, Array]:
        total, gradient = 0.0, np.empty((len(straight), size))
        for k, own in enumerate(point.reshape(-1, size)):
            heights = densities[k](own + nudges)
            if not np.isfinite(heights.sum()):
                return -np.inf, np.zeros(len(point))
            total, gradient[k] = total + heights[0], (heights[1:] - heights[0]) / _STEP
        return float(total), gradient.ravel()

    raw = sample_density(with_gradient, len(straight) * size, run, target_accept=_TARGET_ACCEPT)
    points = np.concatenate(raw["posterior"][POINT].to_numpy()).reshape(-1, len(straight), size)
    return [each.values(points[:, k])[0] for k, each in enumerate(straight)], raw
