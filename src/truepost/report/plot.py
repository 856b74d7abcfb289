"""What `Fit.plot` draws: a curve along one predictor, or one for each level of another column."""

from __future__ import annotations

from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from truepost.posterior.prediction import tail_of
from truepost.report import style
from truepost.report.curve import Curve, strongest
from truepost.report.subject import Subject
from truepost.tables.names import listing, match_columns
from truepost.verdict.adequacy import date_of

if TYPE_CHECKING:
    from truepost.regression import Fit

_MOST_CURVES, _MOST_BEYOND = 20, 1000
# A number in `by` with more values than this gets a curve at only three.
_FEW_VALUES = 6


def plot_fit(
    fit: Fit,
    predictor: str | None,
    by: str | None,
    response: str | None,
    interval: float,
    beyond: float,
    ax: Axes | None,
) -> Axes:
    """Draw a fit, as `Fit.plot` describes. Bad input is refused before a figure is opened."""
    if ax is not None and not isinstance(ax, Axes):
        raise ValueError(f"ax must be one matplotlib Axes, not a {type(ax).__name__}.")
    if not (isinstance(beyond, Real) and 0 <= beyond <= _MOST_BEYOND):
        raise ValueError(f"beyond is a share of the data's range, such as 0.5, not {beyond!r:.80}.")
    tail_of(interval)
    subject = Subject(fit)
    outputs = {output.name: output for output in subject.outputs}
    output = outputs[_named(response, list(outputs), "response") or subject.outputs[0].name]
    predictors, groupings = list(fit.state.predictors), fit.grouping_names
    predictor = _named(predictor, predictors, "predictor")
    by = _named(by, [*dict.fromkeys(predictors + groupings)], "predictor or grouping")
    others = [name for name in predictors if name != by]
    if by and (predictor == by or not others):
        raise ValueError(f"To draw by {by!r}, another predictor must be on the x axis.")
    if not (found := strongest(subject, output, [predictor] if predictor else others, 1, beyond)):
        raise ValueError("The formula has no value along that predictor: choose another.")
    whole, levels = found[0], by_level(found[0], by) if by else []

    lines = [f"Bands hold the mean with {interval:.0%} probability"] if by else []
    if len(others) > 1:
        lines.append(f"Other predictors at their {subject.typical_rule}")
    if typical := [style.literal(name) for name in groupings if name != by]:
        lines.append(f"For a typical {' and '.join(typical)}")
    with style.figure_style():
        if ax is None:
            from matplotlib import pyplot  # It chooses a backend.

            ax = pyplot.subplots()[1]
        if levels:
            draw_levels(ax, whole, levels, interval)
        else:
            whole.draw(ax, interval)
        if not (whole.levels or beyond):  # The points at the ends would be cut in half.
            ax.autoscale(axis="x")
        beside: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
        place = beside if len(levels) > len(style.SERIES) else {}  # Many would hide the curves.
        title = by and style.literal(by)
        ax.legend(title=title, fontsize="small", frameon=True, edgecolor="none", **place)
        if lines:
            ax.set_title("\n".join(lines), size="medium")
    return ax


def by_level(whole: Curve, by: str) -> list[tuple[str, Curve]]:
    """Give a label and a curve for each value of a predictor, or each level of a grouping."""
    subject = whole.subject
    if by in subject.state.predictors:
        labels, codes = _values_of(subject, by)
        levels = [(label, replace(whole, held={by: value})) for value, label in labels.items()]
    else:
        f = subject.fit.grouping_names.index(by)
        grouping = subject.model.groupings[f].grouping
        slopes = grouping.effects[grouping.has_intercept :]
        if alone := [slope for slope in slopes if slope not in subject.fit.features.names]:
            raise ValueError(
                f"To draw by {by}, its slopes must be ordinary terms too: add {listing(alone)} to "
                "the formula."
            )
        ids = whole.output.solution.variables[f + 1].coords[0]
        codes = np.empty(0) if subject.rows is None else subject.rows.groups[f].codes
        levels = [(label, replace(whole, group=(f, k))) for k, label in enumerate(ids)]
    if len(levels) > _MOST_CURVES:
        raise ValueError(
            f"{by!r} has {len(levels):,} levels, and `by` draws at most {_MOST_CURVES}: draw some "
            "of them from predict."
        )
    return [(label, replace(curve, own=codes == k)) for k, (label, curve) in enumerate(levels)]


def draw_levels(
    axes: Axes, whole: Curve, levels: list[tuple[str, Curve]], probability: float = 0.9
) -> None:
    """Draw each level in its own colour, with its points and the band of its mean."""
    along, seen, many = whole.x_axis(axes), [], len(levels) > len(style.SERIES)
    width, alpha = along.width / len(levels), 0.08 if many and not whole.levels else 0.25
    for k, (label, curve) in enumerate(levels):
        if not len(curve.x):
            continue
        colour: Any = colormaps["tab20"](2 * k % 20 + k // 10) if many else style.SERIES[k]
        own = replace(along, width=width, shift=width * (k - (len(levels) - 1) / 2))
        (lower, upper), (x, y) = curve.prediction.interval(probability, noise=False), curve.points()
        own.band(curve.x, lower, upper, colour, alpha=alpha)
        own.line(curve.x, curve.prediction.location, style.literal(label), colour)
        own.points(x, y, color=colour, ms=3, alpha=0.7, label="")
        seen += [lower[curve.inside], upper[curve.inside], y]
    whole.shade(axes, label="")
    whole.set_y_axis(axes, seen)


def _values_of(subject: Subject, name: str) -> tuple[dict[Any, str], np.ndarray]:
    """Choose a predictor's values to draw. Give their labels, and each row's nearest value.

    They are a category's levels, a number's few values, or else its low, middle and high ones.
    """
    column = np.empty(0) if subject.table is None else subject.table[name].to_numpy()
    if levels := subject.state.levels.get(name):
        codes = {level: code for code, level in enumerate(levels)}
        return {each: str(each) for each in levels}, np.array([codes.get(x, -1) for x in column])
    column = column.astype(float)
    values = np.unique(column if len(column) else subject.span(name))
    if len(values) > _FEW_VALUES:
        values = np.unique(np.quantile(column, [1 / 6, 1 / 2, 5 / 6], method="lower"))
    labels = {x: date_of(x) if name in subject.state.dates else f"{x:.6g}" for x in values}
    return labels, np.abs(column[:, None] - values).argmin(axis=1)


def _named(name: object, names: list[str], what: str) -> str | None:
    """Find the fit's own spelling of a name, if one is given."""
    if name is None:
        return None
    if isinstance(name, str) and len(found := match_columns([name], names)[name]) == 1:
        return names[found[0]]
    advice = f"choose one of {listing(names)}" if names else "it has none"
    raise ValueError(f"The fit has no {what} {name!r:.80}; {advice}.")
