"""What a mean treats as a factor, beyond the formula's columns of categories, and how they nest.

As in emmeans, a number that took only two values is averaged over both, and a nested category is
averaged only over the levels that occur within each level of the categories around it.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truepost.arrays import EPSILON
from truepost.effects.derivatives import COMPARISONS
from truepost.features import Features
from truepost.features.categories import Levels
from truepost.features.census import Census, FilledCells, crossed_by
from truepost.features.nodes import ColumnNode, Node, OperationNode, columns_of


@dataclass(frozen=True, eq=False)
class Nesting:
    """For each nested category, the cells that it fills with the categories around it."""

    levels: Mapping[str, tuple[Any, ...]]
    cells: dict[str, FilledCells]

    @classmethod
    def of(cls, features: Features, census: Census | None) -> Self:
        """Find the nesting that the formula states, as `a / b` does, or that the rows show."""
        if census is None or not census.rows:
            return cls(features.levels, {})
        nesting = cls({**features.levels, **(census.few_values or {})}, {})
        shown = [(names[1], names, cells) for names, cells in census.nested.items()]
        for inner, names, cells in (*_stated_nests(features, census), *shown):
            outer = [name for name in names if name != inner and len(nesting.levels[name]) > 1]
            if outer and inner not in nesting.with_outer(outer):
                nesting.cells[inner] = {**nesting.cells.get(inner, {}), names: cells}
        return nesting

    def with_outer(self, names: Iterable[str]) -> list[str]:
        """List these names, each after all the categories in which it is nested."""
        found: dict[str, None] = {}
        for name in names:
            outer = [each for key in self.cells.get(name, ()) for each in key if each != name]
            found |= dict.fromkeys([*self.with_outer(outer), name])
        return list(found)

    def are_filled(self, rows: pd.DataFrame, filled: FilledCells) -> NDArray[np.bool_]:
        """Say of each row whether its levels make a cell that is true in every one of `filled`."""
        found = np.ones(len(rows), dtype=bool)
        for names, cells in filled.items():
            codes = [pd.Index(self.levels[n]).get_indexer(pd.Index(rows[n])) for n in names]
            found &= cells[*codes] & (np.min(codes, axis=0) >= 0)
        return found


def _stated_nests(features: Features, census: Census) -> Iterator[tuple[str, tuple[str, ...], Any]]:
    """Yield each category that is nested by the formula, its nest's names, and their filled cells.

    An outer category is in every term of the inner one, and in some other term too.
    """
    terms = [(columns_of(t), crossed_by(t, features.levels)) for t in features.formula.terms]
    for inner in features.levels:
        own = [crossed for read, crossed in terms if inner in read]
        if own and all(inner in crossed for crossed in own):
            apart = {name for read, crossed in terms if inner not in read for name in crossed}
            names = tuple(name for name in own[0] if name in {inner, *apart.intersection(*own)})
            others = tuple(axis for axis, name in enumerate(own[0]) if name not in names)
            yield inner, names, census.filled[own[0]].any(axis=others)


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
    """Say whether this is a comparison, or a product of comparisons."""
    function = node.function if isinstance(node, OperationNode) else None
    joins = function in (np.positive, np.multiply)
    return function in COMPARISONS or (joins and all(map(_is_condition, node.arguments)))
