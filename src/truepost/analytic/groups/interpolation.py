"""A cheap stand-in for the elimination of large groupings, which is too costly to do at every θ.

What that elimination leaves depends only on those groupings' covariances over σ², and smoothly.
Their many levels also confine those to a small region. There a polynomial gives the cross-products
that are left, and σ, τ and the small groupings are still treated exactly.

Its inputs are the logs of each covariance plus the noise of an average level. In those a balanced
table's log determinant is linear, and an sd of 0 is no special point.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import linalg

from truepost.analytic.groups.equations import Equations, cholesky, dense_work
from truepost.analytic.groups.scales import GroupScales, Points
from truepost.arrays import Array
from truepost.integrate.polynomial import Polynomial

# So many effects of the smallest groupings are left out of the elimination.
_MOST_LEFT = 100
# How far the polynomial is trusted, in sds of the points that it was fitted to, beyond the typical.
_REACH = 3.5


@dataclass(frozen=True, eq=False)
class LargeGroupings:
    """The exact `Reduction` that eliminates them."""

    equations: Equations
    scales: GroupScales

    @cached_property
    def remaining(self) -> Sequence[int]:
        others = self.equations.remaining
        tails = (others[i:] for i in range(len(others) + 1))
        return next(tail for tail in tails if self.equations.size_of(tail) <= _MOST_LEFT)

    @property
    def width(self) -> int:
        return self.size**2  # It eliminates for one point at a time.

    @property
    def size(self) -> int:
        return self.equations.size_of(self.remaining) + len(self.equations.anchor) + 1

    @property
    def work_left(self) -> float:
        return 2 * dense_work(self.size)

    def reduce(self, points: Points) -> tuple[Array, Array]:
        """Points that differ only in σ, τ or the small groupings share one elimination."""
        key = np.hstack([points.roots[f].reshape(len(points), -1) for f in self._eliminated])
        _, first, which = np.unique(key, axis=0, return_index=True, return_inverse=True)
        matrices, log_dets = zip(*(self._reduce_one(points[[k]]) for k in first), strict=True)
        return np.array(matrices)[which.ravel()], np.array(log_dets)[which.ravel()]

    def inputs(self, points: Points) -> Array:
        """Each block's Cholesky factor, as the logs of its diagonal and its rows over those."""
        columns = [np.empty((len(points), 0))]
        for block in self.scales.blocks:
            varies = block.sds or block.correlations or self.scales.spec.noise_sd is None
            if varies and block.grouping in self._eliminated:
                root = points.roots[block.grouping][:, block.effects]
                noise = np.diag(1 / self.equations.information[block.grouping][block.effects])
                factor = cholesky(root @ root.mT + noise)
                diagonal = np.diagonal(factor, 0, 1, 2)
                below = np.tril_indices(len(noise), -1)
                columns += [np.log(diagonal), (factor / diagonal[..., None])[:, *below]]
        return np.hstack(columns)

    @property
    def _eliminated(self) -> Sequence[int]:
        return self.equations.order[: len(self.equations.order) - len(self.remaining)]

    def _reduce_one(self, point: Points) -> tuple[Array, float]:
        matrix, log_det = self.equations.reduce(point)
        (matrix,), size = self.equations.with_priors(matrix, point, self._eliminated[1:]), self.size
        (factor,) = cholesky(matrix[None, :-size, :-size])
        part = linalg.solve_triangular(
            factor, matrix[:-size, -size:], lower=True, check_finite=False
        )
        return matrix[-size:, -size:] - part.T @ part, log_det[0] + 2 * np.log(
            np.diag(factor)
        ).sum()


@dataclass(frozen=True, eq=False)
class Interpolation:
    """The `Reduction` by a polynomial. Beyond its reach it is exact or, if `confined`, NaN."""

    exact: LargeGroupings
    polynomial: Polynomial
    varying: np.ndarray
    confined: bool = True

    @classmethod
    def fitted(cls, exact: LargeGroupings, points: Points, degree: int) -> Self:
        inputs, (matrices, log_dets) = exact.inputs(points), exact.reduce(points)
        values = np.column_stack([matrices.reshape(len(points), -1), log_dets])
        usable, varying = np.isfinite(values).all(axis=1), np.ptp(inputs, axis=0) > 1e-12
        polynomial = Polynomial.fitted(inputs[usable][:, varying], values[usable], degree)
        return cls(exact, polynomial, varying)

    @property
    def remaining(self) -> Sequence[int]:
        return self.exact.remaining

    @property
    def width(self) -> int:
        return self.exact.size**2 + self.polynomial.terms.size

    def unconfined(self) -> Self:
        return replace(self, confined=False)

    def share_of_reach(self, points: Points) -> Array:
        return self._share_of_reach(self.exact.inputs(points)[:, self.varying])

    def reduce(self, points: Points) -> tuple[Array, Array]:
        inputs, size = self.exact.inputs(points)[:, self.varying], self.exact.size
        values, beyond = self.polynomial(inputs), ~(self._share_of_reach(inputs) <= 1)
        matrices, log_dets = values[:, :-1].reshape(-1, size, size), values[:, -1]
        if self.confined:
            matrices[beyond], log_dets[beyond] = np.eye(size), np.nan
        elif beyond.any():
            matrices[beyond], log_dets[beyond] = self.exact.reduce(points[beyond])
        return matrices, log_dets

    def _share_of_reach(self, inputs: Array) -> Array:
        return self.polynomial.distance(inputs) / (_REACH + np.sqrt(inputs.shape[1]))
