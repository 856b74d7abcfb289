"""What pooling did: each level's effects beside its own rows' answer, and the variance by source.

All of it comes from the summary, so a loaded fit has it too.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from truepost.analytic.scales import Point
from truepost.analytic.solution import Solution
from truepost.analytic.unknowns import group_products, level_blocks
from truepost.arrays import Array, Matrix
from truepost.posterior.parts import drawn_by
from truepost.posterior.posterior import by_name
from truepost.summaries.level_sums import LevelSums

# A level's rows determine its effects if no eigenvalue is below this share of the largest.
_SINGULAR = 1e-10
_DRAWS = 2048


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
        return by_name(variables, whole.mean)[variables[f + 1].name]

    def weights(self, f: int) -> Array:
        """The sum of each level's row weights."""
        return self._sums.level_means(f, 1)[0]

    def unpooled(self, f: int) -> Array:
        """Each level's least squares on its own rows, or NaN where they are too few.

        The ordinary terms and the other groupings are first taken out, at their posterior means.
        A grouping that is nested in this one stays in, since it is a part of a level's own mean.
        """
        solution, (change, products) = self.solution, self._products
        sums, w, group = self._sums, solution.posterior.mean, solution.groups[f]
        others = [
            own.of(self.means(g).ravel()) * (sums.parents(g, f) is None)
            for g, own in enumerate(solution.effect_coordinates)
        ]
        left = np.append(-w, np.eye(len(sums.origin) - len(w))[solution.output])
        totals = change.T @ (sums.ordinary @ np.append(sums.origin @ left, left))
        totals, places = totals - products @ np.concatenate(others), group.places
        own = level_blocks(products, places).transpose(2, 0, 1)
        unit = np.sqrt(np.diagonal(own, 0, 1, 2).mean(axis=0))
        own, totals = own / np.outer(unit, unit), totals[places].T / unit
        sizes = np.linalg.eigvalsh(own)
        known, found = sizes[:, 0] > _SINGULAR * sizes[:, -1], np.full(totals.shape, np.nan)
        found[known] = np.linalg.solve(own[known], totals[known, :, None])[..., 0] / unit
        return found @ group.to_user.T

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
        ordinary = np.square(w @ summary.centred[:, : w.shape[1]].T).sum(axis=1)
        left = self._left(solution.points[nodes], solution.mean_noise[nodes])
        return np.column_stack([ordinary / summary.total_weight, left])

    def shares(self) -> Array:
        """Draws of each grouping's share of what the ordinary terms leave: (draw, groupings).

        That is its intraclass correlation or, under known standard errors, I².
        """
        from scipy.stats import qmc  # slow to import

        solution, nodes = self.solution, self.solution.posterior.scales
        size = len(nodes.names)
        uniform = qmc.Sobol(size + 1, rng=np.random.default_rng(0)).random(_DRAWS) + 2.0**-31
        if solution.needs_rows:  # The rows' mean noise is known only at the nodes.
            at = drawn_by(nodes.weights, uniform)
            left = self._left(solution.points[at], solution.mean_noise[at])
        else:
            point = solution.scales.at(nodes.from_uniform(uniform[:, :size]))
            left = self._left(point, point.sigma**2)
        return left[:, :-1] / left.sum(axis=1, keepdims=True)

    def _left(self, point: Point, mean_noise: Array) -> Array:
        """The variance of each grouping, and then of the noise, at each point."""
        summary, each = self.solution.summary, []
        for root, group in zip(point.roots, self.solution.groups, strict=True):
            total = level_blocks(self._products[1], group.places).sum(2) if root.size else root[0]
            each.append(np.einsum("kia,ij,kja->k", root, total, root))
        noise = mean_noise + self._excess_of_typical_study
        weight, family = summary.total_weight / summary.rows, self.solution.model.family
        each.append(summary.rows * family.latent_variance(noise, point.shape, weight))
        return np.column_stack(each) / summary.total_weight

    @property
    def _excess_of_typical_study(self) -> float:
        """By what share Higgins and Thompson's (2002) typical se² exceeds the harmonic mean.

        It needs each row's weight, which the summary has where some grouping has a level for each.
        """
        model, rows = self.solution.model, self.solution.summary.rows
        for weights in map(self.weights, range(len(model.groupings)) if model.noise.se else ()):
            if len(weights) == rows > 1:
                shares = weights / weights.sum()
                return (1 - 1 / rows) / float(2 * shares[1:] @ np.cumsum(shares)[:-1]) - 1
        return 0.0

    @cached_property
    def _products(self) -> tuple[Matrix, Matrix]:
        return group_products(self.solution.groups, self._sums)

    @property
    def _sums(self) -> LevelSums:
        assert self.solution.summary.levels is not None
        return self.solution.summary.levels
