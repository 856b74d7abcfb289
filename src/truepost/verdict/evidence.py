"""The sets of tests: on moments, on normal scores one at a time, and on scores jointly.

A normal score is Φ⁻¹(F(x)) for the exact CDF F. Right draws have standard normal scores however
heavy their tails, so scores can always be tested. Every array is (chain, draw, quantity).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import special

from truepost.arrays import Array
from truepost.posterior import Posterior
from truepost.verdict import statistics
from truepost.verdict.statistics import NORMAL, Law, compare, frequency, mean_square, squares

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
        scores[..., unknown] = statistics.by_rank(values[..., unknown])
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
    means = compare(subjects, "mean", standard, Law(0.0, 1.0, m3))
    of_squares = Law(1.0, m4 - 1, (m6 - 3 * m4 + 2) / (m4 - 1) ** 1.5)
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


def _independence_tests(scores: Array) -> Iterator[pd.DataFrame]:
    """Test that the scores are standard normal and independent."""
    size = scores.shape[-1]
    yield score_tests(TOGETHER, scores)
    yield norm_test(scores)
    if size > _MOST_CROSSED:
        projected = scores @ statistics.directions(_PROJECTIONS, size).T
        yield compare(TOGETHER, "variance", squares(projected), mean_square(1))
    else:
        for i in range(1, size):
            yield compare(TOGETHER, "cross-product", scores[..., :i] * scores[..., [i]], NORMAL)
