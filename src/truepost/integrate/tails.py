"""The far tails of an importance sample, where no point falls but a moment may still be growing.

A node on each side of each axis, where the density has all but vanished, stands for them. As on a
lattice, a moment that owes much to those nodes is infinite.
"""

from dataclasses import replace

import numpy as np

from truepost.arrays import Array
from truepost.integrate.importance import ImportanceError
from truepost.integrate.sampled import ImportanceSample
from truepost.posterior.parts import DIVERGENT_SHARE
from truepost.posterior.scale import LogDensity

_FALL = 32.0
# In widths.
_DISTANCES = 4 * 1.2 ** np.arange(120)


def with_far_nodes(
    sample: ImportanceSample, of_free: LogDensity, mode: Array, widths: Array
) -> ImportanceSample:
    """Tails so heavy that the points cannot measure an sd are an `ImportanceError`."""
    rays, height = np.vstack([np.diag(widths), -np.diag(widths)]), of_free(mode[None])[0]
    distances, falls = np.zeros((2, len(rays)))
    for distance in _DISTANCES:
        if len(going := np.flatnonzero(falls < _FALL)):
            distances[going], falls[going] = (
                distance,
                height - of_free(mode + distance * rays[going]),
            )
    free, weights = mode + distances[:, None] * rays, np.exp(-np.maximum(falls, 0)) * distances
    if (weights * distances**4 > 1 / DIVERGENT_SHARE).any():
        raise ImportanceError("a tail is so heavy that no sample can measure the sds")
    nodes = sample.chart.values(free)
    kept = (weights > 0) & np.isfinite(nodes).all(axis=1)
    return replace(
        sample,
        nodes=np.vstack([sample.nodes, nodes[kept]]),
        weights=np.append(sample.weights, weights[kept]),
        far_count=int(kept.sum()),
    )
