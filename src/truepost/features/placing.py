"""Freeze a formula on a table that is only ever seen a part at a time.

Levels, centres and knots are those that the whole table would give. Terms share their passes over
it: one for each depth of nesting, and one or two more for the quantiles of `bs(x, df=...)`.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from truepost.arrays import Array
from truepost.features.bases import (
    OrthogonalPolynomials,
    Splines,
    Standardised,
    _bounds,
    _increasing,
    _quantile_knots,
)
from truepost.features.columns import Table
from truepost.features.evaluation import Evaluator, State, about
from truepost.features.expressions import PLACEMENTS
from truepost.features.formula import Formula
from truepost.features.frozen import Features
from truepost.features.limits import MAX_DEGREE
from truepost.features.nodes import Column, Match, Node, Placed
from truepost.features.sketches import Histogram, Moments
from truepost.tables.kinds import MAX_LEVELS
from truepost.tables.parts import Tally, stacked

type AddUp = Callable[[Callable[[pd.DataFrame], Tally]], Tally]

MAX_TIED_VALUES = 5_000_000
_BINS = 1 << 16


def needs_rows(formula: Formula, template: pd.DataFrame) -> bool:
    """False if the columns' types alone settle the features."""
    nodes = (node for root in (*formula.responses, *formula.factors) for node in root.walk())
    typed = all(dtype.kind in "fiuM" for dtype in template.dtypes)
    return not typed or any(isinstance(node, Placed | Match) for node in nodes)


def freeze_in_passes(
    formula: Formula, add_up: AddUp, freeze: Callable[[list[pd.DataFrame]], Features]
) -> Features:
    """`add_up(f)` adds f(part) over the complete rows.

    `freeze` is called once, to freeze on a sample and these further rows: one of each level, and
    the extremes. It makes all the usual checks, and then exact states replace all but a gp's.
    """
    roots = (*formula.responses, *formula.factors)
    waiting: list[Node] = [factor for factor in formula.factors if isinstance(factor, Column)]
    waiting += dict.fromkeys(
        node for root in roots for node in root.walk() if _function(node) in PLACEMENTS
    )
    states: dict[str, State] = {}
    examples, histograms = [], {}
    while waiting:
        ready = [node for node in waiting if _is_ready(node, states)]
        waiting = [node for node in waiting if node not in ready]
        found = add_up(partial(_look, ready, dict(states)))
        for node in ready:
            if (node, "examples") in found:
                examples.append(found[node, "examples"].rows)
                states[node.label] = _place(node, found)
            if (node, "order") in found:
                histograms[node] = found[node, "order"]
    states |= _with_quantile_knots(histograms, states, add_up)
    rough = freeze(examples)
    return Features._assemble(formula, {**rough._states, **states}, rough.dates)


@dataclass(frozen=True, eq=False)
class _Examples:
    """The first row with each of the first `most` values and, for numbers, the two extremes."""

    most: int
    rows: pd.DataFrame
    values: pd.Series

    def thinned(self) -> Self:
        kept = np.flatnonzero(~self.values.duplicated())[: self.most]
        if self.values.dtype.kind == "f":
            kept = np.union1d(kept, [self.values.argmin(), self.values.argmax()])
        return replace(self, rows=self.rows.iloc[kept], values=self.values.iloc[kept])

    def __add__(self, later: Self) -> Self:
        values = stacked([each.values.to_frame("values") for each in (self, later)])["values"]
        return replace(self, rows=stacked([self.rows, later.rows]), values=values).thinned()


def _function(node: Node) -> str | None:
    if isinstance(node, Placed):
        return node.function
    return "C" if isinstance(node, Match) else None


def _options(node: Node) -> Mapping[str, Any]:
    if isinstance(node, Placed):
        return node.options
    return {"reference": node.level} if isinstance(node, Match) else {}


def _is_ready(node: Node, states: Mapping[str, State]) -> bool:
    inner = (each for argument in node.arguments for each in argument.walk())
    return all(each.label in states for each in inner if _function(each))


def _evaluator(
    nodes: Sequence[Node], states: Mapping[str, State], frame: pd.DataFrame
) -> Evaluator:
    return Evaluator(Table(frame, [name for node in nodes for name in node.columns]), states)


def _look(nodes: Sequence[Node], states: Mapping[str, State], frame: pd.DataFrame) -> Tally:
    """What placing these nodes needs to know of one part."""
    evaluator, found = _evaluator(nodes, states, frame), Tally()
    for node in nodes:
        if isinstance(node, Column) and evaluator.table.kind(node.name) in ("numbers", "dates"):
            continue
        function, options = _function(node) or "C", _options(node)
        if function == "C":
            values = evaluator.series(node.arguments[0] if node.arguments else node)
            found[node, "examples"] = _Examples(MAX_LEVELS + 1, frame, values).thinned()
            continue
        x = evaluator.numbers(node.arguments[0])
        found[node, "examples"] = _Examples(MAX_DEGREE + 2, frame, pd.Series(x)).thinned()
        if function in ("center", "scale", "poly") and not options.get("raw"):
            degree = options.get("degree", 1)
            size = int(degree) + 2 if degree in range(MAX_DEGREE + 1) else 2
            found[node, "moments"] = Moments.of(x, size)
        elif function == "bs" and options.get("df") is not None:
            found[node, "order"] = Histogram.of(_within_bounds(node, x), _BINS)
    return found


def _place(node: Node, found: Tally) -> State:
    """The examples alone give levels and ranges, and every refusal of the term's options."""
    examples, function, options = found[node, "examples"], _function(node) or "C", _options(node)
    x = examples.values if function == "C" else examples.values.to_numpy()
    if isinstance(node, Column):
        table = Table(examples.rows, [node.name])
        if table.kind(node.name) == "text":
            table.require_words(node.name)
    with about(node), np.errstate(all="ignore"):
        if function == "C" and len(x) > MAX_LEVELS and "levels" not in options:
            raise ValueError(
                f"there are more levels than the limit of {MAX_LEVELS:,}; "
                "leave out a column of IDs, or merge rare levels"
            )
        if (node, "order") in found:  # for now, so that there is something to put knots between
            x = np.append(x, _bounds(x, options.get("lower_bound"), options.get("upper_bound")))
        state = PLACEMENTS[function](x, **options)
    if (moments := found.get((node, "moments"))) is None:
        return state
    degree = len(state.shifts) if isinstance(state, OrthogonalPolynomials) else 1
    a, b = moments.recurrence(degree)
    mean, count = moments.origin + float(a[0]), moments.count
    if function == "center":
        return Standardised(mean, 1.0)
    sd = float(b[0]) * math.sqrt(count / (count - 1))
    if function == "scale":
        return Standardised(mean, sd)
    shifts = (a - (mean - moments.origin)) / sd
    norms = (math.sqrt(count), *(b / sd).tolist())
    return OrthogonalPolynomials(mean, sd, tuple(shifts.tolist()), norms)


def _with_quantile_knots(
    histograms: Mapping[Node, Histogram], states: Mapping[str, State], add_up: AddUp
) -> dict[str, Splines]:
    """Each pass looks closer into the bins that hold the quantiles, until they hold one value."""
    rough = {node: state for node in histograms if isinstance(state := states[node.label], Splines)}
    found, fractions, closer, ranks = {}, {}, {}, {}
    for node, state in rough.items():
        if count := int(histograms[node].counts.sum()):
            position = np.linspace(0, 1, len(state.knots))[1:-1] * (count - 1)
            fractions[node], below = np.modf(position)
            ranks[node] = np.append(below, np.minimum(below + 1, count - 1)).astype(np.int64)
            closer[node] = histograms[node]
    while coarse := [node for node in closer if closer[node].dropped and len(ranks[node])]:
        for node in coarse:
            closer[node], ranks[node] = closer[node].around(ranks[node])
        closer |= add_up(partial(_look_closer, {n: closer[n] for n in coarse}, states, None))
    for node, state in rough.items():
        knots, span = [], state.knots[-1]
        if len(state.knots) > 2 and node in closer:
            low, high = np.split(closer[node].at(ranks[node]) - state.origin, 2)
            knots = (low + fractions[node] * (high - low)).tolist()
        if len(knots) < len(state.knots) - 2 or not _increasing((0.0, *knots, span)):
            z = _distinct(node, histograms[node], states, add_up) - state.origin
            with about(node):
                knots = _quantile_knots(z, len(state.knots) - 2, span)
        found[node.label] = replace(state, knots=(0.0, *knots, span))
    return found


def _distinct(node: Node, first: Histogram, states: Mapping[str, State], add_up: AddUp) -> Array:
    """Where ties would make knots coincide, they go by the different values, which must be held."""
    if first.dropped:
        first = add_up(partial(_look_closer, {node: first}, states, MAX_TIED_VALUES))[node]
    if first.dropped:
        raise ValueError(
            f"In {node.label}, ties make the knots coincide, and there are more than "
            f"{MAX_TIED_VALUES:,} different values to place them by; give knots=[...]."
        )
    return first.values


def _look_closer(
    bins: Mapping[Node, Histogram],
    states: Mapping[str, State],
    most: int | None,
    frame: pd.DataFrame,
) -> Tally:
    evaluator, found = _evaluator(list(bins), states, frame), Tally()
    for node, histogram in bins.items():
        x = _within_bounds(node, evaluator.numbers(node.arguments[0]))
        found[node] = Histogram.of(x[histogram.holds(x)], most or _BINS)
    return found


def _within_bounds(node: Node, x: Array) -> Array:
    lower, upper = (_options(node).get(name) for name in ("lower_bound", "upper_bound"))
    x = x[x >= lower] if isinstance(lower, int | float) else x
    return x[x <= upper] if isinstance(upper, int | float) else x
