"""The `Conditional` of a model with groups, and the choice of `Nodes` for it."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from truepost.analytic.groups.equations import Equations, Reduction
from truepost.analytic.groups.interpolation import Interpolation, LargeGroupings
from truepost.analytic.groups.scales import GroupScales, Points
from truepost.arrays import Array
from truepost.integrate import Effort, IntegrationError, find_peak, integrate
from truepost.integrate.polynomial import Polynomial
from truepost.integrate.sampled import ImportanceSample
from truepost.posterior import Nodes
from truepost.posterior.gaussians import DenseGaussians, InBasis
from truepost.posterior.parts import Assembled

# In the units of `Equations.work`. A θ that takes less is not worth interpolating, and one that
# takes more cannot be importance-sampled in minutes.
_CHEAP, _PROHIBITIVE = 50_000, 20_000_000
# A prediction solves for every effect at every node, so many effects get few nodes.
_MANY_EFFECTS, _NODES, _FEW_NODES, _FEWEST_NODES = 1000, 500, 100, 50
# A polynomial is fitted to points this much wider than the posterior, and tested on fresh ones.
_WIDENING, _DEGREES, _MOST_FITTED, _TESTED = 1.6, (3, 4, 5, 6), 2500, 24
# Of a mean, in posterior sds.
_AIMED_INTERPOLATION_ERROR = 0.005


@dataclass(frozen=True, eq=False)
class GivenScales:
    """The ordinary weights given θ, with the groups' effects integrated out."""

    equations: Equations
    scales: GroupScales
    by: Reduction
    work = node_work = 0.0  # `integrate_scales` sets the effort itself.

    @property
    def chart(self) -> GroupScales:
        return self.scales

    def starts(self) -> Array:
        raise NotImplementedError("`integrate_scales` is given the starts.")

    def log_density(self, free: Array) -> Array:
        return self.of_free(free)

    def points(self, theta: Array) -> Points:
        return self.scales.points(self.scales.free(theta))

    def of_theta(self, theta: Array) -> Array:
        """log p(y, θ)"""
        return self.of_free(self.scales.free(theta), of_values=True)

    @np.errstate(all="ignore")
    def of_free(self, free: Array, *, of_values: bool = False) -> Array:
        """The same in the chart's coordinates, and −inf wherever it is undefined."""
        total = self.equations.log_likelihood(self.scales.points(free), self.by)
        total += self.scales.log_prior(free, of_values=of_values)
        return np.where(np.isfinite(total), total, -np.inf)

    def given(self, theta: Array) -> InBasis:
        equations, points = self.equations, self.points(theta)
        gaussians = DenseGaussians(
            len(theta), len(equations.anchor), lambda some: equations.weights(points[some], self.by)
        )
        return InBasis(equations.spectrum.basis, gaussians)


def integrate_scales(exact: GivenScales, starts: Array) -> tuple[GivenScales, Nodes, float]:
    """The conditional to use, θ's posterior and the log evidence. `starts` are in the chart."""
    equations, scales = exact.equations, exact.scales
    large = LargeGroupings(equations, scales)
    costly = equations.work > max(_CHEAP, 2 * large.work_left)
    small = not costly and equations.size_of(equations.order) <= _MANY_EFFECTS
    on_lattice = small and len(scales.scalars) <= 2
    if not scales.scalars or (on_lattice and not any(each.correlations for each in scales.blocks)):
        # On a lattice, the far tail shows which moments are infinite.
        scalars = [replace(each, tail_index=np.inf) for each in scales.scalars]
        model = Assembled.on_intervals(scalars, exact.of_theta, scales.values(starts))
        nodes, log_evidence = integrate(model)
        assert log_evidence is not None
        return exact, nodes, log_evidence
    count = _NODES if small else _FEW_NODES if equations.work < _PROHIBITIVE else _FEWEST_NODES
    if costly and (found := _interpolated(replace(exact, by=large), large, starts, count)):
        return found
    if equations.work > _PROHIBITIVE:
        raise IntegrationError(
            "the table is too large for so many scales, or so loosely known ones"
        )
    return exact, *_sampled(exact, starts, count)


def _sampled(conditional: GivenScales, starts: Array, count: int) -> tuple[ImportanceSample, float]:
    def variances(free: Array) -> Array:
        """Those of the noise and the centred effects, which no offset changes."""
        at = conditional.scales.points(free)
        ratios = np.hstack([np.ones((len(at), 1)), *(np.square(r).sum(axis=2) for r in at.roots)])
        return at.noise_sd[:, None] ** 2 * ratios

    model = Assembled(conditional.scales, conditional.of_free, lambda: starts, conditional.given)
    effort = Effort(points=300_000, nodes=count)
    sample, log_evidence = integrate(model, effort=effort, keep=variances)
    assert isinstance(sample, ImportanceSample)
    assert log_evidence is not None
    return sample, log_evidence


def _interpolated(
    exact: GivenScales, large: LargeGroupings, starts: Array, count: int
) -> tuple[GivenScales, Nodes, float] | None:
    """By polynomials of rising degree, each fitted where the last one put the posterior."""
    scales, rng = exact.scales, np.random.default_rng(0)
    inputs = large.inputs(scales.points(starts)).shape[1]
    sizes = {degree: Polynomial.points_needed(inputs, degree) for degree in _DEGREES}
    if not (sizes := {degree: size for degree, size in sizes.items() if size <= _MOST_FITTED}):
        return None
    mode, steps = find_peak(exact.of_free, starts[[exact.of_free(starts).argmax()]], scales.steps)
    pool = around = mode + _WIDENING * rng.standard_normal((4 * _MOST_FITTED, len(mode))) @ steps.T
    chances = np.full(len(pool), 1 / len(pool))
    for degree, size in sizes.items():
        # Half stay around the mode, or the points would draw in from a skewed posterior's tail.
        chosen = np.vstack(
            [around[-(size // 2) :], rng.choice(pool, size - size // 2, False, chances)]
        )
        by = Interpolation.fitted(large, scales.points(chosen), degree)
        rough = replace(exact, by=by)
        try:
            sample, log_evidence = _sampled(rough, mode[None], count)
        except IntegrationError:
            continue
        error = _interpolation_error(exact, rough, by, sample, rng)
        if error <= _AIMED_INTERPOLATION_ERROR:
            error, size = sample.error + error, 1 / (1 / sample.effective_size + error**2)
            sample = replace(sample, error=error, effective_size=size)
            return replace(rough, by=by.unconfined()), sample, log_evidence
        # A power of the density below 1 is wider, and has the same support.
        held = sample.point_weights > 0
        pool = scales.free(sample.points[held])
        tilts = (_WIDENING**-2 - 1) * np.maximum(
            rough.of_free(pool), rough.of_free(mode[None]) - 30
        )
        chances = special.softmax(np.log(sample.point_weights[held]) + tilts)
    return None


def _interpolation_error(
    exact: GivenScales,
    rough: GivenScales,
    by: Interpolation,
    sample: ImportanceSample,
    rng: np.random.Generator,
) -> float:
    """What it adds to the error of a mean, in posterior sds, from fresh draws of θ.

    An error in the log density moves a mean by at most its own root mean square. To that come the
    error of the weights given θ, and the posterior's mass at the edge of the polynomial's reach.
    """
    theta = sample.from_uniform(rng.uniform(size=(_TESTED, len(sample.scalars))))
    gaps = exact.of_theta(theta) - rough.of_theta(theta)
    few = theta[: _TESTED // 4]
    shifts = np.mean(np.square(exact.given(few).whiten(rough.given(few).means)).sum(axis=1))
    at_edge = sample.point_weights @ (by.share_of_reach(exact.points(sample.points)) > 0.9)
    return float(np.sqrt(np.mean(gaps**2)) + np.sqrt(shifts) + 5 * at_edge)
