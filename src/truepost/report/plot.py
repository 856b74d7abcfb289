"""A fit along one predictor, on any axes: the data, the mean and the two bands."""

from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes

from truepost.arrays import Array
from truepost.posterior import LinearPrediction
from truepost.report import style
from truepost.report.predictor_axis import (
    MOST_NAMED_LEVELS,
    bars,
    jittered,
    place_levels,
    place_numbers,
)
from truepost.report.slices import Slice, Slicer, with_weight
from truepost.report.subject import Output, Subject
from truepost.tables.names import listing, match_columns

# Beyond the data a polynomial's band is soon off any scale that shows the data.
_MOST_MARGIN = 0.4


def plot_fit(
    subject: Subject,
    predictor: str | None = None,
    response: str | None = None,
    interval: float = 0.9,
    ax: Axes | None = None,
) -> Axes:
    """By default, the first response along the predictor that moves it most, on a new figure."""
    if ax is not None and not isinstance(ax, Axes):
        raise ValueError(f"ax must be one matplotlib Axes, not a {type(ax).__name__}.")
    names, slicer = [output.name for output in subject.outputs], Slicer(subject)
    output = subject.outputs[0 if response is None else _position(response, names, "response")]
    if predictor is None:
        cuts = slicer.slices(output, 1)
    else:
        predictors = list(subject.state.predictors)
        cuts = slicer.along([predictors[_position(predictor, predictors, "predictor")]])
    if not cuts:
        raise ValueError("The formula has no value along that predictor: choose another.")
    cut, prediction = predict_along(subject, output, cuts[0])
    prediction.interval(interval)  # A bad one is refused before a figure is opened.
    with style.figure_style():
        if ax is None:
            from matplotlib import pyplot  # It chooses a backend.

            ax = pyplot.subplots()[1]
        draw_fit(ax, subject, output, cut, prediction, interval)
        if cut.span is not None:
            ax.legend(fontsize="small", frameon=True, edgecolor="none")
        held = "midpoint or first level" if subject.table is None else "median or commonest level"
        lines = [f"Other predictors at their {held}"] * (len(slicer.typical) > 1)
        if lines := lines + ["For a typical group"] * bool(subject.model.groupings):
            ax.set_title("\n".join(lines), size="medium")
    return ax


def typical_weight(subject: Subject) -> float:
    return 1.0 if subject.rows is None else float(np.median(subject.rows.weights))


def predict_along(subject: Subject, output: Output, cut: Slice) -> tuple[Slice, LinearPrediction]:
    """For a row of typical weight. Levels that are too many to name are put in order."""
    if cut.span is None and len(cut.values) > MOST_NAMED_LEVELS:
        order = np.argsort(output.solution.predict(cut.path).mean)
        cut = replace(cut, values=cut.values[order], path=cut.path[order])
    return cut, output.solution.predict(with_weight(cut.path, typical_weight(subject)))


def draw_fit(
    axes: Axes,
    subject: Subject,
    output: Output,
    cut: Slice,
    at: LinearPrediction,
    probability: float = 0.9,
) -> None:
    """Each point is moved onto the path, and keeps its residual."""
    x, y = cut.row_values, np.empty(0)
    if subject.rows is not None and cut.moved is not None:
        y = subject.residuals(output) + cut.moved.design @ output.posterior.mean
    outer = np.array(at.interval(probability))
    if cut.span is None:
        places = place_levels(axes, cut)
        bars(axes, places, outer[0], outer[1], style.ALEATORIC_FILL)
        bars(axes, places, *at.interval(probability, noise=False), style.EPISTEMIC_FILL)
        axes.hlines(at.mean, places - 0.35, places + 0.35, color=style.EXACT, lw=1.2)
        x = None if x is None else jittered(x, list(cut.values))
    else:
        style.draw_bands(axes, cut.values.astype(float), at, probability)
        place_numbers(axes, subject, cut, cut.span)
        seen = np.append(outer[:, inside(cut)], y[np.isfinite(y)])
        margin = _MOST_MARGIN * np.ptp(seen)
        low, high = axes.get_ylim()
        if margin > 0:
            axes.set_ylim(max(low, seen.min() - margin), min(high, seen.max() + margin))
    if x is not None:
        style.draw_data(axes, x, y)
        axes.set_ylim(_holding(axes.get_ylim(), y[np.isfinite(y)]))
    axes.set_ylabel(style.literal(output.name, 26))


def inside(cut: Slice) -> np.ndarray:
    """Which of the path's points lie within the data."""
    if cut.span is None:
        return np.ones(len(cut.values), dtype=bool)
    within = (cut.span[0] <= cut.values) & (cut.values <= cut.span[1])
    return within | ~within.any()


def _holding(limits: tuple[float, float], values: Array) -> tuple[float, float]:
    margin = 0.03 * (limits[1] - limits[0])
    held = np.concatenate([limits, values - margin, values + margin])
    return held.min(), held.max()


def _position(name: object, names: list[str], what: str) -> int:
    if isinstance(name, str) and len(found := match_columns([name], names)[name]) == 1:
        return found[0]
    advice = f"choose one of {listing(names)}" if names else "it has none"
    raise ValueError(f"The fit has no {what} {name!r:.80}; {advice}.")
