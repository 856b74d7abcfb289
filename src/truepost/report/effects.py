"""The contrasts of each category, and the slope along each number."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from truepost.effects.combinations import partners
from truepost.effects.factors import is_straight
from truepost.effects.grid import with_dates
from truepost.report import style
from truepost.report.axis import XAxis, list_rows
from truepost.report.panels import Plate
from truepost.report.subject import Output, Subject
from truepost.wording import between

if TYPE_CHECKING:
    from truepost.regression import Fit

MOST_COLUMNS = 300  # Each panel's flags take time in the cube of this.
_MOST_PANELS = 6
_MOST_COMPARED = 5  # These levels make ten pairs.
_MOST_SLOPES, _POINTS = 10, 61
_WITHIN, _BEYOND = "90%", "90%, extrapolating"

type _Draw = Callable[[Axes, Subject, Output, str], pd.DataFrame]


def contrasts(subject: Subject) -> Plate:
    """Draw the differences between the levels of each category."""
    features, levels = subject.fit.features, subject.fit.features.levels
    names = [name for name in features.formula.predictor_columns if len(levels.get(name, ())) > 1]
    plate = _plate(subject, names, _draw_contrasts, "Contrasts", "of")
    if any(len(levels[name]) > _MOST_COMPARED for name in names):
        plate.notes.append(f"Only a category’s first {_MOST_COMPARED} levels are compared.")
    return plate


def slopes(subject: Subject) -> Plate:
    """Draw the slope along each number. One that is a coefficient is left to their table."""
    features = subject.fit.features
    plain = {name for name in features.names if features.sources.count(frozenset([name])) == 1}
    numbers = [name for name in features.formula.predictor_columns if name not in features.levels]
    names = [name for name in numbers if name not in plain or len(partners(features, name)) > 1]
    return _plate(subject, names, _draw_slopes, "Slopes", "along")


def _plate(subject: Subject, names: Sequence[str], draw: _Draw, kind: str, word: str) -> Plate:
    plate = Plate()
    for axes, output, name in plate.grid(subject.drawn_outputs, names, "predictors", _MOST_PANELS):
        try:
            means = draw(axes, subject, output, name)["mean"]
        except ValueError as reason:  # A curve that moves in steps has no slope, for example.
            plate.notes.append(f"{name} is not drawn. {reason}")
        else:
            title = subject.about(output, f"{word} {name}")
            alt = f"{kind} {title}, with 90% intervals. Their means lie {between(means)}."
            plate.add(axes, title, alt)
    return plate


def _draw_contrasts(axes: Axes, subject: Subject, output: Output, name: str) -> pd.DataFrame:
    at = {name: subject.fit.features.levels[name][:_MOST_COMPARED]}
    table = _alone(subject, output).contrasts(name, at=at)
    outer = table.loc[:, "contrast":"mean"].iloc[:, :-1]  # with any categories that it is nested in
    _draw_intervals(axes, table, [", ".join(map(str, row)) for row in outer.to_numpy()])
    axes.set_xlabel(style.literal(f"difference in {_measure(subject, output)}", 34))
    return table


def _draw_slopes(axes: Axes, subject: Subject, output: Output, name: str) -> pd.DataFrame:
    """Draw an interval for each level that has its own slope, or else a band along the number."""
    state, features, levels = subject.state, subject.fit.features, subject.fit.features.levels
    unit = style.literal(f"{_measure(subject, output)} per {name}", 26)
    if is_straight(features, name):
        shared = partners(features, name)
        by = [other for other in levels if other in shared and len(levels[other]) <= _MOST_SLOPES]
        table = _alone(subject, output).slopes(name, by[:1])
        labels = [f"{by[0]} = {level}" for level in table[by[0]]] if by else [name]
        _draw_intervals(axes, table, labels)
        axes.set_xlabel(unit)
        return table
    x, are_dates = np.unique(np.linspace(*state.ranges[name], _POINTS)), name in features.dates
    at = {name: with_dates(x.tolist()) if are_dates else x.tolist()}
    table = _alone(subject, output).slopes(name, name, at)
    along = XAxis.of_numbers(axes, name, x, are_dates)
    lower, upper = table[["lower", "upper"]].to_numpy().T
    along.band(x, lower, upper, style.EPISTEMIC_FILL, label=_WITHIN)
    if (beyond := table["extrapolating"].to_numpy()).any():
        along.band(x, lower, upper, style.GUIDE, label=_BEYOND, where=beyond)
    axes.axhline(0, color=style.GUIDE, lw=0.8)
    along.line(x, table["mean"].to_numpy(), "mean")
    axes.set(ylabel=unit, xmargin=0)
    return table


def _alone(subject: Subject, output: Output) -> "Fit":
    """Give the fit so that it answers a question for one response only."""
    return replace(subject.fit, solutions=(output.solution,))


def _measure(subject: Subject, output: Output) -> str:
    """Name what the terms add up to."""
    family = subject.model.family
    return output.name if family.has_scale else f"log {family.link.exponential}"


def _draw_intervals(axes: Axes, table: pd.DataFrame, labels: Sequence[str]) -> None:
    places, widths = np.arange(len(table)), table["upper"] - table["lower"]
    colours = np.where(table["extrapolating"], style.GUIDE, style.EPISTEMIC_FILL).tolist()
    keys = np.where(table["extrapolating"], _BEYOND, _WITHIN).tolist()
    axes.use_sticky_edges = False  # A bar would otherwise start at the very edge.
    axes.axvline(0, color=style.GUIDE, lw=0.8, zorder=0)
    axes.plot(table["mean"], places, "o", color=style.EXACT, ms=4, label="mean")
    axes.barh(places, widths, 0.3, table["lower"], color=colours, label=keys)
    list_rows(axes, labels)
