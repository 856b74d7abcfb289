"""One test for everything: does the average of a series match its known expectation?

The exact posterior gives the series' mean, variance and skewness. Only its effective sample size
has to be estimated from the draws. Every array is (chain, draw, quantity).

The series are a quantity's powers, or functions of its normal score Φ⁻¹(F(x)) for the exact CDF F.
Right draws have standard normal scores however heavy their tails, so scores can always be tested.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from scipy import special, stats

from truepost.arrays import Array
from truepost.posterior import Posterior

TOGETHER = "All parameters together"
# The orders of the moments that `moment_tests` needs.
ORDERS = (3, 4, 6, 8)
_TAIL = 0.01
# Up to this many scores, every pair is tested. Beyond it, random directions stand in.
_MOST_CROSSED, _PROJECTIONS = 52, 200
# Past this excess kurtosis, an average is too far from Gaussian to be judged in standard errors.
_MOST_KURTOSIS = 0.1
# A rare event that never happened looks uncorrelated, so its ESS is held near its score's own.
_TAIL_ESS_RATIO = 1.5
# An ESS of n is estimated about as well as a variance is from n / 10 independent values.
_ESS_PER_DEGREE_OF_FREEDOM = 10


class RightMoments(NamedTuple):
    """The moments that each value of a series has, if the draws are right."""

    mean: Array | float
    variance: Array | float
    skewness: Array | float = 0.0


NORMAL = RightMoments(0.0, 1.0)


def mean_square(count: int) -> RightMoments:
    """Give the law of the mean square of so many independent standard normal values."""
    return RightMoments(1.0, 2 / count, np.sqrt(8 / count))


def frequency(probability: float) -> RightMoments:
    """Give the law of a value that is 1 with this probability, and otherwise 0."""
    variance = probability * (1 - probability)
    return RightMoments(probability, variance, (1 - 2 * probability) / np.sqrt(variance))


def compare(
    subjects: Sequence[str] | str,
    statistic: str,
    series: np.ndarray,
    law: RightMoments,
    most_ess: Array | float = np.inf,
) -> pd.DataFrame:
    """Give a row for each series, with the error z of its average, in standard errors."""
    ess = np.minimum(effective_size(np.asarray(series, dtype=float)), most_ess)
    sampled, freedom = series.mean(axis=(0, 1)), _freedom(np.minimum(ess, count_of(series)))
    with np.errstate(all="ignore"):
        z = (sampled - law.mean) / np.sqrt(law.variance / ess)
    shown = {"quantity": subjects, "statistic": statistic, "exact": law.mean, "sampled": sampled}
    return pd.DataFrame(shown | {"z": z, "ess": ess, "skewness": law.skewness, "freedom": freedom})


@dataclass(eq=False)
class Evidence:
    """The tests of one output's draws, whose labels take the `prefix`, as they are gathered.

    `values` has each quantity's (chain, draw) values, and `roles` says whether it is a parameter,
    a scale or a prediction. The scores in `whitened` should all be independent, also of those of
    other outputs. `unvisited` is the largest share of the mass in a mode with no draw.
    """

    posterior: Posterior | None = None
    prefix: str = ""
    tables: list[pd.DataFrame] = field(default_factory=list)
    values: dict[str, Array] = field(default_factory=dict)
    roles: dict[str, str] = field(default_factory=dict)
    whitened: list[Array] = field(default_factory=list)
    unvisited: float = 0.0

    def add(self, family: str, table: pd.DataFrame, on_nodes: bool = True) -> None:
        """Add tests, which are `on_nodes` if they share any error of the posterior's nodes.

        Their `family` is "raw" if they are in the user's units, "marginal" if they are of one
        quantity's scores, "joint" if they are of dependence, and else "other".
        """
        quantity, role = self.prefix + table["quantity"], table["quantity"].map(self.roles)
        table = table.assign(quantity=quantity, role=role, family=family, on_nodes=on_nodes)
        self.tables.append(table)

    def add_scores(
        self, roles: dict[str, str], values: Array, scores: Array, on_nodes: bool = True
    ) -> None:
        """Add some quantities, and test their scores, which are NaN where no CDF is known.

        Such a quantity has no test, but its ranks still show how well the chains mixed.
        """
        self.roles |= roles
        self.values |= zip(roles, np.moveaxis(values, -1, 0), strict=True)
        unknown = np.isnan(scores).all(axis=(0, 1))
        scores[..., unknown] = by_rank(values[..., unknown])
        table = score_tests(list(roles), scores)
        table.loc[np.resize(unknown, len(table)), "z"] = np.nan
        self.add("marginal", table, on_nodes)


def all_tests(parts: Sequence[Evidence]) -> pd.DataFrame:
    """Join the outputs' tests, and add those of all their whitened scores together."""
    together = Evidence()
    if whitened := [scores for part in parts for scores in part.whitened if scores.size]:
        together.add("joint", pd.concat(_independence_tests(np.dstack(whitened))), on_nodes=False)
    tables = [table for part in (*parts, together) for table in part.tables]
    return pd.concat(tables, ignore_index=True)


@np.errstate(all="ignore")
def moment_tests(
    subjects: Sequence[str], values: Array, mean: Array, sd: Array, moments: Sequence[Array]
) -> pd.DataFrame:
    """Test the means and then the sds. `moments` are E[((x − mean) / sd)ⁿ], for n in `ORDERS`."""
    (m3, m4, m6, m8), finite = moments, np.isfinite(sd)
    standard = (values - np.where(finite, mean, 0)) / np.where(finite, sd, 1)
    means = compare(subjects, "mean", standard, RightMoments(0.0, 1.0, m3))
    of_squares = RightMoments(1.0, m4 - 1, (m6 - 3 * m4 + 2) / (m4 - 1) ** 1.5)
    sds = compare(subjects, "sd", squares(standard), of_squares)
    for table, kurtosis in ((means, m4), (sds, (m8 - 4 * m6 + 6 * m4 - 3) / (m4 - 1) ** 2)):
        table["z"] = table["z"].where(finite & (kurtosis - 3 < _MOST_KURTOSIS * table["ess"]))
    means = means.assign(exact=mean, sampled=values.mean(axis=(0, 1)))
    sds = sds.assign(exact=sd, sampled=values.std(axis=(0, 1)))
    return pd.concat([means, sds], ignore_index=True)


def score_tests(subjects: Sequence[str] | str, scores: Array) -> pd.DataFrame:
    """Test each score's mean, variance and tails. The table has one statistic after another."""
    means = compare(subjects, "mean", scores, NORMAL)
    variances = compare(subjects, "variance", squares(scores), mean_square(1))
    most_ess = _TAIL_ESS_RATIO * np.minimum(means["ess"], variances["ess"])
    events = {
        "share in the lower tail": scores < special.ndtri(_TAIL),
        "share in the upper tail": scores > -special.ndtri(_TAIL),
        "share in the tails": np.abs(scores) > -special.ndtri(_TAIL / 2),
    }
    tails = [compare(subjects, *each, frequency(_TAIL), most_ess) for each in events.items()]
    return pd.concat([means, variances, *tails], ignore_index=True)


def norm_test(scores: Array, most_ess: float = np.inf) -> pd.DataFrame:
    """Test the squared norm of scores that should be independent."""
    norms = np.square(scores).mean(axis=-1, keepdims=True)
    return compare(TOGETHER, "squared norm", norms, mean_square(scores.shape[-1]), most_ess)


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


def _independence_tests(scores: Array) -> Iterator[pd.DataFrame]:
    """Test that the scores are standard normal and independent."""
    size = scores.shape[-1]
    yield score_tests(TOGETHER, scores)
    yield norm_test(scores)
    if size > _MOST_CROSSED:
        projected = scores @ directions(_PROJECTIONS, size).T
        yield compare(TOGETHER, "variance", squares(projected), mean_square(1))
    else:
        for i in range(1, size):
            yield compare(TOGETHER, "cross-product", scores[..., :i] * scores[..., [i]], NORMAL)


def _freedom(ess: Array | list[float]) -> Array:
    return np.maximum(np.divide(ess, _ESS_PER_DEGREE_OF_FREEDOM), 2)
