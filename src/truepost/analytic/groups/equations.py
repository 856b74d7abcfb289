"""The weights and the groups' effects, integrated out at given scales.

Write the effects as b = Λe, and the weights in the coordinates u of the `Spectrum`. Then both solve

    minimise  ‖y − ZΛe − Xu‖² + ‖e‖² + (σ/τ)² Σⱼ penalisedⱼ · uⱼ² + σ²‖any prior rows' misfit‖²

whose minimum and determinant give the likelihood (Bates, Mächler, Bolker and Walker, 2015). No two
levels of one grouping share a row, so the largest grouping is eliminated level by level. That
leaves a dense matrix over the other effects, u and y, in that order, for Cholesky's method.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, Self

import numpy as np
from scipy import linalg, sparse

from truepost.analytic.groups.scales import GroupScales, Points
from truepost.analytic.groups.summary import GroupSummary, Sparse, by_level
from truepost.analytic.spectrum import Spectrum
from truepost.arrays import Array, blocks

# Products of a level's cross-products that may be held, so that each θ need only add them up.
_MOST_POOLED = 15_000_000
# Where the effects' variance over a level's noise is larger, the elimination leaves only rounding.
_LARGEST_RATIO = 1e13
_OVERWHELMING = 1e4  # a prior's precision over the data's


class Reduction(Protocol):
    """A way to eliminate some of the groupings."""

    @property
    def remaining(self) -> Sequence[int]: ...

    @property
    def width(self) -> int:
        """How many values one θ takes up on the way."""
        ...

    def reduce(self, points: Points) -> tuple[Array, Array]:
        """The cross-products that are left, (K, R, R), and the log determinant of what went."""
        ...


@dataclass(frozen=True, eq=False)
class Equations:
    """The cross-products, with the groupings in the `order` of their sizes.

    Level l of the first has the (q, q) cross-products `own[..., kinds[l]]`, which in most tables
    many levels share. `links` are its cross-products with the `rest`. u is measured from an
    `anchor` near its mean, which keeps the digits of a small residual.
    """

    spectrum: Spectrum
    anchor: Array
    levels: tuple[int, ...]
    order: tuple[int, ...]
    own: Array
    kinds: np.ndarray
    links: Sparse
    rest: Array
    information: tuple[Array, ...]  # on each effect of each grouping, at an average level

    @classmethod
    def of(cls, summary: GroupSummary, scales: GroupScales, anchor: Array) -> Self:
        spectrum, groupings = scales.spectrum, scales.spec.groupings
        zz, ordinary = scales.centred(summary)
        d, basis = spectrum.singular_values, spectrum.basis
        to_u = np.column_stack([basis.matrix * (d > 0), -basis.values(anchor)])
        to_u = np.vstack([to_u, np.eye(len(d) + 1)[-1]])
        zx = ordinary @ np.vstack([summary.origin @ to_u, to_u])
        root = np.column_stack([np.diag(d), spectrum.projections - d * anchor])
        xx = root.T @ root
        xx[-1, -1] += spectrum.residual

        levels = tuple(len(grouping.levels) for grouping in groupings)
        sizes = np.array([len(each.levels) * len(each.effects) for each in groupings])
        places = np.split(np.arange(sizes.sum()), np.cumsum(sizes)[:-1])
        order = tuple(np.argsort(-sizes, kind="stable").tolist())
        first = places[order[0]]
        others = np.concatenate([first[:0], *(places[f] for f in order[1:])])
        own = by_level(zz, first.reshape(-1, levels[order[0]]))
        own, kinds = np.unique(own, axis=2, return_inverse=True)
        diagonal = zz.diagonal()
        return cls(
            spectrum=spectrum,
            anchor=anchor,
            levels=levels,
            order=order,
            own=own,
            kinds=kinds.ravel(),
            links=sparse.hstack([zz[first][:, others], sparse.csr_array(zx[first])], format="csr"),
            rest=np.block([[zz[others][:, others].toarray(), zx[others]], [zx[others].T, xx]]),
            information=tuple(
                diagonal[at].reshape(-1, count).mean(axis=1)
                for at, count in zip(places, levels, strict=True)
            ),
        )

    @property
    def remaining(self) -> Sequence[int]:
        return self.order[1:]

    @property
    def width(self) -> int:
        return self.rest.size + self.own.size

    @property
    def unknowns(self) -> int:
        return self.size_of(self.order) + len(self.anchor)

    @cached_property
    def work(self) -> float:
        """For one θ, in about nanoseconds. It only chooses between methods."""
        pooled = self._pooled
        adding = (
            5 * self._products if pooled is None else pooled.size * (0.2 + sparse.issparse(pooled))
        )
        return adding + 10 * len(self.own) * self.own.size + dense_work(len(self.rest))

    def reduce(self, points: Points) -> tuple[Array, Array]:
        shrunk, log_det = self.shrunk(points)
        if (pooled := self._pooled) is not None:
            explained = shrunk.reshape(len(points), -1) @ pooled
        else:
            explained = np.array([self._explained(each) for each in shrunk])
        return self.rest - explained.reshape(len(points), *self.rest.shape), log_det

    def shrunk(self, points: Points) -> tuple[Array, Array]:
        """For each kind of level, Λ(I + ΛᵀAΛ)⁻¹Λᵀ, (K, q, q, kinds), and the sum of log dets.

        Times σ², that is the covariance of a level's effects given the rest.
        """
        root = points.roots[self.order[0]]
        count, q, _ = root.shape
        both_sides = np.einsum("kia,kjb->kijab", root, root).reshape(count, q * q, q * q)
        matrix = (both_sides.mT @ self.own.reshape(q * q, -1)).reshape(count, q, q, -1)
        lost = matrix.max(axis=(1, 2, 3)) > _LARGEST_RATIO
        inverse, log_dets = _inverted(matrix + np.eye(q)[..., None])
        shrunk = (both_sides @ inverse.reshape(count, q * q, -1)).reshape(inverse.shape)
        shrunk[lost] = 0
        return shrunk, np.where(lost, np.nan, log_dets @ self._counts)

    def times_roots(self, values: Array, roots: Sequence[Array], of: Sequence[int]) -> Array:
        """Multiply the leading rows of (K, R, any) values by these groupings' roots, in place."""
        start = 0
        for f in of:
            count, q, _ = roots[f].shape
            part = values[:, start : (start := start + q * self.levels[f])]
            if q == 1:
                part *= roots[f]
            else:
                part[:] = (roots[f] @ part.reshape(count, q, -1)).reshape(part.shape)
        return values

    def with_priors(self, matrix: Array, points: Points, of: Sequence[int]) -> Array:
        """Change the leading groupings' effects from b to e, and add their prior, in place."""
        transposed = [root.mT for root in points.roots]
        self.times_roots(self.times_roots(matrix, transposed, of).mT, transposed, of)
        at = np.arange(self.size_of(of))
        matrix[:, at, at] += 1
        return matrix

    def size_of(self, groupings: Sequence[int]) -> int:
        return sum(self.levels[f] * len(self.information[f]) for f in groupings)

    def factorise(self, points: Points, by: Reduction) -> tuple[Array, Array]:
        """The Cholesky factors of what `by` leaves, and the log determinant of the whole problem.

        A factor's last element is the root of the minimum. Both are NaN where θ is too extreme.
        """
        matrix, log_det = by.reduce(points)
        matrix = self.with_priors(matrix, points, by.remaining)
        spectrum, u = self.spectrum, np.arange(-len(self.anchor) - 1, -1)
        ridge = np.square(points.noise_sd / points.prior_sd)
        penalties = ridge[:, None] * spectrum.penalised
        if rows := spectrum.prior_rows:
            root = np.column_stack([rows.matrix, rows.targets - rows.matrix @ self.anchor])
            matrix[:, u[0] :, u[0] :] += points.noise_sd[:, None, None] ** 2 * (root.T @ root)
        # A weight that a tiny τ holds at 0 is measured from there, or its penalty would cancel.
        moved = self.anchor * (penalties > _OVERWHELMING * spectrum.singular_values**2)
        if any_moved := moved.any():
            for side in (matrix, matrix.mT):
                side[:, -1] += np.einsum("km,kmr->kr", moved, side[:, u])
        pulls = penalties * (self.anchor - moved)
        matrix[:, u, u] += penalties
        matrix[:, -1, u] -= pulls  # Only the lower triangle is read.
        matrix[:, -1, -1] += pulls @ self.anchor
        factors = cholesky(matrix)
        if any_moved:
            factors[:, -1] -= np.einsum("km,kmr->kr", moved, factors[:, u])
        log_det = log_det + 2 * np.log(np.diagonal(factors, 0, 1, 2)[:, :-1]).sum(axis=1)
        return factors, log_det - spectrum.penalised.sum() * np.log(ridge)

    def in_turn(self, points: Points, by: Reduction) -> Iterator[tuple[Points, Array, Array]]:
        """A few points at a time, with what `factorise` gives for them."""
        for part in blocks(len(points), 4 * by.width):
            yield points[part], *self.factorise(points[part], by)

    def log_likelihood(self, points: Points, by: Reduction) -> Array:
        """log p(y | θ), with a density of 1 on each flat uⱼ."""
        return np.concatenate(
            [self.log_likelihood_from(*each) for each in self.in_turn(points, by)]
        )

    def log_likelihood_from(self, points: Points, factors: Array, log_dets: Array) -> Array:
        spectrum, squares = self.spectrum, np.square(factors[:, -1, -1] / points.noise_sd)
        freedom = spectrum.rows - np.count_nonzero(spectrum.penalised == 0)
        constant = spectrum.log_weight_sum - freedom * np.log(2 * np.pi * points.noise_sd**2)
        return (constant - log_dets - squares) / 2 + spectrum.prior_rows.log_constant

    def weights(self, points: Points, by: Reduction) -> Iterator[tuple[Array, Array]]:
        """By pieces, the means of u and square roots of its covariances."""
        own = slice(-len(self.anchor) - 1, -1)
        for some, factors, _ in self.in_turn(points, by):
            roots = np.linalg.inv(factors[:, own, own].mT)
            means = self.anchor + (roots @ factors[:, -1, own, None])[..., 0]
            yield means, roots * some.noise_sd[:, None, None]

    @cached_property
    def _counts(self) -> Array:
        return np.bincount(self.kinds).astype(float)

    @cached_property
    def _products(self) -> float:
        counts = np.diff(self.links.indptr).reshape(len(self.own), -1).sum(axis=0)
        return float(np.square(counts, dtype=float).sum())

    @cached_property
    def _pooled(self) -> Sparse | None:
        """(q·q·kinds, R·R): for each kind of level, the sum of its links' outer products."""
        q, _, kinds = self.own.shape
        if min(self._products, self.own.size * self.rest.size) > _MOST_POOLED:
            return None
        links, size, count = self.links.tocoo(), len(self.rest), len(self.kinds)
        effect, level = np.divmod(links.row.astype(np.int64), count)
        column, width = effect * size + links.col, q * size
        linked: Sparse = sparse.csr_array((links.data, (column, level)), shape=(width, count))
        apart = (level, self.kinds[level] * width + column)
        sums: Sparse = (
            linked @ sparse.csr_array((links.data, apart), shape=(count, kinds * width))
        ).tocoo()
        i, r = np.divmod(sums.row.astype(np.int64), size)
        kind, j, s = np.unravel_index(sums.col, (kinds, q, size))
        at, shape = ((i * q + j) * kinds + kind, r * size + s), (self.own.size, self.rest.size)
        pooled: Sparse = sparse.csr_array((sums.data, at), shape=shape)
        return pooled.toarray() if np.prod(shape) < 5 * pooled.nnz + 10_000 else pooled

    def _explained(self, shrunk: Array) -> Array:
        diagonals = [[sparse.diags_array(each[self.kinds]) for each in row] for row in shrunk]
        links = self._dense_links if len(self.order) == 1 else self.links
        product: Sparse = links.T @ (sparse.block_array(diagonals, format="csr") @ links)
        return product if len(self.order) == 1 else product.toarray()

    @cached_property
    def _dense_links(self) -> Array:
        return self.links.toarray()


def dense_work(size: int) -> float:
    return 10 * size**2 + size**3 / 60


def cholesky(matrices: Array) -> Array:
    """NaN for each one that rounding has left without a factor."""
    try:
        if len(matrices) == 1:  # As large ones come. NumPy would spend as long again on copies.
            return linalg.cholesky(matrices[0].T, check_finite=False).T[None]
        return np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        if len(matrices) == 1:
            return np.full_like(matrices, np.nan)
        return np.concatenate([cholesky(half) for half in np.array_split(matrices, 2)])


def _inverted(matrices: Array) -> tuple[Array, Array]:
    """The inverses and log determinants of very many tiny (K, q, q, any) matrices, by sweeping."""
    log_dets = np.zeros_like(matrices[:, 0, 0])
    for j in range(matrices.shape[1]):
        pivot, row = matrices[:, j, j].copy(), matrices[:, j].copy()
        scaled = row / pivot[:, None]
        matrices -= row[:, :, None] * scaled[:, None]
        matrices[:, j] = matrices[:, :, j] = scaled
        matrices[:, j, j] = -1 / pivot
        log_dets += np.log(pivot)
    return -matrices, log_dets
