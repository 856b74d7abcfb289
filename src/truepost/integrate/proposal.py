"""Where importance sampling looks: a mixture of Student t's, bent to fit by pilot runs.

It starts as a t around each mode. Refits move the t's, and add one where the posterior is bent.
Around a single mode, a quantile map on each axis takes up the skew that the log of a scale has.
Each axis is also stretched far out, since the log of an sd that may be 0 has a long, faint tail.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, special

from truepost.arrays import Array, lower_root
from truepost.integrate.sampled import moments, quantile_table
from truepost.posterior.parts import drawn_by
from truepost.posterior.scale import LogDensity

_MOST_PILOTS = 16
# A pilot may be worth this many effective points by luck alone, however poor its proposal.
_BY_CHANCE = 30
# Wide points keep the weights bounded, and show a pilot the tails (Hesterberg, 1995).
_WIDE_SHARE = 0.15
# With more values than this, a pilot has too few points to fit one more t.
_MOST_TO_GROW = 20
# Between several centres the map must be straight, so its reach is this many times their spread.
_STRAIGHT = 1e6
# The stretch ends at the sinh of this, where no density that is sampled has any mass left.
_FURTHEST = 25.0
# The normal scores at which a quantile map has its knots.
_KNOTS = np.array([-2.6, -1.9, -1.25, -0.6, 0, 0.6, 1.25, 1.9, 2.6])
# These are the edges of the cells of a slice through a mode, in sds. The middle one holds the mode.
_SLICE = 3 * np.sinh(np.linspace(-2.2, 2.2, 42))


@dataclass(frozen=True, eq=False)
class Warp:
    """The map x = origin + root @ (reach · sinh(g(t) / reach)), from where the t's are to θ.

    On each axis, g is the broken line that takes the `inner` knots to the `outer` ones, and by
    default changes nothing. The sinh is nearly straight within `reach` of the origin.
    """

    origin: Array
    root: Array
    reach: float
    inner: ArrayLike = (-1.0, 1.0)
    outer: ArrayLike = (-1.0, 1.0)

    def refitted(self, points: Array, weights: Array, freedom: float) -> "Warp":
        """Make the map that gives each axis a t's quantiles, as far as the points warrant."""
        origin, root = moments(points, weights)
        unbent = Warp(origin, _along_the_axes(root), self.reach)
        found = quantile_table(unbent.inward(points)[0], weights, _KNOTS)
        trust = kish_size(weights) / (kish_size(weights) + 200)
        return unbent.bent(_KNOTS + trust * (found - _KNOTS), freedom)

    def bent(self, quantiles: Array, freedom: float) -> Self:
        """Make the map in which g takes a t's quantiles to these (S, knots) ones."""
        return replace(self, inner=special.stdtrit(freedom, special.ndtr(_KNOTS)), outer=quantiles)

    def outward(self, t: Array) -> Array:
        bent = np.clip(_joined(t, self.inner, self.outer)[0] / self.reach, -_FURTHEST, _FURTHEST)
        return self.origin + self.reach * np.sinh(bent) @ self.root.T

    def inward(self, x: Array) -> tuple[Array, Array]:
        """Give the t that `outward` takes to each x, and log |dt/dx| there."""
        far = np.linalg.solve(self.root, (x - self.origin).T).T / self.reach
        t, slopes = _joined(self.reach * np.arcsinh(far), self.outer, self.inner)
        return t, np.log(slopes / np.hypot(1, far)).sum(axis=1) - np.linalg.slogdet(self.root)[1]


@dataclass(frozen=True, eq=False)
class Proposal:
    """C Student t's, with (C, S) centres and (C, S, S) lower triangular roots, and then a warp."""

    shares: Array
    centres: Array
    roots: Array
    warp: Warp

    @classmethod
    def around(cls, log_masses: Array, centres: Array, roots: Array) -> Self:
        """Make a t for each of C Gaussians, whose covariances have the (C, S, S) square `roots`."""
        shares = _shares(special.softmax(log_masses))
        origin, root = centres[log_masses.argmax()], _along_the_axes(roots[log_masses.argmax()])
        white = np.linalg.solve(root, (centres - origin).T).T
        # Every stretched axis wastes some points, so with more axes the stretch begins further out.
        reach = 2 * len(origin) ** 0.25 + _STRAIGHT * np.abs(white).max()
        roots = lower_root(np.linalg.solve(root, roots))
        return cls(shares, white, roots, Warp(origin, root, reach))

    @property
    def freedom(self) -> float:
        """The degrees of freedom grow with the size, since a heavy tail then wastes its points.

        Any t outlasts an exponential tail.
        """
        return 4 + self.centres.shape[1] / 2

    @property
    def _kinds(self) -> Array:
        """The share, freedom and scale of each t's own points, and of its few wide ones."""
        return np.array([[1 - _WIDE_SHARE, self.freedom, 1], [_WIDE_SHARE, 4, 1.5]])

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Draw (count, S) points, from a scrambled Sobol sequence."""
        from scipy.stats import qmc

        # Its points are multiples of 2⁻³⁰, and half a step more keeps them off 0.
        uniform = qmc.Sobol(self.centres.shape[1] + 3, rng=rng).random(count) + 2.0**-31
        which = drawn_by(self.shares, uniform[:, -1:])
        freedom, scale = self._kinds[(uniform[:, 0] < _WIDE_SHARE).astype(int), 1:].T
        stretch = scale * np.sqrt(freedom / special.chdtri(freedom, uniform[:, 1]))
        t = stretch[:, None] * special.ndtri(uniform[:, 2:-1])
        for c, root in enumerate(self.roots):
            t[which == c] = self.centres[c] + t[which == c] @ root.T
        return self.warp.outward(t)

    def log_density(self, points: Array) -> Array:
        return np.logaddexp.reduce(self.log_terms(points))

    def nearest(self, points: Array) -> np.ndarray:
        """Say which t each point belongs to."""
        return self.log_terms(points).argmax(axis=0)

    def log_terms(self, points: Array) -> Array:
        """Give the log of each t's part in the density, as a (C, points) array."""
        size, terms, (share, freedom, scale) = points.shape[1], [], self._kinds.T[..., None]
        t, log_jacobian = self.warp.inward(points)
        constant = special.gammaln((freedom + size) / 2) - special.gammaln(freedom / 2)
        constant += np.log(share) - size / 2 * np.log(np.pi * freedom * scale**2)
        # SciPy's multivariate_t would refuse a shape whose sds differ by a factor of 1e5.
        for centre, root in zip(self.centres, self.roots, strict=True):
            squares = np.square(linalg.solve_triangular(root, (t - centre).T, lower=True)).sum(0)
            falls = (freedom + size) / 2 * np.log1p(squares / (freedom * scale**2))
            terms.append(np.logaddexp(*(constant - falls)) - np.log(np.abs(np.diag(root))).sum())
        return np.log(self.shares)[:, None] + terms + log_jacobian

    def sliced(self, log_density: LogDensity) -> Self:
        """Bend each axis of an unbent proposal to fit the density along it, with the others held.

        That is already right for independent values, whose skews would defeat a pilot together.
        """
        size, middles = self.centres.shape[1], (_SLICE[1:] + _SLICE[:-1]) / 2
        points = self.warp.outward(np.kron(np.eye(size), middles[:, None]).astype(float))
        heights = (log_density(points) - self.warp.inward(points)[1]).reshape(size, -1)
        masses = special.softmax(heights + np.log(np.diff(_SLICE)), axis=1)
        below = np.cumsum(np.pad(masses, ((0, 0), (1, 0))), axis=1)
        quantiles = np.array([np.interp(special.ndtr(_KNOTS), each, _SLICE) for each in below])
        return replace(self, warp=self.warp.bent(quantiles, self.freedom))

    def grown(self, worst: Array) -> Self:
        """Add a t at the point where the proposal falls furthest short (Raftery and Bao, 2010)."""
        centres = np.vstack([self.centres, self.warp.inward(worst)[0]])
        roots = np.vstack([self.roots, self.roots[self.nearest(worst)]])
        return replace(self, shares=np.append(0.8 * self.shares, 0.2), centres=centres, roots=roots)

    def refitted(self, points: Array, weights: Array, warped: bool) -> Self:
        """Move each t to the moments of its own points, as far as their number warrants."""
        owned = weights * special.softmax(self.log_terms(points), axis=0)
        warp = self.warp.refitted(points, weights, self.freedom) if warped else self.warp
        t, size = warp.inward(points)[0], points.shape[1]
        centres, roots = self.centres.copy(), self.roots.copy()
        if warped:  # The t's that were fitted under another warp say nothing now.
            centres, roots = 0 * centres, 0 * roots + np.eye(size)
        for c, own in enumerate(owned + np.finfo(float).tiny):
            count = kish_size(own := own / own.sum())
            trust, offsets = count / (count + 4 * size), t - own @ t
            centres[c] += trust * (own @ t - centres[c])
            spread = offsets.T * np.sqrt(trust * own)
            roots[c] = lower_root(np.hstack([np.sqrt(1 - trust) * roots[c], spread]))
        shares = _shares(owned.sum(axis=1))
        return replace(self, shares=shares, centres=centres, roots=roots, warp=warp)


def weighted(
    blend: Sequence[Proposal], log_density: LogDensity, count: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Draw new points, equally many from each proposal, and give them with their log weights."""
    points = np.vstack([each.draw(count // len(blend), rng) for each in blend])
    densities = {each: each.log_density(points) for each in set(blend)}
    total = np.logaddexp.reduce([densities[each] for each in blend])
    return points, log_density(points) - total + np.log(len(blend))


def best_blend(
    candidates: Sequence[Proposal], log_density: LogDensity, count: int, rng: np.random.Generator
) -> list[Proposal]:
    """Choose the four candidates, with repeats, whose mixture wastes the fewest points.

    They are judged on the points of them all, since none can see what it misses.
    """
    points, log_weights = weighted(candidates, log_density, count * len(candidates), rng)
    weights, each = special.softmax(log_weights), [x.log_density(points) for x in candidates]
    squares = np.square(points - weights @ points)
    log_sizes = np.log1p(np.square(squares / (weights @ squares)).mean(axis=1))
    waste = 2 * log_weights + np.logaddexp.reduce(each) + log_sizes

    def variance(chosen: tuple[int, ...]) -> float:
        return np.logaddexp.reduce(waste - np.logaddexp.reduce([each[i] for i in chosen]))

    best = min(combinations_with_replacement(range(len(candidates)), 4), key=variance)
    return [candidates[i] for i in best]


def adapt(
    proposal: Proposal, log_density: LogDensity, count: int, budget: int, rng: np.random.Generator
) -> Proposal:
    """Refit a proposal to pilots of `count` points, and give the refit that wastes the fewest."""
    best, best_share, idle = proposal, 0.0, 0
    modes, size = proposal.centres.shape
    points, weights = np.empty((0, size)), np.empty(0)
    for pilot in range(int(np.clip(budget // count, 2, _MOST_PILOTS))):
        new, log_weights = weighted([proposal], log_density, count, rng)
        own = special.softmax(log_weights)
        share = effective_size(new, own) / count
        idle = 0 if share > 1.1 * best_share else idle + 1
        # A pilot that looks best may only have missed a tail, which later ones have seen.
        if share > best_share / 2 or best_share * count < _BY_CHANCE:
            best, best_share = proposal, max(share, best_share)
        if share > 0.65 or (share > 0.15 and idle >= 3) or not share > 0:
            break
        own = np.minimum(own, count**-0.5)  # (Ionides, 2008)
        own *= kish_size(own / own.sum()) / own.sum()
        # Earlier pilots count by what they are worth, and less, since they saw less of the tails.
        points = np.vstack([points[-3 * count :], new])
        weights = np.append(weights[-3 * count :] / 2, own)
        if pilot > 1 and size <= _MOST_TO_GROW:
            proposal = proposal.grown(new[[log_weights.argmax()]])
        warped = modes == 1 and weights.sum() > 10 * size
        proposal = proposal.refitted(points, weights / weights.sum(), warped)
    return best


@np.errstate(invalid="ignore", divide="ignore")
def effective_size(points: Array, weights: Array) -> float:
    """Count the independent draws that would be as good, for the worst mean or variance."""
    offsets = points - weights @ points
    squares = np.square(np.hstack([offsets, offsets**2 - weights @ offsets**2]))
    return min(kish_size(weights), float(((weights @ squares) / (weights**2 @ squares)).min()))


def _along_the_axes(root: Array) -> Array:
    """Give the square root of the same covariance that mixes the values least."""
    sds = np.linalg.norm(root, axis=1, keepdims=True)
    vectors, values, _ = np.linalg.svd(root / sds)
    return sds * (vectors * values) @ vectors.T


def kish_size(weights: Array) -> float:
    """Count the equal weights that would be as good as these, which sum to 1."""
    return float(1 / (weights @ weights))


def _shares(masses: Array) -> Array:
    """Share out the points. A light mode gets extra, since its mass is only a guess."""
    return 0.8 * masses / masses.sum() + 0.2 / len(masses)


def _joined(values: Array, knots: ArrayLike, images: ArrayLike) -> tuple[Array, Array]:
    """Map each column by the broken line from its knots to their images, and give the slopes."""
    axis = np.arange(values.shape[1])
    knots, images = (np.ones((len(axis), 1)) * np.asarray(each, float) for each in (knots, images))
    piece = np.column_stack([*map(np.searchsorted, knots[:, 1:-1], values.T)])
    slopes = (np.diff(images) / np.diff(knots))[axis, piece]
    return images[axis, piece] + slopes * (values - knots[axis, piece]), slopes
