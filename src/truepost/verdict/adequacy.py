"""Does the model fit these data? A perfect sampler of the wrong model passes every other check.

Under the model, each row's leave-one-out PIT value P(y < yᵢ | the rest) is uniform, so its
residual z = Φ⁻¹(PIT) is standard normal wherever the row lies. Four families of tests look for
another shape, for a trend, for a spread that changes, and for neighbouring rows that are alike.
Each gets a part of the false-alarm rate, and shares it among its tests by Bonferroni's bound.

The residuals are not independent: N rows and p fitted parameters leave N − p of them free. That
can multiply a statistic's variance by about N / (N − p), so every test allows for this factor.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import pandas as pd
from scipy import linalg, special, stats

from truepost.arrays import EPSILON, Array

type Aspect = Literal["shape", "trend", "spread", "order"]

_FALSE_ALARM_RATE = 0.01
_SHARES: dict[Aspect, float] = {"shape": 0.3, "trend": 0.3, "spread": 0.3, "order": 0.1}
_FEWEST_FREE_ROWS = 8
_FEWEST_FOR_MOMENTS = 20  # SciPy's test of kurtosis is not valid below this.
_FEW_ROWS = 100
_SMALLEST_GROUP = 5
# A row is an outlier, or a gross one, if chance puts any row so far out this rarely.
_OUTLIER, _GROSS_OUTLIER = 0.01, 1e-8
# Rows are sorted if this share of their steps go one way, as 3/4 do in sorted groups of four.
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

    They are positions among the rows that have a PIT value. `along` names what sorted them.
    """

    words: str
    before: np.ndarray
    after: np.ndarray
    along: str | None = None


@dataclass(frozen=True)
class Finding:
    """One test's p-value, the sentence to say if it fails, and the name of its covariate."""

    aspect: Aspect
    p: float
    sentence: str
    along: str | None = None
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


def residuals(pit: Array) -> Array:
    """Give normal scores. They stop at about ±8, where a probability near 1 has no digits left."""
    return special.ndtri(np.clip(pit, EPSILON, 1 - EPSILON))


def date_of(days: float) -> str:
    return str(np.datetime_as_string(np.datetime64(round(days * 86_400), "s"), unit="auto"))


def judge_adequacy(
    pit: Array,
    covariates: Sequence[Covariate],
    parameters: float,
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
        needed = f"that takes {_FEWEST_FREE_ROWS} more than it has effective parameters"
        return Adequacy(None, f"There are too few rows to say whether the model fits: {needed}.")
    inflation, furthest = len(z) / free, np.argmax(np.abs(z))
    outlier = _outlier_test(z, row_name(int(np.flatnonzero(known)[furthest])))
    tests = [outlier, *more, *_shape_tests(z, inflation)]
    for covariate in covariates:
        tests += _group_tests(z, covariate, covariate.values[known], inflation)
    if regression is not None:
        tests += _hidden_outliers_test(*regression, row_name)
    if response is not None:
        tests += _order_tests(z, response[known], [each[known] for each in covariates], inflation)

    sizes = Counter(test.aspect for test in tests)
    failed = [x for x in tests if x.p < _FALSE_ALARM_RATE * _SHARES[x.aspect] / sizes[x.aspect]]
    if not failed:
        caveat = f" With {len(z)} rows, only a gross misfit would show." if free < _FEW_ROWS else ""
        return Adequacy(
            True,
            f"No sign of misfit: {len(tests)} tests of the leave-one-out residuals found nothing, "
            f"at a false-alarm rate of {_FALSE_ALARM_RATE:.0%}.{caveat}",
        )
    findings = _worst_of_each_aspect(failed, outlier)
    if outlier in failed and not _outlier_test(others := _without_furthest(z), "").p < _OUTLIER:
        rest = np.full(len(pit), np.nan)
        rest[known] = np.insert(special.ndtr(others), furthest, np.nan)
        if judge_adequacy(rest, covariates, parameters + 1, row_name, response).fits is not False:
            advice = "Check that row. The others show no sign of misfit."
            return Adequacy(False, f"{outlier.sentence} {advice}", (outlier,), True)
        if outlier.p < _GROSS_OUTLIER:
            advice = "Check that row first: it drags the fit, which can cause other findings."
            return Adequacy(False, f"{outlier.sentence} {advice}", findings, True)
    # Correlated noise passes for a trend, and the reverse, so neither may hide the other.
    pair = ("trend", "order") if any(each.aspect == "order" for each in findings) else ()
    told = [each.sentence for each in findings if each is findings[0] or each.aspect in pair]
    return Adequacy(False, " ".join(["The model does not fit these data.", *told]), findings)


def _worst_of_each_aspect(failed: list[Finding], outlier: Finding) -> tuple[Finding, ...]:
    """Choose the findings to report, with the likeliest cause of the others first."""
    worst: dict[Aspect, Finding] = {}
    for test in sorted(failed, key=lambda test: (test.p, [*_SHARES].index(test.aspect))):
        worst.setdefault(test.aspect, test)
    # A trend or a changing spread bends the shape too, and says more about the cause.
    # A missed curve along x makes neighbours in x alike too, and is the likelier cause.
    findings = [*worst.values()]
    findings.sort(key=lambda each: (each.aspect == "shape", bool(each.order and each.along)))
    if outlier.p < _GROSS_OUTLIER:  # It drags the whole fit, and so causes the other findings.
        return outlier, *(each for each in findings if each.aspect != "shape")
    return tuple(findings)


def _outlier_test(z: Array, where: str) -> Finding:
    furthest = np.abs(z).max()
    said = f"{where} lies at least {np.floor(10 * furthest) / 10} sd from its prediction"
    p = 2 * len(z) * special.ndtr(-furthest)
    return Finding("shape", p, f"There is an outlier: {said}.", has_outliers=True)


def _without_furthest(z: Array) -> Array:
    """Give the other residuals, less the small shift and the shrinking that an outlier causes."""
    others = np.delete(z, np.argmax(np.abs(z)))
    return (others - np.clip(others.mean(), -0.5, 0.5)) / np.clip(others.std(), EPSILON, 1)


def _shape_tests(z: Array, inflation: float) -> Iterator[Finding]:
    """Test the residuals' mean, variance, skewness and kurtosis."""

    def of_score(score: float, sentence: str, has_outliers: bool = False) -> Finding:
        p = 2 * special.ndtr(-abs(score) / np.sqrt(inflation))
        return Finding("shape", p, sentence, has_outliers=has_outliers)

    mean, square, free = z.mean(), np.mean(z**2), len(z) / inflation
    yield of_score(mean * np.sqrt(len(z)), f"The rows {_lie(mean)}.")
    p = 2 * min(special.chdtr(free, free * square), special.chdtrc(free, free * square))
    how, held = "sure" if square > 1 else "cautious", np.mean(np.abs(z) < special.ndtri(0.95))
    said = f"The predictions are too {how}: their 90% intervals hold {held:.0%} of the rows."
    yield Finding("shape", p, said)
    if free >= _FEWEST_FOR_MOMENTS and z.std() >= np.sqrt(EPSILON):
        skew, kurtosis = stats.skewtest(z).statistic, stats.kurtosistest(z).statistic
        side, how = "above" if skew > 0 else "below", "heavier" if kurtosis > 0 else "lighter"
        yield of_score(skew, f"The noise is skewed: it has a tail {side} the predictions.")
        said = f"The noise has {how} tails than the model gives it."
        yield of_score(kurtosis, said, has_outliers=kurtosis > 0)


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
    p = np.exp(min(log_p.min(), 0)) if k > 1 else 1.0  # A lone one has its own test.
    sentence = (
        f"{k} rows lie far from the fit to the others, and the furthest is "
        f"{row_name(int(suspects[0]))}. Without them, the noise is {shrinks:.0%} of its size."
    )
    yield Finding("shape", p, sentence, has_outliers=True)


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
        for x in [None, *numbers] if by is None or by.ids else [None]:
            time = x.values if x else place
            order = np.lexsort([time, codes])
            same = np.diff(codes[order]) == 0
            before, after = order[:-1][same], order[1:][same]
            is_new = (np.abs(after - before) != 1).any() and order.tobytes() not in seen
            if is_new and len(before) >= _FEWEST_FREE_ROWS and (time[before] < time[after]).all():
                seen.add(order.tobytes())
                words = f"in order of {x.name}" if x else "in row order"
                words += f" within each {by.name}" if by else ""
                yield Order(words, before, after, x and x.name)


def _order_tests(
    z: Array, response: Array, covariates: Sequence[Covariate], inflation: float
) -> Iterator[Finding]:
    """Test, in each order, whether the correlation r of neighbours' normal scores is positive.

    The fit alone can raise it by p / (N − p), as in Durbin and Watson's bound, and a flexible fit
    lowers it. Under AR(1) noise, the variance of a long mean grows by (1 + r) / (1 − r).
    """
    scores = _normal_scores(z)
    for order in _orders(len(z), covariates):
        if _sorted_by_response(response, covariates, order):
            continue
        before, after = scores[order.before], scores[order.after]
        r = 2 * before @ after / max(before @ before + after @ after, EPSILON)
        sentence = (
            f"The residuals have a serial correlation of {r:.2f} {order.words}, as from a time "
            "series, or a curve or group that is left out. The model takes them as independent, so "
            "the sds of the intercept and of slowly changing terms are too small, by a factor of "
            f"about {np.sqrt((1 + r) / max(1 - r, EPSILON)):.1f}."
        )
        p = special.ndtr((inflation - 1 - r) * np.sqrt(len(before) / inflation))
        yield Finding("order", p, sentence, order.along, order=order)


def _sorted_by_response(response: Array, covariates: Sequence[Covariate], order: Order) -> bool:
    """Say whether the rows were sorted by the response, which makes neighbours alike by itself.

    Sorting within groups counts. A response that only follows a sorted predictor does not.
    """

    def steps_one_way(values: np.ndarray) -> int:
        steps = values[order.after] - values[order.before]
        return int(max((steps > 0).sum(), (steps < 0).sum()))

    steps = max(np.count_nonzero(response[order.after] != response[order.before]), 1)
    share = steps_one_way(response) / steps
    others = (steps_one_way(x.values) / len(order.before) for x in covariates if not x.categorical)
    return share > min(0.5 + 1.5 / np.sqrt(steps), _SORTED_SHARE) and all(x < share for x in others)


def _group_tests(
    z: Array, covariate: Covariate, values: np.ndarray, inflation: float
) -> Iterator[Finding]:
    """Test the residuals for a trend, and their sizes for spread, by van der Waerden's ranks."""
    if covariate.from_response and np.ptp(values) > 0:
        centred = (values - values.mean()) / np.ptp(values)
        z = z - centred * (centred @ z) / (centred @ centred)
    sizes, name = np.abs(z - np.median(z)), covariate.name
    location, spread = _normal_scores(z), _normal_scores(sizes)
    for groups in _groupings(values, covariate.categorical):
        counts = np.bincount(groups)
        if len(large := np.flatnonzero(counts >= _SMALLEST_GROUP)) < 2:
            continue
        means, spreads = (np.bincount(groups, each)[large] / counts[large] for each in (z, sizes))
        worst = np.argmax(np.abs(means) * np.sqrt(counts[large]))
        chosen = large[[worst, spreads.argmax(), spreads.argmin()]]
        off, wide, narrow = (f"where it is {_span(values[groups == k], covariate)}" for k in chosen)
        said = f"A trend is left along {name}: {off}, the rows {_lie(means[worst])}."
        yield Finding("trend", _groups_differ(location, groups, large, inflation), said, name)
        ratio = spreads.max() / max(spreads.min(), EPSILON)
        times = f"{ratio:.{int(ratio < 10) + int(ratio < 1.2)}f}" if ratio < 1000 else "over 1000"
        said = f"the residuals are {times} times as large {wide} as {narrow}"
        said = f"The noise changes with {name}: {said}."
        yield Finding("spread", _groups_differ(spread, groups, large, inflation), said, name)


def _groupings(values: np.ndarray, categorical: bool) -> Iterator[np.ndarray]:
    """Number each row's group: its level, or its place among quantiles. Ties stay together."""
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


def _lie(mean: float) -> str:
    return f"lie {abs(mean):.2g} sd {'above' if mean > 0 else 'below'} their predictions on average"


def _span(values: np.ndarray, covariate: Covariate) -> str:
    if covariate.categorical:
        return str(values[0])
    if covariate.dates:
        return " to ".join(dict.fromkeys(date_of(end) for end in (values.min(), values.max())))
    # Enough digits to tell places along the covariate apart, however far it lies from zero.
    digits = 3 + int(np.log10(1 + np.abs(values).max() / np.ptp(covariate.values)))
    low, high = (f"{float(f'{end:.{digits}g}'):.15g}" for end in (values.min(), values.max()))
    return low if low == high else f"{low} to {high}"
