"""`truepost summary` and `truepost effects`, which answer questions about a saved fit."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import truepost
from truepost.cli.options import AsJson, FitPath, OnScale, Probability
from truepost.cli.terminal import note, number, shortened, show, show_json, show_table, warn

if TYPE_CHECKING:
    import pandas as pd


def summary(model: FitPath, interval: Probability = 0.9, as_json: AsJson = False) -> None:
    """Give a saved fit's estimates, and say whether each term matters."""
    from truepost.cli import results

    fit, terms = truepost.load(model), None
    for message in fit.warnings:
        warn(message)
    try:
        terms = fit.terms()
    except ValueError as reason:  # As for a fit that was saved without its predictors' means.
        note(f"The terms are left out. {reason}")
    if as_json:
        found = {"terms": None if terms is None else _records(terms)}
        show_json(results.as_json(fit, None, interval) | found)
        return
    results.show_results(fit, None, interval)
    if terms is not None and len(terms):
        show()
        show_table(list(terms.columns), shortened(_cells(terms)))
        show("\n".join(terms.attrs["notes"]))


def effects(
    model: FitPath,
    term: Annotated[str, Argument(metavar="TERM", help="A predictor's column.")],
    more: Annotated[
        list[str] | None, Argument(metavar="MORE", help="Others, for differences of differences.")
    ] = None,
    by: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Answer at each of its values. Repeatable.")
    ] = None,
    at: Annotated[
        list[str] | None,
        Option(metavar="COLUMN=VALUE", help="Hold a predictor there. Repeat for several values."),
    ] = None,
    against: Annotated[
        list[str] | None,
        Option(metavar="LEVEL", help="Take it from each other level. With MORE, COLUMN=LEVEL."),
    ] = None,
    weights: Annotated[
        list[str] | None,
        Option(metavar="NAME=W,W,...", help="A contrast by weights, in level order. Repeatable."),
    ] = None,
    interval: Probability = 0.9,
    scale: OnScale = "model",
    as_json: AsJson = False,
) -> None:
    """Give the means and contrasts of a category, or the slopes of a number."""
    from truepost.effects.grid import MAX_RESULTS, predictor_named
    from truepost.effects.response import responses_on

    fit, values = truepost.load(model), _values(at or [], "--at", "COLUMN=VALUE, as in x=2")
    asked: dict[str, Any] = {"at": values, "interval": interval, "scale": scale}
    name, *others = names = [predictor_named(fit.features, each) for each in (term, *(more or ()))]
    chosen, tables, remarks = _chosen(names, against or [], weights or []), {}, []
    if name not in fit.features.levels and not (others or chosen):
        tables["slopes"] = fit.slopes(name, by, **asked)
    else:
        tables["means"] = found = fit.means(name, [*(by or ()), *others], **asked)
        responses = responses_on(fit.features, scale) or {}
        first = int(len(fit.posteriors) > 1)
        keys = [*found.columns[:first], *found.columns[first + 1 : -4 - (scale == "model")]]
        counts = found.groupby(keys).size() if keys else [len(found)]
        pairs = sum(n * (n - 1) // 2 for n in counts) // len(fit.posteriors)
        if not all(each.has_differences for each in responses.values()):
            asked["scale"] = "model"
            remarks.append(
                "Only a log's contrasts can be undone, so these are on the model's scale."
            )
        if others or chosen or 0 < pairs <= MAX_RESULTS:
            tables["contrasts"] = fit.contrasts(names, by, **asked, **chosen)
        elif pairs:
            remarks.append("The contrasts are too many to give: choose some levels with --at.")

    notes = [*dict.fromkeys(text for each in tables.values() for text in each.attrs["notes"])]
    notes = [text.replace("`at`", "--at") for text in notes] + remarks
    if as_json:
        show_json({**{kind: _records(table) for kind, table in tables.items()}, "notes": notes})
        for text in remarks:
            note(text)
        return
    for kind, table in tables.items():
        show(f"{kind.capitalize()} of {' by '.join(names)}")
        show_table(list(table.columns), _cells(table))
        show()
    show("\n".join(notes))


def _chosen(terms: list[str], against: list[str], weights: list[str]) -> dict[str, Any]:
    """Read --against and --weights as the options of `contrasts`."""
    if against and not terms[1:]:
        controls = {terms[0]: against}
    else:
        controls = _values(against, "With several terms, --against", "COLUMN=LEVEL")
    named = _values(weights, "--weights", "NAME=W,W,..., as in linear=-1,0,1")
    if any(len(given) > 1 for given in (*controls.values(), *named.values())):
        raise ValueError("Give --against once for each term, and --weights once for each name.")
    try:
        numbers = {name: [*map(float, text.split(","))] for name, (text,) in named.items()}
    except ValueError:
        raise ValueError("--weights takes numbers between commas, as in linear=-1,0,1.") from None
    options = {"against": {name: level for name, (level,) in controls.items()}, "weights": numbers}
    return {option: value for option, value in options.items() if value}


def _values(settings: list[str], option: str, form: str) -> dict[str, list[str]]:
    """Read NAME=VALUE options. A comma parts nothing, as it may belong to a number or a level."""
    values: dict[str, list[str]] = {}
    for setting in settings:
        name, equals, value = setting.partition("=")
        if not equals:
            raise ValueError(f"{option} takes {form}, not {setting!r}.")
        values.setdefault(name.strip(), []).append(value.strip())
    return values


def _records(table: pd.DataFrame) -> list[Any]:
    from truepost.effects.grid import spelt

    dates = {name: table[name].map(spelt) for name in table.select_dtypes("datetime").columns}
    return table.assign(**dates).to_dict("records")


def _cells(table: pd.DataFrame) -> list[list[str]]:
    from truepost.effects.grid import spelt

    def cell(column: str, value: Any, width: float) -> str:
        match column:
            case "mean" | "median" | "lower" | "upper":
                return number(value, width / 4)
            case "sd":
                return number(value)
            case "tail_probability":
                return number(float(f"{value:.2g}"))
            case "p_positive":
                return f"{value:.4f}"
            case "extrapolating":
                return "yes" if value else "no"
        return spelt(value)

    return [
        [
            cell(column, value, row.get("upper", 0) - row.get("lower", 0))
            for column, value in row.items()
        ]
        for row in _records(table)
    ]
