"""What a script's figure needs beyond the report's style."""

import io
from pathlib import Path

import numpy as np
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from numpy.typing import ArrayLike
from PIL import Image

from truepost.arrays import Array
from truepost.posterior import LinearPrediction
from truepost.regression import Fit
from truepost.report.style import ALEATORIC, EPISTEMIC, EXACT, SAMPLED, draw_bands, draw_data

_MARKS, _DOTS = 11, 400


def save_figure(figure: Figure, path: Path) -> None:
    """Write a PNG with a palette, which keeps it small, and close the figure."""
    rendered = io.BytesIO()
    figure.savefig(rendered, format="png", dpi=130)
    plt.close(figure)
    Image.open(rendered).convert("RGB").quantize(256).save(path, optimize=True)
    print(f"Wrote {path}")


def shared_legend(figure: Figure | SubFigure, columns: int = 5) -> None:
    """Put one legend under all the panels, with each label once."""
    entries = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=columns)


def mark_sampled(axes: Axes, x: ArrayLike, y: ArrayLike) -> None:
    """Mark values computed from NUTS's draws, to lie over an exact curve."""
    axes.plot(x, y, "x", color=SAMPLED, ms=5, mew=1.4, zorder=3, label="NUTS")


def draw_prediction(axes: Axes, fit: Fit, x: Array, weights: Array) -> None:
    """Draw a fit's bands and data, and mark the mean's 90% interval by (draw, feature) weights."""
    prediction = _predict(fit, x)
    draw_bands(axes, x, prediction)
    if fit.table is not None:
        draw_data(axes, fit.table["x"], fit.table["y"])
    at = _marked(x)
    interval = np.quantile(weights @ prediction.matrix[at].T, [0.05, 0.95], axis=0)
    mark_sampled(axes, np.tile(x[at], 2), interval.ravel())
    axes.set(xlabel="x", ylabel="y", xlim=(x[0], x[-1]))


def draw_variances(axes: Axes, fit: Fit, x: Array, weights: Array) -> None:
    """Draw both variances along x on a log axis, and that of φᵀw in (draw, feature) weights."""
    prediction, at = _predict(fit, x), _marked(x)
    axes.semilogy(x, prediction.aleatoric_variance, color=ALEATORIC, label="aleatoric variance")
    axes.semilogy(x, prediction.epistemic_variance, color=EPISTEMIC, label="epistemic variance")
    mark_sampled(axes, x[at], np.var(weights @ prediction.matrix[at].T, axis=0))
    axes.set(xlabel="x", ylabel="variance", xlim=(x[0], x[-1]))


def draw_ellipses(axes: Axes, mean: Array, covariance: Array, weights: Array) -> None:
    """Draw the regions that hold 50% and 95% of a Gaussian over two weights, over some draws."""
    some = weights[:: max(1, len(weights) // _DOTS)]
    axes.plot(*some.T, ".", color=SAMPLED, ms=3, mew=0, label="NUTS draws")
    angle = np.linspace(0, 2 * np.pi, 200)
    unit = np.linalg.cholesky(covariance) @ [np.cos(angle), np.sin(angle)]
    for mass, label in ((0.5, None), (0.95, "exact 50% and 95%")):
        ellipse = mean[:, None] + np.sqrt(-2 * np.log(1 - mass)) * unit
        axes.plot(*ellipse, color=EXACT, lw=0.9, label=label)
    axes.set(xlabel="intercept w₀", ylabel="slope w₁")


def _predict(fit: Fit, x: Array) -> LinearPrediction:
    prediction = fit.predict({"x": x})
    assert isinstance(prediction, LinearPrediction), "these figures show one output"
    return prediction


def _marked(x: Array) -> np.ndarray:
    return np.linspace(0, len(x) - 1, _MARKS + 2).round().astype(int)[1:-1]
