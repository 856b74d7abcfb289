"""The contrasts of each category, and the slope along each number."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from truepost.effects import contrasts, slopes
from truepost.effects.combinations import partners
from truepost.effects.factors import is_straight
from truepost.effects.grid import with_dates
from truepost.report import style
from truepost.report.page import LegendKey, Panel, Plate, number
from truepost.report.panels import list_rows, new_axes, panel, size_for
from truepost.report.subject import Output, Subject

_MOST_PANELS = 6
_MOST_LEVELS = 5  # which make ten pairs
_POINTS = 61
_MOST_COLUMNS = 300  # Each panel's flags take time in the cube of this.

type _Draw = Callable[[Axes, Subject, Output, str], Panel]


def effect_plates(subject: Subject) -> list[Plate]:
    """The plates of contrasts and slopes. A slope that is a coefficient is left to their table."""
    features = subject.state.features
    if not subject.row_count or len(features.names) > _MOST_COLUMNS:
        return []
    levels, names = features.levels, features.formula.predictor_columns
    categories = [name for name in names if len(levels.get(name, ())) > 1]
    plain = {name for name in features.names if features.sources.count(frozenset([name])) == 1}
    numbers = [
        name
        for name in names
        if name not in levels and (name not in plain or len(partners(features, name)) > 1)
    ]
    many = any(len(levels[name]) > _MOST_LEVELS for name in categories)
    held = ["Other factors and two-valued numbers are averaged; other numbers are at their means."]
    held *= len(names) > 1
    return [
        _plate(
            subject,
            "Contrasts",
            "The difference between two levels’ means, with its 90% interval.",
            categories,
            _contrasts_panel,
            held + [f"Only a category’s first {_MOST_LEVELS} levels are compared."] * many,
        ),
        _plate(
            subject,
            "Slopes",
            "How much the mean changes per unit of a predictor, or per day of a date, with its "
            "90% interval.",
            numbers,
            _slopes_panel,
            [] if categories else held,
        ),
    ]


def _plate(
    subject: Subject, title: str, reading: str, names: Sequence[str], draw: _Draw, notes: list[str]
) -> Plate:
    most = max(_MOST_PANELS // len(subject.drawn_outputs), 1)
    wanted = [(output, name) for output in subject.drawn_outputs for name in names[:most]]
    size, panels = size_for(len(wanted)), []
    for output, name in wanted:
        try:
            panels.append(draw(new_axes(size), subject, output, name))
        except ValueError as reason:  # As for a curve that has no slope.
            notes.append(f"{name} is not drawn. {reason}")
    if len(names) > most:
        notes.append(f"The first {most} of {len(names)} predictors are drawn.")
    keys = (
        LegendKey("mean", style.EXACT, "dot"),
        LegendKey("90%", style.EPISTEMIC_FILL),
        LegendKey("90%, extrapolating", style.GUIDE),
    )
    return Plate(title, reading, tuple(panels), keys, tuple(dict.fromkeys(notes)))


def _contrasts_panel(axes: Axes, subject: Subject, output: Output, name: str) -> Panel:
    at = {name: subject.state.features.levels[name][:_MOST_LEVELS]}
    table = contrasts(subject.state, [output.solution], name, at=at)
    outer = table.loc[:, "contrast":"mean"].iloc[:, :-1]  # with any categories that it is nested in
    _draw_intervals(axes, table, [", ".join(map(str, row)) for row in outer.to_numpy()])
    axes.set_xlabel(style.literal(f"difference in {_measure(subject, output)}", 34))
    return _finished(axes, subject.about(output, f"of {name}"), "Contrasts", table)


def _slopes_panel(axes: Axes, subject: Subject, output: Output, name: str) -> Panel:
    """One interval for each level that has its own slope, or else a band along the number."""
    state, solutions = subject.state, [output.solution]
    features, unit = state.features, style.literal(f"{_measure(subject, output)} per {name}", 26)
    if is_straight(features, name):
        shared, levels = partners(features, name), features.levels
        by = [other for other in levels if other in shared and len(levels[other]) <= 10][:1]
        table = slopes(state, solutions, name, by)
        labels = [f"{other} = {level}" for other in by for level in table[other]]
        _draw_intervals(axes, table, labels or [name])
        axes.set_xlabel(unit)
    else:
        x = np.unique(np.linspace(*state.ranges[name], _POINTS))
        at = {name: with_dates(x.tolist()) if name in features.dates else x.tolist()}
        table = slopes(state, solutions, name, name, at)
        axes.fill_between(x, table["lower"], table["upper"], color=style.EPISTEMIC_FILL, lw=0)
        beyond: Any = table["extrapolating"].to_numpy()
        axes.fill_between(x, table["lower"], table["upper"], where=beyond, color=style.GUIDE, lw=0)
        axes.axhline(0, color=style.GUIDE, lw=0.8)
        axes.plot(x, table["mean"], color=style.EXACT, lw=1.2)
        axes.set(xlabel=style.literal(name, 34), ylabel=unit, xmargin=0)
        if name in features.dates:
            style.label_dates(axes)
    return _finished(axes, subject.about(output, f"along {name}"), "Slopes", table)


def _measure(subject: Subject, output: Output) -> str:
    """Name what the terms add up to."""
    family = subject.model.family
    return output.name if family.has_scale else f"log {family.link.exponential}"


def _draw_intervals(axes: Axes, table: pd.DataFrame, labels: Sequence[str]) -> None:
    places = np.arange(len(table))
    colours = [style.GUIDE if flag else style.EPISTEMIC_FILL for flag in table["extrapolating"]]
    axes.axvline(0, color=style.GUIDE, lw=0.8, zorder=1)
    axes.hlines(places, table["lower"], table["upper"], colors=colours, lw=5)
    axes.plot(table["mean"], places, "o", color=style.EXACT, ms=4)
    list_rows(axes, labels)


def _finished(axes: Axes, title: str, kind: str, table: pd.DataFrame) -> Panel:
    low, high = number(table["mean"].min()), number(table["mean"].max())
    return panel(axes, title, f"{kind} {title}, with 90% intervals. They run from {low} to {high}.")
