"""Read the names and the values in a user's question, which a command gives as text."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from truepost.features import Features
from truepost.features.categories import as_level, kind_of
from truepost.features.census import crossed_by
from truepost.spec import LARGEST_VALUE
from truepost.tables.names import composed, listing, match_columns

MAX_RESULTS = 20_000


def predictors_named(features: Features, *arguments: Any) -> list[list[str]]:
    """Read each argument as some predictors: none, one or a list. None of them may come twice."""
    each = [[predictor_named(features, name) for name in _listed(given)] for given in arguments]
    names = [name for own in each for name in own]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"{twice[0]!r} comes twice, and a term cannot be in `by` too: remove one.")
    return each


def predictor_named(features: Features, name: object) -> str:
    """Find the formula's spelling of a predictor. A category also goes by its term, C(dose)."""
    predictors = features.formula.predictor_columns
    if isinstance(name, str):
        for spelling in (composed(name), composed(name).strip("`")):
            if len(found := match_columns([spelling], predictors)[spelling]) == 1:
                return predictors[found[0]]
        for factor in (factor for term in features.formula.terms for factor in term):
            if factor.label == name and (crossed := crossed_by((factor,), features.levels)):
                return crossed[0]
    advice = f"name one of the columns {listing(predictors)}"
    if match_columns([str(name)], features.formula.id_columns)[str(name)]:
        advice = "it names groups, so use predict, or group_effects in Python"
    elif not predictors:
        advice = "it has none, so the mean is the intercept in the fit's summary"
    elif pd.api.types.is_list_like(name) or {":", "*"} & set(str(name)):
        advice += ". For an interaction, give the others in `by`, or contrast a list of terms"
    raise ValueError(f"{name!r:.80} is not a predictor of the mean; {advice}.")


def values_at(features: Features, at: Any) -> dict[str, tuple[Any, ...]]:
    """Read `at`, which gives one value or several for each predictor that it names."""
    if not isinstance(at, Mapping | pd.Series | None):
        raise ValueError(f"`at` gives values by name, as in at={{'x': 2}}, not {at!r:.80}.")
    given = {}
    for key, one_or_more in () if at is None else at.items():
        name = predictor_named(features, key)
        require_few_results(len(values := _listed(one_or_more)))
        values = tuple(value_named(features, name, value) for value in values)
        if name in given or not values or len(set(values)) < len(values):
            raise ValueError(f"`at` must give {name!r} once: at least one value, and none twice.")
        given[name] = values
    return given


def value_named(features: Features, name: str, value: Any) -> Any:
    """Read a value of a predictor as one of its levels, as days since 1970, or as a number."""
    if levels := features.levels.get(name):
        with suppress(ValueError):
            level, kind = as_level(value), kind_of(levels[0])
            if isinstance(level, str) and kind == "booleans":
                level = {"true": True, "false": False}.get(level.lower(), level)
            elif isinstance(level, str) and kind == "numbers":
                level = as_level(pd.to_numeric(level))
            if kind_of(level) == kind:  # In Python, True == 1.
                return levels[levels.index(level)]
        raise ValueError(f"{name!r} has no level {value!r:.80}; its levels are {listing(levels)}.")
    with suppress(ValueError, OverflowError):
        if name in features.dates:
            moment = datetime.fromisoformat(value) if isinstance(value, str) else value
            if isinstance(moment, date | np.datetime64):
                frame = pd.DataFrame({name: [pd.Timestamp(moment)]})
                return float(features.evaluator(frame, [name]).table.numbers(name)[0])
        elif isinstance(value, Real | str) and abs(float(value)) <= LARGEST_VALUE:
            return float(value)
    wanted = "a date, such as 2025-01-31" if name in features.dates else "a finite number"
    raise ValueError(f"`at` must give {name!r} {wanted}, not {value!r:.80}.")


def require_few_results(count: int) -> None:
    if count > MAX_RESULTS:
        raise ValueError(
            f"This asks for {count:,} results, more than the limit of {MAX_RESULTS:,}: use fewer "
            "columns in `by`, or choose some of the levels with `at`."
        )


def _listed(given: Any) -> list[Any]:
    return [] if given is None else list(given) if pd.api.types.is_list_like(given) else [given]
