"""What pooling did: each level's effects beside its own rows' answer, and the variance by source.

All of it comes from the cross-products, so a loaded fit has it too.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from truepost.analytic.groups.conditional import GivenScales
from truepost.analytic.groups.effects import Effects
from truepost.analytic.groups.prediction import GroupPrediction
from truepost.analytic.groups.summary import GroupSummary, Sparse, by_level
from truepost.analytic.summary import Summary
from truepost.arrays import Array, blocks
from truepost.posterior import Posterior
from truepost.posterior.linear import Product
from truepost.spec import WEIGHTS

# Of a level's cross-products' largest eigenvalue. Below it, its rows do not determine its effects.
_SINGULAR = 1e-10
_DRAWS = 2000


@dataclass(frozen=True, eq=False)
class Pooling:
    """Effects are in the user's coding. f is a grouping's position."""

    posterior: Posterior
    summary: GroupSummary

    def effects(self, levels: Mapping[int, np.ndarray]) -> GroupPrediction:
        """Those of these levels, by grouping, level and effect, as rows that have nothing else."""
        given, nodes = self._given, self.posterior.scales
        widths = [len(coding) for coding in given.scales.to_user]
        count, start = sum(len(own) * widths[f] for f, own in levels.items()), 0
        codes = [np.zeros(count, dtype=np.intp) for _ in widths]
        effects = [np.zeros((count, width)) for width in widths]
        for f, own in levels.items():
            rows = slice(start, start := start + len(own) * widths[f])
            codes[f][rows] = np.repeat(own, widths[f])
            effects[f][rows] = np.tile(np.eye(widths[f]), (len(own), 1))
        nothing = Product(np.zeros(len(nodes.weights)), np.zeros(count))
        return GroupPrediction(
            self.posterior,
            np.zeros((count, len(given.equations.anchor))),
            nothing,
            nothing,
            equations=given.equations,
            scales=given.scales,
            codes=tuple(codes),
            effects=tuple(effects),
        )

    def means(self, f: int) -> Array:
        """The posterior means, (levels, effects)."""
        return (self._given.scales.to_user[f] @ self._centred_means[f]).T

    def weights(self, f: int) -> Array:
        """The sum of each level's row weights."""
        return self.summary.ordinary[self.summary.starts[f] :, 0][: len(self.summary.levels[f])]

    def unpooled(self, f: int) -> Array:
        """Each level's least squares on its own rows, or NaN where they are too few.

        The ordinary terms and the other groupings are first taken out, at their posterior means.
        A grouping that is nested in this one stays in, since it is a part of a level's own mean.
        """
        summary, scales, (zz, ordinary) = self.summary, self._given.scales, self._centred
        others = [
            means.ravel() * (not summary.is_nested(other, f))
            for other, means in enumerate(self._centred_means)
        ]
        left = np.append(-self.posterior.mean, 1.0)
        sums = ordinary @ np.append(summary.origin @ left, left) - zz @ np.concatenate(others)
        free = [j for block in scales.spec.groupings[f].blocks for j in block]
        places = self._places[f][free]
        products = by_level(zz, places).transpose(2, 0, 1)
        unit = np.sqrt(np.diagonal(products, 0, 1, 2).mean(axis=0))
        products, sums = products / np.outer(unit, unit), sums[places].T / unit
        sizes = np.linalg.eigvalsh(products)
        known = sizes[:, 0] > _SINGULAR * sizes[:, -1]
        found = np.zeros(self._places[f].shape[::-1])
        found[np.ix_(known, free)] = (
            np.linalg.solve(products[known], sums[known, :, None])[..., 0] / unit
        )
        return np.where(known[:, None], found @ scales.to_user[f].T, np.nan)

    def variances(self, rows: Summary) -> Array:
        """Draws of the variance from the ordinary terms, each grouping and the noise: (draw, any).

        Each is a mean over the rows, under their weights. A grouping's is that of zᵀDΩDz, which
        counts its slopes (Johnson, 2014).
        """
        draws, names = self.posterior.draws(_DRAWS, seed=0), self.posterior.scales.names
        theta = np.array([draws[name] for name in names]).reshape(-1, _DRAWS).T
        w, points = draws[WEIGHTS], self._given.points(theta)
        relative = [
            np.einsum("kia,ij,kja->k", root, by_level(self._centred[0], places).sum(axis=2), root)
            for root, places in zip(points.roots, self._places, strict=True)
        ]
        each = [np.square(w @ rows.centred[:, :-1].T).sum(axis=1)]
        each += [points.noise_sd**2 * total for total in (*relative, rows.rows)]
        return np.column_stack(each) / rows.total_weight

    @property
    def _given(self) -> GivenScales:
        assert isinstance(self.posterior.conditional, GivenScales)
        return self.posterior.conditional

    @cached_property
    def _centred(self) -> tuple[Sparse, Array]:
        return self._given.scales.centred(self.summary)

    @cached_property
    def _places(self) -> list[np.ndarray]:
        """Of each grouping's (effects, levels) among the centred cross-products."""
        equations = self._given.equations
        starts = np.cumsum([0, *(equations.size_of([f]) for f in range(len(equations.levels)))])
        return [
            np.arange(start, stop).reshape(-1, count)
            for start, stop, count in zip(starts, starts[1:], equations.levels, strict=False)
        ]

    @cached_property
    def _centred_means(self) -> list[Array]:
        equations, nodes = self._given.equations, self.posterior.scales
        totals = [np.zeros(places.shape) for places in self._places]
        for part in blocks(len(nodes.weights), equations.width + equations.unknowns):
            _, each = Effects.at(equations, self._given.points(nodes.nodes[part])).means()
            for total, own in zip(totals, each, strict=True):
                total += np.tensordot(nodes.weights[part], own, 1)
        return totals
