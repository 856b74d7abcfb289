"""Estimate the digits that rounding took from the posterior mean, and win them back from the rows.

Given the scales, the mean is where the log posterior's gradient vanishes. That gradient is worked
out from the rows in extended precision, and a Newton step with the summary's covariance, which
need only be roughly right, corrects the mean (iterative refinement: Björck, 1996, section 2.9).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from truepost.analytic.extended_precision import gradient_and_squares
from truepost.analytic.solution import Solution
from truepost.arrays import EPSILON, Array
from truepost.spec import SumOverRows
from truepost.wording import counted

# With fewer digits than this, any table is read again, or else the user is warned.
FEWEST_DIGITS = 8
# A small table is read again for any loss at all, since that takes no time.
_SMALL_TABLE, _EVERY_DIGIT = 100_000, 14
_MOST_STEPS = 10


@dataclass(frozen=True, eq=False)
class Refined:
    """One output's mean at the point `theta`, and the residual sum of squares of least squares."""

    theta: Array
    mean: Array
    squares: float


@dataclass(frozen=True, eq=False)
class Typical:
    """A solution's Gaussian at one typical `theta`, in the spectrum's coordinates u.

    It has their `mean`, a `root` of their covariance, and their `prior_sds`.
    """

    solution: Solution
    theta: Array
    sigma: float
    prior_sds: Array
    mean: Array
    root: Array

    @classmethod
    def of(cls, solution: Solution, theta: Array | None = None) -> Self:
        conditional = solution.conditional
        theta, point, mean, root = (
            conditional.typical if theta is None else conditional.at_one(theta)
        )
        return cls(
            solution,
            theta,
            float(point.sigma[0]),
            point.sds[0, solution.spectrum.owners],
            mean,
            root,
        )

    def weights_and_error(self) -> tuple[Array, Array]:
        """The weights' mean, and its first-order change when each column moves by its rounding."""
        solution, spectrum = self.solution, self.solution.spectrum
        own, summary, columns = spectrum.coordinates, solution.summary, spectrum.columns
        table = summary.centred if solution.model.has_flat_intercept else summary.raw
        mean, misfit = own.values(self.mean), spectrum.projections - columns @ self.mean
        norms, residual = (
            np.linalg.norm(table[:, : len(mean)], axis=0),
            np.sqrt(spectrum.residual + misfit @ misfit),
        )

        # root @ root.T is (ΦᵀΦ + σ² prior precision)⁻¹, in the directions that the rows reach.
        root = (own.matrix * (spectrum.singular_values > 0)) @ self.root / self.sigma
        gain = np.linalg.norm(root @ (columns @ self.root / self.sigma).T, axis=1)
        from_fit = gain * (self.response_norm + norms @ np.abs(mean))
        from_residual = np.abs(root @ (root.T * (norms * residual))).sum(axis=1)
        from_basis = np.abs(own.origin) + np.abs(own.matrix) @ np.abs(self.mean)
        return mean, EPSILON * (from_fit + from_residual + from_basis)

    @property
    def response_norm(self) -> float:
        solution = self.solution
        table = (
            solution.summary.centred if solution.model.has_flat_intercept else solution.summary.raw
        )
        return float(np.linalg.norm(table[:, len(self.mean) + solution.output]))

    def newton_step(self, w: Array, gradient: Array) -> Array:
        spectrum, own = self.solution.spectrum, self.solution.spectrum.coordinates
        # Columns that are collinear to within rounding count as exactly collinear.
        from_rows = (gradient @ own.matrix) * (spectrum.singular_values > 0) / self.sigma
        from_prior = own.of(w) / self.prior_sds
        white = from_rows @ (self.root / self.sigma) - from_prior @ (
            self.root / self.prior_sds[:, None]
        )
        return own.matrix @ (self.root @ white)

    def refined(self, w: Array, gradient: Array, squares: float) -> Refined:
        spectrum = self.solution.spectrum
        seen, residual = spectrum.singular_values > 0, spectrum.residual
        lengths = spectrum.singular_values[seen]
        pull = (gradient @ spectrum.coordinates.matrix[:, seen]) / lengths
        if spectrum.others.size:  # The columns are not all orthogonal.
            pull = np.linalg.lstsq((spectrum.columns[:, seen] / lengths).T, pull)[0]
        if spectrum.fits_perfectly:
            # A learned σ needs the residual to stay at the level of rounding.
            residual = residual if self.solution.noise_is_rounding else min(squares, residual)
        elif residual > 0 and pull @ pull < squares / 2:
            # Where the prior adds most of the squares, taking them away would lose digits.
            residual = squares - pull @ pull
        return Refined(self.theta, w, float(residual))


def can_be_refined(solution: Solution) -> bool:
    """Whether the gradient is a sum over the design's rows alone, and the weights mean something.

    Those of a gp term mean nothing one by one, and their prior keeps their sum well behaved.
    """
    model = solution.model
    is_plain = solution.scales.has_summary and not any(each.active for each in model.groupings)
    return is_plain and not model.features.kernels and bool(solution.summary.rows)


def trusted_digits(solution: Solution) -> float:
    """The digits of the worst weight's mean, before refinement. It errs low, by up to three."""
    typical = Typical.of(solution)
    mean, error = typical.weights_and_error()
    norms = np.linalg.norm(solution.summary.raw[:, : len(mean)], axis=0)
    # A weight that is zero but for rounding has no digits to lose.
    zero = (np.abs(mean) <= 10 * error) & (error * norms <= 1e-10 * typical.response_norm)
    with np.errstate(all="ignore"):
        return float(np.log10(np.abs(mean) / error)[~zero & (error > 0)].min(initial=np.inf))


def lost_digits(solution: Solution) -> str | None:
    """A warning for a solution that was not refined, and has too few digits."""
    if solution.spectrum.coordinates.anchor is not None or not can_be_refined(solution):
        return None
    if (digits := trusted_digits(solution)) >= FEWEST_DIGITS:
        return None
    return (
        f"Rounding leaves some weights with only about {counted(int(max(digits, 0)), 'digit')} "
        "that can be trusted. Centre the predictors, use poly() for powers, or fit all the rows at "
        "once."
    )


def refine(solutions: Sequence[Solution], again: SumOverRows) -> tuple[Refined, ...] | None:
    """Refine the means. It gives None if no digits were lost, or too many for steps to converge."""
    summary = solutions[0].summary
    wanted = _EVERY_DIGIT if summary.rows * len(summary.origin) <= _SMALL_TABLE else FEWEST_DIGITS
    if not can_be_refined(solutions[0]) or min(map(trusted_digits, solutions)) >= wanted:
        return None
    each, previous = [*map(Typical.of, solutions)], np.nan
    w, errors = np.stack([own.weights_and_error() for own in each], axis=-1)
    for _ in range(_MOST_STEPS):
        sums = np.array(again(partial(gradient_and_squares, w)), dtype=float)
        gradients, squares = sums[:-1].T, sums[-1]
        steps = np.column_stack([*map(Typical.newton_step, each, w.T, gradients)])
        w = w + steps
        change = np.max(np.abs(steps) / np.maximum(np.abs(w) + errors, np.finfo(float).tiny))
        # The next step would be to this one as this one is to the last.
        if change <= 4 * EPSILON or change**2 <= EPSILON * previous or change > previous / 2:
            if not change < 10.0**-FEWEST_DIGITS:
                return None
            return tuple(map(Typical.refined, each, w.T, gradients, squares))
        previous = change
    return None


def anchored(
    solutions: Sequence[Solution], refined: Sequence[Refined] | None
) -> tuple[Solution, ...]:
    """The solutions, measured from the refined means so that no large terms need to cancel."""
    if refined is None:
        return tuple(solutions)
    shapes = [((len(each.scales.scalars),), each.spectrum.owners.shape) for each in solutions]
    if [(each.theta.shape, each.mean.shape) for each in refined] != shapes:
        raise ValueError("it does not have one refined mean for each response.")
    return tuple(map(_anchored, solutions, refined))


def _anchored(solution: Solution, refined: Refined) -> Solution:
    spectrum, anchor = solution.spectrum, Typical.of(solution, refined.theta).mean
    coordinates = replace(spectrum.coordinates, origin=refined.mean, anchor=anchor)
    return replace(
        solution, spectrum=replace(spectrum, coordinates=coordinates, residual=refined.squares)
    )
