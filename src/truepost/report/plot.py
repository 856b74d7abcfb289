"""A fit along one predictor, on any axes: the data, the mean and the two bands."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from matplotlib.axes import Axes

from truepost.posterior import LinearPrediction
from truepost.report import predictor_axis as along
from truepost.report import style
from truepost.report.slices import Slice, Slicer, with_weight
from truepost.report.subject import Output, Subject
from truepost.tables.names import listing, match_columns

# Beyond the data a polynomial's band is soon off any scale that shows the data.
_MOST_MARGIN = 0.4


class Curve(NamedTuple):
    """One output's `prediction` along the slice `cut`, for rows of typical weight."""

    subject: Subject
    output: Output
    cut: Slice
    prediction: LinearPrediction

    @classmethod
    def of(cls, subject: Subject, output: Output, cut: Slice) -> Self:
        """Predict along a slice. Levels that are too many to name are sorted by the result."""
        predict = output.solution.predict
        if cut.span is None and len(cut.values) > along.MOST_NAMED_LEVELS:
            order = np.argsort(predict(cut.path).mean)
            cut = replace(cut, values=cut.values[order], path=cut.path[order])
        return cls(subject, output, cut, predict(with_weight(cut.path, subject.typical_weight)))

    def draw(self, axes: Axes, probability: float = 0.9) -> None:
        """Draw the mean, the bands and the points, each moved onto the path with its residual."""
        subject, output, cut, at = self
        y, (lower, upper) = np.empty(0), at.interval(probability)
        if cut.span is None:
            along.draw_band(axes, cut, lower, upper, style.ALEATORIC_FILL)
            along.draw_band(axes, cut, *at.interval(probability, noise=False), style.EPISTEMIC_FILL)
            along.draw_line(axes, cut, at.mean)
        else:
            style.draw_bands(axes, cut.values.astype(float), at, probability)
        if cut.moved is not None:
            y = subject.residuals(output) + cut.moved.design @ output.posterior.mean
            along.draw_points(axes, cut, y)
        seen = np.concatenate([lower[cut.inside], upper[cut.inside], y[np.isfinite(y)]])
        if (margin := _MOST_MARGIN * np.ptp(seen)) > 0:
            axes.set_ylim(*np.clip(axes.get_ylim(), seen.min() - margin, seen.max() + margin))
        along.lay_out(axes, subject, cut)
        axes.set_ylabel(style.literal(output.name, 26))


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
    curve = Curve.of(subject, output, cuts[0])
    curve.prediction.interval(interval)  # A bad one is refused before a figure is opened.
    with style.figure_style():
        if ax is None:
            from matplotlib import pyplot  # It chooses a backend.

            ax = pyplot.subplots()[1]
        curve.draw(ax, interval)
        if curve.cut.span is not None:
            ax.legend(fontsize="small", frameon=True, edgecolor="none")
        lines = [f"Other predictors at their {slicer.typical_rule}"] * (len(slicer.typical) > 1)
        if lines := lines + ["For a typical group"] * bool(subject.model.groupings):
            ax.set_title("\n".join(lines), size="medium")
    return ax


def _position(name: object, names: list[str], what: str) -> int:
    if isinstance(name, str) and len(found := match_columns([name], names)[name]) == 1:
        return found[0]
    advice = f"choose one of {listing(names)}" if names else "it has none"
    raise ValueError(f"The fit has no {what} {name!r:.80}; {advice}.")
