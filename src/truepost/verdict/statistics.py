"""One test for everything: does the average of a series match its known expectation?

The exact posterior gives the series' mean, variance and skewness. Only its effective sample size
has to be estimated from the draws.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from scipy import special, stats

from truepost.arrays import Array

# An ESS of n is estimated about as well as a variance is from n / 10 independent values.
_ESS_PER_DEGREE_OF_FREEDOM = 10


def effective_size(series: Array) -> Array:
    """Estimate the ESS for the mean of each series in (chain, draw, series)."""
    spread = np.ptp(series, axis=(0, 1))
    scaled = (series - series[0, 0]) / np.where(spread > 0, spread, 1)
    return np.atleast_1d(array_stats.ess(scaled, chain_axis=0, draw_axis=1, method="mean"))


def by_rank(series: Array) -> Array:
    """Turn each series into normal scores under its own distribution."""
    flat = np.concatenate(series)
    return special.ndtri(stats.rankdata(flat, axis=0) / (len(flat) + 1)).reshape(series.shape)


def compare_means(
    subjects: Sequence[str],
    statistic: str,
    series: Array,
    mean: Array | float,
    variance: Array | float,
    skewness: Array | float = 0.0,
    most_ess: Array | float = np.inf,
) -> pd.DataFrame:
    """Give a row for each series in (chain, draw, series), with its error z in standard errors."""
    ess = np.minimum(effective_size(series), most_ess)
    sampled = series.mean(axis=(0, 1))
    with np.errstate(all="ignore"):
        z = (sampled - mean) / np.sqrt(variance / ess)
    count = series.shape[0] * series.shape[1]
    return pd.DataFrame(
        {
            "quantity": list(subjects),
            "statistic": statistic,
            "exact": mean,
            "sampled": sampled,
            "z": z,
            "ess": ess,
            "skewness": skewness,
            "freedom": np.maximum(np.minimum(ess, count) / _ESS_PER_DEGREE_OF_FREEDOM, 2),
        }
    )


def compare_unknown(
    subjects: Sequence[str], statistic: str, series: Array, mean: float
) -> pd.DataFrame:
    """Do as `compare_means` does, where the series' variance and skewness must be estimated too.

    A sample that lacks its rare large values has too small a variance as well. That skews the error
    twice as much as the series is, the other way, and moves it a little (Hall, 1992).
    """
    offsets = series - series.mean(axis=(0, 1))
    variance = np.square(offsets).mean(axis=(0, 1))
    with np.errstate(all="ignore"):
        skewness, kurtosis = ((offsets**n).mean(axis=(0, 1)) / variance ** (n / 2) for n in (3, 4))
    table = compare_means(subjects, statistic, series, mean, variance, -2 * skewness)
    # A heavy tail leaves the variance to a few draws, so it has less freedom (Satterthwaite).
    freedom = np.minimum(table["freedom"], np.maximum(2 * table["ess"] / (kurtosis - 1), 1))
    return table.assign(freedom=freedom)


def with_p_values(tests: pd.DataFrame, reference_size: Array | float = np.inf) -> pd.DataFrame:
    """Add two-sided p-values, allowing for a reference worth only `reference_size` draws."""
    ess, z, skewness = (tests[name].to_numpy(float) for name in ("ess", "z", "skewness"))
    with np.errstate(all="ignore"):
        inflation = 1 + ess / reference_size
        z = z / np.sqrt(inflation)
        symmetric = _unskew(z, skewness / np.sqrt(ess))
    p = 2 * special.stdtr(tests["freedom"].to_numpy(float), -np.abs(symmetric))
    return tests.assign(z=z, p=p, power_ess=ess / inflation)


def smallest_errors(level: float, mean_ess: float, variance_ess: float) -> tuple[float, float]:
    """Find the shift, in sds, and the error of an sd that one test sees 95 times in 100."""

    def critical(ess: float) -> float:
        return -special.stdtrit(max(ess / _ESS_PER_DEGREE_OF_FREEDOM, 2), level / 2)

    power = special.ndtri(0.95)
    shift = (critical(mean_ess) + power) / np.sqrt(mean_ess)
    # The cube root of a variance estimate is nearly Gaussian, with this sd.
    sd = np.sqrt(2 / (9 * variance_ess))
    ratio = (1 + critical(variance_ess) * sd) / max(1 - power * sd, 1e-3)
    return float(shift), float(ratio**1.5 - 1)


def _unskew(z: Array, skewness: Array) -> Array:
    """Wilson and Hilferty's cube root, which makes a gamma variable nearly Gaussian."""
    root = np.cbrt(1 + skewness * z / 2)
    return 3 * z / (root**2 + root + 1) + skewness / 6
