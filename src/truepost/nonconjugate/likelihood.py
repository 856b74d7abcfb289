"""The rows' likelihood, with the effects of one grouping integrated out.

Given everything else, that grouping's levels are independent. Write a level's q effects as b = R·z,
where z is standard normal in the prior. Newton's method finds the mode ẑ, with the curvature
(CCᵀ)⁻¹ there, and Gauss and Hermite's rule (tⱼ, wⱼ) is moved onto it (Liu and Pierce, 1994):

    ∫ p(y | z) N(z) dz  ≈  |C| Σⱼ wⱼ p(y | zⱼ) N(zⱼ) / N(tⱼ)        zⱼ = ẑ + C·tⱼ

With one point this is Laplace's approximation. Arrays of rows are (rows, K), for K values of θ, and
those of levels are (q, 1 or q, levels, K).
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import pairwise, product
from operator import mul
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse, special

from truepost.analytic.scales import Point
from truepost.analytic.tiny import inverse_root, times, transposed
from truepost.arrays import Array, Matrix, kinds_of, spread_out
from truepost.model import Model
from truepost.model.family import Given
from truepost.spec import Rows

# An array of rows has about this many values, so that it stays in the processor's cache.
_TILE, _MOST_POINTS = 16_384, 64
# Newton's method stops at a step of this many sds, which leaves about its square.
_SETTLED, _MOST_STEPS = 0.01, 40
# A level's effects are drawn from a grid with this many candidates a side, by their number, or 5.
_CANDIDATES = {1: 12, 2: 8}


class Leading(NamedTuple):
    """The grouping that is integrated out: its position, and the rows' levels and q columns."""

    grouping: int
    codes: np.ndarray
    design: Array


@dataclass(frozen=True, eq=False)
class Likelihood:
    """The likelihood of x, where η = `base` + `columns` @ x + the `leading` grouping's effects.

    A row stands for `counts` equal ones, and the rows are in the order of their levels, from level
    0. The search for their modes begins at `start`, and no step moves η by more than `stride`.
    """

    model: Model
    rows: Rows
    counts: Array
    base: Array
    columns: Array
    leading: Leading | None
    stride: float
    start: Array
    _tiles: dict[int, list[Self]] = field(default_factory=dict, init=False)

    @classmethod
    def of(
        cls,
        model: Model,
        rows: Rows,
        base: Array,
        columns: Array,
        leading: Leading | None,
        stride: float,
    ) -> Self:
        own = [leading.codes, leading.design] if leading else []
        keys = np.column_stack([base, rows.y, rows.weights, *own])
        kinds, at = kinds_of(np.hstack([keys, model.noise.kinds(rows), columns]))
        counts, start = np.bincount(kinds).astype(float), np.empty((0, 1, 0, 1))
        if leading:
            order = np.argsort(leading.codes[at], kind="stable")
            at, counts = at[order], counts[order]
            leading = Leading(leading.grouping, leading.codes[at], leading.design[at])
            start = np.zeros((leading.design.shape[1], 1, leading.codes[-1] + 1, 1))
        return cls(model, rows[at], counts, base[at], columns[at], leading, stride, start)

    def __call__(self, x: Array, point: Point, count: int) -> Array:
        """Give the log likelihood at K values of x and θ, by `count` points for each effect."""
        total = np.zeros(len(x))
        for some, tiles in self._in_tiles(len(x)):
            at = point[some]
            total[some] = sum(tile._total(x[some], at, count) for tile in tiles)
        return total

    def draws(self, x: Array, point: Point, rng: np.random.Generator) -> Array:
        """Draw the leading grouping's effects once at each x and θ, as (K, q × levels)."""
        each = [
            np.concatenate([tile._draw(x[some], point[some], rng) for tile in tiles], axis=1)
            for some, tiles in self._in_tiles(len(x))
        ]
        return np.concatenate(each, axis=-1).reshape(-1, len(x)).T

    def quadratic(self, x: Array, point: Point) -> tuple[Array, Array, Self]:
        """At one x and θ, give the slope and the curvature in x, with each level at its mode.

        The likelihood that comes with them starts its searches from those modes.
        """
        (eta, given), slopes = self._at(x[None], point), self.model.family.slopes
        start, taken = self.start, self.columns[:0]
        if self.leading:
            start, spread, _ = self._peaks(eta, given, root := self._root(point))
            eta = eta + self._added(root, start)
            # What the levels' effects would take up says nothing of x.
            coupling = self._sums @ (slopes(self.rows.y, eta, given)[1] * self.columns)
            taken = times(
                transposed(times(root, spread)), coupling.reshape(*start.shape[:3], len(x))
            )
        slope, curvature = slopes(self.rows.y, eta, given)
        counted, taken = self.columns.T * self.counts, taken.reshape(-1, len(x))
        information = counted @ (curvature * self.columns) - taken.T @ taken
        return counted @ slope[:, 0], information, replace(self, start=start)

    def thinned(self, count: int) -> Self | None:
        """Let about so many rows stand for them all, if they are independent and far more."""
        if self.leading or len(self.rows) < 3 * count:
            return None
        few = self._tile(spread_out(len(self.rows), count))
        return replace(few, counts=few.counts * self.counts.sum() / few.counts.sum())

    def _total(self, x: Array, point: Point, count: int) -> Array:
        family, (eta, given) = self.model.family, self._at(x, point)
        total = self.counts @ family.log_constant(self.rows.y, given)
        if not self.leading:
            return total + self.counts @ family.log_kernel(self.rows.y, eta, given)
        root = self._root(point)
        modes, spread, log_volume = self._peaks(eta, given, root)
        centre = eta + self._added(root, modes)
        axes = [self._added(root, spread[:, [j]]) for j in range(len(root))]
        terms = np.empty((count ** len(root), *log_volume.shape))
        for j, (t, log_weight) in enumerate(zip(*_rule(count, len(root)), strict=True)):
            moved = sum(map(mul, t.flat, axes), centre)
            terms[j] = self._height(moved, given, modes + times(spread, t)) + log_weight
        top = terms.max(axis=0)
        return total + (np.log(np.exp(terms - top).sum(axis=0)) + top + log_volume).sum(axis=0)

    def _draw(self, x: Array, point: Point, rng: np.random.Generator) -> Array:
        """Choose among candidates on a randomly shifted grid, each by its share of their sum.

        That sum is a quadrature, and so hardly depends on the shift. The choice then has the
        level's own density, to the accuracy of that quadrature.
        """
        (eta, given), root = self._at(x, point), self._root(point)
        modes, spread, _ = self._peaks(eta, given, root)
        count, shift = _CANDIDATES.get(len(root), 5), rng.random(modes.shape)
        chosen, total = modes, np.full(modes.shape[2:], -np.inf)
        for cell in product(range(count), repeat=len(root)):
            uniform = (np.reshape(cell, (-1, 1, 1, 1)) + shift) / count
            z = modes + times(spread, 0.75 * special.logit(uniform))
            share = self._height(eta + self._added(root, z), given, z)
            share -= np.log(uniform * (1 - uniform)).sum(axis=(0, 1))
            total = np.logaddexp(total, share)
            chosen = np.where(rng.random(total.shape) < np.exp(share - total), z, chosen)
        return times(root, chosen)[:, 0]

    def _peaks(self, eta: Array, given: Given, root: Array) -> tuple[Array, Array, Array]:
        """Find each level's mode ẑ, its C, and log |C|."""
        z, back, steps = self.start + np.zeros(eta.shape[1]), transposed(root), 0
        slopes = self.model.family.slopes
        while True:
            slope, curvature = slopes(self.rows.y, eta + self._added(root, z), given)
            information = (self._pairs @ curvature).reshape(len(z), len(z), *z.shape[2:])
            spread, log_det = inverse_root(times(times(back, information), root))
            pull = times(back, (self._sums @ slope).reshape(z.shape)) - z
            step = times(spread, white := times(transposed(spread), pull))
            move = (np.abs(times(root, step)) * self._longest).sum(axis=0)
            z, steps = z + step / np.maximum(move / self.stride, 1), steps + 1
            if steps == _MOST_STEPS or not (np.abs(white) > _SETTLED).any():
                return z, spread, -log_det / 2

    def _height(self, eta: Array, given: Given, z: Array) -> Array:
        """Give each level's log p(y | z) − |z|² / 2, without the family's constant."""
        kernel = self.model.family.log_kernel(self.rows.y, eta, given)
        return self._by_level @ kernel - np.square(z).sum(axis=(0, 1)) / 2

    def _at(self, x: Array, point: Point) -> tuple[Array, Given]:
        square = self.model.noise.at(point.noise, self.rows).T
        given = Given(square, point.shape, self.rows.weights[:, None])
        return self.base[:, None] + self.columns @ x.T, given

    def _root(self, point: Point) -> Array:
        assert self.leading is not None
        return point.roots[self.leading.grouping].transpose(1, 2, 0)[:, :, None]

    def _added(self, root: Array, z: Array) -> Array:
        return self._spreading @ times(root, z).reshape(-1, z.shape[-1])

    def _in_tiles(self, points: int) -> Iterator[tuple[slice, list[Self]]]:
        """Cut the points into runs, and the rows into tiles that hold whole levels."""
        width = _MOST_POINTS if points > 16 else 16 if points > 4 else 4
        if width not in self._tiles:
            cuts = np.arange(0, len(self.rows), _TILE // width)
            if self.leading:
                cuts = np.unique(np.searchsorted(self.leading.codes, self.leading.codes[cuts]))
            self._tiles[width] = [self._tile(slice(*own)) for own in pairwise([*cuts, None])]
        width, tiles = max(width, _TILE // len(self.rows)), self._tiles[width]
        return ((slice(start, start + width), tiles) for start in range(0, points, width))

    def _tile(self, some: slice | np.ndarray) -> Self:
        own = {name: getattr(self, name)[some] for name in ("rows", "counts", "base", "columns")}
        if self.leading:
            grouping, codes, design = self.leading
            first, last = codes[some][[0, -1]]
            own["leading"] = Leading(grouping, codes[some] - first, design[some])
            own["start"] = self.start[:, :, first : last + 1]
        return replace(self, **own)

    def _over_levels(self, columns: Array) -> Matrix:
        """The matrix that adds up each of these columns, times a value of each row, by level."""
        assert self.leading is not None
        (rows, width), levels = columns.shape, self.start.shape[2]
        at = (self.leading.codes[:, None] + levels * np.arange(width)).ravel()
        ends = width * np.arange(rows + 1)
        return sparse.csc_array((columns.ravel(), at, ends), (width * levels, rows))

    @property
    def _design(self) -> Array:
        assert self.leading is not None
        return self.leading.design

    @cached_property
    def _spreading(self) -> Matrix:
        return self._over_levels(self._design).T

    @cached_property
    def _by_level(self) -> Matrix:
        return self._over_levels(self.counts[:, None])

    @cached_property
    def _sums(self) -> Matrix:
        return self._over_levels(self.counts[:, None] * self._design)

    @cached_property
    def _pairs(self) -> Matrix:
        pairs = np.einsum("n,ni,nj->nij", self.counts, self._design, self._design)
        return self._over_levels(pairs.reshape(len(pairs), -1))

    @cached_property
    def _longest(self) -> Array:
        """The largest size of each effect's column, within each level."""
        return abs(self._spreading).max(axis=0).toarray().reshape(self.start.shape)


@cache
def _rule(count: int, size: int) -> tuple[Array, Array]:
    """The points t of the product rule in `size` dimensions, and their log(w) + |t|² / 2."""
    points, weights = special.roots_hermitenorm(count)
    at = np.indices((count,) * size).reshape(size, -1).T
    log_weights = np.log(weights / weights.sum()) + points**2 / 2
    return points[at][..., None, None, None], log_weights[at].sum(axis=1)
