"""The default 90% intervals, on data simulated as in benchmarks/interval_coverage.py.

Most of the noise in a coverage is the luck of the data set. Student's interval shares that luck,
and is known to cover 90% on average, so the two are compared on the same data sets.
"""

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, special, stats

import truepost

NEW_ROWS = 20


def students_interval(x, y):
    """Its centre and half-width for the rows of x after y's.

    It is that of least squares or, with too few rows for that, is told the slopes' variance over
    the noise's. Either way, the contrasts that lose the flat weights lack only their scale.
    """
    rows, ones = len(y), np.ones((len(x), 1))
    flat = np.hstack([ones, x]) if x.shape[1] < rows - 1 else ones
    old, hat = linalg.null_space(flat[:rows].T).T, flat[rows:] @ np.linalg.pinv(flat[:rows])
    free = len(old)
    contrasts = np.block([[old, np.zeros((free, NEW_ROWS))], [-hat, np.eye(NEW_ROWS)]])
    covariance = contrasts @ (np.eye(len(x)) + x @ x.T / x.shape[1]) @ contrasts.T
    seen, across = covariance[:free, :free], covariance[:free, free:]
    gain, scale = np.linalg.solve(seen, across), old @ y @ np.linalg.solve(seen, old @ y) / free
    variance = scale * (np.diag(covariance)[free:] - (gain * across).sum(axis=0))
    return hat @ y + old @ y @ gain, stats.t(free).ppf(0.95) * np.sqrt(variance)


def coverages(rows, predictors, stretch, rng):
    """In percent, on one data set, less Student's luck: the default's, then three wrong ones'."""
    x = rng.normal(size=(rows + NEW_ROWS, predictors))
    truth = 5 + x @ rng.normal(0, predictors**-0.5, predictors)
    y, table = rng.normal(truth[:rows]), pd.DataFrame(x).add_prefix("x")
    at = truepost.fit("y ~ .", table[:rows].assign(y=y)).predict(table[rows:])
    lower, upper = at.interval(0.9)

    def held(centre, half):
        error = centre - truth[rows:]
        return 100 * np.mean(special.ndtr(error + half) - special.ndtr(error - half))

    factors = (1, 1 - stretch, 1 + stretch)
    found = [held((lower + upper) / 2, factor * (upper - lower) / 2) for factor in factors]
    plug_in = held(at.mean, special.ndtri(0.95) * np.sqrt(at.aleatoric_variance))
    return np.array([*found, plug_in]) - held(*students_interval(x, y)) + 90


@pytest.mark.parametrize(
    ("rows", "predictors", "data_sets", "least", "most", "stretch"),
    [
        (100, 3, 50, 89.9, 90.1, 0.03),
        (12, 1, 80, 89.5, 90.5, 0.1),
        (6, 1, 100, 88, 90, 0.3),
        (20, 100, 30, 91, 92, 0.2),
    ],
)
def test_default_intervals_cover_about_90_percent_unlike_narrower_wider_and_plug_in_ones(
    rows, predictors, data_sets, least, most, stretch
):
    rng = np.random.default_rng(0)
    each = np.array([coverages(rows, predictors, stretch, rng) for _ in range(data_sets)])
    mean, error = each.mean(axis=0), stats.t(data_sets - 1).isf(5e-6) * stats.sem(each)
    accepted = (least - error < mean) & (mean < most + error)
    assert accepted.tolist() == [True, False, False, False], (mean, error)
