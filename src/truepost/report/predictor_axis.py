"""A panel's horizontal axis, where it is a predictor: levels, numbers or dates."""

import numpy as np
from matplotlib.axes import Axes

from truepost.arrays import Array
from truepost.report import style
from truepost.report.slices import Slice
from truepost.report.subject import Subject

MOST_NAMED_LEVELS = 24


def jittered(values: np.ndarray, levels: list[object]) -> Array:
    """The places of levels on an axis, spread sideways so that their points can be told apart."""
    places = {level: place for place, level in enumerate(levels)}
    # Multiples of the golden ratio fill the width evenly. Seeded noise can echo simulated data.
    spread = (np.arange(len(values)) * (1 + np.sqrt(5)) / 2 % 1 - 0.5) / 2
    return np.array([places.get(value, np.nan) for value in values]) + spread


def label_levels(axes: Axes, levels: list[object], name: str | None) -> None:
    count, room = len(levels), 9 * axes.figure.bbox.width / axes.figure.dpi
    axes.set_xlim(-0.6 - (count == 1), count - 0.4 + (count == 1))
    if count > MOST_NAMED_LEVELS:
        axes.set_xticks([])
        axes.set_xlabel(f"{count} levels of {style.literal(name, 22)}")
        return
    upright = max(len(str(level)) for level in levels) * count > room and count > 3
    labels = [style.literal(level, 10 if upright else int(room / count)) for level in levels]
    axes.set_xticks(range(count), labels, rotation=90 * upright, size=8.5 if count < 16 else 7)
    axes.set_xlabel(style.literal(name or "", 34))


def place_levels(axes: Axes, cut: Slice) -> Array:
    label_levels(axes, list(cut.values), cut.name)
    return np.arange(len(cut.values), dtype=float)


def place_numbers(axes: Axes, subject: Subject, cut: Slice, span: tuple[float, float]) -> None:
    axes.set_xlim(cut.values.min(), cut.values.max())
    axes.set_xlabel(style.literal(cut.name, 34))
    style.shade_beyond(axes, *span)
    if cut.name in subject.state.dates:
        style.label_dates(axes)


def bars(axes: Axes, places: Array, low: Array, high: Array, colour: str) -> None:
    """One polygon for each bar, which is far quicker than a patch for each."""
    x = (places[:, None] + [-0.35, 0.35, np.nan]).ravel()
    axes.fill_between(x, np.repeat(low, 3), np.repeat(high, 3), color=colour, lw=0)
