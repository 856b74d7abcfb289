"""A model's `Conditional`: the density of θ with x integrated out, and x's Gaussian given θ."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Self

import numpy as np
from scipy import sparse

from truepost.analytic.elimination import Factorised, dense_work
from truepost.analytic.layout import Layout
from truepost.analytic.products import LevelsFirst, Products, WeightsFirst
from truepost.analytic.refusals import require_digits, require_room
from truepost.analytic.row_by_row import RowByRow
from truepost.analytic.scales import Point, Scales
from truepost.analytic.spectrum import Spectrum
from truepost.analytic.unknowns import group_products
from truepost.arrays import Array, blocks
from truepost.model import Model
from truepost.model.units import Units
from truepost.posterior.gaussians import MOST_HELD, Coordinates, Gaussians, Piece, values_of
from truepost.spec import Rows
from truepost.summaries.level_sums import by_level

if TYPE_CHECKING:
    from truepost.analytic.solution import Solution

# The search for starts tries at most this many sizes of the sds, in about this many nanoseconds.
_MOST_SIZES, _SEARCH_WORK = 321, 1e7
_MOST_STARTS = 5


@dataclass(frozen=True, eq=False)
class ModelConditional:
    """The `Conditional` of one response of a model.

    `given` gives the Gaussians of the weights alone or, if `with_effects`, of the groups' effects
    too. `effects` takes each grouping's unknowns to its effects as the user has them. `constant` is
    the part of the log density that is the same at every θ. `known_starts` spare a search for
    starts.
    """

    scales: Scales
    spectrum: Spectrum
    products: Products
    effects: tuple[Coordinates, ...]
    rows: int
    constant: float
    with_effects: bool = False
    known_starts: Array | None = None

    @classmethod
    def of(cls, solution: Solution) -> Self:
        rows = solution.summary.rows
        constant = solution.log_flat_density + solution.summary.log_weight_sum / 2
        constant -= (rows - solution.spectrum.flat) * np.log(2 * np.pi) / 2
        products, effects = _products(solution), solution.effect_coordinates
        return cls(solution.scales, solution.spectrum, products, effects, rows, constant)

    @property
    def chart(self) -> Scales:
        return self.scales

    @property
    def work(self) -> float:
        length, tail = self.products.layout.length, len(self.products.layout.tail)
        return 200 + self.products.work + (length - tail**2) * (15 + tail / 5) + dense_work(tail)

    @property
    def node_work(self) -> float:
        """Roughly the nanoseconds for all of x at one node, and a few hundred predictions."""
        layout = self.products.layout
        return 2 * self.work + 3 * dense_work(len(layout.tail)) + 20 * self._width + 20_000

    @np.errstate(all="ignore")
    def log_density(self, free: Array) -> Array:
        """Give log p(y, θ) in the chart's coordinates, less `set_aside`, or −inf if undefined."""
        each = [self.log_likelihood(found) for found in self.factorised(self.scales(free))]
        total = (np.concatenate(each) if len(each) > 1 else each[0]) + self.scales.log_prior(free)
        return np.where(np.isfinite(total), total, -np.inf)

    def log_likelihood(self, found: Factorised) -> Array:
        """Give log p(y | θ) at the points that were factorised, less `set_aside`."""
        sigma = found.point.sigma
        misfit = found.log_det + found.noise_log_det + found.squares / np.square(sigma)
        return self.constant - (self.rows - self.spectrum.flat) * np.log(sigma) - misfit / 2

    def draws(self, point: Point, leading: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw x once at each point, and give log p(y, x | θ) there, up to a constant.

        Any `leading` standard normals are used before fresh ones.
        """
        layout, flat, start = self.products.layout, self.spectrum.flat, 0
        draws, densities, own = [], [], (self.spectrum.coordinates, *self.effects)
        for found in self.factorised(point, layout.unknowns):
            white = rng.standard_normal((len(found.point), layout.unknowns))
            white[:, : leading.shape[1]] = leading[start : (start := start + len(white))]
            draws.append(values_of(own, found.draws(white)))
            given = (found.log_det - np.square(white).sum(axis=1)) / 2
            densities.append(self.log_likelihood(found) + given)
        volume = np.log(point.sds[:, self.spectrum.owners[flat:]]).sum(axis=1)
        for root, places in zip(point.roots, layout.places, strict=True):
            volume += places.shape[1] * np.linalg.slogdet(root)[1]
        return np.vstack(draws), np.concatenate(densities) - volume - flat * np.log(point.sigma)

    @property
    def set_aside(self) -> float:
        """A constant in the log likelihood, which can be so large as to drown the rest."""
        return -self.products.set_aside / self.scales.usual.sigma[0] ** 2 / 2

    def factorised(self, point: Point, width: int = 0) -> Iterator[Factorised]:
        """Factorise a few points at a time, so that results of this `width` have room too."""
        width = 4 * (self.products.layout.length + self.products.width + width)
        parts = [*blocks(len(point), width)]
        for part in parts:
            some = point[part] if len(parts) > 1 else point  # NUTS asks very often for a few.
            yield Factorised.of(self.products, some, self.spectrum.owners)

    def given(self, theta: Array) -> Gaussians:
        """Give x's Gaussian at each of (K, S) values of θ. Each is worked out when it is used."""
        layout, point = self.products.layout, self.scales.at(theta)
        own = (self.spectrum.coordinates, *(self.effects if self.with_effects else ()))
        if not (self.with_effects or layout.first):  # The tail holds all that is wanted.
            source = partial(self._pieces, point, 0)
            return Gaussians(len(theta), layout.size, layout.size, source, coordinates=own)
        source, (rows, _, levels) = partial(self._pieces, point, self._width), layout.pattern
        size = layout.unknowns if self.with_effects else layout.size
        found = Gaussians(len(theta), size, len(layout.tail) - 1, source, rows, levels, own)
        if not (self.with_effects and layout.crossed):  # Only a large tail is costly to invert.
            return found
        return replace(found, project_few=_Substitutions(self, point))

    def _pieces(self, point: Point, width: int, positions: np.ndarray) -> Iterator[Piece]:
        each = self.factorised(point[positions], width)
        return map(Factorised.everything if self.with_effects else Factorised.weights, each)

    def starts(self) -> Array:
        return self._starts if self.known_starts is None else self.known_starts

    @cached_property
    @np.errstate(all="ignore")
    def _starts(self) -> Array:
        """Every local maximum along a few paths, which pass close to all the modes.

        There can be several: the same wiggle may be noise, with a large σ, or signal, with a large
        prior sd. Along a path the other sds grow together, and σ is the likeliest for each ratio.
        """
        scales, count = self.scales, int(np.clip(_SEARCH_WORK / self.work, 3, _MOST_SIZES))
        sizes = np.linspace(-1, 1, count) * (1.5 + count / 8) - 1
        if not scales.scalars:
            return np.empty((1, 0))
        if not scales.learns_noise:
            paths = [scales.sized(sizes, sizes)]
        elif len(scales.scalars) == 1:
            paths = [scales.sized(sizes, sizes), self._at_best_noise(self.quiet, sizes[:1])]
        else:  # A prior that is given may conflict with the data, and σ may then grow to allow it.
            noises = {0.0, self.quiet} if count > 3 else {0.0}
            paths = [self._at_best_noise(size, sizes) for size in noises]
        peaks, heights = [], []
        for path in paths:
            around = np.pad(height := self.log_density(path), 1, constant_values=-np.inf)
            is_peak = (height >= around[:-2]) & (height > around[2:])
            peaks.append(path[is_peak])
            heights.append(height[is_peak])
        best = np.vstack(peaks)[np.argsort(-np.concatenate(heights))[:_MOST_STARTS]]
        if not len(best):
            return scales.sized(*np.zeros((2, 1)))
        apart = np.abs(best[:, None] - best).max(axis=2, initial=0) > 0.5
        return np.vstack([best[np.tril(~apart, -1).sum(axis=1) == 0], best[0] + scales.tilts])

    def _at_best_noise(self, noise: float, others: Array) -> Array:
        """From these sizes, scale all the sds together until σ suits the residuals."""
        start = np.full(len(others), noise)
        each = self.factorised(self.scales(self.scales.sized(start, others)))
        squares = np.concatenate([found.squares / found.point.sigma**2 for found in each])
        more = np.nan_to_num(np.log(squares / self.rows) / 2, posinf=0, neginf=0)
        return self.scales.sized(start + more, others + more)

    @property
    def quiet(self) -> float:
        """The log of the noise that least squares leaves, in the unit of σ's prior."""
        return float(np.log(_usual_noise(self.spectrum, self.rows) / self.spectrum.noise_unit))

    @property
    def _width(self) -> int:
        layout = self.products.layout
        return layout.unknowns * (len(layout.tail) + sum(len(s.places) for s in layout.stages))


@dataclass(frozen=True, eq=False)
class _Substitutions:
    """The `project_few` of x's Gaussians at some points, which are factorised only once."""

    conditional: ModelConditional
    point: Point

    def __call__(self, loadings: Array) -> tuple[Array, Array]:
        factorised = self._kept or self.conditional.factorised(self.point, loadings.size)
        means, variances = zip(*(each.project(loadings) for each in factorised), strict=True)
        return np.vstack(means), np.vstack(variances)

    @cached_property
    def _kept(self) -> list[Factorised] | None:
        has_room = len(self.point) * self.conditional.products.layout.length <= MOST_HELD
        return [*self.conditional.factorised(self.point)] if has_room else None


def _products(solution: Solution) -> Products:
    """Choose how the cross-products are formed, by the structure of the prior and of the noise.

    - `RowByRow` is for varying or correlated noise, where no summary stands for the rows.
    - `WeightsFirst` is for any other model whose diagonal weights are eliminated first: one with no
      groups, or with many such weights, which outnumber its largest grouping's effects.
    - `LevelsFirst` is for the rest, where the largest grouping goes first.
    """
    model, units, groups = solution.model, solution.units, solution.groups
    spectrum, scales, size = solution.spectrum, solution.scales, len(model.owners)
    diagonal, sums = spectrum.diagonal if scales.has_summary else None, solution.summary.levels
    layout = Layout.of(size, diagonal, groups, sums, _linked(model, units.rows))
    require_room(model, layout)
    require_digits(model, units, layout)
    guess = np.zeros(size) if layout.first == size else _guess(spectrum, scales, units)
    if not scales.has_summary:
        assert units.rows is not None
        rows = replace(units.rows, response=units.rows.response[:, [solution.output]])
        pairs = zip(groups, rows.groups, strict=True)
        z = [by_level(own, each.columns(own)) for each, own in pairs]
        z = sparse.hstack(z, format="csr") if z else None
        return RowByRow.of(layout, spectrum, guess, model, rows, z)
    own = None
    if sums and layout.unknowns > size:
        change, own = group_products(groups, sums)
        spectrum = replace(spectrum, with_groups=change.T @ spectrum.with_groups)
    if layout.first:
        return WeightsFirst.of(layout, spectrum, guess, own, not scales.learns_noise)
    return LevelsFirst.of(layout, spectrum, guess, own)


def _linked(model: Model, rows: Rows | None) -> list[int]:
    """The groupings in which a series of correlated noise passes from one level to another."""
    if not (model.correlation and rows and rows.series):
        return []
    follows, before = rows.series.before >= 0, rows.series.before
    moves = ((own.codes != own.codes[before])[follows] for own in rows.groups)
    return [f for f, own in enumerate(moves) if own.any()]


@np.errstate(all="ignore")
def _guess(spectrum: Spectrum, scales: Scales, units: Units) -> Array:
    """The weights' mean at a typical θ, were there no groups and constant noise."""
    zeros = np.zeros(len(spectrum.owners))
    sigma = units.known_noise or _usual_noise(spectrum, units.summary.rows)
    layout = Layout.of(len(zeros), spectrum.diagonal)
    alone = WeightsFirst.of(layout, spectrum, zeros, None, True)
    found = Factorised.of(alone, replace(scales.usual, sigma=np.array([sigma])), spectrum.owners)
    return np.nan_to_num(found.draws(zeros[None])[0])


def _usual_noise(spectrum: Spectrum, rows: int) -> float:
    """The sd of the residuals from least squares, or else the unit of σ's prior."""
    free = rows - spectrum.rank
    if not (free and spectrum.residual):
        return spectrum.noise_unit
    return float(np.sqrt(spectrum.residual / free))
