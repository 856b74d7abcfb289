"""A cheap stand-in for the elimination of large groupings, which is too costly to do at every θ.

What that elimination leaves depends only on those groupings' covariances over σ², and smoothly.
Their many levels also confine those to a small region. There a polynomial gives the cross-products
that are left, and σ, the weights' priors and the small groupings are still treated exactly.

Its inputs are the logs of each covariance plus the noise of an average level. In those a balanced
table's log determinant is linear, and an sd of 0 is no special point.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.random import Generator
from scipy import linalg, special

from truepost.analytic.conditional import ModelConditional
from truepost.analytic.elimination import cholesky, dense_work, through_the_chain, with_priors
from truepost.analytic.layout import Layout
from truepost.analytic.polynomial import Polynomial
from truepost.analytic.products import Formed, Products
from truepost.analytic.scales import Point
from truepost.analytic.unknowns import group_products
from truepost.arrays import Array
from truepost.integrate import Effort, IntegrationError, find_peak, integrate
from truepost.integrate.sampled import ImportanceSample

if TYPE_CHECKING:
    from truepost.analytic.gaussian import GaussianSolution

# Up to this many effects of the smallest groupings are left out of the elimination.
_MOST_LEFT = 100
# An integral that would take fewer nanoseconds than this is not worth interpolating.
_CHEAP = 1.5e9
# How far the polynomial is trusted, in sds of the points that it was fitted to, beyond the typical.
_REACH = 3.5
# Out to this many times its reach there is no mass to speak of, and it stays roughly right.
_FAR_BEYOND = 2.0
# A saved fit keeps a polynomial of up to this many coefficients.
_MOST_SAVED = 200_000
# A polynomial is fitted to points this much wider than the posterior, and tested on fresh ones.
_WIDENING, _DEGREES, _MOST_FITTED, _TESTED = 1.6, (3, 4, 5, 6), 2500, 24
# The error that a polynomial may add to a mean, in posterior sds.
_AIMED_ERROR = 0.005


@dataclass(frozen=True, eq=False)
class StandIn:
    """A polynomial for the elimination. A saved fit keeps it, so that loading need not refit it.

    It takes the inputs that are `varying`, was fitted about the `mode`, and adds this `error`.
    """

    polynomial: Polynomial
    varying: list[bool]
    mode: Array
    error: float


@dataclass(frozen=True, eq=False)
class LargeGroupings(Products):
    """The exact elimination of the large groupings, which the polynomial is fitted to.

    Its `layout` is that of the unknowns that are left.
    `information` holds, for each grouping, what an average level's rows say about each effect.
    """

    products: Products
    information: tuple[Array, ...]

    @classmethod
    def of(cls, solution: "GaussianSolution") -> Self | None:
        """Set it up, if an integral would spend most of a long time on that elimination."""
        exact, scales, sums = solution.conditional, solution.scales, solution.summary.levels
        whole = exact.products.layout
        if not (sums and scales.scalars and whole.lead and not whole.first):
            return None
        tails = (whole.crossed[i:] for i in range(len(whole.crossed) + 1))
        left = next(t for t in tails if sum(whole.places[f].size for f in t) <= _MOST_LEFT)
        layout = Layout(whole.size, whole.places, None, (), left)
        points = 4000 if scales.is_separable and len(scales.scalars) <= 2 else 30_000
        if exact.work <= max(_CHEAP / points, 4 * dense_work(len(layout.tail))):
            return None
        diagonal = group_products(solution.groups, sums)[1].diagonal()
        information = tuple(diagonal[each.places].mean(axis=1) for each in solution.groups)
        return cls(layout, exact.products.guess, 0.0, exact.products, information)

    def fitted(self, point: Point, degree: int, mode: Array) -> StandIn:
        """Fit a polynomial to it at these points, which lie around the `mode`."""
        inputs, values = self.inputs(point), np.column_stack(self.at(point)[:2])
        usable, varying = np.isfinite(values).all(axis=1), np.ptp(inputs, axis=0) > 1e-12
        polynomial = Polynomial.fitted(inputs[usable][:, varying], values[usable], degree)
        return StandIn(polynomial, varying.tolist(), mode, error=0.0)

    @property
    def work(self) -> float:
        return self.products.work + dense_work(len(self.products.layout.tail))

    @property
    def width(self) -> int:
        return 0

    def at(self, point: Point) -> Formed:
        """Eliminate them at each point. Points that differ only in the rest share the work."""
        key = np.hstack([point.relative_root(f).reshape(len(point), -1) for f in self._groupings])
        _, first, which = np.unique(key, axis=0, return_index=True, return_inverse=True)
        entries, log_dets = zip(*(self._at_one(point[[k]]) for k in first), strict=True)
        return Formed(np.array(entries)[which.ravel()], np.array(log_dets)[which.ravel()])

    def inputs(self, point: Point) -> Array:
        """Give the polynomial's inputs, from each covariance plus a level's noise.

        They are the logs of its Cholesky factor's diagonal, and then the rows over that diagonal.
        """
        columns = []
        for f in self._groupings:
            root = point.relative_root(f)
            factor = cholesky(root @ root.mT + np.diag(1 / self.information[f]))
            diagonal, below = np.diagonal(factor, 0, 1, 2), np.tril_indices(root.shape[1], -1)
            columns += [np.log(diagonal), (factor / diagonal[..., None])[:, *below]]
        return np.hstack(columns)

    @cached_property
    def _groupings(self) -> list[int]:
        places, left = self.layout.places, self.layout.crossed
        return [f for f in range(len(places)) if places[f].size and f not in left]

    def _at_one(self, point: Point) -> tuple[Array, float]:
        whole, size = self.products.layout, len(self.layout.tail)
        entries, log_det, _ = self.products.at(point)
        tail, _, more = through_the_chain(whole, entries, point)
        with_priors(whole, tail, point, [f for f in whole.crossed if f in self._groupings])
        (factor,), (matrix,) = cholesky(tail[:, :-size, :-size]), tail
        coupling = matrix[:-size, -size:]
        part = linalg.solve_triangular(factor, coupling, lower=True, check_finite=False)
        left = matrix[-size:, -size:] - part.T @ part
        return left.ravel(), np.sum(log_det + more) + 2 * np.log(np.diag(factor)).sum()


@dataclass(frozen=True, eq=False)
class Interpolated(Products):
    """Cross-products from a polynomial, which are NaN beyond its reach while it is `on_trial`.

    Once it is accepted, they are the `exact` ones far beyond its reach.
    """

    exact: LargeGroupings
    stand_in: StandIn
    on_trial: bool

    @property
    def work(self) -> float:
        return len(self.stand_in.polynomial.terms) * (20 + self.layout.length / 10)

    @property
    def width(self) -> int:
        return self.stand_in.polynomial.terms.size

    def at(self, point: Point) -> Formed:
        inputs, shares = self.inputs(point)
        values = self.stand_in.polynomial(inputs)
        entries, log_dets = values[:, :-1].copy(), values[:, -1]
        beyond = ~(shares <= (1 if self.on_trial else _FAR_BEYOND))
        if self.on_trial:
            entries[beyond], log_dets[beyond] = np.eye(len(self.layout.tail)).ravel(), np.nan
        elif beyond.any():
            entries[beyond], log_dets[beyond], _ = self.exact.at(point[beyond])
        return Formed(entries, log_dets)

    def inputs(self, point: Point) -> tuple[Array, Array]:
        """Give the polynomial's inputs, and how far out each point is, as a share of its reach."""
        inputs = self.exact.inputs(point)[:, self.stand_in.varying]
        reach = _REACH + np.sqrt(inputs.shape[1])
        return inputs, self.stand_in.polynomial.distance(inputs) / reach


def stand_in_of(conditional: object) -> StandIn | None:
    """Give the polynomial that a conditional uses, if it uses one that is small enough to save."""
    if not isinstance(own := getattr(conditional, "products", None), Interpolated):
        return None
    return own.stand_in if own.stand_in.polynomial.coefficients.size <= _MOST_SAVED else None


@np.errstate(all="ignore")
def integrate_roughly(
    solution: "GaussianSolution",
) -> tuple[ModelConditional, ImportanceSample, float | None] | None:
    """Integrate with a saved polynomial, or with the first one of rising degree that will do.

    Each is fitted where the last one put the posterior. It gives None if none will do, or if the
    exact elimination is cheap enough.
    """
    if (large := LargeGroupings.of(solution)) is None:
        return None
    exact, scales, rng = solution.conditional, solution.scales, np.random.default_rng(solution.seed)

    def using(stand_in: StandIn, on_trial: bool) -> ModelConditional:
        products = Interpolated(large.layout, large.guess, 0.0, large, stand_in, on_trial)
        return replace(exact, products=products, known_starts=stand_in.mode[None])

    def accepted(stand_in: StandIn, sample: ImportanceSample, log_integral: float | None) -> tuple:
        size = 1 / (1 / sample.effective_size + stand_in.error**2)
        sample = replace(sample, error=sample.error + stand_in.error, effective_size=size)
        return using(stand_in, on_trial=False), sample, log_integral

    if saved := solution.stand_in:
        return accepted(saved, *_integrated(exact, using(saved, on_trial=True), solution.seed))
    inputs = np.count_nonzero(np.ptp(large.inputs(scales(scales.draw(3, rng))), axis=0) > 1e-12)
    sizes = {degree: Polynomial.points_needed(int(inputs), degree) for degree in _DEGREES}
    if not (sizes := {degree: size for degree, size in sizes.items() if size <= _MOST_FITTED}):
        return None
    mode, steps = find_peak(replace(exact, products=large).log_density, exact.starts()[:1])
    pool = around = mode + _WIDENING * rng.standard_normal((4 * _MOST_FITTED, len(mode))) @ steps.T
    chances = np.full(len(pool), 1 / len(pool))
    for degree, size in sizes.items():
        # Half stay around the mode, or the points would draw in from a skewed posterior's tail.
        chosen = around[-(size // 2) :], rng.choice(pool, size - size // 2, False, chances)
        stand_in = large.fitted(scales(np.vstack(chosen)), degree, mode)
        rough = using(stand_in, on_trial=True)
        try:
            sample, log_integral = _integrated(exact, rough, solution.seed)
        except IntegrationError:
            continue
        if (error := _added_error(exact, rough, sample, rng)) <= _AIMED_ERROR:
            return accepted(replace(stand_in, error=error), sample, log_integral)
        # A power of the density below 1 is wider, and has the same support.
        held = sample.point_weights > 0
        pool, log_weights = scales.free(sample.points[held]), np.log(sample.point_weights[held])
        heights = np.maximum(rough.log_density(pool), rough.log_density(mode[None]) - 30)
        chances = special.softmax(log_weights + (_WIDENING**-2 - 1) * heights)
    return None


def _integrated(
    exact: ModelConditional, rough: ModelConditional, seed: int
) -> tuple[ImportanceSample, float | None]:
    """Sample the cheap density, and keep as few nodes as the exact Gaussians' cost calls for."""
    effort = replace(Effort.of(exact), points=Effort.of(rough).points, most_cells=0)
    sample, log_integral = integrate(rough, seed, effort=effort, keep=exact.scales.variances)
    assert isinstance(sample, ImportanceSample)
    return sample, log_integral


def _added_error(
    exact: ModelConditional, rough: ModelConditional, sample: ImportanceSample, rng: Generator
) -> float:
    """What the polynomial adds to the error of a mean, in posterior sds, from fresh draws of θ.

    An error in the log density moves a mean by at most its own root mean square. To that come the
    error of the weights given θ, and the posterior's mass at the edge of the polynomial's reach.
    """
    assert isinstance(rough.products, Interpolated)
    theta = sample.from_uniform(rng.uniform(size=(_TESTED, len(sample.scalars))))
    free, few = exact.scales.free(theta), theta[: _TESTED // 4]
    gaps = exact.log_density(free) - rough.log_density(free)
    shifts = np.mean(np.square(exact.given(few).whiten(rough.given(few).means)).sum(axis=1))
    is_at_edge = rough.products.inputs(exact.scales.at(sample.points))[1] > 0.9
    at_edge = sample.point_weights @ is_at_edge
    return float(np.sqrt(np.mean(gaps**2)) + np.sqrt(shifts) + 5 * at_edge)
