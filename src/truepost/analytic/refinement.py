"""Estimate the digits that rounding took from the posterior mean, and win them back from the rows.

Given the scales, the mean is where the log posterior's gradient vanishes. That gradient is worked
out from the rows in extended precision, and a Newton step with the summary's covariance, which
need only be roughly right, corrects the mean (iterative refinement: Björck, 1996, section 2.9).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Self

import numpy as np

from truepost.analytic.extended_precision import gradient_and_squares
from truepost.arrays import EPSILON, Array
from truepost.spec import SumOverRows
from truepost.wording import counted

if TYPE_CHECKING:
    from truepost.analytic.gaussian import GaussianSolution

# With fewer digits than this, any table is read again, or else the user is warned.
FEWEST_DIGITS = 8
# A small table is read again for any loss at all, since that takes no time.
_SMALL_TABLE, _EVERY_DIGIT = 100_000, 14
_MOST_STEPS = 10
# Rounding draws by this many sds would begin to show in a check.
_COARSEST_RESOLUTION = 0.02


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

    solution: GaussianSolution
    theta: Array
    sigma: float
    prior_sds: Array
    mean: Array
    root: Array

    @classmethod
    def of(cls, solution: GaussianSolution, theta: Array) -> Self:
        own = replace(solution.conditional.given(theta[None]), coordinates=()).held()
        point, root = solution.scales.at(theta[None]), own.root(np.ones(1), np.ones(1))
        sds = point.sds[0, solution.spectrum.owners]
        return cls(solution, theta, float(point.sigma[0]), sds, own.whole().means[0], root)

    def too_narrow(self) -> str | None:
        """Say so if the spacing of floats around the weights is not small beside their sds."""
        if self.solution.noise_is_rounding:
            return (
                "The model fits the data perfectly, so the noise sd stops at the level of rounding "
                "and NUTS cannot run. Give the noise sd if you know it."
            )
        own, sds = self.solution.spectrum.coordinates, np.linalg.norm(self.root, axis=1)
        sizes = np.abs(own.values(self.mean)) + np.linalg.norm(own.matrix * sds, axis=1)
        if not (EPSILON * np.abs(own.dual) @ sizes > _COARSEST_RESOLUTION * sds).any():
            return None
        return (
            "The posterior is as narrow as the rounding of the weights, so NUTS cannot run and "
            "the sds mean little. Centre the columns, or use a larger noise sd."
        )

    def lost_digits(self) -> str | None:
        """Warn of a mean that was not refined, and has too few digits."""
        is_refined = self.solution.spectrum.coordinates.anchor is not None
        if is_refined or not _can_be_refined(self.solution) or self.digits >= FEWEST_DIGITS:
            return None
        digits = counted(int(max(self.digits, 0)), "digit")
        return (
            f"Rounding leaves some weights with only about {digits} that can be trusted. Centre "
            "the predictors, use poly() for powers, or fit all the rows at once."
        )

    @cached_property
    @np.errstate(all="ignore")
    def digits(self) -> float:
        """The digits of the worst weight's mean, before refinement. It errs low, by up to three."""
        mean, error = self.weights_and_error
        norms = np.linalg.norm(self.solution.summary.raw[:, : len(mean)], axis=0)
        # A weight that is zero but for rounding has no digits to lose.
        zero = (np.abs(mean) <= 10 * error) & (error * norms <= 1e-10 * self._norms[1])
        return float(np.log10(np.abs(mean) / error)[~zero & (error > 0)].min(initial=np.inf))

    @cached_property
    def weights_and_error(self) -> tuple[Array, Array]:
        """The weights' mean, and its first-order change when each column moves by its rounding."""
        spectrum, (norms, response_norm) = self.solution.spectrum, self._norms
        own, columns = spectrum.coordinates, spectrum.columns
        mean, misfit = own.values(self.mean), spectrum.projections - columns @ self.mean
        residual = np.sqrt(spectrum.residual + misfit @ misfit)

        # root @ root.T is (ΦᵀΦ + σ² prior precision)⁻¹, in the directions that the rows reach.
        root = (own.matrix * (spectrum.singular_values > 0)) @ self.root / self.sigma
        gain = np.linalg.norm(root @ (columns @ self.root / self.sigma).T, axis=1)
        from_fit = gain * (response_norm + norms @ np.abs(mean))
        from_residual = np.abs(root @ (root.T * (norms * residual))).sum(axis=1)
        from_basis = np.abs(own.origin) + np.abs(own.matrix) @ np.abs(self.mean)
        return mean, EPSILON * (from_fit + from_residual + from_basis)

    def newton_step(self, w: Array, gradient: Array) -> Array:
        spectrum, own = self.solution.spectrum, self.solution.spectrum.coordinates
        # Columns that are collinear to within rounding count as exactly collinear.
        from_rows = (gradient @ own.matrix) * (spectrum.singular_values > 0) / self.sigma
        white = from_rows @ (self.root / self.sigma)
        white -= own.of(w) / self.prior_sds @ (self.root / self.prior_sds[:, None])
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

    @cached_property
    def _norms(self) -> tuple[Array, float]:
        """The lengths of the columns that were factorised, and of the response."""
        solution, summary, size = self.solution, self.solution.summary, len(self.mean)
        table = summary.centred if solution.model.has_flat_intercept else summary.raw
        norms = np.linalg.norm(table, axis=0)
        return norms[:size], norms[size + solution.output]


def refine(solutions: Sequence[GaussianSolution], again: SumOverRows) -> tuple[Refined, ...] | None:
    """Refine the means. It gives None if no digits were lost, or too many for steps to converge."""
    if not _can_be_refined(solutions[0]):
        return None
    summary, each, previous = solutions[0].summary, [own.typical for own in solutions], np.nan
    wanted = _EVERY_DIGIT if summary.rows * len(summary.origin) <= _SMALL_TABLE else FEWEST_DIGITS
    if min(own.digits for own in each) >= wanted:
        return None
    w, errors = np.stack([own.weights_and_error for own in each], axis=-1)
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


def anchored(solution: GaussianSolution, refined: Refined) -> GaussianSolution:
    """The solution, measured from the refined mean so that no large terms need to cancel."""
    spectrum, shapes = solution.spectrum, (refined.theta.shape, refined.mean.shape)
    if shapes != ((len(solution.scales.scalars),), spectrum.owners.shape):
        raise ValueError("its refined mean does not have the size of its model.")
    anchor = Typical.of(solution, refined.theta).mean
    coordinates = replace(spectrum.coordinates, origin=refined.mean, anchor=anchor)
    spectrum = replace(spectrum, coordinates=coordinates, residual=refined.squares)
    return replace(solution, spectrum=spectrum)


def _can_be_refined(solution: GaussianSolution) -> bool:
    """Whether the gradient is a sum over the design's rows alone, and the weights mean something.

    Those of a gp term mean nothing one by one, and their prior keeps their sum well behaved.
    """
    model = solution.model
    is_plain = not (solution.needs_rows or any(each.active for each in model.groupings))
    return is_plain and not model.features.kernels and bool(solution.summary.rows)
