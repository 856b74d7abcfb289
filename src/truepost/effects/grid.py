"""The reference grid of emmeans (Searle, Speed and Milliken, 1980), which is never written out.

Each predictor has some values: a category's levels, a number's mean or its only two values, or
those that `at` gives. The grid is their product, less the cells that nesting rules out. There is
one result for each combination of the `kept` predictors, and it averages over the others with
equal weights.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from truepost.analytic.state import State
from truepost.effects.factors import Nesting, derived_factors, usual_values
from truepost.features import Features
from truepost.features.categories import as_level, kind_of
from truepost.features.census import crossed_by
from truepost.features.columns import ColumnReader
from truepost.features.nodes import Node, columns_of
from truepost.spec import LARGEST_VALUE
from truepost.tables.kinds import Level
from truepost.tables.names import composed, listing, match_columns

MAX_RESULTS = 20_000
MAX_VALUES = 50_000_000  # held to average one term

_MOST_NAMED = 8
_CONVENTION = (
    "As in emmeans, other factors and numbers with only two values are averaged with equal "
    "weights, and other numbers are held at their means, unless `at` says otherwise."
)


@dataclass(frozen=True, eq=False)
class Subgrid:
    """The grid of a few predictors, as the rows of `frame`.

    Each row of `weights` is one average over those rows, and result i takes average `cell_of[i]`.
    """

    frame: pd.DataFrame
    weights: sparse.csr_array
    cell_of: NDArray[np.intp]

    def touches(self, rows: Any) -> NDArray[np.bool_]:
        """Say of each result whether its average includes any of the flagged `rows`."""
        return (self.weights @ np.asarray(rows, dtype=float) > 0)[self.cell_of]


@dataclass(frozen=True, eq=False)
class Grid:
    """The values of each predictor, of which the results keep some apart and average the rest.

    The last of `kept` changes fastest. The `free` numbers change no result. Each `derived` factor,
    such as C(x > 3), stands in `values` under its label, as a predictor of its own.
    """

    values: Mapping[str, tuple[Any, ...]]
    kept: tuple[str, ...]
    nesting: Nesting
    dates: Collection[str]
    free: Collection[str]
    derived: Collection[Node]

    @classmethod
    def of(
        cls, state: State, term: str, kept: Sequence[str], at: Any, needed: Collection[str]
    ) -> "Grid":
        """Lay out the grid for a question about `term`, whose answer depends on `needed`."""
        features, census, given = state.features, state.census, _given(state.features, at)
        values: dict[str, tuple[Any, ...]] = dict(features.levels)
        for name in census.means if census else ():
            if census and (usual := usual_values(features, census, name, *state.ranges[name])):
                values[name] = usual
        predictors = features.formula.predictor_columns
        values = {name: values[name] for name in predictors if name in values} | given
        held = [name for name in features.numeric_columns if len(values.get(name, ())) < 2]
        derived = derived_factors(features, set(held).difference([term], kept, given))
        read = columns_of(f for each in features.formula.terms for f in each if f not in derived)
        lacking = [name for name in read if name not in values]
        if asked := [name for name in lacking if name in needed or name in kept]:
            cause = "was saved without its predictors' means"
            if not state.summary.rows:
                cause = "has no rows to take means from"
            elif census:
                cause = "was saved without saying which numbers have only two values to average"
            raise ValueError(
                f"This fit {cause}: give {listing(asked)} in `at`, as in "
                f"at={{{asked[0]!r}: ...}} or --at {asked[0]}=..., or fit again."
            )
        values = {name: own for name, own in values.items() if name in read}
        values |= {name: state.ranges.get(name, (1.0,))[:1] for name in lacking}
        values |= {factor.label: levels for factor, levels in derived.items()}
        nesting = Nesting.of(features, census)
        outer = [name for name in nesting.with_outer(kept) if name not in kept]
        return cls(values, (*outer, *kept), nesting, features.dates, lacking, derived)

    def __len__(self) -> int:
        return len(self.results)

    @cached_property
    def results(self) -> pd.DataFrame:
        """The values of the kept predictors, with a row for each result."""
        sizes = {name: len(self.values[name]) for name in self.kept}
        require_few_results(math.prod(n for k, n in sizes.items() if k not in self.nesting.cells))
        rows = pd.DataFrame(index=range(1))
        for name in self.kept:
            rows = self._crossed(rows, name)
        for name in self.kept:
            # If `at` asks only for cells that never occur, they are answered, and flagged.
            if (occurs := self.nesting.occurs(name, rows)).any():
                rows = rows.loc[occurs]
        require_few_results(len(rows))
        return rows.reset_index(drop=True)

    def cells(self, names: Sequence[str]) -> NDArray[np.intp]:
        """Number the results from 0, with one number for those that agree in these predictors."""
        if not names:
            return np.zeros(len(self), dtype=np.intp)
        return np.asarray(self.results.groupby(list(names), sort=False).ngroup(), dtype=np.intp)

    def subgrid(self, names: Iterable[str], width: int = 1) -> Subgrid:
        """Lay out the grid for a term that reads these predictors and has `width` columns."""
        names = self.nesting.with_outer(list(names))
        kept = [name for name in names if name in self.kept]
        cell_of = self.cells(kept)
        rows = self.results.loc[np.unique(cell_of, return_index=True)[1], kept]
        cell, weight = np.arange(len(rows)), np.ones(len(rows))
        crossed = (name for name in names if name not in (*kept, *self.nesting.cells))
        least = len(rows) * math.prod(len(self.values[name]) for name in crossed)
        require_few_values(least * max(width, len(names)), names)
        for name in (name for name in names if name not in kept):
            rows = self._crossed(rows, name)
            occurs = self.nesting.occurs(name, rows).reshape(len(cell), -1)
            occurs[~occurs.any(axis=1)] = True  # Such an average rests on empty cells.
            counts, rows = occurs.sum(axis=1), rows.loc[occurs.ravel()]
            cell, weight = np.repeat(cell, counts), np.repeat(weight / counts, counts)
        require_few_values(len(rows) * width, names)
        weights = sparse.csr_array((weight, (cell, np.arange(len(rows)))))
        return Subgrid(rows.reset_index(drop=True), weights, cell_of)

    def _crossed(self, rows: pd.DataFrame, name: str) -> pd.DataFrame:
        """Repeat each row for every value of one more predictor."""
        values, names = pd.Index(self.values[name]), [*rows.columns, name]
        require_few_values(len(rows) * len(values) * len(names), names)
        row, value = np.divmod(np.arange(len(rows) * len(values)), len(values))
        crossed = rows.iloc[row].reset_index(drop=True)
        crossed[name] = values[value]
        return crossed

    def labels(self) -> pd.DataFrame:
        """Give `results` with dates in place of days."""
        labels = self.results.copy()
        for name in set(self.kept).intersection(self.dates):
            labels[name] = with_dates(labels[name].tolist())
        return labels

    def shown(self, name: str) -> list[Any]:
        """Give a predictor's values, with dates in place of days."""
        return (with_dates if name in self.dates else list)(self.values[name])

    def describe(self, names: Iterable[str]) -> str:
        """Spell out the values of these predictors, as in "x = 2; g = a, b"."""
        each = [f"{n} = {_some([spelt(value) for value in self.shown(n)], ', ')}" for n in names]
        return _some(each, "; ")

    def notes(self) -> list[str]:
        others = [name for name in self.values if name not in (*self.kept, *self.free)]
        held = [name for name in others if len(self.values[name]) == 1]
        averaged = [name for name in others if len(self.values[name]) > 1]
        nested = {name: self.nesting.with_outer([name])[:-1] for name in self.nesting.cells}
        return [
            _CONVENTION,
            *(
                f"{name} is nested in {' and '.join(outer)}, so only its filled cells count."
                for name, outer in nested.items()
            ),
            *[f"Averaged over {self.describe(averaged)}."] * bool(averaged),
            *[f"Held at {self.describe(held)}."] * bool(held),
        ]


def predictor_named(features: Features, name: object) -> str:
    """Find the formula's spelling of a predictor. A category also goes by its term, C(dose)."""
    predictors, levels = features.formula.predictor_columns, features.levels
    if isinstance(name, str):
        for spelling in (composed(name), composed(name).strip("`")):
            if len(found := match_columns([spelling], predictors)[spelling]) == 1:
                return predictors[found[0]]
        for factor in (factor for term in features.formula.terms for factor in term):
            if factor.label == name and (crossed := crossed_by((factor,), levels)):
                return crossed[0]
        if match_columns([name], features.formula.id_columns)[name]:
            raise ValueError(
                f"{name!r} names groups, and is not a predictor: these results are for a typical "
                "group. For each group's own, use predict, or group_effects in Python."
            )
    advice = f"name one of the columns {listing(predictors)}"
    if not predictors:
        advice = "it has none, so the mean is the intercept in the fit's summary"
    elif pd.api.types.is_list_like(name) or {":", "*"} & set(str(name)):
        advice += ". For an interaction, give the others in `by`, or contrast a list of terms"
    raise ValueError(f"{name!r:.80} is not a predictor of the mean; {advice}.")


def spelt(value: Any) -> str:
    """Write a level, a number or a date as text for a label."""
    return f"{value:.12g}" if isinstance(value, float) else str(as_level(value))


def require_few_results(count: int) -> None:
    if count > MAX_RESULTS:
        raise ValueError(
            f"This asks for {count:,} results, more than the limit of {MAX_RESULTS:,}: use fewer "
            "columns in `by`, or choose some of the levels with `at`."
        )


def require_few_values(count: int, names: Sequence[str]) -> None:
    if count > MAX_VALUES:
        raise ValueError(
            f"The term that reads {listing(names)} would take more than the limit of "
            f"{MAX_VALUES:,} values to average: give fewer of their values in `at`."
        )


def _given(features: Features, at: Any) -> dict[str, tuple[Any, ...]]:
    if at is None:
        return {}
    if not isinstance(at, Mapping | pd.Series):
        raise ValueError(f"`at` gives values by name, as in at={{'x': 2}}, not {at!r:.80}.")
    given = {}
    for key, one_or_more in at.items():
        name = predictor_named(features, key)
        if name in given:
            raise ValueError(f"`at` gives {name!r} twice; list its values together.")
        values = list(one_or_more) if pd.api.types.is_list_like(one_or_more) else [one_or_more]
        require_few_results(len(values))
        given[name] = tuple(value_named(features, name, value) for value in values)
        if not values or len(set(given[name])) < len(values):
            raise ValueError(f"`at` must give {name!r} at least one value, and none twice.")
    return given


def value_named(features: Features, name: str, value: Any) -> Any:
    """Read a user's value of a predictor as one of its levels, as a number, or as days."""
    if name in features.levels:
        return _level(name, value, features.levels[name])
    return (_days if name in features.dates else _number)(name, value)


def _level(name: str, value: Any, levels: tuple[Level, ...]) -> Level:
    """Find the level that `value` means. Text may spell a number or a boolean."""
    kind = kind_of(levels[0])
    with suppress(ValueError):
        level = as_level(value)
        if isinstance(level, str) and kind == "booleans":
            level = {"true": True, "false": False}.get(level.lower(), level)
        elif isinstance(level, str) and kind == "numbers":
            level = int(level) if level.lstrip("-").isdigit() else as_level(float(level))
        if kind_of(level) == kind:
            return levels[levels.index(level)]
    raise ValueError(f"{name!r} has no level {value!r:.80}; its levels are {listing(levels)}.")


def _number(name: str, value: Any) -> float:
    with suppress(ValueError, OverflowError):
        if isinstance(value, Real | str) and abs(number := float(value)) <= LARGEST_VALUE:
            return number
    raise ValueError(f"`at` must give {name!r} a finite number, such as 2.5, not {value!r:.80}.")


def _days(name: str, value: Any) -> float:
    with suppress(ValueError):
        moment = datetime.fromisoformat(value) if isinstance(value, str) else value
        if isinstance(moment, date | np.datetime64):
            frame = pd.DataFrame({name: [pd.Timestamp(moment)]})
            return float(ColumnReader(frame, [name]).numbers(name)[0])
    raise ValueError(f"`at` must give {name!r} a date, such as 2025-01-31, not {value!r:.80}.")


def with_dates(values: Iterable[Any]) -> list[Any]:
    """Turn days into dates, to the millisecond, which is within a float's resolution."""
    return [
        pd.Timestamp(np.datetime64(round(x * 86_400_000), "ms")) if isinstance(x, float) else x
        for x in values
    ]


def _some(texts: Sequence[str], separator: str) -> str:
    hidden = len(texts) - _MOST_NAMED
    return separator.join(texts[:_MOST_NAMED]) + f" and {hidden:,} more" * (hidden > 0)
