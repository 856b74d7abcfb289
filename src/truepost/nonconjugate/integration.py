"""The cheapest integral of a `JointConditional` whose error is shown to be small enough.

A density that is costly comes from many rows, and so is smooth and nearly Gaussian. A polynomial is
then fitted to it at a few hundred points, and sampled in its place. Of very many rows, a few stand
for the rest, and the polynomial is fitted to the difference. Every sample is judged at fresh draws,
by the density itself with twice the quadrature's points. By Cauchy and Schwarz, an error in the log
density moves no mean by more sds than its own sd.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from truepost.analytic.polynomial import Polynomial
from truepost.arrays import Array
from truepost.integrate import Effort, IntegrationError, integrate
from truepost.integrate.effort import FEWEST_POINTS, MOST_POINTS
from truepost.integrate.importance import LARGEST_ERROR
from truepost.integrate.sampled import ImportanceSample
from truepost.nonconjugate.conditional import JointConditional
from truepost.posterior import Conditional
from truepost.posterior.parts import Assembled
from truepost.posterior.scale import LogDensity

# A first sample may take about this many nanoseconds, and a second, should that fail, this many.
_QUICK, _PATIENT = 1e9, 60e9
# A polynomial is tried if its log density is this near, and so many draws judge any error.
_CLOSE, _JUDGING_DRAWS = 0.007, 48
# A polynomial is fitted to at most _MOST_FITTED points, spread _WIDENING times as wide as the peak.
# It is trusted out to _REACH of their sds beyond a typical point's distance from the peak.
_WIDENING, _REACH, _DEGREES, _MOST_FITTED = 1.4, 2.5, (2, 3, 4, 5), 1200
# This many rows stand for very many, and a usual sample has this many points for each value.
_FEW_ROWS, _POINTS_A_VALUE = 4000, 1500


def sampled(
    exact: JointConditional, seed: int, nodes: int
) -> tuple[ImportanceSample, float | None]:
    """Give a sample of about so many `nodes`, and the log of the integral."""
    rng, refusal = np.random.default_rng(seed), IntegrationError("nothing was tried")
    for conditional, points in _attempts(exact, rng):
        try:
            effort = Effort(points=points, nodes=nodes)
            sample, total = integrate(conditional, seed, effort=effort, keep=exact.worth_keeping)
        except IntegrationError as failure:
            refusal = failure
            continue
        assert isinstance(sample, ImportanceSample)
        added = _added_error(exact, conditional, sample, rng)
        error = float(np.hypot(sample.error, added))
        if error <= LARGEST_ERROR:
            return replace(sample, error=error), total
        reason = f"its error stayed at {error:.2g} sd, {added:.2g} of it systematic"
        refusal = IntegrationError(reason)
    raise refusal


def _attempts(
    exact: JointConditional, rng: np.random.Generator
) -> Iterator[tuple[Conditional, int]]:
    """List the densities to try, each with about how many points to spend on it."""
    affordable, size = _QUICK / exact.work, exact.starts().shape[1]
    usual = max(FEWEST_POINTS, _POINTS_A_VALUE * size)
    if affordable < usual / 2 and len(exact.starts()) == 1:
        for each in _surrogates(exact, rng):
            yield Assembled(exact, each, each.peak[None].copy, exact.given), usual
    yield exact, int(np.clip(affordable, usual / (4 if size < 8 else 2), usual))
    # The quadrature was chosen near the peak, and an sd's long tail may need more points.
    patient = exact.finer() if exact.can_afford(exact.finer().count) else exact
    yield patient, int(np.clip(_PATIENT / patient.work, 2 * usual, MOST_POINTS))


@dataclass(frozen=True, eq=False)
class _Surrogate:
    """Any `rough` density, plus a polynomial in the sds from the `peak`. It ends at its reach."""

    rough: LogDensity | None
    polynomial: Polynomial
    peak: Array
    root: Array

    def __call__(self, free: Array) -> Array:
        heights, near = np.full(len(free), -np.inf), self.share_of_reach(free) <= 1
        heights[near] = self.polynomial(self._white(free[near]))[:, 0]
        heights[near] += self.rough(free[near]) if self.rough else 0
        return heights

    def share_of_reach(self, free: Array) -> Array:
        reach = _WIDENING * (np.sqrt(len(self.peak)) + _REACH)
        return np.linalg.norm(self._white(free), axis=1) / reach

    def _white(self, free: Array) -> Array:
        return np.linalg.solve(self.root, (free - self.peak).T).T


def _surrogates(exact: JointConditional, rng: np.random.Generator) -> Iterator[_Surrogate]:
    """Give those of rising degree that come near the density where they were not fitted."""
    peak, root = exact.peak
    few = exact.likelihood.thinned(_FEW_ROWS)
    rough = few and replace(exact, likelihood=few).log_density
    white, gaps = rng.standard_normal((_JUDGING_DRAWS + _MOST_FITTED, len(peak))), np.empty(0)
    white[_JUDGING_DRAWS:] *= _WIDENING
    for degree in _DEGREES:
        if (count := Polynomial.points_needed(len(peak), degree)) > _MOST_FITTED:
            return
        more = peak + white[len(gaps) : _JUDGING_DRAWS + count] @ root.T
        gaps = np.append(gaps, exact.log_density(more) - (rough(more) if rough else 0))
        if not np.isfinite(gaps).all():
            return
        fitted, unseen = np.s_[_JUDGING_DRAWS : len(gaps)], np.s_[:_JUDGING_DRAWS]
        polynomial = Polynomial.fitted(white[fitted], gaps[fitted, None], degree)
        if np.std(polynomial(white[unseen])[:, 0] - gaps[unseen]) <= _CLOSE:
            yield _Surrogate(rough, polynomial, peak, root)


def _added_error(
    exact: JointConditional, used: Conditional, sample: ImportanceSample, rng: np.random.Generator
) -> float:
    """Bound what the density that was `used` adds to the error of a mean, in posterior sds."""
    exact = used if isinstance(used, JointConditional) else exact
    if used is exact and not exact.likelihood.leading:
        return 0.0
    free, lost = exact.free(sample.from_uniform(rng.random((_JUDGING_DRAWS, 1)))), 0.0
    if isinstance(used.log_density, _Surrogate):  # The mass near its edge stands for that beyond.
        at_edge = used.log_density.share_of_reach(exact.free(sample.points)) > 0.9
        lost = 5 * sample.point_weights @ at_edge
    return float(np.std(used.log_density(free) - exact.finer().log_density(free)) + lost)
