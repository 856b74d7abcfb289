"""`truepost summary` and `truepost effects`, which answer questions about a saved fit."""

from typing import Annotated, Any

from typer import Argument, Option

import truepost
from truepost.cli.options import AsJson, FitPath, OnScale, Probability, numbers_by_name
from truepost.cli.terminal import note, shortened, show, show_json, show_table, warn, with_flags

_NUMBERS = ["mean", "sd", "median", "lower", "upper", "p_positive"]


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
        show_json(results.as_json(fit, None, interval) | {"terms": terms})
        return
    results.show_results(fit, None, interval)
    if terms is not None and len(terms):
        show()
        show_table(shortened(terms), {"tail_probability": ".2g"})
        show("\n".join(terms.attrs["notes"]))


def effects(
    model: FitPath,
    terms: Annotated[
        list[str],
        Argument(
            metavar="TERM", help="A predictor's column. More give differences of differences."
        ),
    ],
    by: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Answer at each of its values. Repeatable.")
    ] = None,
    at: Annotated[
        list[str] | None,
        Option(metavar="COLUMN=VALUE", help="Hold a predictor there. Repeat for several values."),
    ] = None,
    against: Annotated[
        list[str] | None,
        Option(
            metavar="LEVEL", help="Take it from each other level. With more terms, COLUMN=LEVEL."
        ),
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
    from truepost.effects.arguments import predictor_named
    from truepost.effects.transforms import transforms_on

    fit, tables, remarks = truepost.load(model), {}, []
    name, *others = terms = [predictor_named(fit.features, term) for term in terms]
    controls = {name: against} if against and not others else _by_column(against, "--against")
    if any(levels[1:] for levels in controls.values()):
        raise ValueError("Give --against once for each term.")
    named = numbers_by_name(weights, "--weights takes numbers between commas, as in up=-1,0,1")
    asked: dict[str, Any] = {"at": _by_column(at, "--at"), "interval": interval, "scale": scale}
    is_chosen = others or controls or named
    if name not in fit.features.levels and not is_chosen:
        tables["slopes"] = fit.slopes(name, by, **asked)
    else:
        tables["means"] = fit.means(name, [*(by or ()), *others], **asked)
        if not all(each.has_differences for each in transforms_on(fit.features, scale).values()):
            asked["scale"] = "model"
            remarks.append("Only a log can be undone, so the contrasts are on the model's scale.")
        asked["against"] = {term: level for term, (level,) in controls.items()} or None
        try:
            tables["contrasts"] = fit.contrasts(terms, by, weights=named or None, **asked)
        except ValueError as reason:  # As when every pair of levels would be too many.
            if is_chosen:
                raise
            remarks.append(f"The contrasts are left out. {reason}")
    _show_effects(tables, " by ".join(terms), remarks, as_json)


def _by_column(settings: list[str] | None, option: str) -> dict[str, list[str]]:
    """Read COLUMN=VALUE options. A comma parts nothing, as it may belong to a number or a level."""
    values: dict[str, list[str]] = {}
    for setting in settings or ():
        name, equals, value = setting.partition("=")
        if not equals:
            raise ValueError(f"{option} takes COLUMN=VALUE here, as in x=2, not {setting!r}.")
        values.setdefault(name.strip(), []).append(value.strip())
    return values


def _show_effects(tables: dict[str, Any], of: str, remarks: list[str], as_json: bool) -> None:
    from truepost.effects.grid import spelt

    notes = [text for table in tables.values() for text in table.attrs["notes"]]
    notes = [with_flags(text) for text in dict.fromkeys([*notes, *remarks])]
    if as_json:
        for table in tables.values():
            for name in table.select_dtypes("datetime"):
                table[name] = table[name].map(spelt)
        show_json(tables | {"notes": notes})
        for text in remarks:
            note(with_flags(text))
        return
    for kind, table in tables.items():
        labels = {name: table[name].map(spelt) for name in table if name not in _NUMBERS}
        show(f"{kind.capitalize()} of {of}")
        show_table(table.assign(**labels), {"p_positive": ".4f"}, (table.upper - table.lower) / 4)
        show()
    show("\n".join(notes))
