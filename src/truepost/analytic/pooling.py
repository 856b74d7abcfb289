"""What pooling did: each level's effects beside its own rows' answer, and the variance by source.

All of it comes from the summary, so a loaded fit has it too.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from truepost.analytic.conditional import effects_of, group_products
from truepost.analytic.products import level_blocks
from truepost.analytic.solution import Solution
from truepost.arrays import Array, Matrix

# A level's rows determine its effects if no eigenvalue is below this share of the largest.
_SINGULAR = 1e-10
_DRAWS = 2000


@dataclass(frozen=True, eq=False)
class Pooling:
    """What a solution's groups show. Effects are in the user's coding.

    The argument f of each method is a grouping's position in the model.
    """

    solution: Solution

    def means(self, f: int) -> Array:
        """Give the posterior means of a grouping's effects, as a (levels, effects) array."""
        whole, variables = self.solution.posterior.whole, self.solution.variables
        assert whole is not None
        parts = np.split(whole.mean, np.cumsum([len(each.labels) for each in variables]))
        return parts[f + 1].reshape(variables[f + 1].shape)

    def weights(self, f: int) -> Array:
        """The sum of each level's row weights."""
        assert self.solution.summary.levels is not None
        return self.solution.summary.levels.level_means(f, 1)[0]

    def unpooled(self, f: int) -> Array:
        """Each level's least squares on its own rows, or NaN where they are too few.

        The ordinary terms and the other groupings are first taken out, at their posterior means.
        A grouping that is nested in this one stays in, since it is a part of a level's own mean.
        """
        solution, (change, products) = self.solution, self._products
        sums, w = solution.summary.levels, solution.posterior.mean
        assert sums is not None
        others = [
            own.of(self.means(g).ravel()) * (sums.parents(g, f) is None)
            for g, own in enumerate(effects_of(solution.model, solution.units))
        ]
        left = np.append(-w, np.eye(len(sums.origin) - len(w))[solution.output])
        totals = change.T @ (sums.ordinary @ np.append(sums.origin @ left, left))
        totals, places = totals - products @ np.concatenate(others), self._places[f]
        own = level_blocks(products, places).transpose(2, 0, 1)
        unit = np.sqrt(np.diagonal(own, 0, 1, 2).mean(axis=0))
        own, totals = own / np.outer(unit, unit), totals[places].T / unit
        sizes = np.linalg.eigvalsh(own)
        known, found = sizes[:, 0] > _SINGULAR * sizes[:, -1], np.full(totals.shape, np.nan)
        found[known] = np.linalg.solve(own[known], totals[known, :, None])[..., 0] / unit
        return found @ solution.model.groupings[f].to_user(solution.units, f).T

    def variances(self) -> Array:
        """Draws of the variance from the ordinary terms, each grouping and the noise: (draw, any).

        Each is a mean over the rows, under their weights. A grouping's is that of zᵀDΩDz, which
        counts its slopes (Johnson, 2014).
        """
        solution, summary, rng = self.solution, self.solution.summary, np.random.default_rng(0)
        posterior, weights = solution.posterior, solution.posterior.scales.weights
        nodes = rng.choice(len(weights), _DRAWS, p=weights)
        gaussians = posterior.at_nodes.take(nodes)
        w = gaussians.colour(rng.standard_normal((_DRAWS, gaussians.normals)))
        each = [np.square(w @ summary.centred[:, : w.shape[1]].T).sum(axis=1)]
        for root, places in zip(solution.points[nodes].roots, self._places, strict=True):
            total = level_blocks(self._products[1], places).sum(axis=2) if places.size else root[0]
            each.append(np.einsum("kia,ij,kja->k", root, total, root))
        each.append(summary.rows * solution.mean_noise[nodes])
        return np.column_stack(each) / summary.total_weight

    @cached_property
    def _products(self) -> tuple[Matrix, Matrix]:
        return group_products(self.solution.model, self.solution.units, self.solution.summary)

    @cached_property
    def _places(self) -> list[np.ndarray]:
        """Where each grouping's (effects, levels) unknowns are among the cross-products."""
        each, start = [], 0
        for own, variable in zip(
            self.solution.model.groupings, self.solution.variables[1:], strict=True
        ):
            shape = len(own.active), variable.shape[0]
            each.append(np.arange(start, start := start + shape[0] * shape[1]).reshape(shape))
        return each
