"""Take a formula's levels, centres and knots from a table, whether it is held or read in parts.

All the terms' questions are asked together, in rounds, and each round is one pass over the rows.
A call waits for the calls inside it, as poly does in poly(scale(x), 2).
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from truepost.features.calls import CALLS, Placing, Question
from truepost.features.categories import Levels, occurring
from truepost.features.columns import ColumnReader
from truepost.features.evaluator import Evaluator
from truepost.features.formula import Formula
from truepost.features.interface import TermBasis
from truepost.features.nodes import (
    ColumnNode,
    Node,
    Placed,
    about,
    bare_columns,
    columns_of,
    placed_in,
)
from truepost.features.sketches import Distinct
from truepost.tables.held import kind_spelt
from truepost.tables.names import find_columns
from truepost.tables.parts import Tally

type AddUp = Callable[[Callable[[pd.DataFrame], Tally]], Tally]  # over the parts' complete rows


def place(formula: Formula, template: pd.DataFrame, add_up: AddUp) -> dict[str, TermBasis]:
    """Place the basis of each category and call, by label, except the gp terms.

    `template` gives the columns' types, and need have no rows.
    """
    dtypes = template.dtypes.tolist()
    positions = find_columns(formula.input_columns, template.columns)
    placings: dict[Node, Placing[TermBasis | None]] = {
        column: _bare_category(column)
        for column in bare_columns(formula.factors)
        if not _is_quantity(dtypes[positions[column.name]])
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


def needs_sample(formula: Formula, template: pd.DataFrame) -> bool:
    """Say whether freezing needs to see rows, once `place` is done."""
    return bool(placed_in(formula.factors, ["gp"])) or not all(map(_is_quantity, template.dtypes))


def _is_quantity(dtype: Any) -> bool:
    """Say whether the type alone shows that a column holds numbers or dates."""
    return dtype.kind in "fiuM"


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
