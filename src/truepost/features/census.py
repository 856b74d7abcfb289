"""Where the fitted rows lay: each number's mean, and which cells of each term had a row.

A term has at most as many cells as the limit on design columns, so the size does not grow with
the rows.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Self

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truepost.features.categories import Levels, as_level
from truepost.features.columns import Table
from truepost.features.feature_map import Features
from truepost.features.interface import Finite
from truepost.features.nodes import Column, Match, Node, Placed, Term, columns_of
from truepost.tables.kinds import Level


class _Cells(msgspec.Struct, forbid_unknown_fields=True):
    columns: tuple[str, ...]
    filled: str  # 1 or 0 for each cell, with the last column's levels changing fastest


class _Saved(msgspec.Struct, forbid_unknown_fields=True):
    rows: Annotated[int, msgspec.Meta(ge=0)]
    means: dict[str, Finite]
    cells: list[_Cells]


@dataclass(frozen=True, eq=False)
class Census:
    """Censuses add. The means ignore row weights, as emmeans' do, and need a row to exist.

    `filled` has an array for each set of categories that a term crosses, with an axis for each.
    """

    rows: int
    means: Mapping[str, float]
    filled: Mapping[tuple[str, ...], NDArray[np.bool_]]

    @classmethod
    def of(cls, features: Features, table: Table) -> Self:
        """Of complete rows, with days for dates, that the features accept."""
        numbers = features.numeric_columns if table.rows else ()
        means = {name: table.extent(name).total / table.rows for name in numbers}
        shapes, levels, filled = _shapes(features), features.levels, {}
        crossed = {name for names in shapes for name in names}
        codes = {name: _codes(table.columns[name], levels[name]) for name in crossed}
        for names, shape in shapes.items():
            filled[names] = np.zeros(shape, dtype=bool)
            filled[names][*(codes[name] for name in names)] = True
        return cls(table.rows, means, filled)

    def __add__(self, other: "Census") -> "Census":
        if not (self.rows and other.rows):
            return self if self.rows else other
        rows = self.rows + other.rows
        return Census(
            rows,
            {
                name: x + (other.means[name] - x) * other.rows / rows
                for name, x in self.means.items()
            },
            {names: cells | other.filled[names] for names, cells in self.filled.items()},
        )

    def to_json(self) -> dict[str, Any]:
        cells = [
            {"columns": list(names), "filled": "".join(np.where(cells.ravel(), "1", "0"))}
            for names, cells in self.filled.items()
        ]
        return {"rows": self.rows, "means": dict(self.means), "cells": cells}

    @classmethod
    def from_json(cls, saved: Any, features: Features) -> Self:
        """The inverse of `to_json`. An error is a clause, to follow "The file is damaged: "."""
        found, shapes = msgspec.convert(saved, _Saved), _shapes(features)
        flags = {cells.columns: cells.filled for cells in found.cells}
        sizes = {names: len(text) for names, text in flags.items() if set(text) <= {"0", "1"}}
        if sizes != {names: math.prod(shape) for names, shape in shapes.items()}:
            raise ValueError("its filled cells do not belong to its formula.")
        if set(found.means) != set(features.numeric_columns if found.rows else ()):
            raise ValueError("its means do not belong to its formula.")
        filled = {k: np.reshape(list(flags[k]), shape) == "1" for k, shape in shapes.items()}
        return cls(found.rows, found.means, filled)


def crossed_by(term: Term, levels: Mapping[str, tuple[Level, ...]]) -> tuple[str, ...]:
    """The columns whose every level the term tells apart. `g == "a"` does not."""
    return tuple(sorted(name for name in columns_of(filter(_is_whole, term)) if name in levels))


def _is_whole(factor: Node) -> bool:
    if isinstance(factor, Placed) and not isinstance(factor, Match) and factor.function == "C":
        factor = factor.arguments[0]
    return isinstance(factor, Column)


def _shapes(features: Features) -> dict[tuple[str, ...], tuple[int, ...]]:
    levels = features.levels
    each = (crossed_by(term, levels) for term in features.formula.terms)
    return {names: tuple(len(levels[name]) for name in names) for names in each if names}


def _codes(column: pd.Series, levels: tuple[Level, ...]) -> NDArray[np.intp]:
    codes, distinct = pd.factorize(column)
    return Levels(levels, 0).positions([as_level(value) for value in distinct.tolist()])[codes]
