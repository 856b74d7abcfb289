"""Where the noise varies: its sd along each of its predictors."""

import numpy as np
from matplotlib.axes import Axes

from truepost.arrays import Array
from truepost.report import style
from truepost.report.page import Key, Panel, Plate, number
from truepost.report.panels import new_axes, panel, size_for
from truepost.report.predictor_axis import bars, jittered, place_levels, place_numbers
from truepost.report.slices import Slice, Slicer
from truepost.report.subject import Model, Output
from truepost.spec import Rows

_MOST_PANELS = 12


def noise_plate(model: Model, slicer: Slicer) -> Plate:
    """It has no panels under constant noise."""
    names = model.state.noise.features.formula.predictor_columns if model.state.noise else ()
    cuts = slicer.along(names[:_MOST_PANELS])
    points = [] if model.rows is None else [Key("size of a residual", style.DATA, "dot")]
    beyond = [Key("beyond the data", style.BEYOND_FILL)] * any(cut.span for cut in cuts)
    notes = ["Beyond the data, the noise is held at its value at their edge."] * bool(beyond)
    if len(names) > 1:
        notes.append("The other predictors stay as above, and each residual is scaled to match.")
    if len(names) > _MOST_PANELS:
        notes.append(f"The first {_MOST_PANELS} of its {len(names)} predictors are drawn.")
    if model.state.weighted:
        notes.append("This is the noise of a row of weight 1.")
    return Plate(
        "The noise",
        "The noise sd, with its 90% interval."
        + " About two points in three should lie under the line, all along it." * bool(points),
        tuple(_noise_panel(new_axes(size_for(len(cuts))), model, cut) for cut in cuts),
        (Key("median", style.EXACT, "line"), Key("90%", style.ALEATORIC_FILL), *points, *beyond),
        (*notes, *model.omissions),
    )


def _noise_panel(axes: Axes, model: Model, cut: Slice) -> Panel:
    (output,), x = model.outputs, cut.row_values
    low, median, high = _quantiles(output, cut.path)
    if cut.span is None:
        places = place_levels(axes, cut)
        bars(axes, places, low, high, style.ALEATORIC_FILL)
        axes.hlines(median, places - 0.35, places + 0.35, color=style.EXACT, lw=1.2)
        x = None if x is None else jittered(x, list(cut.values))
    else:
        values = cut.values.astype(float)
        axes.fill_between(values, low, high, color=style.ALEATORIC_FILL, lw=0)
        axes.plot(values, median, color=style.EXACT, lw=1.2)
        place_numbers(axes, model, cut, cut.span)
    if model.rows is not None and cut.moved is not None and x is not None:
        rows = model.rows[model.drawn_rows]
        residuals = rows.response[:, 0] - rows.design @ output.posterior.mean
        scale = _quantiles(output, cut.moved)[1] / _quantiles(output, rows)[1]
        style.draw_data(axes, x, np.abs(residuals) * scale)
    axes.set(ylabel="noise sd", ylim=(0, None))
    title = f"by {cut.name}"
    alt = (
        f"The noise sd {title}. It lies between {number(median.min())} and {number(median.max())}."
    )
    return panel(axes, title, alt)


def _quantiles(output: Output, rows: Rows) -> Array:
    """The 5%, 50% and 95% points of each row's noise sd."""
    weights = output.posterior.scales.weights
    variances = output.predict(rows).noise.at(np.arange(len(weights)), np.arange(len(rows)))
    levels = [0.05, 0.5, 0.95]
    return np.sqrt(np.quantile(variances, levels, 0, weights=weights, method="inverted_cdf"))
