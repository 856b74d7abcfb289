"""Leave-one-out: exact in the weights, and by importance sampling in the noise.

Given γ and τ, a row with residual r and leverage h misses its left-out prediction by r / (1 − h),
with variance σᵢ² / (1 − h). Weighting the draws by the inverse of that density takes the row out of
γ and τ too. The weights are Pareto-smoothed (Vehtari et al., 2024).
"""

import warnings
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
from arviz_stats.base import array_stats
from scipy import special

from truepost.analytic.loo import LeaveOneOut
from truepost.arrays import Array, blocks
from truepost.varying.conditional import Components
from truepost.varying.problem import Problem

# Above this Pareto k, an importance-sampled estimate is not reliable.
LARGEST_K = 0.7
# Closer to 1 than this, a leverage has lost too many digits to divide by 1 − h.
_LEAST_FREEDOM = 1e-10


@dataclass(frozen=True, eq=False)
class SampledLeaveOneOut(LeaveOneOut):
    """`pareto_k` says how far to trust each row's values."""

    pareto_k: Array = field(kw_only=True)


def leave_one_out(problem: Problem, gamma: Array, components: Components) -> SampledLeaveOneOut:
    """`components` holds the weights' posterior given each of the (K, Q) draws in `gamma`."""
    parts = []
    for part in blocks(len(problem.rows), len(gamma)):
        rows = problem.rows[part]
        means, variances = components.project(rows.design)
        noise = np.exp(2 * gamma @ problem.noise_design[part].T) / rows.weights
        freedom = 1 - variances / noise
        known = np.median(freedom, axis=0) > _LEAST_FREEDOM
        freedom = np.maximum(freedom, _LEAST_FREEDOM)
        score = (rows.response[:, 0] - means) / np.sqrt(noise * freedom)
        log_given = -0.5 * (score**2 + np.log(2 * np.pi * noise / freedom))
        parts.append(np.where(known, _reweighted(log_given.T, score.T), np.nan))
    log_densities, pit, k = np.concatenate(parts, axis=1)
    return SampledLeaveOneOut(log_densities, pit, pareto_k=k)


def _reweighted(log_given: Array, score: Array) -> Array:
    """(3, rows) from (rows, K): log densities, PIT values and Pareto k."""
    smoothed, k = -log_given, np.full(len(log_given), np.inf)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")  # What they would say is in k.
        for i, row in enumerate(log_given):
            with suppress(ValueError):  # A chain that stuck can leave a tail of equal weights.
                smoothed[i], k[i] = array_stats.psislw(row.copy())
    log_weights = special.log_softmax(smoothed, axis=-1)
    pit = (np.exp(log_weights) * special.ndtr(score)).sum(axis=-1)
    return np.array([special.logsumexp(log_weights + log_given, axis=-1), pit, k])
