"""The predictive check that suits a family: calibration for events, and a rootogram for counts."""

import numpy as np
from matplotlib.axes import Axes
from scipy import optimize

from truepost.arrays import Array
from truepost.features.links import LOGIT
from truepost.report import style
from truepost.report.page import LegendKey, Plate
from truepost.report.panels import HALF, new_axes, panel
from truepost.report.subject import Subject

_DATA_SETS, _MOST_BINS = 400, 30
_BAND = "90% of replicated data sets"


def family_plate(subject: Subject) -> Plate:
    """Set the drawn rows beside data sets that are replicated from the posterior."""
    assert subject.rows is not None
    (output,), (at,), rows = subject.outputs, subject.drawn_predictions, subject.rows
    rows, family, axes = rows[subject.drawn_rows], subject.model.family, new_axes(HALF)
    sets = np.vstack([rows.y[:, 0], at.draws(_DATA_SETS, seed=0)])
    if family.link is LOGIT:
        _draw_calibration(axes, at.location / rows.weights, sets / rows.weights, rows.weights)
        title, reading = (
            "Calibration",
            "How often the event happened, against its fitted probability, as the nearest curve "
            "that only rises. It should stay in the band, about the diagonal.",
        )
    else:
        _draw_rootogram(axes, sets, are_counts=not family.has_scale)
        axes.set_xlabel(style.literal(output.name, 34))
        title, reading = (
            "Rootogram",
            "How many rows have each value, on a square-root scale, which shows rare values too. "
            "The dots should lie in the band. The outer bins hold everything beyond them.",
        )
    keys = LegendKey("data", style.DATA, "dot"), LegendKey(_BAND, style.EPISTEMIC_FILL)
    found = panel(axes, output.name, f"{title} of {output.name}, beside {_BAND}.")
    return Plate(title, reading, (found,), keys, subject.omissions)


def _draw_calibration(axes: Axes, chances: Array, shares: Array, trials: Array) -> None:
    """Pool adjacent violators, which needs no bins (Dimitriadis, Gneiting and Jordan, 2021)."""
    x, which = np.unique(chances, return_inverse=True)
    sizes = np.bincount(which, trials)
    means = (np.bincount(which, each * trials) / sizes for each in shares)
    own, *others = (optimize.isotonic_regression(each, weights=sizes).x for each in means)
    axes.fill_between(x, *np.quantile(others, [0.05, 0.95], 0), color=style.EPISTEMIC_FILL, lw=0)
    axes.plot(x[[0, -1]], x[[0, -1]], color=style.GUIDE, lw=0.8)
    axes.plot(x, own, "o-", color=style.DATA, lw=1.1, ms=2)
    axes.set(xlabel="fitted probability", ylabel="share of events")


def _draw_rootogram(axes: Axes, sets: Array, are_counts: bool) -> None:
    low, high = np.quantile(sets[0], [0, 1] if len(sets[0]) < 100 else [0.005, 0.995])
    low, step = (0, np.ceil((high + 2) / _MOST_BINS)) if are_counts else (low, (high - low) / 20)
    step = step or 1.0
    places = np.clip((sets - low) // step, 0, last := (high - low) // step + are_counts).astype(int)
    own, *others = (np.bincount(each, minlength=int(last) + 1) for each in places)
    x = low + step * np.arange(len(own)) + (step - are_counts) / 2
    lower, upper = np.quantile(others, [0.05, 0.95], axis=0)
    axes.bar(x, upper - lower, 0.9 * step, lower, color=style.EPISTEMIC_FILL, lw=0)
    axes.plot(x, own, "o", color=style.DATA, ms=4, mew=0, clip_on=False)
    axes.set_yscale("function", functions=(lambda y: np.sqrt(np.abs(y)), np.square))
    axes.set(ylabel="rows", ylim=(0, 1.1 * max(own.max(), upper.max())))
