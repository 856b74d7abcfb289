"""A fit along one predictor, on any axes: the data, the mean and the two bands."""

from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes

from truepost.arrays import Array
from truepost.posterior import LinearPrediction
from truepost.report import predictor_axis as along
from truepost.report import style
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
    """Draw a fit. By default it is the first response, along the predictor that moves it most."""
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
    """The rows' median weight. Without the rows it is their mean weight, and 1 with no data."""
    if subject.rows is None:
        return subject.state.summary.total_weight / subject.row_count if subject.row_count else 1.0
    return float(np.median(subject.rows.weights))


def predict_along(subject: Subject, output: Output, cut: Slice) -> tuple[Slice, LinearPrediction]:
    """Predict rows of typical weight. Levels that are too many to name are sorted by the result."""
    if cut.span is None and len(cut.values) > along.MOST_NAMED_LEVELS:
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
    """Draw the mean, the bands and the points, each moved onto the path with its own residual."""
    y = np.empty(0)
    if subject.rows is not None and cut.moved is not None:
        y = subject.residuals(output) + cut.moved.design @ output.posterior.mean
    outer = np.array(at.interval(probability))
    if cut.span is None:
        along.draw_band(axes, cut, outer[0], outer[1], style.ALEATORIC_FILL)
        along.draw_band(axes, cut, *at.interval(probability, noise=False), style.EPISTEMIC_FILL)
        along.draw_line(axes, cut, at.mean)
    else:
        style.draw_bands(axes, cut.values.astype(float), at, probability)
        seen = np.append(outer[:, inside(cut)], y[np.isfinite(y)])
        margin = _MOST_MARGIN * np.ptp(seen)
        low, high = axes.get_ylim()
        if margin > 0:
            axes.set_ylim(max(low, seen.min() - margin), min(high, seen.max() + margin))
    along.lay_out(axes, subject, cut)
    if cut.moved is not None:
        along.draw_points(axes, cut, y)
        axes.set_ylim(_holding(axes.get_ylim(), y[np.isfinite(y)]))
    axes.set_ylabel(style.literal(output.name, 26))


def inside(cut: Slice) -> np.ndarray:
    """Whether each of the path's points lies within the data."""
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
