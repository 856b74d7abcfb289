"""Evidence maximisation (Bishop 3.5): point estimates of α and β instead of integrals over them.

At a maximum α = γ / mᵀm and 1/β = ‖y − Φm‖² / (N − γ), where m is the posterior mean and γ counts
the weights that the data determine (3.91, 3.92, 3.95). Both depend only on the ratio α/β, so this
is one equation in one unknown. Solving it in a bracket cannot stall, as iterating it can.
"""

import numpy as np
from scipy import optimize

from truepost.analytic.solution import Solution
from truepost.arrays import Array


def most_likely_precisions(solution: Solution) -> tuple[float, float]:
    """α and β for the prior N(0, α⁻¹I), from the solution where α = 1."""
    spectrum, rows = solution.spectrum, solution.summary.rows
    d, z = spectrum.singular_values, spectrum.projections
    if spectrum.fits_perfectly or not (d * z).any():
        raise ValueError("The evidence has no maximum: the data hold no noise, or no signal.")

    def at(log_ridge: float) -> tuple[float, float]:
        """The α and β that the equations give when α/β is exp(log_ridge)."""
        ridge = np.exp(log_ridge)
        mean, determined = d * z / (d**2 + ridge), np.sum(d**2 / (d**2 + ridge))
        left_over = ridge / (d**2 + ridge)
        freedom = rows - spectrum.rank + left_over[d > 0].sum()
        squares = spectrum.residual + np.sum(np.square(z * left_over))
        return float(determined / (mean @ mean)), float(freedom / squares)

    def mismatch(log_ridge: float) -> float:
        alpha, beta = at(log_ridge)
        return np.log(alpha / beta) - log_ridge

    def log_evidence(log_ridge: Array) -> Array:
        """The log evidence, up to a constant, with β at its best for each ratio."""
        ridge = np.exp(log_ridge)
        inflation = 1 + d**2 / ridge[:, None]
        squares = spectrum.residual + (z**2 / inflation).sum(axis=1)
        return -(rows * np.log(squares) + np.log(inflation).sum(axis=1)) / 2

    grid = np.arange(2 * np.log(d[d > 0].min()) - 70, 2 * np.log(d.max()) + 25, 0.25)
    heights = log_evidence(grid)
    best = int(np.argmax(heights))
    for end, limit in ((-1, "every weight goes to 0"), (0, "the noise goes to 0")):
        if heights[best] - heights[end] < 1e-8:
            raise ValueError(
                f"The evidence has no maximum: it keeps rising as {limit}. "
                "truepost.fit integrates over the scales, and needs none."
            )
    root, _ = optimize.brentq(mismatch, grid[best - 1], grid[best + 1], full_output=True)
    return at(root)
