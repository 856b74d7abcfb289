"""Take a formula's levels, centres and knots from a table, whether it is held or read in parts.

All the terms' questions are asked together, in rounds, and each round is one pass over the rows.
A call waits for the calls inside it, as poly does in poly(scale(x), 2).
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
import pandas as pd

from truepost.arrays import Array
from truepost.features.basis import Basis, Part, Placing, Question
from truepost.features.categories import Levels, occurring
from truepost.features.columns import Table
from truepost.features.evaluator import Evaluator
from truepost.features.formula import Formula
from truepost.features.kinds import KINDS
from truepost.features.nodes import Column, Node, Placed, about, columns_of, placed_in
from truepost.features.sketches import Distinct
from truepost.tables.kinds import MAX_LEVELS
from truepost.tables.parts import Tally


class Source(Protocol):
    """The complete rows of a table."""

    @property
    def template(self) -> pd.DataFrame:
        """The columns with their types. It need have no rows."""
        ...

    def add_up(self, of: Callable[[pd.DataFrame], Any], doing: str) -> Any:
        """The sum of `of` over the parts. `doing` is for a progress bar."""

    def sample(self) -> tuple[pd.DataFrame, Array]:
        """As many of the rows as can be held, and their weights."""
        ...


@dataclass(frozen=True, eq=False)
class Held:
    """A table in memory, which is its own template, only part and sample."""

    template: pd.DataFrame
    weights: Array

    def add_up(self, of: Callable[[pd.DataFrame], Any], doing: str) -> Any:
        return of(self.template)

    def sample(self) -> tuple[pd.DataFrame, Array]:
        return self.template, self.weights


def is_quantity(dtype: Any) -> bool:
    """Whether its type alone shows that a column holds numbers or dates."""
    return dtype.kind in "fiuM"


def place(formula: Formula, source: Source) -> dict[str, Basis]:
    """The basis of each category and call, by label, but for the calls that are placed last."""
    columns = Table(source.template, formula.columns).columns
    placings: dict[Node, Placing[Basis | None]] = {
        factor: _bare_category(factor)
        for factor in formula.factors
        if isinstance(factor, Column) and not is_quantity(columns[factor.name].dtype)
    }
    for call in placed_in([*formula.responses, *formula.factors]):
        if not KINDS[call.function].place_last:
            placings[call] = _call(call)

    labels = [node.label for node in placings]
    states: dict[str, Basis] = {}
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
            ask = partial(_ask, questions, dict(states))
            answers = source.add_up(ask, "Placing levels, centres and knots")
    return {label: states[label] for label in labels if label in states}  # in the formula's order


def _ask(
    questions: Mapping[Node, Question], states: Mapping[str, Basis], frame: pd.DataFrame
) -> Tally:
    part = Evaluator(frame, columns_of(questions), states)
    answers = {node: question(part) for node, question in questions.items()}
    return Tally({node: answer for node, answer in answers.items() if answer is not None})


def _call(call: Placed) -> Placing[Basis]:
    with about(call):
        return (yield from KINDS[call.function].place(*call.arguments, **call.options))


def _bare_category(column: Column) -> Placing[Levels | None]:
    """A column outside any call is a category, unless it turns out to hold numbers or dates."""

    def question(part: Part) -> Distinct | None:
        if part.table.kind(column.name) in ("numbers", "dates"):
            return None
        return Distinct.of(part.series(column), MAX_LEVELS)

    if (distinct := (yield question)) is None:
        return None
    table = Table(distinct.values.to_frame(column.name), [column.name])
    if table.kind(column.name) == "text":
        table.require_words(column.name)
    with about(column):
        return Levels(occurring(distinct), 0)
