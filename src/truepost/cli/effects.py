"""`truepost effects`: means and contrasts for a category, and slopes for a number."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import truepost
from truepost.cli.options import AsJson, FitPath, OnScale, Probability
from truepost.cli.terminal import note, number, show, show_json, show_table

if TYPE_CHECKING:
    import pandas as pd


def effects(
    model: FitPath,
    term: Annotated[str, Argument(metavar="TERM", help="A predictor's column.")],
    by: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Answer at each of its values. Repeatable.")
    ] = None,
    at: Annotated[
        list[str] | None,
        Option(metavar="COLUMN=VALUE", help="Hold a predictor there. Repeat for several values."),
    ] = None,
    interval: Probability = 0.9,
    scale: OnScale = "model",
    as_json: AsJson = False,
) -> None:
    """Give the means and contrasts of a category, or the slopes of a number."""
    from truepost.effects.grid import MAX_RESULTS, predictor_named
    from truepost.effects.response import responses_on

    fit, values = truepost.load(model), _values(at or [])
    asked: dict[str, Any] = {"by": by, "at": values, "interval": interval, "scale": scale}
    name, tables, remarks = predictor_named(fit.features, term), {}, []
    if name not in fit.features.levels:
        tables["slopes"] = fit.slopes(name, **asked)
    else:
        tables["means"] = found = fit.means(name, **asked)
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
        if pairs > MAX_RESULTS:
            remarks.append("The contrasts are too many to give: choose some levels with --at.")
        elif pairs:
            tables["contrasts"] = fit.contrasts(name, **asked)

    notes = [*dict.fromkeys(text for each in tables.values() for text in each.attrs["notes"])]
    notes = [text.replace("`at`", "--at") for text in notes] + remarks
    if as_json:
        show_json({**{kind: _records(table) for kind, table in tables.items()}, "notes": notes})
        for text in remarks:
            note(text)
        return
    for kind, table in tables.items():
        show(f"{kind.capitalize()} of {name}")
        show_table(list(table.columns), _cells(table))
        show()
    show("\n".join(notes))


def _values(settings: list[str]) -> dict[str, list[str]]:
    """Read the --at options. A comma parts nothing, as it may belong to a number or a level."""
    values: dict[str, list[str]] = {}
    for setting in settings:
        name, equals, value = setting.partition("=")
        if not equals:
            raise ValueError(f"--at takes COLUMN=VALUE, as in --at x=2, not {setting!r}.")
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
            case "p_positive":
                return f"{value:.4f}"
            case "extrapolating":
                return "yes" if value else "no"
        return spelt(value)

    return [
        [cell(column, value, row["upper"] - row["lower"]) for column, value in row.items()]
        for row in _records(table)
    ]
