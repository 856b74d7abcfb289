"""The reference grid of emmeans (Searle, Speed and Milliken, 1980), which is never written out.

Each predictor has some values: a category's levels, a number's mean, or those that `at` gives. The
grid is their product. There is one result for each combination of the `kept` predictors, and it
averages over the others with equal weights.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truepost.analytic.state import State
from truepost.features import Features
from truepost.features.categories import as_level, kind_of
from truepost.features.census import crossed_by
from truepost.features.columns import Table
from truepost.spec import LARGEST_VALUE
from truepost.tables.kinds import Level
from truepost.tables.names import composed, listing, match_columns

MAX_RESULTS = 20_000
MAX_VALUES = 50_000_000  # held to average one term

_MOST_NAMED = 8
_CONVENTION = (
    "As in emmeans, other factors are averaged with equal weights and numbers are held at their "
    "means, unless `at` says otherwise."
)


@dataclass(frozen=True, eq=False)
class Points:
    """The grid of a few predictors: `cells` runs of `size` rows, where a run is to be averaged.

    Result i takes the run `cell_of[i]`.
    """

    frame: pd.DataFrame
    cells: int
    size: int
    cell_of: NDArray[np.intp]

    def by_cell(self, values: np.ndarray) -> np.ndarray:
        """From (rows, any) to (cells, size, any)."""
        return values.reshape(self.cells, self.size, -1)


@dataclass(frozen=True, eq=False)
class Grid:
    """The last of `kept` changes fastest. `free` numbers change no result, and have no mean."""

    values: Mapping[str, tuple[Any, ...]]
    kept: tuple[str, ...]
    dates: Collection[str] = ()
    free: Collection[str] = ()

    @classmethod
    def of(cls, state: State, kept: Sequence[str], at: Any, needed: Collection[str]) -> "Grid":
        """`needed` are the predictors on whose values the answer depends."""
        features, census = state.features, state.census
        values: dict[str, tuple[Any, ...]] = dict(features.levels)
        for name, mean in census.means.items() if census else ():
            values[name] = (float(np.clip(mean, *state.ranges[name])),)  # against rounding
        predictors = features.formula.predictor_columns
        values = {name: values[name] for name in predictors if name in values} | _given(
            features, at
        )
        lacking = [name for name in predictors if name not in values]
        if asked := [name for name in lacking if name in needed or name in kept]:
            cause = (
                "was saved without its predictors' means"
                if state.summary.rows
                else "has no rows to take means from"
            )
            raise ValueError(
                f"This fit {cause}: give {listing(asked)} in `at`, as in "
                f"at={{{asked[0]!r}: ...}} or --at {asked[0]}=..., or fit again."
            )
        values |= {name: state.ranges.get(name, (1.0,))[:1] for name in lacking}
        grid = cls(values, tuple(kept), features.dates, lacking)
        require_few_results(len(grid))
        return grid

    def __len__(self) -> int:
        return math.prod(self.shape)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(self.values[name]) for name in self.kept)

    def positions(self, name: str) -> NDArray[np.intp]:
        """Which of a kept predictor's values each result has."""
        axis = self.kept.index(name)
        return np.arange(len(self)) // math.prod(self.shape[axis + 1 :]) % self.shape[axis]

    def points(self, names: Iterable[str], width: int = 1) -> Points:
        """For a term that reads these predictors, and has `width` columns."""
        names = dict.fromkeys(names)
        kept = [name for name in self.kept if name in names]
        averaged = [name for name in names if name not in kept]
        cells, size = (math.prod(len(self.values[n]) for n in part) for part in (kept, averaged))
        require_few_values(cells * size * max(width, len(names)), list(names))
        rows, repeats, columns = np.arange(cells * size), cells * size, {}
        for name in (*kept, *averaged):
            repeats //= len(self.values[name])
            columns[name] = pd.Index(self.values[name])[rows // repeats % len(self.values[name])]
        cell_of = np.zeros(len(self), dtype=np.intp)
        for name in kept:
            cell_of = cell_of * len(self.values[name]) + self.positions(name)
        return Points(pd.DataFrame(columns, index=rows), cells, size, cell_of)

    def labels(self) -> pd.DataFrame:
        """The kept predictors' values, for each result."""
        each = {name: pd.Index(self.shown(name))[self.positions(name)] for name in self.kept}
        return pd.DataFrame(each, index=range(len(self)))

    def shown(self, name: str) -> list[Any]:
        """A predictor's values, with dates for days."""
        values = self.values[name]
        return [_moment(v) if name in self.dates and isinstance(v, float) else v for v in values]

    def describe(self, names: Iterable[str]) -> str:
        """As in "x = 2; g = a, b"."""
        each = [f"{n} = {_some([spelt(value) for value in self.shown(n)], ', ')}" for n in names]
        return _some(each, "; ")

    def notes(self) -> list[str]:
        others = [name for name in self.values if name not in (*self.kept, *self.free)]
        held = [name for name in others if len(self.values[name]) == 1]
        averaged = [name for name in others if len(self.values[name]) > 1]
        return [
            _CONVENTION,
            *[f"Averaged over {self.describe(averaged)}."] * bool(averaged),
            *[f"Held at {self.describe(held)}."] * bool(held),
        ]


def predictor_named(features: Features, name: object) -> str:
    """The formula's spelling of a predictor. A category also goes by its term, as in C(dose)."""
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
        advice += ". For an interaction, make one the term and give the others in `by`"
    raise ValueError(f"{name!r:.80} is not a predictor of the mean; {advice}.")


def spelt(value: Any) -> str:
    """A level, number or date, for a label."""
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
    given, levels = {}, features.levels
    for key, one_or_more in at.items():
        name = predictor_named(features, key)
        if name in given:
            raise ValueError(f"`at` gives {name!r} twice; list its values together.")
        values = list(one_or_more) if pd.api.types.is_list_like(one_or_more) else [one_or_more]
        require_few_results(len(values))
        if name in levels:
            given[name] = tuple(_level(name, value, levels[name]) for value in values)
        else:
            read = _days if name in features.dates else _number
            given[name] = tuple(read(name, value) for value in values)
        if not values or len(set(given[name])) < len(values):
            raise ValueError(f"`at` must give {name!r} at least one value, and none twice.")
    return given


def _level(name: str, value: Any, levels: tuple[Level, ...]) -> Level:
    """Text may spell a number or a boolean, as it must on the command line."""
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
            return float(Table(frame, [name]).numbers(name)[0])
    raise ValueError(f"`at` must give {name!r} a date, such as 2025-01-31, not {value!r:.80}.")


def _moment(days: float) -> Any:
    """To the millisecond, which is within a float's resolution."""
    return pd.Timestamp(np.datetime64(round(days * 86_400_000), "ms"))


def _some(texts: Sequence[str], separator: str) -> str:
    hidden = len(texts) - _MOST_NAMED
    return separator.join(texts[:_MOST_NAMED]) + f" and {hidden:,} more" * (hidden > 0)
