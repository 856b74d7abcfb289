"""The sets of tests: on raw moments, on normal scores one at a time, and on scores jointly.

A normal score is Φ⁻¹(F(x)) for the exact CDF F. Right draws have standard normal scores however
heavy their tails, so scores can always be tested. Every array is (chain, draw, quantity).
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pandas as pd
from scipy import special

from truepost.arrays import Array, blocks
from truepost.posterior.mixture import Mixture
from truepost.verdict.statistics import compare_means

TAIL = 0.01
MOST_CROSSED = 50
_PROJECTIONS = 200
# Past this excess kurtosis, an average is too far from Gaussian to be judged in standard errors.
_MOST_KURTOSIS = 0.1
# A rare event that never happened looks uncorrelated, so its ESS is held near its score's own.
_TAIL_ESS_RATIO = 1.5


def raw_moments(
    subjects: Sequence[str], values: Array, mean: Array, sd: Array, moment: Callable[[int], Array]
) -> pd.DataFrame:
    """Test the means and sds in the user's units. `moment(n)` is E[((x − mean) / sd)ⁿ]."""
    with np.errstate(all="ignore"):
        m3, m4, m6, m8 = moment(3), moment(4), moment(6), moment(8)
        skewness = (m6 - 3 * m4 + 2) / (m4 - 1) ** 1.5
        kurtosis = (m8 - 4 * m6 + 6 * m4 - 3) / (m4 - 1) ** 2
    finite = np.isfinite(sd)
    standard = (values - np.where(finite, mean, 0)) / np.where(finite, sd, 1)
    means = compare_means(subjects, "mean", standard, 0.0, 1.0, m3)
    sds = compare_means(subjects, "sd", _squares(standard), 1.0, m4 - 1, skewness)
    for table, heaviness in ((means, m4), (sds, kurtosis)):
        judged = finite & (heaviness - 3 < _MOST_KURTOSIS * table["ess"])
        table.loc[~judged, "z"] = np.nan
    return pd.concat(
        [
            means.assign(exact=mean, sampled=values.mean(axis=(0, 1))),
            sds.assign(exact=sd, sampled=values.std(axis=(0, 1))),
        ]
    )


def moments_of(mixture: Mixture) -> Callable[[int], Array]:
    """Make the `moment` function of a mixture, for `raw_moments`."""
    unit = np.sqrt(mixture.central_moment(2))
    return Mixture(
        mixture.weights, mixture.means / unit, mixture.variances / unit**2
    ).central_moment


def marginal_scores(subjects: Sequence[str], scores: Array) -> pd.DataFrame:
    """Test each score's centre, spread and tails. The table has one statistic after another."""
    centre = compare_means(subjects, "centre", scores, 0.0, 1.0)
    spread = compare_means(subjects, "spread", _squares(scores), 1.0, 2.0, np.sqrt(8))
    most_ess = _TAIL_ESS_RATIO * np.minimum(centre["ess"], spread["ess"])
    events = {
        "lower tail": scores < special.ndtri(TAIL),
        "upper tail": scores > -special.ndtri(TAIL),
        "tails": np.abs(scores) > -special.ndtri(TAIL / 2),
    }
    tails = [frequency(subjects, name, event, TAIL, most_ess) for name, event in events.items()]
    return pd.concat([centre, spread, *tails])


def joint_scores(subjects: Sequence[str], scores: Array) -> pd.DataFrame:
    """Test the cross-products and the squared norm of scores that should be independent."""
    size = len(subjects)
    norm = np.square(scores).mean(axis=-1, keepdims=True)
    tables = [compare_means(["all"], "squared norm", norm, 1.0, 2 / size, np.sqrt(8 / size))]
    if size > MOST_CROSSED + 2:  # The weights and their two scales.
        projected = scores @ directions(_PROJECTIONS, size).T
        names = [f"projection {i + 1}" for i in range(_PROJECTIONS)]
        tables.append(compare_means(names, "spread", _squares(projected), 1.0, 2.0, np.sqrt(8)))
    elif size > 1:
        for names, products in cross_products(subjects, scores, scores, np.triu_indices(size, 1)):
            tables.append(compare_means(names, "cross-product", products, 0.0, 1.0))
    return pd.concat(tables)


def cross_products(
    subjects: Sequence[str], left: Array, right: Array, pairs: tuple[np.ndarray, ...]
) -> Iterator[tuple[list[str], Array]]:
    """Give the names and the products of these `pairs` of series, a few at a time."""
    for part in blocks(len(pairs[0]), left[..., 0].size):
        first, second = pairs[0][part], pairs[1][part]
        names = [f"{subjects[i]} × {subjects[j]}" for i, j in zip(first, second, strict=True)]
        yield names, left[..., first] * right[..., second]


def frequency(
    subjects: Sequence[str],
    statistic: str,
    event: np.ndarray,
    probability: float,
    most_ess: Array | float = np.inf,
) -> pd.DataFrame:
    """Test whether each event happens with this probability."""
    variance = probability * (1 - probability)
    skewness = (1 - 2 * probability) / np.sqrt(variance)
    series = event.astype(float)
    return compare_means(subjects, statistic, series, probability, variance, skewness, most_ess)


def directions(count: int, size: int) -> Array:
    """Give unit vectors that are random, but the same in every check."""
    vectors = np.random.default_rng(0).standard_normal((count, size))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _squares(values: Array) -> Array:
    """Square about the draws' own mean, so that a shift is not reported as a wrong spread too."""
    return np.square(values - values.mean(axis=(0, 1)))
