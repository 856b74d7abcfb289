"""What a mean treats as a factor, beyond the formula's columns of categories, and how they nest.

As in emmeans, a number that took only two values is averaged over both, and a nested category is
averaged only over the levels that occur within each level of the categories around it.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truepost.arrays import EPSILON
from truepost.features import Features
from truepost.features.categories import Levels
from truepost.features.census import Census, FilledCells, crossed_by
from truepost.features.nodes import ColumnNode, Node, OperationNode, columns_of

_COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)


@dataclass(frozen=True, eq=False)
class Nesting:
    """For each nested category, the cells that it fills with the categories around it."""

    levels: Mapping[str, tuple[Any, ...]]
    cells: dict[str, FilledCells]

    @classmethod
    def of(cls, features: Features, census: Census | None) -> Self:
        """Find the nesting that the formula states, as `a / b` does, or that the rows show."""
        levels = features.levels
        if census is None or not census.rows:
            return cls(levels, {})
        nesting = cls({**levels, **(census.few_values or {})}, {})
        terms = [(columns_of(term), crossed_by(term, levels)) for term in features.formula.terms]
        for inner in levels:
            own = [crossed for read, crossed in terms if inner in read]
            if own and all(inner in crossed for crossed in own):
                # An outer category is in every term of the inner one, and in some other term too.
                apart = {name for read, crossed in terms if inner not in read for name in crossed}
                outer = apart.intersection(*own)
                others = tuple(i for i, name in enumerate(own[0]) if name not in {*outer, inner})
                names = tuple(name for name in own[0] if name in {*outer, inner})
                nesting._add(inner, names, census.filled[own[0]].any(axis=others))
        for (outer, inner), cells in census.nested.items():
            nesting._add(inner, (outer, inner), cells)
        return nesting

    def _add(self, inner: str, names: tuple[str, ...], cells: Any) -> None:
        outer = [name for name in names if name != inner and len(self.levels[name]) > 1]
        if outer and inner not in self.with_outer(outer):
            self.cells[inner] = {**self.cells.get(inner, {}), names: cells}

    def with_outer(self, names: Collection[str]) -> list[str]:
        """List these names, each after all the categories in which it is nested."""
        found: dict[str, None] = {}
        for name in names:
            outer = [each for key in self.cells.get(name, ()) for each in key if each != name]
            found |= dict.fromkeys([*self.with_outer(outer), name])
        return list(found)

    def within(self, outer: str) -> list[str]:
        """List this name and all the categories that are nested in it."""
        inner = (name for name in self.cells if name != outer)
        return [outer, *(name for name in inner if outer in self.with_outer([name]))]

    def occurs(self, inner: str, rows: pd.DataFrame) -> NDArray[np.bool_]:
        """Say of each row whether its level of `inner` occurs within its outer levels."""
        found = np.ones(len(rows), dtype=bool)
        for names, cells in self.cells.get(inner, {}).items():
            codes = np.array(
                [pd.Index(self.levels[n]).get_indexer(pd.Index(rows[n])) for n in names]
            )
            found &= cells[*codes] & (codes >= 0).all(axis=0)
        return found


def usual_values(
    features: Features, census: Census, name: str, low: float, high: float
) -> tuple[float, ...] | None:
    """Give a number's two values if it took only two, and otherwise its mean.

    The result is None if the fit was saved without saying which, and that could matter.
    """
    mean = float(np.clip(census.means[name], low, high))  # against rounding
    if census.few_values is not None or low == high:
        return (census.few_values or {}).get(name, (mean,))
    # With only two values, this is the number of rows that have the higher one.
    count = census.rows * (mean - low) / (high - low)
    rounding = 1e3 * EPSILON * census.rows * max(abs(low), abs(high)) / (high - low)
    is_midway = abs(count - census.rows / 2) <= rounding
    if abs(count - round(count)) > rounding or (is_midway and is_straight(features, name)):
        return (mean,)
    return None


def is_straight(features: Features, name: str) -> bool:
    """Say whether the mean's slope along this number is plainly the same at all its values."""

    def is_line(factor: Node) -> bool:
        state = features.states.get(factor.label)
        affine = state is not None and state.is_line
        return isinstance(factor, ColumnNode) or (affine and is_line(factor.arguments[0]))

    each = [[f for f in term if name in f.columns] for term in features.formula.terms]
    return all(len(factors) < 2 and all(map(is_line, factors)) for factors in each)


def derived_factors(features: Features, numbers: Collection[str]) -> dict[Node, tuple[Any, ...]]:
    """Find the factors that the formula makes from these `numbers` alone, with their levels.

    `C(x > 3)` is always one. `I(x > 3)` is one unless x also enters as a number, since the step
    is then part of a curve along x.
    """
    factors = dict.fromkeys(factor for term in features.formula.terms for factor in term)
    found: dict[Node, tuple[Any, ...]] = {}
    for factor in factors:
        if isinstance(state := features.states.get(factor.label), Levels):
            found[factor] = state.values
    curved = set(columns_of(f for f in factors if f not in found and not _is_condition(f)))
    found |= {f: (0.0, 1.0) for f in factors if _is_condition(f) and curved.isdisjoint(f.columns)}
    return {
        factor: levels
        for factor, levels in found.items()
        if not isinstance(factor, ColumnNode) and all(name in numbers for name in factor.columns)
    }


def _is_condition(node: Node) -> bool:
    if not isinstance(node, OperationNode):
        return False
    joins = node.function in (np.positive, np.multiply)
    return node.function in _COMPARISONS or (joins and all(map(_is_condition, node.arguments)))
