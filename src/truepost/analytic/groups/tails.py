"""With few groups an sd is loosely known, and an importance sample needs help with both tails."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from truepost.analytic.groups.scales import GroupScales
from truepost.arrays import Array
from truepost.integrate.sampled import ImportanceSample
from truepost.integrate.thinning import thin
from truepost.posterior.scale import Scale

# A coordinate is left nearly straight for so many sds from the mode, and at least so far.
_NEARLY_STRAIGHT, _LEAST_REACH = 3.0, 1.0


@dataclass(frozen=True, eq=False)
class ShortTailed:
    """A `Chart` of z, where the usual coordinates are centre + reach · sinh(z / reach).

    The log of an sd that may be 0 has a long, faint tail, which few points of a sample would find.
    """

    scales: GroupScales
    centre: Array
    reach: Array

    @classmethod
    def around(cls, scales: GroupScales, mode: Array, root: Array) -> Self:
        reach = np.maximum(_NEARLY_STRAIGHT * np.linalg.norm(root, axis=1), _LEAST_REACH)
        return cls(scales, mode, reach)

    @property
    def scalars(self) -> tuple[Scale, ...]:
        return self.scales.scalars

    def values(self, free: Array) -> Array:
        return self.scales.values(self.stretched(free))

    def free(self, theta: Array) -> Array:
        return self.drawn_in(self.scales.free(theta))

    def drawn_in(self, usual: Array) -> Array:
        return self.reach * np.arcsinh((usual - self.centre) / self.reach)

    @np.errstate(over="ignore")
    def stretched(self, z: Array) -> Array:
        return self.centre + self.reach * np.sinh(z / self.reach)

    def log_jacobian(self, z: Array) -> Array:
        return (np.logaddexp(z / self.reach, -z / self.reach) - np.log(2)).sum(axis=1)


def keeping_variances(sample: ImportanceSample, scales: GroupScales) -> ImportanceSample:
    """With as many other nodes, which keep each sd's mean square too: a new group's variance.

    Nodes that keep only the moments of its log can miss that by a tenth.
    """
    points, weights, free = sample.points, sample.point_weights, scales.free(sample.points)
    if not np.isfinite(free).all():
        return sample
    # Of the centred effects, which no offset changes.
    at = scales.points(free)
    ratios = np.hstack([np.ones((len(at), 1)), *(np.linalg.norm(r, axis=2) for r in at.roots)])
    sds = at.noise_sd[:, None] * ratios
    values = np.hstack([free, sds[:, np.ptp(sds, axis=0) > 1e-9 * sds.max(axis=0)]])
    values /= values.std(axis=0)
    thinned = thin(values, values, weights, len(sample.nodes), np.random.default_rng(0))
    if thinned is None:
        return sample
    nodes = np.vstack([sample.nodes[:1], points[thinned.chosen]])
    return replace(sample, nodes=nodes, weights=np.append(sample.weights[0], thinned.weights))
