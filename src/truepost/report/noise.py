"""Where the noise varies: its sd along each of its predictors."""

import numpy as np
from matplotlib.axes import Axes

from truepost.arrays import Array
from truepost.report import style
from truepost.report.page import LegendKey, Panel, Plate, number
from truepost.report.panels import new_axes, panel, size_for
from truepost.report.predictor_axis import draw_band, draw_line, draw_points, lay_out
from truepost.report.slices import Slice, Slicer, with_weight
from truepost.report.subject import Output, Subject
from truepost.spec import Rows

_MOST_PANELS = 12


def noise_plate(subject: Subject, slicer: Slicer) -> Plate:
    """The plate of the noise sd, which has no panels under constant noise."""
    names = subject.state.noise.features.formula.predictor_columns if subject.state.noise else ()
    most = _MOST_PANELS // len(subject.drawn_outputs)
    cuts = slicer.along(names[:most])
    wanted = [(output, cut) for output in subject.drawn_outputs for cut in cuts]
    points = [] if subject.rows is None else [LegendKey("size of a residual", style.DATA, "dot")]
    beyond = [LegendKey("beyond the data", style.BEYOND_FILL)] * any(cut.span for cut in cuts)
    notes = ["Beyond the data, the noise is held at its value at their edge."] * bool(beyond)
    if len(names) > 1:
        notes.append("The other predictors stay as above, and each residual is scaled to match.")
    if len(names) > most:
        notes.append(f"The first {most} of its {len(names)} predictors are drawn.")
    notes += subject.model.family.meanings("", None)
    if subject.state.se:
        notes.append(
            "This is the noise beyond the standard errors, and the points are scaled to it."
        )
    elif subject.state.weighted:
        notes.append("This is the noise of a row of weight 1.")
    return Plate(
        "The noise",
        "The noise sd, with its 90% interval."
        + " About two points in three should lie under the line, all along it." * bool(points),
        tuple(_noise_panel(new_axes(size_for(len(wanted))), subject, *each) for each in wanted),
        (
            LegendKey("median", style.EXACT, "line"),
            LegendKey("90%", style.ALEATORIC_FILL),
            *points,
            *beyond,
        ),
        (*notes, *subject.omissions),
    )


def _noise_panel(axes: Axes, subject: Subject, output: Output, cut: Slice) -> Panel:
    # A standard error of 0 leaves only the noise that is learned.
    weight = np.inf if subject.state.se else 1.0
    low, median, high = _quantiles(output, with_weight(cut.path, weight))
    draw_band(axes, cut, low, high, style.ALEATORIC_FILL)
    draw_line(axes, cut, median)
    lay_out(axes, subject, cut)
    if subject.rows is not None and cut.moved is not None:
        rows = subject.rows[subject.drawn_rows]
        scale = _quantiles(output, with_weight(cut.moved, weight))[1] / _quantiles(output, rows)[1]
        draw_points(axes, cut, np.abs(subject.residuals(output)) * scale)
    axes.set(ylabel="noise sd", ylim=(0, None))
    title = subject.about(output, f"by {cut.name}")
    alt = (
        f"The noise sd {title}. It lies between {number(median.min())} and {number(median.max())}."
    )
    return panel(axes, title, alt)


def _quantiles(output: Output, rows: Rows) -> Array:
    """The 5%, 50% and 95% points of each row's noise sd."""
    weights = output.posterior.scales.weights
    variances = output.solution.noise(rows).at(np.arange(len(weights)), np.arange(len(rows)))
    levels = [0.05, 0.5, 0.95]
    return np.sqrt(np.quantile(variances, levels, 0, weights=weights, method="inverted_cdf"))
