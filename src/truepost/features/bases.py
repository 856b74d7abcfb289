"""Bases: functions of one number x, placed from the data once and then frozen.

Each works on x - origin, with the origin in or near the data. That subtraction is exact when
the offset is large, so an offset costs no digits beyond those that x itself has lost.

The functions below the classes place them, as `interface.Kind` describes.
"""

import itertools
import math
from typing import Any, ClassVar

import numpy as np

from truepost.arrays import Array
from truepost.features.interface import Basis, Finite, Part, Placing
from truepost.features.limits import MAX_COLUMNS, MAX_DEGREE, MAX_TIED_VALUES
from truepost.features.nodes import Node
from truepost.features.sketches import Histogram, Moments, Span
from truepost.tables.parts import Tally

_BINS = 1 << 16


class Standardised(Basis, frozen=True):
    """(x - origin) / unit."""

    origin: Finite
    unit: float

    def __post_init__(self) -> None:
        _require_positive("the scale", self.unit)

    def __call__(self, x: Array) -> Array:
        return (x - self.origin) / self.unit


class Powers(Basis, frozen=True):
    """x, x², …, numbered from 0 as formulaic numbers them."""

    degree: int

    def __post_init__(self) -> None:
        _whole("degree", self.degree, 1, MAX_DEGREE)

    @property
    def numbering(self) -> range:
        return range(self.degree)

    def __call__(self, x: Array) -> Array:
        return (x ** np.arange(1.0, self.degree + 1)[:, None]).T


class OrthogonalPolynomials(Basis, frozen=True):
    """p₁, p₂, …, orthonormal over the fitted rows and orthogonal to a constant, as in R.

    With z = (x - origin) / unit and p₀ = 1 / norms[0], the three-term recurrence is
    norms[k+1] pₖ₊₁ = (z - shifts[k]) pₖ - norms[k] pₖ₋₁.
    """

    origin: Finite
    unit: float
    shifts: tuple[Finite, ...]
    norms: tuple[float, ...]

    def __post_init__(self) -> None:
        _whole("degree", len(self.shifts), 1, MAX_DEGREE)
        _require_positive("each norm", self.unit, *self.norms)
        if len(self.norms) != len(self.shifts) + 1:
            raise ValueError("the recurrence needs one more norm than shifts")

    @property
    def numbering(self) -> range:
        return range(1, len(self.shifts) + 1)

    def __call__(self, x: Array) -> Array:
        z = (x - self.origin) / self.unit
        columns = np.empty((len(x), len(self.shifts)), order="F")
        previous, current = 0.0, 1 / self.norms[0]
        for k, shift in enumerate(self.shifts):
            columns[:, k] = ((z - shift) * current - self.norms[k] * previous) / self.norms[k + 1]
            previous, current = current, columns[:, k]
        return columns


class Splines(Basis, frozen=True):
    """B-splines, continued as straight lines beyond the bounds.

    `knots` are measured from `origin`; the first and last are the bounds.
    """

    origin: Finite
    knots: tuple[Finite, ...]
    degree: int
    include_intercept: bool
    is_local: ClassVar[bool] = True

    def __post_init__(self) -> None:
        _whole("degree", self.degree, 0, MAX_DEGREE)
        if len(self.knots) < 2 or not _increasing(self.knots):
            raise ValueError("the knots must differ, and lie strictly between the bounds")
        _whole("the number of splines", len(self.knots) + self.degree - 1, 2, MAX_COLUMNS)

    @property
    def numbering(self) -> range:
        return range(0 if self.include_intercept else 1, len(self.knots) + self.degree - 1)

    @property
    def redundant(self) -> int | None:
        return 0 if self.include_intercept else None

    def __call__(self, x: Array) -> Array:
        from scipy.interpolate import BSpline  # slow to import

        if not len(x):
            return np.empty((0, len(self.numbering)))
        knots, z = self.knots, x - self.origin
        inside = np.clip(z, knots[0], knots[-1])
        padded = np.array([knots[0]] * self.degree + list(knots) + [knots[-1]] * self.degree)
        columns = BSpline.design_matrix(inside, padded, self.degree).toarray()
        # At each bound only the outermost two splines have a slope: ±degree / (the end interval).
        out = np.flatnonzero(z != inside)
        beyond = self.degree * (z[out] - inside[out])
        columns[out, :2] += np.outer(np.minimum(beyond, 0) / (knots[1] - knots[0]), [-1, 1])
        columns[out, -2:] += np.outer(np.maximum(beyond, 0) / (knots[-1] - knots[-2]), [-1, 1])
        return columns[:, self.numbering.start :]


class Gaussians(Basis, frozen=True):
    """exp(-(x - c)² / (2 width²)) for each centre c. `centres` are measured from `origin`."""

    origin: Finite
    centres: tuple[Finite, ...]
    width: float
    is_local: ClassVar[bool] = True

    def __post_init__(self) -> None:
        _whole("the number of centres", len(self.centres), 1, MAX_COLUMNS)
        _require_positive("width", self.width)

    @property
    def numbering(self) -> range:
        return range(1, len(self.centres) + 1)

    def __call__(self, x: Array) -> Array:
        distances = np.subtract.outer(self.centres, x - self.origin).T / self.width
        distances *= -0.5 * distances
        return np.exp(distances, out=distances)


def center(x: Node) -> Placing[Standardised]:
    moments: Moments = yield lambda part: Moments.of(part.numbers(x), 1)
    if not moments.count:
        raise ValueError("there are no rows to take a mean from; give it, as in I(x - 10)")
    return Standardised(moments.mean, 1.0)


def scale(x: Node) -> Placing[Standardised]:
    moments: Moments = yield lambda part: Moments.of(part.numbers(x), 2)
    if not moments.count or not np.ptp(moments.offsets):
        raise ValueError(
            "a standard deviation needs two different values; give it, as in I((x - 10) / 2)"
        )
    return Standardised(moments.mean, moments.sd)


def poly(x: Node, degree: Any = 1, raw: Any = False) -> Placing[Powers | OrthogonalPolynomials]:
    degree = _whole("degree", degree, 1, MAX_DEGREE)
    if _flag("raw", raw):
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
    degree = _whole("degree", degree, 0, MAX_DEGREE)
    include_intercept = _flag("include_intercept", include_intercept)
    if df is not None and knots is not None:
        raise ValueError("df and knots cannot both be given; remove one")
    if df is None:
        lower, upper = yield from _bounds(x, lower_bound, upper_bound)
        inner = sorted(knot - lower for knot in _numbers("knots", () if knots is None else knots))
    else:
        fewest = degree + include_intercept
        count = _whole("df", df, max(fewest, 1), MAX_COLUMNS) - fewest
        lower, upper, inner = yield from _quantile_knots(x, count, lower_bound, upper_bound)
    return Splines(lower, (0.0, *inner, upper - lower), degree, include_intercept)


def rbf(
    x: Node,
    n: Any = None,
    centres: Any = None,
    width: Any = None,
    lower_bound: Any = None,
    upper_bound: Any = None,
) -> Placing[Gaussians]:
    """n centres evenly spaced from bound to bound, with width (upper - lower) / n."""
    if centres is None:
        if n is None:
            raise ValueError("give the number of centres, as in rbf(x, 9), or centres=[...]")
        n = _whole("n", n, 1, MAX_COLUMNS)
        origin, upper = yield from _bounds(x, lower_bound, upper_bound)
        span = upper - origin
        offsets = np.linspace(0, span, n).tolist() if n > 1 else [span / 2]
    else:
        given = _numbers("centres", centres)
        if not given or len(set(given)) < len(given) or n not in (None, len(given)):
            raise ValueError("centres must list n different numbers")
        if lower_bound is not None or upper_bound is not None:
            raise ValueError("centres and bounds cannot both be given; remove one")
        if len(given) == 1 and width is None:
            raise ValueError("one centre has no spacing to take a width from; give width=")
        origin = min(given)
        span, offsets = max(given) - origin, [centre - origin for centre in given]
    width = span / len(offsets) if width is None else _number("width", width)
    return Gaussians(origin, tuple(offsets), width)


def _bounds(x: Node, lower: Any, upper: Any) -> Placing[tuple[float, float]]:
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
        otherwise.low if lower is None else _number("lower_bound", lower),
        otherwise.high if upper is None else _number("upper_bound", upper),
    )


def _quantile_knots(
    x: Node, count: int, lower: Any, upper: Any
) -> Placing[tuple[float, float, list[float]]]:
    """The bounds, and knots at evenly spaced quantiles of the x within them.

    If ties would make knots coincide, the quantiles are those of the distinct values.
    """
    low, high = _given(lower, upper, Span(-np.inf, np.inf))

    def within(values: Array) -> Array:
        inside = (values >= low) & (values <= high)
        return values if inside.all() else values[inside]

    def first_look(part: Part) -> Tally:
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
        if _increasing((0.0, *knots, upper - lower)):
            return lower, upper, knots
        if whole.dropped:
            whole = yield from closer_look(whole, MAX_TIED_VALUES)
        if whole.dropped:
            raise ValueError(
                f"ties make the knots coincide, and there are more than {MAX_TIED_VALUES:,} "
                "different values to place them by; give knots=[...]"
            )
        knots = np.quantile(whole.distinct - lower, probabilities).tolist()
        if _increasing((0.0, *knots, upper - lower)):
            return lower, upper, knots
    raise ValueError("there are too few different values to place knots; give knots=[...]")


def _increasing(values: tuple[float, ...]) -> bool:
    return all(a < b for a, b in itertools.pairwise(values))


def _whole(name: str, value: Any, lowest: int, highest: int) -> int:
    if type(value) not in (int, float) or not lowest <= value <= highest or value % 1:
        raise ValueError(f"{name} must be a whole number from {lowest} to the limit of {highest:,}")
    return int(value)


def _number(name: str, value: Any) -> float:
    if type(value) not in (int, float):
        raise ValueError(f"{name} must be a number")
    return float(value)


def _numbers(name: str, values: Any) -> list[float]:
    if not isinstance(values, tuple):
        raise ValueError(f"{name} must be a list, as in {name}=[1, 2]")
    return [_number(f"each of the {name}", value) for value in values]


def _flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"{name} must be True or False")
    return value


def _require_positive(name: str, *values: float) -> None:
    if not all(0 < value < math.inf for value in values):
        raise ValueError(f"{name} must be positive and finite")
