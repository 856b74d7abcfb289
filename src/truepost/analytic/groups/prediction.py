"""Predictions for rows of groups. A group that the fit has not seen draws effects of its own.

Their variance is epistemic, since rows from that group would remove it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from truepost.analytic.groups.effects import Effects, Loadings
from truepost.analytic.groups.equations import Equations
from truepost.analytic.groups.scales import GroupScales, Points
from truepost.arrays import Array, blocks
from truepost.posterior import LinearPrediction
from truepost.posterior.cubature import Rule
from truepost.posterior.gaussians import DenseGaussians

# Nodes × rows. Each page of rows solves the equations at every node again, so pages are long.
_PAGE = 10_000_000
# A joint covariance takes time in the cube of the effects, at every node.
_MOST_JOINT, _MOST_JOINT_VALUES = 500, 50_000_000


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GroupPrediction(LinearPrediction):
    """For each grouping, the rows' `codes`, which count the fit's levels first, and `effects`."""

    equations: Equations
    scales: GroupScales
    codes: tuple[np.ndarray, ...]
    effects: tuple[Array, ...]
    _pages: dict[int, tuple[Array, Array]] = field(default_factory=dict, init=False)

    @cached_property
    def new_group(self) -> NDArray[np.bool_]:
        return np.any(self._is_new, axis=0) & ~np.isnan(self.design[:, 0])

    @property
    def mean(self) -> Array:
        return self._averages[0].copy()

    @property
    def epistemic_variance(self) -> Array:
        return self._averages[1] + self.unexpressed_variance

    def at_nodes(self, nodes: np.ndarray, rows: np.ndarray) -> tuple[Array, Array]:
        length = max(1, _PAGE // len(self._points))
        found = np.empty((2, len(nodes), len(rows)))
        for page in np.unique(rows // length):
            if page not in self._pages:
                self._pages.clear()
                self._pages[page] = self._moments(slice(page * length, (page + 1) * length))
            here = rows // length == page
            found[..., here] = [each[:, rows[here] % length][nodes] for each in self._pages[page]]
        return found[0], found[1]

    def epistemic_root(self) -> Array:
        """Its columns stand for the weights, the known groups' effects and the new groups'."""
        equations, known, scales = (
            self.equations,
            self._loadings(slice(None))[0],
            self.posterior.scales,
        )
        new = [np.unique(own[is_new]) for own, is_new in zip(self.codes, self._is_new, strict=True)]
        size = equations.unknowns
        width = size + sum(
            len(ids) * own.shape[1] for ids, own in zip(new, self.effects, strict=True)
        )
        if width > _MOST_JOINT or width * len(self.design) > _MOST_JOINT_VALUES:
            raise ValueError(
                f"With groups, a plan takes at most {_MOST_JOINT} weights and effects, and "
                f"{_MOST_JOINT_VALUES:,} of those × candidates; this has {width:,} and "
                f"{len(self.design):,} candidates: use a part of the groups."
            )

        def pieces(nodes: np.ndarray) -> Iterator[tuple[Array, Array]]:
            # A draw is linear in its standard normals, so 0 gives the mean and I gives a root.
            white = np.eye(size + 1, size, -1)
            for node in nodes:
                at = Effects.at(equations, self._points[np.full(len(white), node)])
                weights, each = at.draws(white)
                values = np.hstack([weights, *(own.reshape(len(white), -1) for own in each)])
                yield values[:1], (values[1:] - values[0]).T[None]

        joint = DenseGaussians(len(scales.weights), size, pieces).root(
            scales.weights, scales.weights
        )
        start = known.weights.shape[1]
        total, fresh = known.weights @ joint[:start], []
        for f, root in enumerate(self._points.roots):
            for loadings in known.effects[f].T:
                total += loadings[:, None] * joint[start + known.codes[f]]
                start += equations.levels[f]
            root = root * (self._points.noise_sd * np.sqrt(scales.weights))[:, None, None]
            own = self._centred[f] @ np.linalg.qr(np.hstack(list(root)).T, mode="r").T
            fresh += [own * (self.codes[f] == code)[:, None] for code in new[f]]
        return np.hstack([total, *fresh])

    def _bounds(self, tail: float, noise: bool) -> tuple[Array, Array]:
        # Rows differ too much for a few nodes to stand for the rest.
        rows = np.arange(len(self.design))
        lower, upper = self._rule.apply(lambda *each: self._quantiles(tail, noise, *each), rows)
        return lower, upper

    def _draw_means(self, nodes: np.ndarray, rng: np.random.Generator) -> Array:
        equations, (known, offsets) = self.equations, self._loadings(slice(None))
        # Where a factorisation is costly, the draws of one node go together and share it.
        order, width = np.argsort(nodes, kind="stable"), equations.unknowns + len(self.design)
        shared = equations.width > width
        runs = np.split(order, np.flatnonzero(np.diff(nodes[order])) + 1) if shared else [order]
        draws = np.empty((len(nodes), len(self.design)))
        for at in (run[part] for run in runs for part in blocks(len(run), width)):
            effects = Effects.at(equations, self._points[nodes[at]])
            weights, each = effects.draws(rng.standard_normal((len(at), equations.unknowns)))
            values = offsets + weights @ known.weights.T
            for f, own in enumerate(each):
                root = effects.points.roots[f] * effects.points.noise_sd[:, None, None]
                new = max(0, self.codes[f].max(initial=0) + 1 - own.shape[2])
                own = np.dstack([own, root @ rng.standard_normal((*own.shape[:2], new))])
                values += np.einsum("kqn,nq->kn", own[..., self.codes[f]], self._centred[f])
            draws[at] = values
        return draws

    @cached_property
    def _averages(self) -> Array:
        scales = self.posterior.scales

        def moments(rule: Rule, rows: np.ndarray) -> Array:
            means, variances = self.at_nodes(rule.nodes, rows)
            mean = scales.weights @ means
            return np.array([mean, scales.expect(variances + np.square(means - mean))])

        every = Rule(np.arange(len(scales.weights)), scales.weights)
        return every.apply(moments, np.arange(len(self.design)))

    def _moments(self, rows: slice) -> tuple[Array, Array]:
        equations, (known, offsets) = self.equations, self._loadings(rows)
        means, variances = np.empty((2, len(self._points), len(offsets)))
        for part in blocks(len(means), equations.width + len(offsets) + len(equations.kinds)):
            points = self._points[part]
            effects = Effects.at(equations, points)
            means[part], variances[part] = effects.moments(known)
            for root, new, loadings in zip(points.roots, self._is_new, self._centred, strict=True):
                fresh = loadings[rows][new[rows]] @ (root * points.noise_sd[:, None, None])
                variances[part, new[rows]] += np.square(fresh).sum(axis=2)
        means += offsets
        return means, variances

    def _loadings(self, rows: slice) -> tuple[Loadings, Array]:
        """On the groups that the fit knows, and the means where u is 0."""
        basis, design = self.equations.spectrum.basis, self.design[rows]
        codes = [
            np.where(new, 0, own)[rows] for own, new in zip(self.codes, self._is_new, strict=True)
        ]
        effects = [
            np.where(new[rows, None], 0, own[rows])
            for own, new in zip(self._centred, self._is_new, strict=True)
        ]
        return Loadings(design @ basis.matrix, codes, effects), design @ basis.origin

    @cached_property
    def _points(self) -> Points:
        return self.scales.points(self.scales.free(self.posterior.scales.nodes))

    @cached_property
    def _is_new(self) -> list[np.ndarray]:
        return [own >= count for own, count in zip(self.codes, self.equations.levels, strict=True)]

    @cached_property
    def _centred(self) -> list[Array]:
        return [own @ coding for own, coding in zip(self.effects, self.scales.to_user, strict=True)]
