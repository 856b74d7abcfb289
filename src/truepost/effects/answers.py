"""Means, contrasts and slopes. Each is linear in the weights, so its posterior is a mixture of
Gaussians, from which the interval and the probability of its sign are read.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, Literal

import numpy as np
import pandas as pd

from truepost.analytic.solution import Solution
from truepost.analytic.state import State
from truepost.arrays import Array
from truepost.effects.combinations import Combinations, combine, partners
from truepost.effects.factors import Nesting, is_straight
from truepost.effects.flags import Support
from truepost.effects.grid import Grid, predictor_named, require_few_results, spelt
from truepost.effects.response import Response, ResponseScale, responses_on
from truepost.effects.results import beside, with_notes
from truepost.features import Features
from truepost.posterior.prediction import tail_of

type By = str | Sequence[str] | None
type At = Mapping[str, Any] | None


def means(
    state: State,
    solutions: Sequence[Solution],
    term: str,
    by: By = None,
    at: At = None,
    interval: float = 0.9,
    scale: ResponseScale = "model",
) -> pd.DataFrame:
    """Give the mean at each level of `term`, or at each of its values in `at`."""
    features = state.features
    *by, term = _kept(features, term, by)
    needed = features.formula.predictor_columns
    support = Support(state, grid := Grid.of(state, term, [*by, term], at, needed), needed)
    found = combine(features, grid, needed)
    steps = found.matrix - state.summary.means[: len(features.names)]
    question = _Question("means", support, found, steps, grid.labels()[[term, *grid.kept[:-1]]])
    return question.answer(solutions, interval, scale)


def contrasts(
    state: State,
    solutions: Sequence[Solution],
    term: str,
    by: By = None,
    at: At = None,
    interval: float = 0.9,
    scale: ResponseScale = "model",
) -> pd.DataFrame:
    """Give the difference of every pair of the means of `term`, the earlier less the later."""
    features = state.features
    *by, term = _kept(features, term, by)
    moved = Nesting.of(features, state.census).within(term)
    needed = {other for name in moved for other in partners(features, name)}
    support = Support(state, grid := Grid.of(state, term, [*by, term], at, needed), needed, term)
    pairs = _pairs_of(grid)
    found = combine(features, grid, needed, pairs)
    labels = grid.labels()[list(grid.kept[:-1])].iloc[pairs[:, 0]].reset_index(drop=True)
    question = _Question("contrasts", support, found, found.matrix, labels)
    return question.answer(solutions, interval, scale)


def slopes(
    state: State,
    solutions: Sequence[Solution],
    term: str,
    by: By = None,
    at: At = None,
    interval: float = 0.9,
    scale: ResponseScale = "model",
) -> pd.DataFrame:
    """Give the derivative of the mean along the number `term`, per unit of it, or per day."""
    features = state.features
    term, by = predictor_named(features, term), _named(features, by)
    if term in features.levels:
        raise ValueError(f"{term!r} is a category, so it has no slope: ask for its contrasts.")
    within = partners(features, term)
    needed = within - {term} if is_straight(features, term) else within
    support = Support(state, grid := Grid.of(state, term, by, at, needed), needed, term)
    found = combine(features, grid, within, along=term)
    low, high = state.ranges.get(term, (0.0, 0.0))
    steps = found.matrix * (high - low or abs(high) or 1)
    question = _Question("slopes", support, found, steps, grid.labels())
    return question.answer(solutions, interval, scale)


@dataclass(frozen=True, eq=False)
class _Question:
    """Some answers to work out. `labels` has a row for each, and `steps` go to `Support.judge`."""

    kind: Literal["means", "contrasts", "slopes"]
    support: Support
    combinations: Combinations
    steps: Array
    labels: pd.DataFrame

    def answer(self, solutions: Sequence[Solution], interval: Any, scale: str) -> pd.DataFrame:
        tail, features, tables = tail_of(interval), self.support.state.features, []
        responses, notes = responses_on(features, scale), self.support.grid.notes()
        flags, reasons = self.support.judge(self.combinations, self.steps)
        for solution in solutions:
            name = features.responses[solution.output]
            response = responses[name] if responses else None
            first = {"response": name} if len(features.responses) > 1 else {}
            if self.kind == "contrasts":
                first["contrast"] = self._pairs("/" if response and response.has_ratios else "-")
            numbers = self._numbers(solution, tail, response)
            sign = {key: numbers.pop(key) for key in ["p_positive"] if key in numbers}
            table = beside(self.labels, first | numbers | {"extrapolating": flags} | sign)
            tables.append(table[[*first, *(column for column in table if column not in first)]])
            notes += self._units(name, response)
        if features.groups:
            notes.append("The results are for a typical group, whose effects are 0.")
        notes.append(f"The intervals hold {100 * float(interval):g}% of the posterior.")
        return with_notes(pd.concat(tables, ignore_index=True), [*notes, *reasons])

    def _numbers(
        self, solution: Solution, tail: float, response: Response | None
    ) -> dict[str, Any]:
        found = solution.combinations(self.combinations.matrix, self.combinations.unexpressed)
        lower, median, upper = found.quantiles(tail, 0.5, 1 - tail)
        above, below = found.signs()
        if response is None:
            numbers = {"mean": found.mean, "sd": np.sqrt(found.epistemic_variance)}
        elif self.kind == "means":
            lower, upper = response.bounds(lower, upper, self._place)
            numbers = {"median": response.transform.inverse(median)}
        else:
            lower, upper = np.sort(response.differences(np.array([lower, upper])), axis=0)
            numbers = {"median": response.differences(median)}
            above = above if response.transform.outer[0] > 0 else below
        numbers |= {"lower": lower, "upper": upper}
        return numbers if self.kind == "means" else numbers | {"p_positive": above}

    def _place(self, i: int) -> str:
        return " and ".join(f"{name} = {spelt(self.labels[name].iloc[i])}" for name in self.labels)

    def _pairs(self, sign: str) -> Any:
        grid = self.support.grid
        names = [spelt(value) for value in grid.labels()[grid.kept[-1]].tolist()]
        names = [f"({name})" if " - " in name or " / " in name else name for name in names]
        return [f"{names[i]} {sign} {names[j]}" for i, j in self.combinations.sides]

    def _units(self, name: str, response: Response | None) -> list[str]:
        features, term = self.support.state.features, self.support.term
        step = "day" if term in features.dates else f"unit of {term}"
        notes = [f"Slopes are per {step}."] * (self.kind == "slopes")
        if response is None:
            transformed = name not in features.formula.response_columns
            return notes + [f"The results are on the scale of {name}."] * transformed
        if self.kind == "means" or not response.has_ratios:
            return [
                *notes,
                f"The {self.kind} are given as medians, on the scale of {response.quantity}.",
            ]
        what = f"factors per {step}, on" if self.kind == "slopes" else "ratios of"
        return [
            f"The {self.kind} are {what} the median of {response.ratios_of}, and p_positive is the "
            "probability of a value above 1."
        ]


def _pairs_of(grid: Grid) -> np.ndarray:
    """List the (any, 2) pairs of results that differ only in the last kept predictor."""
    *by, term = grid.kept
    if len(grid.values[term]) < 2:
        raise ValueError(
            f"A contrast needs two values of {term!r}: give them in `at`, as in "
            f"at={{{term!r}: [1, 2]}}, or ask for the slopes of a number."
        )
    counts = np.bincount(grid.cells(by))
    require_few_results(int(counts @ (counts - 1)) // 2)
    if counts.max() < 2:
        raise ValueError(
            f"No two levels of {term!r} occur with the same {' and '.join(by)}, since one category "
            "is nested in another: ask for the means, or leave the inner one out of `by`."
        )
    runs = np.split(np.arange(len(grid)), np.cumsum(counts)[:-1])
    return np.array([pair for run in runs for pair in combinations(run, 2)])


def _named(features: Features, by: Any) -> list[str]:
    given = [] if by is None else list(by) if pd.api.types.is_list_like(by) else [by]
    names = [predictor_named(features, name) for name in given]
    if len(set(names)) < len(names):
        raise ValueError("`by` names a predictor twice; remove one.")
    return names


def _kept(features: Features, term: str, by: By) -> list[str]:
    term, names = predictor_named(features, term), _named(features, by)
    if term in names:
        raise ValueError(f"{term!r} is the term, so it cannot be in `by` too; remove it there.")
    return [*names, term]
