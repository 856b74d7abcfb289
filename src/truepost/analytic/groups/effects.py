"""The groups' effects given θ, with the weights: their moments at any rows, and their draws.

d stands for all that the largest grouping's elimination leaves, whose covariance V is dense. Given
d, level l of that grouping is independent of the others, with the mean Sₗ(Zₗᵀy − Bₗd) and the
covariance σ²Sₗ. Here S is `Equations.shrunk`, and B its `links`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.linalg import lapack as _lapack

from truepost.analytic.groups.equations import Equations
from truepost.analytic.groups.scales import Points
from truepost.analytic.groups.summary import Sparse
from truepost.arrays import Array, blocks

lapack: Any = _lapack


@dataclass(frozen=True, eq=False)
class Loadings:
    """N combinations of u and of the centred effects.

    Combination i is `weights[i]` times u plus, for each grouping f, `effects[f][i]` times the
    effects of its level `codes[f][i]`.
    """

    weights: Array
    codes: Sequence[np.ndarray]
    effects: Sequence[Array]


@dataclass(frozen=True, eq=False)
class Effects:
    """At a few points, with what `Equations.factorise` gives for them."""

    equations: Equations
    points: Points
    factors: Array
    log_dets: Array

    @classmethod
    def at(cls, equations: Equations, points: Points) -> Self:
        """Points that are all the same share one factorisation."""
        values = np.column_stack(
            [points.noise_sd, points.prior_sd, *(r.reshape(len(r), -1) for r in points.roots)]
        )
        distinct = points if np.ptp(values, axis=0).any() else points[:1]
        factors, log_dets = equations.factorise(distinct, equations)
        return cls(
            equations, points, np.broadcast_to(factors, (len(points), *factors.shape[1:])), log_dets
        )

    def means(self) -> tuple[Array, list[Array]]:
        """Of u, and of each grouping's (K, q, levels) effects."""
        return self._unpacked(self._solved(self.factors[:, -1, :-1]), 0.0)

    def moments(self, of: Loadings) -> tuple[Array, Array]:
        """Their means and variances, each (K, N)."""
        weights, effects = self.means()
        means = weights @ of.weights.T
        for values, codes, loadings in zip(effects, of.codes, of.effects, strict=True):
            means += np.einsum("kqn,nq->kn", values[..., codes], loadings)
        variances = np.empty_like(means)
        for rows in self._by_level(of):
            variances[:, rows] = self._variances(of, rows)
        return means, np.maximum(variances, 0) * self.points.noise_sd[:, None] ** 2

    def draws(self, white: Array) -> tuple[Array, list[Array]]:
        """u, and each grouping's (K, q, levels) effects, from (K, unknowns) standard normals."""
        equations, size = self.equations, self.factors.shape[1] - 1
        root = self.points.roots[equations.order[0]]
        precisions = np.einsum("kia,ijc,kjb->kcab", root, equations.own, root) + np.eye(
            root.shape[1]
        )
        roots = root[:, None] @ np.linalg.inv(np.linalg.cholesky(precisions)).mT
        white = white * self.points.noise_sd[:, None]
        own = white[:, size:].reshape(len(white), root.shape[1], -1)
        departures = np.einsum("klab,kbl->kal", roots[:, equations.kinds], own)
        return self._unpacked(self._solved(self.factors[:, -1, :-1] + white[:, :size]), departures)

    def log_density(self, white: Array) -> Array:
        """log p(y, u, e/σ | θ) at the `draws` from these normals, up to a constant."""
        equations, points = self.equations, self.points
        # An effect whose sd is 0 has a standard normal that nothing depends on.
        first, *others = (
            np.repeat(np.diag(points.roots[f][0]) != 0, equations.levels[f])
            for f in equations.order
        )
        used = np.concatenate([*others, np.ones(len(equations.anchor), bool), first])
        log_ridge = 2 * np.log(points.noise_sd / points.prior_sd)
        log_det = self.log_dets + equations.spectrum.penalised.sum() * log_ridge
        given = (log_det - np.square(white) @ used) / 2 - len(equations.anchor) * np.log(
            points.noise_sd
        )
        return equations.log_likelihood_from(points, self.factors, self.log_dets) + given

    def _solved(self, targets: Array) -> Array:
        """d, (K, D), from its values in the coordinates that the factors whiten."""
        pairs = zip(self.factors, targets, strict=True)
        found = np.array([lapack.dtrtrs(each.T, np.append(y, 0.0))[0][:-1] for each, y in pairs])
        equations = self.equations
        return equations.times_roots(found[..., None], self.points.roots, equations.remaining)[
            ..., 0
        ]

    def _unpacked(self, d: Array, departures: Array | float) -> tuple[Array, list[Array]]:
        equations, count = self.equations, len(d)
        residuals = (equations.links @ np.column_stack([-d, np.ones(count)]).T).T
        residuals = residuals.reshape(count, len(equations.own), -1)
        first = np.einsum("kijl,kjl->kil", self._shrunk[..., equations.kinds], residuals)
        effects, start = {equations.order[0]: first + departures}, 0
        for f in equations.remaining:
            own = d[:, start : (start := start + equations.size_of([f]))]
            effects[f] = own.reshape(count, -1, equations.levels[f])
        return d[:, start:] + equations.anchor, [effects[f] for f in range(len(effects))]

    def _by_level(self, of: Loadings) -> Iterator[np.ndarray]:
        """The rows in blocks, each of few levels of the first grouping."""
        count, size, _ = self.factors.shape
        codes = of.codes[self.equations.order[0]]
        order = np.argsort(codes, kind="stable")
        levels = np.unique(codes)
        starts = [
            part.start for part in blocks(len(levels), count * size * len(self.equations.own))
        ]
        for rows in np.split(order, np.searchsorted(codes[order], levels[starts[1:]])):
            yield from (rows[part] for part in blocks(len(rows), count * of.weights.shape[1]))

    def _variances(self, of: Loadings, rows: np.ndarray) -> Array:
        """Over σ²: zᵀg + (a − Bᵀg)ᵀV(a − Bᵀg), where g = Sz, for loadings z and a on b and d."""
        equations, covariance, x = self.equations, self._covariance, of.weights[rows]
        (count, size, _), first, q = covariance.shape, equations.order[0], len(equations.own)
        ordinary = slice(size - x.shape[1], size)
        # The few loadings on the other groupings, as their places in d and their values.
        entries, start = [], 0
        for f in equations.remaining:
            for values in of.effects[f][rows].T:
                entries.append((start + of.codes[f][rows], values))
                start += equations.levels[f]

        def along(matrix: Array, at: np.ndarray) -> Array:
            """Row `at[i]` of each (K, any, D) matrix, times row i's a."""
            total = np.einsum("knm,nm->kn", matrix[..., ordinary][:, at], x)
            for places, values in entries:
                total += matrix[:, at, places] * values
            return total

        total = np.einsum("knm,nm->kn", x @ covariance[:, ordinary, ordinary], x)
        for places, values in entries:
            mixed = np.einsum("knm,nm->kn", covariance[..., ordinary][:, places], x)
            total += values * (along(covariance, places) + mixed)

        codes, z = of.codes[first][rows], of.effects[first][rows]
        g = np.einsum("kijn,nj->ikn", self._shrunk[..., equations.kinds[codes]], z)
        levels, at = np.unique(codes, return_inverse=True)
        links: list[Sparse] = [
            equations.links[levels + i * equations.levels[first]][:, :-1] for i in range(q)
        ]
        beside = covariance.transpose(1, 0, 2).reshape(size, -1)
        for i in range(q):
            spread = (links[i] @ beside).reshape(-1, count, size).transpose(1, 0, 2)
            total += g[i] * (z[:, i] - 2 * along(spread, at))
            for j in range(q):
                total += g[i] * g[j] * np.einsum("kld,ld->kl", spread, links[j].toarray())[:, at]
        return total

    @cached_property
    def _shrunk(self) -> Array:
        return self.equations.shrunk(self.points)[0]

    @cached_property
    def _covariance(self) -> Array:
        """V over σ²."""
        upper = np.array([lapack.dpotri(each[:-1, :-1].T)[0] for each in self.factors])
        matrix = upper + np.triu(upper, 1).mT
        for side in (matrix, matrix.mT):
            self.equations.times_roots(side, self.points.roots, self.equations.remaining)
        return matrix
