"""Tests of a count's spread and zeros, and the family to try where a fit's does not suit."""

from dataclasses import replace

import numpy as np
from scipy import special

from truepost.analytic.solution import Solution
from truepost.arrays import Array, spread_out
from truepost.features.links import LOG
from truepost.spec import Rows
from truepost.verdict.adequacy import Adequacy, Finding, residuals

_MOST_ROWS = 2000
# Beside another finding, one of these is mentioned if it is this unlikely.
_NOTABLE = 0.001
# Counts are small if their mean is under this, and some are 0.
_SMALL_COUNT = 10


def count_tests(solution: Solution, rows: Rows, pit: Array, parameters: float) -> list[Finding]:
    """Test for overdispersion and for excess zeros, where a row's mean sets its variance."""
    family, z = solution.model.family, residuals(pit[~np.isnan(pit)])
    if family.has_scale or family.name == "bernoulli" or (free := len(z) - parameters) < 1:
        return []
    square = np.mean(z**2)
    spread = Finding(
        "shape",
        float(special.chdtrc(free, free * square)),
        f"The counts are overdispersed: their squared residuals are {square:.2g} times what a "
        f"{family.name} allows.",
    )
    rows = rows[spread_out(len(rows), _MOST_ROWS)]
    chances, zeros = np.exp(solution.predict(rows).log_density(0)), int(np.sum(rows.y == 0))
    # A binomial count with the same mean has the heavier tail (Hoeffding, 1956).
    excess = Finding(
        "shape",
        float(special.bdtrc(zeros - 1, len(rows), chances.mean())) if zeros else 1.0,
        f"There are too many zeros: {zeros:,} in {len(rows):,} rows, where the model expects "
        f"{chances.sum():,.0f}.",
    )
    return [spread, excess]


def with_advice(judged: Adequacy, solution: Solution, y: Array, tests: list[Finding]) -> Adequacy:
    """Name the family to try, if there is one. `tests` are the fit's `count_tests`."""
    model = solution.model
    said = [each.sentence for each in tests if each.p < _NOTABLE and judged.fits is False]
    said += [model.family.if_overdispersed] * bool(said)
    # No other family takes correlated noise.
    if model.family.is_conjugate and not model.correlation and judged.fits is not None:
        are_counts = LOG.is_possible(y, y).all() and not model.noise.se
        if are_counts and y.min() == 0 and y.max() > 1 and y.mean() < _SMALL_COUNT:
            said = ['The response holds small counts: try family="poisson" or "negativebinomial".']
        elif y.max() > y.min() + 1 or not are_counts:
            is_heavy = any(each.has_outliers for each in judged.findings)
            said = ['If such rows are real, family="t" resists them.'] * is_heavy
        said += ["That takes one response at a time."] * bool(said and model.features.responses[1:])
    said = [sentence for sentence in said if sentence not in judged.message]
    return replace(judged, message=" ".join([judged.message, *said]))
