"""Does the model fit these data? A perfect sampler of the wrong model passes every other check.

Under the model, each row's leave-one-out PIT value P(y < yᵢ | the rest) is uniform, so its
residual z = Φ⁻¹(PIT) is standard normal wherever the row lies. Four families of tests look for
another shape, for a trend, for a spread that changes, and for neighbouring rows that are alike.
Each gets a part of the false-alarm rate, and shares it among its tests by Bonferroni's bound.

The residuals are not independent: N rows and p fitted parameters leave N − p of them free. That
can multiply a statistic's variance by about N / (N − p), so every test allows for this factor.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from scipy import special, stats

from truepost.arrays import EPSILON, Array

type Aspect = Literal["shape", "trend", "spread", "order"]

_SHARES: dict[Aspect, float] = {"shape": 0.3, "trend": 0.3, "spread": 0.3, "order": 0.1}
_FEWEST_FREE_ROWS = 8
_FEWEST_FOR_MOMENTS = 20  # SciPy's test of kurtosis is not valid below this.
_FEW_ROWS = 100
_SMALLEST_GROUP = 5
_GROSS_OUTLIER = 1e-8
# Of the steps from row to row. Sorting within groups of four rows turns 3/4 of them one way.
_SORTED_SHARE = 0.7
# Coarse groups find a gentle change, and fine ones a ripple that a flexible model has left.
_GROUP_COUNTS = (3, 8, 24)


@dataclass(frozen=True, eq=False)
class Covariate:
    """Something known about each row, along which its residual should not change.

    `from_response` marks the fitted value. A prior's shrinkage tilts the residuals along it even
    under the right model, so a straight-line trend there does not count.
    """

    name: str
    values: np.ndarray
    categorical: bool = False
    from_response: bool = False
    dates: bool = False  # The values are days since 1970.


@dataclass(frozen=True)
class Finding:
    aspect: Aspect
    p: float
    sentence: str
    along: Covariate | None = None


@dataclass(frozen=True)
class Adequacy:
    """`fits` is None where the data cannot say. `findings` hold each aspect's worst."""

    fits: bool | None
    message: str
    findings: tuple[Finding, ...] = ()


def residuals(pit: Array) -> Array:
    """Normal scores. They stop at about ±8, beyond which a probability near 1 has no digits."""
    return special.ndtri(np.clip(pit, EPSILON, 1 - EPSILON))


def date_of(days: float) -> str:
    return str(np.datetime_as_string(np.datetime64(round(days * 86_400), "s"), unit="auto"))


def judge_adequacy(
    pit: Array,
    covariates: Sequence[Covariate],
    parameters: float,
    false_alarm_rate: float = 0.01,
    row_name: Callable[[int], str] = "row {}".format,
    response: Array | None = None,
) -> Adequacy:
    """Judge N leave-one-out PIT values, leaving out any that are NaN.

    `parameters` is the effective number that were fitted: the sum of the rows' leverages.
    With the `response`, the rows are taken to be in the table's order, which is tested too.
    """
    known = ~np.isnan(pit)
    z = residuals(pit[known])
    # A row with no PIT value has a parameter to itself.
    free = min(len(pit) - parameters, len(z))
    if not free >= _FEWEST_FREE_ROWS:
        return Adequacy(
            None,
            f"There are too few rows to say whether the model fits: that takes {_FEWEST_FREE_ROWS} "
            "more than it has effective parameters.",
        )
    inflation = len(z) / free
    outlier = _outlier_test(z, row_name(int(np.flatnonzero(known)[np.argmax(np.abs(z))])))
    tests = [outlier, *_shape_tests(z, inflation)]
    for covariate in covariates:
        tests += _group_tests(z, covariate, covariate.values[known], inflation)
    if response is not None and not _sorted_by_response(response, covariates):
        tests.append(_order_test(z, inflation))

    findings = []
    for aspect, share in _SHARES.items():
        family = [test for test in tests if test.aspect == aspect]
        failed = [test for test in family if test.p < false_alarm_rate * share / len(family)]
        findings += sorted(failed, key=lambda test: test.p)[:1]
    if findings:
        # A trend or a changing spread bends the shape too, and says more about the cause.
        findings.sort(key=lambda finding: (finding.aspect == "shape", finding.p))
        if outlier.p < _GROSS_OUTLIER:  # It drags the whole fit, and so causes the other findings.
            findings = [outlier, *(finding for finding in findings if finding.aspect != "shape")]
        # Correlated noise passes for a trend, and the reverse, so neither may hide the other.
        pair = [finding for finding in findings if finding.aspect in ("trend", "order")]
        told = dict.fromkeys([findings[0], *(pair if "order" in {f.aspect for f in pair} else ())])
        message = " ".join(["The model does not fit these data.", *(f.sentence for f in told)])
        return Adequacy(False, message, tuple(findings))
    caveat = f" With {len(z)} rows, only a gross misfit would show." if free < _FEW_ROWS else ""
    return Adequacy(
        True,
        f"No sign of misfit: {len(tests)} tests of the leave-one-out residuals found nothing, at a "
        f"false-alarm rate of {100 * false_alarm_rate:g}%.{caveat}",
    )


def _outlier_test(z: Array, where: str) -> Finding:
    furthest = np.abs(z).max()
    return Finding(
        "shape",
        float(2 * len(z) * special.ndtr(-furthest)),
        f"There is an outlier: {where} lies at least {np.floor(10 * furthest) / 10} sd from its "
        "prediction.",
    )


def _shape_tests(z: Array, inflation: float) -> Iterator[Finding]:
    def two_sided(score: float) -> float:
        return float(2 * special.ndtr(-abs(score) / np.sqrt(inflation)))

    mean, square, free = z.mean(), np.mean(z**2), len(z) / inflation
    yield Finding(
        "shape",
        two_sided(mean * np.sqrt(len(z))),
        f"The rows lie {_offset(mean)} their predictions on average.",
    )
    below, above = special.chdtr(free, free * square), special.chdtrc(free, free * square)
    yield Finding(
        "shape",
        float(2 * min(below, above)),
        f"The predictions are too {'sure' if square > 1 else 'cautious'}: their 90% intervals hold "
        f"{np.mean(np.abs(z) < special.ndtri(0.95)):.0%} of the rows.",
    )
    if free < _FEWEST_FOR_MOMENTS or z.std() < np.sqrt(EPSILON):
        return
    skew, kurtosis = stats.skewtest(z).statistic, stats.kurtosistest(z).statistic
    yield Finding(
        "shape",
        two_sided(skew),
        f"The noise is skewed: it has a tail {'above' if skew > 0 else 'below'} the predictions.",
    )
    yield Finding(
        "shape",
        two_sided(kurtosis),
        f"The noise has {'heavier' if kurtosis > 0 else 'lighter'} tails than a Gaussian.",
    )


def _order_test(z: Array, inflation: float) -> Finding:
    """Whether the lag-1 correlation r of the residuals' normal scores is positive.

    The fit alone can raise it by p / (N − p), as in Durbin and Watson's bound, and a flexible fit
    lowers it. Under AR(1) noise, the variance of a long mean grows by (1 + r) / (1 − r).
    """
    scores = _normal_scores(z)
    r = float(scores[1:] @ scores[:-1] / max(scores @ scores, EPSILON))
    return Finding(
        "order",
        float(special.ndtr((inflation - 1 - r) * np.sqrt(len(z) / inflation))),
        f"The residuals have a serial correlation of {r:.2f} in row order, as from a time series, "
        "or a curve or group that is left out. The model takes the rows as independent, so the "
        "sds of the intercept and of slowly changing terms are too small, by a factor of about "
        f"{np.sqrt((1 + r) / (1 - r)):.1f}.",
    )


def _sorted_by_response(response: Array, covariates: Sequence[Covariate]) -> bool:
    """Even within groups, that makes neighbours alike under the right model.

    A response that only follows a sorted predictor, such as time, does not count.
    """

    def steps_one_way(values: np.ndarray) -> int:
        return int(max((np.diff(values) > 0).sum(), (np.diff(values) < 0).sum()))

    steps = max(np.count_nonzero(np.diff(response)), 1)
    share = steps_one_way(response) / steps
    by_chance = min(0.5 + 1.5 / np.sqrt(steps), _SORTED_SHARE)
    return share > by_chance and all(
        steps_one_way(each.values) / (len(response) - 1) < share
        for each in covariates
        if not each.categorical
    )


def _group_tests(
    z: Array, covariate: Covariate, values: np.ndarray, inflation: float
) -> Iterator[Finding]:
    """Van der Waerden's rank test, of the residuals for a trend and of their sizes for spread."""
    if covariate.from_response and np.ptp(values) > 0:
        centred = (values - values.mean()) / np.ptp(values)
        z = z - centred * (centred @ z) / (centred @ centred)
    location, size = _normal_scores(z), _normal_scores(np.abs(z - np.median(z)))
    for groups in _groupings(values, covariate.categorical):
        counts = np.bincount(groups)
        means = np.bincount(groups, z) / counts
        spreads = np.bincount(groups, np.abs(z - np.median(z))) / counts
        large = np.flatnonzero(counts >= _SMALLEST_GROUP)
        if len(large) < 2:
            continue

        worst = int(large[np.argmax(np.abs(means[large]) * np.sqrt(counts[large]))])
        yield Finding(
            "trend",
            _groups_differ(location, groups, large, inflation),
            f"A trend is left along {covariate.name}: where it is "
            f"{_span(values[groups == worst], covariate)}, the rows lie {_offset(means[worst])} "
            "their predictions on average.",
            covariate,
        )
        wide, narrow = large[np.argmax(spreads[large])], large[np.argmin(spreads[large])]
        ratio = spreads[wide] / max(spreads[narrow], EPSILON)
        times = (
            f"{ratio:.{int(ratio < 10) + int(ratio < 1.2)}f} times as"
            if ratio < 1000
            else "over 1000 times as"
        )
        yield Finding(
            "spread",
            _groups_differ(size, groups, large, inflation),
            f"The noise changes with {covariate.name}: the residuals are {times} large where it is "
            f"{_span(values[groups == wide], covariate)} as where it is "
            f"{_span(values[groups == narrow], covariate)}.",
            covariate,
        )


def _groupings(values: np.ndarray, categorical: bool) -> Iterator[np.ndarray]:
    """Each row's group, from 0: its level, or its place among quantiles. Ties stay together."""
    if categorical:
        yield pd.factorize(values)[0]
        return
    place, seen = (stats.rankdata(values) - 0.5) / len(values), 0
    for wanted in _GROUP_COUNTS:
        count = min(wanted, len(values) // _SMALLEST_GROUP)
        groups, distinct = pd.factorize((place * count).astype(int))
        if len(distinct) > seen:
            seen = len(distinct)
            yield groups


def _groups_differ(scores: Array, groups: np.ndarray, large: np.ndarray, inflation: float) -> float:
    counts = np.bincount(groups)[large]
    means = np.bincount(groups, scores)[large] / counts
    between = counts @ (means - np.average(means, weights=counts)) ** 2
    variance = inflation * max(float(scores.var(ddof=1)), EPSILON)
    return float(special.chdtrc(len(large) - 1, between / variance))


def _normal_scores(values: Array) -> Array:
    return special.ndtri(stats.rankdata(values) / (len(values) + 1))


def _offset(mean: float) -> str:
    return f"{abs(mean):.2g} sd {'above' if mean > 0 else 'below'}"


def _span(values: np.ndarray, covariate: Covariate) -> str:
    if covariate.categorical:
        return str(values[0])
    if covariate.dates:
        return " to ".join(dict.fromkeys(date_of(end) for end in (values.min(), values.max())))
    # Enough digits to tell places along the covariate apart, however far it lies from zero.
    digits = 3 + int(np.log10(1 + np.abs(values).max() / np.ptp(covariate.values)))
    low, high = (f"{float(f'{end:.{digits}g}'):.15g}" for end in (values.min(), values.max()))
    return low if low == high else f"{low} to {high}"
