"""The feature map φ: a formula, with all that it took from the data held fixed."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truepost.arrays import Array
from truepost.features.bases import Standardised
from truepost.features.categories import Levels, kind_of
from truepost.features.columns import Table
from truepost.features.evaluation import Evaluator, State, place_states
from truepost.features.formula import Formula
from truepost.features.gp.basis import KernelBasis
from truepost.features.gp.terms import place_gp_terms
from truepost.features.kinds import needs_of
from truepost.features.layout import Block, column_names, lay_out, name_of
from truepost.features.nodes import Column, Node, Placed, gp_calls
from truepost.features.saving import checked, states_from_json, states_to_json
from truepost.tables.kinds import Level, Need


@dataclass(frozen=True)
class Features:
    """Turns rows into Φ and y. A row's features never depend on the rows that come with it.

    Two are equal if their formulas, centres, knots and levels are.
    """

    formula: Formula
    _states: Mapping[str, State] = field(repr=False, hash=False)
    _blocks: tuple[Block, ...] = field(repr=False, compare=False)
    names: tuple[str, ...]  # of the design's columns; the intercept, if any, is the first
    dates: tuple[str, ...]  # the columns that held dates, which count as days since 1970-01-01

    @classmethod
    def freeze(
        cls,
        formula: Formula,
        frame: pd.DataFrame,
        *,
        weights: Array | None = None,
        noise_sd: float | None = None,
        prior_sd: float | None = None,
    ) -> Self:
        """Place the formula's bases and levels from `frame`, which has no missing values.

        The row weights, and σ and τ where they are given, matter only to the evidence that
        chooses a gp term's length scales.
        """
        table = Table(frame, (*formula.response_columns, *formula.predictor_columns))
        for response in formula.responses:
            if isinstance(response, Column) and table.kind(response.name) != "numbers":
                raise ValueError(
                    f"The response {response.name!r} holds {table.describe(response.name)}; "
                    "regression needs a column of numbers."
                )
        dates = tuple(
            name
            for name, need in needs_of([formula]).items()
            if need in ("anything", "quantity") and table.kind(name) == "dates"
        )
        states = place_states(table, formula.responses, formula.factors)
        if calls := gp_calls(formula.factors):
            rest = replace(formula, terms=tuple(t for t in formula.terms if not gp_calls(t)))
            states |= place_gp_terms(
                calls,
                cls._assemble(rest, states, dates),
                Evaluator(table, states),
                frame,
                weights=weights,
                noise_sd=noise_sd,
                prior_sd=prior_sd,
            )
        return cls._assemble(formula, states, dates)

    @classmethod
    def _assemble(
        cls, formula: Formula, states: Mapping[str, State], dates: tuple[str, ...]
    ) -> Self:
        for response in formula.responses:
            if isinstance(response, Placed) and not isinstance(
                states[response.label], Standardised
            ):
                raise ValueError(
                    f"{response.label} cannot be a response; regression needs a column of numbers."
                )
        blocks = lay_out(formula.terms, states)
        return cls(formula, states, blocks, column_names(blocks), dates)

    @cached_property
    def responses(self) -> tuple[str, ...]:
        names = tuple(name_of(node, quoted=False) for node in self.formula.responses)
        if len(set(names)) == len(names):
            return names
        return tuple(node.label for node in self.formula.responses)

    @property
    def has_intercept(self) -> bool:
        return () in self.formula.terms

    @cached_property
    def scale_groups(self) -> tuple[int, ...]:
        """An id for each design column, from 0 up. An rbf, bs or gp term's columns share one."""
        owners = [block.scale_group for block in self._blocks for _ in range(block.width)]
        ids: dict[object, int] = {}
        return tuple(ids.setdefault(owner or index, len(ids)) for index, owner in enumerate(owners))

    @cached_property
    def kernels(self) -> tuple[range, ...]:
        """The design columns of each gp term. Over them, |φ|² is at most 1."""
        ends = accumulate(block.width for block in self._blocks)
        return tuple(
            range(end - block.width, end)
            for block, end in zip(self._blocks, ends, strict=True)
            if gp_calls(part.factor for part in block.parts)
        )

    @property
    def length_scales(self) -> Mapping[str, Mapping[str, float]]:
        """For each gp term, the length scale of each input, in that input's units."""
        return {
            call.label: {
                name_of(node, quoted=False): length
                for node, length in zip(call.arguments, basis.length_scales, strict=True)
            }
            for call, basis in self._gp_terms
        }

    @property
    def notes(self) -> tuple[str, ...]:
        """One sentence for each gp term, on what its posterior takes as known."""
        return tuple(basis.note(call) for call, basis in self._gp_terms)

    @property
    def _gp_terms(self) -> list[tuple[Placed, KernelBasis]]:
        pairs = ((call, self._states[call.label]) for call in gp_calls(self.formula.factors))
        return [(call, state) for call, state in pairs if isinstance(state, KernelBasis)]

    @cached_property
    def sources(self) -> tuple[frozenset[str], ...]:
        """The table columns that each design column reads."""
        return tuple(
            frozenset(name for part in block.parts for name in part.factor.columns)
            for block in self._blocks
            for _ in range(block.width)
        )

    @property
    def needs(self) -> dict[str, Need]:
        """What each column held when it was frozen, and so must hold again."""
        formula = self.formula
        columns = (*formula.response_columns, *formula.predictor_columns)
        needs: dict[str, Need] = dict.fromkeys(columns, "numbers")
        for name, values in self.levels.items():
            needs[name] = kind_of(values[0]) if values else "category"
        for name in self.dates:
            needs[name] = "dates"
        return needs

    @property
    def levels(self) -> Mapping[str, tuple[Level, ...]]:
        """The predictor columns that are read as categories, with the values that they may hold."""
        levels: dict[str, tuple[Level, ...]] = {}
        for factor in self.formula.factors:
            for node in factor.walk():
                state = self._states.get(node.label)
                source = node.arguments[0] if node.arguments else node
                if isinstance(state, Levels) and isinstance(source, Column):
                    so_far = levels.get(source.name, state.values)
                    accepted = set(state.values)
                    levels[source.name] = tuple(value for value in so_far if value in accepted)
        return levels

    @cached_property
    def numeric_columns(self) -> tuple[str, ...]:
        categories = self.levels
        return tuple(name for name in self.formula.predictor_columns if name not in categories)

    def with_days(self, frame: pd.DataFrame) -> pd.DataFrame:
        """`frame` with days for dates, once it is seen to have dates just where the fit had."""
        table = Table(frame, [name for name in self.needs if name in frame])
        days, categories = {}, self.levels
        for name in table.columns if len(frame) else ():
            was_dates = name in self.dates
            if was_dates != (table.kind(name) == "dates") and (was_dates or name not in categories):
                raise ValueError(
                    f"Column {name!r} was fitted as {'dates' if was_dates else 'numbers'}, but "
                    f"holds {table.describe(name)}; convert it."
                )
            if was_dates and name not in categories:
                days[name] = table.numbers(name)
        if days:
            frame = frame.copy(deep=False)
            for name, values in days.items():
                frame[name] = values
        return frame

    def design(self, frame: pd.DataFrame) -> Array:
        """Φ, of shape (rows, len(names)): finite, and with one row for each row of `frame`."""
        evaluator = Evaluator(Table(frame, self.formula.predictor_columns), self._states)
        values = {factor: evaluator.factor(factor) for factor in self.formula.factors}
        # Column-major, since it is filled by columns and LAPACK reads it so.
        design = np.empty((len(frame), len(self.names)), order="F")
        start = 0
        for block in self._blocks:
            columns = design[:, start : start + block.width]
            _fill(columns, block, values)
            if len(block.parts) > 1:
                evaluator.require_finite(columns, tuple(part.factor for part in block.parts))
            start += block.width
        return design

    def response(self, frame: pd.DataFrame) -> Array:
        """y, of shape (rows, len(responses)) and finite."""
        evaluator = Evaluator(Table(frame, self.formula.response_columns), self._states)
        return np.column_stack([evaluator.numbers(node) for node in self.formula.responses])

    def to_json(self) -> dict[str, Any]:
        return {
            "formula": self.formula.text,
            "columns": list(self.formula.known_columns),
            "states": states_to_json(self._states),
            "names": list(self.names),
        } | ({"dates": list(self.dates)} if self.dates else {})

    @classmethod
    def from_json(cls, saved: Any) -> Self:
        """The inverse of `to_json`. It needs no data and runs no code."""
        try:
            if not isinstance(saved, dict):
                raise ValueError("they are not an object")
            formula = Formula.parse(
                checked(saved.get("formula"), str, "formula"),
                checked(saved.get("columns"), tuple[str, ...], "columns"),
            )
            dates = checked(saved.get("dates", []), tuple[str, ...], "dates")
            if not set(dates) <= set(formula.known_columns):
                raise ValueError("a date column is not in the formula")
            features = cls._assemble(formula, states_from_json(saved.get("states"), formula), dates)
            if list(features.names) != saved.get("names"):
                raise ValueError("the names do not match the formula and its states")
        except ValueError as error:
            cause = str(error).rstrip(".?")
            raise ValueError(f"The saved features are damaged ({cause}); fit again.") from None
        return features


def _fill(columns: Array, block: Block, values: Mapping[Node, NDArray[Any]]) -> None:
    """Write the row-wise Kronecker product of the block's parts into `columns`."""
    matrices = [
        values[part.factor]
        if part.omitted is None
        else np.delete(values[part.factor], part.omitted, axis=1)
        for part in block.parts
    ]
    width = matrices[0].shape[1] if matrices else 1
    columns[:, :width] = matrices[0] if matrices else 1.0
    with np.errstate(all="ignore"):
        for matrix in matrices[1:]:
            # Backwards, so that the product so far is overwritten last.
            for k in reversed(range(matrix.shape[1])):
                target = columns[:, k * width : (k + 1) * width]
                np.multiply(columns[:, :width], matrix[:, k, None], out=target)
            width *= matrix.shape[1]
