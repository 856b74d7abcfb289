"""Means, contrasts and slopes. Each is linear in the weights, so its posterior is a mixture of
Gaussians, from which the interval and the probability of its sign are read.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from truepost.analytic.solution import Solution
from truepost.analytic.state import State
from truepost.arrays import Array
from truepost.effects.combinations import Combinations, combine, partners
from truepost.effects.factors import Nesting, is_straight
from truepost.effects.flags import Support
from truepost.effects.grid import Grid, predictor_named, spelt
from truepost.effects.response import Response, ResponseScale, responses_on
from truepost.effects.results import beside, with_notes
from truepost.effects.weightings import Contrasts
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
    by, (term,) = _kept(features, [term], by)
    needed = features.formula.predictor_columns
    support = Support(state, grid := Grid.of(state, term, [*by, term], at, needed), needed)
    found = combine(features, grid, needed)
    steps = found.matrix - state.summary.means[: len(features.names)]
    question = _Question("means", support, found, steps, grid.labels()[[term, *grid.kept[:-1]]])
    return question.answer(solutions, interval, scale)


def contrasts(
    state: State,
    solutions: Sequence[Solution],
    term: str | Sequence[str],
    by: By = None,
    at: At = None,
    interval: float = 0.9,
    scale: ResponseScale = "model",
    against: Any = None,
    weights: Any = None,
) -> pd.DataFrame:
    """Give contrasts of the means of `term` or, for several terms, contrasts of contrasts."""
    features = state.features
    by, terms = _kept(features, term, by)
    nesting = Nesting.of(features, state.census)
    moved = [name for each in terms for name in nesting.within(each)]
    needed, own = {other for name in moved for other in partners(features, name)}, terms[0]
    grid = Grid.of(state, own, [*by, *terms], at, needed)
    chosen = Contrasts.of(features, grid, terms, against, weights)
    if chosen.totals.any():  # The other terms no longer cancel.
        if scale == "response":
            raise ValueError("On the response scale, a contrast's weights must add up to 0.")
        needed, own = features.formula.predictor_columns, None
        grid = Grid.of(state, terms[0], [*by, *terms], at, needed)
    found = combine(features, grid, needed, chosen)
    steps = found.matrix - np.outer(chosen.totals, state.summary.means[: len(features.names)])
    steps /= np.abs(chosen.signs).max(axis=1, keepdims=True)
    labels = grid.labels().drop(columns=terms).iloc[chosen.sides[:, 0]].reset_index(drop=True)
    support = Support(state, grid, needed, own)
    return _Question("contrasts", support, found, steps, labels, chosen).answer(
        solutions, interval, scale
    )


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
    contrasts: Contrasts | None = None

    def answer(self, solutions: Sequence[Solution], interval: Any, scale: str) -> pd.DataFrame:
        tail, features, tables = tail_of(interval), self.support.state.features, []
        responses, notes = responses_on(features, scale), self.support.grid.notes()
        flags, reasons = self.support.judge(self.combinations, self.steps)
        for solution in solutions:
            name = features.responses[solution.output]
            response = responses[name] if responses else None
            first: dict[str, Any] = {"response": name} if len(features.responses) > 1 else {}
            if self.contrasts:
                sign = "/" if response and response.has_ratios else "-"
                first["contrast"] = self.contrasts.names(sign)
                notes += self.contrasts.notes()
            numbers = self._numbers(solution, tail, response)
            last = {key: numbers.pop(key) for key in ["p_positive"] if key in numbers}
            table = beside(self.labels, first | numbers | {"extrapolating": flags} | last)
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

    def _units(self, name: str, response: Response | None) -> list[str]:
        features, term = self.support.state.features, self.support.term
        step = "day" if term in features.dates else f"unit of {term}"
        notes = [f"Slopes are per {step}."] * (self.kind == "slopes")
        notes += ["The offset is held at 0."] * bool(
            features.formula.offsets and self.kind == "means"
        )
        if (link := features.link).undone:
            name += "" if features.event is None else f" = {features.event}"
            if response is None:
                return [
                    *notes,
                    f"The results are on the scale of the log {link.exponential} of {name}.",
                ]
            if self.kind == "means":
                return [*notes, f"Each is the median of the {link.undone} of {name}."]
            per = f" per {step}" * (self.kind == "slopes")
            return [
                f"The {self.kind} are {link.exponential} ratios{per}, for {name}, and p_positive "
                "is the probability of a value above 1."
            ]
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


def _named(features: Features, by: Any) -> list[str]:
    given = [] if by is None else list(by) if pd.api.types.is_list_like(by) else [by]
    names = [predictor_named(features, name) for name in given]
    if len(set(names)) < len(names):
        raise ValueError(f"{by!r:.80} names a predictor twice; remove one.")
    return names


def _kept(features: Features, term: Any, by: By) -> tuple[list[str], list[str]]:
    """Find the formula's spellings of the names in `by`, and of one term or several."""
    terms, names = _named(features, term) or [predictor_named(features, "")], _named(features, by)
    for name in (name for name in terms if name in names):
        raise ValueError(f"{name!r} is the term, so it cannot be in `by` too; remove it there.")
    return names, terms
