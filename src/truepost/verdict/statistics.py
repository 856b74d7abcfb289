"""One test for everything: does the average of a series match its known expectation?

The exact posterior gives the series' mean, variance and skewness. Only its effective sample size
has to be estimated from the draws. Every array of series is (chain, draw, series).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from scipy import special, stats

from truepost.arrays import Array

# An ESS of n is estimated about as well as a variance is from n / 10 independent values.
_ESS_PER_DEGREE_OF_FREEDOM = 10


class Law(NamedTuple):
    """The moments that each value of a series has, if the draws are right."""

    mean: Array | float
    variance: Array | float
    skewness: Array | float = 0.0


NORMAL = Law(0.0, 1.0)


def mean_square(count: int) -> Law:
    """Give the law of the mean square of so many independent standard normal values."""
    return Law(1.0, 2 / count, np.sqrt(8 / count))


def frequency(probability: float) -> Law:
    """Give the law of a value that is 1 with this probability, and otherwise 0."""
    variance = probability * (1 - probability)
    return Law(probability, variance, (1 - 2 * probability) / np.sqrt(variance))


def compare(
    subjects: Sequence[str] | str,
    statistic: str,
    series: np.ndarray,
    law: Law,
    most_ess: Array | float = np.inf,
) -> pd.DataFrame:
    """Give a row for each series, with the error z of its average, in standard errors."""
    ess = np.minimum(effective_size(np.asarray(series, dtype=float)), most_ess)
    sampled, freedom = series.mean(axis=(0, 1)), _freedom(np.minimum(ess, count_of(series)))
    with np.errstate(all="ignore"):
        z = (sampled - law.mean) / np.sqrt(law.variance / ess)
    shown = {"quantity": subjects, "statistic": statistic, "exact": law.mean, "sampled": sampled}
    return pd.DataFrame(shown | {"z": z, "ess": ess, "skewness": law.skewness, "freedom": freedom})


def with_p_values(tests: pd.DataFrame, nodes_worth: float = np.inf) -> pd.DataFrame:
    """Add two-sided p-values. Tests `on_nodes` allow that those are worth only so many draws."""
    ess, skewness = tests["ess"], tests["skewness"] / np.sqrt(tests["ess"])
    inflation = 1 + tests["on_nodes"] * ess / nodes_worth
    z = tests["z"] / np.sqrt(inflation)
    # Wilson and Hilferty's cube root makes a skewed average nearly Gaussian.
    root = np.cbrt(1 + skewness * z / 2)
    symmetric = 3 * z / (root**2 + root + 1) + skewness / 6
    p = 2 * special.stdtr(tests["freedom"], -np.abs(symmetric))
    return tests.assign(z=z, p=p, power_ess=ess / inflation)


def smallest_errors(level: float, mean_ess: float, variance_ess: float) -> tuple[float, float]:
    """Find the shift, in sds, and the error of an sd that one test sees 95 times in 100."""
    for_mean, for_variance = -special.stdtrit(_freedom([mean_ess, variance_ess]), level / 2)
    # The cube root of a variance estimate is nearly Gaussian, with this sd.
    sd, power = np.sqrt(2 / (9 * variance_ess)), special.ndtri(0.95)
    ratio = (1 + for_variance * sd) / max(1 - power * sd, 1e-3)
    return float((for_mean + power) / np.sqrt(mean_ess)), float(ratio**1.5 - 1)


def effective_size(series: Array) -> Array:
    """Estimate the ESS for the mean of each series."""
    spread = np.ptp(series, axis=(0, 1))
    scaled = (series - series[0, 0]) / np.where(spread > 0, spread, 1)
    return np.atleast_1d(array_stats.ess(scaled, chain_axis=0, draw_axis=1, method="mean"))


def count_of(series: np.ndarray) -> int:
    """Count the draws in all the chains."""
    return series.shape[0] * series.shape[1]


def squares(series: Array) -> Array:
    """Square about the draws' own mean, so that a shift is not reported as a wrong spread too."""
    return np.square(series - series.mean(axis=(0, 1)))


def by_rank(series: Array) -> Array:
    """Turn each series into normal scores under its own distribution."""
    ranks = stats.rankdata(np.concatenate(series), axis=0)
    return special.ndtri(ranks / (len(ranks) + 1)).reshape(series.shape)


def directions(count: int, size: int) -> Array:
    """Give unit vectors that are random, but the same in every check."""
    vectors = np.random.default_rng(0).standard_normal((count, size))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _freedom(ess: Array | list[float]) -> Array:
    return np.maximum(np.divide(ess, _ESS_PER_DEGREE_OF_FREEDOM), 2)
