"""Which of a grid's means each contrast takes, and with what weights."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truepost.arrays import Array
from truepost.effects.grid import Grid, predictor_named, require_few_results, spelt, value_named
from truepost.features import Features
from truepost.spec import LARGEST_VALUE
from truepost.wording import listed


class _Contrast(NamedTuple):
    """Weights on one predictor's values, by their positions. A pair has no `name` of its own."""

    weights: Mapping[int, float]
    name: str | None = None


@dataclass(frozen=True, eq=False)
class Contrasts:
    """Contrast i is the sum of `signs[i]` times the grid's results `sides[i]`.

    It is the product of its `parts[i]`, which has one contrast for each of the `terms`.
    """

    grid: Grid
    terms: Sequence[str]
    parts: Sequence[Sequence[_Contrast]]
    sides: NDArray[np.intp]
    signs: Array

    @classmethod
    def of(
        cls, features: Features, grid: Grid, terms: Sequence[str], against: Any, weights: Any
    ) -> Self:
        """Contrast the `terms`, which the grid keeps last, at each value of its other columns."""
        for term in (term for term in terms if len(grid.values[term]) < 2):
            raise ValueError(
                f"A contrast needs two values of {term!r}: give them in `at`, as in "
                f"at={{{term!r}: [1, 2]}}, or ask for the slopes of a number."
            )
        if weights is not None and (against is not None or terms[1:]):
            raise ValueError("`weights` takes one term, and cannot go with `against`.")
        given = [] if weights is None else _weighted(features, grid, terms[0], weights)
        controls, by = _controls(features, grid, terms, against), grid.kept[: -len(terms)]
        codes = np.column_stack(
            [
                pd.Index(grid.values[term]).get_indexer(pd.Index(grid.results[term]))
                for term in terms
            ]
        )
        parts, found, asked = [], [], 0
        ends = np.cumsum(np.bincount(grid.cells(by)))
        for run in np.split(np.arange(len(grid)), ends[:-1]):
            # Where one category is nested in another, a run has only some of the levels.
            result = dict(zip(map(tuple, codes[run].tolist()), run.tolist(), strict=True))
            present = [np.unique(own).tolist() for own in codes[run].T]
            each = [given or _pairs(*own) for own in zip(present, controls, strict=True)]
            require_few_results(asked := asked + math.prod(map(len, each)))
            for chosen in (backwards[::-1] for backwards in product(*each[::-1])):
                cells = list(product(*(part.weights for part in chosen)))
                if all(cell in result for cell in cells):
                    signs = product(*(part.weights.values() for part in chosen))
                    found.append(([result[cell] for cell in cells], [*map(math.prod, signs)]))
                    parts.append(chosen)
        if not found:
            raise ValueError(
                f"The levels of {listed(terms)} that this contrasts never occur together, since "
                "one category is nested in another: ask for the means, or leave the inner one out."
            )
        width = max(len(sides) for sides, _ in found)
        sides = np.array([own + own[:1] * (width - len(own)) for own, _ in found])
        signs = np.array([own + [0.0] * (width - len(own)) for _, own in found])
        return cls(grid, terms, parts, sides, signs)

    @property
    def totals(self) -> Array:
        """The sum of each contrast's weights, which is exactly 0 if it is so but for rounding."""
        totals = self.signs.sum(axis=1)
        return np.where(np.abs(totals) > 1e-12 * np.abs(self.signs).sum(axis=1), totals, 0)

    def names(self, sign: str) -> list[str]:
        """Name each contrast, with this `sign` between the two levels of a pair."""
        levels = [[*map(_enclosed, map(spelt, self.grid.shown(term)))] for term in self.terms]
        names = []
        for parts in self.parts:
            each = [
                f" {sign} ".join(own[i] for i in part.weights) if part.name is None else part.name
                for part, own in zip(parts, levels, strict=True)
            ]
            names.append(" by ".join(map(_enclosed, each)) if each[1:] else each[0])
        return names

    def notes(self) -> list[str]:
        """Spell out the user's weights, so that a mistake about the levels' order shows."""
        levels = [*map(spelt, self.grid.shown(self.terms[0]))]
        return [
            f"{name} weighs {listed(f'{levels[i]} by {x:g}' for i, x in weights.items())}."
            for (weights, name), *_ in self.parts
            if name is not None
        ]


def _pairs(levels: Sequence[int], control: int | None) -> list[_Contrast]:
    """List every pair of levels, the earlier less the later, or each other level less a control."""
    if control is not None:
        return [_Contrast({i: 1.0, control: -1.0}) for i in levels if i != control]
    require_few_results(math.comb(len(levels), 2))
    return [_Contrast({i: 1.0, j: -1.0}) for i, j in combinations(levels, 2)]


def _controls(
    features: Features, grid: Grid, terms: Sequence[str], against: Any
) -> list[int | None]:
    if against is None:
        return [None] * len(terms)
    if not isinstance(against, Mapping):
        if terms[1:]:
            raise ValueError(
                f"With several terms, `against` names their controls, as in {{{terms[0]!r}: ...}}."
            )
        against = {terms[0]: against}
    named = {predictor_named(features, name): value for name, value in against.items()}
    if others := [name for name in named if name not in terms]:
        raise ValueError(f"`against` names {listed(others)}, but the terms are {listed(terms)}.")
    return [_position(features, grid, t, named[t]) if t in named else None for t in terms]


def _weighted(features: Features, grid: Grid, term: str, weights: Any) -> list[_Contrast]:
    if not isinstance(weights, Mapping | pd.DataFrame) or not len(weights):
        raise ValueError("`weights` names each contrast, as in weights={'linear': [-1, 0, 1]}.")
    found, count = [], len(grid.values[term])
    for name, own in weights.items():
        if isinstance(own, Mapping | pd.Series):
            by_level = {_position(features, grid, term, level): x for level, x in own.items()}
            if len(by_level) < len(own):
                raise ValueError(f"The weights of {name!r} name a level twice; remove one.")
        elif pd.api.types.is_list_like(own, allow_sets=False) and len(own := list(own)) == count:
            by_level = dict(enumerate(own))
        else:
            raise ValueError(
                f"{name!r} needs {count} weights, in the order {grid.describe([term])}, or else "
                "its weights by level."
            )
        values = by_level.values()
        if not (
            all(isinstance(x, Real) and abs(float(x)) <= LARGEST_VALUE for x in values)
            and any(values)
        ):
            raise ValueError(f"The weights of {name!r} must be finite numbers, and not all 0.")
        found.append(_Contrast({i: float(x) for i, x in sorted(by_level.items()) if x}, str(name)))
    return found


def _position(features: Features, grid: Grid, term: str, value: Any) -> int:
    if (found := value_named(features, term, value)) not in grid.values[term]:
        raise ValueError(f"{value!r:.80} is not among {grid.describe([term])}: add it to `at`.")
    return grid.values[term].index(found)


def _enclosed(name: str) -> str:
    return f"({name})" if " - " in name or " / " in name else name
