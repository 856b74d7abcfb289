"""Integrate x out at given θ. In units of σ, its mean solves the least-squares problem

    minimise  ‖y − Xu − ZΛe‖² + Σⱼ (σ/sⱼ)² uⱼ² + ‖e‖²

where the groups' effects are b = Λe. The minimum and the determinant give the likelihood of θ
(Bates, Mächler, Bolker and Walker, 2015). This is Cholesky's method by blocks: level by level
along the layout's stages, and then on the dense tail, whose last column is y. Going back through
the same steps gives x's Gaussian, or a draw from it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import linalg

from truepost.analytic.layout import Layout
from truepost.analytic.products import Coupling, Products, Step
from truepost.analytic.scales import Point
from truepost.analytic.tiny import for_each_level, inverse_root, times, transposed
from truepost.arrays import EPSILON, Array
from truepost.posterior.gaussians import Piece
from truepost.threads import blas_threads_for

lapack: Any = linalg.lapack

# A prior whose precision is this many times the data's holds its weight at 0.
_OVERWHELMING = 1e4
# From this size up, LAPACK's triangular routines beat NumPy's general ones, a matrix at a time.
_LARGE = 30
# A power of 4, whose square root is exact.
_TINY = 4.0**-500


@dataclass(frozen=True, eq=False)
class Factorised:
    """The least-squares problem, factorised at K values of θ.

    `lower` holds the tail's Cholesky factors, whose weights are measured from `start`. `squares` is
    the minimum. `log_det` is the log determinant of x's precision over its prior's, with 1/σ² for a
    flat prior. Every array is NaN where θ is too extreme for double precision.
    """

    products: Products
    point: Point
    steps: list[Step]
    lower: Array
    start: Array
    squares: Array
    log_det: Array
    noise_log_det: Array | float

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, products: Products, point: Point, owners: np.ndarray) -> Self:
        """Factorise the problem. `owners` says which of the point's sds belongs to each weight."""
        layout, (entries, log_det, noise_log_det) = products.layout, products.at(point)
        tail, steps, more = through_the_chain(layout, entries, point)
        with_priors(layout, tail, point, layout.crossed)
        start, log_det = np.empty((len(point), 0)), log_det + more
        if len(owners := owners[layout.first :]):
            penalties = np.square(point.sigma[:, None] / point.sds[:, owners])
            start = _penalised(tail, penalties, products.guess[layout.first :])
            is_flat = np.isinf(point.sds[:, owners])
            log_det = log_det - np.log(np.where(is_flat, 1, penalties)).sum(axis=1)
        # Doubling y's own entry lets a perfect fit be factorised too.
        total = np.abs(tail[:, -1, -1]) + _TINY
        tail[:, -1, -1] += total
        lower = cholesky(tail)
        diagonal = np.diagonal(lower, 0, 1, 2)
        # Where the minimum has cancelled, rounding must not make a tiny σ seem likely.
        squares = np.maximum(np.square(diagonal[:, -1]) - total, 8 * EPSILON * (total - _TINY))
        log_det = log_det + 2 * np.log(diagonal[:, :-1]).sum(axis=1)
        return cls(products, point, steps, lower, start, squares, log_det, noise_log_det)

    def weights(self) -> Piece:
        """The Gaussians of the weights' coordinates alone."""
        layout = self.products.layout
        if layout.first:  # Some are not in the tail, and so depend on all of it.
            means, roots, entries = self.everything()
            return Piece(means[:, : layout.size], roots[:, : layout.size], entries)
        means, roots = self._tail(slice(-layout.size - 1, -1))
        return Piece(self.start + means, roots, means[:, :0])

    def everything(self) -> Piece:
        """The Gaussians of all of x. The entries are in the order of `pattern`."""
        stages, (means, roots) = self.products.layout.stages, self._tail(slice(-1))
        slots = np.cumsum([0, *(len(stage.places) for stage in stages)])

        # Each effect of each stage gets a column, for how an unknown depends on its level's ε.
        def own(position: int, step: Step, values: Array) -> None:
            scaled = step.roots * self.point.sigma[:, None]
            values[..., slots[position] : slots[position + 1]] = scaled.transpose(0, 3, 2, 1)

        for_stages = np.zeros((*means.shape, slots[-1]))
        tail = np.concatenate([for_stages, roots, means[..., None]], axis=2)
        values, (rows, columns, _) = self._back(tail, own), self.products.layout.pattern
        shared = values[..., slots[-1] : -1].transpose(1, 0, 2)
        return Piece(values[..., -1].T, shared, values[rows, :, columns].T)

    def draws(self, white: Array) -> Array:
        """One draw of x at each point, from (K, unknowns) standard normals."""
        layout, white = self.products.layout, white * self.point.sigma[:, None]

        def own(position: int, step: Step, values: Array) -> None:
            places = layout.stages[position].places
            values[..., 0] += np.einsum("abkl,kbl->alk", step.roots, white[:, places])

        targets = self.lower[:, -1, :-1] + white[:, layout.tail[:-1]]
        if self.lower.shape[1] < _LARGE:
            tail = np.linalg.solve(self.lower[:, :-1, :-1].mT, targets[..., None])
        else:
            pairs = zip(self.lower, targets, strict=True)
            tail = np.array([lapack.dtrtrs(m.T, np.append(y, 0.0))[0][:-1, None] for m, y in pairs])
        return self._back(tail, own)[..., 0].T

    def project(self, loadings: Array) -> tuple[Array, Array]:
        """Give the (K, P) means and variances of a few (P, unknowns) combinations of x.

        A draw is linear in its standard normals. Going forward through the steps that `_back`
        takes backward gives each combination's loadings on those, so no covariance is formed.
        """
        layout, point = self.products.layout, self.point
        pulls, squares = np.zeros((layout.unknowns + 1, len(point), len(loadings))), 0.0
        pulls[:-1] = loadings.T[:, None]
        for stage, step in zip(layout.stages, self._all_steps, strict=True):
            own = pulls[stage.places]
            squares += np.square(np.einsum("abkl,alkc->blkc", step.roots, own)).sum(axis=(0, 1))
            step.coupling.spread(np.einsum("abkl,alkc->blkc", -step.gains, own), pulls)
        tail = pulls[layout.tail].transpose(1, 0, 2).copy()
        _times_roots(layout, tail, {f: point.relative_root(f).mT for f in layout.crossed})
        white = linalg.solve_triangular(self.lower, tail, lower=True, check_finite=False)[:, :-1]
        means = self.draws(np.zeros((len(point), layout.unknowns))) @ loadings.T
        return means, (squares + np.square(white).sum(axis=1)) * point.sigma[:, None] ** 2

    @cached_property
    def _all_steps(self) -> list[Step]:
        """The step of every stage, the lead's included."""
        has_lead = self.products.layout.lead
        return [self.products.lead_step(self.point), *self.steps] if has_lead else self.steps

    def _tail(self, own: slice) -> tuple[Array, Array]:
        """The means and the roots of the covariances of the last unknowns in the tail."""
        upper = self.lower[:, own, own].mT
        if upper.shape[1] < _LARGE:
            roots = np.linalg.inv(upper)
        else:
            roots = np.array([lapack.dtrtri(each)[0] for each in upper])
        means = (roots @ self.lower[:, -1, own, None])[..., 0]
        return means, roots * self.point.sigma[:, None, None]

    def _back(self, tail: Array, own: Callable[[int, Step, Array], None]) -> Array:
        """Substitute back through the stages, from the tail's values to those of every unknown.

        It takes (K, tail, columns) values and gives (unknowns, K, columns), and y enters the last
        column. `own` adds to a stage's (q, levels, K, columns) values what the later unknowns do
        not fix.
        """
        products, layout, point = self.products, self.products.layout, self.point
        weights = slice(layout.first, layout.size)
        _times_roots(layout, tail, {f: point.relative_root(f) for f in layout.crossed})
        values = np.zeros((layout.unknowns + 1, len(point), tail.shape[2]))
        values[layout.tail[:-1]], values[-1, :, -1] = tail.transpose(1, 0, 2), -1
        means = values[weights, :, -1] + self.start.T
        values[weights, :, -1] += (self.start - products.guess[weights]).T
        for position, step in reversed([*enumerate(self._all_steps)]):
            found = np.einsum("abkl,blkc->alkc", -step.gains, step.coupling.gather(values))
            own(position, step, found)
            values[layout.stages[position].places] = found
        values[weights, :, -1] = means
        return values[:-1]


def through_the_chain(
    layout: Layout, entries: Array, point: Point
) -> tuple[Array, list[Step], Any]:
    """Eliminate each stage's levels, in place. It gives the tail, the steps and the determinant."""
    (panels, tail), steps, log_det = layout.unpacked(entries), [], 0.0
    for position, (stage, panel) in enumerate(zip(layout.chain, panels, strict=True)):
        assert stage.grouping is not None
        prior, q = for_each_level(point.relative_root(stage.grouping)), len(stage.places)
        root, log_dets = inverse_root(times(transposed(prior), times(panel[:, :q], prior)))
        root, log_det = times(prior, root), log_det + log_dets.sum(axis=1)
        coupling = left = times(transposed(root), panel[:, q:])
        for outer, members in zip(panels[position + 1 :], stage.memberships, strict=True):
            explained = times(transposed(left[:, : len(outer)]), left)
            outer -= (explained.reshape(-1, members.shape[1]) @ members.T).reshape(outer.shape)
            left = left[:, len(outer) :]
        rows = left.transpose(2, 1, 0, 3).reshape(len(point), left.shape[1], -1)
        tail -= rows @ rows.mT
        outward = zip(layout.chain[position + 1 :], stage.parents, strict=True)
        holders = np.vstack([stage.places[:0], *(each.places[:, at] for each, at in outward)])
        steps.append(Step(root, root, _ChainCoupling(coupling, holders, layout.tail)))
    return tail, steps, log_det


def with_priors(layout: Layout, tail: Array, point: Point, groupings: Sequence[int]) -> None:
    """Change the effects of the tail's first groupings from b to e, and add their prior."""
    if groupings:
        roots = {f: point.relative_root(f).mT for f in groupings}
        for side in (tail, tail.mT):
            _times_roots(layout, side, roots)
        at = np.arange(sum(layout.places[f].size for f in groupings))
        tail[:, at, at] += 1


def cholesky(matrices: Array) -> Array:
    """The lower factors, with NaN for each matrix that rounding has left without one."""
    if matrices.shape[1] == 1:  # Only y is left in the commonest model, and NUTS asks very often.
        return np.sqrt(matrices)
    try:
        if len(matrices) == 1:  # As large ones come. NumPy would spend as long again on copies.
            with blas_threads_for(matrices.shape[1]):
                return linalg.cholesky(matrices[0].T, check_finite=False).T[None]
        return np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        if len(matrices) == 1:
            return np.full_like(matrices, np.nan)
        return np.concatenate([cholesky(half) for half in np.array_split(matrices, 2)])


def dense_work(size: int) -> float:
    """Roughly the nanoseconds that it takes to form and factorise a tail of this size."""
    return 10 * size**2 + size**3 / 60


def _penalised(tail: Array, penalties: Array, guess: Array) -> Array:
    """Add the weights' priors, in place, and give the (K, any) values that they now start from."""
    u, start = np.arange(-len(guess) - 1, -1), np.tile(guess, (len(tail), 1))
    # A weight that a tiny sd holds at 0 is measured from there, or its penalty would cancel.
    if (moved := guess * (penalties > _OVERWHELMING * tail[:, u, u])).any():
        for side in (tail, tail.mT):
            side[:, -1] += np.einsum("km,kmr->kr", moved, side[:, u])
        start -= moved
    pulls = penalties * start
    tail[:, u, u] += penalties
    tail[:, -1, u] -= pulls  # Only the lower triangle is read.
    tail[:, -1, -1] += (pulls * start).sum(axis=1)
    return start


def _times_roots(layout: Layout, values: Array, roots: dict[int, Array]) -> None:
    """Multiply the leading rows of (K, tail, any) values by these groupings' matrices, in place."""
    start = 0
    for f, root in roots.items():
        part = values[:, start : (start := start + layout.places[f].size)]
        if root.shape[1] == 1:
            part *= root
        else:
            part[:] = (root @ part.reshape(*root.shape[:2], -1)).reshape(part.shape)


@dataclass(frozen=True, eq=False)
class _ChainCoupling(Coupling):
    """A stage's (q, later columns, K, levels) `products` with the unknowns that come after it.

    Those are the (any, levels) effects of the `holders` that each level lies in, and the `tail`.
    """

    products: Array
    holders: np.ndarray
    tail: np.ndarray

    def gather(self, values: Array) -> Array:
        outward, own = np.split(self.products, [len(self.holders)], axis=1)
        found = own.transpose(0, 2, 3, 1) @ values[self.tail].transpose(1, 0, 2)
        of_holders = np.einsum("abkl,blkc->alkc", outward, values[self.holders])
        return found.transpose(0, 2, 1, 3) + of_holders

    def spread(self, pulls: Array, values: Array) -> None:
        outward, own = np.split(self.products, [len(self.holders)], axis=1)
        values[self.tail] += np.einsum("abkl,alkc->bkc", own, pulls, optimize=True)
        np.add.at(values, self.holders, np.einsum("abkl,alkc->blkc", outward, pulls))
