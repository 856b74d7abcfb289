"""The functions of a formula that take something from the data, and how each places its basis.

Start with `place`. A function's signature is what a formula may write, and the parser holds each
setting to its type. An error here is a clause, which follows "In bs(x, df=2), ".

A function learns about the rows by yielding a question, which makes a sketch of one part of the
table. It is sent the sum of the sketches of all the parts. So the same code serves a table in
memory, which is one part, and a long one, which is read once for each round of questions.
"""

import math
from collections.abc import Callable, Generator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import numpy as np
import pandas as pd
from msgspec import Meta

from truepost.arrays import Array
from truepost.features.bases import Bumps, OrthogonalPolynomials, Powers, Rescaled, Splines
from truepost.features.categories import Levels, as_level, occurring
from truepost.features.columns import ColumnReader
from truepost.features.evaluator import Evaluator
from truepost.features.gp.basis import KernelBasis, gp
from truepost.features.interface import A_COUNT, Count, Degree, Positive, SplineDegree, TermBasis
from truepost.features.limits import MAX_TIED_VALUES
from truepost.features.nodes import (
    ColumnNode,
    Node,
    Placed,
    about,
    bare_columns,
    columns_of,
    placed_in,
)
from truepost.features.sketches import Distinct, Extent, Histogram, Moments
from truepost.tables.literals import kind_spelt
from truepost.tables.names import listing
from truepost.tables.parts import Tally

if TYPE_CHECKING:  # The parser needs `CALLS`.
    from truepost.features.formula import Formula

type AddUp = Callable[[Callable[[pd.DataFrame], Tally]], Tally]  # over the parts' complete rows
type Question = Callable[[Evaluator], Any]
type Placing[T] = Generator[Question, Any, T]

QUANTITIES = "fiuM"  # the kinds of dtype that can hold only numbers or dates
_BINS = 1 << 16  # of the histogram that a long table's quantiles are found by

Flag = Annotated[bool, "True or False"]
Columns = Annotated[Count | None, A_COUNT]
Bound = Annotated[float | None, "a number"]
Width = Annotated[Positive | None, "a positive number"]
Positions = Annotated[tuple[float, ...] | None, "a list of numbers, such as [1, 2]"]
LevelList = Annotated[Annotated[tuple, Meta(min_length=1)] | None, "a list, such as ['a', 'b']"]


def category(x: Node, reference: Any = None, levels: LevelList = None) -> Placing[Levels]:
    """Take the levels that occur, sorted or in a pandas categorical's own order, unless listed."""
    if levels is None:
        values = occurring((yield lambda part: Distinct.of(part.series(x))))
    else:
        values = tuple(map(as_level, levels))
    if reference is not None and reference not in values:
        raise ValueError(f"the reference {reference!r} is not among {listing(values)}")
    return Levels(values, 0 if reference is None else values.index(reference))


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
        raise ValueError("an sd needs two different values; give it, as in I((x - 10) / 2)")
    return Rescaled(moments.mean, moments.sd)


def poly(x: Node, degree: Degree = 1, raw: Flag = False) -> Placing[TermBasis]:
    """Find polynomials that are orthonormal over the rows, unless they are to be `raw` powers."""
    if raw:
        return Powers(degree)
    moments: Moments = yield lambda part: Moments.of(part.numbers(x), degree + 1)
    if (distinct := len(np.unique(moments.offsets))) <= degree:
        raise ValueError(
            f"orthogonal polynomials of degree {degree} need {degree + 1} different values, and "
            f"the data have {distinct}; lower the degree or give raw=True"
        )
    mean, sd = moments.mean, moments.sd
    z = (moments.offsets - (mean - moments.origin)) / sd
    shifts, norms = [], [math.sqrt(moments.count)]
    previous, current = 0.0, np.sqrt(moments.weights) / norms[0]
    for _ in range(degree):  # This is Stieltjes's recurrence.
        shifts.append(float(np.sum(z * current**2)))
        following = (z - shifts[-1]) * current - norms[-1] * previous
        norms.append(math.sqrt(np.sum(following**2)))
        previous, current = current, following / norms[-1]
    return OrthogonalPolynomials(mean, sd, tuple(shifts), tuple(norms))


def bs(
    x: Node,
    df: Columns = None,
    knots: Positions = None,
    degree: SplineDegree = 3,
    include_intercept: Flag = False,
    lower_bound: Bound = None,
    upper_bound: Bound = None,
) -> Placing[Splines]:
    """Place B-splines, with the given `knots` or with `df` columns on knots at quantiles of x."""
    if df is None:
        lower, upper = yield from _bounds(x, lower_bound, upper_bound)
        inner = sorted(knot - lower for knot in knots or ())
    elif knots is not None:
        raise ValueError("df and knots cannot both be given; remove one")
    elif df < (fewest := degree + include_intercept):
        raise ValueError(f"df must be a whole number from {fewest} up, for this degree")
    else:
        lower, upper, inner = yield from _quantile_knots(x, df - fewest, lower_bound, upper_bound)
    return Splines(lower, (0.0, *inner, upper - lower), degree, include_intercept)


def rbf(
    x: Node,
    n: Columns = None,
    centres: Positions = None,
    width: Width = None,
    lower_bound: Bound = None,
    upper_bound: Bound = None,
) -> Placing[Bumps]:
    """Place n bumps evenly from bound to bound, each with the width (upper - lower) / n."""
    if centres is None:
        if n is None:
            raise ValueError("give the number of centres, as in rbf(x, 9), or centres=[...]")
        origin, upper = yield from _bounds(x, lower_bound, upper_bound)
        span = upper - origin
        offsets = np.linspace(0, span, n).tolist() if n > 1 else [span / 2]
    else:
        if not centres or len(set(centres)) < len(centres) or n not in (None, len(centres)):
            raise ValueError("centres must list n different numbers")
        if lower_bound is not None or upper_bound is not None:
            raise ValueError("centres and bounds cannot both be given; remove one")
        if len(centres) == 1 and width is None:
            raise ValueError("one centre has no spacing to take a width from; give width=")
        origin = min(centres)
        span, offsets = max(centres) - origin, [centre - origin for centre in centres]
    return Bumps(origin, tuple(offsets), width or span / len(offsets))


def _bounds(x: Node, lower: Bound, upper: Bound, span: Any = None) -> Placing[tuple[float, float]]:
    """Give the bounds. One that is not given is an end of x's `span`, asked for if need be."""
    if lower is None or upper is None:
        span = span or (yield lambda part: Extent.of(part.numbers(x)))
        if span == Extent():
            raise ValueError("no rows give it a range; give lower_bound and upper_bound")
    low, high = span.low if lower is None else lower, span.high if upper is None else upper
    if not 0 < high - low < math.inf:
        raise ValueError(
            f"the range from {low:g} to {high:g} cannot hold a basis; "
            "give a lower_bound and a larger upper_bound"
        )
    return low, high


def _quantile_knots(
    x: Node, count: int, lower: Bound, upper: Bound
) -> Placing[tuple[float, float, list[float]]]:
    """Find the bounds, and knots at evenly spaced quantiles of the x within them.

    If ties would make knots coincide, the quantiles are those of the distinct values.
    """

    def within(values: Array) -> Array:
        values = values if lower is None else values[values >= lower]
        return values if upper is None else values[values <= upper]

    def first_look(part: Evaluator) -> Tally:
        values = part.numbers(x)
        return Tally(span=Extent.of(values), histogram=Histogram.of(within(values), _BINS))

    def closer_look(bins: Histogram, most: int) -> Question:
        return lambda part: Histogram.of(bins.among(within(part.numbers(x))), most)

    found = yield first_look
    low, high = yield from _bounds(x, lower, upper, found["span"])
    if not count:
        return low, high, []
    histogram = whole = found["histogram"]
    probabilities = np.linspace(0, 1, count + 2)[1:-1]
    if not (rows := int(whole.counts.sum())):
        raise ValueError("no rows lie between the bounds to place knots by; give knots=[...]")
    fractions, below = np.modf(probabilities * (rows - 1))
    ranks = np.append(below, np.minimum(below + 1, rows - 1)).astype(np.int64)
    while histogram.dropped:  # until the bins around those ranks hold one value each
        bins, ranks = histogram.around(ranks)
        histogram = yield closer_look(bins, _BINS)
    before, after = np.split(histogram.at(ranks) - low, 2)
    knots = before + fractions * (after - before)
    if np.diff([0, *knots, high - low]).min() <= 0:
        whole = (yield closer_look(whole, MAX_TIED_VALUES)) if whole.dropped else whole
        if whole.dropped:
            raise ValueError(
                f"ties make the knots coincide, and there are more than {MAX_TIED_VALUES:,} "
                "different values to place them by; give knots=[...]"
            )
        knots = np.quantile(np.unique(whole.bins) - low, probabilities)
    return low, high, knots.tolist()


class Call(NamedTuple):
    """A function of the formula language: what places it, and the type of the basis that results.

    gp depends on the rest of the model, so its function only gathers its settings, and
    `gp.placement` places it after all the others.
    """

    place: Callable[..., Any]
    basis: type[TermBasis]


CALLS = {
    "C": Call(category, Levels),
    "center": Call(center, Rescaled),
    "scale": Call(scale, Rescaled),
    "poly": Call(poly, OrthogonalPolynomials),
    "bs": Call(bs, Splines),
    "rbf": Call(rbf, Bumps),
    "gp": Call(gp, KernelBasis),
}
SINGLE_COLUMN = ("center", "scale")  # Only these may be a response, or stand inside a function.


def place(formula: "Formula", template: pd.DataFrame, add_up: AddUp) -> dict[str, TermBasis]:
    """Place the basis of each category and call, by label, except the gp terms.

    All the terms' questions are asked together, in rounds, and a call waits for those inside it,
    as poly does in poly(scale(x), 2). `template` gives the columns' types, and need have no rows.
    """
    columns = ColumnReader(template, columns_of(bare_columns(formula.factors))).columns
    placings: dict[Node, Placing[TermBasis | None]] = {
        column: _bare_category(column)
        for column in bare_columns(formula.factors)
        if columns[column.name].dtype.kind not in QUANTITIES
    }
    for call in placed_in([*formula.responses, *formula.factors]):
        if call.function != "gp":
            placings[call] = _call(call)

    states: dict[str, TermBasis] = {}
    answers: Mapping[Node, Any] = {}
    while placings:
        questions: dict[Node, Question] = {}
        for node in list(placings):
            if any(inner in placings for inner in placed_in(node.arguments)):
                continue
            try:
                with np.errstate(all="ignore"):
                    questions[node] = placings[node].send(answers.get(node))
            except StopIteration as finished:
                del placings[node]
                if finished.value is not None:
                    states[node.label] = finished.value
        if questions:
            answers = add_up(partial(_ask, questions, dict(states)))
    return states


def _ask(
    questions: Mapping[Node, Question], states: Mapping[str, TermBasis], frame: pd.DataFrame
) -> Tally:
    part = Evaluator(ColumnReader(frame, columns_of(questions)), states)
    answers = {node: question(part) for node, question in questions.items()}
    return Tally({node: answer for node, answer in answers.items() if answer is not None})


def _call(call: Placed) -> Placing[TermBasis]:
    with about(call.label):
        return (yield from CALLS[call.function].place(*call.arguments, **call.options))


def _bare_category(column: ColumnNode) -> Placing[Levels | None]:
    """A bare column is a category, unless it turns out to hold numbers or dates."""

    def question(part: Evaluator) -> Distinct | None:
        if part.table.kind(column.name) in ("numbers", "dates"):
            return None
        return Distinct.of(part.series(column))

    if (distinct := (yield question)) is None:
        return None
    table = ColumnReader(distinct.values.to_frame(column.name), [column.name])
    spelt = kind_spelt(distinct.values) if table.kind(column.name) == "text" else "text"
    if spelt != "text":  # It would be a category only because it was not read properly.
        raise ValueError(
            f"Column {column.name!r} looks like mostly {spelt}, but holds "
            f"{table.describe(column.name)}; correct or convert it, or write it in C() to use it "
            "as a category."
        )
    with about(column.label):
        return Levels(occurring(distinct), 0)
