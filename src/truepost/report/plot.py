"""What `Fit.plot` draws: a curve along one predictor, or one for each level of another column."""

from collections.abc import Iterator
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from scipy import sparse

from truepost.analytic.solution import Solution
from truepost.arrays import Array
from truepost.posterior import LinearPrediction
from truepost.posterior.prediction import tail_of
from truepost.report import predictor_axis as along
from truepost.report import style
from truepost.report.curve import FittedCurve, stay_near
from truepost.report.slices import DEFAULT_RANGE, Slice, Slicer
from truepost.report.subject import Subject
from truepost.tables.names import listing, match_columns
from truepost.verdict.adequacy import date_of

_MOST_CURVES, _MOST_BEYOND = 20, 1000
# A number in `by` with more values than this gets a curve at only three.
_FEW_VALUES = 6


class _Level(NamedTuple):
    """One level's `mean` along its slice, and its own points at `x` and `y`."""

    label: str
    cut: Slice
    mean: LinearPrediction
    x: np.ndarray
    y: Array


def plot_fit(
    subject: Subject,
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
    outputs = {output.name: output for output in subject.outputs}
    output = outputs[_named(response, list(outputs), "response") or subject.outputs[0].name]
    predictors = list(subject.state.predictors)
    groupings = [each.grouping.name for each in subject.model.groupings]
    predictor = _named(predictor, predictors, "predictor")
    by = _named(by, [*dict.fromkeys(predictors + groupings)], "predictor or grouping")
    others = [name for name in predictors if name != by]
    if by and (predictor == by or not others):
        raise ValueError(f"To draw by {by!r}, another predictor must be on the x axis.")
    slicer = Slicer(subject, beyond)
    cuts = slicer.along([predictor]) if predictor else slicer.slices(output, 1, without=by)
    if not cuts:
        raise ValueError("The formula has no value along that predictor: choose another.")
    whole = FittedCurve.of(subject, output, cuts[0])
    levels = list(levels_along(slicer, whole, by)) if by else []
    lines = [f"Bands hold the mean with {interval:.0%} probability"] * bool(by)
    lines += [f"Other predictors at their {slicer.typical_rule}"] * bool(others[1:])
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
        if whole.cut.span and not beyond:  # So that the points at the ends are whole.
            ax.autoscale(axis="x")
        beside: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
        place = beside if len(levels) > len(style.SERIES) else {}  # Many would hide the curves.
        title = by and style.literal(by)
        ax.legend(title=title, fontsize="small", frameon=True, edgecolor="none", **place)
        if lines:
            ax.set_title("\n".join(lines), size="medium")
    return ax


def levels_along(slicer: Slicer, whole: FittedCurve, by: str) -> Iterator[_Level]:
    """Follow each value of `by` over the range of its own rows."""
    subject, output, cut, _ = whole
    solution, table, name = output.solution, subject.table, str(cut.name)
    groupings = [each.grouping.name for each in subject.model.groupings]
    f = None if by in subject.state.predictors else groupings.index(by)
    if f is None:
        values, labels, codes = _values_of(subject, by)
    else:
        values = labels = solution.variables[f + 1].coords[0]
        codes = np.empty(0) if subject.rows is None else subject.rows.groups[f].codes
    if len(values) > _MOST_CURVES:
        raise ValueError(
            f"{by!r} has {len(values):,} levels, and `by` draws at most {_MOST_CURVES}: draw some "
            "of them from predict."
        )
    for level, (value, label) in enumerate(zip(values, labels, strict=True)):
        own, spans = codes == level, {}
        if table is not None and cut.span and len(x := np.unique(table[name].to_numpy()[own])) > 1:
            spans = {name: (float(x[0]), float(x[-1]))}
        held, drawn = {by: value} if f is None else {}, own[subject.drawn_rows]
        for found in replace(slicer, held=held, spans=spans).along([name]):
            x = y = np.empty(0)
            if found.moved is not None and found.row_values is not None:
                moved = _means(solution, found.moved.design[drawn], f, level).location
                x, y = found.row_values[drawn], subject.points(output, moved, drawn)
            mean = _means(solution, found.path.design, f, level)
            yield _Level(style.literal(label), found, mean, x, y)


def _values_of(subject: Subject, name: str) -> tuple[Any, list[str], np.ndarray]:
    """Choose a predictor's values to draw. Give them, their labels, and each row's nearest.

    They are a category's levels, a number's few values, or else its low, middle and high ones.
    """
    column = np.empty(0) if subject.table is None else subject.table[name].to_numpy()
    if levels := subject.state.levels.get(name):
        codes = {level: code for code, level in enumerate(levels)}
        return levels, [*map(str, levels)], np.array([codes.get(each, -1) for each in column])
    column = column.astype(float)
    values = np.unique(column if len(column) else subject.state.spans.get(name, DEFAULT_RANGE))
    if len(values) > _FEW_VALUES:
        values = np.unique(np.quantile(column, [1 / 6, 1 / 2, 5 / 6], method="lower"))
    labels = [date_of(x) if name in subject.state.dates else f"{x:.6g}" for x in values]
    return values, labels, np.abs(column[:, None] - values).argmin(axis=1)


def _means(solution: Solution, design: Array, f: int | None, level: int) -> LinearPrediction:
    """Give the mean at these rows, with the effects of a `level` of grouping f if there is one."""
    model, unexpressed = solution.model, solution.model.unexpressed(design)
    if f is None:
        return solution.expected(solution.combinations(design, unexpressed))
    grouping, names = model.groupings[f].grouping, model.features.names
    slopes = grouping.effects[grouping.has_intercept :]
    if alone := [slope for slope in slopes if slope not in names]:
        raise ValueError(
            f"To draw by {grouping.name}, its slopes must be ordinary terms too: add "
            f"{listing(alone)} to the formula."
        )
    columns = design[:, [names.index(slope) for slope in slopes]]
    columns = np.hstack([np.ones((len(design), int(grouping.has_intercept))), columns])
    effects = solution.effects(f, np.array([level])).matrix
    ordinary = sparse.csr_array(design) @ sparse.eye_array(len(names), effects.shape[1])
    matrix = ordinary + sparse.csr_array(columns) @ effects
    return solution.expected(solution.combinations(matrix, unexpressed))


def draw_levels(axes: Axes, whole: FittedCurve, levels: list[_Level], probability: float) -> None:
    """Draw each level in its own colour, with its points and the band of its mean."""
    places, seen, many = list(whole.cut.values), [], len(levels) > len(style.SERIES)
    for k, (label, cut, at, x, y) in enumerate(levels):
        colour = colormaps["tab20"](2 * k % 20 + k // 10) if many else style.SERIES[k]
        lower, upper = at.interval(probability, noise=False)
        if cut.span is None:  # The levels stand side by side at each place on the axis.
            width = 0.7 / len(levels)
            shift = width * (k - (len(levels) - 1) / 2)
            path = np.array([places.index(value) for value in cut.values]) + shift
            x = along.jittered(x, places, width / 2) + shift
            axes.vlines(path, lower, upper, color=colour, lw=2)
            axes.plot(path, at.location, "D", color=colour, ms=6, label=label)
        else:
            alpha = 0.08 if many else 0.25
            axes.fill_between(cut.values, lower, upper, color=colour, alpha=alpha, lw=0)
            axes.plot(cut.values, at.location, color=colour, label=label)
        axes.plot(x, y, "o", color=colour, ms=3, mew=0, alpha=0.7)
        seen += [lower[cut.inside], upper[cut.inside], y]
    stay_near(axes, np.concatenate(seen))
    along.lay_out(axes, whole.subject, whole.cut)
    axes.set_ylabel(style.literal(whole.subject.axis_name(whole.output), 26))


def _named(name: object, names: list[str], what: str) -> str | None:
    """Find the fit's own spelling of a name, if one is given."""
    if name is None:
        return None
    if isinstance(name, str) and len(found := match_columns([name], names)[name]) == 1:
        return names[found[0]]
    advice = f"choose one of {listing(names)}" if names else "it has none"
    raise ValueError(f"The fit has no {what} {name!r:.80}; {advice}.")
