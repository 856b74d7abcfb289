"""The reference grid of emmeans (Searle, Speed and Milliken, 1980), which is never written out.

Each predictor has some values: a category's levels, a number's mean or its only two values, or
those that `at` gives. The grid is their product, less the cells that nesting rules out. There is
one result for each combination of the `kept` predictors, and it averages over the others with
equal weights.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from truepost.analytic.state import State
from truepost.arrays import Array
from truepost.effects.arguments import require_few_results, values_at
from truepost.effects.factors import Nesting, derived_factors, usual_values
from truepost.features.categories import as_level
from truepost.features.nodes import Node, columns_of
from truepost.tables.names import listing
from truepost.wording import listed

MAX_VALUES = 50_000_000  # held to average one term

_MOST_NAMED = 8


@dataclass(frozen=True, eq=False)
class Subgrid:
    """The grid of a few predictors, as the rows of `frame`.

    Each row of `weights` is one average over those rows, and result i takes average `cell_of[i]`.
    """

    frame: pd.DataFrame
    weights: sparse.csr_array
    cell_of: NDArray[np.intp]

    def average(self, values: Any) -> Array:
        """Turn values for each row of `frame` into their average in each result."""
        return (self.weights @ np.asarray(values, dtype=float))[self.cell_of]


@dataclass(frozen=True, eq=False)
class Grid:
    """The values of each predictor, of which the results keep some apart and average the rest.

    The last of `kept` changes fastest. The answers depend only on the predictors that are `needed`.
    A contrast or a slope has a predictor that is `moved`, and the terms without that one cancel.
    Each `derived` factor, such as C(x > 3), stands in `values` under its label, as a predictor of
    its own. The `unknown` numbers have stand-in values, which change no answer.
    """

    state: State
    values: Mapping[str, tuple[Any, ...]]
    kept: tuple[str, ...]
    needed: Collection[str]
    moved: str | None
    nesting: Nesting
    derived: Collection[Node]
    unknown: Collection[str]

    @classmethod
    def of(
        cls,
        state: State,
        kept: Sequence[str],
        at: Any,
        needed: Collection[str],
        moved: str | None = None,
    ) -> Self:
        """Choose every predictor's values: those in the user's `at`, or else its usual ones."""
        features, census, given = state.features, state.census, values_at(state.features, at)
        values: dict[str, Any] = dict(features.levels)
        if census:
            values |= {x: usual_values(features, census, x, *state.ranges[x]) for x in census.means}
        values |= given
        held = {name for name in features.numeric_columns if len(values.get(name) or ()) < 2}
        derived = derived_factors(features, held.difference([moved], kept, given))
        read = columns_of(f for term in features.formula.terms for f in term if f not in derived)
        unknown = [name for name in read if not values.get(name)]
        if asked := [name for name in unknown if name in needed or name in kept]:
            raise ValueError(
                "This fit has no rows, or was saved without its numbers' means or their two values "
                f"to average: give {listing(asked)} in `at`, as in at={{{asked[0]!r}: ...}}, or "
                "fit again."
            )
        values = {name: values.get(name) or state.ranges.get(name, (1.0,))[:1] for name in read}
        values |= {factor.label: levels for factor, levels in derived.items()}
        nesting = Nesting.of(features, census)
        outer = [name for name in nesting.with_outer(kept) if name not in kept]
        return cls(state, values, (*outer, *kept), needed, moved, nesting, derived, unknown)

    @cached_property
    def results(self) -> pd.DataFrame:
        """The values of the kept predictors, with a row for each result."""
        require_few_results(self._least_rows(self.kept))
        rows = pd.DataFrame(index=range(1))
        for name in self.kept:
            rows = self._crossed(rows, name)
        for name in self.kept:
            # If `at` asks only for cells that never occur, they are answered, and flagged.
            if (occurs := self._occurs(rows, name)).any():
                rows = rows.loc[occurs]
        require_few_results(len(rows))
        return rows.reset_index(drop=True)

    @cached_property
    def each_result(self) -> sparse.csr_array:
        """The weighting of the results under which each is an answer by itself."""
        return sparse.csr_array(sparse.eye_array(len(self.results)))

    def subgrid(self, names: Iterable[str], width: int = 1) -> Subgrid:
        """Lay out the grid for a term that reads these predictors and has `width` columns."""
        names = self.nesting.with_outer(names)
        kept = [name for name in names if name in self.kept]
        averaged = [name for name in names if name not in self.kept]
        cell_of = np.zeros(len(self.results), dtype=np.intp)
        if kept:
            cell_of = np.asarray(self.results.groupby(kept, sort=False).ngroup())
        rows = self.results.loc[np.unique(cell_of, return_index=True)[1], kept]
        require_few_values(len(rows) * self._least_rows(averaged) * max(width, len(names)), names)
        cell, weight = np.arange(len(rows)), np.ones(len(rows))
        for name in averaged:
            rows = self._crossed(rows, name)
            occurs = self._occurs(rows, name).reshape(len(cell), -1)
            occurs[~occurs.any(axis=1)] = True  # Such an average rests on empty cells.
            counts, rows = occurs.sum(axis=1), rows.loc[occurs.ravel()]
            cell, weight = np.repeat(cell, counts), np.repeat(weight / counts, counts)
        require_few_values(len(rows) * width, names)
        weights = sparse.csr_array((weight, (cell, np.arange(len(rows)))))
        return Subgrid(rows.reset_index(drop=True), weights, cell_of)

    def labels(self) -> pd.DataFrame:
        """Give `results` with dates in place of days."""
        labels = self.results.copy()
        for name in set(self.kept).intersection(self.state.features.dates):
            labels[name] = with_dates(labels[name].tolist())
        return labels

    def spellings(self, name: str) -> dict[Any, str]:
        """Give each of a predictor's values the text that stands for it in a label."""
        values = self.values[name]
        shown = with_dates(values) if name in self.state.features.dates else values
        return dict(zip(values, map(spelt, shown), strict=True))

    def describe(self, names: Iterable[str]) -> str:
        """Spell out the values of these predictors, as in "x = 2; g = a, b"."""
        each = [f"{n} = {listed(self.spellings(n).values(), _MOST_NAMED)}" for n in names]
        return "; ".join(each[:_MOST_NAMED]) + ("; and more" if each[_MOST_NAMED:] else "")

    def notes(self) -> Iterator[str]:
        """Say what was averaged, and what was held."""
        yield (
            "As in emmeans, other factors and numbers with only two values are averaged with equal "
            "weights, and other numbers are held at their means, unless `at` says otherwise."
        )
        for name in self.nesting.cells:
            outer = " and ".join(self.nesting.with_outer([name])[:-1])
            yield f"{name} is nested in {outer}, so only its filled cells count."
        others = [name for name in self.values if name not in (*self.kept, *self.unknown)]
        if averaged := [name for name in others if len(self.values[name]) > 1]:
            yield f"Averaged over {self.describe(averaged)}."
        if held := [name for name in others if len(self.values[name]) == 1]:
            yield f"Held at {self.describe(held)}."

    def _crossed(self, rows: pd.DataFrame, name: str) -> pd.DataFrame:
        """Repeat each row for every value of one more predictor."""
        values, names = pd.Index(self.values[name]), [*rows.columns, name]
        require_few_values(len(rows) * len(values) * len(names), names)
        crossed = rows.iloc[np.arange(len(rows)).repeat(len(values))].reset_index(drop=True)
        crossed[name] = values[np.tile(np.arange(len(values)), len(rows))]
        return crossed

    def _occurs(self, rows: pd.DataFrame, name: str) -> NDArray[np.bool_]:
        """Say of each row whether its level of `name` occurs within the levels around it."""
        return self.nesting.are_filled(rows, self.nesting.cells.get(name, {}))

    def _least_rows(self, names: Iterable[str]) -> int:
        return math.prod(len(self.values[name]) for name in names if name not in self.nesting.cells)


def spelt(value: Any) -> str:
    """Write a level, a number or a date as text for a label."""
    return f"{value:.12g}" if isinstance(value, float) else str(as_level(value))


def with_dates(values: Iterable[Any]) -> list[Any]:
    """Turn days into dates, to the millisecond, which is within a float's resolution."""
    return [
        pd.Timestamp(np.datetime64(round(x * 86_400_000), "ms")) if isinstance(x, float) else x
        for x in values
    ]


def require_few_values(count: int, names: Sequence[str]) -> None:
    if count > MAX_VALUES:
        raise ValueError(
            f"The term that reads {listing(names)} would take more than the limit of "
            f"{MAX_VALUES:,} values to average: give fewer of their values in `at`."
        )
