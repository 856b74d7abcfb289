"""Set NUTS's draws beside exact fits, in verdicts and in figures."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from truepost import Fit, Verdict, check
from truepost.arrays import Array
from truepost.posterior import LinearPrediction
from truepost.report.style import ALEATORIC, EPISTEMIC, EXACT, SAMPLED, draw_bands, draw_data

_MARKS, _DOTS = 11, 400


def check_each(
    traces: Sequence[Any], fits: Sequence[Fit], false_alarm_rate: float
) -> list[Verdict]:
    """Check each trace against its fit. `false_alarm_rate` is the chance of any false alarm."""
    verdicts = [
        check(trace, fit.posterior, false_alarm_rate=false_alarm_rate / len(fits))
        for trace, fit in zip(traces, fits, strict=True)
    ]
    print(f"NUTS against the closed form: {', '.join(verdict.status for verdict in verdicts)}.\n")
    for verdict in verdicts:
        if verdict.exit_status:
            print(verdict, end="\n\n")
    return verdicts


def weights_in(trace: Any) -> Array:
    """The draws of w from all the chains, as (draw, feature) or (draw, feature, output)."""
    draws = trace["posterior"]["w"].to_numpy()
    return draws.reshape(-1, *draws.shape[2:])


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
