"""The calls center, scale, poly, bs and rbf. Each places one of the `bases` from the data.

`interface.TermKind` describes how.
"""

import math
from typing import Any

import numpy as np

from truepost.arrays import Array
from truepost.features.bases import Bumps, OrthogonalPolynomials, Powers, Rescaled, Splines
from truepost.features.evaluator import Evaluator
from truepost.features.interface import Placing
from truepost.features.limits import MAX_COLUMNS, MAX_DEGREE, MAX_TIED_VALUES
from truepost.features.nodes import Node
from truepost.features.settings import as_flag, as_number, as_numbers, as_whole, is_increasing
from truepost.features.sketches import Histogram, Moments, Span
from truepost.tables.parts import Tally

_BINS = 1 << 16


def center(x: Node) -> Placing[Rescaled]:
    """Subtract the mean of x."""
    moments: Moments = yield lambda part: Moments.of(part.numbers(x), 1)
    if not moments.count:
        raise ValueError("there are no rows to take a mean from; give it, as in I(x - 10)")
    return Rescaled(moments.mean, 1.0)


def scale(x: Node) -> Placing[Rescaled]:
    """Subtract the mean of x, and divide by its sample sd."""
    moments: Moments = yield lambda part: Moments.of(part.numbers(x), 2)
    if not moments.count or not np.ptp(moments.offsets):
        raise ValueError(
            "a standard deviation needs two different values; give it, as in I((x - 10) / 2)"
        )
    return Rescaled(moments.mean, moments.sd)


def poly(x: Node, degree: Any = 1, raw: Any = False) -> Placing[Powers | OrthogonalPolynomials]:
    """Find polynomials that are orthonormal over the rows, by Stieltjes's recurrence."""
    degree = as_whole("degree", degree, 1, MAX_DEGREE)
    if as_flag("raw", raw):
        return Powers(degree)
    moments: Moments = yield lambda part: Moments.of(part.numbers(x), degree + 1)
    if (distinct := len(np.unique(moments.offsets))) <= degree:
        raise ValueError(
            f"orthogonal polynomials of degree {degree} need {degree + 1} different values, and "
            f"the data have {distinct}; lower the degree or give raw=True"
        )
    mean, sd = moments.mean, moments.sd
    z = (moments.offsets - (mean - moments.origin)) / sd
    shifts: list[float] = []
    norms = [math.sqrt(moments.count)]
    previous, current = 0.0, np.sqrt(moments.weights) / norms[0]
    for _ in range(degree):
        shifts.append(float(np.sum(z * current**2)))
        following = (z - shifts[-1]) * current - norms[-1] * previous
        norms.append(math.sqrt(np.sum(following**2)))
        previous, current = current, following / norms[-1]
    return OrthogonalPolynomials(mean, sd, tuple(shifts), tuple(norms))


def bs(
    x: Node,
    df: Any = None,
    knots: Any = None,
    degree: Any = 3,
    include_intercept: Any = False,
    lower_bound: Any = None,
    upper_bound: Any = None,
) -> Placing[Splines]:
    """Place B-splines, with the given `knots` or with `df` columns on knots at quantiles of x."""
    degree = as_whole("degree", degree, 0, MAX_DEGREE)
    include_intercept = as_flag("include_intercept", include_intercept)
    if df is not None and knots is not None:
        raise ValueError("df and knots cannot both be given; remove one")
    if df is None:
        lower, upper = yield from _bounds(x, lower_bound, upper_bound)
        inner = sorted(knot - lower for knot in as_numbers("knots", () if knots is None else knots))
    else:
        fewest = degree + include_intercept
        count = as_whole("df", df, max(fewest, 1), MAX_COLUMNS) - fewest
        lower, upper, inner = yield from _quantile_knots(x, count, lower_bound, upper_bound)
    return Splines(lower, (0.0, *inner, upper - lower), degree, include_intercept)


def rbf(
    x: Node,
    n: Any = None,
    centres: Any = None,
    width: Any = None,
    lower_bound: Any = None,
    upper_bound: Any = None,
) -> Placing[Bumps]:
    """Place n bumps evenly from bound to bound, each with the width (upper - lower) / n."""
    if centres is None:
        if n is None:
            raise ValueError("give the number of centres, as in rbf(x, 9), or centres=[...]")
        n = as_whole("n", n, 1, MAX_COLUMNS)
        origin, upper = yield from _bounds(x, lower_bound, upper_bound)
        span = upper - origin
        offsets = np.linspace(0, span, n).tolist() if n > 1 else [span / 2]
    else:
        given = as_numbers("centres", centres)
        if not given or len(set(given)) < len(given) or n not in (None, len(given)):
            raise ValueError("centres must list n different numbers")
        if lower_bound is not None or upper_bound is not None:
            raise ValueError("centres and bounds cannot both be given; remove one")
        if len(given) == 1 and width is None:
            raise ValueError("one centre has no spacing to take a width from; give width=")
        origin = min(given)
        span, offsets = max(given) - origin, [centre - origin for centre in given]
    width = span / len(offsets) if width is None else as_number("width", width)
    return Bumps(origin, tuple(offsets), width)


def _bounds(x: Node, lower: Any, upper: Any) -> Placing[tuple[float, float]]:
    """Give the bounds, and ask the rows for their range only if one is not given."""
    span = Span()
    if lower is None or upper is None:
        span = yield lambda part: Span.of(part.numbers(x))
    return _bounds_within(span, lower, upper)


def _bounds_within(span: Span, lower: Any, upper: Any) -> tuple[float, float]:
    if (lower is None or upper is None) and span == Span():
        raise ValueError("there are no rows to take a range from; give lower_bound and upper_bound")
    lower, upper = _given(lower, upper, span)
    if not 0 < upper - lower < math.inf:
        raise ValueError(
            f"the range from {lower:g} to {upper:g} cannot hold a basis; "
            "give a lower_bound and a larger upper_bound"
        )
    return lower, upper


def _given(lower: Any, upper: Any, otherwise: Span) -> tuple[float, float]:
    return (
        otherwise.low if lower is None else as_number("lower_bound", lower),
        otherwise.high if upper is None else as_number("upper_bound", upper),
    )


def _quantile_knots(
    x: Node, count: int, lower: Any, upper: Any
) -> Placing[tuple[float, float, list[float]]]:
    """Find the bounds, and knots at evenly spaced quantiles of the x within them.

    If ties would make knots coincide, the quantiles are those of the distinct values.
    """
    low, high = _given(lower, upper, Span(-np.inf, np.inf))

    def within(values: Array) -> Array:
        inside = (values >= low) & (values <= high)
        return values if inside.all() else values[inside]

    def first_look(part: Evaluator) -> Tally:
        values = part.numbers(x)
        return Tally(span=Span.of(values), histogram=Histogram.of(within(values), _BINS))

    def closer_look(bins: Histogram, most: int) -> Placing[Histogram]:
        return (yield lambda part: Histogram.of(bins.among(within(part.numbers(x))), most))

    found = yield first_look
    lower, upper = _bounds_within(found["span"], lower, upper)
    if not count:
        return lower, upper, []
    histogram = whole = found["histogram"]
    probabilities = np.linspace(0, 1, count + 2)[1:-1]
    if rows := int(whole.counts.sum()):
        fractions, below = np.modf(probabilities * (rows - 1))
        ranks = np.append(below, np.minimum(below + 1, rows - 1)).astype(np.int64)
        while histogram.dropped:  # until the bins around those ranks hold one value each
            bins, ranks = histogram.around(ranks)
            histogram = yield from closer_look(bins, _BINS)
        before, after = np.split(histogram.at(ranks) - lower, 2)
        knots = (before + fractions * (after - before)).tolist()
        if is_increasing((0.0, *knots, upper - lower)):
            return lower, upper, knots
        if whole.dropped:
            whole = yield from closer_look(whole, MAX_TIED_VALUES)
        if whole.dropped:
            raise ValueError(
                f"ties make the knots coincide, and there are more than {MAX_TIED_VALUES:,} "
                "different values to place them by; give knots=[...]"
            )
        knots = np.quantile(np.unique(whole.bins) - lower, probabilities).tolist()
        if is_increasing((0.0, *knots, upper - lower)):
            return lower, upper, knots
    raise ValueError("there are too few different values to place knots; give knots=[...]")
