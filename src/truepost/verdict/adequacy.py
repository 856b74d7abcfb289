"""Does the model fit these data? A perfect sampler of the wrong model passes every other check.

Under the model, each row's leave-one-out PIT value P(y < yᵢ | the rest) is uniform, so its
residual z = Φ⁻¹(PIT) is standard normal wherever the row lies. Four families of tests look for
another shape, for a trend, for a spread that changes, and for neighbouring rows that are alike.
Each gets a part of the false-alarm rate, and shares it among its tests by Bonferroni's bound.

The residuals are not independent: N rows and p fitted parameters leave N − p of them free. That
can multiply a statistic's variance by about N / (N − p), so every test allows for this factor.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import pandas as pd
from scipy import linalg, special, stats

from truepost.arrays import EPSILON, Array

type Aspect = Literal["shape", "trend", "spread", "order"]

_SHARES: dict[Aspect, float] = {"shape": 0.3, "trend": 0.3, "spread": 0.3, "order": 0.1}
_FEWEST_FREE_ROWS = 8
_FEWEST_FOR_MOMENTS = 20  # SciPy's test of kurtosis is not valid below this.
_FEW_ROWS = 100
_SMALLEST_GROUP = 5
# A row is an outlier, or a gross one, if chance puts any row so far out this rarely.
_OUTLIER, _GROSS_OUTLIER = 0.01, 1e-8
# Of the steps from row to row. Sorting within groups of four rows turns 3/4 of them one way.
_SORTED_SHARE = 0.7
# Among more rows, outliers cannot hide from the tests of skew and of tails.
_MOST_ROWS_TO_TRIM = 500
_TRIMMING_STEPS = 10
# Coarse groups find a gentle change, and fine ones a ripple that a flexible model has left.
_GROUP_COUNTS = (3, 8, 24)


@dataclass(frozen=True, eq=False)
class Covariate:
    """Something known about each row, along which its residual should not change.

    `from_response` marks the fitted value. A prior's shrinkage tilts the residuals along it even
    under the right model, so a straight-line trend there does not count. `ids` marks a category
    that holds the ids of a grouping.
    """

    name: str
    values: np.ndarray
    categorical: bool = False
    from_response: bool = False
    dates: bool = False  # The values are days since 1970.
    ids: bool = False

    def __getitem__(self, rows: np.ndarray) -> "Covariate":
        return replace(self, values=self.values[rows])


@dataclass(frozen=True, eq=False)
class Order:
    """Pairs of neighbouring rows, `before[i]` and `after[i]`, and the words for their order.

    They are positions among the rows that have a PIT value. `along` is any number that sorted them.
    """

    words: str
    before: np.ndarray
    after: np.ndarray
    along: Covariate | None = None


@dataclass(frozen=True)
class Finding:
    aspect: Aspect
    p: float
    sentence: str
    along: Covariate | None = None
    has_outliers: bool = False
    order: Order | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Adequacy:
    """`fits` is None where the data cannot say. `findings` hold each aspect's worst.

    With `one_outlier`, a single row may be all that is wrong.
    """

    fits: bool | None
    message: str
    findings: tuple[Finding, ...] = ()
    one_outlier: bool = False
    pit: Array | None = field(default=None, repr=False, compare=False, kw_only=True)  # as judged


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
    regression: tuple[Array, Array] | None = None,
    more: Sequence[Finding] = (),
) -> Adequacy:
    """Judge N leave-one-out PIT values, leaving out any that are NaN.

    `parameters` is the effective number that were fitted: the sum of the rows' leverages.
    With the `response`, the rows are taken to be in the table's order, which is tested too.
    `regression` is a design and a response whose noise is independent and of one size, if the
    model has such a form. It lets outliers be found that have dragged the fit towards themselves.
    `more` holds the family's own tests.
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
    tests = [outlier, *more, *_shape_tests(z, inflation)]
    for covariate in covariates:
        tests += _group_tests(z, covariate, covariate.values[known], inflation)
    if regression is not None:
        tests += _hidden_outliers_test(*regression, row_name)
    if response is not None:
        scores, known_covariates = _normal_scores(z), [each[known] for each in covariates]
        for order in _orders(len(z), known_covariates):
            if not _sorted_by_response(response[known], known_covariates, order):
                tests.append(_order_test(scores, order, inflation))

    findings, is_outlier = [], False
    for aspect, share in _SHARES.items():
        family = [test for test in tests if test.aspect == aspect]
        failed = [test for test in family if test.p < false_alarm_rate * share / len(family)]
        is_outlier |= outlier in failed
        findings += sorted(failed, key=lambda test: test.p)[:1]
    if findings:
        # A trend or a changing spread bends the shape too, and says more about the cause.
        # A missed curve along x makes neighbours in x alike too, and is the likelier cause.
        findings.sort(key=lambda f: (f.aspect == "shape", bool(f.order and f.along), f.p))
        if outlier.p < _GROSS_OUTLIER:  # It drags the whole fit, and so causes the other findings.
            findings = [outlier, *(finding for finding in findings if finding.aspect != "shape")]
        if is_outlier and not _outlier_test(others := _without_furthest(z), "").p < _OUTLIER:
            rest = np.full(len(pit), np.nan)
            rest[known] = np.insert(special.ndtr(others), np.argmax(np.abs(z)), np.nan)
            judged = judge_adequacy(
                rest, covariates, parameters + 1, false_alarm_rate, row_name, response
            )
            if judged.fits is not False:
                advice = "Check that row. The others show no sign of misfit."
                return Adequacy(False, f"{outlier.sentence} {advice}", (outlier,), True)
            if outlier.p < _GROSS_OUTLIER:
                advice = "Check that row first: it drags the fit, which can cause other findings."
                return Adequacy(False, f"{outlier.sentence} {advice}", tuple(findings), True)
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
        has_outliers=True,
    )


def _without_furthest(z: Array) -> Array:
    """Give the other residuals, less the small shift and the shrinking that an outlier causes."""
    others = np.delete(z, np.argmax(np.abs(z)))
    return (others - np.clip(others.mean(), -0.5, 0.5)) / np.clip(others.std(), EPSILON, 1)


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
        f"The noise has {'heavier' if kurtosis > 0 else 'lighter'} tails than the model gives it.",
        has_outliers=bool(kurtosis > 0),
    )


def _hidden_outliers_test(
    design: Array, y: Array, row_name: Callable[[int], str]
) -> Iterator[Finding]:
    """Test whether a few rows, taken together, hold too much of the residual sum of squares.

    Leaving out one row at a time misses outliers that back one another up. Without k given rows,
    the share of that sum which remains is Beta((N − p − k) / 2, k / 2). Bonferroni's bound over
    every set of up to a third of the free rows then holds however the set was found.
    """
    rows = len(y)
    if rows > _MOST_ROWS_TO_TRIM or design.shape[1] > rows / 2:
        return
    basis = linalg.orth(design / np.maximum(np.abs(design).max(axis=0), np.finfo(float).tiny))
    free, left = rows - basis.shape[1], y - basis @ (basis.T @ y)
    most = free // 3

    def without(dropped: np.ndarray) -> Array:
        fitted = np.linalg.lstsq(np.delete(basis, dropped, 0), np.delete(left, dropped))[0]
        return left - basis @ fitted

    def concentrated(sizes: Array) -> Array:
        """Take the steps of least trimmed squares (Rousseeuw and Van Driessen, 2006)."""
        for _ in range(_TRIMMING_STEPS):
            sizes = without(np.argsort(sizes)[-most:]) ** 2
        return sizes

    starts = (np.abs(left), np.abs(y - np.median(y)), np.square(basis).sum(axis=1))
    best = min(map(concentrated, starts), key=lambda sizes: np.sort(sizes)[:-most].sum())
    suspects, counts = np.argsort(-best), np.arange(1, most + 1)
    sums = [np.square(np.delete(without(suspects[:k]), suspects[:k])).sum() for k in counts]
    shares = np.clip(np.array(sums) / max(left @ left, np.finfo(float).tiny), EPSILON, 1)
    log_p = stats.beta.logcdf(shares, (free - counts) / 2, counts / 2)
    log_p += np.log(most * special.comb(rows, counts))
    k = int(counts[log_p.argmin()])
    shrinks = np.sqrt(shares[k - 1] * free / (free - k))
    yield Finding(
        "shape",
        float(np.exp(min(log_p.min(), 0))) if k > 1 else 1.0,  # A lone one has its own test.
        f"{k} rows lie far from the fit to the others, and the furthest is "
        f"{row_name(int(suspects[0]))}. Without them, the noise is {shrinks:.0%} of its size.",
        has_outliers=True,
    )


def _orders(rows: int, covariates: Sequence[Covariate]) -> Iterator[Order]:
    """List the orders in which the rows might form time series.

    They are the table's own, and that of any number which no row repeats. Within each category they
    are the table's, and within each grouping also that of any number which no group repeats.
    """
    place = np.arange(rows)
    yield Order("in row order", place[:-1], place[1:])
    numbers = [each for each in covariates if not (each.categorical or each.from_response)]
    for by in [None, *(each for each in covariates if each.categorical)]:
        codes, seen = pd.factorize(by.values)[0] if by else np.zeros(rows), set()
        for x in [None, *numbers * (by is None or by.ids)]:
            time = x.values if x else place
            order = np.lexsort([time, codes])
            same = np.diff(codes[order]) == 0
            before, after = order[:-1][same], order[1:][same]
            is_new = (np.abs(after - before) != 1).any() and order.tobytes() not in seen
            if is_new and len(before) >= _FEWEST_FREE_ROWS and (time[before] < time[after]).all():
                seen.add(order.tobytes())
                words = f"in order of {x.name}" if x else "in row order"
                yield Order(f"{words} within each {by.name}" if by else words, before, after, x)


def _order_test(scores: Array, order: Order, inflation: float) -> Finding:
    """Test whether the correlation r of neighbouring rows' normal `scores` is positive.

    The fit alone can raise it by p / (N − p), as in Durbin and Watson's bound, and a flexible fit
    lowers it. Under AR(1) noise, the variance of a long mean grows by (1 + r) / (1 − r).
    """
    before, after = scores[order.before], scores[order.after]
    r = float(2 * before @ after / max(before @ before + after @ after, EPSILON))
    return Finding(
        "order",
        float(special.ndtr((inflation - 1 - r) * np.sqrt(len(before) / inflation))),
        f"The residuals have a serial correlation of {r:.2f} {order.words}, as from a time series, "
        "or a curve or group that is left out. The model takes them as independent, so the "
        "sds of the intercept and of slowly changing terms are too small, by a factor of about "
        f"{np.sqrt((1 + r) / max(1 - r, EPSILON)):.1f}.",
        order.along,
        order=order,
    )


def _sorted_by_response(response: Array, covariates: Sequence[Covariate], order: Order) -> bool:
    """Say whether the rows were sorted by the response, which makes neighbours alike by itself.

    Sorting within groups counts. A response that only follows a sorted predictor does not.
    """

    def steps_one_way(values: np.ndarray) -> int:
        steps = values[order.after] - values[order.before]
        return int(max((steps > 0).sum(), (steps < 0).sum()))

    steps = max(np.count_nonzero(response[order.after] != response[order.before]), 1)
    share = steps_one_way(response) / steps
    by_chance = min(0.5 + 1.5 / np.sqrt(steps), _SORTED_SHARE)
    return share > by_chance and all(
        steps_one_way(each.values) / len(order.before) < share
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
