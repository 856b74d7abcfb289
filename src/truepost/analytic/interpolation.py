"""A cheap stand-in for the elimination of large groupings, which is too costly to do at every θ.

What that elimination leaves depends only on those groupings' covariances over σ², and smoothly.
Their many levels also confine those to a small region. There a polynomial gives the cross-products
that are left, and σ, the weights' priors and the small groupings are still treated exactly.

Its inputs are the logs of each covariance plus the noise of an average level. In those a balanced
table's log determinant is linear, and an sd of 0 is no special point.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg, special

from truepost.analytic.conditional import ModelConditional
from truepost.analytic.elimination import cholesky, dense_work, through_the_chain, with_priors
from truepost.analytic.layout import Layout
from truepost.analytic.polynomial import Polynomial
from truepost.analytic.products import Formed, Products
from truepost.analytic.scales import Point
from truepost.arrays import Array
from truepost.integrate import Effort, IntegrationError, find_peak, integrate
from truepost.integrate.sampled import ImportanceSample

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
    """What a saved fit keeps of a polynomial, so that loading need not fit it again.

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
    def of(cls, products: Products, information: tuple[Array, ...]) -> "LargeGroupings":
        whole = products.layout
        tails = (whole.crossed[i:] for i in range(len(whole.crossed) + 1))
        left = next(t for t in tails if sum(whole.places[f].size for f in t) <= _MOST_LEFT)
        layout = Layout(whole.size, whole.places, None, (), left)
        return cls(layout, products.anchor, 0.0, products, information)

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
        part = linalg.solve_triangular(
            factor, matrix[:-size, -size:], lower=True, check_finite=False
        )
        left = matrix[-size:, -size:] - part.T @ part
        return left.ravel(), np.sum(log_det + more) + 2 * np.log(np.diag(factor)).sum()


@dataclass(frozen=True, eq=False)
class Interpolated(Products):
    """Cross-products from a polynomial, which are NaN beyond its reach while it is on trial.

    Once it is accepted, with an `error`, they are exact far beyond its reach.
    """

    exact: LargeGroupings
    polynomial: Polynomial
    varying: np.ndarray
    error: float | None = None

    @classmethod
    def fitted(cls, exact: LargeGroupings, point: Point, degree: int) -> "Interpolated":
        inputs, values = exact.inputs(point), np.column_stack(exact.at(point)[:2])
        usable, varying = np.isfinite(values).all(axis=1), np.ptp(inputs, axis=0) > 1e-12
        polynomial = Polynomial.fitted(inputs[usable][:, varying], values[usable], degree)
        return cls(exact.layout, exact.anchor, 0.0, exact, polynomial, varying)

    @property
    def work(self) -> float:
        return len(self.polynomial.terms) * (20 + self.layout.length / 10)

    @property
    def width(self) -> int:
        return self.polynomial.terms.size

    def at(self, point: Point) -> Formed:
        inputs = self.exact.inputs(point)[:, self.varying]
        limit = 1 if self.error is None else _FAR_BEYOND
        values, beyond = self.polynomial(inputs), ~(self._share_of_reach(inputs) <= limit)
        entries, log_dets = values[:, :-1].copy(), values[:, -1]
        if self.error is None:
            entries[beyond], log_dets[beyond] = np.eye(len(self.layout.tail)).ravel(), np.nan
        elif beyond.any():
            entries[beyond], log_dets[beyond], _ = self.exact.at(point[beyond])
        return Formed(entries, log_dets)

    def share_of_reach(self, point: Point) -> Array:
        return self._share_of_reach(self.exact.inputs(point)[:, self.varying])

    def _share_of_reach(self, inputs: Array) -> Array:
        return self.polynomial.distance(inputs) / (_REACH + np.sqrt(inputs.shape[1]))


def is_worthwhile(exact: ModelConditional) -> bool:
    """Whether an integral would spend most of a long time in eliminating large groupings."""
    scales, layout = exact.scales, exact.products.layout
    if not (scales.scalars and layout.lead and not layout.first):
        return False
    points = 4000 if scales.is_separable and len(scales.scalars) <= 2 else 30_000
    left = len(LargeGroupings.of(exact.products, ()).layout.tail)
    return exact.work > max(_CHEAP / points, 4 * dense_work(left))


def stand_in_of(conditional: object) -> StandIn | None:
    """Give the polynomial that a conditional uses, if it uses one that is small enough to save."""
    if not (isinstance(conditional, ModelConditional) and conditional.known_starts is not None):
        return None
    own = conditional.products
    if not isinstance(own, Interpolated) or own.polynomial.coefficients.size > _MOST_SAVED:
        return None
    return StandIn(
        own.polynomial, own.varying.tolist(), conditional.known_starts[0], own.error or 0
    )


@np.errstate(all="ignore")
def integrate_roughly(
    exact: ModelConditional, information: tuple[Array, ...], seed: int, saved: StandIn | None
) -> tuple[ModelConditional, ImportanceSample, float | None] | None:
    """Integrate with the `saved` polynomial, or with the first one of rising degree that will do.

    Each is fitted where the last one put the posterior.
    """
    large, scales = LargeGroupings.of(exact.products, information), exact.scales
    if saved:
        products = Interpolated(
            large.layout, large.anchor, 0.0, large, saved.polynomial, np.array(saved.varying)
        )
        return _accepted(*_integrated(exact, products, saved.mode, seed), saved.error)

    rng = np.random.default_rng(seed)
    inputs = np.count_nonzero(np.ptp(large.inputs(scales(scales.draw(3, rng))), axis=0) > 1e-12)
    sizes = {degree: Polynomial.points_needed(int(inputs), degree) for degree in _DEGREES}
    if not (sizes := {degree: size for degree, size in sizes.items() if size <= _MOST_FITTED}):
        return None
    mode, steps = find_peak(replace(exact, products=large).log_density, exact.starts()[:1])
    pool = around = mode + _WIDENING * rng.standard_normal((4 * _MOST_FITTED, len(mode))) @ steps.T
    chances = np.full(len(pool), 1 / len(pool))
    for degree, size in sizes.items():
        # Half stay around the mode, or the points would draw in from a skewed posterior's tail.
        chosen = np.vstack(
            [around[-(size // 2) :], rng.choice(pool, size - size // 2, False, chances)]
        )
        products = Interpolated.fitted(large, scales(chosen), degree)
        try:
            rough, sample, log_integral = _integrated(exact, products, mode, seed)
        except IntegrationError:
            continue
        if (error := _added_error(exact, rough, products, sample, rng)) <= _AIMED_ERROR:
            return _accepted(rough, sample, log_integral, error)
        # A power of the density below 1 is wider, and has the same support.
        held = sample.point_weights > 0
        pool = scales.free(sample.points[held])
        heights = np.maximum(rough.log_density(pool), rough.log_density(mode[None]) - 30)
        chances = special.softmax(
            np.log(sample.point_weights[held]) + (_WIDENING**-2 - 1) * heights
        )
    return None


def _integrated(
    exact: ModelConditional, products: Interpolated, mode: Array, seed: int
) -> tuple[ModelConditional, ImportanceSample, float | None]:
    """Sample the cheap density, and keep as few nodes as the exact Gaussians' cost calls for."""
    rough = replace(exact, products=products, known_starts=mode[None])
    effort = replace(Effort.of(exact), points=Effort.of(rough).points, most_cells=0)
    sample, log_integral = integrate(rough, seed, effort=effort, keep=exact.scales.variances)
    assert isinstance(sample, ImportanceSample)
    return rough, sample, log_integral


def _accepted(
    rough: ModelConditional, sample: ImportanceSample, log_integral: float | None, error: float
) -> tuple[ModelConditional, ImportanceSample, float | None]:
    """Add the polynomial's `error` to the sample's."""
    assert isinstance(rough.products, Interpolated)
    size = 1 / (1 / sample.effective_size + error**2)
    sample = replace(sample, error=sample.error + error, effective_size=size)
    return replace(rough, products=replace(rough.products, error=error)), sample, log_integral


def _added_error(
    exact: ModelConditional,
    rough: ModelConditional,
    products: Interpolated,
    sample: ImportanceSample,
    rng: np.random.Generator,
) -> float:
    """What the polynomial adds to the error of a mean, in posterior sds, from fresh draws of θ.

    An error in the log density moves a mean by at most its own root mean square. To that come the
    error of the weights given θ, and the posterior's mass at the edge of the polynomial's reach.
    """
    theta = sample.from_uniform(rng.uniform(size=(_TESTED, len(sample.scalars))))
    free, few = exact.scales.free(theta), theta[: _TESTED // 4]
    gaps = exact.log_density(free) - rough.log_density(free)
    shifts = np.mean(np.square(exact.given(few).whiten(rough.given(few).means)).sum(axis=1))
    at_edge = sample.point_weights @ (products.share_of_reach(exact.scales.at(sample.points)) > 0.9)
    return float(np.sqrt(np.mean(gaps**2)) + np.sqrt(shifts) + 5 * at_edge)
