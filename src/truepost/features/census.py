"""Where the fitted rows lay, as far as a mean or a contrast needs to know.

The census holds each number's mean, the numbers that took only two values, the cells of each term
that had a row, and the categories that are nested in others. Its size does not grow with the rows.
"""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from truepost.arrays import spread_out
from truepost.features.categories import Levels
from truepost.features.columns import ColumnReader
from truepost.features.evaluator import Evaluator
from truepost.features.feature_map import Features
from truepost.features.interface import Finite
from truepost.features.nodes import ColumnNode, LevelMatch, Node, Placed, Term, columns_of
from truepost.tables.kinds import Level

# For some columns of categories, an array with an axis for each, true where a row had those levels.
type FilledCells = Mapping[tuple[str, ...], NDArray[np.bool_]]

# A look at this many rows rules out most columns, which saves reading the others.
_GLANCE = 200


class _SavedCells(msgspec.Struct, forbid_unknown_fields=True):
    columns: tuple[str, ...]
    filled: str  # 1 or 0 for each cell, with the last column's levels changing fastest


class _SavedCensus(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    rows: Annotated[int, msgspec.Meta(ge=0)]
    means: dict[str, Finite]
    cells: list[_SavedCells]
    few_values: dict[str, Annotated[tuple[Finite, ...], msgspec.Meta(max_length=2)]] | None = None
    nested: list[_SavedCells] = []


@dataclass(frozen=True, eq=False)
class Census:
    """The census of two tables is the sum of theirs. Row weights are ignored, as in emmeans.

    `few_values` has the values of each number that took at most two, and is None for a fit that was
    saved without them. `filled` has the cells of each set of categories that a term crosses.
    `nested` has those of each pair (outer, inner) in which no inner level met two outer ones. The
    outer one may be a number with `few_values`.
    """

    rows: int
    means: Mapping[str, float]
    few_values: Mapping[str, tuple[float, ...]] | None
    filled: FilledCells
    nested: FilledCells

    @classmethod
    def of(cls, features: Features, table: ColumnReader) -> Self:
        """Count complete rows that the features accept, in which dates are already days."""
        means, few_values, glance = {}, {}, spread_out(table.rows, _GLANCE)
        for name in features.numeric_columns if table.rows else ():
            x, extent = table.numbers(name), table.extent(name)
            means[name], ends = extent.total / table.rows, sorted({extent.low, extent.high})
            if all(((some == ends[0]) | (some == ends[-1])).all() for some in (x[glance], x)):
                few_values[name] = tuple(ends)
        crossings, levels = _crossings(features), {**features.levels, **few_values}
        evaluator = Evaluator(table, features.states)
        codes = {
            name: evaluator.codes(ColumnNode(name, (), name), Levels(levels[name], 0))
            for name in _categories(features)
        }
        if codes:  # A category may be nested in such a number, as subjects are in a treatment.
            codes |= {k: (table.numbers(k) > x[0]).view(np.uint8) for k, x in few_values.items()}

        def cells(names: tuple[str, ...], rows: Any = slice(None)) -> NDArray[np.bool_]:
            found = np.zeros([len(levels[name]) for name in names], dtype=bool)
            found[*(codes[name][rows] for name in names)] = True
            return found

        likely = (pair for pair in _pairs(features, levels) if _is_nested(cells(pair, glance)))
        nested = {pair: found for pair in likely if _is_nested(found := cells(pair))}
        return cls(table.rows, means, few_values, {k: cells(k) for k in crossings}, nested)

    def __add__(self, other: "Census") -> "Census":
        if not (self.rows and other.rows):
            return self if self.rows else other
        rows, few_values = self.rows + other.rows, None
        means = {k: x + (other.means[k] - x) * other.rows / rows for k, x in self.means.items()}
        if (mine := self.few_values) is not None and (theirs := other.few_values) is not None:
            both = {name: {*mine[name], *theirs[name]} for name in mine if name in theirs}
            few_values = {name: tuple(sorted(x)) for name, x in both.items() if len(x) <= 2}
        nested = _joined(self._nested_on(few_values or {}), other._nested_on(few_values or {}))
        nested = {k: x for k, x in nested.items() if len(x) < x.shape[1] and _is_nested(x)}
        return Census(rows, means, few_values, _joined(self.filled, other.filled), nested)

    def _nested_on(self, values: Mapping[str, tuple[float, ...]]) -> FilledCells:
        """Give `nested` with a row of cells for each of these `values` of an outer number."""
        own = self.few_values or {}
        return {
            names: np.equal.outer(values[outer], own[outer]) @ cells if outer in own else cells
            for names, cells in self.nested.items()
            if (outer := names[0]) in values or outer not in own
        }

    def to_json(self) -> dict[str, Any]:
        """Give the census as plain values that JSON can hold."""

        def written(cells: FilledCells) -> list[_SavedCells]:
            return [
                _SavedCells(k, "".join(np.where(x.ravel(), "1", "0"))) for k, x in cells.items()
            ]

        few_values = None if self.few_values is None else dict(self.few_values)
        saved = _SavedCensus(
            self.rows, dict(self.means), written(self.filled), few_values, written(self.nested)
        )
        return msgspec.json.decode(msgspec.json.encode(saved))

    @classmethod
    def from_json(cls, saved: Any, features: Features) -> Self:
        """Read what `to_json` wrote. An error is a clause, to follow "The file is damaged: "."""
        found = msgspec.convert(saved, _SavedCensus)
        levels = {**features.levels, **(found.few_values or {})}
        pairs = _pairs(features, levels)

        def read(cells: _SavedCells) -> NDArray[np.bool_]:
            shape = [len(levels.get(name, ())) for name in cells.columns]
            if len(cells.filled) != math.prod(shape) or not set(cells.filled) <= {"0", "1"}:
                raise ValueError("its filled cells do not belong to its formula.")
            return np.reshape(list(cells.filled), shape) == "1"

        filled, nested = ({c.columns: read(c) for c in x} for x in (found.cells, found.nested))
        if set(filled) != set(_crossings(features)) or not set(nested) <= set(pairs):
            raise ValueError("its filled cells do not belong to its formula.")
        for outer, inner in pairs:  # An early release saved only the terms' cells.
            if (cells := filled.get(tuple(sorted([outer, inner])))) is not None:
                cells = cells if outer < inner else cells.T
                nested |= {(outer, inner): cells} if _is_nested(cells) else {}
        if set(found.means) != set(features.numeric_columns if found.rows else ()):
            raise ValueError("its means do not belong to its formula.")
        return cls(found.rows, found.means, found.few_values, filled, nested)


def crossed_by(term: Term, levels: Mapping[str, tuple[Level, ...]]) -> tuple[str, ...]:
    """Name the columns whose every level the term tells apart, which `g == "a"` does not."""
    return tuple(sorted(name for name in columns_of(filter(_is_whole, term)) if name in levels))


def _is_whole(factor: Node) -> bool:
    if isinstance(factor, Placed) and not isinstance(factor, LevelMatch) and factor.function == "C":
        factor = factor.arguments[0]
    return isinstance(factor, ColumnNode)


def _crossings(features: Features) -> list[tuple[str, ...]]:
    levels = features.levels
    each = (crossed_by(term, levels) for term in features.formula.terms)
    return [names for names in dict.fromkeys(each) if names]


def _categories(features: Features) -> list[str]:
    return sorted({name for names in _crossings(features) for name in names})


def _pairs(features: Features, levels: Mapping[str, tuple[Any, ...]]) -> list[tuple[str, ...]]:
    """List the (outer, inner) pairs that could be nested, where the inner has more `levels`."""
    inners = _categories(features)
    pairs = itertools.product(
        [*inners, *(k for k in features.numeric_columns if k in levels)], inners
    )
    return [(outer, inner) for outer, inner in pairs if len(levels[outer]) < len(levels[inner])]


def _is_nested(cells: NDArray[np.bool_]) -> bool:
    return bool((cells.sum(axis=0) <= 1).all())


def _joined(first: FilledCells, second: FilledCells) -> FilledCells:
    return {names: cells | second[names] for names, cells in first.items() if names in second}
