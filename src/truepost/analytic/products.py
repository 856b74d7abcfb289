"""The cross-products at each θ, by whichever of three ways the model's structure allows.

Where θ scales all the noise alike, the summary stands for the rows, and the largest block-diagonal
part of the problem leads. Level l of it has q rows [Rₗ | Bₗ], in its own unknowns and in the rest.
If its prior has the root σΛ, eliminating it leaves those rows the covariance I + RΛΛᵀRᵀ, and so

    cross-products = within + Σₗ Bₗᵀ (I + RₗΛΛᵀRₗᵀ)⁻¹ Bₗ

where `within` is what no level's rows hold. All the terms are positive, so however large Λ is,
no digits cancel. Where the noise has no summary, each θ weights the rows themselves: see
`row_by_row`.

The last column is y less the fit at a `guess` near the weights' mean, which keeps the digits of
a small residual.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from truepost.analytic.by_kind import SumByKind, each_level
from truepost.analytic.layout import Layout
from truepost.analytic.scales import Point
from truepost.analytic.spectrum import Spectrum
from truepost.analytic.tiny import for_each_level, inverse_root, times, transposed
from truepost.analytic.unknowns import level_blocks
from truepost.arrays import EPSILON, Array, Matrix, blocks, dense

# An eigenvalue of a level's cross-products that is below this share of their largest is rounding.
_NULL = 1e-13


class Coupling(ABC):
    """A stage's cross-products with the later unknowns, as a linear map and its transpose."""

    @abstractmethod
    def gather(self, values: Array) -> Array:
        """Take all the unknowns' (any, K, columns) values, y's last, to (q, levels, K, columns)."""

    @abstractmethod
    def spread(self, pulls: Array, values: Array) -> None:
        """Add to the `values` what the transpose of that map makes of these `pulls`."""


class Step(NamedTuple):
    """What eliminating a stage leaves: the Gaussian of its unknowns given the later ones, x.

    At each level that is N(−gains·coupling·x, σ² roots·rootsᵀ), where x has −1 for y. The two
    arrays are (q, q, K, levels).
    """

    roots: Array
    gains: Array
    coupling: Coupling


class Formed(NamedTuple):
    """The (K, entries) cross-products, and the log determinants of the lead and of the noise."""

    entries: Array
    log_det: Array | float
    noise_log_det: Array | float = 0.0


@dataclass(frozen=True, eq=False)
class Products(ABC):
    """A way to form the cross-products at any θ, packed as the `layout` has them.

    `set_aside` is a part of the residual sum of squares that they leave out.
    """

    layout: Layout
    guess: Array
    set_aside: float

    @property
    @abstractmethod
    def work(self) -> float:
        """Roughly the nanoseconds for one θ."""

    @property
    @abstractmethod
    def width(self) -> int:
        """Roughly how many numbers one θ takes up on the way, beside the entries."""

    @abstractmethod
    def at(self, point: Point) -> Formed: ...

    def lead_step(self, point: Point) -> Step:
        """Give the Gaussian of the unknowns that were eliminated as the products were formed."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class _Led(Products, Coupling):
    """The products where a stage leads. It is also that stage's `Coupling`."""

    within: Array
    between: SumByKind

    @property
    def work(self) -> float:
        assert self.layout.lead is not None
        q = len(self.layout.lead.places)
        return self.between.work + (15 + 10 * q**3) * len(self.between.counts)

    @property
    def width(self) -> int:
        return self.between.width

    def gather(self, values: Array) -> Array:
        later = values[self.layout.order]
        found = self.between.rows @ later.reshape(len(later), -1)
        return found.reshape(-1, len(self.between.kinds), *later.shape[1:])

    def spread(self, pulls: Array, values: Array) -> None:
        found = self.between.rows.T @ pulls.reshape(self.between.rows.shape[0], -1)
        values[self.layout.order] += found.reshape(-1, *values.shape[1:])


@dataclass(frozen=True, eq=False)
class WeightsFirst(_Led):
    """The diagonal weights lead. Each is a level of one row, whose R is its singular value."""

    spectrum: Spectrum

    @classmethod
    def of(
        cls, layout: Layout, spectrum: Spectrum, guess: Array, own: Matrix, constant: bool
    ) -> Self:
        """Set it up. `own` holds the groups' cross-products. A `constant` residual is set aside."""
        count, d = spectrum.diagonal, spectrum.singular_values[: spectrum.diagonal]
        guess = np.append(np.zeros(count), guess[count:])
        left = spectrum.projections - spectrum.others @ guess[count:]
        rest = np.column_stack([spectrum.others, left])
        # With σ given the residual adds a constant, which can be so large as to drown the rest.
        set_aside = spectrum.residual if constant and not layout.crossed else 0.0
        between, within = rest[:count], rest[count:].T @ rest[count:]
        within[-1, -1] += spectrum.residual - set_aside
        if layout.crossed:
            at = layout.tail[: -rest.shape[1]] - layout.size
            coupling = _coupling_less(spectrum, guess)[at]
            shared = (coupling[:, :count] / np.where(d > 0, d, 1)).T
            edge = coupling[:, count:] - shared.T @ between
            within = np.block([[dense(own[at][:, at]) - shared.T @ shared, edge], [edge.T, within]])
            between = np.hstack([shared, between])
            # If these columns can fit the rows exactly, rounding must not make their sum negative.
            sizes = np.sqrt(np.append(own.diagonal()[at], np.diag(within)[len(at) :]))
            units = np.where(sizes > 0, sizes, 1)
            least = np.linalg.eigvalsh(within / np.outer(units, units))[0]
            within += np.diag(max(-2 * least, 0) * sizes**2)
        by_kind = SumByKind(between, np.arange(count), layout)
        return cls(layout, guess, set_aside, within.ravel(), by_kind, spectrum)

    def at(self, point: Point) -> Formed:
        prior, total = self._root_precisions(point)
        kept, flat = prior / total, self.spectrum.flat
        log_det = np.log(total[:, :flat]).sum(axis=1) - np.log(kept[:, flat:]).sum(axis=1)
        return Formed(self.within + self.between(np.square(kept)[None, None]), 2 * log_det)

    def lead_step(self, point: Point) -> Step:
        roots = 1 / self._root_precisions(point)[1][None, None]
        return Step(roots, self.spectrum.singular_values[: self.layout.first] * roots * roots, self)

    def _root_precisions(self, point: Point) -> tuple[Array, Array]:
        """The roots of the prior's precision and of the posterior's, in units of 1/σ."""
        own = slice(self.layout.first)
        prior = (point.sigma[:, None] / point.sds)[:, self.spectrum.owners[own]]
        return prior, np.hypot(self.spectrum.singular_values[own], prior)


@dataclass(frozen=True, eq=False)
class LevelsFirst(_Led):
    """The largest grouping leads. `factors` holds the (q, q, 1, kinds) R of each kind of level."""

    factors: Array

    @classmethod
    def of(cls, layout: Layout, spectrum: Spectrum, guess: Array, own: Matrix) -> Self:
        assert layout.lead is not None
        rows = np.column_stack([spectrum.columns, spectrum.projections])
        rows[:, -1] -= rows[:, :-1] @ guess
        ordinary, coupling = rows.T @ rows, sparse.csr_array(_coupling_less(spectrum, guess))
        ordinary[-1, -1] += spectrum.residual
        lead, later = layout.lead.places - layout.size, layout.order[: -len(ordinary)] - layout.size

        distinct, kinds = np.unique(level_blocks(own, lead), axis=2, return_inverse=True)
        kinds, unit = kinds.ravel(), np.sqrt(np.einsum("aak->a", distinct))
        sizes, axes = np.linalg.eigh(distinct.T / np.outer(unit, unit))
        lengths = np.sqrt(np.where(sizes > _NULL * sizes[:, -1:], sizes, 0))[..., None]
        inverses = np.divide(axes.mT / unit, lengths, np.zeros_like(axes), where=lengths > 0)
        shared = sparse.hstack([own[lead.ravel()][:, later], coupling[lead.ravel()]], format="csr")
        between = each_level(inverses[kinds].transpose(1, 2, 0)) @ shared
        between = SumByKind(between if len(later) else dense(between), kinds, layout)

        total: Matrix = [[own[later][:, later], coupling[later]], [coupling[later].T, ordinary]]
        total = layout.packed(sparse.block_array(total) if len(later) else ordinary)
        identity = np.eye(len(lead))[..., None, None] * np.ones(len(sizes))
        within = total - between(identity)[0]
        # A column that is the same within each level, as an intercept is, leaves exactly nothing.
        within[np.abs(within) < 4 * EPSILON * (4 + np.sqrt(len(kinds))) * np.abs(total)] = 0
        factors = (lengths * axes.mT * unit).transpose(1, 2, 0)[:, :, None].copy()
        return cls(layout, guess, 0.0, within, between, factors)

    def at(self, point: Point) -> Formed:
        prior, (q, _, _, kinds) = self._prior(point), self.factors.shape
        weights, log_dets = np.empty((q, q, len(point), kinds)), np.empty((len(point), kinds))
        for some in blocks(kinds, 50 * q * q):  # With many kinds, these stay in the cache.
            seen = times(self.factors[..., some], prior)
            root, log_dets[:, some] = inverse_root(times(seen, transposed(seen)))
            weights[..., some] = times(root, transposed(root))
        entries = self.between(weights)
        entries += self.within
        return Formed(entries, log_dets @ self.between.counts)

    def lead_step(self, point: Point) -> Step:
        seen, kinds = times(self.factors, prior := self._prior(point)), self.between.kinds
        own = inverse_root(times(transposed(seen), seen))[0]
        rows = inverse_root(times(seen, transposed(seen)))[0]
        gains = times(times(prior, transposed(seen)), times(rows, transposed(rows)))
        return Step(times(prior, own).take(kinds, 3), gains.take(kinds, 3), self)

    def _prior(self, point: Point) -> Array:
        """Give Λ, the root of a level's prior in units of σ."""
        assert self.layout.lead is not None
        assert self.layout.lead.grouping is not None
        return for_each_level(point.relative_root(self.layout.lead.grouping))


def _coupling_less(spectrum: Spectrum, guess: Array) -> Array:
    """The groups' cross-products with the weights' columns, and with y less the guess's fit."""
    assert spectrum.with_groups is not None
    return np.column_stack(
        [spectrum.with_groups[:, :-1], spectrum.with_groups @ np.append(-guess, 1)]
    )
