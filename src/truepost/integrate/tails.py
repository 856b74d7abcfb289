"""The far tails of an importance sample, where no point falls but a moment may still be growing.

A node on each side of each axis, where the density has all but vanished, stands for them. As on a
lattice, a moment that owes much to those nodes is infinite.
"""

import numpy as np

from truepost.arrays import Array
from truepost.integrate.errors import IntegrationError
from truepost.integrate.modes import Mode
from truepost.posterior import Conditional
from truepost.posterior.scale import LogDensity

# A far node lies where the log density has fallen this far.
_FALL = 32.0
# These distances are in the mode's widths.
_DISTANCES = 4 * 1.2 ** np.arange(120)
_VERY_FAR = np.array([1e4, 1e6])


def far_nodes(conditional: Conditional, mode: Mode) -> tuple[Array, Array]:
    """Find values of θ in the tails of the scalars that may be heavy-tailed, and their weights.

    Tails so heavy that no sample can measure an sd are an `IntegrationError`.
    """
    chart, rays = conditional.chart, np.vstack([np.diag(mode.widths), -np.diag(mode.widths)])
    distances, falls = np.zeros((2, len(rays)))
    for distance in _DISTANCES:
        if len(going := np.flatnonzero(falls < _FALL)):
            distances[going] = distance
            falls[going] = mode.height - conditional.log_density(mode.at + distance * rays[going])
    _require_fourth_moments(conditional.log_density, mode.at, rays, distances)
    with np.errstate(all="ignore"):
        nodes = chart.values(mode.at + distances[:, None] * rays)
    weights = np.exp(-np.maximum(falls, 0)) * distances
    heavy = [not scalar.light_tailed for scalar in chart.scalars]
    moved = (nodes != chart.values(mode.at[None]))[:, heavy].any(axis=1)
    kept = moved & (weights > 0) & np.isfinite(nodes).all(axis=1)
    return nodes[kept], weights[kept]


def _require_fourth_moments(of_free: LogDensity, mode: Array, rays: Array, reach: Array) -> None:
    """Refuse tails with no fourth moment, on which the error of an sd rests.

    Over m axes, the density must fall faster than r^−(m + 4).

    It is tried along the diagonal of the m axes with the longest tails, for each m.
    """
    size = len(mode)
    longer = np.arange(size) + size * reach.reshape(2, size).argmax(axis=0)
    diagonals = np.cumsum(rays[longer[np.argsort(-reach[longer])]], axis=0)
    near, far = (of_free(mode + distance * diagonals) for distance in _VERY_FAR)
    with np.errstate(invalid="ignore"):
        powers = (near - far) / np.log(_VERY_FAR[1] / _VERY_FAR[0])
    if (powers < np.arange(1, size + 1) + 4.01).any():
        raise IntegrationError("a tail is so heavy that no sample can measure the sds")
