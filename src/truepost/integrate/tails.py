"""The far tails of an importance sample, where no point falls but a moment may still be growing.

A node on each side of each axis, where the density has all but vanished, stands for them. As on a
lattice, a moment that owes much to those nodes is infinite.
"""

from dataclasses import replace

import numpy as np

from truepost.arrays import Array
from truepost.integrate.importance import ImportanceError
from truepost.integrate.modes import axis_widths
from truepost.integrate.sampled import ImportanceSample
from truepost.posterior.scale import LogDensity

_FALL = 32.0
# In widths.
_DISTANCES = 4 * 1.2 ** np.arange(120)
_VERY_FAR = np.array([1e4, 1e6])


def with_far_nodes(
    sample: ImportanceSample, of_free: LogDensity, mode: Array, widths: Array
) -> ImportanceSample:
    """Tails so heavy that the points cannot measure an sd are an `ImportanceError`."""
    height = of_free(mode[None])[0]
    widths = axis_widths(of_free, mode, height, widths)
    rays = np.vstack([np.diag(widths), -np.diag(widths)])
    distances, falls = np.zeros((2, len(rays)))
    for distance in _DISTANCES:
        if len(going := np.flatnonzero(falls < _FALL)):
            distances[going] = distance
            falls[going] = height - of_free(mode + distance * rays[going])
    _require_fourth_moments(of_free, mode, rays, distances)
    free, weights = mode + distances[:, None] * rays, np.exp(-np.maximum(falls, 0)) * distances
    nodes = sample.chart.values(free)
    kept = (weights > 0) & np.isfinite(nodes).all(axis=1)
    return replace(
        sample,
        nodes=np.vstack([sample.nodes, nodes[kept]]),
        weights=np.append(sample.weights, weights[kept]),
        far_count=int(kept.sum()),
    )


def _require_fourth_moments(of_free: LogDensity, mode: Array, rays: Array, reach: Array) -> None:
    """The error of an sd rests on them. Over m axes, the density must fall faster than r^−(m + 4).

    It is tried along the diagonal of the m axes with the longest tails, for each m.
    """
    size = len(mode)
    longer = np.arange(size) + size * reach.reshape(2, size).argmax(axis=0)
    diagonals = np.cumsum(rays[longer[np.argsort(-reach[longer])]], axis=0)
    near, far = (of_free(mode + distance * diagonals) for distance in _VERY_FAR)
    with np.errstate(invalid="ignore"):
        powers = (near - far) / np.log(_VERY_FAR[1] / _VERY_FAR[0])
    if (powers < np.arange(1, size + 1) + 4.01).any():
        raise ImportanceError("a tail is so heavy that no sample can measure the sds")
