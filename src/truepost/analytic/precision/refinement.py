"""Estimate the digits that rounding took from the posterior mean, and win them back from the rows.

Given the scales, the mean is where the log posterior's gradient vanishes. That gradient is worked
out from the rows in extended precision, and a Newton step with the summary's covariance, which
need only be roughly right, corrects the mean (iterative refinement: Björck, 1996, section 2.9).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from truepost.analytic.constant_noise import ConstantNoise
from truepost.analytic.precision.extended import gradient_and_squares
from truepost.analytic.prior_rows import Narrowed
from truepost.analytic.summary import Summary
from truepost.arrays import EPSILON, Array
from truepost.posterior.gaussians import SharedBasisGaussians
from truepost.spec import SumOverRows

# With fewer digits than this, any table is read again, or else the user is warned.
FEWEST_DIGITS = 8
# A small table is read again for any loss at all, since that takes no time.
_SMALL_TABLE, _EVERY_DIGIT = 100_000, 14
_MOST_STEPS = 10


@dataclass(frozen=True, eq=False)
class Refined:
    """One output's mean at the given σ and τ, and the residual sum of squares of least squares."""

    noise_sd: float
    prior_sd: float
    mean: Array
    squares: float


def trusted_digits(solution: ConstantNoise, summary: Summary) -> float:
    """Of the worst weight's mean, before refinement. It errs low, by up to three digits."""
    # A latent term's weights mean nothing one by one, and the prior keeps their sum well behaved.
    if solution.spec.latent:
        return np.inf
    mean, error = _mean_and_error(solution, summary)
    norms = np.linalg.norm(summary.raw[:, : len(mean)], axis=0)
    # A weight that is zero but for rounding has no digits to lose.
    zero = (np.abs(mean) <= 10 * error) & (error * norms <= 1e-10 * _response_norm(solution))
    with np.errstate(all="ignore"):
        return float(np.log10(np.abs(mean) / error)[~zero & (error > 0)].min(initial=np.inf))


def lost_digits(solution: ConstantNoise, summary: Summary) -> str | None:
    """A warning for a solution that was not refined."""
    digits = trusted_digits(solution, summary)
    if digits >= FEWEST_DIGITS:
        return None
    count = int(max(digits, 0))
    return (
        f"Rounding leaves some weights with only about {count} digit{'s' * (count != 1)} that can "
        "be trusted. Centre the predictors, use poly() for powers, or fit all the rows at once."
    )


def refine(
    solutions: Sequence[ConstantNoise], summary: Summary, again: SumOverRows
) -> tuple[Refined, ...] | None:
    """None if no digits were lost, or if so many were that the steps do not converge."""
    small = summary.rows * len(summary.origin) <= _SMALL_TABLE
    wanted = _EVERY_DIGIT if small else FEWEST_DIGITS
    if not summary.rows or min(trusted_digits(each, summary) for each in solutions) >= wanted:
        return None
    w, errors = np.stack([_mean_and_error(each, summary) for each in solutions], axis=-1)
    previous = np.nan
    for _ in range(_MOST_STEPS):
        sums = np.array(again(partial(gradient_and_squares, w)), dtype=float)
        gradients, squares = sums[:-1].T, sums[-1]
        steps = np.column_stack([*map(_newton_step, solutions, w.T, gradients)])
        w = w + steps
        change = np.max(np.abs(steps) / np.maximum(np.abs(w) + errors, np.finfo(float).tiny))
        # The next step would be to this one as this one is to the last.
        if change <= 4 * EPSILON or change**2 <= EPSILON * previous or change > previous / 2:
            if not change < 10.0**-FEWEST_DIGITS:
                return None
            return tuple(map(_refined, solutions, w.T, gradients, squares))
        previous = change
    return None


def anchored(
    solutions: Sequence[ConstantNoise], refined: Sequence[Refined] | None
) -> tuple[ConstantNoise, ...]:
    """The solutions, measured from the refined means so that no large terms need to cancel."""
    return tuple(solutions) if refined is None else tuple(map(_anchored, solutions, refined))


def _anchored(solution: ConstantNoise, refined: Refined) -> ConstantNoise:
    spectrum = solution.spectrum
    anchor = spectrum.given(np.array([refined.noise_sd]), np.array([refined.prior_sd])).centres[0]
    basis = replace(spectrum.basis, origin=refined.mean, anchor=anchor)
    spectrum = replace(spectrum, basis=basis, residual=refined.squares)
    return replace(solution, spectrum=spectrum)


def _typical(solution: ConstantNoise) -> tuple[float, float, SharedBasisGaussians | Narrowed]:
    scales = solution.starts[:1]
    noise_sd, prior_sd = solution.noise_and_prior_sd(scales)
    return float(noise_sd[0]), float(prior_sd[0]), solution.given(scales)


def _response_norm(solution: ConstantNoise) -> float:
    spectrum = solution.spectrum
    return float(np.sqrt(spectrum.residual + np.square(spectrum.projections).sum()))


def _mean_and_error(solution: ConstantNoise, summary: Summary) -> tuple[Array, Array]:
    """The first-order change in the mean when each column moves by its rounding error."""
    spectrum, (noise_sd, _, gaussian) = solution.spectrum, _typical(solution)
    mean, u, basis = gaussian.means[0], gaussian.centres[0], spectrum.basis
    table = summary.centred if solution.spec.has_flat_intercept else summary.raw
    norms = np.linalg.norm(table[:, : len(mean)], axis=0)
    misfit = spectrum.projections - spectrum.singular_values * u
    residual = np.sqrt(spectrum.residual + misfit @ misfit)

    # root @ root.T is (ΦᵀΦ + σ² prior precision)⁻¹, in the directions that the rows reach.
    root = basis.matrix * (gaussian.sds[0] / noise_sd) * (spectrum.singular_values > 0)
    gain = np.linalg.norm(root * (gaussian.sds[0] / noise_sd * spectrum.singular_values), axis=1)
    from_fit = gain * (_response_norm(solution) + norms @ np.abs(mean))
    from_residual = np.abs(root @ (root.T * (norms * residual))).sum(axis=1)
    from_basis = np.abs(basis.origin) + np.abs(basis.matrix) @ np.abs(u)
    return mean, EPSILON * (from_fit + from_residual + from_basis)


def _newton_step(solution: ConstantNoise, w: Array, gradient: Array) -> Array:
    spectrum, (noise_sd, prior_sd, gaussian) = solution.spectrum, _typical(solution)
    basis, sds = spectrum.basis, gaussian.sds[0]
    # Columns that are collinear to within rounding count as exactly collinear.
    from_rows = (gradient @ basis.matrix) * (spectrum.singular_values > 0) * (sds / noise_sd) ** 2
    from_prior = spectrum.penalised * basis.coordinates(w) * (sds / prior_sd) ** 2
    return basis.matrix @ (from_rows - from_prior)


def _refined(solution: ConstantNoise, w: Array, gradient: Array, squares: float) -> Refined:
    spectrum, (noise_sd, prior_sd, _) = solution.spectrum, _typical(solution)
    seen = spectrum.singular_values > 0
    pull = (gradient @ spectrum.basis.matrix[:, seen]) / spectrum.singular_values[seen]
    residual = spectrum.residual
    if spectrum.fits_perfectly:
        # A learned σ needs the residual to stay at the level of rounding.
        residual = residual if solution.noise_is_rounding else min(squares, residual)
    elif residual > 0 and pull @ pull < squares / 2:
        # Where the prior adds most of the squares, taking them away would lose more than it won.
        residual = squares - pull @ pull
    return Refined(noise_sd, prior_sd, w, float(residual))
